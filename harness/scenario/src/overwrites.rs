//! Keeps a command's outputs off its inputs, and off each other.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use crate::Workload;
use crate::files::read_limited;
use crate::read::LARGEST_FILE;

/// No output has one of these extensions, so naming such a file is a slip.
const SOURCE_EXTENSIONS: [&str; 13] =
    ["toml", "ptx", "cu", "cuh", "c", "cc", "cpp", "h", "hpp", "py", "rs", "sh", "so"];

const HEAD_BYTES: u64 = 64 << 10;

/// The files that a command reads, and those that it has so far been asked to write.
#[derive(Clone, Debug, Default)]
pub struct Overwrites {
    inputs: BTreeSet<Identity>,
    /// Command lines and the like, which name files in ways that cannot all be followed.
    mentions: Vec<String>,
    /// Each with the option or key that named it.
    outputs: BTreeMap<Identity, String>,
}

/// The same for every name of a file, links included.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Existing { device: u64, inode: u64 },
    Future(PathBuf),
}

/// An output that would have destroyed something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{option} {} would overwrite {victim}", path.display())]
pub struct Overwrite {
    option: String,
    path: PathBuf,
    victim: String,
}

impl Overwrites {
    pub fn protect(&mut self, input: &Path) {
        if input.is_file() {
            self.inputs.extend(Identity::of(input));
        }
    }

    /// Protects a program, and each file that its arguments name from `folder`.
    pub fn protect_command(&mut self, words: &[impl AsRef<OsStr>], folder: &Path) {
        let Some(program) = words.first() else { return };
        for place in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
            self.protect(&place.join(program.as_ref()));
        }
        for word in words.iter().map(AsRef::as_ref) {
            self.protect(&folder.join(word));
            self.mentions.push(word.to_string_lossy().into_owned());
        }
    }

    /// Protects a scenario and whatever its text may name, for one that is not to be run as it is.
    pub fn protect_scenario_text(&mut self, path: &Path) {
        self.protect(path);
        if path.is_file()
            && let Ok(bytes) = read_limited(path, LARGEST_FILE)
        {
            self.mentions.push(String::from_utf8_lossy(&bytes).into_owned());
        }
    }

    pub fn protect_inputs(&mut self, workload: &Workload) {
        for file in workload.files() {
            self.protect(&file.path);
        }
        match workload {
            Workload::Command(command) => self.protect_command(&command.words, &command.folder),
            Workload::Linux(linux) => {
                self.protect_command(&linux.command.words, &linux.command.folder);
                for file in linux.kernel.iter().chain(&linux.extra_modules) {
                    self.protect(file);
                }
            }
            _ => {}
        }
    }

    /// Takes a path for the output of `option`, unless writing it would destroy something.
    pub fn claim(&mut self, option: &str, path: &Path) -> Result<(), Overwrite> {
        let Some(identity) = Identity::of(path) else { return Ok(()) };
        let has_extension =
            |wanted| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        let victim = if has_extension("toml") {
            "a scenario".to_owned()
        } else if self.inputs.contains(&identity) || self.is_mentioned(path) {
            "its own input".to_owned()
        } else if is_program(path) {
            "a program".to_owned()
        } else if path.is_file() && SOURCE_EXTENSIONS.into_iter().any(has_extension) {
            "a source file".to_owned()
        } else if let Some(other) = self.outputs.get(&identity) {
            format!("the same file as {other}")
        } else {
            self.outputs.insert(identity, option.to_owned());
            return Ok(());
        };
        Err(Overwrite { option: option.to_owned(), path: path.to_owned(), victim })
    }

    /// Whether it is someone else's file, and a command has a word that ends in its name.
    fn is_mentioned(&self, path: &Path) -> bool {
        let Ok(file) = path.canonicalize() else { return false };
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let is_in = |text: &String| {
            let goes_on = |c: char| c.is_alphanumeric() || "._-/".contains(c);
            text.match_indices(&*name).any(|(at, _)| !text[at + name.len()..].starts_with(goes_on))
        };
        self.mentions.iter().any(is_in) && !head(path).is_empty() && !is_ours(path)
    }

    pub fn claim_outputs(&mut self, workload: &Workload) -> Result<(), Overwrite> {
        workload.outputs().into_iter().try_for_each(|path| self.claim("the output", path))
    }
}

impl Identity {
    /// None for a terminal, a pipe or a device, which has no contents to lose.
    fn of(path: &Path) -> Option<Self> {
        if let Ok(file) = fs::metadata(path) {
            return file
                .is_file()
                .then(|| Self::Existing { device: file.dev(), inode: file.ino() });
        }
        let path = path::absolute(path).ok()?;
        let (folder, name) = (path.parent()?, path.file_name()?);
        Some(Self::Future(folder.canonicalize().unwrap_or(folder.to_owned()).join(name)))
    }
}

/// Its first bytes decide, since some file systems call every file executable.
fn is_program(path: &Path) -> bool {
    const ELF: &[u8] = b"\x7fELF";
    const MACH_O: &[u8] = b"\xcf\xfa\xed\xfe";
    [ELF, MACH_O, b"#!"].iter().any(|magic| head(path).starts_with(magic))
}

/// Each of our formats names us near its start.
fn is_ours(path: &Path) -> bool {
    head(path).windows(7).any(|word| word == b"egpusim")
}

fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file() {
        _ = fs::File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    }
    head
}

/// Removes a trace, report or the like that an earlier run wrote, and that would otherwise look like
/// this run's. Any other file stays until there is something to put in its place.
pub fn remove_stale(output: &Path) {
    if is_ours(output) {
        remove_output(output);
    }
}

/// Removes an output whatever it holds. A name such as `/dev/stdout` leads to someone else's file.
pub fn remove_output(output: &Path) {
    let is_stream = ["/dev", "/proc"]
        .iter()
        .any(|root| output.starts_with(root) && !output.starts_with("/dev/shm"));
    if let Ok(file) = output.canonicalize()
        && file.is_file()
        && !is_stream
    {
        // Writing it will fail too, and say why.
        _ = fs::remove_file(file);
    }
}
