//! Streams, and the host functions that run in them.

mod attributes;
pub mod capture_mode;
mod values;

use egpusim_cuda::{Code, Op, Pool, Result, require};
use egpusim_ffi::{Address, Handle, Out, Process, StreamObject, entry};

use crate::check_flags;
use crate::nvidia::*;
use crate::stream::capture_mode::check_no_capture_forbids;

/// `CUhostFn`. By passing one, the caller promises that it can be called from any thread.
pub type HostFunction = Option<extern "C" fn(Address)>;

/// Stream work that calls `function` with `data`. Its note is the two of them.
pub fn host_op(process: &Process, function: HostFunction, data: Address) -> Result<Op> {
    let call = function.ok_or(Code::InvalidValue)?;
    Ok(process.host_function(move || call(data)).with_note((function, data)))
}

#[entry(cuStreamCreateWithPriority, cudaStreamCreateWithPriority)]
#[entry(cuStreamCreate, cudaStreamCreateWithFlags; priority = 0)]
#[entry(cudaStreamCreate; flags = 0, priority = 0)]
pub async fn create(process: &Process, out: Out<Handle>, flags: u32, priority: i32) -> Result {
    let (context, out) = (process.context().await?, out.required()?);
    check_flags(flags, CU_STREAM_NON_BLOCKING)?;
    let stream = match flags {
        CU_STREAM_NON_BLOCKING => context.create_stream().await?,
        _ => context.create_blocking_stream().await?,
    };
    stream.set_priority(priority);
    let object = StreamObject { context: context.clone(), stream, flags };
    out.set(process.handles.insert_in(&context, object))
}

/// Work that is queued still runs.
#[entry(cuStreamDestroy_v2, cuStreamDestroy, cudaStreamDestroy)]
async fn destroy(process: &Process, stream: Handle) -> Result {
    attributes::forget(process, stream);
    process.handles.remove::<StreamObject>(stream)?.context.call().await
}

#[entry(cuStreamQuery, cudaStreamQuery, _ptsz)]
async fn query(process: &Process, stream: Handle) -> Result {
    let (context, stream) = process.stream(stream).await?;
    let is_done = context.query_stream(&stream).await?;
    check_no_capture_forbids(process)?;
    if is_done { Ok(()) } else { Err(Code::NotReady.into()) }
}

#[entry(cuStreamSynchronize, cudaStreamSynchronize, _ptsz)]
async fn synchronize(process: &Process, stream: Handle) -> Result {
    let (context, stream) = process.stream(stream).await?;
    context.captures().check_none_in(Some(&stream))?;
    check_no_capture_forbids(process)?;
    context.synchronize_stream(&stream).await?;
    Pool::release_excess(process.runtime()).await;
    Ok(())
}

#[entry(cuStreamGetFlags, cudaStreamGetFlags, _ptsz)]
async fn flags(process: &Process, stream: Handle, flags: Out<u32>) -> Result {
    process.stream(stream).await?;
    // The default streams have none.
    flags.set(process.handles.get::<StreamObject>(stream).map_or(0, |object| object.flags))
}

#[entry(cuStreamGetPriority, cudaStreamGetPriority, _ptsz)]
async fn priority(process: &Process, stream: Handle, priority: Out<i32>) -> Result {
    priority.set(process.stream(stream).await?.1.priority())
}

#[entry(cuStreamGetId, cudaStreamGetId, _ptsz)]
async fn id(process: &Process, stream: Handle, id: Out<u64>) -> Result {
    let (context, queue) = process.stream(stream).await?;
    id.set(if queue == context.default_stream() { context.id() } else { stream.0 })
}

#[entry(cuStreamGetDevice, cudaStreamGetDevice, _ptsz)]
async fn device(process: &Process, stream: Handle, device: Out<i32>) -> Result {
    device.set(process.ordinal_of(process.stream(stream).await?.0.device()))
}

#[entry(cuStreamGetCtx_v2, _ptsz)]
#[entry(cuStreamGetCtx, _ptsz; green = Out::NULL)]
async fn context(process: &Process, stream: Handle, to: Out<Handle>, green: Out<Handle>) -> Result {
    green.set_if_wanted(Handle::NULL);
    to.set(process.handle_of(&process.stream(stream).await?.0))
}

#[entry(cuLaunchHostFunc_v2, cudaLaunchHostFunc_v2, _ptsz)]
#[entry(cuLaunchHostFunc, cudaLaunchHostFunc, _ptsz; way_to_wait = 0)]
async fn launch_host_function(
    process: &Process,
    stream: Handle,
    function: HostFunction,
    data: Address,
    way_to_wait: u32,
) -> Result {
    require(way_to_wait <= CU_HOST_TASK_SPINWAIT)?;
    let (context, stream) = process.stream(stream).await?;
    context.enqueue(&stream, host_op(process, function, data)?).await.map(drop)
}

/// Unlike a host function, a callback that has been queued comes even if the context fails.
#[entry(cuStreamAddCallback, cudaStreamAddCallback, _ptsz)]
async fn add_callback(
    process: &Process,
    handle: Handle,
    callback: Option<extern "C" fn(Handle, u32, Address)>,
    data: Address,
    flags: u32,
) -> Result {
    let (context, stream) = process.stream(handle).await?;
    let callback = callback.ok_or(Code::InvalidValue)?;
    check_flags(flags, 0)?;
    if stream.is_capturing() {
        return Err(Code::StreamCaptureUnsupported.into());
    }
    let op = process.stream_callback(move |status| callback(handle, status, data));
    context.enqueue(&stream, op).await.map(drop)
}
