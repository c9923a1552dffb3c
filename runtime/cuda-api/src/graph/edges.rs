//! A graph's edges. Each call has a form with edge data, which took the plain name in CUDA 13.

use egpusim_cuda::{Code, Result};
use egpusim_ffi::{Handle, In, Out, entry};

use super::{Node, Open};
use crate::groups::{List, Listing};

/// `cudaGraphEdgeData`. The default is zeros.
pub type EdgeData = [u8; 8];

/// Refuses all but default edges. The others need a GPU that can start a kernel early.
pub fn check_edges(data: In<'_, EdgeData>, count: usize) -> Result {
    if !data.is_null() && data.array(count)?.iter().any(|edge| *edge != EdgeData::default()) {
        return Err(Code::NotSupported.refusal("a graph's edges can only be of the default kind"));
    }
    Ok(())
}

/// Says that each edge that has been listed is of the default kind.
fn give_edge_data(data: Out<EdgeData>, count: Out<usize>) -> Result {
    if data.is_null() { Ok(()) } else { data.set_all(vec![[0; _]; count.get()?]) }
}

#[entry(cuGraphAddDependencies(true), cudaGraphAddDependencies_cuda12(true); data = In::NULL)]
#[entry(cuGraphRemoveDependencies(false), cudaGraphRemoveDependencies_cuda12(false);
    data = In::NULL)]
#[entry(cuGraphAddDependencies_v2(true), cuGraphRemoveDependencies_v2(false))]
#[entry(cudaGraphAddDependencies_v2(true), cudaGraphRemoveDependencies_v2(false))]
#[entry(cudaGraphAddDependencies(true), cudaGraphRemoveDependencies(false))]
fn edit(graph: &Open, adds: bool, ends: [In<Handle>; 2], data: In<EdgeData>, len: usize) -> Result {
    check_edges(data, len)?;
    let [from, to] = ends.map(|first| graph.ids(List { first, len }));
    from?.into_iter().zip(to?).try_for_each(|(from, to)| graph.core().set_edge(from, to, adds))
}

#[entry(cuGraphGetEdges_v2, cudaGraphGetEdges_v2, cudaGraphGetEdges)]
#[entry(cuGraphGetEdges, cudaGraphGetEdges_cuda12; data = Out::NULL)]
fn edges(graph: &Open, ends: [Out<Handle>; 2], data: Out<EdgeData>, count: Out<usize>) -> Result {
    let (sources, targets): (Vec<_>, Vec<_>) = graph.core().edges().into_iter().unzip();
    crate::require(ends[0].is_null() == ends[1].is_null())?;
    let capacity = count.get()?;
    graph.list(&sources, Listing { handles: ends[0], count })?;
    count.set(capacity)?;
    graph.list(&targets, Listing { handles: ends[1], count })?;
    give_edge_data(data, count)
}

#[entry(cuGraphNodeGetDependencies, cudaGraphNodeGetDependencies_cuda12;
    are_later = false, data = Out::NULL)]
#[entry(cuGraphNodeGetDependencies_v2, cudaGraphNodeGetDependencies_v2,
    cudaGraphNodeGetDependencies; are_later = false)]
#[entry(cuGraphNodeGetDependentNodes, cudaGraphNodeGetDependentNodes_cuda12;
    are_later = true, data = Out::NULL)]
#[entry(cuGraphNodeGetDependentNodes_v2, cudaGraphNodeGetDependentNodes_v2,
    cudaGraphNodeGetDependentNodes; are_later = true)]
fn neighbours(
    node: &Node,
    are_later: bool,
    handles: Out<Handle>,
    data: Out<EdgeData>,
    count: Out<usize>,
) -> Result {
    let edges = node.graph.core().edges().into_iter();
    let edges = edges.map(|(from, to)| if are_later { (from, to) } else { (to, from) });
    let far_ends = Vec::from_iter(edges.filter(|&(near, _)| near == node.id).map(|(_, far)| far));
    node.graph.list(&far_ends, Listing { handles, count })?;
    give_edge_data(data, count)
}
