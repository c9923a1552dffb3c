//! One entry, and its line.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::log::{Category, Level};

/// What marks the simulated time in a line.
pub(crate) const SIMULATED: (&str, &str) = (" [sim ", " s]");

/// One thing that was logged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub level: Level,
    pub category: Category,
    pub wall_time: SystemTime,
    /// The machine's time, unless the process has no machine.
    pub simulated: Option<Duration>,
    pub source: Source,
    pub message: String,
}

/// Where an entry was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    pub file: String,
    pub line: i32,
    /// A C function, or a Rust module.
    pub function: String,
}

impl Entry {
    /// Its line, with no newline. Control characters are escaped, so one entry is always one line.
    pub(crate) fn line(&self, with_timestamp: bool, with_source: bool) -> String {
        let mut line = String::new();
        if with_timestamp {
            line = local_time(self.wall_time, "%Y-%m-%d %H:%M:%S.%3f ");
        }
        _ = write!(line, "{:<5} [{:<7}] ", self.level, self.category);
        push_escaped(&mut line, self.message.trim_end_matches(['\r', '\n']));
        if let Some(time) = self.simulated {
            _ = write!(line, "{}{:.6}{}", SIMULATED.0, time.as_secs_f64(), SIMULATED.1);
        }
        if with_source {
            let Source { file, line: number, function } = &self.source;
            let name = file.rsplit('/').next().unwrap_or(file);
            push_escaped(&mut line, &format!(" ({name}:{number} {function})"));
        }
        line
    }
}

fn push_escaped(line: &mut String, text: &str) {
    for character in text.chars() {
        if character.is_control() && character != '\t' {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
}

pub(crate) fn local_time(time: SystemTime, format: &str) -> String {
    let time = Timestamp::try_from(time).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
}
