//! What a QMD and its constant buffer say about one launch.

use egpusim_spec::program::{AssemblyError, DriverConstants};

/// One launch of a kernel.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// Which of the program's kernels.
    pub kernel_index: usize,
    /// Blocks in each dimension.
    pub grid: [u32; 3],
    /// Threads of a block in each dimension.
    pub block: [u32; 3],
    /// A block's shared memory, static and dynamic together, as in a QMD. The kernel gets its
    /// static shared memory even if this is less.
    pub shared_bytes: u32,
    /// The packed arguments. There must be at least [`Program::argument_bytes`].
    ///
    /// [`Program::argument_bytes`]: egpusim_ptx::Program::argument_bytes
    pub arguments: Vec<u8>,
    /// The GPU virtual address of the module's data segment.
    pub data_address: u64,
    /// The message buffer, heap, grid sync and sanitizer.
    pub constants: DriverConstants,
    /// How to run it. Results and simulated time do not depend on this.
    pub executor: Executor,
    /// The most host threads to use, or 0 for one a core. Nor do they depend on this.
    pub host_threads: usize,
}

/// Which executor runs a grid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Executor {
    /// The interpreter, until the kernel has done enough work to pay for compiling it.
    #[default]
    Auto,
    /// The reference.
    Interpreter,
    /// Compiled code from the start, given the `jit` feature.
    Jit,
    /// The same in the narrowest vectors that the host has code for, so that one host tests them all.
    NarrowJit,
    /// Compiled code that guesses nothing, as that of a kernel comes to be where its guesses fail.
    WaryJit,
}

/// Why a grid cannot start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    /// The program has fewer kernels.
    #[error("the program has no kernel {0}")]
    NoSuchKernel(usize),
    /// The kernel has something that we cannot run.
    #[error("kernel {kernel} cannot run: {error}")]
    Unsupported {
        /// Its name.
        kernel: String,
        /// The cause and its line.
        error: AssemblyError,
    },
    /// The grid, block, shared memory or arguments do not fit the kernel or the chip.
    #[error("invalid launch: {0}")]
    Invalid(&'static str),
}
