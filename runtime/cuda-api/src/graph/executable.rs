//! Instantiating a graph, updating the result, and launching it.

use egpusim_cuda::{Code, Executable, Mismatch, Result, require};
use egpusim_ffi::{Handle, Out, Process, c_struct, entry};

use super::{NodeObject, Open, object};
use crate::nvidia::*;

const FREE_ON_LAUNCH: u64 = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH as u64;
/// That, and uploading and node priorities, which change nothing here.
const KNOWN_FLAGS: u64 = FREE_ON_LAUNCH
    | (CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY) as u64;
const DEVICE_LAUNCH: u64 = CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH as u64;

/// What an executable's handle stands for.
pub struct ExecutableObject {
    pub executable: Executable,
    flags: u64,
}

/// `cudaGraphInstantiateParams`.
#[c_struct]
struct Instantiation {
    flags: u64,
    upload_stream: Handle,
    error_node: Handle,
    failed: u32,
}

/// `cudaGraphExecUpdateResultInfo`.
#[c_struct]
struct Update {
    result: u32,
    node: Handle,
    from_node: Handle,
}

#[entry(cuGraphInstantiateWithFlags, cudaGraphInstantiate, cudaGraphInstantiateWithFlags)]
async fn instantiate(process: &Process, out: Out<Handle>, graph: Handle, flags: u64) -> Result<()> {
    if flags & (DEVICE_LAUNCH | FREE_ON_LAUNCH) == DEVICE_LAUNCH {
        return Err(Code::NotSupported.refusal("kernels cannot launch graphs"));
    }
    require(flags & !KNOWN_FLAGS == 0)?;
    let mut executable = Open::graph(process, graph)?.core().instantiate()?;
    executable.frees_leftovers = flags & FREE_ON_LAUNCH != 0;
    out.required()?.set(process.handles.insert(ExecutableObject { executable, flags }))
}

#[entry(cuGraphInstantiate, cuGraphInstantiate_v2)]
async fn instantiate_with_log(
    process: &Process,
    out: Out<Handle>,
    graph: Handle,
    error_node: Out<Handle>,
    log: Out<u8>,
    capacity: usize,
) -> Result<()> {
    let result = instantiate(process, out, graph, 0).await;
    error_node.set_if_wanted(Handle::NULL);
    // The caller may want no log.
    _ = log.set_text(result.as_ref().err().map_or("", |error| &error.detail), capacity);
    result
}

#[entry(cuGraphInstantiateWithParams, cudaGraphInstantiateWithParams, _ptsz)]
async fn instantiate_with(
    process: &Process,
    out: Out<Handle>,
    graph: Handle,
    parameters: Out<Instantiation>,
) -> Result<()> {
    let given = parameters.get()?;
    let result = instantiate(process, out, graph, given.flags).await;
    parameters.set(Instantiation {
        error_node: Handle::NULL,
        failed: result.is_err().into(),
        ..given
    })?;
    result
}

#[entry(cuGraphExecDestroy, cudaGraphExecDestroy)]
async fn destroy(process: &Process, executable: Handle) -> Result<()> {
    require(process.handles.remove::<ExecutableObject>(executable).is_ok())
}

#[entry(cuGraphExecGetFlags, cudaGraphExecGetFlags)]
async fn flags(process: &Process, executable: Handle, out: Out<u64>) -> Result<()> {
    out.set(object::<ExecutableObject>(process, executable)?.flags)
}

#[entry(cuGraphLaunch, cudaGraphLaunch, _ptsz)]
async fn launch(process: &Process, executable: Handle, stream: Handle) -> Result<()> {
    let object = object::<ExecutableObject>(process, executable)?;
    let (context, stream) = process.stream(stream).await?;
    object.executable.launch(&context, &stream).await
}

/// Uploading only makes a first launch quicker, and here it is as quick as the others.
#[entry(cuGraphUpload, cudaGraphUpload, _ptsz)]
async fn upload(process: &Process, executable: Handle, stream: Handle) -> Result<()> {
    object::<ExecutableObject>(process, executable)?;
    process.stream(stream).await?.0.call().await
}

fn take_parameters(process: &Process, executable: Handle, graph: Handle) -> Result<Update> {
    let graph = Open::graph(process, graph)?;
    let (result, node) =
        match object::<ExecutableObject>(process, executable)?.executable.update(graph.core()) {
            Ok(()) => (CU_GRAPH_EXEC_UPDATE_SUCCESS, Handle::NULL),
            Err(Mismatch::Topology) => (CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, Handle::NULL),
            Err(Mismatch::Kind(id)) => {
                (CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, graph.handle_of(id))
            }
        };
    Ok(Update { result, node, from_node: Handle::NULL })
}

fn verdict(result: u32) -> Result<()> {
    if result == CU_GRAPH_EXEC_UPDATE_SUCCESS {
        Ok(())
    } else {
        Err(Code::GraphExecUpdateFailure.into())
    }
}

#[entry(cuGraphExecUpdate_v2, cudaGraphExecUpdate)]
async fn update(
    process: &Process,
    executable: Handle,
    graph: Handle,
    out: Out<Update>,
) -> Result<()> {
    let update = take_parameters(process, executable, graph)?;
    let result = update.result;
    out.set_if_wanted(update);
    verdict(result)
}

#[entry(cuGraphExecUpdate)]
async fn update_of_cuda_11(
    process: &Process,
    executable: Handle,
    graph: Handle,
    node: Out<Handle>,
    result: Out<u32>,
) -> Result<()> {
    let update = take_parameters(process, executable, graph)?;
    node.set_if_wanted(update.node);
    result.set_if_wanted(update.result);
    verdict(update.result)
}

#[entry(cuGraphNodeSetEnabled, cudaGraphNodeSetEnabled)]
async fn enable(process: &Process, executable: Handle, node: Handle, enabled: u32) -> Result<()> {
    let id = object::<NodeObject>(process, node)?.id;
    object::<ExecutableObject>(process, executable)?.executable.set_enabled(id, enabled != 0)
}

#[entry(cuGraphNodeGetEnabled, cudaGraphNodeGetEnabled)]
async fn is_enabled(
    process: &Process,
    executable: Handle,
    node: Handle,
    out: Out<u32>,
) -> Result<()> {
    let id = object::<NodeObject>(process, node)?.id;
    out.set(object::<ExecutableObject>(process, executable)?.executable.is_enabled(id)?.into())
}
