//! What an entry point returns, and what its C caller gets.

use std::ffi::{CStr, c_char};
use std::fmt::Display;

use egpusim_cuda::{Code, Error};

use crate::{EntryPoint, Handle, Library, failure, log, thread};

/// The result of an entry point. It is `Send`, so no part of the machine leaves in it.
pub trait Answer: Send {
    /// The C function's return type.
    type C;

    /// The answer of a call that could not be made.
    fn refused(error: Error) -> Self;

    /// Gives it to the caller.
    fn into_c(self, entry: &EntryPoint) -> Self::C;

    /// What went wrong, for the log of calls.
    fn failure(&self) -> Option<String> {
        None
    }

    /// Whether the program is likely to ask again until time has changed the answer.
    fn invites_polling(&self) -> bool {
        false
    }
}

/// An error that a library reports as a number other than zero.
pub trait Status: From<Error> + Display + Send {
    /// Gives the number to the caller of `entry`.
    fn report(self, entry: &EntryPoint) -> u32;

    /// As [`Answer::invites_polling`].
    fn invites_polling(&self) -> bool;
}

impl Status for Error {
    fn report(self, entry: &EntryPoint) -> u32 {
        log::explain(entry.name, &self);
        failure::remember(&self);
        if entry.library == Library::Runtime && self.code != Code::NotReady {
            thread::last_error().set(self.code as u32);
        }
        self.code as u32
    }

    fn invites_polling(&self) -> bool {
        self.code == Code::NotReady || self.cause.is_some()
    }
}

impl<E: Status> Answer for Result<(), E> {
    type C = u32;

    fn refused(error: Error) -> Self {
        Err(error.into())
    }

    fn into_c(self, entry: &EntryPoint) -> u32 {
        self.map_or_else(|error| error.report(entry), |()| 0)
    }

    fn failure(&self) -> Option<String> {
        self.as_ref().err().map(E::to_string)
    }

    fn invites_polling(&self) -> bool {
        self.as_ref().is_err_and(E::invites_polling)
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

/// A size or a version.
impl Answer for usize {
    type C = Self;

    fn refused(_: Error) -> Self {
        0
    }

    fn into_c(self, _: &EntryPoint) -> Self {
        self
    }
}

impl Answer for () {
    type C = ();

    fn refused(_: Error) {}

    fn into_c(self, _: &EntryPoint) {}
}

impl Answer for Handle {
    type C = Self;

    fn refused(_: Error) -> Self {
        Self::NULL
    }

    fn into_c(self, _: &EntryPoint) -> Self {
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
