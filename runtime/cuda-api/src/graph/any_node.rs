//! The calls that take a node of any kind, as a `cudaGraphNodeParams` or `CUgraphNodeParams`.

use egpusim_cuda::{Code, NodeKind, Op, Result, Step};
use egpusim_ffi::{Handle, In, Library, Out, Process, Void, entry};

use super::edges::{EdgeData, check_edges};
use super::executable::ExecutableObject;
use super::{Node, NodeObject, Open, memory, nodes};
use crate::Fill;
use crate::groups::List;

/// The parameters start after the kind and three reserved words, and a copy's own start as far in again.
const HEADER_BYTES: u64 = 16;

fn kind_of(parameters: Void) -> Result<NodeKind> {
    let kind = parameters.input().get()?;
    NodeKind::from_repr(kind).ok_or_else(|| {
        Code::NotSupported.refusal(format!("a graph cannot have nodes of the type {kind}"))
    })
}

/// What a node would do. Memory is allocated only as a node is added.
async fn step(process: &Process, parameters: Void<'_>) -> Result<Step> {
    let (body, is_driver) = (parameters.offset(HEADER_BYTES), process.library() == Library::Driver);
    let handle_at = |offset: usize| body.offset(offset as u64).input::<Handle>().get();
    let copy = body.offset(HEADER_BYTES);
    match kind_of(parameters)? {
        NodeKind::Kernel if is_driver => nodes::wider_kernel(process, body.input()).await,
        NodeKind::Kernel => nodes::kernel(process, body.input()).await,
        NodeKind::Copy if is_driver => {
            nodes::driver_copy(process, copy.input(), handle_at(8)?).await
        }
        NodeKind::Copy => nodes::runtime_copy(process, copy.input()).await,
        NodeKind::Fill if is_driver => {
            nodes::fill(process, body.input(), handle_at(size_of::<Fill>())?).await
        }
        NodeKind::Fill => nodes::fill(process, body.input(), Handle::NULL).await,
        NodeKind::Host => nodes::host(process, body.input()).await,
        NodeKind::Graph => nodes::child(process, handle_at(0)?).await,
        NodeKind::Empty => Ok(Step::Op(Op::nothing(), None)),
        NodeKind::Wait => nodes::wait(process, handle_at(0)?).await,
        NodeKind::Record => nodes::record(process, handle_at(0)?).await,
        NodeKind::Allocate | NodeKind::Free => {
            Err(Code::InvalidValue.because("a node's memory cannot be changed"))
        }
    }
}

#[entry(cuGraphAddNode_v2, cudaGraphAddNode_v2, cudaGraphAddNode)]
#[entry(cuGraphAddNode, cudaGraphAddNode_cuda12; data = In::NULL)]
async fn add(
    out: Out<Handle>,
    graph: &Open,
    after: In<Handle>,
    data: In<EdgeData>,
    len: usize,
    parameters: Void,
) -> Result {
    let (after, body) = (graph.ids(List { first: after, len })?, parameters.offset(HEADER_BYTES));
    check_edges(data, len)?;
    let step = match kind_of(parameters)? {
        NodeKind::Allocate => memory::allocate(graph, &after, body.output()).await?,
        NodeKind::Free => memory::free(&graph.process, body.input().get()?)?,
        _ => step(&graph.process, parameters).await?,
    };
    graph.add(out, step, &after)
}

#[entry(cuGraphNodeSetParams, cudaGraphNodeSetParams)]
async fn set(process: &Process, node: &Node, parameters: Void) -> Result {
    node.set_step(step(process, parameters).await?)
}

#[entry(cuGraphExecNodeSetParams, cudaGraphExecNodeSetParams)]
async fn set_in(process: &Process, it: &ExecutableObject, node: &NodeObject, to: Void) -> Result {
    it.executable.set_step(node.id, step(process, to).await?)
}
