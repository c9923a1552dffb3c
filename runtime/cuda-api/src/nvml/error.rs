//! `nvmlReturn_t`.

use std::ffi::CStr;
use std::fmt;

use egpusim_cuda::Code;
use egpusim_ffi::{EntryPoint, Status, entry};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub enum Error {
    Uninitialized = 1,
    InvalidArgument = 2,
    NotSupported = 3,
    NotFound = 6,
    InsufficientSize = 7,
    Timeout = 10,
    GpuIsLost = 15,
    VersionMismatch = 25,
    Unknown = 999,
}

impl Error {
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

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().to_string_lossy().fmt(f)
    }
}

impl From<egpusim_cuda::Error> for Error {
    fn from(error: egpusim_cuda::Error) -> Self {
        match error.code {
            _ if error.cause.is_some() => Self::GpuIsLost,
            Code::InvalidValue | Code::InvalidResourceHandle => Self::InvalidArgument,
            _ => Self::Unknown,
        }
    }
}

impl Status for Error {
    fn report(self, _: &EntryPoint) -> u32 {
        self as u32
    }

    fn invites_polling(&self) -> bool {
        matches!(self, Self::GpuIsLost | Self::Timeout)
    }
}

#[entry(nvmlErrorString)]
fn text(code: u32) -> &'static CStr {
    if code == 0 { c"Success" } else { Error::from_repr(code).unwrap_or(Error::Unknown).text() }
}
