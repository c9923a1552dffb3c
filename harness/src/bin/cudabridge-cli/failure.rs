//! How a command fails.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use serde_json::json;

use crate::output::{BAD, Output};

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// The exit statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Arguments = 1,
    Initialisation = 2,
    Device = 3,
    Connect = 4,
    Disconnect = 5,
    Configuration = 6,
    Unknown = 99,
}

/// Why a command stops.
pub struct Failure {
    exit: Exit,
    /// `None` if there is nothing to add to what has been printed.
    message: Option<String>,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: Some(message.to_string()) }
    }

    pub fn silent(exit: Exit) -> Self {
        Self { exit, message: None }
    }

    /// The same failure, with the status `to` if it had `from`.
    pub fn turning(self, from: Exit, to: Exit) -> Self {
        Self { exit: if self.exit == from { to } else { self.exit }, ..self }
    }

    pub fn message(&self) -> &str {
        self.message.as_deref().unwrap_or_default()
    }

    /// As the interface has it, errors go to standard output.
    pub fn report(self, out: &Output) -> ExitCode {
        let status = self.exit as u8;
        if let Some(message) = self.message {
            tracing::debug!("exiting with status {status}: {message}");
            let text = format!("{} {message}", out.paint(BAD, "Error:"));
            // If this cannot be written either, the status still tells.
            _ = out.either(&json!({ "error": message, "exit_status": status }), text);
        }
        ExitCode::from(status)
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::silent(Exit::Success),
            _ => Self::new(Exit::Unknown, error),
        }
    }
}

impl From<egpusim_serve::daemon::Error> for Failure {
    fn from(error: egpusim_serve::daemon::Error) -> Self {
        Self::new(Exit::Initialisation, error)
    }
}

impl From<egpusim_cuda::Error> for Failure {
    fn from(error: egpusim_cuda::Error) -> Self {
        Self::new(Exit::Device, error)
    }
}

impl From<egpusim_admin::BadFile> for Failure {
    fn from(error: egpusim_admin::BadFile) -> Self {
        Self::new(Exit::Configuration, error)
    }
}
