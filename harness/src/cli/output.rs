//! Standard output, and the JSON form of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use egpusim_testbed::Report;
use serde::Serialize;

use super::Result;

/// Prints a line. A reader that has gone, such as `head`, is no error: the exit status and any
/// files still matter.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout().lock(), "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error. If that is closed, there is nobody left to tell.
pub fn tell(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// One line of `run --json`. Users' scripts depend on these keys.
#[derive(Serialize)]
pub struct RunJson<'a> {
    scenario: String,
    seed: u64,
    passed: bool,
    outcome: String,
    error: Option<String>,
    rung: Option<String>,
    simulated_seconds: f64,
    seconds_to_outcome: Option<f64>,
    digest: String,
    states: Vec<String>,
    /// The invariants that tripped, by name.
    violations: Vec<String>,
    /// The findings that were made, by name.
    findings: BTreeSet<&'static str>,
    problems: Vec<&'a str>,
    notes: &'a [String],
    counters: BTreeMap<String, u64>,
}

impl<'a> RunJson<'a> {
    pub fn new(scenario: &Path, report: &'a Report) -> Self {
        Self {
            scenario: scenario.display().to_string(),
            seed: report.seed,
            passed: report.passed(),
            outcome: report.outcome.to_string(),
            error: report.error.map(|error| error.to_string()),
            rung: report.rung.map(|rung| rung.to_string()),
            simulated_seconds: report.simulated.as_secs_f64(),
            seconds_to_outcome: report.time_to_outcome.map(|span| span.as_secs_f64()),
            digest: report.digest.to_string(),
            states: report.states.iter().map(ToString::to_string).collect(),
            violations: report.violations.iter().map(|it| it.invariant.to_string()).collect(),
            findings: report.findings.iter().map(|finding| finding.first.kind.name).collect(),
            problems: report.problems.iter().map(|problem| &*problem.text).collect(),
            notes: &report.notes,
            counters: report
                .counters
                .iter()
                .map(|(name, count)| (name.to_string(), *count))
                .collect(),
        }
    }
}
