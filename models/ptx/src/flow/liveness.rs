//! Which registers hold values that are still needed.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{Draft, predecessors};
use crate::ir::{Class, Reg};

/// The registers live at the start of each block, by ascending index.
pub fn live_in(blocks: &[Draft]) -> Vec<Vec<Reg>> {
    let mut written = FxHashSet::default();
    let mut readers = BTreeMap::<u32, (Reg, Vec<usize>)>::new();
    for (index, block) in blocks.iter().enumerate() {
        for instr in &block.code {
            for reg in instr.reads().filter(|reg| !written.contains(&(index, reg.index))) {
                readers.entry(reg.index).or_insert((reg, Vec::new())).1.push(index);
            }
            written.extend(instr.destinations.iter().map(|reg| (index, reg.index)));
        }
    }
    let predecessors = predecessors(blocks);
    let mut live = vec![Vec::new(); blocks.len()];
    for (reg, mut pending) in readers.into_values() {
        while let Some(block) = pending.pop() {
            if live[block].last() != Some(&reg) {
                live[block].push(reg);
                let passes_through = |&&other: &&usize| !written.contains(&(other, reg.index));
                pending.extend(predecessors[block].iter().filter(passes_through));
            }
        }
    }
    live
}

/// The most 32-bit words that are live at once.
pub fn peak_words(blocks: &[Draft], live_in: &[Vec<Reg>]) -> u32 {
    let words = |reg: Reg| match reg.class {
        Class::Pred => 0,
        Class::Narrow => 1,
        Class::Wide => 2,
    };
    let (mut peak, mut live) = (0, FxHashSet::default());
    for block in blocks {
        live.clear();
        let live_out = block.successors.iter().flat_map(|&next| &live_in[next as usize]);
        let mut now: u32 =
            live_out.filter(|reg| live.insert(reg.index)).map(|&reg| words(reg)).sum();
        for instr in block.code.iter().rev() {
            let ended = instr.destinations.iter().filter(|reg| live.remove(&reg.index));
            now -= ended.map(|&reg| words(reg)).sum::<u32>();
            now += instr.reads().filter(|reg| live.insert(reg.index)).map(words).sum::<u32>();
            peak = peak.max(now);
        }
    }
    peak
}
