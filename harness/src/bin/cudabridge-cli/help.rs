//! `help`, `version` and `completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use jiff::Timestamp;
use serde_json::json;

use crate::arguments::Arguments;
use crate::failure::Result;
use crate::output::Output;

/// The version of CudaBridge's interface, and of its driver.
pub const VERSION: &str = "1.0.0";
pub const API_VERSION: &str = "12.0";

/// The usage of one command or alias, or else the overview.
pub fn show(out: &Output, name: Option<&str>) -> Result {
    let mut all = Arguments::command();
    all.build();
    let text = match name.map(|name| (name, all.find_subcommand(name).cloned())) {
        Some((_, Some(mut command))) => command.render_help().to_string(),
        Some((name, None)) => format!("There is no command `{name}`.\n\n{}", all.render_help()),
        None => all.render_help().to_string(),
    };
    out.either(&json!({ "help": text }), text.trim_end())
}

pub fn version(out: &Output) -> Result {
    let built = Timestamp::from_second(env!("BUILT_AT").parse().unwrap_or(0)).unwrap_or_default();
    let json = json!({
        "version": VERSION,
        "driver_version": VERSION,
        "api_version": API_VERSION,
        "build_time": built.to_string(),
    });
    let text = format!(
        "cudabridge-cli version {VERSION}\nDriver version: {VERSION}\n\
         API version: {API_VERSION}\nBuild time: {built}"
    );
    out.either(&json, text)
}

pub fn completions(out: &Output, shell: Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "cudabridge-cli", &mut script);
    let script = String::from_utf8_lossy(&script);
    out.either(&json!({ "script": script }), script.trim_end())
}
