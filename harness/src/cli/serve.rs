//! `egpusim serve`: the machine for an outside driver, or for a virtual machine.

use std::io;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use egpusim_serve::bus::{Address, Server};
use egpusim_serve::control::Control;
use egpusim_serve::daemon::Home;
use egpusim_serve::vfio::{self, Windows};
use egpusim_testbed::{Report, verdict};
use egpusim_trace::Outputs;

use super::options::{MachineOptions, RecoveryOption};
use super::{FAILED, Result, print, tell};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("protocol").required(true).args(["remote_pci", "vfio_user"]))]
pub struct Args {
    /// Serve tinygrad's protocol, on loopback or at a Unix socket's path. Port 0 picks a free one
    #[arg(long, value_name = "127.0.0.1:PORT|SOCKET")]
    remote_pci: Option<Address>,
    /// Serve your own QEMU at this path, and print the options that it needs
    #[arg(long, value_name = "SOCKET")]
    vfio_user: Option<PathBuf>,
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
    let report = match (&args.remote_pci, &args.vfio_user) {
        (Some(address), _) => {
            let server =
                Server::start(address.clone(), &scenario, &args.outputs, control(), interrupted)?;
            print(format_args!("listening on {}", server.address))?;
            server.serve(|| false);
            server.finish(verdict::Program::default())?
        }
        (None, socket) => {
            let socket = path::absolute(socket.as_ref().expect("one of the two is required"))?;
            let server = vfio::Server::start(&socket, &scenario, &args.outputs, control())?;
            print(format_args!("listening on {}\n", socket.display()))?;
            print(qemu_advice(&socket, &server.windows))?;
            let complain = |complaint: &str| tell(format_args!("egpusim: {complaint}"));
            server.serve_strangers(|| interrupted.load(Ordering::Relaxed), complain)?
        }
    };
    summarize(&report);
    Ok(if report.passed() { ExitCode::SUCCESS } else { FAILED.into() })
}

fn qemu_advice(socket: &Path, windows: &Windows) -> String {
    let line =
        |words: &[String; 2]| shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    let options = Vec::from_iter(Windows::qemu_options(socket).iter().map(line)).join(" \\\n  ");
    format!(
        "Give QEMU 11.1 or later these options, before any other PCI device:\n\n  {options}\n\n\
         Its Linux needs the vmd and thunderbolt drivers, and these words on its command line:\n\n  {}\n\n\
         Ctrl-C ends the run and gives the verdict.",
        windows.kernel_options()
    )
}

/// Lets `egpusim inject` reach a server. Of several that share a folder, only the first can be.
pub fn control() -> Option<Control> {
    let control = listen();
    if let Err(error) = &control {
        tell(format_args!(
            "egpusim: `inject` cannot reach this machine: {error}; set EGPUSIM_HOME to another folder"
        ));
    }
    control.ok()
}

pub fn listen() -> io::Result<Control> {
    Control::listen(&Home::find().map_err(io::Error::other)?)
}

/// The verdict, after the timeline if anything happened.
pub fn summarize(report: &Report) {
    if report.is_eventful() || !report.passed() {
        tell(report.to_string().trim_end());
    }
    let word = if report.passed() { "PASS" } else { "FAIL" };
    tell(format_args!("egpusim: {word} ({}), digest {}", report.verdict(), report.digest));
}
