//! `egpusim serve`: the GPU for an outside driver. Also what `egpusim tinygrad` shares with it.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use egpusim_scenario::{Scenario, Workload, set_machine};
use egpusim_serve::bus::Server;
use egpusim_serve::bus::control::Control;
use egpusim_serve::daemon::Home;
use egpusim_sim::Level;
use egpusim_testbed::Report;
use egpusim_trace::Outputs;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::{FAILED, Result, print};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen, on loopback. Port 0 picks a free one
    #[arg(long, value_name = "127.0.0.1:PORT")]
    remote_pci: SocketAddr,
    #[command(flatten)]
    setup: Setup,
    #[command(flatten)]
    outputs: Outputs,
}

/// The machine and its faults.
#[derive(clap::Args, Default, PartialEq)]
pub struct Setup {
    /// Take the machine, the faults and the expectations from this file
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// The link, such as tb3
    #[arg(long, value_name = "LINK")]
    link: Option<String>,
    /// The GPU, such as rtx3090
    #[arg(long, value_name = "GPU")]
    gpu: Option<String>,
    /// Set a key of [machine], such as bar_window=512MiB for a small BAR1
    #[arg(long, value_name = "KEY=VALUE")]
    machine: Vec<String>,
    /// Use this seed in place of the scenario's own
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Setup {
    /// The scenario, with the outside driver as its workload.
    pub fn scenario(&self) -> Result<Scenario> {
        let mut scenario = match &self.scenario {
            Some(path) => Scenario::load(path)?,
            None => Scenario::default(),
        };
        let link = self.link.iter().map(|link| format!("link={link}"));
        let gpu = self.gpu.iter().map(|gpu| format!("gpu={gpu}"));
        for setting in link.chain(gpu).chain(self.machine.clone()) {
            set_machine(&mut scenario.machine, &setting)?;
        }
        scenario.seed = self.seed.unwrap_or(scenario.seed);
        scenario.workload = Workload::Outside;
        Ok(scenario)
    }
}

pub fn run(args: &Args) -> Result {
    let scenario = args.setup.scenario()?;
    if scenario.expect.exit_status.is_some() || scenario.expect.output.is_some() {
        return Err("`serve` runs no program, so it cannot expect an exit status or output".into());
    }
    let mut server = Server::start(args.remote_pci, &scenario, &args.outputs, interruption()?)?;
    open_control(&mut server);
    print(format_args!("listening on {}", server.address))?;
    server.serve(|| false);
    let report = server.finish(|_| {})?;
    summarize(&report);
    Ok(if report.passed() { ExitCode::SUCCESS } else { FAILED.into() })
}

/// Set by the first Ctrl-C or SIGTERM. A second one ends the process at once.
pub fn interruption() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

/// Lets `egpusim inject` reach the server. Of several that share a folder, only the first can be.
pub fn open_control(server: &mut Server) {
    match Home::find().map_err(io::Error::other).and_then(|home| Control::listen(&home)) {
        Ok(control) => server.control = Some(control),
        Err(error) => tell(format_args!(
            "egpusim: `inject` cannot reach this machine: {error}; set EGPUSIM_HOME to another folder"
        )),
    }
}

/// The verdict, after the timeline if anything happened.
pub fn summarize(report: &Report) {
    let is_eventful = report.timeline.iter().any(|entry| {
        entry.source == "fault" || entry.name == "xid" || entry.level >= Level::Unmodelled
    });
    if is_eventful || report.error.is_some() || !report.passed() {
        tell(format_args!("{}", report.to_string().trim_end()));
    }
    let word = if report.passed() { "PASS" } else { "FAIL" };
    tell(format_args!("egpusim: {word} ({}), digest {}", report.verdict(), report.digest));
}

/// Writes to standard error. If that is closed, there is nobody left to tell.
pub fn tell(line: std::fmt::Arguments<'_>) {
    _ = writeln!(io::stderr(), "{line}");
}
