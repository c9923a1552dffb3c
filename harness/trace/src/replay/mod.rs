//! The three ways to replay a trace. Each ends at the first divergence.

mod driver;
mod models;
mod tape;

use std::fmt;

use egpusim_scenario::{Scenario, Workload};
use egpusim_sim::Time;

pub use driver::into_driver;
pub use models::into_models;

use self::tape::Tape;
use crate::record::{Log, run_logged};
use crate::{Class, Detail, Entry, Error, Reader};

/// How a replay compares with its trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// How many entries agreed.
    pub agreed: u64,
    /// The time of the last of them.
    pub until: Time,
    /// Whether the trace ran out before its run did.
    pub cut_off: bool,
    pub divergence: Option<Divergence>,
}

/// The first place where two runs differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Divergence {
    /// The last few entries that agreed.
    pub before: Vec<Entry>,
    pub recorded: Entry,
    pub instead: Instead,
}

/// What happened in place of a recorded entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Instead {
    Entry(Entry),
    Said(String),
}

impl Divergence {
    /// The first byte of data that differs, where all else is the same.
    pub fn first_different_byte(&self) -> Option<usize> {
        let Instead::Entry(other) = &self.instead else { return None };
        let alike = self.recorded.kind == other.kind && self.recorded.values == other.values;
        let mut pairs = self.recorded.detail.iter().zip(&other.detail);
        pairs.position(|(a, b)| a != b).filter(|_| alike && other.kind.class.holds_bytes())
    }
}

impl fmt::Display for Instead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entry(entry) => entry.fmt(f),
            Self::Said(text) => f.write_str(text),
        }
    }
}

/// Runs `scenario`, which is normally the trace's own, and compares everything but samples.
pub fn again(trace: Reader, scenario: &Scenario) -> Result<Comparison, Error> {
    needs_own_workload(scenario)?;
    let detail = trace.inputs().detail;
    let log = Log::new(Tape::new(trace, |entry| entry.kind.class != Class::Sample), detail);
    let report = run_logged(scenario, &log);
    let mut log = log.borrow_mut();
    log.end(&report);
    log.sink.finish()
}

/// Compares the entries that `wanted` accepts. The first trace counts as the recorded one.
pub fn diff(
    first: Reader,
    mut second: Reader,
    wanted: impl Fn(&Entry) -> bool + Clone + 'static,
) -> Result<Comparison, Error> {
    let mut tape = Tape::new(first, wanted);
    while tape.head().is_some() {
        match second.next() {
            Some(entry) => tape.compare(&entry?),
            None => tape.diverge(Instead::Said("the trace ends".into())),
        }
    }
    tape.finish()
}

/// Whether the scenario itself says what work was done, so that it can be done again.
pub fn has_own_workload(scenario: &Scenario) -> bool {
    !matches!(scenario.workload, Workload::Outside | Workload::Command(_))
}

fn needs_own_workload(scenario: &Scenario) -> Result<(), Error> {
    let reason = "its work came from an outside program, so only `--into models` applies";
    has_own_workload(scenario).then_some(()).ok_or(Error::NotReplayable(reason.into()))
}

fn needs_accesses(trace: &Reader) -> Result<(), Error> {
    let reason = "it was recorded with `--trace-detail events`, and holds no accesses";
    (trace.inputs().detail > Detail::Events)
        .then_some(())
        .ok_or(Error::NotReplayable(reason.into()))
}
