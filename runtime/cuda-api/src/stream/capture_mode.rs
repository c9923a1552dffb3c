//! Capture modes, which say who may make a call that a graph would not repeat, such as `cudaMalloc`,
//! while a stream is capturing.

use std::cell::{Cell, RefCell};
use std::thread::{self, ThreadId};

use egpusim_cuda::{Code, Graph, Result, Stream, require};
use egpusim_ffi::{Handle, Out, Process, entry};

use crate::nvidia::*;

thread_local! {
    static MODE: Cell<u32> = const { Cell::new(CU_STREAM_CAPTURE_MODE_GLOBAL) };
}

/// The captures that are not relaxed, with their mode and the thread that began them.
#[derive(Default)]
struct Guarded(RefCell<Vec<(Stream, u32, ThreadId)>>);

#[entry(cuThreadExchangeStreamCaptureMode, cudaThreadExchangeStreamCaptureMode)]
fn exchange(mode: Out<u32>) -> Result {
    require(mode.get()? <= CU_STREAM_CAPTURE_MODE_RELAXED)?;
    mode.set(MODE.replace(mode.get()?))
}

/// Starts capturing a stream's work into `graph`.
pub async fn begin_capture(
    process: &Process,
    stream: Handle,
    graph: Graph,
    mode: u32,
) -> Result<Stream> {
    require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED)?;
    let (context, stream) = process.stream(stream).await?;
    context.captures().begin(&context, &stream, graph).await?;
    let guard = (mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        .then(|| (stream.clone(), mode, thread::current().id()));
    process.extension::<Guarded>().0.borrow_mut().extend(guard);
    Ok(stream)
}

/// Ends a capture. Unless it is relaxed, only the thread that began it gets its graph.
pub async fn end_capture(process: &Process, stream: Handle) -> Result<Graph> {
    let (context, stream) = process.stream(stream).await?;
    let guard =
        process.extension::<Guarded>().0.borrow_mut().extract_if(.., |it| it.0 == stream).next();
    let graph = context.captures().end(&context, &stream).await;
    if guard.is_some_and(|(.., owner)| owner != thread::current().id()) {
        return Err(Code::StreamCaptureWrongThread.into());
    }
    graph
}

/// Refuses such a call, and spoils the capture that forbids it.
pub(crate) fn check_no_capture_forbids(process: &Process) -> Result {
    let (guarded, own_mode) = (process.extension::<Guarded>(), MODE.get());
    let forbids = |(stream, mode, owner): &&(Stream, u32, ThreadId)| {
        let reaches = (*mode, own_mode)
            == (CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_GLOBAL)
            || *owner == thread::current().id();
        own_mode != CU_STREAM_CAPTURE_MODE_RELAXED && reaches && stream.is_capturing()
    };
    let guarded = guarded.0.borrow();
    let forbidding = guarded.iter().find(forbids);
    forbidding.map_or(Ok(()), |it| Err(it.0.spoil_capture(Code::StreamCaptureUnsupported)))
}
