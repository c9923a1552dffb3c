//! Kernels for arithmetic on arrays, written as PTX, with numpy's results.
//!
//! Each function gives the launches that do one operation. Nothing here touches a GPU, or chooses a
//! result's shape and type: the caller does that, and allocates the result.

mod dtype;
mod elementwise;
mod matmul;
mod random;
mod reduction;
mod value;
mod walk;
mod writer;

pub use dtype::Dtype;
pub use elementwise::{Input, Operation, map, transpose};
pub use matmul::matmul;
pub use random::random;
pub use reduction::{Reducer, Reduction};

/// Elements in GPU memory, with no gaps and the last axis running fastest.
#[derive(Clone, Debug)]
pub struct Array {
    /// Where the first is.
    pub address: u64,
    /// What each is.
    pub dtype: Dtype,
    /// How many lie along each axis.
    pub shape: Vec<u64>,
}

/// One run of one kernel.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel's name, such as `add_float32`. Different texts may share one.
    pub name: String,
    /// A module with only that kernel. Addresses and sizes are not in it, so it is worth caching.
    pub ptx: String,
    /// Blocks.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// The packed arguments.
    pub arguments: Vec<u8>,
}
