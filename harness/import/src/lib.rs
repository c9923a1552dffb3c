//! Scenarios made from kernel logs and telemetry, and a run's own kernel-style log.
//!
//! ```text
//! bytes -> lines -> events of each boot -> the eGPU's events -> incidents -> faults
//! ```
//!
//! A log shows symptoms, so each fault is the likeliest cause and no more.

mod boot;
mod devices;
mod event;
mod explain;
mod incident;
mod kernel_log;
mod plan;
mod read;
mod report;

use std::io::{self, Read};

use egpusim_scenario::Scenario;
use egpusim_spec::port::Bdf;
pub use kernel_log::KernelLog;
pub use read::parse_address;

use boot::Boot;
use plan::Plan;

/// Which part of a log to import.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Counted from 1. The default is the last that has a failure, or else the last with any fault.
    pub boot: Option<usize>,
    /// One incident of that boot, counted from 1. The default is all of them.
    pub incident: Option<usize>,
    /// The eGPU or a port above it, for a log that does not show which it is.
    pub device: Option<Bdf>,
}

/// Why no scenario was made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Read(#[from] io::Error),
    #[error(
        "found no eGPU fault in {lines} lines{}. If the machine froze or restarted, the failure is \
         in the previous boot's journal: journalctl -k -b -1 | egpusim import -",
        report::ignored_note(*.ignored)
    )]
    Nothing { lines: u64, ignored: u64 },
    #[error("boot {asked} has no eGPU fault; {}", report::boots_note(.faulty))]
    NoSuchBoot { asked: usize, faulty: Vec<usize> },
    #[error("there is no incident {asked}; the boot has {count}")]
    NoSuchIncident { asked: usize, count: usize },
}

/// A scenario, and the lines that it came from.
#[derive(Debug)]
pub struct Import {
    plan: Plan,
    survey: Survey,
}

/// What the whole log holds, beside the boot that was chosen.
#[derive(Debug, Default)]
struct Survey {
    boots: usize,
    /// The first few boots that have a fault.
    faulty: Vec<usize>,
    chosen: usize,
    /// Faults' lines that were about other devices.
    ignored: u64,
    /// The chosen boot's lines that came after the limit on their kind.
    dropped: u64,
    /// Why reading stopped before the end.
    cut: Option<io::Error>,
}

impl Import {
    pub fn scenario(&self) -> &Scenario {
        &self.plan.scenario
    }
}

/// Reads a log of any supported form, in bounded memory.
pub fn import(input: impl Read, options: Options) -> Result<Import, Error> {
    const MOST_BOOTS_LISTED: usize = 20;
    let mut survey = Survey::default();
    let mut best: Option<boot::Findings> = None;
    let (lines, cut) = read::boots(input, |boot: Boot| {
        let findings = boot.examine(options.device);
        survey.boots += 1;
        survey.ignored += findings.ignored;
        if findings.incidents.is_empty() {
            return;
        }
        if survey.faulty.len() < MOST_BOOTS_LISTED {
            survey.faulty.push(survey.boots);
        }
        let is_better = findings.has_failure() || !best.as_ref().is_some_and(|it| it.has_failure());
        if options.boot.map_or(is_better, |asked| asked == survey.boots) {
            (survey.chosen, survey.dropped) = (survey.boots, findings.dropped);
            best = Some(findings);
        }
    })?;
    let Some(findings) = best else {
        return Err(match (cut, options.boot) {
            (Some(error), _) => error.into(),
            (None, Some(asked)) if !survey.faulty.is_empty() => {
                Error::NoSuchBoot { asked, faulty: survey.faulty }
            }
            (None, _) => Error::Nothing { lines, ignored: survey.ignored },
        });
    };
    let count = findings.incidents.len();
    if let Some(asked) = options.incident.filter(|asked| !(1..=count).contains(asked)) {
        return Err(Error::NoSuchIncident { asked, count });
    }
    Ok(Import { plan: Plan::new(findings, options.incident), survey: Survey { cut, ..survey } })
}
