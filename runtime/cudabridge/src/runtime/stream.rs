//! Streams and events. Their handles are those of the CUDA APIs.

use egpusim_cuda::Code;
use egpusim_cuda_api::{create_event, create_stream, record_event};
use egpusim_ffi::{EventObject, Handle, Out, Process, StreamObject, entry};

use super::error::{Number, Result};
use super::{device, in_context, on_device};

#[entry(cbStreamCreate)]
async fn new_stream(process: &Process, out: Out<Handle>) -> Result {
    out.required()?;
    on_device(process, async |_| create_stream(process, out, 0, 0).await).await
}

#[entry(cbEventCreate)]
async fn new_event(process: &Process, out: Out<Handle>) -> Result {
    out.required()?;
    in_context(process, async |_| create_event(process, out, 0).await).await
}

fn destroy<T: 'static>(process: &Process, handle: Handle) -> Result {
    if handle != Handle::NULL {
        process.handles.remove::<T>(handle)?;
    }
    Ok(())
}

/// Work that is queued still runs.
#[entry(cbStreamDestroy)]
fn destroy_stream(process: &Process, stream: Handle) -> Result {
    destroy::<StreamObject>(process, stream)
}

#[entry(cbEventDestroy)]
fn destroy_event(process: &Process, event: Handle) -> Result {
    destroy::<EventObject>(process, event)
}

/// The interface has no error for "not ready", so a query waits until success is true.
#[entry(cbStreamSynchronize, cbStreamQuery)]
async fn synchronize_stream(process: &Process, stream: Handle) -> Result {
    if stream == Handle::NULL {
        return device::synchronize(process).await;
    }
    let object = process.handles.get::<StreamObject>(stream)?;
    on_device(process, async |_| object.context.synchronize_stream(&object.stream).await).await
}

#[entry(cbEventRecord)]
async fn record(process: &Process, event: Handle, stream: Handle) -> Result {
    let object = process.handles.get::<EventObject>(event)?;
    in_context(process, async |_| {
        object.context.status()?;
        record_event(process, event, stream, 0).await
    })
    .await
}

#[entry(cbEventSynchronize)]
async fn synchronize_event(process: &Process, object: &EventObject) -> Result {
    in_context(process, async |_| object.context.synchronize_event(&object.event).await).await
}

#[entry(cbEventElapsedTime)]
async fn elapsed(process: &Process, millis: Out<f32>, start: Handle, end: Handle) -> Result {
    millis.required()?;
    let start = process.handles.get::<EventObject>(start)?;
    synchronize_event(process, &start).await?;
    let end = process.handles.get::<EventObject>(end)?;
    synchronize_event(process, &end).await?;
    if start.context != end.context {
        return Err(Code::InvalidValue.because("the events are on different clocks").into());
    }
    match start.context.elapsed(&start.event, &end.event).await {
        Ok(time) => Ok(millis.set((time.as_secs_f64() * 1e3) as f32)?),
        Err(unrecorded) if unrecorded.code == Code::InvalidResourceHandle => {
            Err(Number::Unknown.instead_of(unrecorded))
        }
        Err(error) => Err(error.into()),
    }
}
