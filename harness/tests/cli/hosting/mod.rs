//! A machine that stays up, and the programs that share it.

#[cfg(target_os = "linux")]
mod clients;
mod driver;
mod lifecycle;
#[cfg(target_os = "linux")]
mod memory;
mod settings;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use egpusim_driver::{Gpu, Status};
use egpusim_serve::daemon::{Attached, Home};

use crate::{Desk, Ran};

const PATIENCE: Duration = Duration::from_secs(60);

/// A folder for a machine, which is stopped at the end of the test.
struct Site {
    desk: Desk,
    home: PathBuf,
}

impl Site {
    fn empty(name: &str) -> Self {
        let desk = Desk::new();
        Self { home: desk.path(name), desk }
    }

    fn up(options: &[&str]) -> Self {
        let site = Self::empty("home");
        site.succeed(&[&["up"], options].concat());
        site
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.desk.command(arguments);
        command.env("EGPUSIM_HOME", &self.home);
        command
    }

    fn egpusim(&self, arguments: &[&str]) -> Ran {
        ran(&mut self.command(arguments))
    }

    #[track_caller]
    fn succeed(&self, arguments: &[&str]) -> String {
        let ran = self.egpusim(arguments);
        assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    fn attach(&self) -> (Attached, Gpu) {
        let machine = Attached::require(&Home::at(&self.home).unwrap()).unwrap();
        let gpu = machine.driver().gpus()[0].clone();
        (machine, gpu)
    }

    fn log(&self) -> String {
        let files = fs::read_dir(self.home.join("logs")).unwrap().map(|it| it.unwrap().path());
        files.filter_map(|path| fs::read_to_string(path).ok()).collect()
    }

    /// The latest machine's process.
    fn pid(&self) -> u32 {
        let log = self.log();
        log.rsplit_once("starts, as process ")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.egpusim(&["down"]);
    }
}

fn ran(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Ran { status: output.status.code().expect("no signal ends it"), stdout, stderr }
}

fn signal(name: &str, pid: u32) {
    let line = format!("kill -{name} {pid}");
    assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
}

#[track_caller]
fn until(machine: &Attached, gpu: &Gpu, wanted: fn(Status) -> bool) -> Status {
    machine.block_on(gpu.port().within(PATIENCE, gpu.until(wanted))).expect("the status comes")
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
