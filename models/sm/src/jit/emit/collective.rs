//! Shuffles, votes, `ldmatrix` and `movmatrix`.

use egpusim_codegen::Width::W32;
use egpusim_codegen::{Cond, Int, Value};

use super::integer::Alu;
use super::operands::{Emitter, Known, Vectors};
use super::{in_seat, tensor};
use crate::interpreter::shuffle;
use crate::ir::{Class, Collective, Instr, ShuffleMode, Ty, VoteMode};
use crate::jit::shapes::{Affine, Shapes};

pub fn is_compiled(op: Collective, instr: &Instr, shapes: &Shapes) -> bool {
    let is_narrow =
        |source: &crate::ir::Source| source.reg().is_none_or(|reg| reg.class == Class::Narrow);
    let has_words = instr.sources.iter().all(is_narrow)
        && instr.destinations.first().is_some_and(|reg| reg.class == Class::Narrow);
    match op {
        Collective::Sync => true,
        Collective::Vote(_) => {
            instr.destinations.len() == 1 && shapes.of(instr.sources[1]) == Some(Affine::UNIFORM)
        }
        Collective::Shuffle(_) | Collective::Distribute { .. } | Collective::Transpose => has_words,
        Collective::Mma(mma) => tensor::is_compiled(mma, instr),
        Collective::Match { .. } | Collective::Reduce(_) => false,
    }
}

impl Emitter<'_> {
    /// Gives up if a lane that the instruction names is elsewhere.
    pub fn meet(&self, instr: &Instr) {
        let (g, members) = (self.g, instr.sources[instr.sources.len() - 1]);
        if !self.is_whole() {
            let absent = g.int(Int::AndNot, W32, g.load(4, in_seat!(g, live)), self.mask());
            let is_uniform = self.plan.shapes.of(members) == Some(Affine::UNIFORM);
            self.give_up_if(if is_uniform {
                g.int(Int::And, W32, absent, self.base(members, 0, W32))
            } else {
                absent
            });
        }
    }

    /// The words of a source, with zeros in the lanes that do not run.
    pub fn present(&self, instr: &Instr, index: usize) -> Vectors {
        self.each_chunk(|chunk| {
            let words = self.g.splat(W32, self.words(instr.sources[index], chunk));
            self.running(chunk)
                .map_or(words, |running| self.g.select(W32, running, words, self.g.constant(0)))
        })
    }

    pub fn collective(&self, op: Collective, instr: &Instr) {
        self.meet(instr);
        let define = |index: usize, vectors: &[Value]| {
            self.define_lanes(instr.destinations[index], Ty::U32, vectors)
        };
        match op {
            Collective::Shuffle(mode) => self.shuffle(mode, instr),
            Collective::Vote(mode) => self.vote(mode, instr),
            Collective::Transpose => define(0, &self.transpose(&self.present(instr, 0))),
            Collective::Distribute { transpose } => {
                // Each matrix is the rows of eight lanes, one after another, as they lay in memory.
                let columns = [0, 1, 2, 3].map(|index| self.present(instr, index));
                let rows = self.each_chunk(|chunk| {
                    self.interleave(&columns.each_ref().map(|column| column[chunk]))
                });
                let rows = Vec::from_iter(rows.into_iter().flatten());
                for (index, matrix) in
                    rows.chunks(self.chunks()).take(instr.destinations.len()).enumerate()
                {
                    define(index, &if transpose { self.transpose(matrix) } else { matrix.into() });
                }
            }
            _ => {}
        }
    }

    fn vote(&self, mode: VoteMode, instr: &Instr) {
        let (alu, reg) = (Alu { g: self.g, width: W32 }, instr.destinations[0]);
        let members = alu.int(Int::And, self.base(instr.sources[1], 0, W32), self.mask());
        let ayes = alu.int(Int::And, self.bits(instr.sources[0]), members);
        let all = self.g.compare(Cond::Eq, W32, ayes, members);
        let result = match mode {
            VoteMode::Ballot if reg.class == Class::Pred => {
                alu.is(alu.by(Int::And, ayes, 1), Cond::Ne, 0)
            }
            VoteMode::Ballot => {
                return self.define_scalar(reg, Ty::U32, Affine::UNIFORM, [ayes; 2]);
            }
            VoteMode::All => all,
            VoteMode::Any => alu.is(ayes, Cond::Ne, 0),
            VoteMode::Uni => alu.int(Int::Or, all, alu.is(ayes, Cond::Eq, 0)),
        };
        let result = if reg.class == Class::Pred { result } else { alu.by(Int::And, result, 1) };
        self.define_scalar(reg, Ty::U32, Affine::UNIFORM, [result; 2]);
    }

    fn shuffle(&self, mode: ShuffleMode, instr: &Instr) {
        let (g, values, lanes) = (self.g, self.present(instr, 0), self.lanes());
        let constant = |index: usize| self.plan.shapes.usage.constant(instr.sources[index]);
        let (results, in_range) = if let (Some(b), Some(control)) = (constant(1), constant(2)) {
            let from = |lane| shuffle(mode, lane, b, control);
            let pick = |chunk| {
                g.pick(
                    |index| values[index],
                    |lane| from(chunk * lanes + lane).unwrap_or(chunk * lanes + lane),
                )
            };
            let in_range = (0..32).map(|lane| u64::from(from(lane).is_some()) << lane).sum();
            (self.each_chunk(pick), Known::Bits(g.constant(in_range)))
        } else {
            let chunks = self.each_chunk(|chunk| self.shuffle_lanes(mode, instr, chunk));
            let results = self.each_chunk(|chunk| g.permute(&values, chunks[chunk].0));
            (results, Known::Masks(chunks.iter().map(|(_, in_range)| *in_range).collect()))
        };
        self.define_lanes(instr.destinations[0], Ty::U32, &results);
        if let Some(&reg) = instr.destinations.get(1) {
            self.define(reg, in_range, None);
        }
    }

    /// The lane that each of a chunk's reads, and whether the one that it named was in range.
    fn shuffle_lanes(&self, mode: ShuffleMode, instr: &Instr, chunk: usize) -> (Value, Value) {
        let (g, alu) = (self.g, Alu { g: self.g, width: W32 });
        let (lane, control) = (
            g.literal(W32, |lane| (chunk * self.lanes() + lane) as u64),
            self.raw(instr.sources[2], chunk),
        );
        let [b, clamp, segment] =
            [self.raw(instr.sources[1], chunk), control, alu.by(Int::Shr, control, 8)]
                .map(|it| alu.by(Int::And, it, 31));
        let within = |value| {
            alu.int(Int::Or, alu.int(Int::And, lane, segment), alu.int(Int::AndNot, value, segment))
        };
        let from = match mode {
            ShuffleMode::Up => alu.int(Int::Sub, lane, b),
            ShuffleMode::Down => alu.int(Int::Add, lane, b),
            ShuffleMode::Bfly => alu.int(Int::Xor, lane, b),
            ShuffleMode::Idx => within(b),
        };
        let in_range = g.compare(
            if mode == ShuffleMode::Up { Cond::Ge } else { Cond::Le },
            W32,
            from,
            within(clamp),
        );
        (alu.select(in_range, from, lane), in_range)
    }

    /// Of an 8 by 8 matrix of halves, with two neighbours of a row in each lane.
    fn transpose(&self, matrix: &[Value]) -> Vectors {
        let (g, alu) = (self.g, Alu { g: self.g, width: W32 });
        self.each_chunk(|chunk| {
            let column = |lane: usize| (chunk * self.lanes() + lane) / 4;
            let from_row = |next: usize| {
                g.pick(|index| matrix[index], |lane| 4 * (lane % 4 * 2 + next) + column(lane) / 2)
            };
            let down = g.literal(W32, |lane| (column(lane) % 2 * 16) as u64);
            let [low, high] = [0, 1].map(|next| alu.int(Int::Shr, from_row(next), down));
            alu.int(Int::Or, alu.by(Int::And, low, 0xffff), alu.by(Int::Shl, high, 16))
        })
    }
}
