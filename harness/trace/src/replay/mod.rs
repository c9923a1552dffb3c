//! The three ways to replay a trace. Each ends at the first divergence.

mod driver;
mod memory;
mod models;
mod older;
mod tape;

use std::cell::RefCell;
use std::rc::Rc;

use egpusim_scenario::Scenario;
use egpusim_sim::{Span, Time};
use egpusim_testbed::records::CONCLUDED;
use egpusim_testbed::{Builder, ProblemKind, Report, workload};

pub use driver::into_driver;
pub use models::into_models;

use self::tape::Tape;
use crate::record::{Log, logged, run_logged};
use crate::{Class, Detail, Ending, Entry, Error, Inputs, Reader, Verdict};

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
    /// What the trace says of its run, unless it is cut off.
    pub verdict: Option<Verdict>,
}

/// The first place where two runs differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Divergence {
    /// The last few entries that agreed.
    pub before: Vec<Entry>,
    pub recorded: Side,
    pub instead: Side,
}

/// What one of the runs has there: an entry, or words on why it has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Side {
    Entry(Entry),
    Said(String),
}

impl Side {
    pub fn entry(&self) -> Option<&Entry> {
        if let Self::Entry(entry) = self { Some(entry) } else { None }
    }
}

impl std::fmt::Display for Side {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Entry(entry) => f.write_str(entry.to_string().trim()),
            Self::Said(text) => f.write_str(text),
        }
    }
}

impl Divergence {
    /// When the runs part.
    pub fn time(&self) -> Time {
        let entries = self.recorded.entry().into_iter().chain(self.instead.entry());
        entries.map(|entry| entry.time).min().unwrap_or_default()
    }

    /// The first byte of data that differs, where all else is the same.
    pub fn first_different_byte(&self) -> Option<usize> {
        let (one, other) = (self.recorded.entry()?, self.instead.entry()?);
        let alike = one.kind == other.kind && one.values == other.values;
        let index = one.detail.iter().zip(&other.detail).position(|(a, b)| a != b);
        index.filter(|_| alike && one.kind.class.holds_bytes())
    }
}

/// Runs `scenario`, which is normally the trace's own, and compares everything but samples.
pub fn again(trace: Reader, scenario: &Scenario) -> Result<Comparison, Error> {
    needs_own_driver(trace.inputs(), scenario)?;
    Ok(rerun(trace, scenario, run_logged)?.0)
}

/// The same for a trace of another driver, which `run` runs on the machine that it is given.
pub fn again_with(
    trace: Reader,
    scenario: &Scenario,
    run: impl FnOnce(&Scenario, Builder) -> Report,
) -> Result<(Comparison, Report), Error> {
    if !trace.inputs().other_driver {
        let reason = "it was not recorded on a driver of your own in this process";
        return Err(Error::NotReplayable(reason.into()));
    }
    rerun(trace, scenario, |scenario, log| {
        log.borrow_mut().watches_cpu = true;
        run(scenario, logged(scenario, log))
    })
}

/// Takes a trace as a test, which passes if today's run is the recorded one and passes. Another
/// driver's accesses are played into the models, and held to today's rules.
pub fn as_test(trace: Reader) -> Result<Report, Error> {
    let scenario = trace.inputs().to_scenario()?;
    if has_own_driver(trace.inputs(), &scenario) {
        needs_own_driver(trace.inputs(), &scenario)?;
        return rerun(trace, &scenario, run_logged).map(judged);
    }
    let (comparison, mut report) = models::play(trace, &scenario, Span::ZERO)?;
    // What the work came to, only the trace knows.
    report.problems.retain(|it| matches!(it.kind, ProblemKind::Violation | ProblemKind::Finding));
    report.notes = vec!["no driver ran: the trace's accesses were played into the models".into()];
    if let Some(verdict) = comparison.verdict.as_ref().filter(|_| report.passed()) {
        report.problems.extend(verdict.problems.iter().map(|it| ProblemKind::Work.because(it)));
    }
    Ok(judged((comparison, report)))
}

/// Makes a divergence, or a trace that is cut off, a problem of the run.
pub fn judged((comparison, mut report): (Comparison, Report)) -> Report {
    let problem = match &comparison.divergence {
        Some(it) => format!(
            "the run parts from its trace at {}, which has: {}; and now: {}",
            it.time(),
            it.recorded,
            it.instead
        ),
        None if comparison.cut_off => format!("the trace is cut off at {}", comparison.until),
        None => return report,
    };
    report.problems.insert(0, ProblemKind::Expectation.because(problem));
    report
}

fn rerun(
    mut trace: Reader,
    scenario: &Scenario,
    run: impl FnOnce(&Scenario, &Rc<RefCell<Log<Tape>>>) -> Report,
) -> Result<(Comparison, Report), Error> {
    let (detail, scenario) = (trace.inputs().detail, older::as_recorded(&mut trace, scenario)?);
    // The last checks are the testbed's doing, and those of another revision are no divergence.
    let last = (trace.inputs().checks != Inputs::CHECKS).then_some(&CONCLUDED);
    let log = Log::new(Tape::until(trace, last, |entry| entry.kind.class != Class::Sample), detail);
    let report = run(&scenario, &log);
    let mut log = log.borrow_mut();
    log.end(&report);
    Ok((log.sink.finish()?, report))
}

/// Compares the entries that `wanted` accepts, but for samples, as far as both traces go. The first
/// counts as the recorded one. An error comes with the index of the trace at fault.
pub fn diff(
    [first, mut second]: [Reader; 2],
    wanted: impl Fn(&Entry) -> bool + 'static,
) -> Result<Comparison, (usize, Error)> {
    let mut tape =
        Tape::new(first, move |entry| entry.kind.class != Class::Sample && wanted(entry));
    for entry in &mut second {
        tape.compare(&entry.map_err(|error| (1, error))?);
    }
    if second.ending() != Some(Ending::Whole) {
        tape.cut();
    }
    tape.finish().map_err(|error| (0, error))
}

/// Whether our driver did work that the scenario itself names, so that it can be done again.
pub fn has_own_driver(inputs: &Inputs, scenario: &Scenario) -> bool {
    !scenario.workload.is_outside() && !inputs.other_driver
}

fn needs_own_driver(inputs: &Inputs, scenario: &Scenario) -> Result<(), Error> {
    if has_own_driver(inputs, scenario) {
        return workload::check(&scenario.workload).map_err(Error::NotReplayable);
    }
    let source = if inputs.other_driver { "another driver" } else { "an outside program" };
    Err(Error::NotReplayable(format!(
        "its work came from {source}, so only `--into models` applies"
    )))
}

fn needs_accesses(trace: &Reader) -> Result<(), Error> {
    let reason = "it was recorded with `--trace-detail events`, and holds no accesses";
    (trace.inputs().detail > Detail::Events)
        .then_some(())
        .ok_or(Error::NotReplayable(reason.into()))
}
