//! `egpusim exec`: a program, on a simulated GPU of its own.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use egpusim_launch::Program;
use egpusim_launch::exec::{self, Demand};
use egpusim_launch::sweep::{Sweep, Target};
use egpusim_serve::daemon::Home;
use egpusim_serve::session::{Attachment, Settings};
use egpusim_testbed::verdict::ReportedCrashes;
use egpusim_trace::Outputs;

use super::options::{MACHINE_OPTIONS, MachineOptions, RecoveryOption};
use super::{FAILED, Result, print, tell};

const SWEEP_PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    machine: MachineOptions,
    #[command(flatten)]
    recovery: RecoveryOption,
    /// Use the machine that `egpusim up` started, and share it with its other clients
    #[arg(long, conflicts_with_all = MACHINE_OPTIONS, conflicts_with_all = ["require_gpu", "sweep", "trace", "report"])]
    attach: bool,
    /// Fail if the program gives the GPU no work
    #[arg(long)]
    require_gpu: bool,
    /// Run the program once for each allocation or launch, failing that one
    #[arg(long, value_name = "WHAT", ignore_case = true, conflicts_with_all = ["trace", "report"])]
    sweep: Option<What>,
    /// Print each call that the program makes, with its simulated time and result
    #[arg(long, short)]
    verbose: bool,
    /// Print no summary unless something is wrong
    #[arg(long, short)]
    quiet: bool,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum What {
    /// Another tenant takes all free VRAM just as the program allocates
    #[value(aliases = ["allocations", "alloc", "malloc"])]
    Allocation,
    /// The GPU's MMU fails as the kernel is launched
    #[value(aliases = ["launches", "kernel", "kernels"])]
    Launch,
}

pub fn run(args: &Args) -> Result {
    let overwrites = args.machine.claim_outputs(&args.outputs, &args.command)?;
    exec::clear_numbered_outputs(&args.outputs, overwrites)?;
    let is_plain = args.machine.scenario.is_none();
    let mut settings = Settings {
        scenario: args.machine.scenario(&args.recovery)?,
        outputs: args.outputs.clone(),
        logs_calls: args.verbose,
        crashes: if is_plain { ReportedCrashes::AreNoted } else { ReportedCrashes::Fail },
        sweeps_allocations: args.sweep == Some(What::Allocation),
        attach: None,
    };
    if args.attach {
        let (home, transparent_recovery) =
            (Home::find()?.path().into(), args.recovery.is_transparent());
        settings.attach = Some(Attachment { home, transparent_recovery });
        settings.attached()?;
    }
    let program = Program { words: args.command.clone(), ..Program::default() };
    if let Some(what) = args.sweep {
        return show_trials(&Sweep {
            program: &program,
            scenario: &settings.scenario,
            target: if what == What::Allocation { Target::Allocation } else { Target::Launch },
            // Copies of a program may share files.
            jobs: NonZeroUsize::MIN,
            patience: SWEEP_PATIENCE,
            run: &|program, scenario| {
                let settings = Settings { scenario: scenario.clone(), ..settings.clone() };
                exec::run(program, &settings, Demand::Survival)
            },
        });
    }
    let demand = if args.require_gpu { Demand::WorkRegardless } else { Demand::Usual };
    let run = exec::run(&program, &settings, demand)?;
    // A status other than 0 speaks for itself.
    let is_only_status = is_plain
        && run.ended.has_exited()
        && run.ended.shell_status() != 0
        && run.report.problems.len() == 1;
    let is_wrong = !(run.report.passed() || is_only_status) || !run.report.notes.is_empty();
    if args.attach {
        // The machine's own log tells the rest.
        let problems = run.report.problems.iter().map(|problem| &problem.text);
        for line in run.report.notes.iter().chain(problems).filter(|_| is_wrong) {
            tell(format_args!("egpusim: {line}"));
        }
    } else if is_wrong || !args.quiet {
        tell(run.summary(&settings));
        if !is_plain {
            let word = if run.report.passed() { "PASS" } else { "FAIL" };
            tell(format_args!("egpusim: {word} ({})", run.report.verdict()));
        }
    }
    Ok(run.exit_status().into())
}

pub fn show_trials(sweep: &Sweep<'_>) -> Result {
    let (mut passed, mut failed) = (0, 0);
    sweep.run(|trial| {
        *if trial.passed { &mut passed } else { &mut failed } += 1;
        print(&trial)
    })?;
    print(format_args!("\n{passed} passed, {failed} failed"))?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { FAILED.into() })
}
