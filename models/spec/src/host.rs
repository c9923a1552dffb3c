//! Host memory as the CPU and a bus master both see it.

use std::cell::{Ref, RefCell, RefMut};
use std::fmt;
use std::ops::{Add, Deref, DerefMut, Range};
use std::rc::Rc;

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

/// The caller's own pages. Clones share the bytes, so the IOMMU maps them without a copy.
///
/// Never hold a borrow across an `await`: the device may reach the pages at any instant.
#[derive(Clone)]
pub struct HostPages(Rc<RefCell<dyn DerefMut<Target = [u8]>>>);

impl HostPages {
    /// Wraps any owner of bytes: a vector, a mapping, or a C caller's buffer.
    pub fn new(owner: impl DerefMut<Target = [u8]> + 'static) -> Self {
        Self(Rc::new(RefCell::new(owner)))
    }

    /// Fresh pages, backed when first touched.
    pub fn zeroed(len: usize) -> Self {
        let bytes = vec![0; len + PAGE_BYTES as usize];
        let start = bytes.as_ptr().addr().wrapping_neg() % PAGE_BYTES as usize;
        Self::new(Aligned { bytes, range: start..start + len })
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.bytes().len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Borrows the bytes to read.
    pub fn bytes(&self) -> Ref<'_, [u8]> {
        Ref::map(self.0.borrow(), |owner| &**owner)
    }

    /// Borrows the bytes to write.
    pub fn bytes_mut(&self) -> RefMut<'_, [u8]> {
        RefMut::map(self.0.borrow_mut(), |owner| &mut **owner)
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
