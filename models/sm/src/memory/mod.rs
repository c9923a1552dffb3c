//! Global memory as kernels see it: the GPU's MMU, its VRAM, and host memory across the link.

pub(crate) mod host;
pub(crate) mod padded;
pub(crate) mod region;
pub(crate) mod sanitizer;
pub(crate) mod tlb;

use region::Region;

/// The GPU's MMU, for one address space.
///
/// It is `Send` because blocks may run on several host threads, which take turns to call it.
pub trait Mmu: Send {
    /// The page that holds `address`. The page tables may lie in `vram`. Answers are kept until
    /// [`Grid::flush_tlb`](crate::Grid::flush_tlb).
    fn translate(&mut self, vram: Region, address: u64, access: Access) -> Result<Page, MmuFault>;
}

/// What an access needs of a page. Atomics write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Access {
    /// A load.
    Read,
    /// A store or an atomic.
    Write,
}

/// The MMU's own code for why it refused. It comes back in the kernel's fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MmuFault(pub u32);

/// A run of virtual addresses that is contiguous where it lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page {
    /// Its first virtual address.
    pub base: u64,
    /// Its length.
    pub bytes: u64,
    /// Where `base` lies.
    pub location: Location,
}

/// Where a page lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// In VRAM. A page that does not fit there faults with the default [`MmuFault`].
    Vram {
        /// From the start of VRAM.
        offset: u64,
    },
    /// Across the link.
    Host {
        /// The address for TLPs.
        bus_address: u64,
    },
}

/// A warp's coalesced access to host memory. It never crosses a 128-byte boundary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostRequest {
    /// Its warp is parked until [`Grid::complete_read`](crate::Grid::complete_read).
    Read {
        /// Names the read to `complete_read`.
        id: u64,
        /// Where.
        bus_address: u64,
        /// How much.
        bytes: u32,
    },
    /// Posted: nothing waits for it.
    Write {
        /// Where.
        bus_address: u64,
        /// What.
        data: Vec<u8>,
    },
}
