//! The command line. Options may come before or after the command.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use egpusim_admin::log::Level;

use crate::failure::{Exit, Failure};
use crate::output::Output;

/// Connects, watches and configures the simulated eGPU.
#[derive(Parser)]
#[command(name = "cudabridge-cli", version = crate::help::VERSION)]
#[command(disable_help_subcommand = true, args_override_self = true)]
#[command(after_help = "Exit status: 0 success, 1 arguments, 2 initialisation, 3 device, \
                        4 connect, 5 disconnect, 6 configuration, 99 unknown.")]
pub struct Arguments {
    #[command(flatten)]
    pub options: Options,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Args, Default)]
pub struct Options {
    /// Log at DEBUG with source locations, and show warnings on standard error
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Print JSON, and nothing else
    #[arg(short, long, global = true)]
    pub json: bool,
    /// Print no ANSI codes
    #[arg(long, global = true)]
    pub no_color: bool,
    /// The device's index; -1, the default, means the first
    #[arg(short, long, global = true, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i32).range(-1..))]
    device: Option<i32>,
    /// Disconnect without letting work finish, reset hard, or follow the log
    #[arg(short, long, global = true, visible_aliases = ["hard", "follow"])]
    pub force: bool,
    /// The monitor's period [default: 1000]
    #[arg(short, long, global = true, value_name = "MS", allow_negative_numbers = true)]
    interval: Option<i32>,
    /// How many entries of the log to show [default: 20]
    #[arg(short = 'n', long, global = true, value_name = "N", allow_negative_numbers = true)]
    lines: Option<i64>,
    /// Show only entries at this level or above: trace, debug, info, warn, error or fatal
    #[arg(long, global = true, value_name = "NAME", value_parser = Level::parse)]
    pub level: Option<Level>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the driver, the platform and the device
    #[command(visible_alias = "i")]
    Info,
    /// Show the connection's state and health
    #[command(visible_alias = "s")]
    Status,
    /// Connect the eGPU, starting a machine if none is up
    #[command(visible_alias = "c")]
    Connect,
    /// Disconnect safely, or at once with --force
    #[command(visible_alias = "dc")]
    Disconnect,
    /// Watch the eGPU until interrupted: graphs on a terminal, rows in a pipe
    #[command(visible_alias = "m")]
    Monitor,
    /// Show or change the settings, which last and act at once
    #[command(visible_alias = "cf", after_help = crate::config::KEYS_HELP)]
    Config {
        #[command(subcommand)]
        action: Option<Action>,
    },
    /// Check the system, the driver, the connection, the tunnel, CRC32 and health
    #[command(visible_alias = "d")]
    Diag,
    /// Show the last entries of the log, and with --follow what is added
    #[command(visible_alias = "l")]
    Log,
    /// Measure copies and kernels
    #[command(visible_alias = "b")]
    Benchmark,
    /// Reset the link, or with --hard the whole GPU
    #[command(visible_alias = "r")]
    Reset,
    /// Show this overview, or how to use one command
    #[command(visible_alias = "h")]
    Help { command: Option<String> },
    /// Show the versions and the build time
    #[command(visible_alias = "v")]
    Version,
    /// Print a script that completes commands in your shell
    Completions { shell: Shell },
}

// A doc comment here would replace the command's own help.
#[derive(Subcommand)]
pub enum Action {
    /// List the policy and the GPU's settings
    Show,
    #[command(flatten)]
    Change(Change),
    /// Restore the defaults
    Reset,
}

// The values stay text here, since a bad one has an exit status of its own.
#[derive(Subcommand)]
pub enum Change {
    /// Set a key of the policy, or the log's level
    #[command(allow_negative_numbers = true, after_help = crate::config::KEYS_HELP)]
    Set { key: String, value: String },
    /// Set the clocks under load
    #[command(allow_negative_numbers = true)]
    Clock { gpu_mhz: String, mem_mhz: String },
    /// Set the power limit
    #[command(allow_negative_numbers = true)]
    Power { watts: String },
    /// Set the fan's speed; auto or 0 leaves it to the card
    #[command(allow_negative_numbers = true)]
    Fan { percent: String },
    /// Set the performance state, from P0 (fastest) to P12
    #[command(allow_negative_numbers = true)]
    Pstate { state: String },
}

impl Options {
    pub fn device(&self) -> usize {
        self.device.map_or(0, |index| index.max(0) as usize)
    }

    pub fn interval(&self) -> Duration {
        Duration::from_millis(self.interval.filter(|&ms| ms > 0).unwrap_or(1000) as u64)
    }

    pub fn lines(&self) -> usize {
        self.lines.filter(|&count| count > 0).unwrap_or(20) as usize
    }
}

/// The arguments, or the exit status once the mistake in them has been reported.
pub fn parse() -> Result<Arguments, ExitCode> {
    let json = env::args_os().any(|argument| argument == "--json" || argument == "-j");
    let instead =
        |command| Ok(Arguments { options: Options { json, ..Options::default() }, command });
    if env::args_os().len() <= 1 {
        return instead(Command::Help { command: None });
    }
    let error = match Arguments::try_parse() {
        Ok(arguments) => return Ok(arguments),
        Err(error) => error,
    };
    let text = error.render().to_string();
    let out = Output::new(&Options { json, no_color: true, ..Options::default() });
    match error.kind() {
        ErrorKind::DisplayVersion => instead(Command::Version),
        ErrorKind::DisplayHelp => {
            let shown = out.either(&serde_json::json!({ "help": text }), text.trim_end());
            Err(shown.map_or_else(|it| it.report(&out), |()| ExitCode::SUCCESS))
        }
        ErrorKind::InvalidSubcommand if !names_a_command() => {
            _ = write!(
                io::stderr(),
                "{}",
                text.replace("unrecognized subcommand", "unknown command")
            );
            Err(ExitCode::from(Exit::Arguments as u8))
        }
        _ => {
            let message = text.trim_start_matches("error: ").trim_end();
            Err(Failure::new(Exit::Arguments, message).report(&out))
        }
    }
}

fn names_a_command() -> bool {
    let lenient = Arguments::command().ignore_errors(true).try_get_matches();
    lenient.is_ok_and(|matches| matches.subcommand().is_some())
}
