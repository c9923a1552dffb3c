//! How a process's machine ends: at exit, by a signal, in a fork, by replacement, or with a
//! simulator error.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::world::{Shared, Turn};
use crate::{Ending, call, log, thread};

/// The exit status after a simulator error: `EX_SOFTWARE`.
const SIMULATOR_ERROR_STATUS: c_int = 70;

/// The signals by which people and tools stop a program.
const SIGNALS: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

/// How long an ending waits for a step to be over. The exiting thread may itself be in that step,
/// if it exits from a signal handler.
const PATIENCE: Duration = Duration::from_secs(2);

static CAUGHT: AtomicI32 = AtomicI32::new(0);

/// Ends the process for a reason that no CUDA error may stand for, such as the host's memory.
pub fn fatal(why: &str) -> ! {
    log::always(&format!("simulator error: {why}"));
    // SAFETY: flushing every C stream and exiting need no invariant of ours.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(SIMULATOR_ERROR_STATUS)
    }
}

/// Registered as the library loads, so the handler runs after the program's own, which may still
/// make calls.
pub(crate) fn watch_exit_and_fork() {
    // SAFETY: both handlers are plain functions of a library that is never unloaded.
    unsafe {
        libc::atexit(at_exit);
        libc::pthread_atfork(None, None, Some(in_forked_child));
    }
}

/// Runs `handler` when the process exits, while its machine is still there.
pub fn on_exit(handler: extern "C" fn()) {
    // SAFETY: it is a plain function of a library that is never unloaded.
    unsafe { libc::atexit(handler) };
}

pub(crate) fn finish(turn: &Turn, ending: &Ending) {
    let Some(world) = turn.running_world() else { return };
    turn.shared.ended.store(true, Ordering::Release);
    // The panic has been printed, and there is nobody left to tell.
    _ = catch_unwind(AssertUnwindSafe(|| world.machine.finish(ending)));
}

/// Why the process's machine was not replaced.
#[derive(Debug, thiserror::Error)]
pub enum NotReplaced {
    #[error("a host function cannot replace the machine that runs it")]
    InHostFunction,
    #[error("a bug in the simulator kept the old machine from being freed")]
    Bug,
}

/// Ends and frees the process's machine, so that the next call starts another. Calls that other
/// threads are in fail. Every handle, device pointer and pinned allocation dies with it.
pub fn replace_machine() -> Result<(), NotReplaced> {
    static REPLACING: Mutex<()> = Mutex::new(());
    if thread::runs_callbacks() {
        return Err(NotReplaced::InHostFunction);
    }
    let _alone = REPLACING.lock();
    let Some(shared) = Shared::existing() else { return Ok(()) };
    close(shared, &Ending::Replacement, || Some(shared.turn()));
    let turn = shared.turn();
    shared.ended.store(true, Ordering::Release);
    Shared::forget();
    drop(turn);
    catch_unwind(AssertUnwindSafe(|| shared.free_world())).map_err(|_| NotReplaced::Bug)
}

extern "C" fn at_exit() {
    if let Some(shared) = Shared::existing() {
        close(shared, &Ending::Exit, || shared.turn_within(PATIENCE));
    }
}

fn close(shared: &'static Shared, ending: &Ending, take_turn: impl FnOnce() -> Option<Turn>) {
    let close = || {
        let Some(turn) = take_turn() else { return };
        if let Some(world) = turn.running_world() {
            world.process.callbacks.close();
            if *ending == Ending::Exit {
                world.machine.exiting();
            }
            // Another process's machine cleans up after this one, and may be too busy to wait for.
            if world.machine.socket().is_none() {
                let mut destroy = pin!(world.process.destroy_contexts());
                // A driver that cannot let go is for the machine's own checks to report.
                _ = call::block_on(&turn, world, &mut |context| destroy.as_mut().poll(context));
            }
            finish(&turn, ending);
        }
    };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(close)) {
        call::give_up(shared, &*panic);
    }
}

/// Abandons the parent's machine, whose threads the child does not have.
extern "C" fn in_forked_child() {
    if let Some(socket) = Shared::forget() {
        // SAFETY: its owner is never used again. Left open, it would hide the parent's death.
        unsafe { libc::close(socket) };
    }
    thread::forget();
    CAUGHT.store(0, Ordering::Relaxed);
    replace_handlers(handler(), libc::SIG_DFL);
}

/// Takes over the signals that would otherwise end the process at once.
pub(crate) fn catch_signals() {
    replace_handlers(libc::SIG_DFL, handler());
}

/// If a signal has been caught, saves the records and lets it end the process.
pub(crate) fn obey_signal(shared: &'static Shared) {
    let signal = CAUGHT.load(Ordering::Relaxed);
    if signal == 0 {
        return;
    }
    // The turn is kept, so that no call of the program fails in the meantime.
    let turn = shared.turn_within(PATIENCE);
    if let Some(turn) = &turn {
        finish(turn, &Ending::Signal);
    }
    // SAFETY: these calls take only numbers.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::kill(libc::getpid(), signal);
    }
    std::thread::sleep(PATIENCE);
}

fn handler() -> libc::sighandler_t {
    extern "C" fn note(signal: c_int) {
        CAUGHT.store(signal, Ordering::Relaxed);
    }
    note as *const () as libc::sighandler_t
}

fn replace_handlers(old: libc::sighandler_t, new: libc::sighandler_t) {
    for signal in SIGNALS {
        // SAFETY: a zeroed `sigaction` is valid, and our handler only stores to an atomic.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            if action.sa_sigaction == old {
                libc::signal(signal, new);
            }
        }
    }
}
