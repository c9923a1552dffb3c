//! Graphs, under the names of both APIs: their handles, and calls on a whole graph.
//!
//! Conditional and semaphore nodes, and edges of other kinds than the default, are refused.

mod any_node;
mod capture;
mod dot;
mod edges;
mod executable;
mod memory;
mod nodes;
mod read_back;
mod user_objects;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use egpusim_cuda::{Code, Graph, NodeId, Result, Step, require};
use egpusim_ffi::{Address, Handle, In, Out, Process, entry};

/// What a graph's handle stands for.
struct GraphObject {
    graph: Graph,
    /// The graph that it is a clone of.
    original: Option<Graph>,
    /// The nodes that the program has been given handles to.
    nodes: RefCell<BTreeMap<NodeId, Handle>>,
    /// An array that the program has been given a pointer to.
    lent_nodes: RefCell<Vec<Handle>>,
}

/// What a node's handle stands for.
struct NodeObject {
    graph: Handle,
    id: NodeId,
    /// A kernel's arguments and the pointers to them, which the program has been shown.
    lent_arguments: RefCell<(Vec<u8>, Vec<Address>)>,
}

/// A graph's object, and what is needed to give out handles to its nodes.
struct Open<'a> {
    process: &'a Process,
    handle: Handle,
    object: Rc<GraphObject>,
}

/// The graph calls answer a bad handle with this code.
fn object<T: 'static>(process: &Process, handle: Handle) -> Result<Rc<T>> {
    process.handles.get(handle).map_err(|_| Code::InvalidValue.into())
}

fn new_handle(process: &Process, graph: Graph, original: Option<Graph>) -> Handle {
    let (nodes, lent_nodes) = Default::default();
    process.handles.insert(GraphObject { graph, original, nodes, lent_nodes })
}

fn handle_of(process: &Process, graph: &Graph) -> Handle {
    let known = process.handles.find(|object: &GraphObject| object.graph == *graph);
    known.unwrap_or_else(|| new_handle(process, graph.clone(), None))
}

impl<'a> Open<'a> {
    fn graph(process: &'a Process, handle: Handle) -> Result<Self> {
        Ok(Self { process, handle, object: object(process, handle)? })
    }

    /// The graph that a node is in, and the node.
    fn node(process: &'a Process, node: Handle) -> Result<(Self, NodeId)> {
        let node = object::<NodeObject>(process, node)?;
        Ok((Self::graph(process, node.graph)?, node.id))
    }

    fn core(&self) -> &Graph {
        &self.object.graph
    }

    fn handle_of(&self, id: NodeId) -> Handle {
        let node = NodeObject { graph: self.handle, id, lent_arguments: RefCell::default() };
        *self
            .object
            .nodes
            .borrow_mut()
            .entry(id)
            .or_insert_with(|| self.process.handles.insert(node))
    }

    /// Reads an array of this graph's nodes.
    fn ids(&self, nodes: In<Handle>, count: usize) -> Result<Vec<NodeId>> {
        let id = |handle| {
            let node = object::<NodeObject>(self.process, handle)?;
            require(node.graph == self.handle).map(|()| node.id)
        };
        nodes.array(count)?.into_iter().map(id).collect()
    }

    /// Adds a node, and gives the caller its handle.
    fn add(&self, out: Out<Handle>, step: Step, after: &[NodeId]) -> Result<()> {
        out.required()?.set(self.handle_of(self.core().add(step, after)?))
    }

    /// Gives the caller the number of `ids`, or as many as its array holds and then nulls.
    fn list(&self, ids: &[NodeId], out: Out<Handle>, count: Out<usize>) -> Result<()> {
        if out.is_null() {
            return count.set(ids.len());
        }
        let handles = ids.iter().map(|&id| self.handle_of(id));
        let capacity = count.get()?;
        out.set_all(handles.chain(std::iter::repeat(Handle::NULL)).take(capacity))?;
        count.set(ids.len().min(capacity))
    }
}

fn step_of(process: &Process, node: Handle) -> Result<Step> {
    let (graph, id) = Open::node(process, node)?;
    graph.core().step(id)
}

#[entry(cuGraphCreate, cudaGraphCreate)]
async fn create(process: &Process, out: Out<Handle>, flags: u32) -> Result<()> {
    require(flags == 0)?;
    out.required()?.set(new_handle(process, Graph::default(), None))
}

#[entry(cuGraphDestroy, cudaGraphDestroy)]
async fn destroy(process: &Process, graph: Handle) -> Result<()> {
    for node in object::<GraphObject>(process, graph)?.nodes.take().into_values() {
        process.handles.remove::<NodeObject>(node)?;
    }
    process.handles.remove::<GraphObject>(graph).map(drop)
}

#[entry(cuGraphClone, cudaGraphClone)]
async fn duplicate(process: &Process, out: Out<Handle>, graph: Handle) -> Result<()> {
    let original = Open::graph(process, graph)?.core().clone();
    original.check_has_no_memory()?;
    out.required()?.set(new_handle(process, original.duplicate(), Some(original)))
}

#[entry(cuGraphNodeFindInClone, cudaGraphNodeFindInClone)]
async fn find_in_clone(
    process: &Process,
    out: Out<Handle>,
    node: Handle,
    clone: Handle,
) -> Result<()> {
    let ((original, id), clone) = (Open::node(process, node)?, Open::graph(process, clone)?);
    require(clone.object.original.as_ref() == Some(original.core()))?;
    clone.core().step(id)?;
    out.set(clone.handle_of(id))
}

#[entry(cuGraphGetNodes, cudaGraphGetNodes)]
async fn all_nodes(
    process: &Process,
    graph: Handle,
    out: Out<Handle>,
    count: Out<usize>,
) -> Result<()> {
    let graph = Open::graph(process, graph)?;
    graph.list(&graph.core().nodes(), out, count)
}

#[entry(cuGraphGetRootNodes, cudaGraphGetRootNodes)]
async fn roots(
    process: &Process,
    graph: Handle,
    out: Out<Handle>,
    count: Out<usize>,
) -> Result<()> {
    let graph = Open::graph(process, graph)?;
    let mut roots = std::collections::BTreeSet::from_iter(graph.core().nodes());
    for (_, to) in graph.core().edges() {
        roots.remove(&to);
    }
    graph.list(&Vec::from_iter(roots), out, count)
}

#[entry(cuGraphNodeGetType, cudaGraphNodeGetType)]
async fn kind(process: &Process, node: Handle, out: Out<u32>) -> Result<()> {
    out.set(step_of(process, node)?.kind() as u32)
}

#[entry(cuGraphDestroyNode, cudaGraphDestroyNode)]
async fn destroy_node(process: &Process, node: Handle) -> Result<()> {
    let (graph, id) = Open::node(process, node)?;
    graph.core().remove(id)?;
    graph.object.nodes.borrow_mut().remove(&id);
    process.handles.remove::<NodeObject>(node).map(drop)
}
