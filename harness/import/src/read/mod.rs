//! Reading any supported form of log, a line at a time. Forms may be mixed in one file.

mod aer;
mod clock;
mod ftrace;
mod journal;
mod kernel;
mod lines;
mod nvidia;
mod simulated;
mod telemetry;

use std::io::{self, Read};
use std::sync::LazyLock;

pub use aer::{CORRECTED, UNCORRECTED};
use clock::{Clock, Stamp};
pub use kernel::parse_address;
use regex::Regex;

use crate::boot::Boot;
use crate::event::{Quote, Sign, Subject};

const LONGEST_QUOTE: usize = 160;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are fixed, and tested")
}

/// Hands each boot to `take` as it ends. Gives the number of lines, and the error that cut the
/// input short, if any: what comes before the cut of a damaged archive is still of use.
pub fn boots(input: impl Read, mut take: impl FnMut(Boot)) -> io::Result<(u64, Option<io::Error>)> {
    let mut reader = Reader { take: &mut take, log: Log::default(), forms: Forms::default() };
    let cut = lines::for_each(lines::decode(input)?, |line| reader.read(line)).err();
    let lines = reader.log.line;
    reader.end_boot();
    Ok((lines, cut))
}

/// The state that the readers of the forms keep between lines.
#[derive(Default)]
struct Forms {
    aer: aer::Reports,
    ftrace: ftrace::Requests,
    journal: journal::Journal,
    telemetry: telemetry::Table,
}

/// The boot being read, and the place in it.
#[derive(Default)]
struct Log {
    boot: Boot,
    clock: Clock,
    line: u64,
    has_begun: bool,
}

impl Log {
    fn add(&mut self, subject: Subject, sign: impl Into<Sign>, text: &str) {
        let line = self.line;
        self.has_begun = true;
        self.boot
            .add(self.clock.now(), subject, sign.into(), || Quote { line, text: anonymous(text) });
    }
}

struct Reader<'a> {
    take: &'a mut dyn FnMut(Boot),
    log: Log,
    forms: Forms,
}

impl Reader<'_> {
    fn read(&mut self, line: &str) {
        static MAY_MATTER: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"000:|NVRM|DMAR|AMD-Vi|thunderbolt|PM: |Linux version|-- Boot|-- Reboot|egpusim|: tb_|MESSAGE.:\[",
            )
        });
        self.log.line += 1;
        if self.forms.telemetry.read(line, &mut self.log) {
            return;
        }
        if journal::Journal::is_field(line) || line.starts_with('{') && MAY_MATTER.is_match(line) {
            if let Some(entry) = self.forms.journal.read(line) {
                self.read_entry(entry);
            }
        } else if MAY_MATTER.is_match(line) {
            self.read_text(&without_markup(line), None);
        }
    }

    fn read_entry(&mut self, entry: journal::Entry) {
        if entry.is_new_boot {
            self.end_boot();
        }
        for line in entry.message.lines() {
            self.read_text(line, entry.stamp.clone());
        }
    }

    fn read_text(&mut self, line: &str, stamp: Option<Stamp>) {
        if line.starts_with("-- Boot ") || line.starts_with("-- Reboot") {
            return self.end_boot();
        }
        let Some((prefix, message)) = kernel::split(line) else { return };
        let stamp = stamp.or_else(|| Stamp::find(prefix));
        if message.starts_with("Linux version")
            || stamp.as_ref().is_some_and(|it| self.log.clock.restarts_at(it))
        {
            self.end_boot();
        }
        self.log.has_begun = true;
        self.log.clock.set(stamp);
        if message.starts_with("tb_") {
            self.forms.ftrace.read(message, &mut self.log);
        } else {
            kernel::read(message, &mut self.forms.aer, &mut self.log);
        }
    }

    fn end_boot(&mut self) {
        let fresh = Log { line: self.log.line, ..Log::default() };
        let ended = std::mem::replace(&mut self.log, fresh);
        if ended.has_begun {
            (self.take)(ended.boot);
        }
    }
}

/// Takes out a terminal's colours and the tags of a paste from a web page.
fn without_markup(line: &str) -> std::borrow::Cow<'_, str> {
    static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"\x1b\[[0-9;]*[mK]|</?(?:font|span|b|i|u|pre|code|br)(?: [^>]*)?/?>")
    });
    MARKUP.replace_all(line, "")
}

/// A message fit for a comment: no process, no GPU's unique id, no control character.
fn anonymous(message: &str) -> String {
    static PRIVATE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?-u:\b)(?:pid|name|comm)=[^,]*,? *|GPU-[0-9a-f-]{8,}"));
    let public = PRIVATE.replace_all(message, "");
    let words =
        public.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join(" ").chars().take(LONGEST_QUOTE).collect()
}
