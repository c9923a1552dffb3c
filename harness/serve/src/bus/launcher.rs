//! Starts Python so that tinygrad's own NVIDIA driver finds a server.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use tempfile::TempDir;

use crate::bus::Address;
use crate::firmware;

const MODULES: [(&str, &str); 2] = [
    ("sitecustomize.py", include_str!("../../launcher/sitecustomize.py")),
    ("egpusim_images.py", include_str!("../../launcher/egpusim_images.py")),
];

/// A private folder with our Python modules, the firmware and tinygrad's cache. Keep it while the
/// program runs.
pub struct Launcher {
    folder: TempDir,
}

impl Launcher {
    pub fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("egpusim-tinygrad-").tempdir()?;
        for (name, source) in MODULES {
            fs::write(folder.path().join(name), source)?;
        }
        for (name, image) in firmware::files() {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
            fs::write(path, image)?;
        }
        Ok(Self { folder })
    }

    /// `words` are a program and its arguments, or only the arguments of `python3`.
    pub fn command(&self, words: &[OsString], server: &Address) -> io::Result<Command> {
        let is_argument = |word: &OsString| {
            word.as_encoded_bytes().starts_with(b"-")
                || Path::new(word).extension().is_some_and(|extension| extension == "py")
        };
        let (mut command, arguments) = match words.split_first() {
            Some((program, arguments)) if !is_argument(program) => {
                (Command::new(program), arguments)
            }
            _ => (Command::new("python3"), words),
        };
        let mut folders = vec![self.folder.path().to_owned()];
        folders.extend(env::var_os("PYTHONPATH").iter().flat_map(env::split_paths));
        // The program may change its folder, and a path that starts with a slash is no TCP address.
        let server = match server {
            Address::Tcp(address) => OsString::from(address.to_string()),
            Address::Unix(path) => std::path::absolute(path)?.into(),
        };
        command
            .args(arguments)
            .env("PYTHONPATH", env::join_paths(folders).map_err(io::Error::other)?)
            .env("EGPUSIM_REMOTE", server)
            // Neither our cubins nor searches timed on the simulator belong in the user's cache.
            .env("CACHEDB", self.folder.path().join("cache.db"));
        Ok(command)
    }
}
