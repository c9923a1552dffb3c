//! Orders blocks so that "lowest block first" reconverges a warp as early as it can.
//!
//! That takes a topological order in which each loop is contiguous and ends in its only backward
//! jump. Compilers' own layouts are neither.

use smallvec::smallvec;

use super::{Draft, predecessors};
use crate::ir::{Instr, Op};

/// Reorders `blocks`, whose first is the entry, and drops the unreachable ones.
pub fn arrange(mut blocks: Vec<Draft>) -> Vec<Draft> {
    skip_empty_blocks(&mut blocks);
    let order = reverse_postorder(&blocks);
    let mut blocks = renumber(blocks, &order);
    let predecessors = predecessors(&blocks);
    // A block sorts by the headers of the loops around it, outermost first, and then by itself.
    let mut keys = vec![Vec::new(); blocks.len()];
    for header in 0..predecessors.len() {
        let sources: Vec<usize> =
            predecessors[header].iter().copied().filter(|&p| p >= header).collect();
        keys[header].push(header);
        if sources.is_empty() {
            continue;
        }
        let mut pending = sources.clone();
        while let Some(block) = pending.pop() {
            if block > header && keys[block].last() != Some(&header) {
                keys[block].push(header);
                pending.extend(&predecessors[block]);
            }
        }
        add_latch(&mut blocks, header as u32, &sources);
        keys.push([&keys[header][..], &[usize::MAX]].concat());
    }
    let mut order: Vec<usize> = (0..blocks.len()).collect();
    order.sort_by_key(|&block| &keys[block]);
    let mut blocks = renumber(blocks, &order);
    latch_stray_edges(&mut blocks);
    blocks
}

fn jump_to(target: u32, like: &Draft) -> Draft {
    let last = like.code.last().expect("every block ends in a transfer");
    let jump = Instr { op: Op::Jump, destinations: smallvec![], sources: smallvec![], ..*last };
    Draft { code: vec![jump], successors: smallvec![target] }
}

/// Sends the edges from `sources` to `header` through a new block.
fn add_latch(blocks: &mut Vec<Draft>, header: u32, sources: &[usize]) {
    let latch = blocks.len() as u32;
    blocks.push(jump_to(header, &blocks[sources[0]]));
    for &source in sources {
        for successor in blocks[source].successors.iter_mut().filter(|s| **s == header) {
            *successor = latch;
        }
    }
}

/// A loop with several entries can leave backward edges that are not plain jumps.
fn latch_stray_edges(blocks: &mut Vec<Draft>) {
    for index in 0..blocks.len() {
        if blocks[index].code.last().is_some_and(|last| last.op != Op::Jump) {
            for target in blocks[index].successors.clone() {
                if target as usize <= index && blocks[index].successors.contains(&target) {
                    add_latch(blocks, target, &[index]);
                }
            }
        }
    }
}

fn skip_empty_blocks(blocks: &mut [Draft]) {
    let forward: Vec<Option<u32>> = (blocks.iter())
        .map(|block| {
            matches!(&block.code[..], [only] if only.op == Op::Jump).then(|| block.successors[0])
        })
        .collect();
    for successor in blocks.iter_mut().flat_map(|block| &mut block.successors) {
        // A few steps only, since empty blocks can form a cycle.
        for _ in 0..4 {
            *successor = forward[*successor as usize].unwrap_or(*successor);
        }
    }
}

fn reverse_postorder(blocks: &[Draft]) -> Vec<usize> {
    let mut seen = vec![false; blocks.len()];
    let (mut order, mut stack) = (Vec::new(), vec![(0, 0)]);
    seen[0] = true;
    while let Some((block, visited)) = stack.pop() {
        let Some(&next) = blocks[block].successors.get(visited) else {
            order.push(block);
            continue;
        };
        stack.push((block, visited + 1));
        if !std::mem::replace(&mut seen[next as usize], true) {
            stack.push((next as usize, 0));
        }
    }
    order.reverse();
    order
}

fn renumber(mut blocks: Vec<Draft>, order: &[usize]) -> Vec<Draft> {
    let mut numbers = vec![0; blocks.len()];
    for (number, &block) in order.iter().enumerate() {
        numbers[block] = number as u32;
    }
    let take = |&block: &usize| {
        let Draft { code, successors } = std::mem::take(&mut blocks[block]);
        Draft { code, successors: successors.iter().map(|&old| numbers[old as usize]).collect() }
    };
    order.iter().map(take).collect()
}
