//! A process's report, as it travels to the parent. Both ends are the same release.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use egpusim_sim::{Digest, Level, Span, Time};
use egpusim_testbed::{Entry, Report, Violation};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Account {
    /// The program's own name.
    pub program: String,
    /// Why the same run may not happen twice.
    pub unrepeatable: Option<String>,
    pub faults_fired: usize,
    seed: u64,
    outcome: String,
    error: Option<String>,
    rung: Option<String>,
    states: Vec<String>,
    simulated_picos: u64,
    picos_to_outcome: Option<u64>,
    outcome_at_picos: u64,
    digest: u64,
    counters: Vec<(String, u64)>,
    violations: Vec<Line>,
    timeline: Vec<Line>,
    problems: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    picos: u64,
    gpu: u8,
    source: String,
    name: String,
    text: String,
}

impl Line {
    fn new(time: Time, gpu: u8, source: &str, name: impl Display, text: &str) -> Self {
        let (source, name, text) = (source.to_owned(), name.to_string(), text.to_owned());
        Self { picos: time.as_picos(), gpu, source, name, text }
    }
}

impl Account {
    pub fn new(program: &str, report: &Report, unrepeatable: Option<&str>) -> Self {
        let violation = |it: &Violation| Line::new(it.time, it.gpu, "", it.invariant, &it.detail);
        let entry = |it: &Entry| Line::new(it.time, it.gpu, it.source, it.name, &it.text);
        Self {
            program: program.to_owned(),
            unrepeatable: unrepeatable.map(str::to_owned),
            faults_fired: report.fired.iter().flatten().count(),
            seed: report.seed,
            outcome: report.outcome.to_string(),
            error: report.error.map(|error| error.to_string()),
            rung: report.rung.map(|rung| rung.to_string()),
            states: report.states.iter().map(ToString::to_string).collect(),
            simulated_picos: report.simulated.as_picos(),
            picos_to_outcome: report.time_to_outcome.map(Span::as_picos),
            outcome_at_picos: report.outcome_at.as_picos(),
            digest: report.digest.0,
            counters: report.counters.iter().map(|(name, n)| (name.to_string(), *n)).collect(),
            violations: report.violations.iter().map(violation).collect(),
            timeline: report.timeline.iter().map(entry).collect(),
            problems: report.problems.clone(),
        }
    }

    /// The report again, but for what only the explorer reads.
    pub fn report(&self) -> Report {
        let violation = |line: &Line| {
            let (time, detail) = (Time::from_picos(line.picos), line.text.clone());
            Some(Violation { invariant: known(&line.name)?, time, gpu: line.gpu, detail })
        };
        // An entry's names are static. A run has a few dozen different ones.
        let mut names = BTreeSet::<&'static str>::new();
        let mut keep = |name: &String| {
            let kept = names.get(name.as_str()).copied().unwrap_or_else(|| name.clone().leak());
            names.insert(kept);
            kept
        };
        let entry = |line: &Line| Entry {
            time: Time::from_picos(line.picos),
            gpu: line.gpu,
            source: keep(&line.source),
            name: keep(&line.name),
            level: Level::Notable,
            text: line.text.clone(),
        };
        Report {
            seed: self.seed,
            outcome: known(&self.outcome).unwrap_or(egpusim_scenario::Outcome::Failed),
            error: self.error.as_ref().and_then(known),
            workload_failure: None,
            simulated: Span::picos(self.simulated_picos),
            time_to_outcome: self.picos_to_outcome.map(Span::picos),
            outcome_at: Time::from_picos(self.outcome_at_picos),
            digest: Digest(self.digest),
            states: self.states.iter().filter_map(known).collect(),
            rung: self.rung.as_ref().and_then(known),
            counters: self
                .counters
                .iter()
                .filter_map(|(name, n)| Some((known(name)?, *n)))
                .collect(),
            fired: Vec::new(),
            violations: self.violations.iter().filter_map(violation).collect(),
            problems: self.problems.clone(),
            timeline: self.timeline.iter().map(entry).collect(),
        }
    }
}

fn known<T: FromStr>(name: impl AsRef<str>) -> Option<T> {
    name.as_ref().parse().ok()
}
