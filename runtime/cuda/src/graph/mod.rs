//! Graphs: stream work with dependencies, to be launched again and again.
//!
//! A launch queues the nodes on one stream, in an order that their dependencies allow. So branches
//! give the right results, but do not overlap in time.

mod executable;
mod memory;

use std::any::Any;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};

use egpusim_driver::gpu::Command;

pub use self::executable::{Executable, Mismatch};
pub use self::memory::{GraphHeap, GraphMemory};
use crate::op::Action;
use crate::{Code, Event, Op, Result};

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
    Allocate(GraphMemory),
    Free(GraphMemory),
}

/// `cudaGraphNodeType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub enum NodeKind {
    Kernel = 0,
    Copy = 1,
    Fill = 2,
    Host = 3,
    Graph = 4,
    Empty = 5,
    Wait = 6,
    Record = 7,
    Allocate = 10,
    Free = 11,
}

/// A graph that can still be changed. Clones share it.
#[derive(Clone, Default)]
pub struct Graph(Rc<RefCell<Nodes>>);

#[derive(Clone, Default)]
struct Nodes {
    by_id: BTreeMap<NodeId, Node>,
    made: u32,
    /// The caller's objects that it keeps alive, with how many references it has to each.
    kept: Vec<(Rc<dyn Any>, i64)>,
    /// Lives as long as its latest executable.
    instance: Option<Weak<[NodeId]>>,
}

#[derive(Clone)]
struct Node {
    step: Step,
    dependencies: BTreeSet<NodeId>,
    is_enabled: bool,
}

impl Step {
    /// What sort of node it makes.
    pub fn kind(&self) -> NodeKind {
        match self {
            Self::Op(Op(action), _) => kind_of(action),
            Self::Record(_) => NodeKind::Record,
            Self::Wait(_) => NodeKind::Wait,
            Self::Graph(_) => NodeKind::Graph,
            Self::Allocate(_) => NodeKind::Allocate,
            Self::Free(_) => NodeKind::Free,
        }
    }

    /// The memory that it allocates (true) or frees (false).
    pub(crate) fn memory(&self) -> Option<(&GraphMemory, bool)> {
        match self {
            Self::Allocate(memory) => Some((memory, true)),
            Self::Free(memory) => Some((memory, false)),
            _ => None,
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
        match &step {
            Step::Graph(child) => child.check_has_no_memory()?,
            Step::Free(memory)
                if self.last_frees().any(|it| it.1.address() == memory.address()) =>
            {
                return Err(Code::InvalidValue.because("the graph frees that memory already"));
            }
            _ => {}
        }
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
    pub fn remove(&self, id: NodeId) -> Result {
        self.check_has_no_memory()?;
        let mut nodes = self.0.borrow_mut();
        nodes.by_id.remove(&id).ok_or(Code::InvalidValue)?;
        for node in nodes.by_id.values_mut() {
            node.dependencies.remove(&id);
        }
        Ok(())
    }

    /// Adds an edge that is not there, or removes one that is.
    pub fn set_edge(&self, from: NodeId, to: NodeId, present: bool) -> Result {
        self.step(from)?;
        self.change(to, |node| {
            if present {
                from != to && node.dependencies.insert(from)
            } else {
                node.dependencies.remove(&from)
            }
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
    pub fn set_step(&self, id: NodeId, step: Step) -> Result {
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
        for node in nodes.by_id.values_mut() {
            node.step = node.step.clone().owned();
        }
        Self(Rc::new(RefCell::new(nodes)))
    }

    /// Refuses what would let two graphs own one allocation, or leave it with none.
    pub fn check_has_no_memory(&self) -> Result {
        if self.0.borrow().by_id.values().any(|node| node.step.memory().is_some()) {
            return Err(Code::NotSupported.because(
                "a graph that allocates or frees memory cannot be cloned, nested, cut or \
                 instantiated twice",
            ));
        }
        Ok(())
    }

    /// Takes references to `object`, or gives some up. Copies and launches have their own.
    pub fn keep(&self, object: Rc<dyn Any>, references: i64) -> Result {
        let kept = &mut self.0.borrow_mut().kept;
        let had = kept.iter().find(|it| Rc::ptr_eq(&it.0, &object)).map_or(0, |it| it.1);
        if had + references < 0 {
            return Err(Code::InvalidValue.because("the graph has not that many references"));
        }
        kept.retain(|it| !Rc::ptr_eq(&it.0, &object));
        kept.extend((had + references > 0).then_some((object, had + references)));
        Ok(())
    }

    /// Its own memory that is free again by the time that `dependencies` have run.
    pub(crate) fn freed_before(&self, dependencies: &[NodeId]) -> Vec<GraphMemory> {
        let nodes = self.0.borrow();
        let (mut earlier, mut unseen) = (BTreeSet::new(), dependencies.to_vec());
        let mut own = BTreeSet::new();
        while let Some(id) = unseen.pop() {
            if let Some(node) = nodes.by_id.get(&id).filter(|_| earlier.insert(id)) {
                own.extend(node.step.memory().filter(|it| it.1).map(|it| it.0.address()));
                unseen.extend(&node.dependencies);
            }
        }
        let frees =
            self.last_frees().filter(|it| earlier.contains(&it.0) && own.contains(&it.1.address()));
        frees.map(|(_, memory)| memory).collect()
    }

    /// The nodes that free memory which no later node allocates again.
    fn last_frees(&self) -> impl Iterator<Item = (NodeId, GraphMemory)> {
        let mut frees = BTreeMap::new();
        for (&id, node) in &self.0.borrow().by_id {
            if let Some((memory, allocates)) = node.step.memory() {
                frees.insert(memory.address(), (!allocates).then(|| (id, memory.clone())));
            }
        }
        frees.into_values().flatten()
    }

    fn change(&self, id: NodeId, edit: impl FnOnce(&mut Node) -> bool) -> Result {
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
        let holds = nodes.kept.iter().map(|it| Step::Op(Op(Action::Hold(it.0.clone())), None));
        steps.extend(holds);
        Ok(steps)
    }

    /// The edges, with nodes named by their age, which is how two graphs' nodes are paired.
    fn topology(&self) -> (usize, Vec<[Option<usize>; 2]>) {
        let nodes = self.nodes();
        let rank = |id| nodes.binary_search(&id).ok();
        (nodes.len(), self.edges().into_iter().map(|(from, to)| [rank(from), rank(to)]).collect())
    }
}
