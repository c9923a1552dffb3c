//! Compiled `bar.warp.sync`, and shuffles whose pattern is a constant, for a full warp.

use cranelift_codegen::ir::types::I32X4;
use smallvec::{SmallVec, smallvec};

use super::emitter::{CHUNK, CHUNKS, Emitter, Input, Vector};
use super::shapes::Shapes;
use crate::interpreter::shuffle;
use crate::ir::{Collective, Instr, LANES, Op, Ty};

/// The lane that each lane reads, if that is in range.
fn pattern(instr: &Instr, shapes: &Shapes) -> Option<[Option<usize>; LANES]> {
    let Op::Collective(Collective::Shuffle(mode)) = instr.op else { return None };
    let (lane, control) = (shapes.constant(instr.sources[1])?, shapes.constant(instr.sources[2])?);
    Some(std::array::from_fn(|own| shuffle(mode, own, lane, control)))
}

pub fn is_compiled(instr: &Instr, shapes: &Shapes) -> bool {
    let plain = instr.specials().next().is_none();
    plain && (instr.op == Op::Collective(Collective::Sync) || pattern(instr, shapes).is_some())
}

impl Emitter<'_> {
    /// Checks that all lanes are running, and reads every chunk of a shuffle's source.
    pub fn begin_collective(&mut self, instr: &Instr, source: &Input) -> Vec<Vector> {
        self.guard(self.bnot(self.mask()));
        let read = |chunk| {
            self.chunk = chunk;
            self.vector(source, Ty::U32, false)
        };
        (0..if instr.destinations.is_empty() { 0 } else { CHUNKS }).map(read).collect()
    }

    pub fn collective_chunk(&mut self, instr: &Instr, source: &[Vector]) -> SmallVec<[Vector; 4]> {
        let Some(pattern) = pattern(instr, &self.plan.shapes) else { return SmallVec::new() };
        let first = self.chunk * CHUNK;
        let from: [usize; CHUNK] =
            std::array::from_fn(|lane| pattern[first + lane].unwrap_or(first + lane));
        let mut chunks = from.map(|lane| lane / CHUNK).to_vec();
        chunks.sort_unstable();
        chunks.dedup();
        let (mut result, mut places) = (source[chunks[0]][0], from.map(|lane| lane % CHUNK));
        for &chunk in &chunks[usize::from(chunks.len() > 1)..] {
            let order = std::array::from_fn(|lane| {
                places[lane]
                    + if from[lane] / CHUNK == chunk && chunks.len() > 1 { CHUNK } else { 0 }
            });
            if order != [0, 1, 2, 3] {
                result = self.permute(result, source[chunk][0], order);
            }
            let is_placed = |lane: usize| from[lane] / CHUNK <= chunk;
            places = std::array::from_fn(|lane| if is_placed(lane) { lane } else { places[lane] });
        }
        let in_range = self.lanes_constant(I32X4, |lane| {
            u64::from(pattern[first + lane].is_some()).wrapping_neg()
        });
        smallvec![smallvec![result], smallvec![in_range]]
    }
}
