//! The machine, for callers that are not themselves `async` entry points: those that have
//! callbacks to run afterwards, or that must not start a machine only to refuse.

use egpusim_ffi::{Connect, EntryPoint, Process, call_async};

use crate::notices;

/// Runs `work` on the machine, and queues notice of what has changed. `None` once it has ended.
pub(crate) fn visit<T: Send>(work: impl AsyncFnOnce(&Process) -> T) -> Option<T> {
    static VISIT: EntryPoint = EntryPoint::internal("the safety manager", Connect::ByProgram);
    call_async(&VISIT, async |process| {
        notices::collect(process);
        let result = work(process).await;
        notices::collect(process);
        Some(result)
    })
}

/// As [`visit`], and then runs the program's callbacks.
pub(crate) fn act<T: Send>(work: impl AsyncFnOnce(&Process) -> T) -> Option<T> {
    let result = visit(work);
    notices::deliver();
    result
}
