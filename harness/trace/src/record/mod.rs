//! Records a run. Nothing here changes the run or its digest.

mod log;
mod tap;
mod traffic;

use std::cell::RefCell;
use std::fs::File;
use std::path::PathBuf;
use std::rc::Rc;

use egpusim_driver::Platform;
use egpusim_scenario::Scenario;
use egpusim_sim::Trace;
use egpusim_testbed::{Report, Shipped, Testbed};
use serde::{Deserialize, Serialize};

pub use log::{Log, Sink};
pub use tap::Tap;

use crate::{Entry, Error, Inputs, Writer};

const DEFAULT_BUDGET: u64 = 4 << 30;

/// How much a trace holds.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    clap::ValueEnum,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Detail {
    /// Events and samples only: a small file that can be shown, drawn and run again
    Events,
    /// Also the driver's accesses, the data moved, and 20,000 packets after each notable event
    #[default]
    Standard,
    /// As standard, with every packet
    Packets,
}

/// What to keep of a run.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Recording")]
pub struct Outputs {
    /// Record the run in FILE, for `egpusim replay` and `egpusim trace`
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Draw the run as one HTML page
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// How much the trace holds
    #[arg(long, value_name = "LEVEL", default_value_t, ignore_case = true, requires = "trace")]
    pub trace_detail: Detail,
    /// Stop the trace, with an error, before it grows past SIZE [default: 4 GiB]
    #[arg(long, value_name = "SIZE", value_parser = egpusim_scenario::parse_size, requires = "trace")]
    pub trace_budget: Option<u64>,
}

/// Runs a scenario on our own driver, and keeps what `outputs` asks for.
pub fn run(scenario: &Scenario, outputs: &Outputs) -> Result<Report, Error> {
    let recorder = Recorder::create(scenario, outputs)?;
    let report = match &recorder.log {
        Some(log) => run_logged(scenario, log),
        None => egpusim_testbed::run(scenario),
    };
    recorder.finish(&report)?;
    Ok(report)
}

pub fn run_logged<S: Sink + 'static>(scenario: &Scenario, log: &Rc<RefCell<Log<S>>>) -> Report {
    let testbed = Testbed::new(scenario, observed_by(log));
    let tap = Tap::new(log.clone(), testbed.clock());
    let subject = Shipped::new(tap.platform(testbed.platform()), scenario.policy);
    testbed.run(tap.subject(Rc::new(subject)))
}

fn observed_by<S: Sink + 'static>(log: &Rc<RefCell<Log<S>>>) -> Trace {
    let trace = Trace::default();
    trace.set_wants_wire(true);
    trace.attach(log.clone());
    trace
}

/// Records a run on a [`Testbed`], whatever its driver. With no outputs it costs nothing.
///
/// Give [`Self::trace`] to `Testbed::new` and [`Self::platform`] to the driver, then pass the
/// testbed's report to [`Self::finish`]. Dropped before that, it leaves a trace that is cut off.
pub struct Recorder {
    log: Option<Rc<RefCell<Log<Files>>>>,
}

impl Recorder {
    /// Creates the files, so that a bad path is known before the run.
    pub fn create(scenario: &Scenario, outputs: &Outputs) -> Result<Self, Error> {
        let Some(path) = &outputs.trace else { return Ok(Self { log: None }) };
        let inputs = Inputs::new(scenario, outputs.trace_detail);
        let budget = outputs.trace_budget.unwrap_or(DEFAULT_BUDGET);
        let writer = File::create(path)
            .map_err(Error::Io)
            .and_then(|file| Writer::new(file, &inputs, budget))
            .map_err(|error| error.in_output(path))?;
        let files = Files { trace: Some((path.clone(), writer)), failure: None };
        Ok(Self { log: Some(Log::new(files, inputs.detail)) })
    }

    pub fn trace(&self) -> Trace {
        self.log.as_ref().map_or_else(Trace::default, observed_by)
    }

    /// The testbed's platform, with each access recorded.
    pub fn platform(&self, testbed: &Testbed) -> Rc<dyn Platform> {
        match &self.log {
            Some(log) => Tap::new(log.clone(), testbed.clock()).platform(testbed.platform()),
            None => testbed.platform(),
        }
    }

    /// Writes out what has been recorded so far.
    pub fn flush(&self) {
        if let Some(Ok(mut log)) = self.log.as_ref().map(|log| log.try_borrow_mut()) {
            log.sink.write(Writer::flush);
        }
    }

    /// Whether the trace has stopped, at its budget or on a full disk. [`Self::finish`] says which.
    pub fn has_failed(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.borrow().sink.failure.is_some())
    }

    /// Adds the verdict, and completes the files.
    pub fn finish(self, report: &Report) -> Result<(), Error> {
        let Some(log) = &self.log else { return Ok(()) };
        let mut log = log.borrow_mut();
        log.end(report);
        log.sink.trace = None;
        log.sink.failure.take().map_or(Ok(()), Err)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.flush();
    }
}

struct Files {
    trace: Option<(PathBuf, Writer<File>)>,
    failure: Option<Error>,
}

impl Files {
    /// The first failure ends the trace, and the run goes on.
    fn write(&mut self, act: impl FnOnce(&mut Writer<File>) -> Result<(), Error>) {
        let Some((path, writer)) = &mut self.trace else { return };
        if let Err(error) = act(writer) {
            self.failure = Some(error.in_output(path));
            self.trace = None;
        }
    }
}

impl Sink for Files {
    fn put(&mut self, entry: &Entry) {
        self.write(|writer| writer.put(entry));
    }
}
