//! The calls that take a node of any kind, as a `cudaGraphNodeParams` or `CUgraphNodeParams`.

use crate::{Fill, has_cuda_12_form};
use egpusim_cuda::{Code, NodeKind, Result, Step};
use egpusim_ffi::{Address, Handle, In, Library, Out, Process, entry};

use super::edges::EdgeData;
use super::executable::ExecutableObject;
use super::{NodeObject, Open, memory, nodes, object};

/// The parameters start after the kind and three reserved words, and a copy's own start as far in again.
const HEADER_BYTES: u64 = 16;

fn kind_of(parameters: Address) -> Result<NodeKind> {
    let kind = parameters.input().get()?;
    NodeKind::from_repr(kind).ok_or_else(|| {
        Code::NotSupported.refusal(format!("a graph cannot have nodes of the type {kind}"))
    })
}

/// What a node would do. Memory is allocated only as a node is added.
async fn step(process: &Process, parameters: Address) -> Result<Step> {
    let (body, is_driver) = (parameters + HEADER_BYTES, process.library() == Library::Driver);
    let handle_at = |offset: usize| (body + offset as u64).input::<Handle>().get();
    let copy = body + HEADER_BYTES;
    match kind_of(parameters)? {
        NodeKind::Kernel if is_driver => nodes::wider_kernel(process, body.input()).await,
        NodeKind::Kernel => nodes::kernel(process, body.input()).await,
        NodeKind::Copy if is_driver => {
            nodes::driver_copy(process, copy.input(), handle_at(8)?).await
        }
        NodeKind::Copy => nodes::runtime_copy(process, copy.input()).await,
        NodeKind::Fill if is_driver => {
            nodes::fill_in(process, body.input(), handle_at(size_of::<Fill>())?).await
        }
        NodeKind::Fill => nodes::fill(process, body.input()).await,
        NodeKind::Host => nodes::host(process, body.input()).await,
        NodeKind::Graph => nodes::child(process, handle_at(0)?).await,
        NodeKind::Empty => nodes::empty(process).await,
        NodeKind::Wait => nodes::wait(process, handle_at(0)?).await,
        NodeKind::Record => nodes::record(process, handle_at(0)?).await,
        NodeKind::Allocate | NodeKind::Free => {
            Err(Code::InvalidValue.because("a node's memory cannot be changed"))
        }
    }
}

#[entry(cuGraphAddNode_v2, cudaGraphAddNode_v2)]
async fn add(
    process: &Process,
    out: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    _data: In<EdgeData>,
    count: usize,
    parameters: Address,
) -> Result<()> {
    let (graph, body) = (Open::graph(process, graph)?, parameters + HEADER_BYTES);
    let after = graph.ids(after, count)?;
    let step = match kind_of(parameters)? {
        NodeKind::Allocate => memory::allocate(&graph, &after, body.output()).await?,
        NodeKind::Free => memory::free(process, body.input().get()?)?,
        _ => step(process, parameters).await?,
    };
    graph.add(out, step, &after)
}

/// Before CUDA 13 there was no edge data, so the later arguments came one place sooner.
#[entry(cuGraphAddNode, cudaGraphAddNode)]
async fn add_in_either_form(
    process: &Process,
    out: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    fourth: Address,
    fifth: Address,
    sixth: Address,
) -> Result<()> {
    let is_old = has_cuda_12_form(process);
    let (count, parameters) = if is_old { (fourth, fifth) } else { (fifth, sixth) };
    add(process, out, graph, after, Address::default().input(), count.value() as usize, parameters)
        .await
}

#[entry(cuGraphNodeSetParams, cudaGraphNodeSetParams)]
async fn set(process: &Process, node: Handle, parameters: Address) -> Result<()> {
    let (graph, id) = Open::node(process, node)?;
    graph.core().set_step(id, step(process, parameters).await?)
}

#[entry(cuGraphExecNodeSetParams, cudaGraphExecNodeSetParams)]
async fn set_in_executable(
    process: &Process,
    executable: Handle,
    node: Handle,
    parameters: Address,
) -> Result<()> {
    let (step, id) = (step(process, parameters).await?, object::<NodeObject>(process, node)?.id);
    object::<ExecutableObject>(process, executable)?.executable.set_step(id, step)
}
