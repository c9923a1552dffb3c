//! Which modules a guest loads, and in what order: what `depmod` and udev would work out.

use std::path::{Path, PathBuf};
use std::process::Command;

use egpusim_scenario::{GpuDriver, Linux};
use egpusim_serve::firmware::VERSION;

use super::kernel::Kernel;
use super::{Error, tools};

const COMPRESSORS: [(&str, &str); 3] = [("xz", "xz"), ("zst", "zstd"), ("gz", "gzip")];
const NVIDIAS_PCI_ALIAS: &str = "pci:v000010DE";

pub struct Module {
    pub name: String,
    pub bytes: Vec<u8>,
    file: PathBuf,
    /// What `modinfo` would print, as `KEY=VALUE`.
    info: Vec<String>,
}

/// Each comes after those that it needs.
#[derive(Default)]
pub struct Modules {
    /// Loaded at boot.
    pub early: Vec<Module>,
    /// Loaded when a GPU appears, for NVIDIA's refuses to load with none.
    pub for_gpu: Vec<Module>,
    /// The PCI drivers that the kernel must have after the first list, and after the second.
    pub required: [Vec<&'static str>; 2],
    /// Whether any driver is to bind to the GPU.
    pub drives_gpu: bool,
}

/// The name of the module in a file, if it is one.
pub fn name_of(file: &Path) -> Option<String> {
    let (stem, ending) = file.file_name()?.to_str()?.rsplit_once(".ko")?;
    let is_compressed = COMPRESSORS.iter().any(|(it, _)| ending.strip_prefix('.') == Some(it));
    (ending.is_empty() || is_compressed).then(|| stem.replace('-', "_"))
}

impl Module {
    /// Reads a module, which must have been built for the kernel of this release.
    pub fn open(file: &Path, release: &str) -> Result<Self, Error> {
        let mut bytes = tools::read(file)?;
        let is_its = |(ending, _): &&(&str, _)| file.extension().is_some_and(|it| it == *ending);
        if let Some((_, program)) = COMPRESSORS.iter().find(is_its) {
            bytes = tools::output_of(program, Command::new(program).args(["-dc", "--"]).arg(file))?;
        }
        let section =
            section(&bytes, b".modinfo\0").ok_or_else(|| Error::NotModule(file.into()))?;
        let info = String::from_utf8_lossy(section).split('\0').map(String::from).collect();
        let mut module = Self { name: String::new(), bytes, file: file.into(), info };
        let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let name = module.values("name").find(is_plain).map(String::from);
        module.name = name.ok_or_else(|| Error::NotModule(file.into()))?;
        module.check_versions(release)?;
        Ok(module)
    }

    fn check_versions(&self, release: &str) -> Result<(), Error> {
        let first_word = |key| self.values(key).flat_map(str::split_whitespace).next();
        let (module, built_for) = (self.file.clone(), first_word("vermagic").unwrap_or("unknown"));
        if built_for != release {
            let (built_for, kernel) = (built_for.into(), release.into());
            return Err(Error::WrongRelease { module, built_for, kernel });
        }
        match first_word("version") {
            Some(found) if self.name == "nvidia" && found != VERSION => {
                Err(Error::WrongNvidia { module, found: found.into(), wanted: VERSION })
            }
            _ => Ok(()),
        }
    }

    pub fn takes_our_firmware(&self) -> bool {
        self.values("firmware").any(|file| file.contains(VERSION))
    }

    fn values(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.info.iter().filter_map(move |entry| entry.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn needs(&self) -> Vec<String> {
        let names = self.values("depends").flat_map(|list| list.split_terminator(','));
        names.map(|name| name.replace('-', "_")).collect()
    }

    fn claims_gpu(&self) -> bool {
        self.values("alias").any(|alias| alias.starts_with(NVIDIAS_PCI_ALIAS))
    }
}

impl Modules {
    pub fn choose(linux: &Linux, kernel: &Kernel, is_tunnelled: bool) -> Result<Self, Error> {
        let open = |file: &PathBuf| Module::open(file, &kernel.release);
        let mut own = linux.extra_modules.iter().map(open).collect::<Result<Vec<_>, _>>()?;
        let has_own_driver = own.iter().any(Module::claims_gpu);
        let wants_nouveau = linux.driver.map_or(!has_own_driver, |it| it == GpuDriver::Nouveau);
        let mut modules = Self { drives_gpu: has_own_driver || wants_nouveau, ..Self::default() };
        // Last of the early ones comes `vmd`, which brings all the devices.
        modules.required[0].extend(is_tunnelled.then_some("thunderbolt"));
        modules.required[1].extend(wants_nouveau.then_some("nouveau"));
        let mut names = Vec::from_iter(own.iter().map(|module| module.name.clone()));
        modules.required[0].push("vmd");
        names.extend(modules.required.concat().into_iter().map(String::from));
        for name in names {
            modules.add(&name, &mut own, kernel, &mut Vec::new())?;
        }
        let is_old = |module: &Module| module.name == "nouveau" && !module.takes_our_firmware();
        if modules.for_gpu.iter().any(is_old) {
            return Err(Error::OldNouveau(kernel.release.clone()));
        }
        Ok(modules)
    }

    /// Adds a module after those that it needs. The last of the user's own takes the place of any other.
    /// Gives `None` if there is no such file, and otherwise whether it waits for a GPU.
    fn add(
        &mut self,
        name: &str,
        own: &mut Vec<Module>,
        kernel: &Kernel,
        dependents: &mut Vec<String>,
    ) -> Result<Option<bool>, Error> {
        let is_it = |module: &Module| module.name == name;
        if self.early.iter().chain(&self.for_gpu).any(is_it) || dependents.contains(&name.into()) {
            return Ok(Some(self.for_gpu.iter().any(is_it)));
        }
        let module = match own.iter().rposition(is_it) {
            Some(index) => Some(own.remove(index)),
            None => kernel.module(name)?,
        };
        let Some(module) = module else { return Ok(None) };
        let mut waits_for_gpu = module.claims_gpu();
        dependents.push(name.into());
        for name in module.needs() {
            let waits = self.add(&name, own, kernel, dependents)?;
            waits_for_gpu |=
                waits.ok_or(Error::NoDependency { module: module.file.clone(), name })?;
        }
        if waits_for_gpu { &mut self.for_gpu } else { &mut self.early }.push(module);
        Ok(Some(waits_for_gpu))
    }
}

/// A section of a 64-bit, little-endian ELF file for x86-64, by its name and a NUL.
fn section<'a>(elf: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    const HEADER_BYTES: usize = 64;
    const X86_64: usize = 62;
    let number = |bytes: &[u8], at: usize, len: usize| {
        Some(bytes.get(at..at + len)?.iter().rev().fold(0, |sum, &it| sum << 8 | usize::from(it)))
    };
    elf.strip_prefix(b"\x7fELF\x02\x01").filter(|_| number(elf, 0x12, 2) == Some(X86_64))?;
    let table = elf.get(number(elf, 0x28, 8)?..)?.chunks_exact(HEADER_BYTES);
    let mut headers = table.take(number(elf, 0x3c, 2)?);
    let contents = |header| elf.get(number(header, 0x18, 8)?..)?.get(..number(header, 0x20, 8)?);
    let names = contents(headers.clone().nth(number(elf, 0x3e, 2)?)?)?;
    let is_named = |header: &&[u8]| {
        number(header, 0, 4).and_then(|at| names.get(at..)).is_some_and(|it| it.starts_with(name))
    };
    contents(headers.find(is_named)?)
}
