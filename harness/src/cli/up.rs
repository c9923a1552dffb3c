//! `egpusim up`: a machine that outlives commands.

use std::process::ExitCode;

use egpusim_serve::daemon::{self, Attached, Error, Home};

use super::options::{MachineOptions, RecoveryOption};
use super::{Result, print};

pub const HOME_HELP: &str = "EGPUSIM_HOME names the machine's folder [default: ~/.egpusim].";

#[derive(clap::Args)]
#[command(after_help = HOME_HELP)]
pub struct Args {
    #[command(flatten)]
    machine: MachineOptions,
    #[command(flatten)]
    recovery: RecoveryOption,
    /// Host the machine in this process, until Ctrl-C or `egpusim down`
    #[arg(long)]
    foreground: bool,
}

pub fn run(args: &Args) -> Result {
    let home = Home::find()?;
    let scenario = args.machine.scenario_over(daemon::stored_policy(&home)?, &args.recovery)?;
    let place = home.path().display();
    if args.foreground {
        // With standard output closed, the machine is still of use.
        let ready = || _ = print(format_args!("the machine is up in {place}"));
        daemon::serve(&home, &scenario, ready)?;
        return Ok(ExitCode::SUCCESS);
    }
    let is_new = daemon::start(&home, &scenario)?;
    if !is_new
        && (args.machine != MachineOptions::default() || args.recovery != RecoveryOption::default())
    {
        return Err(Error::AlreadyUp(home.path().into()).into());
    }
    let machine = Attached::require(&home)?;
    print(format_args!("the machine is {} in {place}", if is_new { "up" } else { "already up" }))?;
    for (index, gpu) in machine.driver().gpus().iter().enumerate() {
        let state = gpu.status().state;
        match (gpu.card(), gpu.enclosure()) {
            (Ok(card), Some(enclosure)) => print(format_args!(
                "GPU {index}: {} over {}, {state}",
                card.info().name,
                enclosure.kind
            )),
            _ => {
                let cause = gpu.status().error.map(|cause| format!(" ({cause})"));
                print(format_args!("GPU {index}: {state}{}", cause.unwrap_or_default()))
            }
        }?;
    }
    Ok(ExitCode::SUCCESS)
}
