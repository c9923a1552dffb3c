//! `egpusim exec`: a program, on a simulated GPU of its own.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use egpusim_launch::sweep::{self, Target};
use egpusim_launch::{Program, Settings};
use egpusim_scenario::{Folder, Scenario, set_machine, set_policy};
use egpusim_serve::daemon::Home;
use egpusim_trace::Outputs;

use super::serve::Setup;
use super::{FAILED, Result, print};

/// These describe or watch a machine of the program's own.
const OWN_MACHINE_OPTIONS: [&str; 11] = [
    "scenario",
    "link",
    "gpu",
    "machine",
    "seed",
    "gpus",
    "policy",
    "require_gpu",
    "sweep",
    "trace",
    "report",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    machine: MachineOptions,
    /// Use the machine that `egpusim up` started, and share it with its other clients
    #[arg(long, conflicts_with_all = OWN_MACHINE_OPTIONS)]
    attach: bool,
    /// Fail if the program gives the GPU no work
    #[arg(long)]
    require_gpu: bool,
    /// Run the program once for each allocation or launch, failing that one
    #[arg(long, value_name = "WHAT", ignore_case = true, conflicts_with_all = ["trace", "report"])]
    sweep: Option<Target>,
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

/// The machine, its faults and its driver's policy.
#[derive(clap::Args, Default, PartialEq)]
pub struct MachineOptions {
    #[command(flatten)]
    setup: Setup,
    /// How many GPUs there are, each on its own link [default: 1]
    #[arg(long, value_name = "N")]
    gpus: Option<String>,
    /// Set a key of [policy], such as max_retry_count=1
    #[arg(long, value_name = "KEY=VALUE")]
    policy: Vec<String>,
    /// What the program sees when the GPU is reset or reconnected [default: off]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    recovery: Option<Recovery>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Recovery {
    /// A sticky error, as on real hardware
    #[value(alias = "none")]
    Off,
    /// Only a delay: memory is restored and the lost work is done again
    Transparent,
}

pub fn run(args: &Args) -> Result {
    let settings = Settings {
        scenario: scenario(&args.machine)?,
        outputs: args.outputs.clone(),
        logs_calls: args.verbose,
        ..Settings::default()
    };
    let program = Program { words: args.command.clone(), ..Program::default() };
    if args.attach {
        return run_attached(&program, settings);
    }
    if let Some(target) = args.sweep {
        return run_sweep(&program, &settings, target);
    }
    let run = program.run(&settings)?;
    let mut report = run.report();
    if args.require_gpu && !run.tally().has_work() {
        report.problems.push("--require-gpu was given, so that is a failure".into());
    }
    if !args.quiet || !report.passed() {
        // With standard error closed, the exit status still tells.
        _ = writeln!(std::io::stderr(), "{}", run.summary(&report));
    }
    Ok(match run.exit_status() {
        0 if !report.passed() => FAILED.into(),
        status => (status as u8).into(),
    })
}

pub fn scenario(args: &MachineOptions) -> Result<Scenario> {
    let mut scenario = args.setup.scenario()?;
    if let Some(count) = &args.gpus {
        set_machine(&mut scenario.machine, &format!("gpus={count}"))?;
    }
    if let Some(recovery) = args.recovery {
        scenario.policy.enable_transparent_recovery = recovery == Recovery::Transparent;
    }
    args.policy.iter().try_for_each(|setting| set_policy(&mut scenario.policy, setting))?;
    // The flags may have left a fault with nothing to apply to, which the reader notices.
    let here = Folder::on_disk("".as_ref());
    Scenario::parse(&scenario.to_toml(here.path), here.path, here).map_err(|error| {
        format!("the scenario does not fit these options: {}", error.message).into()
    })
}

/// The machine's own log tells the story, so there is no summary.
fn run_attached(program: &Program, settings: Settings) -> Result {
    let settings = Settings { attach: Some(Home::find()?.path().into()), ..settings };
    settings.attached()?;
    Ok((program.run(&settings)?.exit_status() as u8).into())
}

fn run_sweep(program: &Program, settings: &Settings, target: Target) -> Result {
    let (mut passed, mut failed) = (0, 0);
    for trial in sweep::trials(program, settings, target)? {
        let trial = trial?;
        print(&trial)?;
        *if trial.passed { &mut passed } else { &mut failed } += 1;
    }
    if passed + failed == 0 {
        return Err("the program does nothing of that kind, so there is nothing to sweep".into());
    }
    print(format_args!("\n{passed} passed, {failed} failed"))?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { FAILED.into() })
}
