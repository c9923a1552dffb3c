//! `cudabridge-cli`, an ordinary client of the machine that is up.

mod arguments;
mod benchmark;
mod config;
mod connection;
mod diag;
mod failure;
mod help;
mod info;
mod log;
mod machine;
mod monitor;
mod output;
mod status;

use std::process::ExitCode;

use arguments::{Arguments, Command, Options};
use egpusim_admin::Settings;
use egpusim_admin::log::{Config, Level};
use failure::Result;
use output::Output;

/// What every command has.
struct Session {
    options: Options,
    out: Output,
}

fn main() -> ExitCode {
    egpusim_serve::daemon::serve_if_asked();
    let Arguments { options, command } = match arguments::parse() {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let session = Session { out: Output::new(&options), options };
    start_log(&session);
    match run(&session, command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(&session.out),
    }
}

fn run(session: &Session, command: Command) -> Result {
    match command {
        Command::Info => info::run(session),
        Command::Status => status::run(session),
        Command::Connect => connection::connect(session),
        Command::Disconnect => connection::disconnect(session),
        Command::Monitor => monitor::run(session),
        Command::Config { action } => config::run(session, action),
        Command::Diag => diag::run(session),
        Command::Log => log::run(session),
        Command::Benchmark => benchmark::run(session),
        Command::Reset => connection::reset(session),
        Command::Help { command } => help::show(&session.out, command.as_deref()),
        Command::Version => help::version(&session.out),
        Command::Completions { shell } => help::completions(&session.out, shell),
    }
}

/// A bad settings file or log folder must not stop `status`. `config` and `diag` report them.
fn start_log(Session { options, out }: &Session) {
    let saved = Settings::load(&egpusim_admin::log::home()).unwrap_or_default().log_level;
    _ = egpusim_admin::log::init(Config {
        min_level: if options.verbose { saved.min(Level::Debug) } else { saved },
        console: options.verbose,
        colour: out.is_coloured,
        source_locations: options.verbose,
        announces: false,
        ..Config::default()
    });
}
