//! cuBLAS and cuBLASLt. Where NVIDIA's manual and its library differ, this follows the library.

/// Exports a function under names that each fix its first arguments, and, after a slash, under the
/// names whose integers are 64 bits wide. The function takes those as `Int`.
macro_rules! typed {
    ($function:ident $parameters:tt: $($fixed:tt $narrow:ident $(/ $wide:ident)?;)*) => {$(
        typed!(@one $function $parameters $narrow i32 $fixed);
        $(typed!(@one $function $parameters $wide i64 $fixed);)?
    )*};
    (@one $function:ident ($($name:ident: $type:ty),*) $export:ident $int:ty [$($fixed:expr),*]) => {
        const _: () = {
            #[allow(dead_code, reason = "a few calls take no integer")]
            type Int = $int;

            #[allow(clippy::useless_conversion, reason = "only integers are widened")]
            #[egpusim_ffi::entry($export)]
            async fn export(
                process: &egpusim_ffi::Process,
                handle: egpusim_ffi::Handle,
                $($name: $type),*
            ) -> super::Result {
                let call = super::session::Call::new(process, handle, size_of::<Int>() == 8)?;
                $function(&call, $($fixed,)* $($name.into()),*).await
            }
        };
    };
}

mod copies;
mod level1;
mod level2;
mod level3;
mod lt;
mod rotations;
mod session;
mod types;
mod unsupported;

use std::ffi::CStr;

use egpusim_cuda::CUDA_VERSION;
use egpusim_ffi::{Failure, Handle, Hint, Out, entry};

use crate::status::{name_of, statuses};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    NotInitialized = 1,
    AllocFailed = 3,
    InvalidValue = 7,
    MappingError = 11,
    ExecutionFailed = 13,
    NotSupported = 15,
}

type Result<T = ()> = std::result::Result<T, Failure<Status>>;

statuses! {
    not_supported: NotSupported;
    InvalidValue => InvalidValue,
    MemoryAllocation => AllocFailed,
    NoDevice | DevicesUnavailable => NotInitialized;
    otherwise: ExecutionFailed;
}

const NAMES: [(u32, &CStr); 10] = [
    (0, c"CUBLAS_STATUS_SUCCESS"),
    (1, c"CUBLAS_STATUS_NOT_INITIALIZED"),
    (3, c"CUBLAS_STATUS_ALLOC_FAILED"),
    (7, c"CUBLAS_STATUS_INVALID_VALUE"),
    (8, c"CUBLAS_STATUS_ARCH_MISMATCH"),
    (11, c"CUBLAS_STATUS_MAPPING_ERROR"),
    (13, c"CUBLAS_STATUS_EXECUTION_FAILED"),
    (14, c"CUBLAS_STATUS_INTERNAL_ERROR"),
    (15, c"CUBLAS_STATUS_NOT_SUPPORTED"),
    (16, c"CUBLAS_STATUS_LICENSE_ERROR"),
];

const MEANINGS: [(u32, &CStr); 10] = [
    (0, c"success"),
    (1, c"the library was not initialized"),
    (3, c"the resource allocation failed"),
    (7, c"an unsupported value or parameter was passed to the function"),
    (8, c"the function requires an architectural feature absent from the device"),
    (11, c"an access to GPU memory space failed"),
    (13, c"the function failed to launch on the GPU"),
    (14, c"an internal operation failed"),
    (15, c"the requested functionality is not supported"),
    (16, c"the license check failed"),
];

const UNKNOWN: &CStr = c"unrecognized status";

#[entry(cublasGetStatusName, cublasLtGetStatusName)]
fn status_name(status: u32) -> &'static CStr {
    name_of(status, &NAMES).unwrap_or(UNKNOWN)
}

#[entry(cublasGetStatusString, cublasLtGetStatusString)]
fn status_meaning(status: u32) -> &'static CStr {
    name_of(status, &MEANINGS).unwrap_or(UNKNOWN)
}

/// Exports the calls that give the version, which follows the release of CUDA.
macro_rules! versions {
    ($major:literal: $number:tt, $number_into:tt, $property:tt) => {
        const _: () = {
            const RELEASE: [usize; 3] = [$major, 1, 0];

            #[entry $number]
            fn version() -> usize {
                RELEASE.iter().fold(0, |number, part| number * 100 + part)
            }

            #[entry $number_into]
            fn version_into(_: Hint<Handle>, to: Out<i32>) -> Result {
                Ok(to.set(version() as i32)?)
            }

            #[entry $property]
            fn property(which: u32, to: Out<i32>) -> Result {
                Ok(to.set(*RELEASE.get(which as usize).ok_or(Status::InvalidValue)? as i32)?)
            }
        };
    };
}

versions!(13: (cublasLtGetVersion), (cublasGetVersion_v2), (cublasGetProperty, cublasLtGetProperty));
versions!(12: (cublasLtGetVersion_cuda12), (cublasGetVersion_v2_cuda12),
    (cublasGetProperty_cuda12, cublasLtGetProperty_cuda12));

#[entry(cublasGetCudartVersion, cublasLtGetCudartVersion)]
fn runtime_version() -> usize {
    CUDA_VERSION as usize
}
