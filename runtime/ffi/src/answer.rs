//! What an entry point returns, and what its C caller gets.

use std::ffi::{CStr, c_char};
use std::fmt::Display;

use egpusim_cuda::{Code, Error};

use crate::{EntryPoint, Handle, Library, last_error, log};

/// The result of an entry point. It is `Send`, so no part of the machine leaves in it.
pub trait Answer: Send {
    /// The C function's return type.
    type C;

    /// The answer of a call that could not be made.
    fn refused(error: Error) -> Self;

    /// Gives it to the caller.
    fn into_c(self, entry: &EntryPoint) -> Self::C;

    /// How the call failed, if it did.
    fn failed(&self) -> Option<Failed<'_>> {
        None
    }
}

/// A failure, whatever library's status it has.
#[derive(Clone, Copy)]
pub struct Failed<'a> {
    /// For the log of calls.
    pub text: &'a dyn Display,
    /// The CUDA core's error behind it.
    pub error: Option<&'a Error>,
    /// Whether the program is likely to ask again until time has changed the answer.
    pub invites_polling: bool,
}

/// The Runtime API and the Driver API give the core's own numbers.
impl Answer for Result<(), Error> {
    type C = u32;

    fn refused(error: Error) -> Self {
        Err(error)
    }

    fn into_c(self, entry: &EntryPoint) -> u32 {
        let Err(error) = self else { return 0 };
        log::explain(entry.name, &error);
        if error.code != Code::NotReady {
            last_error::remember(&error, entry.library == Library::Runtime);
        }
        error.code as u32
    }

    fn failed(&self) -> Option<Failed<'_>> {
        let error = self.as_ref().err()?;
        let invites_polling = error.code == Code::NotReady || error.cause.is_some();
        Some(Failed { text: error, error: Some(error), invites_polling })
    }
}

/// A status that leaves the last error alone.
impl Answer for u32 {
    type C = u32;

    fn refused(error: Error) -> Self {
        error.code as u32
    }

    fn into_c(self, _: &EntryPoint) -> u32 {
        self
    }
}

/// A result that is handed over as it is, such as a size. A call that could not be made gives the
/// default.
pub trait Plain: Default + Send {}

impl Plain for () {}
impl Plain for u64 {}
impl Plain for usize {}
impl Plain for Handle {}
impl<T: Send> Plain for Option<T> {}

impl<T: Plain> Answer for T {
    type C = T;

    fn refused(_: Error) -> Self {
        Self::default()
    }

    fn into_c(self, _: &EntryPoint) -> T {
        self
    }
}

impl Answer for &'static CStr {
    type C = *const c_char;

    fn refused(_: Error) -> Self {
        c"unknown error"
    }

    fn into_c(self, _: &EntryPoint) -> *const c_char {
        self.as_ptr()
    }
}
