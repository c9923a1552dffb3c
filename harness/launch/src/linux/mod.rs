//! Boots Linux on a simulated machine, so that its own drivers are the software under test.
//!
//! ```text
//!   QEMU --vfio-user--> Server -> Rig -> verdict
//!     |  console -----> Console    ^  lines of the log, crashes
//!     |  agent  <-----> Operator --+  states, attempts, hangs
//!     '  QMP    <-----> Monitor       stops the guest while the machine catches up
//! ```
//!
//! The guest holds only busybox and a few shell functions. What bolt, udev and an application
//! would do there is decided here, by the [`operator`].

mod agent;
mod channel;
mod console;
mod copies;
mod error;
mod initramfs;
mod kernel;
mod modules;
mod narrator;
mod operator;
mod qemu;
mod setup;
mod slot;
mod stopwatch;
#[cfg(test)]
mod tests;
mod tools;
mod watchdog;

use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use egpusim_scenario::{Linux, Scenario};
use egpusim_serve::control::Control;
use egpusim_serve::session::Tallier;
use egpusim_serve::vfio::Server;
use egpusim_testbed::{ProblemKind, verdict};
use egpusim_trace::Outputs;
pub use error::Error;
pub use narrator::Narration;
pub use setup::{Mirror, setup};

use self::console::Console;
use self::kernel::Kernel;
use self::modules::Modules;
use self::narrator::Narrator;
use self::operator::Operator;
use self::qemu::Launch;
use self::stopwatch::Stopwatch;
use crate::{Output, Program, Run, signals};

/// How often the guest's serial ports are read.
const TICK: Duration = Duration::from_millis(5);

/// What surrounds a run.
#[derive(Default)]
pub struct Settings {
    pub outputs: Outputs,
    /// Where the guest's log is saved.
    pub kernel_log: Option<PathBuf>,
    pub narration: Narration,
    pub control: Option<Control>,
    /// Where the command's streams lead.
    pub output: Output,
    pub time_limit: Option<Duration>,
    /// In a sweep's trial the command may give up.
    pub is_trial: bool,
}

/// Boots a guest, runs its work and the scenario's faults to their end, and judges the kernel.
pub fn run(scenario: &Scenario, linux: &Linux, settings: Settings) -> Result<Run, crate::Error> {
    let Settings { outputs, kernel_log, narration, control, output, time_limit, is_trial } =
        settings;
    let has_command = !linux.command.words.is_empty();
    let qemu = tools::qemu()?;
    let kernel = Kernel::choose(linux)?;
    let mut modules = Modules::choose(linux, &kernel, scenario.machine.link.is_tunnelled())?;
    let folder = tempfile::tempdir().map_err(crate::Error::Folder)?;
    let is_interactive = has_command
        && output == Output::Shown
        && io::stdin().is_terminal()
        && io::stdout().is_terminal();
    let launch = Launch { folder: folder.path(), kernel: &kernel, linux, is_interactive };
    initramfs::write(
        &launch.initramfs(),
        &tools::busybox()?,
        &kernel.release,
        &mut modules,
        linux,
    )?;
    let log = kernel_log.as_deref().map(egpusim_trace::create_output).transpose()?;

    let mut server =
        Server::start(&launch.socket(), scenario, &outputs, control).map_err(Error::from)?;
    let tallier = Rc::new(RefCell::new(Tallier::default()));
    server.rig.trace().attach(tallier.clone());
    server.rig.trace().attach(Rc::new(RefCell::new(Narrator::new(narration, scenario))));
    let program = Program { output, time_limit, ..Program::default() };
    let mut guest = launch.start(&qemu, &program, &server)?;
    let mut console = Console::new(log);
    let mut stopwatch = Stopwatch::new(guest.child.id());
    let mut operator = Operator::new(&server, linux, &modules, is_interactive);

    let mut has_stopped = false;
    let mut attend = || {
        while !has_stopped && !operator.is_done() && server.complaints.is_empty() {
            server.serve_for(TICK);
            has_stopped = guest.child.is_over();
            guest.monitor.keep_level(&mut server)?;
            stopwatch.follow(server.rig.now());
            for line in guest.console.lines()? {
                console.take(&line, &server.rig, &stopwatch)?;
            }
            guest.pass_errors_on()?;
            operator.follow(&server, &mut guest.agent, &mut console, &stopwatch)?;
        }
        Ok::<_, Error>(())
    };
    let attended = attend();
    let mut ended = guest.stop(&mut server)?;
    attended?;
    if !operator.has_booted() && !console.has_crashed() && has_stopped {
        signals::obey_interruption();
        let said = [ended.errors.as_str(), &console.last_lines()].join("\n");
        return Err(Error::NoBoot { ending: ended.in_words(), said: said.trim().into() }.into());
    }

    let mut problems = std::mem::take(&mut server.complaints);
    if has_stopped && !operator.is_done() && !console.has_crashed() {
        problems.push(match (signals::interruption(), ended.status) {
            (Some(_), _) => "the run was interrupted".into(),
            (_, None) => "the run did not end in time".into(),
            _ => format!("the guest stopped before the run was over: QEMU {}", ended.in_words()),
        });
    }
    let status = operator.command_status();
    // A shell gives 128 more than the signal that ended a command.
    let raw = status
        .map_or(0, |it| if let 129..=192 = it { i32::from(it - 128) } else { i32::from(it) << 8 });
    ended.status = Some(ExitStatus::from_raw(raw));
    let mut facts = verdict::Program { is_shielded: !has_command, ..ended.to_judge(is_trial) };
    if has_command && status.is_none() {
        facts.exit = None;
        if scenario.expect.exit_status.is_some() {
            problems.push("the command never ended, and so has no exit status".into());
        }
    }
    let notes = [operator.finish(&server.rig), console.notes()].concat();
    let tallies = vec![tallier.borrow().tally(server.rig.now())];
    let report = server.finish(|report| {
        verdict::judge_program(report, &scenario.expect, &facts);
        report.problems.extend(problems.into_iter().map(|text| ProblemKind::Work.because(text)));
        report.notes.extend(notes);
    });
    Ok(Run { report: report.map_err(Error::from)?, ended, tallies, unrepeatable: Vec::new() })
}
