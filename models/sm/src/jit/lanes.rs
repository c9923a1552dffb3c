//! Where all 32 lanes of a warp are sure to run together, and where some may have to wait.

use std::collections::BTreeSet;

use super::shapes::Shapes;
use crate::ir::{Kernel, Op};

#[derive(Debug)]
pub struct Lanes {
    /// For each basic block, whether its code takes every lane to be running.
    pub is_whole: Vec<bool>,
    /// Whether such a block can come after it.
    pub leads_to_whole: Vec<bool>,
    /// The blocks at which lanes can wait, in order. Each has a word for them in its function's window.
    pub stops: Vec<u32>,
}

impl Lanes {
    pub fn new(kernel: &Kernel, shapes: &Shapes, has_whole_warps: bool) -> Self {
        let body = kernel.body().blocks.clone();
        let exits = |block: u32| {
            let traps = kernel
                .instructions(&kernel.blocks[block as usize])
                .iter()
                .any(|it| it.op == Op::Trap);
            kernel.transfer(block).op == Op::Exit && !traps
        };
        let calls_exit = (0..body.start).any(exits);
        // Some lanes may be gone for good. Those that wait while others reach a barrier go on first.
        let mut is_depleted = vec![!has_whole_warps; kernel.blocks.len()];
        let mut pending = Vec::new();
        for block in body.clone() {
            let (waiting, next) =
                (&shapes.waiting[block as usize], &kernel.blocks[block as usize].successors);
            let loses_lanes = match kernel.transfer(block).op {
                Op::Exit => exits(block),
                Op::Call(_) => calls_exit,
                Op::Barrier(_) => !waiting.is_empty(),
                _ => false,
            };
            pending.extend(waiting.iter().chain(next).filter(|_| loses_lanes));
        }
        while let Some(&block) = pending.pop() {
            if !std::mem::replace(&mut is_depleted[block as usize], true) {
                pending.extend(&kernel.blocks[block as usize].successors);
            }
        }
        let is_whole = Vec::from_iter((0..kernel.blocks.len()).map(|block| {
            body.contains(&(block as u32))
                && shapes.waiting[block].is_empty()
                && !is_depleted[block]
        }));
        let mut leads_to_whole = is_whole.clone();
        let mut spread = |&(index, block): &(usize, &crate::ir::BasicBlock)| {
            block.successors.iter().any(|&next| leads_to_whole[next as usize])
                && !std::mem::replace(&mut leads_to_whole[index], true)
        };
        while kernel.blocks.iter().enumerate().rev().filter(&mut spread).count() > 0 {}

        let mut stops: BTreeSet<u32> = shapes.waiting.iter().flatten().copied().collect();
        for (index, block) in kernel.blocks.iter().enumerate() {
            if matches!(kernel.transfer(index as u32).op, Op::Call(_) | Op::Table) {
                stops.extend(&block.successors);
            }
        }
        Self { is_whole, leads_to_whole, stops: stops.into_iter().collect() }
    }

    /// Those among some blocks.
    pub fn stops_in(&self, blocks: std::ops::Range<u32>) -> &[u32] {
        let [start, end] =
            [blocks.start, blocks.end].map(|at| self.stops.partition_point(|&stop| stop < at));
        &self.stops[start..end]
    }
}
