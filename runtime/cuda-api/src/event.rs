//! Events, timed on the simulated GPU's clock.

use egpusim_cuda::{Code, Event, Pool, Result, Step, require};
use egpusim_ffi::{EventObject, Handle, Out, Process, entry};

use crate::nvidia::*;
use crate::stream::capture_mode::check_no_capture_forbids;
use crate::{check_flags, live_context};

#[entry(cuEventCreate, cudaEventCreateWithFlags)]
async fn create(process: &Process, out: Out<Handle>, flags: u32) -> Result<()> {
    let (context, out) = (process.context().await?, out.required()?);
    context.call().await?;
    check_flags(flags, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS)?;
    require(flags & (CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING) != CU_EVENT_INTERPROCESS)?;
    let event = if flags & CU_EVENT_DISABLE_TIMING == 0 { Event::new() } else { Event::untimed() };
    out.set(process.handles.insert_in(&context.clone(), EventObject { context, event }))
}

#[entry(cudaEventCreate)]
pub async fn create_plain(process: &Process, event: Out<Handle>) -> Result<()> {
    create(process, event, 0).await
}

#[entry(cuEventDestroy_v2, cuEventDestroy, cudaEventDestroy)]
async fn destroy(process: &Process, event: Handle) -> Result<()> {
    process.handles.remove::<EventObject>(event)?.context.call().await
}

#[entry(cuEventRecord, cudaEventRecord, _ptsz)]
pub async fn record(process: &Process, event: Handle, stream: Handle) -> Result<()> {
    let object = process.handles.get::<EventObject>(event)?;
    let (context, stream) = process.stream(stream).await?;
    if context != object.context {
        return Err(Code::InvalidResourceHandle.because("the event is another context's"));
    }
    context.record(&stream, &object.event).await
}

#[entry(cuEventRecordWithFlags, cudaEventRecordWithFlags, _ptsz)]
async fn record_with_flags(
    process: &Process,
    event: Handle,
    stream: Handle,
    flags: u32,
) -> Result<()> {
    check_flags(flags, CU_EVENT_RECORD_EXTERNAL)?;
    if flags != CU_EVENT_RECORD_EXTERNAL {
        return record(process, event, stream).await;
    }
    let event = process.handles.get::<EventObject>(event)?.event.clone();
    process.stream(stream).await?.1.capture(Step::Record(event))
}

#[entry(cuStreamWaitEvent, cudaStreamWaitEvent, _ptsz)]
async fn wait_in_stream(
    process: &Process,
    stream: Handle,
    event: Handle,
    flags: u32,
) -> Result<()> {
    let object = process.handles.get::<EventObject>(event)?;
    let (context, stream) = process.stream(stream).await?;
    check_flags(flags, CU_EVENT_WAIT_EXTERNAL)?;
    if flags == CU_EVENT_WAIT_EXTERNAL {
        return stream.capture(Step::Wait(object.event.clone()));
    }
    context.wait_event(&stream, &object.event).await
}

#[entry(cuCtxRecordEvent)]
async fn record_context(process: &Process, context: Handle, event: Handle) -> Result<()> {
    let object = process.handles.get::<EventObject>(event)?;
    if live_context(process, context).await? != object.context {
        return Err(Code::InvalidResourceHandle.because("the event is another context's"));
    }
    object.context.record_all(&object.event).await
}

#[entry(cuEventQuery, cudaEventQuery)]
async fn query(process: &Process, event: Handle) -> Result<()> {
    let object = process.handles.get::<EventObject>(event)?;
    let is_done = object.context.query_event(&object.event).await?;
    check_no_capture_forbids(process)?;
    if is_done { Ok(()) } else { Err(Code::NotReady.into()) }
}

#[entry(cuEventSynchronize, cudaEventSynchronize)]
async fn synchronize(process: &Process, event: Handle) -> Result<()> {
    let object = process.handles.get::<EventObject>(event)?;
    object.event.check_not_captured()?;
    check_no_capture_forbids(process)?;
    object.context.synchronize_event(&object.event).await?;
    Pool::release_excess(process.runtime()).await;
    Ok(())
}

#[entry(cuEventElapsedTime, cuEventElapsedTime_v2, cudaEventElapsedTime, cudaEventElapsedTime_v2)]
async fn elapsed(process: &Process, millis: Out<f32>, start: Handle, end: Handle) -> Result<()> {
    let millis = millis.required()?;
    let start = process.handles.get::<EventObject>(start)?;
    let end = process.handles.get::<EventObject>(end)?;
    if start.context != end.context {
        return Err(Code::InvalidResourceHandle.because("the events are on different clocks"));
    }
    // One of the two is zero.
    let forward = start.context.elapsed(&start.event, &end.event).await?;
    let backward = if forward.is_zero() {
        start.context.elapsed(&end.event, &start.event).await?
    } else {
        Default::default()
    };
    millis.set(((forward.as_secs_f64() - backward.as_secs_f64()) * 1e3) as f32)
}
