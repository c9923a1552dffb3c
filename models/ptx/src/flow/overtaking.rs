//! Keeps a warp from getting further ahead of the others than it could on a GPU.
//!
//! Real warps leave a barrier together, so all have read shared memory long before a load from
//! global memory returns to any of them. Programs rely on that without knowing: they overwrite what
//! was read, with no barrier between. Here warps take turns, so before such a store a warp gives way.

use smallvec::smallvec;

use super::Draft;
use crate::ir::{Instr, Op, Space};

/// What a warp may have done since the last barrier, in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    /// It has passed none, or has given way since.
    Unconcerned,
    Released,
    ReadShared,
    WaitedForGlobal,
}

impl Progress {
    /// The progress after an instruction, and whether the warp should give way before it.
    fn after(self, instr: &Instr) -> (Self, bool) {
        let is_global = |space| matches!(space, Space::Global | Space::Generic);
        match (self, instr.op) {
            (_, Op::Barrier(_)) => (Self::Released, false),
            (Self::Released, Op::Load(place)) if place.space == Space::Shared => {
                (Self::ReadShared, false)
            }
            (Self::ReadShared, Op::Load(place)) if is_global(place.space) => {
                (Self::WaitedForGlobal, false)
            }
            (Self::WaitedForGlobal, Op::Store(place)) if place.space == Space::Shared => {
                (Self::Unconcerned, true)
            }
            _ => (self, false),
        }
    }
}

/// Ends a block with [`Op::GiveWay`] before each store that could overtake another warp's load.
pub fn prevent_overtaking(blocks: &mut Vec<Draft>) {
    for (index, mut progress) in progress_at_entries(blocks).into_iter().enumerate() {
        let mut overtakes = |instr: &Instr| {
            let gives_way;
            (progress, gives_way) = progress.after(instr);
            gives_way
        };
        let Some(at) = blocks[index].code.iter().position(&mut overtakes) else { continue };
        // Giving way each time round such a loop would be slow, and once would be no use.
        if loops_without_barrier(blocks, index) {
            continue;
        }
        let (next, block) = (blocks.len() as u32, &mut blocks[index]);
        let code = block.code.split_off(at);
        block.code.push(Instr { op: Op::GiveWay, sources: smallvec![], ..code[0].clone() });
        let successors = std::mem::replace(&mut block.successors, smallvec![next]);
        blocks.push(Draft { code, successors });
    }
}

/// The furthest progress with which each block can start.
fn progress_at_entries(blocks: &[Draft]) -> Vec<Progress> {
    let mut entries = vec![Progress::Unconcerned; blocks.len()];
    let mut pending: Vec<usize> = (0..blocks.len()).rev().collect();
    while let Some(index) = pending.pop() {
        let exit =
            blocks[index].code.iter().fold(entries[index], |so_far, instr| so_far.after(instr).0);
        for next in blocks[index].successors.iter().map(|&next| next as usize) {
            if exit > entries[next] {
                entries[next] = exit;
                pending.push(next);
            }
        }
    }
    entries
}

fn loops_without_barrier(blocks: &[Draft], start: usize) -> bool {
    let (mut reached, mut pending) = (vec![false; blocks.len()], vec![start]);
    while let Some(index) = pending.pop() {
        let Draft { code, successors } = &blocks[index];
        if !code.last().is_some_and(|last| matches!(last.op, Op::Barrier(_))) {
            let nexts = successors.iter().map(|&next| next as usize);
            pending.extend(nexts.filter(|&next| !std::mem::replace(&mut reached[next], true)));
        }
    }
    reached[start]
}
