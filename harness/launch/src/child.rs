//! A program of the user's: starting it, watching its output, and waiting for its end.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use egpusim_testbed::verdict;
use memchr::memmem;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;
use xxhash_rust::xxh3::Xxh3;

use crate::Error;
use crate::signals::{self, Running};

/// Past this, a program's output is kept only as a hash.
const MOST_OUTPUT_BYTES: usize = 256 << 20;
const MOST_ERROR_BYTES: usize = 64 << 10;
/// The most that a pipe can hold, and so that a program can have written as it exited.
const PIPE_BYTES: usize = 1 << 20;
const POLL_MILLIS: u8 = 20;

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
    /// Nowhere, but that the end of its standard error is kept. It has no input.
    Hidden,
    /// The same, and its standard output is kept.
    Kept,
}

/// How a program ended.
pub struct Ended {
    /// None if it was stopped at its time limit.
    pub status: Option<ExitStatus>,
    pub output: Vec<u8>,
    /// The end of its standard error, unless that was shown.
    pub errors: String,
    has_wanted_text: bool,
}

pub(crate) struct Child {
    process: process::Child,
    running: Running,
    deadline: Option<Instant>,
    has_exited: Arc<AtomicBool>,
    output: Option<JoinHandle<(Vec<u8>, bool)>>,
    errors: Option<JoinHandle<Vec<u8>>>,
}

impl Program {
    /// Starts `command`, which is this program in some environment, and looks for `wanted` in all
    /// of its standard output.
    pub(crate) fn spawn(
        &self,
        command: &mut Command,
        wanted: Option<&str>,
    ) -> Result<Child, Error> {
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        if self.output != Output::Shown {
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        }
        if self.output == Output::Kept || wanted.is_some() {
            command.stdout(Stdio::piped());
        }
        let running = Running::begin();
        let spawned = command.spawn();
        let mut process =
            spawned.map_err(|cause| Error::Spawn(command.get_program().into(), cause))?;
        let has_exited = Arc::<AtomicBool>::default();
        let (mode, wanted) = (self.output, wanted.unwrap_or_default().as_bytes().to_vec());
        let flag = has_exited.clone();
        let output = process.stdout.take();
        let output =
            output.map(|pipe| thread::spawn(move || watch_output(pipe, mode, &wanted, &flag)));
        let flag = has_exited.clone();
        let errors = process.stderr.take().map(|pipe| thread::spawn(move || keep_end(pipe, &flag)));
        let deadline = self.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        Ok(Child { process, running, deadline, has_exited, output, errors })
    }
}

impl Child {
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Gives it a moment to end by itself, and then stops it.
    pub fn hurry(&mut self) {
        self.deadline = Some(Instant::now() + signals::GRACE);
    }

    /// Whether it has ended, or run out of time.
    pub fn is_over(&mut self) -> bool {
        self.is_late() || !matches!(self.process.try_wait(), Ok(None))
    }

    fn is_late(&mut self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
            && matches!(self.process.try_wait(), Ok(None))
    }

    pub fn wait(mut self) -> io::Result<Ended> {
        while self.deadline.is_some() && !self.is_over() {
            thread::sleep(signals::POLL);
        }
        let is_late = self.is_late();
        if is_late {
            self.running.stop(&mut self.process);
        }
        let status = self.process.wait()?;
        self.running.end();
        self.has_exited.store(true, Ordering::Relaxed);
        let (output, has_wanted_text) =
            self.output.and_then(|it| it.join().ok()).unwrap_or_default();
        let errors = self.errors.and_then(|reader| reader.join().ok()).unwrap_or_default();
        let errors = String::from_utf8_lossy(&errors).trim_end().to_owned();
        Ok(Ended { status: (!is_late).then_some(status), output, errors, has_wanted_text })
    }
}

/// Gives what is kept of a program's output, and whether any of it was `wanted`.
fn watch_output(
    pipe: impl Read + AsFd,
    mode: Output,
    wanted: &[u8],
    has_exited: &AtomicBool,
) -> (Vec<u8>, bool) {
    let (mut kept, mut rest) = (Vec::new(), Xxh3::new());
    let (mut window, mut is_found) = (Vec::new(), wanted.is_empty());
    // What is shown is passed on for as long as any process writes it, as in a shell's pipeline.
    let never = AtomicBool::new(false);
    read_pipe(pipe, if mode == Output::Shown { &never } else { has_exited }, |bytes| {
        if !is_found {
            window.extend(bytes);
            is_found = memmem::find(&window, wanted).is_some();
            window.drain(..window.len().saturating_sub(wanted.len()));
        }
        if mode == Output::Kept {
            let (start, end) = bytes.split_at(bytes.len().min(MOST_OUTPUT_BYTES - kept.len()));
            kept.extend(start);
            rest.update(end);
        }
        let mut ours = io::stdout();
        mode != Output::Shown || ours.write_all(bytes).and_then(|()| ours.flush()).is_ok()
    });
    if kept.len() == MOST_OUTPUT_BYTES {
        kept.extend(format!("\n(more, with the hash {:016x})", rest.digest()).bytes());
    }
    (kept, is_found)
}

fn keep_end(pipe: impl Read + AsFd, has_exited: &AtomicBool) -> Vec<u8> {
    let mut kept = Vec::new();
    read_pipe(pipe, has_exited, |bytes| {
        kept.extend(bytes);
        kept.drain(..kept.len().saturating_sub(MOST_ERROR_BYTES));
        true
    });
    kept
}

/// Hands on a pipe's bytes for as long as `take` wants them. Once the program has exited, reads
/// only what is there: a process that it left behind may hold the pipe for ever.
fn read_pipe(
    mut pipe: impl Read + AsFd,
    has_exited: &AtomicBool,
    mut take: impl FnMut(&[u8]) -> bool,
) {
    let (mut buffer, mut read_since_exit) = (vec![0; 1 << 16], 0);
    while read_since_exit <= PIPE_BYTES {
        let is_over = has_exited.load(Ordering::Relaxed);
        let patience = if is_over { 0 } else { POLL_MILLIS };
        match poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], patience) {
            Ok(0) if is_over => return,
            Ok(0) | Err(_) => continue,
            Ok(_) => {}
        }
        match pipe.read(&mut buffer) {
            Ok(len @ 1..) if take(&buffer[..len]) => {
                read_since_exit += if is_over { len } else { 0 }
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}

/// An exit status as a shell gives it: 128 more than the signal that ended the program.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

impl Ended {
    pub fn shell_status(&self) -> u8 {
        self.status.map_or(128 + Signal::SIGTERM as u8, shell_status)
    }

    /// Whether it chose its own exit status.
    pub fn has_exited(&self) -> bool {
        self.status.is_some_and(|status| status.code().is_some())
    }

    /// What follows "the program".
    pub fn in_words(&self) -> String {
        match self.status.map(|status| status.signal().map(Signal::try_from)) {
            None => "did not end in time".into(),
            Some(Some(Ok(Signal::SIGKILL))) => {
                "was ended by SIGKILL; if nobody sent that, the host ran out of memory".into()
            }
            Some(Some(Ok(signal))) => format!("was ended by {signal}"),
            Some(_) => format!("exited with {}", self.shell_status()),
        }
    }

    /// Its part of the verdict. In a sweep's trial it may give up, but not crash or hang.
    pub(crate) fn to_judge(&self, is_trial: bool) -> verdict::Program {
        verdict::Program {
            exit: Some((self.shell_status().into(), self.in_words())),
            may_fail: is_trial && self.has_exited(),
            printed_expected: self.has_wanted_text,
            ..verdict::Program::default()
        }
    }
}
