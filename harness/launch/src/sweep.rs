//! Runs a program once for each of its allocations or launches, with a fault that fails that one.

use std::fmt;
use std::time::{Duration, Instant};

use egpusim_machine::{ClearedBy, Fault};
use egpusim_scenario::{Effect, Milestone, Moment, ScheduledFault, Trigger};
use egpusim_sim::Span;

use crate::{Output, Program, Run, Settings, children};

/// A run with a fault is taken to hang after this, and ten times as long as the clean run took.
const PATIENCE: Duration = Duration::from_secs(20);

/// What a sweep fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Target {
    /// Another tenant takes all free VRAM just as the program allocates
    #[value(aliases = ["allocations", "alloc", "malloc"])]
    Allocation,
    /// The GPU's MMU fails as the kernel is launched
    #[value(aliases = ["launches", "kernel", "kernels"])]
    Launch,
}

/// What the program did about one fault.
pub struct Trial {
    moment: Moment,
    ending: String,
    /// False if the program crashed or hung, or the fault never fired.
    pub passed: bool,
}

impl Target {
    fn fault(self, nth: u32) -> (Moment, ScheduledFault) {
        let (milestone, fault) = match self {
            Self::Allocation => (Milestone::Allocation, Fault::VramPressure { leave_bytes: 0 }),
            Self::Launch => (Milestone::Launch, Fault::MmuFault(ClearedBy::SoftReset)),
        };
        let moment = Moment { milestone, nth };
        let trigger = Trigger { moment: Some(moment.clone()), delay: Span::ZERO };
        (
            moment,
            ScheduledFault { gpu: 0, trigger, effect: Effect::Apply { fault, duration: None } },
        )
    }
}

/// Runs the program once with no fault, which must succeed, and then gives each trial as it ends.
pub fn trials(
    program: &Program,
    settings: &Settings,
    target: Target,
) -> Result<impl Iterator<Item = Result<Trial, String>>, String> {
    let mut program = Program { output: Output::Captured, ..program.clone() };
    let settings =
        Settings { sweeps_allocations: target == Target::Allocation, ..settings.clone() };
    let start = Instant::now();
    let clean = program.run(&settings)?;
    children::obey_interruption();
    if clean.exit_status() != 0 {
        let errors = String::from_utf8_lossy(&clean.errors);
        return Err(format!("with no fault, the program {}\n{errors}", clean.ending())
            .trim()
            .into());
    }
    program.time_limit = Some(PATIENCE + start.elapsed() * 10);
    let counts = clean.processes.iter().map(|process| match target {
        Target::Allocation => process.tally.allocations,
        Target::Launch => process.tally.launches,
    });
    Ok((1..=counts.max().unwrap_or(0) as u32).map(move |nth| {
        let ((moment, fault), mut settings) = (target.fault(nth), settings.clone());
        settings.scenario.faults.push(fault);
        let run = program.run(&settings)?;
        children::obey_interruption();
        Ok(Trial::new(moment, &run, &clean))
    }))
}

impl Trial {
    fn new(moment: Moment, run: &Run, clean: &Run) -> Self {
        let (problems, code) = (run.report().problems, run.status.and_then(|status| status.code()));
        let remark = match (problems.first(), code) {
            (Some(problem), _) => format!("; {problem}"),
            (None, Some(0)) if run.output == clean.output => " and the usual output".into(),
            (None, Some(0)) => " and other output".into(),
            _ => String::new(),
        };
        let ending = format!("{}{remark}", run.ending());
        Self { moment, ending, passed: problems.is_empty() && code.is_some() }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { moment: Moment { milestone, nth }, ending, passed } = self;
        write!(
            f,
            "{} {milestone} {nth}: the program {ending}",
            if *passed { "PASS" } else { "FAIL" }
        )
    }
}
