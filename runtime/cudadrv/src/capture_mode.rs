//! A thread's capture mode, which says whether it may allocate while a stream is capturing.

use std::cell::Cell;

use egpusim_capi::{Out, entry};
use egpusim_cuda::{Context, Result};

use crate::require;

/// The first `cudaStreamCaptureMode`.
pub const GLOBAL_CAPTURE: u32 = 0;
/// The last.
pub const RELAXED_CAPTURE: u32 = 2;

thread_local! {
    static MODE: Cell<u32> = const { Cell::new(GLOBAL_CAPTURE) };
}

#[entry(cuThreadExchangeStreamCaptureMode, cudaThreadExchangeStreamCaptureMode)]
fn exchange(mode: Out<u32>) -> Result<()> {
    require(mode.get()? <= RELAXED_CAPTURE)?;
    mode.set(MODE.replace(mode.get()?))
}

pub(crate) fn check_may_allocate(context: &Context) -> Result<()> {
    if MODE.get() == GLOBAL_CAPTURE { context.check_may_allocate() } else { Ok(()) }
}
