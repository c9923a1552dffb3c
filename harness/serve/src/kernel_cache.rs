//! Modules' indexes and kernels' text, kept on disk for other processes.
//!
//! An entry is one file: a checksum and then the bytes. It appears whole, by a rename, so processes
//! need no lock. One that is damaged is not found, and is then written again. Each of the folders
//! that the entries are spread over keeps to its share of the limit by dropping its oldest.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use egpusim_ptx::store::{Key, Store};
use xxhash_rust::xxh3::xxh3_128;

/// In the user's cache. The number is the layout's version.
const FOLDER: &str = "kernels-1";
const MOST_BYTES: u64 = 1 << 30;
const SHARDS: u64 = 32;
/// What a file is counted in.
const BLOCK_BYTES: u64 = 4096;
/// An entry that is read counts as new again, at most this often.
const RENEWAL: Duration = Duration::from_secs(3600);

/// The entries of one build of egpusim, in a folder that other builds share.
pub struct KernelCache {
    folder: PathBuf,
    build: Build,
    most_bytes: u64,
}

/// Tells builds apart, since only the one that compiled a kernel can run it.
#[derive(Clone)]
pub struct Build(String);

impl Build {
    /// The one whose code is in this file now.
    pub fn of(binary: &Path) -> io::Result<Self> {
        let file = fs::metadata(binary)?;
        Ok(Self(format!("{} {} {:?}", file.ino(), file.len(), file.modified()?)))
    }
}

impl KernelCache {
    /// The one in the user's cache folder.
    pub fn of_user(build: Build) -> io::Result<Self> {
        let cache = crate::user_cache().ok_or(io::ErrorKind::NotFound)?;
        Self::open(cache.join(FOLDER), build, MOST_BYTES)
    }

    /// Refuses a folder that anyone else could write code to.
    fn open(folder: PathBuf, build: Build, most_bytes: u64) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let own = fs::metadata(&folder)?;
        if own.uid() != nix::unistd::geteuid().as_raw() || own.mode() & 0o022 != 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self { folder, build, most_bytes })
    }

    fn shard(&self, name: u128) -> PathBuf {
        self.folder.join((name as u64 % SHARDS).to_string())
    }

    fn read(&self, name: u128) -> io::Result<Vec<u8>> {
        let mut file = File::open(self.shard(name).join(format!("{name:032x}")))?;
        let (mut checksum, mut bytes) = ([0; 16], Vec::new());
        file.read_exact(&mut checksum)?;
        file.read_to_end(&mut bytes)?;
        if u128::from_le_bytes(checksum) != xxh3_128(&bytes) ^ name {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > RENEWAL) {
            _ = file.set_modified(SystemTime::now());
        }
        Ok(bytes)
    }

    fn write(&self, name: u128, bytes: &[u8]) -> io::Result<()> {
        let (shard, checksum) = (self.shard(name), (xxh3_128(bytes) ^ name).to_le_bytes());
        let size = ((checksum.len() + bytes.len()) as u64).next_multiple_of(BLOCK_BYTES);
        let room = (self.most_bytes / SHARDS).checked_sub(size);
        DirBuilder::new().recursive(true).mode(0o700).create(&shard)?;
        shrink(&shard, room.ok_or(io::ErrorKind::FileTooLarge)?)?;
        let mut file = tempfile::NamedTempFile::new_in(&shard)?;
        file.write_all(&checksum)?;
        file.write_all(bytes)?;
        file.persist(shard.join(format!("{name:032x}")))?;
        Ok(())
    }
}

/// Removes the oldest files, those that a process left unfinished among them, down to `room`.
fn shrink(shard: &Path, room: u64) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(shard)?.flatten() {
        // Another process may have removed it meanwhile.
        if let Ok(file) = entry.metadata() {
            files.push((file.modified()?, file.len().next_multiple_of(BLOCK_BYTES), entry));
        }
    }
    files.sort_by_key(|&(written, ..)| std::cmp::Reverse(written));
    let mut total = 0;
    for (_, size, entry) in files {
        total += size;
        if total > room {
            _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

impl Store for KernelCache {
    fn get(&self, key: Key) -> Option<Vec<u8>> {
        self.read(key.derive("entry", self.build.0.as_bytes()).0).ok()
    }

    /// A full or read-only disk costs only time.
    fn put(&self, key: Key, bytes: &[u8]) {
        _ = self.write(key.derive("entry", self.build.0.as_bytes()).0, bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn open(place: &Path, build: &str, most_bytes: u64) -> io::Result<KernelCache> {
        if !place.join(build).exists() {
            fs::write(place.join(build), build)?;
        }
        KernelCache::open(place.join("cache"), Build::of(&place.join(build))?, most_bytes)
    }

    fn files(cache: &KernelCache) -> Vec<PathBuf> {
        let list = |path: &Path| fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        list(&cache.folder).flat_map(|shard| list(&shard)).collect()
    }

    #[test]
    fn an_entry_is_found_by_its_own_build_and_no_other() {
        let place = tempfile::tempdir().unwrap();
        let cache = |build| open(place.path(), build, MOST_BYTES).unwrap();
        cache("old").put(Key(1), b"code");
        assert_eq!(cache("old").get(Key(1)).unwrap(), b"code");
        assert_eq!((cache("old").get(Key(2)), cache("new").get(Key(1))), (None, None));
    }

    #[test]
    fn a_damaged_entry_is_missing_until_it_is_written_again() {
        let place = tempfile::tempdir().unwrap();
        let cache = open(place.path(), "build", MOST_BYTES).unwrap();
        let damages: [fn(&mut Vec<u8>); 3] = [|it| it[18] ^= 1, |it| it.truncate(19), Vec::clear];
        for damage in damages {
            cache.put(Key(1), b"code");
            assert_eq!(cache.get(Key(1)).unwrap(), b"code");
            let mut bytes = fs::read(&files(&cache)[0]).unwrap();
            damage(&mut bytes);
            fs::write(&files(&cache)[0], bytes).unwrap();
            assert_eq!(cache.get(Key(1)), None);
        }
    }

    #[test]
    fn writers_side_by_side_read_only_whole_entries_and_keep_to_the_limit() {
        let (place, most_bytes) = (tempfile::tempdir().unwrap(), SHARDS * 4 * BLOCK_BYTES);
        let cache = open(place.path(), "build", most_bytes).unwrap();
        let churn = || {
            for key in 0..400 {
                cache.put(Key(key), &[key as u8; 5000]);
                assert!(cache.get(Key(key)).is_none_or(|bytes| bytes == [key as u8; 5000]));
            }
        };
        std::thread::scope(|scope| drop([scope.spawn(churn), scope.spawn(churn)]));
        // Two that write at once can each miss the other's entry, until the next write.
        churn();
        assert!(files(&cache).len() as u64 * 2 * BLOCK_BYTES <= most_bytes);
        assert!(cache.get(Key(399)).is_some());
    }

    #[test]
    fn a_folder_that_others_can_write_to_is_not_used() {
        let place = tempfile::tempdir().unwrap();
        let folder = open(place.path(), "build", MOST_BYTES).unwrap().folder;
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(open(place.path(), "build", MOST_BYTES).is_err());
    }
}
