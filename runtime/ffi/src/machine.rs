//! The machine under the C interfaces, as far as they need to know it.

use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::time::Duration;

use egpusim_cuda::{Error, Options, Runtime};

use crate::EntryPoint;

/// An error of the machine's own, whose type this layer cannot know.
pub type Trouble = Box<dyn std::error::Error + Send + Sync>;

/// Powers a machine on, or says why there can be no machine.
pub type Start = fn(Options, Connect) -> Result<Box<dyn Machine>, Trouble>;

/// Who connects a new machine's GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connect {
    /// [`Start`] tries to.
    AtStart,
    /// The program does, through the safety manager.
    ByProgram,
}

/// Hardware, a driver and a CUDA core, which only move when they are stepped.
///
/// Many threads call it, but never two at once.
pub trait Machine {
    /// The CUDA core, made with the options given to [`Start`].
    fn runtime(&self) -> Runtime;

    /// The time since power-on.
    fn now(&self) -> Duration;

    /// Runs the tasks that are ready, without moving time.
    fn run_tasks(&self);

    /// Moves time to the next thing that software must see, but not past `limit`.
    fn step(&self, limit: Duration);

    /// The socket that leads to it, if it is another process's. Its time then passes by itself.
    fn socket(&self) -> Option<RawFd>;

    /// If it is another process's, a wait that needs no turn at it, and lasts until there may be
    /// tasks to run.
    fn rest(&self) -> Option<Box<dyn FnOnce() + Send>> {
        None
    }

    /// Applies a fault now. The settings are `KEY=VALUE`, for the fault's own keys.
    fn inject(&self, gpu: u8, kind: &str, settings: &[String]) -> Result<(), Trouble>;

    /// Whether the hardware may change although the program does nothing.
    fn expects_change(&self) -> bool;

    /// Whether a call that began at `since` has waited too long on a machine that gets nowhere.
    fn has_stalled(&self, since: Duration) -> bool;

    /// The program is making a call.
    fn call_started(&self, entry: &EntryPoint);

    /// The call is about to return.
    fn call_ended(&self, entry: &EntryPoint, failure: Option<&str>);

    /// The program has been given `error`: as a call's status, as the last error, or in a stream's
    /// callback. A launch by `<<<...>>>` has no status, so its error comes here only once asked for.
    fn reported(&self, error: &Error);

    /// GPU work cannot run because of the simulator's limits, and not by the program's mistake.
    /// `what` names the call and the cause.
    ///
    /// NVIDIA's libraries too decline some arguments as not supported, and programs then try
    /// others. `is_declined` marks such an answer from one of ours.
    fn refused(&self, what: &str, is_declined: bool);

    /// The wall clock or another thread has had a say in the run, so it may not repeat.
    fn lose_determinism(&self, why: &'static str);

    /// A chance for chores, in a long call or while the program makes none.
    fn tidy(&self);

    /// Whether it has records to save before a signal ends the process.
    fn keeps_records(&self) -> bool;

    /// The program has exited. Its contexts are destroyed next, with any work that is left in them.
    fn exiting(&self);

    /// The process is ending. Nothing is called after this.
    fn finish(&self, ending: &Ending);
}

/// Why a process's machine stops.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The program exits, and its contexts have been destroyed.
    Exit,
    /// The program wants another machine, and its contexts have been destroyed.
    Replacement,
    /// A signal is about to end the program.
    Signal,
    /// The simulator cannot go on, for this reason.
    Failure(String),
}

pub(crate) static START: OnceLock<Start> = OnceLock::new();

/// Says how to start a machine. Call it once, as the library is loaded.
pub fn install(start: Start) {
    if START.set(start).is_ok() {
        crate::ending::watch_exit_and_fork();
    }
}
