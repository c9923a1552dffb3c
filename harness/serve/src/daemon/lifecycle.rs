//! Starting a machine, here or in the background, and stopping it.
//!
//! A background machine is this same program, run again with [`FLAG`]. It reads its scenario from
//! standard input, and writes one [`Start`] to standard output.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use egpusim_admin::Settings;
use egpusim_admin::log::Config;
use egpusim_driver::Policy;
use egpusim_scenario::{Folder, Scenario};
use nix::sys::signal::{Signal, kill};
use nix::unistd;
use serde::{Deserialize, Serialize};
use signal_hook::consts::SIGHUP;

use crate::daemon::server::Server;
use crate::daemon::{Attached, Error, Home};

const FLAG: &str = "--host-machine-in";
/// How long another process that has claimed the folder gets to open its socket.
const START_LIMIT: Duration = Duration::from_secs(60);
/// How long each signal gets to stop a machine. One that is in a long library call hears none.
const STOP_LIMIT: Duration = Duration::from_secs(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
enum Start {
    Ready,
    AlreadyUp,
    Failed(String),
}

/// Hosts a machine until a signal stops it. Calls `ready` once clients can attach.
pub fn serve(home: &Home, scenario: &Scenario, ready: impl FnOnce()) -> Result<(), Error> {
    let stop = crate::interruption().and_then(|stop| {
        signal_hook::flag::register(SIGHUP, stop.clone())?;
        Ok(stop)
    });
    let stop = stop.map_err(|error| Error::NotStarted(error.to_string()))?;
    let _claim = home.claim()?;
    let settings = stored_settings(home)?;
    let (folder, min_level) = (home.path().join("logs"), settings.log_level);
    egpusim_admin::log::init(Config { folder, min_level, console: false, ..Config::default() })
        .map_err(|cause| home.unusable(cause))?;
    let served = Server::start(home, scenario, settings.limits()).map(|server| {
        ready();
        server.run(&stop);
    });
    egpusim_admin::log::shutdown();
    served
}

/// Starts a machine in the background, and waits until it is ready. False if one was up already.
///
/// The program's `main` must begin with [`serve_if_asked`].
pub fn start(home: &Home, scenario: &Scenario) -> Result<bool, Error> {
    let began = Instant::now();
    while matches!(Attached::find(home), Ok(None) | Err(Error::Home { .. })) {
        if began.elapsed() > START_LIMIT {
            return Err(Error::Silent(io::ErrorKind::TimedOut.into()));
        }
        if home.owner()?.is_some() {
            thread::sleep(LOOK_INTERVAL);
            continue;
        }
        match spawn(home, scenario).unwrap_or_else(|error| Start::Failed(error.to_string())) {
            Start::Ready => return Ok(true),
            Start::AlreadyUp => {}
            Start::Failed(why) => return Err(Error::NotStarted(why)),
        }
    }
    Ok(false)
}

/// As [`start`], with the default hardware and the stored policy.
pub fn start_default(home: &Home) -> Result<bool, Error> {
    start(home, &Scenario { policy: stored_policy(home)?, ..Scenario::default() })
}

/// The policy that `cudabridge-cli config` has stored, for a scenario and options to go over.
pub fn stored_policy(home: &Home) -> Result<Policy, Error> {
    Ok(stored_settings(home)?.policy(Policy::default()))
}

fn stored_settings(home: &Home) -> Result<Settings, Error> {
    Settings::load(home.path()).map_err(|error| Error::NotStarted(error.to_string()))
}

fn spawn(home: &Home, scenario: &Scenario) -> io::Result<Start> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(FLAG).arg(home.path()).current_dir("/");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(scenario.to_toml(Path::new("/")).as_bytes())?;
    }
    let mut said = Vec::new();
    child.stdout.take().map(|mut output| io::copy(&mut output, &mut said)).transpose()?;
    match postcard::from_bytes(&said) {
        Ok(Start::Ready) => Ok(Start::Ready),
        Ok(other) => child.wait().map(|_| other),
        Err(_) => child.wait().map(|status| Start::Failed(format!("it ended with {status}"))),
    }
}

/// If this process was started to be a background machine, is one, and exits.
pub fn serve_if_asked() {
    let mut arguments = env::args_os().skip(1);
    let (Some(true), Some(folder)) = (arguments.next().map(|it| it == FLAG), arguments.next())
    else {
        return;
    };
    detach();
    let served = read_scenario()
        .and_then(|scenario| serve(&Home::at(folder.as_ref())?, &scenario, || tell(&Start::Ready)));
    match &served {
        Ok(()) => {}
        Err(Error::AlreadyUp(_)) => tell(&Start::AlreadyUp),
        Err(Error::NotStarted(why)) => tell(&Start::Failed(why.clone())),
        Err(other) => tell(&Start::Failed(other.to_string())),
    }
    process::exit(served.is_err().into());
}

/// Lets go of the terminal, and of any pipe whose reader would otherwise wait for the machine.
fn detach() {
    _ = unistd::setsid();
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for number in open.into_iter().filter(|&number| number > 2) {
        _ = unistd::close(number);
    }
    panic::set_hook(Box::new(|panic| {
        tracing::error!(fatal = true, "a bug in the simulator stopped the machine: {panic}");
    }));
}

fn read_scenario() -> Result<Scenario, Error> {
    let text = io::read_to_string(io::stdin()).map_err(|it| Error::NotStarted(it.to_string()))?;
    let root = Folder::on_disk("/".as_ref());
    Scenario::parse(&text, root.path, root).map_err(|error| Error::NotStarted(error.message))
}

/// Answers the parent, if it is still there, and closes the pipe to it.
fn tell(start: &Start) {
    _ = postcard::to_io(start, io::stdout()).map(|mut output| output.flush());
    _ = File::create("/dev/null").map(unistd::dup2_stdout);
}

/// Stops the machine, whatever its release, and waits until it has gone. False if none was up.
pub fn stop(home: &Home) -> Result<bool, Error> {
    let Some(process) = home.owner()? else { return Ok(false) };
    if process.as_raw() <= 0 {
        return Err(Error::NotStopped("it is in another container or on another host".into()));
    }
    for signals in [&[Signal::SIGTERM, Signal::SIGCONT][..], &[Signal::SIGKILL]] {
        // It may have just ended by itself.
        for &signal in signals {
            _ = kill(process, signal);
        }
        let began = Instant::now();
        while began.elapsed() < STOP_LIMIT {
            if home.owner()? != Some(process) {
                return Ok(true);
            }
            thread::sleep(LOOK_INTERVAL);
        }
    }
    Err(Error::NotStopped(format!("process {process} does not end")))
}
