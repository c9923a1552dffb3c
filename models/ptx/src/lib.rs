//! The PTX parser and its executors.
//!
//! A runtime calls [`assemble`] and copies the image to the GPU. The GPU's compute engine reads
//! the text back, calls [`Program::load`], makes a [`Grid`] and runs it slice by slice against its
//! [`Memory`].

mod chip;
mod fault;
mod flow;
mod grid;
mod interpreter;
mod ir;
mod jit;
mod launch;
mod link;
mod lower;
mod math;
mod memory;
mod program;
mod syntax;
mod texture;
mod timing;

pub use chip::{Chip, Clocks};
pub use fault::{FaultKind, KernelFault};
pub use grid::{Grid, Slice, Status};
pub use launch::{Executor, Launch, LaunchError};
pub use memory::{Access, HostRequest, Location, Memory, MmuFault, Page};
pub use program::{Program, assemble};
pub use timing::{Bound, KernelProfile, L2Contents};
