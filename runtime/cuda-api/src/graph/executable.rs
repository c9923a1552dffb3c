//! Instantiating a graph, updating the result, and launching it.

use std::rc::Rc;

use egpusim_cuda::{Code, Executable, Mismatch, Result, require};
use egpusim_ffi::{Handle, Lookup, Object, Out, Process, c_struct, entry};

use super::{NodeObject, Open};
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

impl Object for ExecutableObject {
    const UNKNOWN: Code = Code::InvalidValue;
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
fn instantiate(process: &Rc<Process>, out: Out<Handle>, graph: Handle, flags: u64) -> Result {
    if flags & (DEVICE_LAUNCH | FREE_ON_LAUNCH) == DEVICE_LAUNCH {
        return Err(Code::NotSupported.refusal("kernels cannot launch graphs"));
    }
    require(flags & !KNOWN_FLAGS == 0)?;
    let mut executable = Open::look_up(process, graph)?.core().instantiate()?;
    executable.frees_leftovers = flags & FREE_ON_LAUNCH != 0;
    out.required()?.set(process.handles.insert(ExecutableObject { executable, flags }))
}

#[entry(cuGraphInstantiate, cuGraphInstantiate_v2)]
fn instantiate_with_log(
    process: &Rc<Process>,
    out: Out<Handle>,
    graph: Handle,
    error_node: Out<Handle>,
    (log, capacity): (Out<u8>, usize),
) -> Result {
    let result = instantiate(process, out, graph, 0);
    error_node.set_if_wanted(Handle::NULL);
    // The caller may want no log.
    _ = log.set_text(result.as_ref().err().map_or("", |error| &error.detail), capacity);
    result
}

#[entry(cuGraphInstantiateWithParams, cudaGraphInstantiateWithParams, _ptsz)]
fn instantiate_with(
    process: &Rc<Process>,
    out: Out<Handle>,
    graph: Handle,
    parameters: Out<Instantiation>,
) -> Result {
    let given = parameters.get()?;
    let result = instantiate(process, out, graph, given.flags);
    let failed = result.is_err().into();
    parameters.set(Instantiation { error_node: Handle::NULL, failed, ..given }).and(result)
}

#[entry(cuGraphExecDestroy, cudaGraphExecDestroy)]
fn destroy(process: &Process, executable: Handle) -> Result {
    require(process.handles.remove::<ExecutableObject>(executable).is_ok())
}

#[entry(cuGraphExecGetFlags, cudaGraphExecGetFlags)]
fn flags(executable: &ExecutableObject, out: Out<u64>) -> Result {
    out.set(executable.flags)
}

#[entry(cuGraphLaunch, cudaGraphLaunch, _ptsz)]
async fn launch(process: &Process, object: &ExecutableObject, stream: Handle) -> Result {
    let (context, stream) = process.stream(stream).await?;
    object.executable.launch(&context, &stream).await
}

/// Uploading only makes a first launch quicker, and here it is as quick as the others.
#[entry(cuGraphUpload, cudaGraphUpload, _ptsz)]
async fn upload(process: &Process, _: &ExecutableObject, stream: Handle) -> Result {
    process.stream(stream).await?.0.call().await
}

/// Gives an executable a graph's parameters, and `tell` how that went.
fn take_parameters(object: &ExecutableObject, graph: &Open, tell: impl Fn(u32, Handle)) -> Result {
    let outcome = object.executable.update(graph.core());
    match outcome {
        Ok(()) => tell(CU_GRAPH_EXEC_UPDATE_SUCCESS, Handle::NULL),
        Err(Mismatch::Topology) => tell(CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, Handle::NULL),
        Err(Mismatch::Kind(id)) => {
            tell(CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, graph.handle_of(id))
        }
    }
    outcome.map_err(|_| Code::GraphExecUpdateFailure.into())
}

#[entry(cuGraphExecUpdate_v2, cudaGraphExecUpdate)]
fn update(object: &ExecutableObject, graph: &Open, out: Out<Update>) -> Result {
    let tell = |result, node| out.set_if_wanted(Update { result, node, from_node: Handle::NULL });
    take_parameters(object, graph, tell)
}

/// CUDA 11's form.
#[entry(cuGraphExecUpdate)]
fn update_old(it: &ExecutableObject, graph: &Open, node: Out<Handle>, result: Out<u32>) -> Result {
    take_parameters(it, graph, |number, culprit| {
        node.set_if_wanted(culprit);
        result.set_if_wanted(number);
    })
}

#[entry(cuGraphNodeSetEnabled, cudaGraphNodeSetEnabled)]
fn enable(object: &ExecutableObject, node: &NodeObject, enabled: u32) -> Result {
    object.executable.set_enabled(node.id, enabled != 0)
}

#[entry(cuGraphNodeGetEnabled, cudaGraphNodeGetEnabled)]
fn is_enabled(object: &ExecutableObject, node: &NodeObject, out: Out<u32>) -> Result {
    out.set(object.executable.is_enabled(node.id)?.into())
}
