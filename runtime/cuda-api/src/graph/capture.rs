//! Stream capture.

use std::rc::Rc;

use egpusim_cuda::{Code, Graph, Result, require};
use egpusim_ffi::{Address, Handle, In, Lookup, Out, Process, entry};

use super::edges::{EdgeData, check_edges};
use super::{Open, handle_of};
use crate::groups::List;
use crate::nvidia::*;
use crate::{begin_capture, end_capture};

#[entry(cuStreamBeginCapture_v2, cudaStreamBeginCapture, _ptsz)]
async fn begin(process: &Process, stream: Handle, mode: u32) -> Result {
    begin_capture(process, stream, Graph::default(), mode).await.map(drop)
}

#[entry(cuStreamBeginCaptureToGraph, cudaStreamBeginCaptureToGraph, _ptsz)]
async fn begin_in(
    stream: Handle,
    graph: &Open,
    (first, data, len): (In<Handle>, In<EdgeData>, usize),
    mode: u32,
) -> Result {
    let after = graph.ids(List { first, len })?;
    check_edges(data, len)?;
    let stream = begin_capture(&graph.process, stream, graph.core().clone(), mode).await?;
    stream.set_capture_dependencies(&after)
}

#[entry(cuStreamEndCapture, cudaStreamEndCapture, _ptsz)]
async fn end(process: &Process, stream: Handle, out: Out<Handle>) -> Result {
    out.set_if_wanted(Handle::NULL);
    out.set_if_wanted(handle_of(process, &end_capture(process, stream).await?));
    Ok(())
}

#[entry(cuStreamIsCapturing, cudaStreamIsCapturing, _ptsz)]
async fn status(process: &Process, stream: Handle, out: Out<u32>) -> Result {
    let (context, stream) = process.stream(stream).await?;
    if context.captures().would_hold_up(&stream) {
        return Err(Code::StreamCaptureImplicit.into());
    }
    out.set(stream.capture_info().map_or(0, |capture| 1 + u32::from(capture.is_invalid)))
}

#[entry(cuStreamGetCaptureInfo, cudaStreamGetCaptureInfo_cuda12, _ptsz)]
async fn identify(process: &Process, stream: Handle, out: Out<u32>, id: Out<u64>) -> Result {
    let capture = process.stream(stream).await?.1.capture_info();
    capture.inspect(|capture| id.set_if_wanted(capture.id));
    status(process, stream, out).await
}

#[entry(cuStreamGetCaptureInfo_v3, cudaStreamGetCaptureInfo_v3, cudaStreamGetCaptureInfo, _ptsz)]
#[entry(cuStreamGetCaptureInfo_v2, cudaStreamGetCaptureInfo_v2, _ptsz; data = Out::NULL)]
async fn describe(
    process: &Rc<Process>,
    stream: Handle,
    out: Out<u32>,
    id: Out<u64>,
    graph: Out<Handle>,
    after: Out<*const Handle>,
    data: Out<Address>,
    count: Out<usize>,
) -> Result {
    // Null stands for default edges.
    data.set_if_wanted(Address::NULL);
    if let Some(capture) = process.stream(stream).await?.1.capture_info() {
        let open = Open::look_up(process, handle_of(process, &capture.graph))?;
        let nodes = Vec::from_iter(capture.dependencies.iter().map(|&id| open.handle_of(id)));
        graph.set_if_wanted(open.handle);
        after.set_if_wanted(nodes.as_ptr());
        count.set_if_wanted(nodes.len());
        open.object.lent_nodes.replace(nodes);
    }
    identify(process, stream, out, id).await
}

#[entry(cuStreamUpdateCaptureDependencies_v2, cudaStreamUpdateCaptureDependencies_v2, _ptsz)]
#[entry(cudaStreamUpdateCaptureDependencies, _ptsz)]
#[entry(cuStreamUpdateCaptureDependencies, cudaStreamUpdateCaptureDependencies_cuda12, _ptsz;
    data = In::NULL)]
async fn redirect(
    process: &Rc<Process>,
    stream: Handle,
    first: In<Handle>,
    data: In<EdgeData>,
    len: usize,
    flags: u32,
) -> Result {
    check_edges(data, len)?;
    require(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES)?;
    let stream = process.stream(stream).await?.1;
    let capture = stream.capture_info().ok_or(Code::IllegalState)?;
    let graph = Open::look_up(process, handle_of(process, &capture.graph))?;
    let mut after = graph.ids(List { first, len })?;
    if flags == CU_STREAM_ADD_CAPTURE_DEPENDENCIES {
        after.extend(capture.dependencies);
    }
    stream.set_capture_dependencies(&after)
}
