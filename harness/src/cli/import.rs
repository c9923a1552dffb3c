//! `egpusim import`: a scenario from a kernel log or a telemetry file. Also `run --kernel-log`.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use egpusim_import::{KernelLog, Options};
use egpusim_scenario::Scenario;
use egpusim_spec::port::Bdf;
use egpusim_testbed::{Report, Rig};

use super::{Result, print};

#[derive(clap::Args)]
pub struct Args {
    /// A kernel log, a journal, an ftrace or nvidia-smi telemetry, perhaps gzipped; - is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Also give each incident's first event, its candidate causes, and what the log cannot tell
    #[arg(long)]
    explain: bool,
    /// Which boot, counted from 1 [default: the last with a failure]
    #[arg(long, value_name = "N")]
    boot: Option<usize>,
    /// Only this incident of the boot, counted from 1
    #[arg(long, value_name = "N")]
    incident: Option<usize>,
    /// The eGPU's PCI address, or that of a port above it, if the log does not show which it is
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    device: Option<Bdf>,
}

fn address(text: &str) -> std::result::Result<Bdf, &'static str> {
    egpusim_import::parse_address(text.trim()).ok_or("write it as the log does, like 0000:04:00.0")
}

pub fn run(&Args { ref file, explain, boot, incident, device }: &Args) -> Result {
    let is_stdin = file == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { file.display().to_string() };
    let input: Box<dyn Read> = if is_stdin {
        Box::new(io::stdin().lock())
    } else {
        let opened = File::open(file);
        Box::new(
            opened
                .map_err(|error| format!("{name}: {}", egpusim_scenario::explain(file, &error)))?,
        )
    };
    let import = egpusim_import::import(input, Options { boot, incident, device })
        .map_err(|error| format!("{name}: {error}"))?;
    print(import.to_toml(explain).trim_end())?;
    Ok(ExitCode::SUCCESS)
}

pub fn run_with_kernel_log(scenario: &Scenario, path: &Path) -> Result<Report> {
    let unwritable = |error| format!("cannot write {}: {error}", path.display());
    let file = BufWriter::new(egpusim_trace::create_output(path)?);
    let log = Rc::new(RefCell::new(KernelLog::new(&scenario.machine, file)));
    let report = Rig::builder(scenario).observe(log.clone()).power_on().run();
    log.borrow_mut().finish().map_err(unwritable)?;
    Ok(report)
}
