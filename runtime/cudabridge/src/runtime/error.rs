//! `cbError_t`, and the process's last error.

use std::ffi::CStr;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};

use egpusim_cuda::{self as cuda, Code};
use egpusim_driver::Cause;
use egpusim_ffi::{EntryPoint, Status, entry, log};

use crate::notices;

pub(super) type Result<T = ()> = std::result::Result<T, Error>;

static LAST: AtomicU32 = AtomicU32::new(0);

/// The name and the text of each number from 0.
const TEXTS: [(&CStr, &CStr); 15] = [
    (c"cbSuccess", c"no error"),
    (c"cbErrorInvalidValue", c"invalid argument"),
    (c"cbErrorOutOfMemory", c"out of memory"),
    (c"cbErrorNotInitialized", c"CudaBridge not initialized"),
    (c"cbErrorNoDevice", c"no CUDA-capable device detected"),
    (c"cbErrorInvalidDevice", c"invalid device ordinal"),
    (c"cbErrorDeviceNotConnected", c"eGPU device not connected"),
    (c"cbErrorDriverNotFound", c"driver not found"),
    (c"cbErrorTimeout", c"operation timed out"),
    (c"cbErrorLaunchFailure", c"kernel launch failure"),
    (c"cbErrorInvalidKernel", c"invalid kernel"),
    (c"cbErrorInvalidConfiguration", c"invalid configuration"),
    (c"cbErrorEGPUNotSupported", c"eGPU not supported on this system"),
    (c"cbErrorUSB4NotAvailable", c"USB4/Thunderbolt not available"),
    (c"cbErrorBandwidthInsufficient", c"insufficient bandwidth"),
];
const UNKNOWN: (&CStr, &CStr) = (c"cbErrorUnknown", c"unknown error");

/// The numbers that a call can give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Number {
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    NoDevice = 4,
    InvalidDevice = 5,
    DeviceNotConnected = 6,
    DriverNotFound = 7,
    Timeout = 8,
    LaunchFailure = 9,
    InvalidKernel = 10,
    InvalidConfiguration = 11,
    NotSupported = 12,
    Usb4NotAvailable = 13,
    BandwidthInsufficient = 14,
    Unknown = 999,
}

/// A failure of the CUDA core, and the interface's number for it.
pub(super) struct Error {
    number: Number,
    pub core: cuda::Error,
}

impl Number {
    pub fn instead_of(self, core: impl Into<cuda::Error>) -> Error {
        Error { number: self, core: core.into() }
    }
}

impl Error {
    /// Why a first connect failed.
    pub fn refused(cause: Cause) -> Self {
        let number = match cause {
            Cause::DeviceNotFound | Cause::UnexpectedDisconnect => Number::NoDevice,
            Cause::IncompatibleDevice | Cause::PowerInsufficient => Number::NotSupported,
            Cause::AuthFailed | Cause::TunnelFailed => Number::Usb4NotAvailable,
            Cause::BandwidthLow => Number::BandwidthInsufficient,
            Cause::DriverMismatch => Number::DriverNotFound,
            Cause::Timeout => Number::Timeout,
            _ => Number::DeviceNotConnected,
        };
        number.instead_of(cuda::Error { cause: Some(cause), ..Code::NoDevice.into() })
    }
}

impl From<cuda::Error> for Error {
    fn from(core: cuda::Error) -> Self {
        use Code::*;
        let number = match core.code {
            LaunchTimeout => Number::Timeout,
            _ if core.cause.is_some() => Number::DeviceNotConnected,
            InvalidValue | InvalidMemcpyDirection | InvalidResourceHandle | FileNotFound => {
                Number::InvalidValue
            }
            MemoryAllocation => Number::OutOfMemory,
            InitializationError | CudartUnloading => Number::NotInitialized,
            NoDevice => Number::NoDevice,
            InvalidDevice => Number::InvalidDevice,
            IllegalAddress | MisalignedAddress | IllegalInstruction | Assert | LaunchFailure => {
                Number::LaunchFailure
            }
            InvalidPtx
            | InvalidKernelImage
            | NoKernelImageForDevice
            | SymbolNotFound
            | NotSupported => Number::InvalidKernel,
            _ => Number::Unknown,
        };
        Self { number, core }
    }
}

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        cuda::Error::from(code).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name(self.number as u32).to_string_lossy())?;
        if let Some(cause) = self.core.cause {
            write!(f, ": {cause}")?;
        }
        match self.core.detail.as_str() {
            "" => Ok(()),
            detail => write!(f, ": {detail}"),
        }
    }
}

impl Status for Error {
    fn report(self, entry: &EntryPoint) -> u32 {
        let line = format!("{}: {self}", entry.name);
        tracing::error!(target: "cuda", "{line}");
        // The number alone does not say what is wrong with a kernel.
        if matches!(self.number, Number::InvalidKernel | Number::LaunchFailure) {
            log::once(&self.to_string(), &line);
        }
        if self.core.cause.is_some() {
            notices::catch_up();
        }
        LAST.store(self.number as u32, Ordering::Relaxed);
        self.number as u32
    }

    fn invites_polling(&self) -> bool {
        self.core.cause.is_some()
    }
}

/// Refuses an argument.
pub(super) fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(Code::InvalidValue.into()) }
}

#[entry(cbGetLastError)]
pub(super) fn take_last() -> u32 {
    LAST.swap(0, Ordering::Relaxed)
}

#[entry(cbPeekAtLastError)]
fn peek_at_last() -> u32 {
    LAST.load(Ordering::Relaxed)
}

#[entry(cbGetErrorName)]
fn name(number: u32) -> &'static CStr {
    TEXTS.get(number as usize).unwrap_or(&UNKNOWN).0
}

#[entry(cbGetErrorString)]
fn text(number: u32) -> &'static CStr {
    TEXTS.get(number as usize).unwrap_or(&UNKNOWN).1
}
