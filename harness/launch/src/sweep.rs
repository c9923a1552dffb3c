//! Runs a program once for each time that it reaches some moment, with a fault there.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use egpusim_machine::{ClearedBy, Fault};
use egpusim_scenario::{Effect, Milestone, Moment, Scenario, ScheduledFault, Trigger};
use egpusim_serve::session::Tally;
use egpusim_sim::Span;
use egpusim_testbed::{ProblemKind, parallel};

use crate::{Error, Output, Program, Run, signals};

const LONGEST_QUOTE: usize = 100;
/// Enough to show in a time that is printed in whole milliseconds.
const EXTRA_SECONDS: f64 = 1.37e-3;

/// Where a sweep puts its fault, and which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Another tenant takes all free VRAM just as the program allocates.
    Allocation,
    /// The GPU's MMU fails as the kernel is launched.
    Launch,
    /// The cable is pulled for good.
    Rpc,
    /// The same.
    Doorbell,
    Upload,
    Download,
    Copy,
}

pub struct Sweep<'a> {
    pub program: &'a Program,
    pub scenario: &'a Scenario,
    pub target: Target,
    pub jobs: NonZeroUsize,
    /// Unless the program has a time limit, a trial is taken to hang after this, and ten times as
    /// long as a run with no fault took.
    pub patience: Duration,
    /// Runs the program once, and lets it give up.
    pub run: &'a (dyn Fn(&Program, &Scenario) -> Result<Run, Error> + Sync),
}

/// What the program did about one fault.
pub struct Trial {
    moment: Moment,
    ending: String,
    pub passed: bool,
}

impl Target {
    fn count(self, tally: &Tally) -> u64 {
        match self {
            Self::Allocation => tally.first_gpu.allocations,
            Self::Launch => tally.first_gpu.launches,
            Self::Rpc => tally.first_gpu.rpcs,
            Self::Doorbell => tally.first_gpu.doorbells,
            Self::Upload => tally.first_gpu.uploads,
            Self::Download => tally.first_gpu.downloads,
            Self::Copy => tally.first_gpu.uploads + tally.first_gpu.downloads,
        }
    }

    fn milestone_and_fault(self) -> (Milestone, Fault) {
        match self {
            Self::Allocation => (Milestone::Allocation, Fault::VramPressure { leave_bytes: 0 }),
            Self::Launch => (Milestone::Launch, Fault::MmuFault(ClearedBy::SoftReset)),
            Self::Rpc => (Milestone::Rpc, Fault::LinkDrop),
            Self::Doorbell => (Milestone::Doorbell, Fault::LinkDrop),
            Self::Upload => (Milestone::Upload, Fault::LinkDrop),
            Self::Download => (Milestone::Download, Fault::LinkDrop),
            Self::Copy => (Milestone::Copy, Fault::LinkDrop),
        }
    }
}

impl Sweep<'_> {
    /// Runs the program twice with no fault, which must succeed, then hands on each trial in order.
    pub fn run<E: From<Error>>(
        &self,
        mut take: impl FnMut(Trial) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut program = Program { output: Output::Kept, ..self.program.clone() };
        let start = Instant::now();
        let first = self.run_unswept(&program, self.scenario)?;
        program.time_limit.get_or_insert(self.patience + start.elapsed() * 10);
        let count = first.tallies.iter().map(|tally| self.target.count(tally)).max().unwrap_or(0);
        if count == 0 {
            return Err(Error::NothingToSweep.into());
        }
        // A guest's built-in work is no program, and prints nothing.
        let second =
            (!program.words.is_empty()).then(|| self.run_unswept(&program, &slowed(self.scenario)));
        let (second, allows_more) = (second.transpose()?, self.scenario.expect.output.is_some());
        let usual =
            second.map(|it| UsualOutput::new(&first.ended.output, &it.ended.output, allows_more));

        let (milestone, fault) = self.target.milestone_and_fault();
        let moment = |nth| Moment { milestone: milestone.clone(), nth };
        let moments = Vec::from_iter((1..=count as u32).map(moment));
        let trial = |moment: &Moment| {
            let mut scenario = self.scenario.clone();
            let trigger = Trigger { moment: Some(moment.clone()), delay: Span::ZERO };
            let effect = Effect::Apply { fault, duration: None };
            scenario.faults.push(ScheduledFault { gpu: 0, trigger, effect });
            signals::obey_interruption();
            (self.run)(&program, &scenario)
                .map(|run| Trial::new(moment.clone(), &run, usual.as_ref()))
        };
        parallel::in_order(&moments, self.jobs, trial, |trial| {
            signals::obey_interruption();
            take(trial?)
        })
    }

    /// The scenario's expectations are for the trials, so only the software is judged here.
    fn run_unswept(&self, program: &Program, scenario: &Scenario) -> Result<Run, Error> {
        let run = (self.run)(program, scenario)?;
        signals::obey_interruption();
        let problem = run.report.problems.iter().find(|problem| problem.kind.is_the_softwares());
        let why = match problem {
            Some(problem) => problem.to_string(),
            None if run.ended.shell_status() == 0 => return Ok(run),
            None => format!("the program {}", run.ended.in_words()),
        };
        Err(Error::FailsUnswept(format!("{why}\n{}", run.ended.errors).trim_end().to_owned()))
    }
}

/// The same scenario on a GPU that is slower to start each launch and copy. Simulated times repeat
/// exactly, so a program's timings by CUDA events would otherwise be taken for its results.
fn slowed(scenario: &Scenario) -> Scenario {
    let mut slowed = scenario.clone();
    // The scenario's own faults would land elsewhere.
    for figure in scenario.machine.parameters().iter().filter(|_| scenario.faults.is_empty()) {
        if ["launch_latency", "copy_latency"].contains(&figure.key) {
            _ = slowed.machine.set(figure.key, figure.value + EXTRA_SECONDS);
        }
    }
    slowed
}

impl Trial {
    fn new(moment: Moment, run: &Run, usual: Option<&UsualOutput<'_>>) -> Self {
        let ending = format!("the program {}", run.ended.in_words());
        let problem = run.report.problems.first();
        let Some(usual) = usual else {
            // The last is the invariant, which says more than that the work is unfinished.
            let ending =
                run.report.problems.last().map_or(run.report.verdict(), ToString::to_string);
            return Self { moment, ending, passed: problem.is_none() };
        };
        let (passed, remark) = match problem {
            Some(problem) if problem.kind == ProblemKind::Work && problem.text == ending => {
                (false, String::new())
            }
            Some(problem) => (false, format!("; {problem}")),
            None if run.ended.shell_status() != 0 => {
                let last_words = run.ended.errors.lines().last();
                (
                    true,
                    last_words
                        .map(|line| format!(": {}", quote(line.as_bytes())))
                        .unwrap_or_default(),
                )
            }
            None => match usual.difference(&run.ended.output) {
                Some(difference) => (false, format!(" and other output: {difference}")),
                None if usual.is_blank() => (true, ", with no output to compare".into()),
                None => (true, " and the usual output".into()),
            },
        };
        Self { moment, ending: ending + &remark, passed }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { moment: Moment { milestone, nth }, ending, passed } = self;
        write!(f, "{} {milestone} {nth}: {ending}", if *passed { "PASS" } else { "FAIL" })
    }
}

/// What two runs with no fault agree on.
enum UsualOutput<'a> {
    /// Every line in its place, or none for one that varies, such as a timing.
    Exactly(Vec<Option<&'a [u8]>>),
    /// Lines that must be there so many times, among any others.
    AtLeast(BTreeMap<&'a [u8], usize>),
}

impl<'a> UsualOutput<'a> {
    fn new(first: &'a [u8], second: &[u8], allows_more: bool) -> Self {
        if !allows_more && lines(first).count() == lines(second).count() {
            let agreed = lines(first).zip(lines(second)).map(|(a, b)| (a == b).then_some(a));
            return Self::Exactly(agreed.collect());
        }
        let (mut shared, others) = (counted(first), counted(second));
        shared.retain(|line, count| {
            *count = others.get(line).copied().unwrap_or(0).min(*count);
            *count > 0
        });
        Self::AtLeast(shared)
    }

    fn is_blank(&self) -> bool {
        match self {
            Self::Exactly(lines) => lines.iter().all(Option::is_none),
            Self::AtLeast(lines) => lines.is_empty(),
        }
    }

    fn difference(&self, output: &[u8]) -> Option<String> {
        match self {
            Self::AtLeast(wanted) => {
                let got = counted(output);
                let is_short = |&(line, count): &(_, &usize)| got.get(line).unwrap_or(&0) < count;
                wanted
                    .iter()
                    .find(is_short)
                    .map(|(line, _)| format!("`{}` is missing", quote(line)))
            }
            Self::Exactly(wanted) => {
                let mut got = lines(output);
                for (number, wanted) in (1..).zip(wanted) {
                    match (got.next(), wanted) {
                        (None, _) => return Some(format!("line {number} is missing")),
                        (Some(got), Some(wanted)) if got != *wanted => {
                            let (got, wanted) = (quote(got), quote(wanted));
                            return Some(format!("line {number} is `{got}`, not `{wanted}`"));
                        }
                        _ => {}
                    }
                }
                got.next().map(|line| format!("it goes on with `{}`", quote(line)))
            }
        }
    }
}

fn lines(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split_inclusive(|&byte| byte == b'\n')
}

fn counted(output: &[u8]) -> BTreeMap<&[u8], usize> {
    let mut counts = BTreeMap::new();
    for line in lines(output) {
        *counts.entry(line).or_default() += 1;
    }
    counts
}

fn quote(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    text.trim_end()
        .chars()
        .take(LONGEST_QUOTE)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn difference(runs: [&str; 3], allows_more: bool) -> Option<String> {
        let [first, second, trial] = runs.map(str::as_bytes);
        UsualOutput::new(first, second, allows_more).difference(trial)
    }

    #[test]
    fn only_the_lines_that_two_clean_runs_agree_on_count() {
        let with = |trial| difference(["3 ms\nsum 4\n", "5 ms\nsum 4\n", trial], false);
        assert_eq!(with("900 ms\nsum 4\n"), None);
        assert_eq!(with("3 ms\nsum 0\n").unwrap(), "line 2 is `sum 0`, not `sum 4`");
        assert_eq!(with("3 ms\n").unwrap(), "line 2 is missing");
        assert_eq!(with("3 ms\nsum 4\nmismatch\n").unwrap(), "it goes on with `mismatch`");
    }

    #[test]
    fn output_of_no_fixed_length_must_hold_its_steady_lines() {
        let with = |trial| difference(["tick\nsum 4\n", "tick\ntick\nsum 4\n", trial], false);
        assert_eq!(with("tick\ntick\ntick\nsum 4\n"), None);
        assert_eq!(with("tick\nsum 0\n").unwrap(), "`sum 4` is missing");
        assert_eq!(difference(["sum 4\n", "sum 4\n", "retrying\nsum 4\n"], true), None);
    }
}
