//! Tells loops that work from loops that wait, so that waiting costs the host little.

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use super::Draft;
use crate::ir::{AtomicOp, BasicBlock, Instr, LoopKind, Op, Value};

/// Sets `latch` and `waits` on the blocks made from `drafts`, which are [arranged](super::arrange).
pub fn classify_loops(drafts: &[Draft], blocks: &mut [BasicBlock]) {
    // Outer loops end later, so inner ones have the last word on their blocks.
    for (last, draft) in drafts.iter().enumerate().rev() {
        let Some(&first) = draft.successors.iter().find(|&&next| next as usize <= last) else {
            continue;
        };
        let range = first as usize..=last;
        let kind = Loop { drafts, range: range.clone() }.kind(&blocks[first as usize]);
        blocks[last].latch = Some(kind);
        for block in &mut blocks[range] {
            block.waits = kind == LoopKind::Waiting;
        }
    }
}

struct Loop<'a> {
    drafts: &'a [Draft],
    range: RangeInclusive<usize>,
}

impl Loop<'_> {
    fn blocks(&self) -> impl DoubleEndedIterator<Item = &Draft> {
        self.drafts[self.range.clone()].iter()
    }

    fn code(&self) -> impl DoubleEndedIterator<Item = &Instr> {
        self.blocks().flat_map(|block| &block.code)
    }

    fn leaves(&self, block: &Draft) -> bool {
        block.successors.iter().any(|&next| !self.range.contains(&(next as usize)))
    }

    fn kind(&self, header: &BasicBlock) -> LoopKind {
        if !self.blocks().any(|block| self.leaves(block) || block.successors.is_empty()) {
            return LoopKind::Waiting;
        }
        if !self.code().any(Instr::polls) {
            return LoopKind::Working;
        }
        let branches = self.code().filter(|instr| matches!(instr.op, Op::Branch | Op::Table));
        if !self.inputs_of(branches).iter().any(|instr| instr.polls()) {
            return LoopKind::Working;
        }
        let exits = self.blocks().filter(|block| self.leaves(block)).filter_map(|b| b.code.last());
        let carried = |instr: &&Instr| instr.destinations.iter().any(|&reg| header.needs(reg));
        let counts = self.inputs_of(exits).iter().any(|instr| carried(instr) && !observes(instr));
        if counts || self.code().any(achieves_something) {
            LoopKind::Polling
        } else {
            LoopKind::Waiting
        }
    }

    /// The instructions of the loop whose results `users` depend on.
    fn inputs_of<'a>(&'a self, users: impl Iterator<Item = &'a Instr>) -> Vec<&'a Instr> {
        let mut needed: FxHashSet<u32> =
            users.flat_map(Instr::reads).map(|reg| reg.index).collect();
        loop {
            let (before, mut inputs) = (needed.len(), Vec::new());
            for instr in self.code().rev() {
                if instr.destinations.iter().any(|reg| needed.contains(&reg.index)) {
                    needed.extend(instr.reads().map(|reg| reg.index));
                    inputs.push(instr);
                }
            }
            if needed.len() == before {
                return inputs;
            }
        }
    }
}

/// Whether it only looks, or tries a lock.
fn observes(instr: &Instr) -> bool {
    match instr.op {
        Op::Atomic(AtomicOp::Cas | AtomicOp::Exch, _) => instr.polls(),
        Op::Atomic(AtomicOp::Add | AtomicOp::Or, _) => instr.sources[1].value == Value::Constant(0),
        _ => instr.polls(),
    }
}

fn achieves_something(instr: &Instr) -> bool {
    matches!(instr.op, Op::Store(_) | Op::Atomic(..) | Op::Call(_) | Op::Builtin(_))
        && !observes(instr)
}
