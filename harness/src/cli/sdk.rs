//! `egpusim sdk`: where the C headers and libraries are, or a copy of them under a prefix.

use std::path::{self, PathBuf};
use std::process::ExitCode;

use egpusim_launch::sdk;
use egpusim_serve::daemon::Home;

use super::{Result, print};

#[derive(clap::Args)]
pub struct Args {
    /// Where to put include/ and lib/. Without it, the installed ones are used
    prefix: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result {
    let library = egpusim_launch::find_library()?;
    let prefix = match (&args.prefix, sdk::installed_around(&library)) {
        (None, Some(installed)) => installed,
        (prefix, _) => {
            let prefix = match prefix {
                Some(prefix) => path::absolute(prefix)?,
                None => Home::find()?.path().join("sdk"),
            };
            sdk::lay_out(&library, &prefix)
                .map_err(|error| format!("cannot write to {}: {error}", prefix.display()))?;
            prefix
        }
    };
    print(prefix.display()).map(|()| ExitCode::SUCCESS)
}
