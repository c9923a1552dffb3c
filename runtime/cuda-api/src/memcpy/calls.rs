//! The calls that give a copy in their arguments. Those with `Async` in their name take a stream.

use egpusim_cuda::{Code, Context, Result};
use egpusim_ffi::{Handle, Process, Void, entry};

use crate::nvidia::*;
use crate::{Copy, Side};

/// The Driver API has calls for each kind of copy.
#[entry(cudaMemcpy, _ptds; stream = None)]
#[entry(cudaMemcpyAsync, _ptsz)]
#[entry(cuMemcpy, _ptds; kind = cudaMemcpyDefault, stream = None)]
#[entry(cuMemcpyAsync, _ptsz; kind = cudaMemcpyDefault)]
#[entry(cuMemcpyHtoD_v2, _ptds; kind = cudaMemcpyHostToDevice, stream = None)]
#[entry(cuMemcpyHtoDAsync_v2, _ptsz; kind = cudaMemcpyHostToDevice)]
#[entry(cuMemcpyDtoH_v2, _ptds; kind = cudaMemcpyDeviceToHost, stream = None)]
#[entry(cuMemcpyDtoHAsync_v2, _ptsz; kind = cudaMemcpyDeviceToHost)]
#[entry(cuMemcpyDtoD_v2, _ptds; kind = cudaMemcpyDeviceToDevice, stream = None)]
#[entry(cuMemcpyDtoDAsync_v2, _ptsz; kind = cudaMemcpyDeviceToDevice)]
async fn line(
    process: &Process,
    [to, from]: [Void; 2],
    bytes: u64,
    kind: u32,
    stream: Option<Handle>,
) -> Result {
    Copy::line(to, from, bytes).of_kind(process, kind)?.run(process, stream).await
}

#[entry(cudaMemcpy2D, _ptds; stream = None)]
#[entry(cudaMemcpy2DAsync, _ptsz)]
async fn rows(
    process: &Process,
    ends: [(Void, u64); 2],
    size: [u64; 2],
    kind: u32,
    stream: Option<Handle>,
) -> Result {
    let [to, from] = ends.map(|(start, pitch)| Side::flat(start, pitch));
    Copy::rows(to, from, size)?.of_kind(process, kind)?.run(process, stream).await
}

#[entry(cudaMemcpyPeer)]
async fn peer(process: &Process, to: (Void, i32), from: (Void, i32), bytes: u64) -> Result {
    let (source, target) = (process.ordinal(from.1)?, process.ordinal(to.1)?);
    let contexts = [process.primary_context(source).await?, process.primary_context(target).await?];
    copy_between(process, contexts, Copy::line(to.0, from.0, bytes)).await
}

#[entry(cuMemcpyPeer, _ptds)]
async fn across(process: &Process, to: (Void, Handle), from: (Void, Handle), bytes: u64) -> Result {
    let live = |handle| process.slot(handle)?.core().ok_or(Code::ContextIsDestroyed.because(""));
    copy_between(process, [live(from.1)?, live(to.1)?], Copy::line(to.0, from.0, bytes)).await
}

/// A blocking peer copy is ordered with the work of both contexts.
async fn copy_between(process: &Process, contexts: [Context; 2], copy: Copy<'_>) -> Result {
    for context in contexts {
        context.synchronize().await?;
    }
    copy.run(process, None).await?;
    let (context, stream) = process.stream(Handle::NULL).await?;
    context.wait(&stream.tail()).await
}

#[entry(cudaMemcpyPeerAsync)]
async fn peer_on(process: &Process, ends: [(Void, i32); 2], bytes: u64, stream: Handle) -> Result {
    let [(to, target), (from, source)] = ends;
    process.ordinal(target).and(process.ordinal(source))?;
    Copy::line(to, from, bytes).run(process, Some(stream)).await
}

#[entry(cuMemcpyPeerAsync, _ptsz)]
async fn across_on(process: &Process, ends: [(Void, Handle); 2], bytes: u64, on: Handle) -> Result {
    let [(to, target), (from, source)] = ends;
    process.slot(target).and(process.slot(source))?;
    Copy::line(to, from, bytes).run(process, Some(on)).await
}
