//! The list of exported functions, which `cuGetProcAddress` and the docs both read.

use std::ffi::CStr;

/// One of the libraries that ours stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Library {
    /// `libcudart.so`.
    #[strum(to_string = "Runtime API")]
    Runtime,
    /// `libcuda.so`.
    #[strum(to_string = "Driver API")]
    Driver,
    /// `libnvidia-ml.so`.
    #[strum(to_string = "NVML")]
    Management,
    /// `libcudabridge.so`.
    #[strum(to_string = "CudaBridge")]
    Bridge,
    /// One of the math and communication libraries, by its name.
    #[strum(to_string = "{0}")]
    Math(&'static str),
}

impl Library {
    /// Whether its calls start a device's primary context when the thread has none.
    pub(crate) fn makes_own_context(self) -> bool {
        !matches!(self, Self::Driver | Self::Management)
    }

    const fn of(function: &str) -> Self {
        match function.as_bytes() {
            [b'c', b'u', b'd', b'a', b'B', ..] => Self::Bridge,
            [b'c', b'u', b'd', b'a', ..] | [b'_', b'_', ..] => Self::Runtime,
            [b'c', b'u', b'b', ..] => Self::Math("cuBLAS"),
            [b'c', b'u', b'd', ..] => Self::Math("cuDNN"),
            [b'c', b'u', b'f', ..] => Self::Math("cuFFT"),
            [b'c', b'u', b'r', ..] => Self::Math("cuRAND"),
            [b'c', b'u', b's', b'o', ..] => Self::Math("cuSOLVER"),
            [b'c', b'u', b's', b'p', ..] => Self::Math("cuSPARSE"),
            [b'n', b'c', ..] => Self::Math("NCCL"),
            [b'c', b'u', ..] => Self::Driver,
            [b'n', b'v', ..] => Self::Management,
            _ => Self::Bridge,
        }
    }
}

/// An exported function.
#[derive(Clone, Copy, Debug)]
pub struct EntryPoint {
    /// Its symbol.
    pub name: &'static str,
    /// Its code.
    pub address: *const (),
    /// False if it only answers that it is not supported.
    pub supported: bool,
    /// Whose name it bears.
    pub library: Library,
    /// Whether stream 0 means the calling thread's own stream.
    pub per_thread: bool,
}

// SAFETY: the address is that of a function, which any thread may call.
unsafe impl Sync for EntryPoint {}

/// Gathered by the linker from every crate in the library.
#[linkme::distributed_slice]
pub static ENTRY_POINTS: [EntryPoint];

impl EntryPoint {
    #[doc(hidden)]
    pub const fn new(name: &'static str, address: *const (), supported: bool) -> Self {
        let library = Library::of(name);
        let per_thread = matches!(
            name.as_bytes(),
            [.., b'_', b'p', b't', b's', b'z'] | [.., b'_', b'p', b't', b'd', b's']
        );
        Self { name, address, supported, library, per_thread }
    }

    /// Every exported function, in no order.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        ENTRY_POINTS.iter()
    }

    /// The name in a program's source, and the version of its signature: 2 for `cuMemAlloc_v2`.
    pub fn source_name(&self) -> (&'static str, u32) {
        let name = self.name;
        let name = if self.per_thread { &name[..name.len() - "_ptsz".len()] } else { name };
        let versioned = name.rsplit_once("_v").and_then(|(base, n)| Some((base, n.parse().ok()?)));
        versioned.unwrap_or((name, 1))
    }
}

/// The major version of the Runtime API that the program was linked with. A few calls kept their
/// names in 13 but changed their arguments.
pub fn runtime_major() -> u32 {
    let is_loaded = |name: &CStr| {
        // SAFETY: with RTLD_NOLOAD nothing is loaded, so no foreign code runs.
        !unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null()
    };
    if is_loaded(c"libcudart.so.12") { 12 } else { 13 }
}

/// Exports functions that log their name and answer `$status`. They ignore their arguments, which
/// every C calling convention that CUDA runs on allows.
#[macro_export]
macro_rules! unsupported {
    ($status:expr; $($name:ident)*) => {$(
        #[allow(unsafe_code)]
        const _: () = {
            use $crate::{ENTRY_POINTS, EntryPoint, linkme};

            #[linkme::distributed_slice(ENTRY_POINTS)]
            #[linkme(crate = linkme)]
            static ENTRY: EntryPoint = EntryPoint::new(stringify!($name), $name as *const (), false);

            #[unsafe(no_mangle)]
            extern "C" fn $name() -> u32 {
                $crate::log::not_supported(stringify!($name), $status as u32)
            }
        };
    )*};
}
