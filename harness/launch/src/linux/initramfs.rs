//! The guest's whole file system, which is made afresh for each run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::mem;
use std::path::{self, Component, Path, PathBuf};
use std::process::Command;

use cpio::NewcBuilder;
use egpusim_scenario::Linux;
use egpusim_serve::firmware;

use super::Error;
use super::modules::{Module, Modules};
use super::tools::{self, Busybox};

const OURS: [(&str, &[u8]); 4] = [
    ("/init", include_bytes!("../../guest/init")),
    ("/egpusim/copy", include_bytes!(concat!(env!("OUT_DIR"), "/copy"))),
    ("/egpusim/foreground", include_bytes!(concat!(env!("OUT_DIR"), "/foreground"))),
    ("/egpusim/uevents", include_bytes!(concat!(env!("OUT_DIR"), "/uevents"))),
];
/// The guest has its own of these, so no file of the host's is taken from them.
const MOUNT_POINTS: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Scripts name these for their interpreter, and get busybox's.
const LINKS: [&str; 3] = ["/busybox/sh", "/bin/sh", "/usr/bin/env"];
const BUSYBOX: &str = "/busybox/busybox";

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;
const LINK: u32 = 0o120_777;

/// Modes and contents by path, so that each folder comes before what is in it.
#[derive(Default)]
struct Tree {
    entries: BTreeMap<PathBuf, (u32, Vec<u8>)>,
    program_folders: BTreeSet<PathBuf>,
    library_folders: BTreeSet<PathBuf>,
}

/// Takes the modules' files, which can be large, out of their lists.
pub fn write(
    path: &Path,
    busybox: &Busybox,
    release: &str,
    modules: &mut Modules,
    linux: &Linux,
) -> Result<(), Error> {
    let mut tree = Tree::default();
    for folder in MOUNT_POINTS.into_iter().chain(["/run", "/tmp"]) {
        tree.put(folder, FOLDER, []);
    }
    for link in LINKS {
        tree.put(link, LINK, BUSYBOX);
    }
    for (name, bytes) in OURS {
        tree.put(name, PROGRAM, bytes);
    }
    for (name, bytes) in firmware::files() {
        tree.put(format!("/lib/firmware/{name}"), PROGRAM, bytes);
    }
    tree.put(BUSYBOX, PROGRAM, tools::read(&busybox.program)?);
    tree.bring_libraries(&busybox.program)?;
    tree.put_modules(release, modules, &linux.append);
    tree.put_command(&linux.command, busybox)?;
    let size: usize = tree.entries.values().map(|(_, bytes)| bytes.len()).sum();
    if size as u64 > tools::LARGEST_FILE {
        return Err(Error::TooLarge("the guest's file system".into(), tools::LARGEST_FILE));
    }
    tree.write(path).map_err(|error| Error::Write(path.into(), error))
}

impl Tree {
    fn put(&mut self, path: impl AsRef<Path>, mode: u32, bytes: impl Into<Vec<u8>>) {
        // The guest has no links among its folders, so `..` can be worked out here.
        let mut whole = PathBuf::new();
        for component in path.as_ref().components() {
            match component {
                Component::Normal(name) => whole.push(name),
                Component::ParentDir => _ = whole.pop(),
                _ => continue,
            }
            self.entries.entry(whole.clone()).or_insert((FOLDER, Vec::new()));
        }
        self.entries.insert(whole, (mode, bytes.into()));
    }

    /// Installs the modules as `modprobe` expects them, with a script that loads each list.
    fn put_modules(&mut self, release: &str, modules: &mut Modules, append: &str) {
        let (folder, mut index) = (format!("/lib/modules/{release}"), String::new());
        let words = shlex::split(append).unwrap_or_default();
        let mut needs = BTreeMap::<String, Vec<String>>::new();
        for (list, modules) in [("early", &mut modules.early), ("for-gpu", &mut modules.for_gpu)] {
            let mut script = String::from("true");
            for module in mem::take(modules) {
                // modprobe loads them from the last to the first.
                let mut all = module.needs();
                all.extend(module.needs().iter().filter_map(|it| needs.get(it)).flatten().cloned());
                let mut later = BTreeSet::new();
                all.reverse();
                all.retain(|name| later.insert(name.clone()));
                all.reverse();
                let Module { name, bytes, .. } = module;
                let files = String::from_iter(all.iter().map(|name| format!(" {name}.ko")));
                index += &format!("{name}.ko:{files}\n");
                let settings = words.iter().filter_map(|word| word.split_once('.'));
                let own = settings.filter(|(module, _)| module.replace('-', "_") == name);
                let own = shlex::try_join(own.map(|(_, setting)| setting)).unwrap_or_default();
                script += &format!(" &&\ninsert {name} {own}");
                self.put(format!("{folder}/{name}.ko"), PROGRAM, bytes);
                needs.insert(name, all);
            }
            self.put(format!("/egpusim/{list}"), PROGRAM, script);
        }
        self.put(format!("{folder}/modules.dep"), PROGRAM, index);
    }

    /// The command, its program unless busybox has that, and each file that its words name. They
    /// have the same paths as here.
    fn put_command(
        &mut self,
        command: &egpusim_scenario::Command,
        busybox: &Busybox,
    ) -> Result<(), Error> {
        let Some((name, arguments)) = command.words.split_first() else { return Ok(()) };
        let here = Path::new(".").join(&command.folder);
        let folder = path::absolute(&here).map_err(|error| Error::Read(here, error))?;
        self.put(&folder, FOLDER, []);
        let mut program = PathBuf::from(name);
        if name.contains('/') {
            self.bring(&folder.join(name))?;
        } else if !busybox.applets.contains(name) {
            let found = tools::on_path(name).ok_or_else(|| Error::NoCommand(name.clone()))?;
            program = folder.join(found);
            self.bring(&program)?;
        }
        // A line for the shell names files too.
        let words = arguments.iter().flat_map(|it| {
            it.split(|c: char| c.is_whitespace() || ";|&<>()'\"".contains(c)).chain([&**it])
        });
        for file in words.map(|word| folder.join(word)).filter(|file| file.is_file()) {
            if !MOUNT_POINTS.iter().any(|point| file.starts_with(point)) {
                self.bring(&file)?;
            }
        }
        let quote = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
        let quote_path = |path: &PathBuf| quote(&path.to_string_lossy());
        let [programs, libraries] = [&self.program_folders, &self.library_folders]
            .map(|folders| Vec::from_iter(folders.iter().map(quote_path)).join(":"));
        let arguments = Vec::from_iter(arguments.iter().map(|it| quote(it))).join(" ");
        let (folder, program) = (quote_path(&folder), quote_path(&program));
        let script = format!(
            "export PATH=$PATH:{programs} LD_LIBRARY_PATH={libraries}\n\
             cd {folder} && exec {program} {arguments}\n"
        );
        self.put("/egpusim/command", PROGRAM, script);
        Ok(())
    }

    /// Brings a file of the host's, and what it needs if it is a program.
    fn bring(&mut self, file: &Path) -> Result<(), Error> {
        let inside = file.strip_prefix("/").unwrap_or(file);
        if self.entries.get(inside).is_some_and(|(mode, _)| *mode != FOLDER) {
            return Ok(());
        }
        let bytes = tools::read(file)?;
        let line = bytes.strip_prefix(b"#!").and_then(|rest| rest.split(|&it| it == b'\n').next());
        let line = String::from_utf8_lossy(line.unwrap_or_default()).into_owned();
        if bytes.starts_with(b"\x7fELF") {
            self.bring_libraries(file)?;
        }
        self.put(file, PROGRAM, bytes);
        let interpreter = match Vec::from_iter(line.split_whitespace())[..] {
            ["/usr/bin/env", name, ..] if name != "sh" => tools::on_path(name),
            [path, ..] => Some(path.into()),
            [] => None,
        };
        let Some(interpreter) = interpreter.filter(|it| it.is_file()) else { return Ok(()) };
        self.program_folders.extend(interpreter.parent().map(PathBuf::from));
        self.bring(&interpreter)
    }

    fn bring_libraries(&mut self, program: &Path) -> Result<(), Error> {
        // It fails on a static program.
        let list = tools::output_of("ldd", Command::new("ldd").arg(program)).unwrap_or_default();
        for line in String::from_utf8_lossy(&list).lines() {
            let Some((start, (line, _))) = line.find('/').zip(line.rsplit_once(" (0x")) else {
                continue;
            };
            let library = Path::new(&line[start..]);
            self.put(library, PROGRAM, tools::read(library)?);
            self.library_folders.extend(library.parent().map(PathBuf::from));
        }
        Ok(())
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        let mut archive = BufWriter::new(File::create(path)?);
        for (name, (mode, bytes)) in
            self.entries.iter().filter(|(name, _)| name.file_name().is_some())
        {
            let header = NewcBuilder::new(&name.to_string_lossy()).mode(*mode);
            let mut entry = header.write(&mut archive, bytes.len() as u32);
            entry.write_all(bytes)?;
            entry.finish()?;
        }
        cpio::newc::trailer(archive)?.flush()
    }
}
