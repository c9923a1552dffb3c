//! A graph's edges. Each call has a form with edge data, which took the plain name in CUDA 13.

use egpusim_cuda::{NodeId, Result};
use egpusim_ffi::{Address, Handle, In, Out, Process, entry, runtime_major};

use super::Open;

/// `cudaGraphEdgeData`. Every edge here is the default, which is zeros and the strongest kind.
pub type EdgeData = u64;

/// Exports a call that lists things, in its three forms. `$plain` takes the leading arguments, and
/// the count last.
macro_rules! with_edge_data {
    ($plain:ident($($name:ident: $kind:ty),*); $new:tt; $either:tt) => {
        const _: () = {
            #[entry $new]
            async fn new(
                process: &Process,
                $($name: $kind,)*
                data: Out<EdgeData>,
                count: Out<usize>,
            ) -> Result<()> {
                $plain(process, $($name,)* count).await?;
                if data.is_null() { Ok(()) } else { data.set_all((0..count.get()?).map(|_| 0)) }
            }

            #[entry $either]
            async fn either(
                process: &Process,
                $($name: $kind,)*
                next: Address,
                last: Out<usize>,
            ) -> Result<()> {
                match runtime_major() {
                    ..13 => $plain(process, $($name,)* next.output()).await,
                    _ => new(process, $($name,)* next.output(), last).await,
                }
            }
        };
    };
}

/// Exports a call that adds or removes edges, in its three forms.
macro_rules! edit_edges {
    ($present:literal; $old:tt; $new:tt; $either:tt) => {
        const _: () = {
            #[entry $old]
            async fn old(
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

            #[entry $new]
            async fn new(
                process: &Process,
                graph: Handle,
                from: In<Handle>,
                to: In<Handle>,
                _data: In<EdgeData>,
                count: usize,
            ) -> Result<()> {
                old(process, graph, from, to, count).await
            }

            #[entry $either]
            async fn either(
                process: &Process,
                graph: Handle,
                from: In<Handle>,
                to: In<Handle>,
                next: Address,
                last: usize,
            ) -> Result<()> {
                match runtime_major() {
                    ..13 => old(process, graph, from, to, next.value() as usize).await,
                    _ => new(process, graph, from, to, next.input(), last).await,
                }
            }
        };
    };
}

edit_edges!(true;
    (cuGraphAddDependencies);
    (cuGraphAddDependencies_v2, cudaGraphAddDependencies_v2);
    (cudaGraphAddDependencies)
);

edit_edges!(false;
    (cuGraphRemoveDependencies);
    (cuGraphRemoveDependencies_v2, cudaGraphRemoveDependencies_v2);
    (cudaGraphRemoveDependencies)
);

#[entry(cuGraphGetEdges)]
async fn edges(
    process: &Process,
    graph: Handle,
    from: Out<Handle>,
    to: Out<Handle>,
    count: Out<usize>,
) -> Result<()> {
    let graph = Open::graph(process, graph)?;
    let (sources, targets): (Vec<_>, Vec<_>) = graph.core().edges().into_iter().unzip();
    crate::cudart::require(from.is_null() == to.is_null())?;
    let capacity = count.get()?;
    graph.list(&sources, from, count)?;
    count.set(capacity)?;
    graph.list(&targets, to, count)
}

with_edge_data!(edges(graph: Handle, from: Out<Handle>, to: Out<Handle>);
    (cuGraphGetEdges_v2, cudaGraphGetEdges_v2);
    (cudaGraphGetEdges)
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

#[entry(cuGraphNodeGetDependencies)]
async fn earlier(
    process: &Process,
    node: Handle,
    out: Out<Handle>,
    count: Out<usize>,
) -> Result<()> {
    neighbours(process, (node, out, count), |(from, to)| (to, from))
}

with_edge_data!(earlier(node: Handle, out: Out<Handle>);
    (cuGraphNodeGetDependencies_v2, cudaGraphNodeGetDependencies_v2);
    (cudaGraphNodeGetDependencies)
);

#[entry(cuGraphNodeGetDependentNodes)]
async fn later(process: &Process, node: Handle, out: Out<Handle>, count: Out<usize>) -> Result<()> {
    neighbours(process, (node, out, count), |edge| edge)
}

with_edge_data!(later(node: Handle, out: Out<Handle>);
    (cuGraphNodeGetDependentNodes_v2, cudaGraphNodeGetDependentNodes_v2);
    (cudaGraphNodeGetDependentNodes)
);
