//! `egpusim linux`: Linux's own drivers on the simulated machine.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use egpusim_launch::linux::{self, Mirror, Narration, Settings};
use egpusim_launch::sweep::{Sweep, Target};
use egpusim_launch::{Output, Program};
use egpusim_scenario::{Command, GpuDriver, Linux, Scenario, Workload, parse_time, remove_stale};
use egpusim_sim::Span;
use egpusim_trace::Outputs;

use super::options::MachineOptions;
use super::output::RunJson;
use super::run::Case;
use super::{Result, exec, junit, print, serve, tell};

/// A guest judges its own hangs, so this is only for a command that never ends.
const SWEEP_PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    setup: Option<Setup>,
    #[command(flatten)]
    machine: MachineOptions,
    /// The kernel's own driver for the GPU [default: nouveau, unless a --module drives it]
    #[arg(long, value_name = "nouveau|none", value_parser = parse_driver)]
    driver: Option<GpuDriver>,
    /// Boot this kernel in place of Debian's
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// Take the kernel's modules from this folder, such as its build tree
    #[arg(long, value_name = "DIR")]
    modules: Option<PathBuf>,
    /// Load this module too, or in place of the kernel's own of that name
    #[arg(long, value_name = "FILE.ko")]
    module: Vec<PathBuf>,
    /// Add to the kernel's command line, such as intel_iommu=off or nouveau.debug=trace
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Vec<String>,
    /// Boot once for each time that the moment comes, and pull the cable there
    #[arg(long, value_name = "MOMENT", ignore_case = true, conflicts_with_all = ["Outputs", "kernel_log", "json", "junit"])]
    sweep: Option<Moment>,
    /// How many guests of a sweep run at once
    #[arg(long, short, value_name = "N", default_value = "1", requires = "sweep")]
    jobs: NonZeroUsize,
    /// Stop the guest, and fail, after this much real time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Span>,
    /// Print one JSON object, and put a command's output on standard error
    #[arg(long)]
    json: bool,
    /// Show every line of the guest's log, from its boot on
    #[arg(long, short, conflicts_with = "json")]
    verbose: bool,
    /// Show the verdict, but no timeline
    #[arg(long, short, conflicts_with = "verbose")]
    quiet: bool,
    /// Run this in the guest, in place of the copies
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    #[command(flatten)]
    outputs: Outputs,
    /// Save the guest's log, as dmesg would print it
    #[arg(long, value_name = "FILE")]
    kernel_log: Option<PathBuf>,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Setup {
    /// Get QEMU, Debian's kernel and busybox into your cache, unless the system's will do
    Setup {
        /// A Debian mirror [default: the one that apt uses]
        #[arg(long, value_name = "URL")]
        mirror: Option<String>,
        /// The keys that the mirror's index must be signed with [default: debian-archive-keyring's]
        #[arg(long, value_name = "FILE")]
        keyring: Option<PathBuf>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Moment {
    Rpc,
    Doorbell,
    Copy,
    Upload,
    Download,
    /// In place of the pull, another tenant takes all free VRAM
    Allocation,
}

fn parse_driver(name: &str) -> std::result::Result<GpuDriver, &'static str> {
    name.parse().or(Err("choose nouveau or none; give NVIDIA's own with `--module nvidia.ko`"))
}

pub fn run(args: &Args) -> Result {
    if let Some(Setup::Setup { mirror, keyring }) = &args.setup {
        let mirror = Mirror { address: mirror.clone(), keyring: keyring.clone() };
        linux::setup(&mirror, &|line| _ = print(line))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut inputs = Vec::from_iter(args.command.iter().map(OsString::from));
    inputs.extend(args.kernel.iter().chain(&args.module).map(OsString::from));
    let mut overwrites = args.machine.claim_outputs(&args.outputs, &inputs)?;
    let scenario =
        args.machine.scenario_with(&|own| Workload::Linux(Box::new(guest(args, own))))?;
    let Workload::Linux(linux) = scenario.workload.clone() else {
        unreachable!("it was just made")
    };
    if linux.bytes > Linux::MOST_BYTES && linux.command.words.is_empty() {
        return Err(
            format!("a guest can copy at most {} MiB at once", Linux::MOST_BYTES >> 20).into()
        );
    }
    for (option, path) in [("--kernel-log", &args.kernel_log), ("--junit", &args.junit)] {
        if let Some(path) = path {
            overwrites.claim(option, path)?;
            remove_stale(path);
        }
    }
    if let Some(moment) = args.sweep {
        return sweep(args, moment, &scenario, &linux);
    }

    let junit = args.junit.as_deref().map(egpusim_trace::create_output).transpose()?;
    let is_quiet = args.json || args.quiet;
    let settings = Settings {
        outputs: args.outputs.clone(),
        kernel_log: args.kernel_log.clone(),
        narration: match (is_quiet, args.verbose) {
            (true, _) => Narration::Nothing,
            (_, true) => Narration::WholeLog,
            _ => Narration::Timeline,
        },
        control: if is_quiet { serve::listen().ok() } else { serve::control() },
        output: if args.json { Output::Kept } else { Output::Shown },
        time_limit: args.timeout.map(Duration::from),
        is_trial: false,
    };
    let start = Instant::now();
    let run = linux::run(&scenario, &linux, settings)?;
    let (status, report) = (run.exit_status(), run.report);
    let path = args.machine.scenario.as_deref().unwrap_or(Path::new("linux"));
    if args.json {
        for text in [String::from_utf8_lossy(&run.ended.output).trim_end(), &run.ended.errors] {
            if !text.is_empty() {
                tell(text);
            }
        }
        print(serde_json::to_string(&RunJson::new(path, &report))?)?;
    } else {
        let word = if report.passed() { "PASS" } else { "FAIL" };
        tell(format_args!("\n{}\negpusim: {word} ({})", report.conclusion(), report.verdict()));
    }
    if let Some(file) = junit {
        let (description, wall_time) = (scenario.description, start.elapsed());
        let rerun = Some(command_line());
        junit::write(file, &[Case { path, description, result: Ok(report), wall_time, rerun }])?;
    }
    Ok(status.into())
}

/// The scenario's guest, with the options over it. Another workload lends its size or its length.
fn guest(args: &Args, workload: &Workload) -> Linux {
    let mut linux = match *workload {
        Workload::Linux(ref linux) => Linux::clone(linux),
        Workload::Command(ref command) => Linux { command: command.clone(), ..Linux::default() },
        Workload::Idle { duration } | Workload::Burn { duration, .. } => {
            Linux { duration, ..Linux::default() }
        }
        Workload::Copy { bytes, repeat, .. } | Workload::VectorAdd { bytes, repeat } => {
            Linux { bytes, repeat, ..Linux::default() }
        }
        _ => Linux::default(),
    };
    if !args.command.is_empty() {
        linux.command = Command { words: args.command.clone(), folder: PathBuf::new() };
    }
    linux.driver = args.driver.or(linux.driver);
    linux.kernel = args.kernel.clone().or(linux.kernel);
    linux.modules = args.modules.clone().or(linux.modules);
    linux.extra_modules.extend(args.module.clone());
    linux.append = [&[linux.append][..], &args.append].concat().join(" ").trim().into();
    linux
}

fn sweep(args: &Args, moment: Moment, scenario: &Scenario, linux: &Linux) -> Result {
    let words = linux.command.words.iter().map(OsString::from).collect();
    exec::show_trials(&Sweep {
        program: &Program {
            words,
            time_limit: args.timeout.map(Duration::from),
            ..Program::default()
        },
        scenario,
        target: match moment {
            Moment::Rpc => Target::Rpc,
            Moment::Doorbell => Target::Doorbell,
            Moment::Copy => Target::Copy,
            Moment::Upload => Target::Upload,
            Moment::Download => Target::Download,
            Moment::Allocation => Target::Allocation,
        },
        jobs: args.jobs,
        patience: SWEEP_PATIENCE,
        run: &|&Program { output, time_limit, .. }, scenario| {
            let settings = Settings { output, time_limit, is_trial: true, ..Settings::default() };
            linux::run(scenario, linux, settings)
        },
    })
}

fn command_line() -> String {
    let words =
        Vec::from_iter(std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()));
    format!("egpusim {}", shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())
}
