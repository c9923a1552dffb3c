//! What came of a run, and whether that is what its scenario expects.

use std::collections::BTreeMap;

use egpusim_driver::{Cause, Rung, State};
use egpusim_machine::PacketKind;
use egpusim_scenario::{Counter, Expect, Outcome};
use egpusim_sim::{Digest, Span, Time};
use egpusim_spec::port::PortId;
use strum::VariantArray;

use crate::host::{Host, HostPort};
use crate::{Circumstance, Entry, Violation};

/// The result of a run. With several GPUs, the outcome, error, states and rung are those of the
/// one that fared worst.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub seed: u64,
    pub outcome: Outcome,
    /// The root cause of the last failure, even if it was cured.
    pub error: Option<Cause>,
    /// Why the workload could not finish.
    pub workload_failure: Option<String>,
    pub simulated: Span,
    /// From the first fault to the outcome.
    pub time_to_outcome: Option<Span>,
    /// When the outcome was reached.
    pub outcome_at: Time,
    pub digest: Digest,
    pub states: Vec<State>,
    /// The rung that ended the last recovery.
    pub rung: Option<Rung>,
    pub counters: BTreeMap<Counter, u64>,
    /// For each of the scenario's faults, what it landed in, if it fired.
    pub fired: Vec<Option<Circumstance>>,
    pub violations: Vec<Violation>,
    /// Why the scenario fails: one sentence for each expectation, invariant or fault at issue.
    pub problems: Vec<String>,
    pub timeline: Vec<Entry>,
}

impl Report {
    pub fn passed(&self) -> bool {
        self.problems.is_empty()
    }

    /// Describes the run as it stands.
    pub(crate) fn take(host: &Host, seed: u64) -> Self {
        let worst = host.ports.iter().rev().max_by_key(|port| outcome_of(port));
        let worst = worst.expect("a machine has at least one GPU");
        let (story, job, outcome) = (worst.story.borrow(), worst.job.borrow(), outcome_of(worst));
        let injector = host.injector.borrow();
        let outcome_at = if story.state.is_usable() {
            story.changed_at.max(job.ended_at)
        } else {
            story.changed_at
        };
        let first_fault = injector.faults.iter().filter_map(|planned| planned.fired_at).min();
        let history = host.history.borrow();
        Self {
            seed,
            outcome,
            error: story.root_cause,
            workload_failure: job.failure.clone().filter(|_| outcome == Outcome::Failed),
            simulated: host.time().elapsed(),
            time_to_outcome: first_fault.map(|fault| outcome_at - fault),
            outcome_at,
            digest: host.trace.digest(),
            states: story.states.clone(),
            rung: story.winning_rung,
            counters: Counter::VARIANTS
                .iter()
                .map(|&counter| (counter, total(host, counter)))
                .collect(),
            fired: injector
                .faults
                .iter()
                .map(|planned| planned.fired_at.and(planned.circumstance))
                .collect(),
            violations: history.violations.clone(),
            problems: injector.faults.iter().filter_map(|planned| planned.excuse()).collect(),
            timeline: history.timeline.clone(),
        }
    }

    /// Adds a problem for each way in which the run differs from `expect`.
    pub(crate) fn judge(&mut self, expect: &Expect) {
        let mut problems = Vec::from_iter(self.outcome_problem(expect));
        problems.extend(differs("error", expect.error, self.error));
        problems.extend(differs("rung", expect.rung, self.rung));
        if let (Some(limit), Some(taken)) = (expect.within, self.time_to_outcome)
            && taken > limit
        {
            problems.push(format!(
                "expected the outcome within {limit} of the first fault, but it took {taken}"
            ));
        }
        let mut seen = self.states.iter();
        if !expect.states.iter().all(|wanted| seen.any(|state| state == wanted)) {
            let (wanted, seen) = (listed(&expect.states), listed(&self.states));
            problems.push(format!("expected the states {wanted} in that order, but saw {seen}"));
        }
        for (counter, bound) in &expect.counters {
            let value = self.counters[counter];
            if !bound.admits(value) {
                problems.push(format!("expected {counter} to be {bound}, but it is {value}"));
            }
        }
        for Violation { invariant, detail, .. } in &self.violations {
            if !expect.violations.contains(invariant) {
                problems.push(format!("the {invariant} invariant does not hold: {detail}"));
            }
        }
        for invariant in &expect.violations {
            if self.violations.iter().all(|violation| violation.invariant != *invariant) {
                problems.push(format!("expected the {invariant} invariant to trip, but it held"));
            }
        }
        self.problems.extend(problems);
    }

    fn outcome_problem(&self, expect: &Expect) -> Option<String> {
        match &self.workload_failure {
            Some(failure) if expect.outcome != Some(Outcome::Failed) => {
                Some(format!("the workload could not finish: {failure}"))
            }
            _ => differs("outcome", expect.outcome, Some(self.outcome)),
        }
    }
}

fn differs<T: PartialEq + std::fmt::Display>(
    what: &str,
    wanted: Option<T>,
    got: Option<T>,
) -> Option<String> {
    match (wanted?, got) {
        (wanted, Some(got)) if wanted == got => None,
        (wanted, Some(got)) => Some(format!("expected the {what} {wanted}, but it is {got}")),
        (wanted, None) => Some(format!("expected the {what} {wanted}, but there is none")),
    }
}

fn listed(states: &[State]) -> String {
    Vec::from_iter(states.iter().map(State::to_string)).join(", ")
}

fn outcome_of(port: &HostPort) -> Outcome {
    let story = port.story.borrow();
    match story.state.is_usable() {
        false if story.boots == 0 => Outcome::Refused,
        false => Outcome::Disconnected,
        true if port.job.borrow().failure.is_some() => Outcome::Failed,
        true if story.recoveries > 0 => Outcome::Recovered,
        true => Outcome::Unaffected,
    }
}

fn total(host: &Host, counter: Counter) -> u64 {
    match counter {
        Counter::FaultsFired => host
            .injector
            .borrow()
            .faults
            .iter()
            .filter(|planned| planned.fired_at.is_some())
            .count() as u64,
        Counter::PeakCelsius => host.watch.borrow().peak_celsius as u64,
        _ => (0..).zip(&host.ports).map(|(gpu, port)| count(host, gpu, port, counter)).sum(),
    }
}

fn count(host: &Host, gpu: u8, port: &HostPort, counter: Counter) -> u64 {
    let story = port.story.borrow();
    let link = || host.machine.borrow().counters(PortId(gpu));
    let tried = |rung| story.rungs.iter().filter(|&&tried| tried == rung).count() as u64;
    match counter {
        Counter::Attempts => port.job.borrow().attempts,
        Counter::Recoveries => story.recoveries,
        Counter::SoftResets => tried(Rung::SoftReset),
        Counter::HardResets => tried(Rung::HardReset),
        Counter::Reconnects => tried(Rung::Reconnect),
        Counter::CopiesRepeated => story.copies_repeated,
        Counter::Launches => story.launches,
        Counter::Tlps => link().packets(PacketKind::Tlp),
        Counter::Replays => link().replays,
        Counter::CrcErrors => link().crc_errors,
        Counter::FaultsFired | Counter::PeakCelsius => 0,
    }
}
