//! `egpusim down`: stops the machine that is up.

use std::process::ExitCode;

use egpusim_serve::daemon::Home;

use super::{Result, print};

pub fn run() -> Result {
    let home = Home::find()?;
    let said = if egpusim_serve::daemon::stop(&home)? {
        "the machine is down"
    } else {
        "no machine was up"
    };
    print(format_args!("{said} in {}", home.path().display()))?;
    Ok(ExitCode::SUCCESS)
}
