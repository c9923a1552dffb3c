//! Records a run. Nothing here changes the run or its digest.

mod files;
mod log;
mod tap;
mod traffic;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use egpusim_driver::Platform;
use egpusim_scenario::Scenario;
use egpusim_sim::Trace;
use egpusim_testbed::{Report, Shipped, Testbed};
use serde::{Deserialize, Serialize};

pub use files::create_output;
pub use log::{COUNTER, Log, PROBLEM, Sink};
pub use tap::Tap;

use self::files::Files;
use crate::Error;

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
/// testbed's report to [`Self::finish`]. Dropped before that, it leaves files that say they are cut off.
pub struct Recorder {
    log: Option<Rc<RefCell<Log<Files>>>>,
}

impl Recorder {
    /// Creates the files, so that a bad path is known before the run.
    pub fn create(scenario: &Scenario, outputs: &Outputs) -> Result<Self, Error> {
        let detail = match (&outputs.trace, &outputs.report) {
            (None, None) => return Ok(Self { log: None }),
            (None, Some(_)) => Detail::Events,
            (Some(_), _) => outputs.trace_detail,
        };
        Ok(Self { log: Some(Log::new(Files::create(scenario, outputs, detail)?, detail)) })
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
            log.sink.flush();
        }
    }

    /// Whether the trace has stopped, at its budget or on a full disk. [`Self::finish`] says which.
    pub fn has_failed(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.borrow().sink.has_failed())
    }

    /// Adds the verdict, and completes the files.
    pub fn finish(self, report: &Report) -> Result<(), Error> {
        let Some(log) = &self.log else { return Ok(()) };
        let mut log = log.borrow_mut();
        log.end(report);
        log.sink.finish()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some(Ok(mut log)) = self.log.as_ref().map(|log| log.try_borrow_mut()) {
            _ = log.sink.finish();
        }
    }
}
