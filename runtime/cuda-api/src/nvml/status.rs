//! `nvmlReturn_t`.

use std::ffi::CStr;

use egpusim_cuda::{Code, Error};
use egpusim_ffi::{EntryPoint, Failure, entry};

use crate::nvidia::*;

pub type Result<T = ()> = std::result::Result<T, Failure<Status>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub enum Status {
    Uninitialized = NVML_ERROR_UNINITIALIZED,
    InvalidArgument = NVML_ERROR_INVALID_ARGUMENT,
    NotSupported = NVML_ERROR_NOT_SUPPORTED,
    NotFound = NVML_ERROR_NOT_FOUND,
    InsufficientSize = NVML_ERROR_INSUFFICIENT_SIZE,
    Timeout = NVML_ERROR_TIMEOUT,
    GpuIsLost = NVML_ERROR_GPU_IS_LOST,
    VersionMismatch = NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    Unknown = NVML_ERROR_UNKNOWN,
}

impl Status {
    fn text(self) -> &'static CStr {
        match self {
            Self::Uninitialized => c"Uninitialized",
            Self::InvalidArgument => c"Invalid Argument",
            Self::NotSupported => c"Not Supported",
            Self::NotFound => c"Not Found",
            Self::InsufficientSize => c"Insufficient Size",
            Self::Timeout => c"Timeout",
            Self::GpuIsLost => c"GPU is lost",
            Self::VersionMismatch => c"Argument version mismatch",
            Self::Unknown => c"Unknown Error",
        }
    }
}

impl egpusim_ffi::Status for Status {
    fn of(error: &Error) -> Self {
        match error.code {
            _ if error.cause.is_some() => Self::GpuIsLost,
            Code::InvalidValue | Code::InvalidResourceHandle => Self::InvalidArgument,
            _ => Self::Unknown,
        }
    }

    fn number(self) -> u32 {
        self as u32
    }

    fn is_transient(self) -> bool {
        matches!(self, Self::GpuIsLost | Self::Timeout)
    }

    /// The status says it all.
    fn report(_: &Failure<Self>, _: &EntryPoint) {}
}

#[entry(nvmlErrorString)]
fn text(code: u32) -> &'static CStr {
    if code == 0 { c"Success" } else { Status::from_repr(code).unwrap_or(Status::Unknown).text() }
}
