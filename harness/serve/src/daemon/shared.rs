//! Memory that a client and the machine both map. Its size is fixed, so that neither can pull
//! pages from under the other.
#![allow(unsafe_code, reason = "memory mapping")]

use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{io, slice};

use egpusim_cuda::Lease;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

/// Shared memory, mapped in this process.
pub struct Mapping {
    start: NonNull<u8>,
    len: NonZeroUsize,
    /// The reserved addresses that it lies at, if the system did not choose them.
    place: Option<Lease>,
}

impl Mapping {
    /// Maps `len` bytes of `file`. A `place` must be reserved in the host's address space.
    pub fn new(file: &File, len: usize, place: Option<Lease>) -> io::Result<Self> {
        let is_sound = system::is_fixed(file)? && len as u64 <= file.metadata()?.len();
        let len = NonZeroUsize::new(len).filter(|_| is_sound).ok_or(io::ErrorKind::InvalidInput)?;
        let address = place.as_ref().and_then(|it| NonZeroUsize::new(it.range().start as usize));
        let mut flags = MapFlags::MAP_SHARED;
        flags.set(MapFlags::MAP_FIXED, address.is_some());
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a lease gives us its part of the reservation alone. Otherwise nothing is replaced.
        let start = unsafe { mmap(address, len, protection, flags, file, 0)? }.cast();
        Ok(Self { start, len, place })
    }
}

/// Makes zeroed memory that has no name, and is backed when first touched.
pub fn create(len: usize) -> io::Result<File> {
    system::create(len as u64)
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it stays mapped, and the file cannot shrink. The other process may write it at
        // any time, as a device does, but any bytes are valid and nothing relies on them staying.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len.get()) }
    }
}

impl DerefMut for Mapping {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len.get()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let reserve = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
        let (address, nothing) = (Some(self.start.addr()), ProtFlags::PROT_NONE);
        // SAFETY: this was the last use of the pages. Reserved addresses stay reserved.
        _ = unsafe {
            match self.place {
                Some(_) => mmap_anonymous(address, self.len, nothing, reserve).map(drop),
                None => munmap(self.start.cast(), self.len.get()),
            }
        };
    }
}

#[cfg(target_os = "linux")]
mod system {
    use nix::fcntl::{FcntlArg, SealFlag, fcntl};
    use nix::sys::memfd::{MFdFlags, memfd_create};

    use super::{File, io};

    pub fn create(len: u64) -> io::Result<File> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create("egpusim", flags)?);
        file.set_len(len)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        Ok(file)
    }

    pub fn is_fixed(file: &File) -> io::Result<bool> {
        Ok(fcntl(file, FcntlArg::F_GET_SEALS)? & SealFlag::F_SEAL_SHRINK.bits() != 0)
    }
}

/// macOS lets a POSIX shared memory object be given its size only once.
#[cfg(not(target_os = "linux"))]
mod system {
    use std::sync::atomic::{AtomicU32, Ordering};

    use nix::fcntl::OFlag;
    use nix::sys::mman::{shm_open, shm_unlink};
    use nix::sys::stat::Mode;

    use super::{File, io};

    pub fn create(len: u64) -> io::Result<File> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        let name = format!("/egpusim.{:x}.{serial:x}", std::process::id());
        let flags = OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_RDWR;
        let file = File::from(shm_open(name.as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        shm_unlink(name.as_str())?;
        file.set_len(len)?;
        Ok(file)
    }

    pub fn is_fixed(file: &File) -> io::Result<bool> {
        Ok(!file.metadata()?.is_file())
    }
}
