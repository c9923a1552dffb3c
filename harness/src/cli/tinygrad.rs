//! `egpusim tinygrad`: Python, with tinygrad's own NVIDIA driver on the simulated GPU.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use egpusim_machine::Fault;
use egpusim_scenario::{
    Effect, Expect, Milestone, Moment, Scenario, ScheduledFault, Trigger, parse_time,
};
use egpusim_serve::bus::{Launcher, Server};
use egpusim_sim::{Observer, Record, Span};
use egpusim_testbed::Report;
use egpusim_trace::Outputs;

use super::serve::{Setup, interruption, open_control, summarize, tell};
use super::{FAILED, Result, print};

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    setup: Setup,
    /// Use a running `egpusim serve` in place of a machine of its own
    #[arg(long, value_name = "127.0.0.1:PORT", conflicts_with_all = ["Setup", "Outputs", "sweep", "timeout"])]
    connect: Option<SocketAddr>,
    /// Run once for each RPC or doorbell, and pull the cable there
    #[arg(long, value_name = "MOMENT", ignore_case = true, conflicts_with = "Outputs")]
    sweep: Option<Sweep>,
    /// How many runs of a sweep go at once; most of their time is the driver's time-outs
    #[arg(long, short, value_name = "N", default_value = "8", requires = "sweep")]
    jobs: NonZeroUsize,
    /// Kill the program after this much real time [default: never, or 5 min in a sweep]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Span>,
    /// Python and its arguments, or only the arguments for python3
    #[arg(required = true, last = true, value_name = "PYTHON ARGS")]
    command: Vec<OsString>,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sweep {
    Rpc,
    Doorbell,
}

/// What came of one run of the program.
struct Run {
    report: Report,
    /// As a shell gives it.
    status: u8,
    timed_out: bool,
    /// Kept in a sweep, and where the scenario looks at it.
    output: Vec<u8>,
    /// Kept in a sweep.
    errors: Vec<u8>,
    counts: Counts,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    rpcs: u32,
    doorbells: u32,
}

impl Observer for Counts {
    fn observe(&mut self, record: &Record<'_>) {
        self.rpcs += u32::from(record.unit == 0 && record.kind.name == "rpc");
        self.doorbells += u32::from(record.unit == 0 && record.kind.name == "doorbell");
    }
}

pub fn run(args: &Args) -> Result {
    if let Some(server) = args.connect {
        if !server.ip().is_loopback() {
            return Err(
                format!("{server} is not a loopback address, so it is not our server").into()
            );
        }
        let launcher = Launcher::new()?;
        return Ok(
            shell_status(spawn(&mut launcher.command(&args.command, server)?)?.wait()?).into()
        );
    }
    let (scenario, interrupted) = (args.setup.scenario()?, interruption()?);
    if let Some(moment) = args.sweep {
        return sweep(args, &scenario, moment, &interrupted);
    }
    let Run { report, status, timed_out, counts, .. } = run_once(args, &scenario, &interrupted)?;
    if timed_out {
        tell(format_args!("egpusim: the program was killed at its time-out"));
    } else if status != 0 {
        tell(format_args!("egpusim: the program exited with status {status}"));
    } else if counts.rpcs == 0 {
        tell(format_args!("egpusim: the program did not boot the GPU"));
    }
    summarize(&report);
    Ok(if status == 0 && !report.passed() { FAILED } else { status }.into())
}

fn run_once(args: &Args, scenario: &Scenario, interrupted: &Arc<AtomicBool>) -> Result<Run> {
    let is_sweep = args.sweep.is_some();
    let launcher = Launcher::new()?;
    let mut server = Server::start(ANY_PORT, scenario, &args.outputs, interrupted.clone())?;
    let counts = Rc::new(RefCell::new(Counts::default()));
    server.trace().attach(counts.clone());
    let mut command = launcher.command(&args.command, server.address)?;
    if is_sweep {
        command.stdin(Stdio::null()).stderr(Stdio::piped());
    } else if std::env::var_os("EGPUSIM_HOME").is_some() {
        open_control(&mut server);
    }
    if is_sweep || scenario.expect.output.is_some() {
        command.stdout(Stdio::piped());
    }
    let mut child = spawn(&mut command)?;
    let output = collect(child.stdout.take(), !is_sweep);
    let errors = collect(child.stderr.take(), false);

    let limit = args.timeout.or(is_sweep.then_some(Span::secs(300))).map(Duration::from);
    let (start, mut timed_out) = (Instant::now(), false);
    server.serve(|| {
        timed_out = limit.is_some_and(|limit| start.elapsed() > limit);
        timed_out || !matches!(child.try_wait(), Ok(None))
    });
    child.kill()?;
    let status = shell_status(child.wait()?);
    let [output, errors] = [output, errors].map(|reader| reader.join().unwrap_or_default());
    let report = server
        .finish(|report| report.problems.extend(problems(&scenario.expect, status, &output)))?;
    Ok(Run { report, status, timed_out, output, errors, counts: counts.take() })
}

fn spawn(command: &mut Command) -> Result<Child> {
    let program = command.get_program().display().to_string();
    Ok(command.spawn().map_err(|error| format!("cannot run {program}: {error}"))?)
}

/// Reads a pipe to its end, and passes it on to standard output if `echoes`.
fn collect(pipe: Option<impl Read + Send + 'static>, echoes: bool) -> JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let (mut kept, mut buffer) = (Vec::new(), [0; 4096]);
        let Some(mut pipe) = pipe else { return kept };
        while let Ok(len @ 1..) = pipe.read(&mut buffer) {
            kept.extend(&buffer[..len]);
            if echoes {
                _ = io::stdout().write_all(&buffer[..len]).and_then(|()| io::stdout().flush());
            }
        }
        kept
    })
}

fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

fn problems(expect: &Expect, status: u8, output: &[u8]) -> impl Iterator<Item = String> {
    let wrong_status = expect.exit_status.filter(|&wanted| wanted != i32::from(status));
    let missing =
        expect.output.as_ref().filter(|text| !String::from_utf8_lossy(output).contains(*text));
    [
        wrong_status.map(|wanted| format!("expected the exit status {wanted}, but it is {status}")),
        missing.map(|text| format!("expected the output to contain {text:?}, but it does not")),
    ]
    .into_iter()
    .flatten()
}

/// Fails if the program hangs or gives other output with status 0, or if an invariant trips.
fn sweep(args: &Args, scenario: &Scenario, moment: Sweep, interrupted: &Arc<AtomicBool>) -> Result {
    let clean = run_once(args, scenario, interrupted)?;
    if clean.status != 0 || !clean.report.passed() {
        tell(format_args!("{}", String::from_utf8_lossy(&clean.errors).trim_end()));
        summarize(&clean.report);
        return Err("the program fails even with the cable left in".into());
    }
    let (milestone, count) = match moment {
        Sweep::Rpc => (Milestone::Rpc, clean.counts.rpcs),
        Sweep::Doorbell => (Milestone::Doorbell, clean.counts.doorbells),
    };
    if count == 0 {
        return Err("the program never reached that moment".into());
    }
    let moments: Vec<_> =
        (1..=count).map(|nth| Moment { milestone: milestone.clone(), nth }).collect();
    let pull_at = |moment: &Moment| {
        let trigger = Trigger { moment: Some(moment.clone()), delay: Span::ZERO };
        let effect = Effect::Apply { fault: Fault::LinkDrop, duration: None };
        let mut scenario = Scenario { expect: Expect::default(), ..scenario.clone() };
        scenario.faults.push(ScheduledFault { gpu: 0, trigger, effect });
        (moment.clone(), run_once(args, &scenario, interrupted))
    };
    let mut failures = 0;
    super::run::in_order(&moments, Some(args.jobs), pull_at, |(moment, run)| {
        if interrupted.load(Ordering::Relaxed) {
            return Err("the sweep was interrupted".into());
        }
        let (passed, verdict) = judge(&run?, &clean.output);
        failures += u32::from(!passed);
        print(format_args!("{} {moment}: {verdict}", if passed { "PASS" } else { "FAIL" }))
    })?;
    print(format_args!("\n{} passed, {failures} failed", count - failures))?;
    Ok(if failures == 0 { ExitCode::SUCCESS } else { FAILED.into() })
}

fn judge(run: &Run, right_output: &[u8]) -> (bool, String) {
    let errors = String::from_utf8_lossy(&run.errors);
    match run.status {
        _ if run.timed_out => (false, "hangs".into()),
        _ if !run.report.passed() => (false, run.report.problems.join("; ")),
        0 if run.output == right_output => (true, "finishes with the same output".into()),
        0 => (false, "finishes with other output".into()),
        status => {
            (true, format!("exits {status}: {}", errors.trim_end().lines().last().unwrap_or("")))
        }
    }
}
