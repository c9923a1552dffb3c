//! The folder's one current file, which every process appends to, and its rotation.
//!
//! A line is one appending write, so writers need no lock. Creating and rotating lock the folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::log::entry::local_time;
use crate::log::{Config, create_private};

const PREFIX: &str = "cudabridge_";

/// A log file that was the current one when it was opened.
pub(crate) struct Current {
    pub file: File,
    path: PathBuf,
    inode: u64,
}

/// A file of the log, and how many rotations ago it was the current one.
pub(crate) struct Generation {
    pub age: u32,
    pub path: PathBuf,
}

/// The log's files, newest first.
pub(crate) fn generations(folder: &Path) -> io::Result<Vec<Generation>> {
    let age_of = |path: &Path| match path.file_name()?.to_str()?.split_once(".log")? {
        (stem, _) if !stem.starts_with(PREFIX) => None,
        (_, "") => Some(0),
        (_, suffix) => suffix.strip_prefix('.')?.parse::<u32>().ok()?.checked_add(1),
    };
    let paths = fs::read_dir(folder)?.filter_map(|entry| Some(entry.ok()?.path()));
    let mut files: Vec<_> =
        paths.filter_map(|path| Some(Generation { age: age_of(&path)?, path })).collect();
    files.sort_by(|a, b| a.age.cmp(&b.age).then(b.path.cmp(&a.path)));
    Ok(files)
}

/// The file that is being written, if there is one.
pub(crate) fn current_path(folder: &Path) -> io::Result<Option<PathBuf>> {
    Ok(generations(folder)?.into_iter().find(|file| file.age == 0).map(|file| file.path))
}

fn lock(folder: &Path) -> io::Result<File> {
    let folder = File::open(folder)?;
    folder.lock()?;
    Ok(folder)
}

impl Current {
    pub fn new(file: File, path: PathBuf) -> io::Result<Self> {
        Ok(Self { inode: file.metadata()?.ino(), file, path })
    }

    /// Opens the folder's current file, or starts one. A new file always gets the opening line.
    pub fn join(folder: &Path, announces: bool) -> io::Result<Self> {
        create_private(folder)?;
        let _lock = lock(folder)?;
        let (now, existing) = (SystemTime::now(), current_path(folder)?);
        let announces = announces || existing.is_none();
        let new_name = || format!("{PREFIX}{}.log", local_time(now, "%Y%m%d_%H%M%S"));
        let path = existing.unwrap_or_else(|| folder.join(new_name()));
        let current = Self::new(File::options().append(true).create(true).open(&path)?, path)?;
        if announces {
            let time = local_time(now, "%Y-%m-%d %H:%M:%S");
            current.append(&format!("=== CudaBridge Log Started at {time} ==="))?;
        }
        Ok(current)
    }

    /// Its length, unless some process has since rotated or removed it.
    pub fn length(&self) -> Option<u64> {
        fs::metadata(&self.path).ok().filter(|now| now.ino() == self.inode).map(|now| now.len())
    }

    pub fn append(&self, line: &str) -> io::Result<()> {
        (&self.file).write_all(format!("{line}\n").as_bytes())
    }

    /// Makes every file of the log one older, whatever its name, and removes those past the limit.
    /// It does nothing if another process got there first.
    pub fn retire(&self, config: &Config) -> io::Result<()> {
        let _lock = lock(&config.folder)?;
        if self.length().is_none() {
            return Ok(());
        }
        let older = generations(&config.folder)?.into_iter().filter(|file| file.age > 0);
        for Generation { age, path } in older.rev() {
            if age < config.max_rotated_files {
                fs::rename(&path, path.with_extension(age.to_string()))?;
            } else {
                fs::remove_file(path)?;
            }
        }
        fs::rename(&self.path, self.path.with_extension("log.0"))
    }
}
