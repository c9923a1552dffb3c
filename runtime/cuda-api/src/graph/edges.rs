//! A graph's edges. Each call has a form with edge data, which took the plain name in CUDA 13.

use egpusim_cuda::{Code, NodeId, Result};
use egpusim_ffi::{Handle, In, Out, Process, entry};

use super::Open;

/// `cudaGraphEdgeData`. The default is zeros.
pub type EdgeData = [u8; 8];

/// Refuses all but default edges. The others need a GPU that can start a kernel early.
pub fn check_edges(data: In<'_, EdgeData>, count: usize) -> Result<()> {
    if !data.is_null() && data.array(count)?.iter().any(|edge| *edge != EdgeData::default()) {
        return Err(Code::NotSupported.refusal("a graph's edges can only be of the default kind"));
    }
    Ok(())
}

/// Exports the form with edge data of `$plain`, which takes the leading arguments and a count.
macro_rules! with_edge_data {
    ($plain:ident($($name:ident: $kind:ty),*); $names:tt) => {
        const _: () = {
            #[entry $names]
            async fn export(
                process: &Process,
                $($name: $kind,)*
                data: Out<EdgeData>,
                count: Out<usize>,
            ) -> Result<()> {
                $plain(process, $($name,)* count).await?;
                if data.is_null() { Ok(()) } else { data.set_all(vec![[0; _]; count.get()?]) }
            }
        };
    };
}

/// Exports a call that adds or removes edges, without edge data and with.
macro_rules! edit_edges {
    ($present:literal; $plain:tt; $with_data:tt) => {
        const _: () = {
            #[entry $plain]
            async fn plain(
                process: &Process,
                graph: Handle,
                from: In<Handle>,
                to: In<Handle>,
                count: usize,
            ) -> Result<()> {
                let graph = Open::graph(process, graph)?;
                let mut edges = graph.ids(from, count)?.into_iter().zip(graph.ids(to, count)?);
                edges.try_for_each(|(from, to)| graph.core().set_edge(from, to, $present))
            }

            #[entry $with_data]
            async fn with_data(
                process: &Process,
                graph: Handle,
                from: In<Handle>,
                to: In<Handle>,
                data: In<EdgeData>,
                count: usize,
            ) -> Result<()> {
                check_edges(data, count)?;
                plain(process, graph, from, to, count).await
            }
        };
    };
}

edit_edges!(true;
    (cuGraphAddDependencies, cudaGraphAddDependencies_cuda12);
    (cuGraphAddDependencies_v2, cudaGraphAddDependencies_v2, cudaGraphAddDependencies)
);

edit_edges!(false;
    (cuGraphRemoveDependencies, cudaGraphRemoveDependencies_cuda12);
    (cuGraphRemoveDependencies_v2, cudaGraphRemoveDependencies_v2, cudaGraphRemoveDependencies)
);

#[entry(cuGraphGetEdges, cudaGraphGetEdges_cuda12)]
async fn edges(
    process: &Process,
    graph: Handle,
    from: Out<Handle>,
    to: Out<Handle>,
    count: Out<usize>,
) -> Result<()> {
    let graph = Open::graph(process, graph)?;
    let (sources, targets): (Vec<_>, Vec<_>) = graph.core().edges().into_iter().unzip();
    crate::require(from.is_null() == to.is_null())?;
    let capacity = count.get()?;
    graph.list(&sources, from, count)?;
    count.set(capacity)?;
    graph.list(&targets, to, count)
}

with_edge_data!(edges(graph: Handle, from: Out<Handle>, to: Out<Handle>);
    (cuGraphGetEdges_v2, cudaGraphGetEdges_v2, cudaGraphGetEdges)
);

/// Lists the far ends of the edges whose near end is `node`.
fn neighbours(
    process: &Process,
    (node, out, count): (Handle, Out<Handle>, Out<usize>),
    near_and_far: fn((NodeId, NodeId)) -> (NodeId, NodeId),
) -> Result<()> {
    let (graph, id) = Open::node(process, node)?;
    let edges = graph.core().edges().into_iter().map(near_and_far);
    graph.list(
        &Vec::from_iter(edges.filter(|&(near, _)| near == id).map(|(_, far)| far)),
        out,
        count,
    )
}

#[entry(cuGraphNodeGetDependencies, cudaGraphNodeGetDependencies_cuda12)]
async fn earlier(
    process: &Process,
    node: Handle,
    out: Out<Handle>,
    count: Out<usize>,
) -> Result<()> {
    neighbours(process, (node, out, count), |(from, to)| (to, from))
}

with_edge_data!(earlier(node: Handle, out: Out<Handle>);
    (cuGraphNodeGetDependencies_v2, cudaGraphNodeGetDependencies_v2, cudaGraphNodeGetDependencies)
);

#[entry(cuGraphNodeGetDependentNodes, cudaGraphNodeGetDependentNodes_cuda12)]
async fn later(process: &Process, node: Handle, out: Out<Handle>, count: Out<usize>) -> Result<()> {
    neighbours(process, (node, out, count), |edge| edge)
}

with_edge_data!(later(node: Handle, out: Out<Handle>);
    (cuGraphNodeGetDependentNodes_v2, cudaGraphNodeGetDependentNodes_v2, cudaGraphNodeGetDependentNodes)
);
