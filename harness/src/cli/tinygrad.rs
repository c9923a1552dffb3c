//! `egpusim tinygrad`: Python, with tinygrad's own NVIDIA driver on the simulated GPU.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::time::Duration;

use egpusim_launch::sweep::{Sweep, Target};
use egpusim_launch::{Program, tinygrad};
use egpusim_scenario::parse_time;
use egpusim_serve::bus::Address;
use egpusim_sim::Span;
use egpusim_trace::Outputs;

use super::options::{MACHINE_OPTIONS, MachineOptions, RecoveryOption};
use super::{Result, exec, serve};

/// tinygrad's own time-outs take half a minute each.
const SWEEP_PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    machine: MachineOptions,
    /// Use a running `egpusim serve` in place of a machine of its own
    #[arg(long, value_name = "127.0.0.1:PORT|SOCKET", conflicts_with_all = MACHINE_OPTIONS, conflicts_with_all = ["Outputs", "sweep", "timeout"])]
    connect: Option<Address>,
    /// Run once for each RPC or doorbell, and pull the cable there
    #[arg(long, value_name = "MOMENT", ignore_case = true, conflicts_with = "Outputs")]
    sweep: Option<Moment>,
    /// How many runs of a sweep go at once; most of their time is the driver's time-outs
    #[arg(long, short, value_name = "N", default_value = "8", requires = "sweep")]
    jobs: NonZeroUsize,
    /// Kill the program after this much real time [default: never, or over 5 min in a sweep]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Span>,
    /// Python and its arguments, or only the arguments for python3
    #[arg(required = true, last = true, value_name = "PYTHON ARGS")]
    command: Vec<OsString>,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Moment {
    Rpc,
    Doorbell,
}

pub fn run(args: &Args) -> Result {
    let time_limit = args.timeout.map(Duration::from);
    let program = Program { words: args.command.clone(), time_limit, ..Program::default() };
    if let Some(server) = &args.connect {
        if !server.is_local() {
            return Err(
                format!("{server} is not a loopback address, so it is not our server").into()
            );
        }
        return Ok(tinygrad::connect(&program, server)?.shell_status().into());
    }
    args.machine.claim_outputs(&args.outputs, &args.command)?;
    let scenario = args.machine.scenario(&RecoveryOption::default())?;
    if let Some(moment) = args.sweep {
        return exec::show_trials(&Sweep {
            program: &program,
            scenario: &scenario,
            target: if moment == Moment::Rpc { Target::Rpc } else { Target::Doorbell },
            jobs: args.jobs,
            patience: SWEEP_PATIENCE,
            run: &|program, scenario| tinygrad::run(program, scenario, &args.outputs, None, true),
        });
    }
    let control = std::env::var_os("EGPUSIM_HOME").and_then(|_| serve::control());
    let run = tinygrad::run(&program, &scenario, &args.outputs, control, false)?;
    serve::summarize(&run.report);
    Ok(run.exit_status().into())
}
