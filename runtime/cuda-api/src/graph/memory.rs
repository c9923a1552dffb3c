//! Nodes that allocate and free memory, and how much of it graphs hold.

use egpusim_cuda::{Code, Context, NodeId, Result, Step, require};
use egpusim_ffi::{Address, Handle, In, Out, Process, c_struct, entry};

use super::{Node, Open};
use crate::groups::List;
use crate::memory::pool::{Access, check_access};
use crate::nvidia::*;
use crate::{PoolProperties, context_on};

/// What graphs hold is all in use, so it is also what they reserve.
const NOW: [u32; 2] = [CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT];
const PEAK: [u32; 2] = [CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH];

/// `cudaMemAllocNodeParams` or `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[c_struct]
pub struct Allocation<'a> {
    pool: PoolProperties,
    peers: In<'a, Access>,
    peer_count: usize,
    bytes: u64,
    address: u64,
}

/// Makes a node's memory, and tells the caller its address.
pub(super) async fn allocate(
    graph: &Open,
    after: &[NodeId],
    parameters: Out<'_, Allocation<'_>>,
) -> Result<Step> {
    let (process, wanted) = (&graph.process, parameters.get()?);
    let context = context_on(process, wanted.pool.device(process)?).await?;
    check_access(process, context.device(), List { first: wanted.peers, len: wanted.peer_count })?;
    let memory = context.graph_heap().allocate(&context, graph.core(), after, wanted.bytes).await?;
    parameters.set(Allocation { address: memory.address().0, ..wanted })?;
    Ok(Step::Allocate(memory))
}

pub fn free(process: &Process, address: Address) -> Result<Step> {
    owner(process, address)?.graph_heap().get(address.on_device()).map(Step::Free)
}

fn owner(process: &Process, address: Address) -> Result<Context> {
    let region = process.runtime().region(address.on_device());
    region.and_then(|region| region.context()).ok_or(Code::InvalidValue.into())
}

#[entry(cuGraphAddMemAllocNode, cudaGraphAddMemAllocNode)]
async fn add(
    out: Out<Handle>,
    graph: &Open,
    after: List<Handle>,
    it: Out<Allocation<'_>>,
) -> Result {
    let after = graph.ids(after)?;
    graph.add(out, allocate(graph, &after, it).await?, &after)
}

#[entry(cuGraphAddMemFreeNode, cudaGraphAddMemFreeNode)]
fn add_free(out: Out<Handle>, graph: &Open, after: List<Handle>, address: Address) -> Result {
    graph.add(out, free(&graph.process, address)?, &graph.ids(after)?)
}

#[entry(cuGraphMemAllocNodeGetParams, cudaGraphMemAllocNodeGetParams)]
fn get_allocation(process: &Process, node: &Node, out: Out<Allocation<'_>>) -> Result {
    let Step::Allocate(memory) = node.step()? else { return Err(Code::InvalidValue.into()) };
    let (address, bytes) = (memory.address().0, memory.bytes());
    let device = owner(process, Address(address))?.device();
    let pool = PoolProperties::on(process.ordinal_of(device));
    out.set(Allocation { pool, peers: In::NULL, peer_count: 0, bytes, address })
}

#[entry(cuGraphMemFreeNodeGetParams, cudaGraphMemFreeNodeGetParams)]
fn get_freed(node: &Node, out: Out<u64>) -> Result {
    let Step::Free(memory) = node.step()? else { return Err(Code::InvalidValue.into()) };
    out.set(memory.address().0)
}

#[entry(cuDeviceGraphMemTrim, cudaDeviceGraphMemTrim)]
async fn trim(process: &Process, device: i32) -> Result {
    let context = context_on(process, process.ordinal(device)?).await?;
    context.graph_heap().trim(&context).await
}

#[entry(cuDeviceGetGraphMemAttribute, cudaDeviceGetGraphMemAttribute)]
async fn get_count(process: &Process, device: i32, which: u32, out: Out<u64>) -> Result {
    let context = context_on(process, process.ordinal(device)?).await?;
    require(NOW.contains(&which) || PEAK.contains(&which))?;
    let heap = context.graph_heap();
    out.set(if NOW.contains(&which) { heap.bytes() } else { heap.peak_bytes() })
}

#[entry(cuDeviceSetGraphMemAttribute, cudaDeviceSetGraphMemAttribute)]
async fn reset_peak(process: &Process, device: i32, which: u32, value: In<u64>) -> Result {
    require(PEAK.contains(&which) && value.get()? == 0)?;
    context_on(process, process.ordinal(device)?).await?.graph_heap().reset_peak();
    Ok(())
}
