//! Graphs: stream work with dependencies, to be launched again and again.
//!
//! A launch queues the nodes on one stream, in an order that their dependencies allow. So branches
//! give the right results, but do not overlap in time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use egpusim_driver::gpu::Command;

use crate::op::Action;
use crate::{Code, Context, Event, Op, Result, Stream};

/// Names a node within its graph, and within that graph's copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(u32);

/// What a node does.
#[derive(Clone)]
pub enum Step {
    /// Work, and the id of the context whose addresses it uses.
    Op(Op, Option<u64>),
    Record(Event),
    Wait(Event),
    Graph(Graph),
}

/// `cudaGraphNodeType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    Kernel = 0,
    Copy = 1,
    Fill = 2,
    Host = 3,
    Graph = 4,
    Empty = 5,
    Wait = 6,
    Record = 7,
}

/// Why one graph cannot take another's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The nodes or the edges differ.
    Topology,
    /// This node of the other graph is of another kind.
    Kind(NodeId),
}

/// A graph that can still be changed. Clones share it.
#[derive(Clone, Default)]
pub struct Graph(Rc<RefCell<Nodes>>);

#[derive(Clone, Default)]
struct Nodes {
    by_id: BTreeMap<NodeId, Node>,
    made: u32,
}

#[derive(Clone)]
struct Node {
    step: Step,
    dependencies: BTreeSet<NodeId>,
    is_enabled: bool,
}

/// A copy of a graph that has been found to have no cycle. Only its parameters can change.
#[derive(Clone)]
pub struct Executable {
    graph: Graph,
    order: Rc<[NodeId]>,
}

impl Step {
    /// What sort of node it makes.
    pub fn kind(&self) -> NodeKind {
        match self {
            Self::Op(Op(action), _) => kind_of(action),
            Self::Record(_) => NodeKind::Record,
            Self::Wait(_) => NodeKind::Wait,
            Self::Graph(_) => NodeKind::Graph,
        }
    }

    /// A node owns its child graph, so no graph can come to hold itself.
    fn owned(self) -> Self {
        match self {
            Self::Graph(child) => Self::Graph(child.duplicate()),
            other => other,
        }
    }
}

fn kind_of(action: &Action) -> NodeKind {
    match action {
        Action::Kernel(_) | Action::Command(Command::Burn { .. } | Command::Routine(_)) => {
            NodeKind::Kernel
        }
        Action::Command(Command::Fill { .. }) | Action::HostFill { .. } => NodeKind::Fill,
        Action::Command(Command::Copy { .. }) | Action::Transfer(_) => NodeKind::Copy,
        Action::Relay(_) | Action::HostCopy { .. } => NodeKind::Copy,
        Action::HostFunction(_) => NodeKind::Host,
        Action::Sequence(ops) => ops.first().map_or(NodeKind::Empty, |Op(first)| kind_of(first)),
        _ => NodeKind::Empty,
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Graph {
    /// Adds a node that comes after `dependencies`.
    pub fn add(&self, step: Step, dependencies: &[NodeId]) -> Result<NodeId> {
        let (step, set) = (step.owned(), BTreeSet::from_iter(dependencies.iter().copied()));
        let mut nodes = self.0.borrow_mut();
        if set.len() < dependencies.len() || !set.iter().all(|id| nodes.by_id.contains_key(id)) {
            return Err(Code::InvalidValue.because("a dependency is repeated, or not in the graph"));
        }
        nodes.made += 1;
        let id = NodeId(nodes.made);
        nodes.by_id.insert(id, Node { step, dependencies: set, is_enabled: true });
        Ok(id)
    }

    /// Removes a node and its edges.
    pub fn remove(&self, id: NodeId) -> Result<()> {
        let mut nodes = self.0.borrow_mut();
        nodes.by_id.remove(&id).ok_or(Code::InvalidValue)?;
        nodes.by_id.values_mut().for_each(|node| _ = node.dependencies.remove(&id));
        Ok(())
    }

    /// Adds an edge that is not there, or removes one that is.
    pub fn set_edge(&self, from: NodeId, to: NodeId, present: bool) -> Result<()> {
        self.step(from)?;
        self.change(to, |node| match present {
            true => from != to && node.dependencies.insert(from),
            false => node.dependencies.remove(&from),
        })
    }

    /// Every node, oldest first.
    pub fn nodes(&self) -> Vec<NodeId> {
        self.0.borrow().by_id.keys().copied().collect()
    }

    /// Every edge, from the earlier node to the later.
    pub fn edges(&self) -> Vec<(NodeId, NodeId)> {
        let nodes = self.0.borrow();
        let into = |(&to, node): (&NodeId, &Node)| {
            node.dependencies.iter().map(|&from| (from, to)).collect::<Vec<_>>()
        };
        nodes.by_id.iter().flat_map(into).collect()
    }

    /// What a node does.
    pub fn step(&self, id: NodeId) -> Result<Step> {
        let step = self.0.borrow().by_id.get(&id).map(|node| node.step.clone());
        step.ok_or_else(|| Code::InvalidValue.because("the node is not in the graph"))
    }

    /// Gives a node other parameters. Its kind cannot change.
    pub fn set_step(&self, id: NodeId, step: Step) -> Result<()> {
        let step = step.owned();
        self.change(id, |node| {
            let is_alike = node.step.kind() == step.kind();
            if is_alike {
                node.step = step;
            }
            is_alike
        })
    }

    /// A copy that shares nothing but events with this one.
    pub fn duplicate(&self) -> Self {
        let mut nodes = self.0.borrow().clone();
        nodes.by_id.values_mut().for_each(|node| node.step = node.step.clone().owned());
        Self(Rc::new(RefCell::new(nodes)))
    }

    /// A copy that can be launched.
    pub fn instantiate(&self) -> Result<Executable> {
        let graph = self.duplicate();
        let order = graph.order()?;
        // This finds a cycle in a child graph.
        graph.steps(&order)?;
        Ok(Executable { graph, order: order.into() })
    }

    fn change(&self, id: NodeId, edit: impl FnOnce(&mut Node) -> bool) -> Result<()> {
        match self.0.borrow_mut().by_id.get_mut(&id).map(edit) {
            Some(true) => Ok(()),
            _ => Err(Code::InvalidValue.because("the graph cannot be changed in that way")),
        }
    }

    /// The nodes with each after its dependencies, and otherwise the oldest first.
    fn order(&self) -> Result<Vec<NodeId>> {
        let mut unmet: BTreeMap<_, usize> = self.nodes().into_iter().map(|id| (id, 0)).collect();
        let mut later: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (from, to) in self.edges() {
            *unmet.entry(to).or_default() += 1;
            later.entry(from).or_default().push(to);
        }
        let mut ready: BTreeSet<_> = unmet.iter().filter(|it| *it.1 == 0).map(|it| *it.0).collect();
        let mut order = Vec::new();
        while let Some(id) = ready.pop_first() {
            order.push(id);
            for next in later.remove(&id).unwrap_or_default() {
                let count = unmet.entry(next).or_default();
                *count -= 1;
                ready.extend((*count == 0).then_some(next));
            }
        }
        let has_all = order.len() == unmet.len();
        has_all.then_some(order).ok_or_else(|| Code::InvalidValue.because("the graph has a cycle"))
    }

    /// What the enabled nodes do, with child graphs opened up.
    fn steps(&self, order: &[NodeId]) -> Result<Vec<Step>> {
        let (nodes, mut steps) = (self.0.borrow(), Vec::new());
        for node in order.iter().filter_map(|id| nodes.by_id.get(id)).filter(|node| node.is_enabled)
        {
            match &node.step {
                Step::Graph(child) => steps.extend(child.steps(&child.order()?)?),
                step => steps.push(step.clone()),
            }
        }
        Ok(steps)
    }

    /// The edges, with nodes named by their age, which is how two graphs' nodes are paired.
    fn topology(&self) -> (usize, Vec<[Option<usize>; 2]>) {
        let nodes = self.nodes();
        let rank = |id| nodes.binary_search(&id).ok();
        (nodes.len(), self.edges().into_iter().map(|(from, to)| [rank(from), rank(to)]).collect())
    }
}

impl Executable {
    /// Gives a node other parameters, for later launches.
    pub fn set_step(&self, id: NodeId, step: Step) -> Result<()> {
        self.graph.set_step(id, step)
    }

    /// A disabled node is passed over.
    pub fn set_enabled(&self, id: NodeId, enabled: bool) -> Result<()> {
        self.graph.change(id, |node| {
            let can =
                matches!(node.step.kind(), NodeKind::Kernel | NodeKind::Copy | NodeKind::Fill);
            node.is_enabled = enabled || !can;
            can
        })
    }

    /// Whether a node is enabled.
    pub fn is_enabled(&self, id: NodeId) -> Result<bool> {
        let enabled = self.graph.0.borrow().by_id.get(&id).map(|node| node.is_enabled);
        enabled.ok_or_else(|| Code::InvalidValue.into())
    }

    /// Takes every node's parameters from a graph of the same shape, or changes nothing.
    pub fn update(&self, from: &Graph) -> std::result::Result<(), Mismatch> {
        if self.graph.topology() != from.topology() {
            return Err(Mismatch::Topology);
        }
        let from = from.duplicate();
        let (mut own, new) = (self.graph.0.borrow_mut(), from.0.borrow());
        let mut pairs = own.by_id.values().zip(&new.by_id);
        if let Some((_, (&id, _))) =
            pairs.find(|(own, (_, new))| own.step.kind() != new.step.kind())
        {
            return Err(Mismatch::Kind(id));
        }
        for (own, new) in own.by_id.values_mut().zip(new.by_id.values()) {
            own.step = new.step.clone();
        }
        Ok(())
    }
}

impl Context {
    /// A node for work that this context has described.
    pub fn step(&self, op: Op) -> Step {
        Step::Op(op, Some(self.id()))
    }

    /// Hands a node's work to its own context, if that is another.
    fn route(&self, op: Op, owner: Option<u64>) -> Result<Op> {
        let Some(id) = owner.filter(|&id| id != self.id()) else { return Ok(op) };
        let owner = self.runtime().contexts().into_iter().find(|context| context.id() == id);
        Ok(Op(Action::Relay(vec![(owner.ok_or(Code::ContextIsDestroyed)?.downgrade(), op)])))
    }

    /// Queues a graph's work, for the price of one call.
    pub async fn launch_graph(&self, stream: &Stream, executable: &Executable) -> Result<()> {
        self.call().await?;
        self.check_not_capturing(Some(stream))?;
        for step in executable.graph.steps(&executable.order)? {
            match step {
                Step::Op(op, owner) => drop(self.queue(stream, self.route(op, owner)?).await?),
                Step::Record(event) => self.queue_record(stream, &event).await?,
                Step::Wait(event) => self.queue_wait(stream, &event).await?,
                Step::Graph(_) => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty() -> Step {
        Step::Op(Op::nothing(), None)
    }

    #[test]
    fn a_late_edge_reorders_the_nodes_and_a_cycle_is_refused() {
        let graph = Graph::default();
        let [a, b] = [(); 2].map(|()| graph.add(empty(), &[]).unwrap());
        let c = graph.add(empty(), &[a]).unwrap();
        graph.set_edge(b, a, true).unwrap();
        assert_eq!(graph.order().unwrap(), [b, a, c]);
        graph.set_edge(c, b, true).unwrap();
        assert_eq!(graph.instantiate().err().unwrap().code, Code::InvalidValue);
    }

    #[test]
    fn an_update_needs_the_same_edges_and_kinds() {
        let chain = |last: Step, linked: bool| {
            let graph = Graph::default();
            let first = graph.add(empty(), &[]).unwrap();
            let last = graph.add(last, &[first][..linked.into()]).unwrap();
            (graph, last)
        };
        let host = |token| Step::Op(Op::host_function(token), None);
        let executable = chain(host(1), true).0.instantiate().unwrap();
        assert_eq!(executable.update(&chain(host(2), true).0), Ok(()));
        assert_eq!(executable.update(&chain(host(2), false).0), Err(Mismatch::Topology));
        let (other, last) = chain(empty(), true);
        assert_eq!(executable.update(&other), Err(Mismatch::Kind(last)));
    }
}
