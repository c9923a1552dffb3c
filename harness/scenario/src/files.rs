//! Files that a scenario names, and the limits on reading them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::codec::{self, Codec};
use crate::units::SIZE;
use crate::{DataFile, spelling};

/// The largest file that a scenario may name.
const LARGEST_DATA_FILE: u64 = 1 << 30;

/// Where the names of files in a scenario lead.
#[derive(Clone, Copy, Debug)]
pub struct Folder<'a> {
    /// What relative names start from.
    pub path: &'a Path,
    /// Files that stand in for the disk, as when a scenario comes out of a trace.
    pub stored: Option<&'a [DataFile]>,
}

impl<'a> Folder<'a> {
    pub fn on_disk(path: &'a Path) -> Self {
        Self { path, stored: None }
    }

    fn load(&self, path: &Path) -> Result<Arc<[u8]>, String> {
        let Some(stored) = self.stored else {
            return read_limited(path, LARGEST_DATA_FILE)
                .map(Arc::from)
                .map_err(|cause| format!("cannot read {}: {cause}", path.display()));
        };
        let found = stored.iter().find(|file| file.path == path);
        found.map(|file| file.bytes.clone()).ok_or(format!("{} was not stored", path.display()))
    }
}

/// A path, written relative to the folder where it lies under it.
impl Codec<PathBuf> for Folder<'_> {
    fn read(&self, value: &Value) -> Result<PathBuf, String> {
        Ok(self.path.join(codec::text(value, "a file's name")?))
    }

    fn write(&self, path: &PathBuf) -> Value {
        match path.strip_prefix(self.path) {
            Ok(relative) => json!(relative.to_string_lossy()),
            Err(_) => json!(std::path::absolute(path).as_ref().unwrap_or(path).to_string_lossy()),
        }
    }

    fn schema(&self) -> Value {
        json!({ "type": "string" })
    }
}

impl Codec<DataFile> for Folder<'_> {
    fn read(&self, value: &Value) -> Result<DataFile, String> {
        let path: PathBuf = self.read(value)?;
        Ok(DataFile { bytes: self.load(&path)?, path })
    }

    fn write(&self, file: &DataFile) -> Value {
        self.write(&file.path)
    }

    fn schema(&self) -> Value {
        Codec::<PathBuf>::schema(self)
    }
}

/// Reads a whole file of at most `limit` bytes. The error is the cause, in words.
pub fn read_limited(path: &Path, limit: u64) -> Result<Vec<u8>, String> {
    let too_large = || format!("the file is over the limit of {}", SIZE.format(limit));
    let file = File::open(path).map_err(|error| explain(path, &error))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > limit) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes).map_err(|error| explain(path, &error))?;
    if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
}

/// Why a path could not be opened. For a missing one, the nearest name beside it.
pub fn explain(path: &Path, error: &io::Error) -> String {
    if error.kind() != io::ErrorKind::NotFound {
        return error.to_string();
    }
    match nearest_existing(path) {
        Some(found) => format!("no such file or folder; did you mean `{}`?", found.display()),
        None => "no such file or folder".into(),
    }
}

/// Mends each part of a path that names nothing.
fn nearest_existing(path: &Path) -> Option<PathBuf> {
    path.iter().try_fold(PathBuf::new(), |folder, name| {
        if folder.join(name).exists() {
            return Some(folder.join(name));
        }
        let entries = fs::read_dir(Path::new(".").join(&folder)).ok()?.flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name().display().to_string()).collect();
        names.sort();
        spelling::nearest(&name.to_string_lossy(), &names).map(|name| folder.join(name))
    })
}
