//! The program image: what the assembler hands to a runtime, and what a QMD points at.
//!
//! Real GPUs run SASS from a cubin. Ours runs PTX, so the image is linked PTX text, one data
//! segment for module variables, and the tables that a cubin's ELF sections would hold.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Links PTX sources into an image. It stands where NVIDIA's driver has its JIT compiler.
pub type Assembler = fn(sources: &[&str]) -> Result<ModuleImage, AssemblyError>;

/// Why PTX was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct AssemblyError {
    /// Which of the sources.
    pub source_index: usize,
    /// Counted from 1.
    pub line: u32,
    /// The cause, in words.
    pub message: String,
}

/// A linked module, ready to be copied to a GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModuleImage {
    /// What the GPU fetches and runs.
    pub text: String,
    /// In the order that [`KernelDescriptor::kernel_index`] counts.
    pub kernels: Vec<KernelInfo>,
    /// The `.global` and `.const` variables.
    pub variables: Vec<Variable>,
    /// The size of the data segment.
    pub data_bytes: u64,
    /// The start of the data segment. The rest of it is zeros.
    pub initial_data: Vec<u8>,
    /// Offsets in `initial_data` of 64-bit words to which the loader adds the segment's address.
    pub relocations: Vec<u64>,
}

/// What a runtime must know to launch one kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelInfo {
    /// The `.entry` name, as mangled.
    pub name: String,
    /// Where each argument lies in the packed argument buffer.
    pub parameters: Vec<Parameter>,
    /// Shared memory declared by the kernel and its callees.
    pub static_shared_bytes: u32,
    /// Local memory of one thread.
    pub local_bytes: u32,
    /// An estimate of the hardware registers that one thread needs.
    pub registers: u32,
    /// From `.maxntid` or `.reqntid`.
    pub max_threads: Option<u32>,
    /// Why this kernel alone cannot run, such as an unknown instruction.
    pub unsupported: Option<AssemblyError>,
}

/// One kernel argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// From the start of the argument buffer.
    pub offset: u32,
    /// Its size.
    pub bytes: u32,
}

/// A module variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// As mangled.
    pub name: String,
    /// From the start of the data segment.
    pub offset: u64,
    /// Its size.
    pub bytes: u64,
}

/// What a QMD's program address points at. Anything that does not start with [`Self::MAGIC`] is
/// taken as NUL-terminated PTX with one entry and no variables.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct KernelDescriptor {
    /// [`Self::MAGIC`].
    pub magic: [u8; 4],
    /// Which of the module's kernels to run.
    pub kernel_index: U32,
    /// The GPU virtual address of [`ModuleImage::text`].
    pub text_address: U64,
    /// Its length.
    pub text_bytes: U64,
    /// The GPU virtual address of the data segment.
    pub data_address: U64,
}

impl KernelDescriptor {
    /// No PTX text starts like this.
    pub const MAGIC: [u8; 4] = *b"\x7fPTX";
}
