//! A thread block's sixteen barriers.

use crate::interpreter::{Cursor, Wait};
use crate::ir::{BarrierOp, LANES, Op, lanes_of};

#[derive(Clone, Copy, Debug, Default)]
pub struct Barrier {
    /// How many warps have arrived, and a bit for each of those that waits.
    pub warps: u32,
    pub waiting: u32,
    /// The warps that complete it, or 0 for all that have not exited.
    pub expected: u32,
    /// Threads' votes.
    pub ayes: u32,
    pub noes: u32,
}

impl Barrier {
    /// The number of the barrier that all a warp's lanes are at, and what their arrival adds to it.
    pub fn arrival(cursor: &mut Cursor) -> (usize, Self) {
        let (code, mut ayes) = (&cursor.setup.kernel.code, 0);
        for group in cursor.warp.groups.clone() {
            cursor.focus(group.frame);
            ayes +=
                (cursor.condition(code[group.pc as usize].sources[2]) & group.mask).count_ones();
        }
        let first = cursor.warp.groups[0];
        cursor.focus(first.frame);
        let (instr, lane) = (&code[first.pc as usize], first.mask.trailing_zeros() as usize);
        let [id, threads] = [0, 1].map(|index| cursor.lanes(instr.sources[index])[lane]);
        let waiting = u32::from(instr.op != Op::Barrier(BarrierOp::Arrive)) << cursor.warp.index;
        let noes = cursor.warp.live_lanes().count_ones() - ayes;
        let expected = (threads as u32).div_ceil(LANES as u32);
        (id as usize, Self { warps: 1, waiting, expected, ayes, noes })
    }

    /// Takes a warp's lanes past it, with its result. Compiled code has done so for its own.
    pub fn pass(self, cursor: &mut Cursor) {
        let kernel = &cursor.setup.kernel;
        if cursor.warp.groups.first().is_none_or(|group| group.wait != Wait::Barrier) {
            return;
        }
        for group in std::mem::take(&mut cursor.warp.groups) {
            cursor.focus(group.frame);
            let instr = &kernel.code[group.pc as usize];
            let result = match instr.op {
                Op::Barrier(BarrierOp::Popc) => Some(self.ayes),
                Op::Barrier(BarrierOp::And) => Some((self.noes == 0).into()),
                Op::Barrier(BarrierOp::Or) => Some((self.ayes != 0).into()),
                _ => None,
            };
            if let Some(result) = result {
                cursor.write_all(instr, group.mask, result.into());
            }
            cursor.send(kernel.blocks[group.block as usize].successors[0], group.mask);
        }
    }
}

#[derive(Debug, Default)]
pub struct Barriers {
    all: [Barrier; 16],
    /// A bit for each barrier at which a warp has arrived.
    pub in_use: u32,
    /// A bit for each warp that waits at one.
    pub waiting: u32,
}

impl Barriers {
    #[inline]
    pub fn reset(&mut self) {
        for id in lanes_of(self.in_use) {
            self.take(id);
        }
    }

    pub fn get(&self, id: usize) -> Barrier {
        self.all[id]
    }

    #[inline]
    pub fn count_in(&mut self, id: usize, arrival: Barrier) {
        let Barrier { warps, waiting, expected, ayes, noes } = &mut self.all[id];
        (*warps, *waiting) = (*warps + arrival.warps, *waiting | arrival.waiting);
        (*expected, *ayes, *noes) = (arrival.expected, *ayes + arrival.ayes, *noes + arrival.noes);
        self.in_use |= 1 << id;
        self.waiting |= arrival.waiting;
    }

    /// Opens one.
    #[inline]
    pub fn take(&mut self, id: usize) -> Barrier {
        self.in_use &= !(1 << id);
        self.waiting &= !self.all[id].waiting;
        std::mem::take(&mut self.all[id])
    }
}
