//! The guest's kernel: the user's own, or a stock one from the cache or the system.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use egpusim_scenario::Linux;
use walkdir::WalkDir;

use super::modules::{Module, name_of};
use super::{Error, tools};

/// Places in the header of a bzImage, by the x86 boot protocol.
const MAGIC_OFFSET: usize = 0x202;
const VERSION_POINTER_OFFSET: usize = 0x20e;
const VERSION_BASE: usize = 0x200;

pub struct Kernel {
    pub image: PathBuf,
    /// As `uname -r` gives it.
    pub release: String,
    /// Module files by name. A folder may hold those of several kernels.
    modules: BTreeMap<String, Vec<PathBuf>>,
}

impl Kernel {
    pub fn choose(linux: &Linux) -> Result<Self, Error> {
        let mut kernel = match &linux.kernel {
            Some(image) => Self::open(image)?,
            None => Self::stock()?,
        };
        if let Some(folder) = &linux.modules {
            fs::read_dir(folder).map_err(|error| Error::Read(folder.clone(), error))?;
            kernel.modules.extend(modules_under(folder));
        }
        Ok(kernel)
    }

    /// The cache's kernel, or one of the system's that has all that a guest needs.
    pub fn stock() -> Result<Self, Error> {
        let will_do = |kernel: &Self| {
            let nouveau = kernel.module("nouveau").ok().flatten();
            ["vmd", "thunderbolt"].iter().all(|name| kernel.modules.contains_key(*name))
                && nouveau.is_some_and(|nouveau| nouveau.takes_our_firmware())
        };
        let cache = tools::cached("kernel")?;
        let images = |root: &Path| images_under(root).into_iter().flat_map(|it| Self::open(&it));
        let found = images(&cache).next().or_else(|| images("/".as_ref()).find(will_do));
        found.ok_or(Error::Missing("kernel for the guest"))
    }

    /// With the modules that are installed beside it, or on the system.
    fn open(image: &Path) -> Result<Self, Error> {
        let bytes = tools::read(image)?;
        let release = release_of(&bytes).ok_or_else(|| Error::NotKernel(image.into()))?;
        let whole = std::path::absolute(image).map_err(|error| Error::Read(image.into(), error))?;
        let cache = tools::cached("kernel")?;
        let roots = whole.ancestors().chain([&*cache]);
        let folders =
            roots.flat_map(|root| ["lib/modules", "usr/lib/modules"].map(|it| root.join(it)));
        let folder = folders.map(|it| it.join(release)).find(|it| it.is_dir());
        let modules = folder.map(|it| modules_under(&it)).unwrap_or_default();
        Ok(Self { image: image.into(), release: release.into(), modules })
    }

    /// `None` if there is no such file, as when it is built in.
    pub fn module(&self, name: &str) -> Result<Option<Module>, Error> {
        let mut found = Ok(None);
        for file in self.modules.get(name).into_iter().flatten() {
            found = Module::open(file, &self.release).map(Some);
            if found.is_ok() {
                break;
            }
        }
        found
    }
}

fn release_of(image: &[u8]) -> Option<&str> {
    image.get(MAGIC_OFFSET..).filter(|rest| rest.starts_with(b"HdrS"))?;
    let pointer = u16::from_le_bytes(*image.get(VERSION_POINTER_OFFSET..)?.first_chunk()?);
    let banner = CStr::from_bytes_until_nul(image.get(VERSION_BASE + usize::from(pointer)..)?);
    banner.ok()?.to_str().ok()?.split(' ').next()
}

/// The last by name comes first.
fn images_under(root: &Path) -> Vec<PathBuf> {
    let entries = |folder| fs::read_dir(root.join(folder)).into_iter().flatten();
    let path = |entry: io::Result<fs::DirEntry>| Some(entry.ok()?.path());
    let is_image = |path: &PathBuf| {
        path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"vmlinuz"))
    };
    let mut images = Vec::from_iter(entries("boot").filter_map(path).filter(is_image));
    images.extend(entries("usr/lib/modules").filter_map(path).map(|it| it.join("vmlinuz")));
    images.sort_by(|one, other| other.cmp(one));
    images
}

fn modules_under(folder: &Path) -> BTreeMap<String, Vec<PathBuf>> {
    let mut modules = BTreeMap::<_, Vec<_>>::new();
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().flatten() {
        if let Some(name) = name_of(entry.path()) {
            modules.entry(name).or_default().push(entry.into_path());
        }
    }
    // `make modules_install` puts a rebuilt module there, and depmod prefers it.
    for files in modules.values_mut() {
        files.sort_by_key(|file| !file.iter().any(|folder| folder == "updates"));
    }
    modules
}
