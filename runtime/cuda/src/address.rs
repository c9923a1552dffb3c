//! Device addresses. They come from one fixed range, so a run repeats and a reset moves nothing.

use std::cell::RefCell;
use std::ops::{Add, Range};
use std::rc::Rc;

use egpusim_driver::gpu::{LARGE_PAGE_BYTES, Ranges};

use crate::{Code, Result};

/// Every address that the core gives out. A C interface reserves it in the host's address space.
pub const ADDRESS_RANGE: Range<u64> = 0x2000_0000_0000..0x2100_0000_0000;

/// An address that kernels can use. Add bytes to it with `+`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DevicePtr(pub u64);

impl Add<u64> for DevicePtr {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

/// The addresses that are not in use.
#[derive(Clone)]
pub(crate) struct Addresses {
    free: Rc<RefCell<Ranges>>,
    page_bytes: u64,
}

/// Whole pages of [`ADDRESS_RANGE`], which can be given out again once this is dropped.
pub struct Lease {
    range: Range<u64>,
    lender: Addresses,
}

impl Addresses {
    pub fn new(page_bytes: u64) -> Self {
        Self { free: Rc::new(RefCell::new(Ranges::new(ADDRESS_RANGE))), page_bytes }
    }

    /// Takes room for `bytes`, aligned for large pages if it can fill one.
    pub fn lease(&self, bytes: u64) -> Result<Lease> {
        let alignment = if bytes >= LARGE_PAGE_BYTES { LARGE_PAGE_BYTES } else { self.page_bytes };
        let bytes =
            bytes.checked_next_multiple_of(self.page_bytes).ok_or(Code::MemoryAllocation)?;
        let range = self.free.borrow_mut().take(bytes, alignment).ok_or(Code::MemoryAllocation)?;
        Ok(Lease { range, lender: self.clone() })
    }
}

impl Lease {
    /// The addresses.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.lender.free.borrow_mut().give_back(self.range());
    }
}
