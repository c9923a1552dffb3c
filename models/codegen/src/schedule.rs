//! Puts a graph's nodes in order: its guards, then its passes, then its effects.
//!
//! Scalars, constants and loads wait until something needs them, which keeps them out of registers.

use crate::node::{Node, Op};
use crate::{Area, Bank, Int, Target, Value};

pub struct Schedule {
    pub order: Vec<Value>,
    /// For each load, the place in `order` of the first store that may change what it read.
    pub stale_from: Vec<u32>,
}

struct Scheduler<'a> {
    nodes: &'a [Node],
    target: Target,
    is_placed: Vec<bool>,
    /// Those that are used, and that no store has made stale yet.
    loads: Vec<usize>,
    schedule: Schedule,
}

pub fn schedule(nodes: &[Node], target: Target) -> Schedule {
    let (mut is_live, mut is_checked) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    for (index, node) in nodes.iter().enumerate().rev() {
        is_live[index] |= node.op.has_effect();
        is_checked[index] |= matches!(node.op, Op::Guard(..));
        for arg in &node.args {
            is_live[arg.0 as usize] |= is_live[index];
            is_checked[arg.0 as usize] |= is_checked[index];
        }
    }
    let live = || (0..nodes.len()).filter(|&index| is_live[index]);
    let reads = |&index: &usize| {
        matches!(nodes[index].op, Op::Load(..) | Op::Gather { .. } | Op::Pieces { .. })
    };
    let mut scheduler = Scheduler {
        nodes,
        target,
        is_placed: vec![false; nodes.len()],
        loads: live().filter(reads).collect(),
        schedule: Schedule { order: Vec::new(), stale_from: vec![u32::MAX; nodes.len()] },
    };
    let stage = |index: usize, node: &Node| match node.op {
        Op::Guard(..) | Op::Prefetch(_) => Some(0),
        // A chain of these is best kept up with, or it would hold on to all its operands.
        Op::Scalar(Int::Or, _) if is_checked[index] => Some(0),
        Op::Store(_, _, Area::Registers) | Op::MaskBits => Some(1 + u32::from(node.pass)),
        op if op.has_effect() => Some(u32::MAX),
        Op::Load(..) | Op::Literal(_) | Op::Splat(_) | Op::MaskOf => None,
        _ => (node.bank != Some(Bank::Scalar)).then_some(1 + u32::from(node.pass)),
    };
    let mut roots =
        Vec::from_iter(live().filter_map(|index| Some((stage(index, &nodes[index])?, index))));
    roots.sort_unstable();
    for (_, root) in roots {
        scheduler.place(root);
    }
    scheduler.schedule
}

impl Scheduler<'_> {
    /// Appends a node, after all that it needs. Chains can be long, so it does not recurse on them.
    fn place(&mut self, root: usize) {
        let mut pending = vec![root];
        while let Some(&index) = pending.last() {
            let args = self.nodes[index].args.iter().map(|arg| arg.0 as usize);
            if self.is_placed[index] {
                pending.pop();
            } else if let Some(arg) = { args }.find(|&arg| !self.is_placed[arg]) {
                pending.push(arg);
            } else {
                self.read_before(index);
                self.is_placed[index] = true;
                self.schedule.order.push(Value(index as u32));
            }
        }
    }

    /// Places the loads whose memory a node may change.
    fn read_before(&mut self, writer: usize) {
        let (nodes, lanes) = (self.nodes, self.target.lanes());
        let writer = &nodes[writer];
        if !matches!(writer.op, Op::Store(..) | Op::Call(_) | Op::Run(_)) {
            return;
        }
        let is_changed = |load: &mut usize| match (nodes[*load].op, writer.op) {
            (Op::Load(read, from, Area::Private | Area::Registers), Op::Store(written, to, _)) => {
                nodes[*load].args[0] == writer.args[0]
                    && from < to + written.bytes(lanes)
                    && to < from + read.bytes(lanes)
            }
            (Op::Load(_, _, Area::Private | Area::Registers), _) => false,
            (_, op) => !matches!(op, Op::Store(_, _, Area::Registers)),
        };
        let changed = Vec::from_iter(self.loads.extract_if(.., is_changed));
        for &load in &changed {
            self.place(load);
        }
        for load in changed {
            self.schedule.stale_from[load] = self.schedule.order.len() as u32;
        }
    }
}
