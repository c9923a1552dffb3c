//! Analyses of one function's control flow: block order, liveness, registers' places and the kinds
//! of its loops.

mod liveness;
mod loops;
mod order;
mod overtaking;
mod storage;

use smallvec::SmallVec;

pub use liveness::{live_in, peak_words};
pub use loops::classify_loops;
pub use order::arrange;
pub use overtaking::prevent_overtaking;
pub use storage::place_registers;

use crate::ir::Instr;

/// A basic block under construction. Successors count within its function.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub code: Vec<Instr>,
    pub successors: SmallVec<[u32; 2]>,
}

fn predecessors(blocks: &[Draft]) -> Vec<Vec<usize>> {
    let mut predecessors = vec![Vec::new(); blocks.len()];
    for (index, block) in blocks.iter().enumerate() {
        for &successor in &block.successors {
            predecessors[successor as usize].push(index);
        }
    }
    predecessors
}
