//! Host memory as the CPU and a bus master both see it.

use std::cell::{Ref, RefCell, RefMut};
use std::fmt;
use std::ops::{Add, Deref, DerefMut, Range};
use std::rc::Rc;

use zerocopy::FromZeros;

/// The IOMMU's granule.
pub const PAGE_BYTES: u64 = 4096;

/// An address on the PCIe bus: a BAR window going down, an IOMMU mapping going up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BusAddr(pub u64);

impl Add<u64> for BusAddr {
    type Output = Self;

    fn add(self, offset: u64) -> Self {
        Self(self.0.wrapping_add(offset))
    }
}

impl fmt::Display for BusAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// The computer that runs the simulation has refused it memory.
///
/// Hardware has no way to fail like this, so it is the payload of an unwind. Whoever catches that
/// must drop the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the host has run out of memory: the simulated machine needs {} MiB", bytes.div_ceil(1 << 20))]
pub struct OutOfHostMemory {
    pub bytes: u64,
}

impl OutOfHostMemory {
    /// Unlike a panic, this prints nothing.
    pub fn unwind(self) -> ! {
        std::panic::resume_unwind(Box::new(self))
    }
}

/// The caller's own pages. Clones share the bytes, so the IOMMU maps them without a copy.
///
/// Never hold a borrow across an `await`: the device may reach the pages at any instant.
#[derive(Clone)]
pub struct HostPages(Store);

#[derive(Clone)]
enum Store {
    Own(Rc<RefCell<dyn DerefMut<Target = [u8]>>>),
    Shared(Rc<dyn SharedMemory>),
}

/// Pages at a bus address that an operating system has chosen for itself, as a guest's kernel does.
#[derive(Clone, Debug)]
pub struct Placement {
    pub address: BusAddr,
    pub pages: HostPages,
    pub range: Range<usize>,
    /// Whether a device may write to them.
    pub is_writable: bool,
}

/// Memory that another process may write at any time. No reference to it can be sound, so bytes
/// are copied in and out. A caller stays within [`Self::size`].
pub trait SharedMemory {
    /// Where it starts, in the process that made it.
    fn address(&self) -> usize;
    fn size(&self) -> usize;
    fn read(&self, offset: usize, data: &mut [u8]);
    fn write(&self, offset: usize, data: &[u8]);
}

/// Bytes of [`HostPages`] to read.
pub enum Bytes<'a> {
    Borrowed(Ref<'a, [u8]>),
    Copied(Vec<u8>),
}

/// Bytes of [`HostPages`] to write.
pub enum BytesMut<'a> {
    Borrowed(RefMut<'a, [u8]>),
    /// Dropping it writes back the bytes that have changed, and leaves their neighbours alone.
    Copied {
        memory: &'a dyn SharedMemory,
        old: Vec<u8>,
        new: Vec<u8>,
    },
}

impl HostPages {
    /// Wraps any owner of bytes: a vector, a mapping, or a C caller's buffer.
    pub fn new(owner: impl DerefMut<Target = [u8]> + 'static) -> Self {
        Self(Store::Own(Rc::new(RefCell::new(owner))))
    }

    /// Wraps memory that another process can also reach.
    pub fn shared(memory: impl SharedMemory + 'static) -> Self {
        Self(Store::Shared(Rc::new(memory)))
    }

    /// Fresh pages, backed when first touched.
    pub fn zeroed(len: usize) -> Self {
        let bytes = u8::new_vec_zeroed(len.saturating_add(PAGE_BYTES as usize))
            .unwrap_or_else(|_| OutOfHostMemory { bytes: len as u64 }.unwind());
        let start = bytes.as_ptr().addr().wrapping_neg() % PAGE_BYTES as usize;
        Self::new(Aligned { bytes, range: start..start + len })
    }

    /// Where they start, in the process that made them.
    pub fn address(&self) -> usize {
        match &self.0 {
            Store::Own(owner) => owner.borrow().as_ptr().addr(),
            Store::Shared(memory) => memory.address(),
        }
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        match &self.0 {
            Store::Own(owner) => owner.borrow().len(),
            Store::Shared(memory) => memory.size(),
        }
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// All the bytes, to read. Shared pages are copied, so prefer [`Self::part`].
    pub fn bytes(&self) -> Bytes<'_> {
        self.part(0..self.len())
    }

    /// All the bytes, to write. Shared pages are copied, so prefer [`Self::write`].
    pub fn bytes_mut(&self) -> BytesMut<'_> {
        match &self.0 {
            Store::Own(owner) => {
                BytesMut::Borrowed(RefMut::map(owner.borrow_mut(), |it| &mut **it))
            }
            Store::Shared(memory) => {
                let old = self.bytes().to_vec();
                BytesMut::Copied { memory: &**memory, new: old.clone(), old }
            }
        }
    }

    /// Some of the bytes, to read. Panics unless `range` is inside.
    #[inline]
    pub fn part(&self, range: Range<usize>) -> Bytes<'_> {
        match &self.0 {
            Store::Own(owner) => Bytes::Borrowed(Ref::map(owner.borrow(), |it| &it[range])),
            Store::Shared(memory) => {
                assert!(range.end <= memory.size(), "a read runs past shared pages");
                let mut data = vec![0; range.len()];
                memory.read(range.start, &mut data);
                Bytes::Copied(data)
            }
        }
    }

    /// Overwrites bytes from `offset` on. Panics unless they are inside.
    #[inline]
    pub fn write(&self, offset: usize, data: &[u8]) {
        match &self.0 {
            Store::Own(owner) => owner.borrow_mut()[offset..][..data.len()].copy_from_slice(data),
            Store::Shared(memory) => {
                assert!(offset + data.len() <= memory.size(), "a write runs past shared pages");
                memory.write(offset, data);
            }
        }
    }

    /// Overwrites `range` with what `fill` puts in a buffer of its size.
    pub fn fill_with(&self, range: Range<usize>, fill: impl FnOnce(&mut [u8])) {
        if let Store::Own(owner) = &self.0 {
            return fill(&mut owner.borrow_mut()[range]);
        }
        let mut data = vec![0; range.len()];
        fill(&mut data);
        self.write(range.start, &data);
    }
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Copied(bytes) => bytes,
        }
    }
}

impl Deref for BytesMut<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Copied { new, .. } => new,
        }
    }
}

impl DerefMut for BytesMut<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Copied { new, .. } => new,
        }
    }
}

impl Drop for BytesMut<'_> {
    fn drop(&mut self) {
        let Self::Copied { memory, old, new } = self else { return };
        for offset in (0..new.len()).filter(|&offset| new[offset] != old[offset]) {
            memory.write(offset, &new[offset..=offset]);
        }
    }
}

/// Bytes that start on a page, as VRAM's do. AMD processors copy three times more slowly to an
/// address that is a few bytes further into its page than the source, as a vector's is.
struct Aligned {
    bytes: Vec<u8>,
    range: Range<usize>,
}

impl Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.range.clone()]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.range.clone()]
    }
}

impl fmt::Debug for HostPages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostPages({} bytes)", self.len())
    }
}
