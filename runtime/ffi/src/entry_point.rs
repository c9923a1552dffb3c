//! The list of exported functions, which `cuGetProcAddress` and the docs both read.

use crate::{Connect, Layout};

/// One of the libraries that ours stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Library {
    #[strum(to_string = "Runtime API")]
    Runtime,
    #[strum(to_string = "Driver API")]
    Driver,
    #[strum(to_string = "NVML")]
    Nvml,
    CudaBridge,
    #[strum(to_string = "NCCL")]
    Nccl,
    #[strum(to_string = "cuBLAS")]
    Cublas,
    #[strum(to_string = "cuDNN")]
    Cudnn,
    #[strum(to_string = "cuFFT")]
    Cufft,
    #[strum(to_string = "cuRAND")]
    Curand,
    #[strum(to_string = "cuSOLVER")]
    Cusolver,
    #[strum(to_string = "cuSPARSE")]
    Cusparse,
}

impl Library {
    /// Whether its calls start a device's primary context when the thread has none.
    pub(crate) fn makes_own_context(self) -> bool {
        !matches!(self, Self::Driver | Self::Nvml)
    }

    /// Whether it is one of the math and communication libraries.
    pub(crate) fn is_math(self) -> bool {
        !matches!(self, Self::Runtime | Self::Driver | Self::Nvml | Self::CudaBridge)
    }
}

/// An exported function.
#[derive(Clone, Copy, Debug)]
pub struct EntryPoint {
    /// The symbol that programs ask for.
    pub name: &'static str,
    /// Its code.
    pub address: *const (),
    /// False if it only answers that it is not supported.
    pub supported: bool,
    /// Whose name it bears.
    pub library: Library,
    /// Whether stream 0 means the calling thread's own stream.
    pub per_thread: bool,
    /// Whether it is CUDA 12's form of a call that changed in 13. It is exported as `NAME_cuda12`,
    /// to which the loader leads a program that asks for `NAME` at CUDA 12's symbol version.
    pub is_cuda_12: bool,
    /// Its result and then its parameters, if it is a supported call of CUDA's or NVML's.
    pub signature: &'static [Layout],
    /// Who connects the GPUs, if this is the call that starts the machine.
    pub connect: Connect,
}

// SAFETY: the address is that of a function, which any thread may call.
unsafe impl Sync for EntryPoint {}

/// Gathered by the linker from every crate in the library.
#[linkme::distributed_slice]
pub static ENTRY_POINTS: [&[EntryPoint]];

impl EntryPoint {
    /// Stands for work of our own that uses the machine as a call does.
    pub const fn internal(name: &'static str, connect: Connect) -> Self {
        Self {
            name,
            address: std::ptr::null(),
            supported: true,
            library: Library::CudaBridge,
            per_thread: false,
            is_cuda_12: false,
            signature: &[],
            connect,
        }
    }

    /// Every exported function, in no order.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        ENTRY_POINTS.iter().copied().flatten()
    }

    /// Whether GPU work goes undone if the call is refused. NVIDIA's verbs tell work from the
    /// questions and settings that programs try, and do without.
    pub(crate) fn is_for_work(&self) -> bool {
        let has_any = |verbs: &[&str]| verbs.iter().any(|verb| self.name.contains(verb));
        if self.library.is_math() {
            !has_any(&["Get", "Set", "Destroy", "Log", "ufferSize", "Check", "Query", "Register"])
        } else {
            has_any(&["Launch", "Memcpy", "Memset"])
        }
    }

    /// The name in a program's source, and the version of its signature: 2 for `cuMemAlloc_v2`.
    pub fn source_name(&self) -> (&'static str, u32) {
        let name = self.name;
        let name = if self.per_thread { &name[..name.len() - "_ptsz".len()] } else { name };
        let versioned = name.rsplit_once("_v").and_then(|(base, n)| Some((base, n.parse().ok()?)));
        versioned.unwrap_or((name, 1))
    }
}
