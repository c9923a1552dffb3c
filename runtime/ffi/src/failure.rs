//! The particulars of a thread's last failed call, for callers that can show more than a number.

use std::cell::Cell;

use egpusim_cuda::{Code, Error};

use crate::Out;

thread_local!(static LAST: Cell<Option<Error>> = const { Cell::new(None) });

pub(crate) fn remember(error: &Error) {
    if error.code != Code::NotReady {
        // A thread that is exiting has nobody left to ask.
        _ = LAST.try_with(|last| last.set(Some(error.clone())));
    }
}

/// Gives the code of the calling thread's last failure, or 0, and forgets it. Writes the name of
/// the root cause, which is empty unless the GPU was lost, and the whole message.
#[unsafe(no_mangle)]
extern "C" fn egpusimTakeFailure(cause: Out<u8>, message: Out<u8>, capacity: usize) -> u32 {
    let Ok(Some(error)) = LAST.try_with(Cell::take) else { return 0 };
    let name = error.cause.map(|cause| cause.to_string()).unwrap_or_default();
    let written =
        cause.set_text(&name, capacity).and(message.set_text(&error.to_string(), capacity));
    written.map_or(0, |()| error.code as u32)
}
