//! The streaming multiprocessors: what kernels compute, and how long they take.
//!
//! The GPU makes a [`Grid`] for each launch, and runs it slice by slice against its VRAM and its
//! [`Mmu`]. The interpreter is the reference; with the `jit` feature, hot kernels are compiled.

#[cfg(feature = "calibration")]
pub mod calibration;
mod chip;
mod fault;
mod grid;
mod interpreter;
#[cfg_attr(not(feature = "jit"), path = "jit/absent.rs")]
mod jit;
mod launch;
mod math;
mod memory;
mod texture;
mod timing;

pub use chip::{Chip, Clocks};
use egpusim_ptx::ir;
pub use fault::{FaultKind, KernelFault};
pub use grid::{Grid, Slice, Status};
pub use launch::{Executor, Launch, LaunchError};
pub use memory::region::Region;
pub use memory::{Access, HostRequest, Location, Mmu, MmuFault, Page};
pub use timing::{Bound, KernelProfile, L2Contents, Recording, Used};
