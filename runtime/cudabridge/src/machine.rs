//! The machine, for callers that are not themselves `async` entry points: those that have
//! callbacks to run afterwards, or that must not start a machine only to refuse.

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use egpusim_ffi::{EntryPoint, Process, call};

use crate::notices;
use crate::value::Value;

static PROGRAM_CONNECTS: AtomicBool = AtomicBool::new(false);

/// Whether a machine that starts now should leave its GPUs for the program to connect.
pub fn program_connects() -> bool {
    PROGRAM_CONNECTS.load(Ordering::Acquire)
}

/// Runs `work` on the machine, and queues notice of what has changed. `None` once it has ended.
pub(crate) fn visit<T: Send>(work: impl AsyncFnOnce(&Process) -> T) -> Option<T> {
    static VISIT: EntryPoint = EntryPoint::new("the safety manager", ptr::null(), true);
    PROGRAM_CONNECTS.store(true, Ordering::Release);
    let result = call(&VISIT, async |process| {
        notices::collect(process);
        let result = work(process).await;
        notices::collect(process);
        Value(Some(result))
    });
    PROGRAM_CONNECTS.store(false, Ordering::Release);
    result
}

/// As [`visit`], and then runs the program's callbacks.
pub(crate) fn act<T: Send>(work: impl AsyncFnOnce(&Process) -> T) -> Option<T> {
    let result = visit(work);
    notices::deliver();
    result
}
