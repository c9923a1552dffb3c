//! A mistake in a scenario file, with its place.

use std::fmt;
use std::path::{Path, PathBuf};

/// Why a scenario could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub path: PathBuf,
    /// The line's number, from 1, and its text.
    pub line: Option<(usize, String)>,
    pub message: String,
}

/// A mistake at a byte offset of the text.
#[derive(Debug)]
pub struct Mistake {
    pub offset: usize,
    pub message: String,
}

impl Error {
    pub fn in_file(path: &Path, message: impl Into<String>) -> Self {
        Self { path: path.into(), line: None, message: message.into() }
    }
}

impl Mistake {
    pub fn locate(self, path: &Path, text: &str) -> Error {
        let index = text.bytes().take(self.offset).filter(|byte| *byte == b'\n').count();
        let quoted = text.lines().nth(index).unwrap_or_default().trim().chars().take(120);
        let quoted = quoted.map(|c| if c.is_control() { ' ' } else { c }).collect();
        Error { path: path.into(), line: Some((index + 1, quoted)), message: self.message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, line, message } = self;
        match line {
            Some((line, text)) => {
                write!(f, "{}:{line}: {message}\n{line:5} | {text}", path.display())
            }
            None if path.as_os_str().is_empty() => f.write_str(message),
            None => write!(f, "{}: {message}", path.display()),
        }
    }
}

impl std::error::Error for Error {}
