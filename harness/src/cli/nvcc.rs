//! `egpusim nvcc`: the user's compiler, told to make programs that work under `exec`.

use std::ffi::OsString;

use super::Result;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// nvcc's own arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: &Args) -> Result {
    Err(egpusim_launch::nvcc::exec(&args.arguments).into())
}
