//! `egpusim inject`: a fault for a machine that is running.

use std::process::ExitCode;

use egpusim_serve::control::Injection;
use egpusim_serve::daemon::Home;

use super::Result;
use super::up::HOME_HELP;

#[derive(clap::Args)]
#[command(after_help = HOME_HELP)]
pub struct Args {
    /// One of `egpusim faults`
    kind: String,
    /// The fault's own keys, such as count=3
    #[arg(value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// How long it lasts [default: for good]
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<String>,
    /// Which GPU
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpu: u8,
}

pub fn run(args: &Args) -> Result {
    let mut settings = args.settings.clone();
    settings.extend(args.duration.iter().map(|duration| format!("for={duration}")));
    // A mistake is named even if no machine runs.
    egpusim_scenario::parse_effect(&args.kind, &settings)?;
    Injection { gpu: args.gpu, kind: args.kind.clone(), settings }.send(&Home::find()?)?;
    Ok(ExitCode::SUCCESS)
}
