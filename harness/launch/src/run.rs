//! One run of a program, and the verdict on it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, iter};

use egpusim_scenario::{Outcome, Scenario};
use egpusim_testbed::{Report, Testbed};
use egpusim_trace::{Outputs, Recorder};
use nix::sys::signal::Signal;

use crate::children::{self, Watched};
use crate::session::{self, Remains};
use crate::{Settings, Tally, install, smi};

/// Only this much of a program's output is kept for checking.
const MOST_OUTPUT_BYTES: u64 = 256 << 20;
const LINES_OF_ERRORS_SHOWN: usize = 10;

/// What to run.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The program, then its arguments.
    pub words: Vec<OsString>,
    /// Where it starts, if not here.
    pub folder: Option<PathBuf>,
    pub output: Output,
    /// How long it may take on the wall clock.
    pub time_limit: Option<Duration>,
}

/// Where a program's standard streams lead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Output {
    /// To ours.
    #[default]
    Shown,
    /// Its output is kept, and it has no input.
    Captured,
}

/// What came of a program.
pub struct Run {
    pub(crate) settings: Settings,
    /// None if it was stopped at its time limit.
    pub(crate) status: Option<ExitStatus>,
    /// Its standard output, if that was captured or the scenario expects something of it.
    pub(crate) output: Vec<u8>,
    pub(crate) errors: Vec<u8>,
    pub(crate) processes: Vec<Remains>,
}

/// Runs a scenario whose workload is a command. It must exit with 0 unless the scenario says otherwise.
pub fn run_command(
    scenario: &Scenario,
    command: &egpusim_scenario::Command,
    outputs: &Outputs,
) -> Result<Report, String> {
    let mut settings =
        Settings { scenario: scenario.clone(), outputs: outputs.clone(), ..Settings::default() };
    settings.scenario.expect.exit_status.get_or_insert(0);
    let program = Program {
        words: command.words.iter().map(OsString::from).collect(),
        folder: Some(command.folder.clone()).filter(|folder| !folder.as_os_str().is_empty()),
        output: Output::Captured,
        time_limit: None,
    };
    let run = program.run(&settings)?;
    children::obey_interruption();
    let mut report = run.report();
    if !run.tally().has_work() && report.outcome == Outcome::Unaffected {
        report.problems.push("the program ran no GPU work".into());
    }
    if !report.passed() {
        let errors = String::from_utf8_lossy(&run.errors);
        let lines: Vec<_> = errors.lines().rev().take(LINES_OF_ERRORS_SHOWN).collect();
        report.problems.extend(lines.iter().rev().map(|line| format!("it said: {line}")));
    }
    Ok(report)
}

impl Program {
    /// Runs it to its end. An error means that it could not be started.
    pub fn run(&self, settings: &Settings) -> Result<Run, String> {
        let library = install::library()?;
        // A path that cannot be written is known now, and a program that starts no machine still
        // replaces an older run's files.
        Recorder::create(&settings.scenario, &settings.outputs)
            .map_err(|error| error.to_string())?;
        let session = tempfile::tempdir().and_then(|folder| {
            settings.write(folder.path())?;
            install::offer_to_loader(&library, folder.path())?;
            // Only the `egpusim` program can play the part, and a test binary may be the caller.
            let ours = env::current_exe()?;
            if ours.ends_with("egpusim") {
                symlink(ours, folder.path().join(smi::NAME))?;
            }
            Ok(folder)
        });
        let session =
            session.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
        let folder = session.path();
        let name = self.words.first().ok_or("there is no program to run")?;
        let watches_output = settings.scenario.expect.output.is_some();
        let status = self.execute(name, folder, watches_output);
        let status = status.map_err(|error| format!("cannot run {}: {error}", name.display()))?;
        let read = |name| {
            let mut bytes = Vec::new();
            let file = File::open(folder.join(name));
            _ = file.and_then(|file| file.take(MOST_OUTPUT_BYTES).read_to_end(&mut bytes));
            bytes
        };
        let (output, errors, processes) =
            (read("output"), read("errors"), session::remains(folder));
        Ok(Run { settings: settings.clone(), status, output, errors, processes })
    }

    fn execute(
        &self,
        name: &OsStr,
        session: &Path,
        watches_output: bool,
    ) -> io::Result<Option<ExitStatus>> {
        let mut command = Command::new(name);
        command.args(&self.words[1..]).env(session::VARIABLE, session);
        for variable in ["LD_LIBRARY_PATH", "PATH"] {
            let old = env::var_os(variable).filter(|old| !old.is_empty());
            let paths = iter::once(session.to_owned()).chain(old.iter().flat_map(env::split_paths));
            command.env(variable, env::join_paths(paths).map_err(io::Error::other)?);
        }
        self.folder.iter().for_each(|folder| _ = command.current_dir(folder));
        let output = session.join("output");
        if self.output == Output::Captured {
            let errors = File::create(session.join("errors"))?;
            command.stdin(Stdio::null()).stdout(File::create(&output)?).stderr(errors);
        } else if watches_output {
            command.stdout(Stdio::piped());
        }
        let mut child = Watched::spawn(&mut command)?;
        if let Some(pipe) = child.0.stdout.take() {
            fs::write(output, pass_on(pipe))?;
        }
        child.wait(self.time_limit)
    }
}

/// Copies a program's output to ours until either end closes, and keeps the start of it.
fn pass_on(mut pipe: ChildStdout) -> Vec<u8> {
    let (mut kept, mut buffer, mut ours) = (Vec::new(), [0; 1 << 16], io::stdout());
    while let Ok(len @ 1..) = pipe.read(&mut buffer) {
        kept.extend(buffer[..len].iter().take(MOST_OUTPUT_BYTES as usize - kept.len()));
        if ours.write_all(&buffer[..len]).and_then(|()| ours.flush()).is_err() {
            break;
        }
    }
    kept
}

impl Run {
    /// The program's exit status as a shell gives it: 128 more than the signal that ended it.
    pub fn exit_status(&self) -> i32 {
        let signal =
            self.status.and_then(|status| status.signal()).unwrap_or(Signal::SIGTERM as i32);
        self.status.and_then(|status| status.code()).unwrap_or(128 + signal)
    }

    /// The totals of all its processes.
    pub fn tally(&self) -> Tally {
        self.processes.iter().map(|process| process.tally).sum()
    }

    /// How the program ended, in words.
    pub(crate) fn ending(&self) -> String {
        match self.status.map(|status| status.signal().map(Signal::try_from)) {
            None => "did not end in time".into(),
            Some(Some(Ok(signal))) => format!("was ended by {signal}"),
            Some(_) => format!("exited with {}", self.exit_status()),
        }
    }

    /// The report of the process that the scenario was most about, with every process's problems.
    ///
    /// A test suite has processes that no fault reaches. So expectations are held against those in
    /// which the most faults fired, and only the invariants against the rest.
    pub fn report(&self) -> Report {
        let rank = |process: &Remains| {
            process.account.as_ref().map(|account| (account.faults_fired, process.tally.has_work()))
        };
        let highest = self.processes.iter().map(rank).max().flatten();
        let (mut chosen, mut problems) = (None::<Report>, Vec::new());
        for process in &self.processes {
            let mut own =
                Vec::from_iter(process.failure.iter().map(|why| format!("simulator error: {why}")));
            if let Some(report) = process.account.as_ref().map(|account| account.report()) {
                if rank(process) == highest {
                    own.extend(report.problems.clone());
                    chosen = chosen.filter(|old| !old.passed() || report.passed()).or(Some(report));
                } else {
                    let expected = &self.settings.scenario.expect.violations;
                    let broken =
                        report.violations.iter().filter(|it| !expected.contains(&it.invariant));
                    own.extend(broken.map(|it| {
                        format!("the {} invariant does not hold: {}", it.invariant, it.detail)
                    }));
                }
            }
            let label = self.label(process);
            problems.extend(own.into_iter().map(|problem| format!("{label}{problem}")));
        }
        let mut report = chosen.unwrap_or_else(|| self.report_of_no_machine(&mut problems));
        problems.extend(self.problems_of_program());
        report.problems = problems;
        report
    }

    /// What tells one process's lines from another's.
    pub(crate) fn label(&self, process: &Remains) -> String {
        match &process.account {
            _ if self.processes.len() == 1 => String::new(),
            Some(account) => format!("process {} ({}): ", process.number, account.program),
            None => format!("process {}: ", process.number),
        }
    }

    fn report_of_no_machine(&self, problems: &mut Vec<String>) -> Report {
        let scenario = &self.settings.scenario;
        if !scenario.faults.is_empty() || scenario.expect.outcome.is_some() {
            problems.push("the scenario never ran: the program started no machine".into());
        }
        let unused = Testbed::new(&Scenario::default(), Default::default()).report();
        Report { seed: scenario.seed, outcome: Outcome::Unaffected, ..unused }
    }

    fn problems_of_program(&self) -> Vec<String> {
        let expect = &self.settings.scenario.expect;
        let status =
            expect.exit_status.filter(|&status| status != self.exit_status()).map(|status| {
                format!("expected the program to exit with {status}, but it {}", self.ending())
            });
        let output = String::from_utf8_lossy(&self.output);
        let text = expect.output.as_ref().filter(|text| !output.contains(*text));
        let text = text.map(|text| format!("expected the program's output to contain {text:?}"));
        status.into_iter().chain(text).collect()
    }
}
