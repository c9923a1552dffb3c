//! The user's own folder.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};
use std::{env, io};

/// Where the logs, the settings and the running machine are: `EGPUSIM_HOME`, or `~/.egpusim`.
/// It may not exist yet.
pub fn home() -> PathBuf {
    let named = env::var_os("EGPUSIM_HOME").filter(|name| !name.is_empty()).map(PathBuf::from);
    let home = named.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".egpusim"));
    path::absolute(&home).unwrap_or(home)
}

/// Creates a folder and its missing parents, for this user alone.
pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
