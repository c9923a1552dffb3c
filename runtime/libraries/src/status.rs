//! Each library's own status codes, with the CUDA error behind one kept for the log.

use std::ffi::CStr;
use std::fmt;

use egpusim_cuda::{Code, Error};
use egpusim_ffi::{EntryPoint, Status, log};

/// A library's statuses other than success.
pub(crate) trait Statuses: Copy + Send + fmt::Debug + Eq {
    /// What a call answers for something that is not implemented.
    const NOT_SUPPORTED: Self;

    /// The status for a failure of the CUDA core. A null pointer is [`Code::InvalidValue`].
    fn of(code: Code) -> Self;

    /// Its number in C.
    fn number(self) -> u32;
}

/// Implements [`Statuses`] for a library's `Status`, from its answers to the core's errors.
macro_rules! statuses {
    (not_supported: $missing:ident; $($($code:ident)|+ => $status:ident),+; otherwise: $other:ident;) => {
        impl $crate::status::Statuses for Status {
            const NOT_SUPPORTED: Self = Self::$missing;

            fn of(code: egpusim_cuda::Code) -> Self {
                match code {
                    $($(egpusim_cuda::Code::$code)|+ => Self::$status,)+
                    _ => Self::$other,
                }
            }

            fn number(self) -> u32 {
                self as u32
            }
        }
    };
}

pub(crate) use statuses;

/// Why a library call failed.
#[derive(Debug)]
pub(crate) struct Failure<S> {
    status: S,
    cause: Option<Error>,
}

impl<S: Statuses> Failure<S> {
    /// Refuses a form of a call that is not implemented, and says which.
    pub fn unsupported(what: impl fmt::Display) -> Self {
        let cause = Some(Code::NotSupported.because(what.to_string()));
        Self { status: S::NOT_SUPPORTED, cause }
    }

    pub fn status(&self) -> S {
        self.status
    }
}

/// Fails with `status` unless `condition` holds.
pub(crate) fn require<S: Statuses>(condition: bool, status: S) -> Result<(), Failure<S>> {
    if condition { Ok(()) } else { Err(status.into()) }
}

/// The name at `number` in a library's list of its statuses' names.
pub(crate) fn name_of(number: u32, names: &[(u32, &'static CStr)]) -> Option<&'static CStr> {
    names.iter().find(|(known, _)| *known == number).map(|&(_, name)| name)
}

impl<S: Statuses> From<S> for Failure<S> {
    fn from(status: S) -> Self {
        Self { status, cause: None }
    }
}

impl<S: Statuses> From<Error> for Failure<S> {
    fn from(error: Error) -> Self {
        Self { status: S::of(error.code), cause: Some(error) }
    }
}

impl<S: Statuses> fmt::Display for Failure<S> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}", self.status)?;
        self.cause.iter().try_for_each(|cause| write!(out, ": {cause}"))
    }
}

impl<S: Statuses> Status for Failure<S> {
    fn report(self, entry: &EntryPoint) -> u32 {
        self.cause.iter().for_each(|cause| log::explain(entry.name, cause));
        self.status.number()
    }

    fn invites_polling(&self) -> bool {
        self.cause.as_ref().is_some_and(Error::invites_polling)
    }
}
