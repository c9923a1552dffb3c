//! A thread's last failure: the Runtime API's last error, and the particulars for callers that can
//! show more than a number.

use std::cell::Cell;

use egpusim_cuda::Error;

use crate::{Out, with_machine};

thread_local! {
    /// It has no destructor, so it still works in the program's exit handlers.
    static RUNTIME_CODE: Cell<u32> = const { Cell::new(0) };
    static PARTICULARS: Cell<Option<Error>> = const { Cell::new(None) };
    static DROPS_STATUS: Cell<bool> = const { Cell::new(false) };
    /// A failure that the program can learn of only by asking for the last error.
    static UNSEEN: Cell<Option<Error>> = const { Cell::new(None) };
}

/// The calling thread's last Runtime API error, or zero.
pub fn peek() -> u32 {
    let code = RUNTIME_CODE.get();
    if let Ok(Some(error)) = UNSEEN.try_with(Cell::take)
        && error.code as u32 == code
    {
        // A machine that has ended has given its verdict.
        _ = with_machine(|machine| machine.reported(&error));
    }
    code
}

/// As [`peek`], and it is zero afterwards.
pub fn take() -> u32 {
    peek();
    RUNTIME_CODE.take()
}

/// Says that the thread's next call is a launch by `<<<...>>>`, whose status no code can read.
pub fn drop_next_status() {
    DROPS_STATUS.set(true);
}

/// Whether the program gets the status of the call that is ending.
pub(crate) fn is_seen(error: Option<&Error>) -> bool {
    let is_dropped = DROPS_STATUS.take();
    if is_dropped && error.is_some() {
        _ = UNSEEN.try_with(|unseen| unseen.set(error.cloned()));
    }
    !is_dropped
}

pub(crate) fn set(code: u32) {
    RUNTIME_CODE.set(code);
}

pub(crate) fn remember(error: &Error, is_runtime: bool) {
    if is_runtime {
        set(error.code as u32);
    }
    // A thread that is exiting has nobody left to ask.
    _ = PARTICULARS.try_with(|last| last.set(Some(error.clone())));
}

/// Gives the code of the calling thread's last failure, or 0, and forgets it. Writes the name of
/// the root cause, which is empty unless the GPU was lost, and the whole message.
#[unsafe(no_mangle)]
extern "C" fn egpusimTakeFailure(cause: Out<u8>, message: Out<u8>, capacity: usize) -> u32 {
    let Ok(Some(error)) = PARTICULARS.try_with(Cell::take) else { return 0 };
    let name = error.cause.map(|cause| cause.to_string()).unwrap_or_default();
    let written =
        cause.set_text(&name, capacity).and(message.set_text(&error.to_string(), capacity));
    written.map_or(0, |()| error.code as u32)
}
