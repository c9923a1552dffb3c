//! Graphs that are ready to run: making, updating and launching them.

use std::rc::Rc;

use super::memory::follow_launch;
use crate::op::Action;
use crate::{Code, Context, Graph, NodeId, NodeKind, Op, Result, Step, Stream};

/// Why one graph cannot take another's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The nodes or the edges differ.
    Topology,
    /// This node of the other graph is of another kind.
    Kind(NodeId),
}

/// A copy of a graph that has been found to have no cycle. Only its parameters can change.
#[derive(Clone)]
pub struct Executable {
    graph: Graph,
    order: Rc<[NodeId]>,
    /// Whether a launch first frees what the last one left allocated.
    pub frees_leftovers: bool,
}

impl Graph {
    /// A copy that can be launched.
    pub fn instantiate(&self) -> Result<Executable> {
        if self.0.borrow().instance.as_ref().is_some_and(|it| it.strong_count() > 0) {
            self.check_has_no_memory()?;
        }
        let graph = self.duplicate();
        let order: Rc<[_]> = graph.order()?.into();
        // This finds a cycle in a child graph.
        graph.steps(&order)?;
        self.0.borrow_mut().instance = Some(Rc::downgrade(&order));
        Ok(Executable { graph, order, frees_leftovers: false })
    }
}

impl Executable {
    /// Gives a node other parameters, for later launches.
    pub fn set_step(&self, id: NodeId, step: Step) -> Result {
        self.graph.set_step(id, step)
    }

    /// A disabled node is passed over.
    pub fn set_enabled(&self, id: NodeId, enabled: bool) -> Result {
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
        own.kept.clone_from(&new.kept);
        for (own, new) in own.by_id.values_mut().zip(new.by_id.values()) {
            own.step = new.step.clone();
        }
        Ok(())
    }

    /// Queues a graph's work, for the price of one call.
    pub async fn launch(&self, context: &Context, stream: &Stream) -> Result {
        context.call().await?;
        context.captures().check_none_in(Some(stream))?;
        let steps = self.graph.steps(&self.order)?;
        follow_launch(&steps, self.frees_leftovers)?;
        for step in steps {
            match step {
                Step::Op(op, owner) => {
                    drop(context.queue(stream, route(context, op.bare().clone(), owner)?).await?)
                }
                Step::Record(event) => event.queue_record(context, stream).await?,
                Step::Wait(event) => event.queue_wait(context, stream).await?,
                Step::Graph(_) | Step::Allocate(_) | Step::Free(_) => {}
            }
        }
        Ok(())
    }
}

/// Hands a node's work to its own context, if that is another.
fn route(context: &Context, op: Op, owner: Option<u64>) -> Result<Op> {
    let Some(id) = owner.filter(|&id| id != context.id()) else { return Ok(op) };
    let owner = context.runtime().contexts().into_iter().find(|context| context.id() == id);
    Ok(Op(Action::Relay(vec![(owner.ok_or(Code::ContextIsDestroyed)?.downgrade(), op)])))
}
