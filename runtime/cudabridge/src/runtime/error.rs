//! `cbError_t`, and the process's last error.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering};

use egpusim_cuda::{self as cuda, Code};
use egpusim_driver::Cause;
use egpusim_ffi::{EntryPoint, Failure, Status, entry, log};

use crate::notices;

pub(super) type Result<T = ()> = std::result::Result<T, Failure<Number>>;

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

impl Number {
    pub fn instead_of(self, core: cuda::Error) -> Failure<Self> {
        Failure { status: self, error: Some(core) }
    }

    /// Why a first connect failed.
    pub fn refused(cause: Cause) -> Failure<Self> {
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

impl Status for Number {
    fn of(core: &cuda::Error) -> Self {
        use Code::*;
        match core.code {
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
        }
    }

    fn number(self) -> u32 {
        self as u32
    }

    fn report(failure: &Failure<Self>, entry: &EntryPoint) {
        let number = failure.status.number();
        let mut text = name(number).to_string_lossy().into_owned();
        let cause = failure.error.as_ref().and_then(|error| error.cause);
        if let Some(cause) = cause {
            text += &format!(": {cause}");
        }
        if let Some(error) = failure.error.as_ref().filter(|error| !error.detail.is_empty()) {
            text += &format!(": {}", error.detail);
        }
        let line = format!("{}: {text}", entry.name);
        tracing::error!(target: "cuda", "{line}");
        // The number alone does not say what is wrong with a kernel.
        if matches!(failure.status, Self::InvalidKernel | Self::LaunchFailure) {
            log::once(&text, &line);
        }
        if cause.is_some() {
            notices::catch_up();
        }
        LAST.store(number, Ordering::Relaxed);
    }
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
