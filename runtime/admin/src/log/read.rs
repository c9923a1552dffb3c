//! Reading the log back: its last lines across rotations, then whatever is added.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::log::entry::SIMULATED;
use crate::log::file::{Current, current_path, generations};
use crate::log::{Category, Level};

const TIMESTAMP: &str = "YYYY-MM-DD HH:MM:SS.mmm";

/// An entry as a file has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// The whole line.
    pub text: String,
    /// The local time, as written.
    pub time: String,
    pub level: Level,
    pub category: Category,
    /// The text, without the simulated time.
    pub message: String,
    pub simulated_seconds: Option<f64>,
}

impl Line {
    /// `None` for anything but an entry, such as a file's opening line.
    fn parse(text: &str) -> Option<Self> {
        let (time, rest) = text.split_at_checked(TIMESTAMP.len())?;
        let (level, rest) = rest.split_once('[')?;
        let (category, message) = rest.split_once("] ")?;
        let timed = message.rsplit_once(SIMULATED.0).and_then(|(before, rest)| {
            let (seconds, after) = rest.split_once(SIMULATED.1)?;
            Some((format!("{before}{after}"), Some(seconds.parse().ok()?)))
        });
        let (message, simulated_seconds) = timed.unwrap_or((message.into(), None));
        let (level, category) = (level.trim().parse().ok()?, category.trim().parse().ok()?);
        Some(Self {
            text: text.into(),
            time: time.into(),
            level,
            category,
            message,
            simulated_seconds,
        })
    }
}

/// Reads the entries of a folder that are at or above a level.
pub struct Reader {
    folder: PathBuf,
    min_level: Level,
    current: Option<Current>,
    /// Read, but not yet a whole line.
    unfinished: Vec<u8>,
}

impl Reader {
    /// The folder need not exist yet.
    pub fn new(folder: &Path, min_level: Level) -> Self {
        Self { folder: folder.into(), min_level, current: None, unfinished: Vec::new() }
    }

    /// The last `count` entries, oldest first. Call it before [`Self::more`].
    pub fn last(&mut self, count: usize) -> io::Result<Vec<Line>> {
        let mut lines = self.more()?;
        let rotated = or_absent(generations(&self.folder))?.unwrap_or_default();
        for file in rotated.iter().filter(|file| file.age > 0) {
            if lines.len() >= count {
                break;
            }
            let bytes = or_absent(fs::read(&file.path))?.unwrap_or_default();
            lines.splice(..0, self.parse(&bytes));
        }
        Ok(lines.split_off(lines.len().saturating_sub(count)))
    }

    /// The entries since the last call.
    pub fn more(&mut self) -> io::Result<Vec<Line>> {
        let is_retired = self.current.as_ref().is_none_or(|current| current.length().is_none());
        self.drain()?;
        if is_retired {
            self.current = or_absent(self.open())?;
            self.drain()?;
        }
        let whole = self.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let bytes: Vec<_> = self.unfinished.drain(..whole).collect();
        Ok(self.parse(&bytes))
    }

    fn open(&self) -> io::Result<Current> {
        let path = current_path(&self.folder)?.ok_or(ErrorKind::NotFound)?;
        Current::new(File::open(&path)?, path)
    }

    fn drain(&mut self) -> io::Result<()> {
        let Some(current) = &mut self.current else { return Ok(()) };
        current.file.read_to_end(&mut self.unfinished).map(drop)
    }

    fn parse(&self, bytes: &[u8]) -> Vec<Line> {
        let text = String::from_utf8_lossy(bytes);
        text.lines().filter_map(Line::parse).filter(|line| line.level >= self.min_level).collect()
    }
}

/// A file may be rotated away at any moment, and the folder may not have been made.
fn or_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
