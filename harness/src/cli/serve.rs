//! `egpusim serve`: the GPU for an outside driver.

use std::io;
use std::process::ExitCode;

use egpusim_serve::bus::{Address, Server};
use egpusim_serve::control::Control;
use egpusim_serve::daemon::Home;
use egpusim_testbed::{Report, verdict};
use egpusim_trace::Outputs;

use super::options::{MachineOptions, RecoveryOption};
use super::{FAILED, Result, print, tell};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen, on loopback or at a Unix socket's path. Port 0 picks a free one
    #[arg(long, value_name = "127.0.0.1:PORT|SOCKET")]
    remote_pci: Address,
    #[command(flatten)]
    machine: MachineOptions,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(args: &Args) -> Result {
    args.machine.claim_outputs(&args.outputs, &[])?;
    let scenario = args.machine.scenario(&RecoveryOption::default())?;
    if scenario.expect.exit_status.is_some() || scenario.expect.output.is_some() {
        return Err("`serve` runs no program, so it cannot expect an exit status or output".into());
    }
    let interrupted = egpusim_serve::interruption()?;
    let server =
        Server::start(args.remote_pci.clone(), &scenario, &args.outputs, control(), interrupted)?;
    print(format_args!("listening on {}", server.address))?;
    server.serve(|| false);
    let report = server.finish(verdict::Program::default())?;
    summarize(&report);
    Ok(if report.passed() { ExitCode::SUCCESS } else { FAILED.into() })
}

/// Lets `egpusim inject` reach a server. Of several that share a folder, only the first can be.
pub fn control() -> Option<Control> {
    let control = Home::find().map_err(io::Error::other).and_then(|home| Control::listen(&home));
    if let Err(error) = &control {
        tell(format_args!(
            "egpusim: `inject` cannot reach this machine: {error}; set EGPUSIM_HOME to another folder"
        ));
    }
    control.ok()
}

/// The verdict, after the timeline if anything happened.
pub fn summarize(report: &Report) {
    if report.is_eventful() || !report.passed() {
        tell(report.to_string().trim_end());
    }
    let word = if report.passed() { "PASS" } else { "FAIL" };
    tell(format_args!("egpusim: {word} ({}), digest {}", report.verdict(), report.digest));
}
