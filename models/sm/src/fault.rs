//! How a kernel fails.

use std::fmt;

use crate::memory::{Access, MmuFault};

/// What a thread did wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    /// The MMU refused a global access.
    #[error("illegal {access}")]
    Mmu {
        /// What was tried.
        access: Access,
        /// What [`Mmu::translate`](crate::Mmu::translate) said.
        fault: MmuFault,
    },
    /// An address was not a multiple of the access's size.
    #[error("misaligned address")]
    Misaligned,
    /// An access fell outside shared, local or parameter memory.
    #[error("out-of-range shared, local or parameter address")]
    OutOfRange,
    /// A surface access with `.trap` fell outside its surface.
    #[error("access outside a surface")]
    OutsideSurface,
    /// A texture's or surface's handle pointed at something other than a header.
    #[error("invalid texture or surface object")]
    InvalidImage,
    /// An indirect call or branch had no valid target.
    #[error("invalid program counter")]
    InvalidPc,
    /// Calls nested too deeply.
    #[error("stack overflow")]
    StackOverflow,
    /// An instruction had operands that the hardware refuses.
    #[error("illegal instruction")]
    IllegalInstruction,
    /// `trap` or `brkpt`.
    #[error("trap")]
    Trap,
    /// A device `assert` failed. Its text is in the message buffer.
    #[error("assertion failed")]
    Assert,
    /// Device `free` of something that `malloc` did not give, or that was already freed.
    #[error("invalid free")]
    InvalidFree,
    /// Sanitizer: a global access outside every allocation.
    #[error("{0} outside any allocation")]
    OutsideAllocation(Access),
    /// Sanitizer: a load of memory that nothing has written.
    #[error("read of unwritten memory")]
    UnwrittenRead,
    /// Sanitizer: two threads touched a shared byte, one of them writing, with no barrier between.
    #[error("shared-memory race with the access at line {other_line}")]
    SharedRace {
        /// The PTX line of the earlier access.
        other_line: u32,
    },
}

/// A fault, and where it happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelFault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The kernel's name.
    pub kernel: String,
    /// The block's index.
    pub block: [u32; 3],
    /// The thread's index in the block.
    pub thread: [u32; 3],
    /// The address, if an access was at fault.
    pub address: Option<u64>,
    /// The line of PTX.
    pub line: u32,
    /// `file:line` in the CUDA source, if it was compiled with `-lineinfo`.
    pub source: Option<String>,
}

impl fmt::Display for KernelFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, kernel, block: [bx, by, bz], thread: [x, y, z], line, .. } = self;
        write!(f, "{kind}")?;
        if let Some(address) = self.address {
            write!(f, " at {address:#x}")?;
        }
        write!(f, " in {kernel}, block ({bx},{by},{bz}), thread ({x},{y},{z}), PTX line {line}")?;
        self.source.iter().try_for_each(|source| write!(f, " ({source})"))
    }
}

impl std::error::Error for KernelFault {}
