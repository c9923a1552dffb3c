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
use egpusim_ffi::{Address, Handle, Lookup, Object, Out, Process, entry};

use crate::groups::{List, Listing};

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
struct Open {
    process: Rc<Process>,
    handle: Handle,
    object: Rc<GraphObject>,
}

/// A node, and the graph that it is in.
struct Node {
    graph: Rc<Open>,
    id: NodeId,
    object: Rc<NodeObject>,
}

impl Lookup for Open {
    type Error = egpusim_cuda::Error;

    fn look_up(process: &Rc<Process>, handle: Handle) -> Result<Rc<Self>> {
        Ok(Self { process: process.clone(), handle, object: object(process, handle)? }.into())
    }
}

impl Lookup for Node {
    type Error = egpusim_cuda::Error;

    fn look_up(process: &Rc<Process>, handle: Handle) -> Result<Rc<Self>> {
        let object = object::<NodeObject>(process, handle)?;
        Ok(Self { graph: Open::look_up(process, object.graph)?, id: object.id, object }.into())
    }
}

impl Node {
    fn step(&self) -> Result<Step> {
        self.graph.core().step(self.id)
    }

    fn set_step(&self, step: Step) -> Result {
        self.graph.core().set_step(self.id, step)
    }
}

impl Object for NodeObject {
    const UNKNOWN: Code = Code::InvalidValue;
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

impl Open {
    fn core(&self) -> &Graph {
        &self.object.graph
    }

    fn handle_of(&self, id: NodeId) -> Handle {
        let node = NodeObject { graph: self.handle, id, lent_arguments: RefCell::default() };
        let mut nodes = self.object.nodes.borrow_mut();
        *nodes.entry(id).or_insert_with(|| self.process.handles.insert(node))
    }

    /// Reads an array of this graph's nodes.
    fn ids(&self, nodes: List<Handle>) -> Result<Vec<NodeId>> {
        let id = |handle| {
            let node = NodeObject::of(&self.process, handle)?;
            require(node.graph == self.handle).map(|()| node.id)
        };
        nodes.read()?.into_iter().map(id).collect()
    }

    /// Adds a node, and gives the caller its handle.
    fn add(&self, out: Out<Handle>, step: Step, after: &[NodeId]) -> Result {
        out.required()?.set(self.handle_of(self.core().add(step, after)?))
    }

    /// Gives the caller the number of `ids`, or as many as its array holds and then nulls.
    fn list(&self, ids: &[NodeId], Listing { handles: out, count }: Listing) -> Result {
        if out.is_null() {
            return count.set(ids.len());
        }
        let handles = ids.iter().map(|&id| self.handle_of(id));
        let capacity = count.get()?;
        out.set_all(handles.chain(std::iter::repeat(Handle::NULL)).take(capacity))?;
        count.set(ids.len().min(capacity))
    }
}

#[entry(cuGraphCreate, cudaGraphCreate)]
fn create(process: &Process, out: Out<Handle>, flags: u32) -> Result {
    require(flags == 0)?;
    out.required()?.set(new_handle(process, Graph::default(), None))
}

#[entry(cuGraphDestroy, cudaGraphDestroy)]
fn destroy(process: &Process, graph: Handle) -> Result {
    for node in object::<GraphObject>(process, graph)?.nodes.take().into_values() {
        process.handles.remove::<NodeObject>(node)?;
    }
    process.handles.remove::<GraphObject>(graph).map(drop)
}

#[entry(cuGraphClone, cudaGraphClone)]
fn duplicate(process: &Process, out: Out<Handle>, graph: &Open) -> Result {
    let original = graph.core();
    original.check_has_no_memory()?;
    out.required()?.set(new_handle(process, original.duplicate(), Some(original.clone())))
}

#[entry(cuGraphNodeFindInClone, cudaGraphNodeFindInClone)]
fn find_in_clone(out: Out<Handle>, node: &Node, clone: &Open) -> Result {
    require(clone.object.original.as_ref() == Some(node.graph.core()))?;
    clone.core().step(node.id)?;
    out.set(clone.handle_of(node.id))
}

#[entry(cuGraphGetNodes, cudaGraphGetNodes)]
fn all_nodes(graph: &Open, to: Listing) -> Result {
    graph.list(&graph.core().nodes(), to)
}

#[entry(cuGraphGetRootNodes, cudaGraphGetRootNodes)]
fn roots(graph: &Open, to: Listing) -> Result {
    let mut roots = std::collections::BTreeSet::from_iter(graph.core().nodes());
    for (_, later) in graph.core().edges() {
        roots.remove(&later);
    }
    graph.list(&Vec::from_iter(roots), to)
}

#[entry(cuGraphNodeGetType, cudaGraphNodeGetType)]
fn kind(node: &Node, out: Out<u32>) -> Result {
    out.set(node.step()?.kind() as u32)
}

#[entry(cuGraphDestroyNode, cudaGraphDestroyNode)]
fn destroy_node(process: &Process, Node { graph, id, .. }: &Node) -> Result {
    graph.core().remove(*id)?;
    let handle = graph.object.nodes.borrow_mut().remove(id);
    process.handles.remove::<NodeObject>(handle.unwrap_or_default()).map(drop)
}
