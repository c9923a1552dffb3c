//! Each library's own status codes, with the CUDA error behind one kept for the log.

use std::fmt;

use egpusim_cuda::{Code, Error};

use crate::{Answer, EntryPoint, Failed, log};

/// A library's statuses other than success.
pub trait Status: Copy + Send + fmt::Debug {
    /// The status for a failure of the CUDA core. A bad argument is [`Code::InvalidValue`], and what
    /// is not implemented [`Code::NotSupported`].
    fn of(error: &Error) -> Self;

    /// Its number in C.
    fn number(self) -> u32;

    /// Whether it means "try again".
    fn is_transient(self) -> bool {
        false
    }

    /// Does what the library does besides returning the number.
    fn report(failure: &Failure<Self>, entry: &EntryPoint) {
        if let Some(error) = &failure.error {
            log::explain(entry.name, error);
        }
    }

    /// Fails with this status unless `condition` holds.
    fn unless(self, condition: bool) -> Result<(), Failure<Self>> {
        if condition { Ok(()) } else { Err(self.into()) }
    }
}

/// Why a library's call failed.
#[derive(Debug)]
pub struct Failure<S> {
    /// What the caller gets.
    pub status: S,
    /// The particulars.
    pub error: Option<Error>,
}

impl<S: Status> Failure<S> {
    /// Refuses a form of a call that is not implemented, and says which.
    pub fn unsupported(what: impl fmt::Display) -> Self {
        Code::NotSupported.refusal(what.to_string()).into()
    }
}

impl<S: Status> From<S> for Failure<S> {
    fn from(status: S) -> Self {
        Self { status, error: None }
    }
}

impl<S: Status> From<Error> for Failure<S> {
    fn from(error: Error) -> Self {
        Self { status: S::of(&error), error: Some(error) }
    }
}

impl<S: Status> fmt::Display for Failure<S> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}", self.status)?;
        if let Some(error) = &self.error {
            write!(out, ": {error}")?;
        }
        Ok(())
    }
}

impl<S: Status> Answer for Result<(), Failure<S>> {
    type C = u32;

    fn refused(error: Error) -> Self {
        Err(error.into())
    }

    fn into_c(self, entry: &EntryPoint) -> u32 {
        let Err(failure) = self else { return 0 };
        S::report(&failure, entry);
        failure.status.number()
    }

    fn failed(&self) -> Option<Failed<'_>> {
        let failure = self.as_ref().err()?;
        let error = failure.error.as_ref();
        let is_lost = error.is_some_and(|error| error.cause.is_some());
        Some(Failed {
            text: failure,
            error,
            invites_polling: is_lost || failure.status.is_transient(),
        })
    }
}
