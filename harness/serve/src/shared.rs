//! A client's memory that the machine can reach. Either process may write it at any time, so
//! neither holds a reference to its bytes.
//!
//! Memory that the library allocates is a [`Mapping`] of one file in both processes. Memory that the
//! program already has cannot be shared after the fact, so the machine reaches it as a debugger
//! would: a [`Loan`].
#![allow(unsafe_code, reason = "memory mapping")]

use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::rc::{Rc, Weak};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::{io, slice};

use egpusim_cuda::Lease;
use egpusim_spec::host::SharedMemory;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

const WORD_BYTES: usize = size_of::<AtomicU64>();

/// Shared memory, mapped in this process. Its size is fixed, so that neither process can pull pages
/// from under the other.
pub struct Mapping {
    start: NonNull<u8>,
    len: NonZeroUsize,
    /// The reserved addresses that it lies at, if the system did not choose them.
    place: Option<Lease>,
}

/// Part of another process's address space.
pub struct Loan {
    lender: Weak<Lender>,
    addresses: Range<usize>,
}

/// Dropping it recalls a [`Loan`], however many still hold that.
pub struct Lender {
    address_space: Rc<File>,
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

    fn words(&self) -> &[AtomicU64] {
        let count = self.len.get().div_ceil(WORD_BYTES);
        // SAFETY: whole pages stay mapped for as long as `self`, since the file cannot shrink.
        // Atomics may be written by others while they are borrowed.
        unsafe { slice::from_raw_parts(self.start.cast().as_ptr(), count) }
    }
}

/// How many of `len` bytes at `offset` come before the first whole word.
fn head_bytes(offset: usize, len: usize) -> usize {
    (offset.wrapping_neg() % WORD_BYTES).min(len)
}

fn read_part(word: &AtomicU64, offset: usize, data: &mut [u8]) {
    data.copy_from_slice(&word.load(Acquire).to_ne_bytes()[offset % WORD_BYTES..][..data.len()]);
}

/// The other process may be writing the rest of the word.
fn write_part(word: &AtomicU64, offset: usize, data: &[u8]) {
    _ = word.fetch_update(AcqRel, Acquire, |old| {
        let mut bytes = old.to_ne_bytes();
        bytes[offset % WORD_BYTES..][..data.len()].copy_from_slice(data);
        Some(u64::from_ne_bytes(bytes))
    });
}

impl SharedMemory for Mapping {
    fn address(&self) -> usize {
        self.start.addr().get()
    }

    fn size(&self) -> usize {
        self.len.get()
    }

    fn read(&self, offset: usize, data: &mut [u8]) {
        let (head, rest) = data.split_at_mut(head_bytes(offset, data.len()));
        let (body, tail) = rest.as_chunks_mut();
        let words = &self.words()[offset.div_ceil(WORD_BYTES)..];
        if !head.is_empty() {
            read_part(&self.words()[offset / WORD_BYTES], offset, head);
        }
        for (bytes, word) in body.iter_mut().zip(words) {
            *bytes = word.load(Acquire).to_ne_bytes();
        }
        if !tail.is_empty() {
            read_part(&words[body.len()], 0, tail);
        }
    }

    fn write(&self, offset: usize, data: &[u8]) {
        let (head, rest) = data.split_at(head_bytes(offset, data.len()));
        let (body, tail) = rest.as_chunks();
        let words = &self.words()[offset.div_ceil(WORD_BYTES)..];
        if !head.is_empty() {
            write_part(&self.words()[offset / WORD_BYTES], offset, head);
        }
        for (&bytes, word) in body.iter().zip(words) {
            word.store(u64::from_ne_bytes(bytes), Release);
        }
        if !tail.is_empty() {
            write_part(&words[body.len()], 0, tail);
        }
    }
}

/// Makes zeroed memory that has no name, and is backed when first touched.
pub fn create(len: usize) -> io::Result<File> {
    system::create(len as u64)
}

/// This process's address space as a file, which gives whoever is sent it leave to reach that.
/// Only Linux has one.
pub fn own_address_space() -> io::Result<File> {
    File::options().read(true).write(true).open("/proc/self/mem")
}

impl Loan {
    pub fn new(address_space: Rc<File>, addresses: Range<usize>) -> (Self, Rc<Lender>) {
        let lender = Rc::new(Lender { address_space });
        (Self { lender: Rc::downgrade(&lender), addresses }, lender)
    }

    fn position(&self, offset: usize) -> u64 {
        (self.addresses.start + offset) as u64
    }
}

/// Memory that has been recalled or unmapped, or whose process has gone, is as a missing device's:
/// reads give all ones, and writes are lost.
impl SharedMemory for Loan {
    fn address(&self) -> usize {
        self.addresses.start
    }

    fn size(&self) -> usize {
        self.addresses.len()
    }

    fn read(&self, offset: usize, data: &mut [u8]) {
        let (lender, position) = (self.lender.upgrade(), self.position(offset));
        if lender.is_none_or(|it| it.address_space.read_exact_at(data, position).is_err()) {
            data.fill(0xff);
        }
    }

    fn write(&self, offset: usize, data: &[u8]) {
        if let Some(lender) = self.lender.upgrade() {
            _ = lender.address_space.write_all_at(data, self.position(offset));
        }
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

#[cfg(test)]
mod tests {
    use egpusim_spec::host::HostPages;

    use super::*;

    #[test]
    fn any_stretch_reaches_the_other_mapping_and_leaves_its_neighbours_alone() {
        const LEN: usize = 29;
        let file = create(LEN).unwrap();
        let [ours, theirs] =
            [(); 2].map(|()| HostPages::shared(Mapping::new(&file, LEN, None).unwrap()));
        for (start, end) in (0..=LEN).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            theirs.bytes_mut().fill(0xee);
            let data = Vec::from_iter(start as u8..end as u8);
            ours.write(start, &data);
            let mut expected = [0xee; LEN];
            expected[start..end].copy_from_slice(&data);
            assert_eq!((&*theirs.bytes(), &*theirs.part(start..end)), (&expected[..], &data[..]));
        }
    }
}
