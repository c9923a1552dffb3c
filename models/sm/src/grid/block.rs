//! One thread block: its warps, which take turns, and its barriers.

use egpusim_spec::program::Checks;

use super::common_input::Writes;
use super::setup::Setup;
use super::worker::Core;
use crate::HostRequest;
use crate::interpreter::{Cursor, Group, LaneFault, Registers, Row, TurnEnd, Wait, Warp};
use crate::ir::{BarrierOp, LANES, Op, lanes_of};
use crate::jit::Frame;
use crate::memory::sanitizer::SharedShadow;
use crate::memory::tlb::Global;
use crate::timing::{Load, Trace};

/// A block whose warps keep giving way lets other blocks run after this many rounds.
const MAX_YIELDING_ROUNDS: u32 = 32;

/// What the warps of a block share.
#[derive(Debug, Default)]
pub struct Common {
    /// Its place in the grid, counting x fastest.
    pub serial: u64,
    pub index: [u32; 3],
    pub shared: Vec<u8>,
    pub shadow: Option<Box<SharedShadow>>,
    pub requests: Vec<HostRequest>,
    /// Kept while the timing model observes the block.
    pub trace: Option<Box<Trace>>,
    /// It is one of the first two, and a store has cut its first turn short.
    pub is_leading: bool,
    /// Warp instructions since the block started, and those of them in waiting loops.
    pub retired: u64,
    pub retired_waiting: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Barrier {
    warps: u32,
    /// The warps that complete it, or 0 for all that have not exited.
    expected: u32,
    ayes: u32,
    noes: u32,
}

/// How a block's turn ended.
#[derive(Debug, Default)]
pub enum Outcome {
    /// It has more to do by itself.
    #[default]
    Paused,
    /// It may be waiting for another block, another kernel or the host.
    Stalled,
    /// It can do nothing until a read of host memory completes.
    Parked,
    /// It is about to write elements of so many bytes to guarded memory.
    Held(u32),
    Finished,
    Faulted {
        warp: usize,
        pc: u32,
        fault: Box<LaneFault>,
    },
}

impl Outcome {
    pub fn is_parked(&self) -> bool {
        matches!(self, Self::Parked)
    }

    pub fn held(&self) -> Option<u32> {
        if let Self::Held(bytes) = *self { Some(bytes) } else { None }
    }
}

/// How a run of all a block's warps together ended.
#[cfg_attr(not(feature = "jit"), expect(dead_code, reason = "only compiled code runs convoys"))]
pub enum Convoy {
    Finished,
    /// At the end of a round.
    Paused,
    /// Part of the way through a round, because this warp did not end as those before it did.
    Broken {
        warp: usize,
        exit: u64,
    },
}

/// What the warps did in one pass over them.
#[derive(Default)]
struct Round {
    released: bool,
    paused: bool,
    yielded: bool,
}

#[derive(Debug, Default)]
pub struct Block {
    pub common: Common,
    pub warps: Vec<Warp>,
    /// The register files of the warps, one after another.
    pub registers: Vec<Row>,
    pub outcome: Outcome,
    /// What it has written in a race, which only it can see.
    pub own_writes: Writes,
    barriers: [Barrier; 16],
    /// A bit for each barrier at which a warp has arrived.
    barriers_in_use: u32,
    live_warps: u32,
}

impl Block {
    /// Makes this block number `serial` of the grid, reusing its storage.
    pub fn start(&mut self, setup: &Setup, serial: u64) {
        let (kernel, [width, height, _]) = (&setup.kernel, setup.launch.grid.map(u64::from));
        let common = &mut self.common;
        common.index = [serial % width, serial / width % height, serial / width / height]
            .map(|index| index as u32);
        (common.serial, common.retired, common.retired_waiting) = (serial, 0, 0);
        common.shared.clear();
        common.shared.resize(setup.shared_bytes as usize, 0);
        let shadowed = setup.checks.intersects(Checks::RACES | Checks::UNWRITTEN);
        common.shadow =
            shadowed.then(|| Box::new(SharedShadow::new(setup.checks, common.shared.len())));
        for id in lanes_of(self.barriers_in_use) {
            self.barriers[id] = Barrier::default();
        }
        (self.barriers_in_use, self.live_warps) = (0, setup.warps as u32);
        let compact = setup.code.as_ref().is_some_and(|code| code.starts(kernel));
        let rows = kernel.register_words as usize / LANES;
        self.registers.resize(rows * setup.warps, Row::default());
        self.warps.resize_with(setup.warps, Warp::default);

        for (index, warp) in self.warps.iter_mut().enumerate() {
            (warp.index, warp.barrier, warp.last_clock, warp.compact) = (index, None, 0, compact);
            warp.load = 0;
            warp.groups.clear();
            warp.groups.push(Group::at(kernel, kernel.body().blocks.start, setup.lanes_in(index)));
        }
        if kernel.info.local_bytes > 0 || !kernel.calls.is_empty() {
            for warp in &mut self.warps {
                warp.stack.reset(kernel);
            }
        }
        // Registers that may be read before they are written must not show the last block's.
        let entries = kernel.functions.iter().map(|it| &kernel.blocks[it.blocks.start as usize]);
        for &reg in entries.flat_map(|entry| &entry.live_in) {
            for file in self.registers.chunks_mut(rows) {
                Registers(file).write(reg, reg.class.ty(), u32::MAX, &[0; LANES]);
            }
        }
    }

    /// What it has retired so far.
    #[inline]
    pub fn load(&self) -> Load {
        let Common { serial, retired: total, .. } = self.common;
        // A convoy does not count for each warp, so only a lone warp runs as one.
        let slowest = match &self.warps[..] {
            [_] => total,
            warps => warps.iter().map(|warp| warp.load).fold(0, u64::max),
        };
        Load { serial, total, slowest }
    }

    #[inline]
    pub fn cursor<'a, 'm>(
        &'a mut self,
        warp: usize,
        setup: &'a Setup,
        global: &'a Global<'m>,
        core: &'a mut Core,
    ) -> Cursor<'a, 'm> {
        let rows = setup.kernel.register_words as usize / LANES;
        let registers = Registers(&mut self.registers[warp * rows..][..rows]);
        let (block, warp) = (&mut self.common, &mut self.warps[warp]);
        Cursor { setup, global, core, block, warp, registers }
    }

    /// Puts every warp's registers into the interpreter's form.
    pub fn leave_code(&mut self, setup: &Setup, global: &Global, core: &mut Core) {
        if let Some(code) = &setup.code {
            for warp in 0..setup.warps {
                code.hand_back(&mut self.cursor(warp, setup, global, core));
            }
        }
    }

    /// Runs rounds of warp turns until the block stops, or has retired `quantum` instructions.
    pub fn turn(
        &mut self,
        setup: &Setup,
        global: &Global,
        core: &mut Core,
        quantum: u64,
    ) -> Outcome {
        for warp in &mut self.warps {
            (warp.retired, warp.slept_ns) = (0, 0);
        }
        let observed = self.common.trace.is_some();
        if observed {
            self.leave_code(setup, global, core);
        }
        let code = setup.code.as_ref().filter(|_| !observed);
        let mut frame = code.map(|code| Frame::new(code, setup, global));
        let (limit, mut yielding_rounds) = (self.common.retired + quantum, 0);
        loop {
            let worked_before = self.common.retired - self.common.retired_waiting;
            let round = match self.round(setup, global, core, &mut frame, limit) {
                Ok(round) => round,
                Err(outcome) => return outcome,
            };
            if self.live_warps == 0 {
                return Outcome::Finished;
            }
            let worked = self.common.retired - self.common.retired_waiting > worked_before;
            yielding_rounds += u32::from(round.yielded);
            if !(round.released || round.paused || round.yielded) {
                let parked = self.warps.iter().any(|warp| warp.reads.is_waiting());
                return if parked { Outcome::Parked } else { Outcome::Stalled };
            } else if round.yielded && (!worked || yielding_rounds == MAX_YIELDING_ROUNDS) {
                return Outcome::Stalled;
            } else if self.common.retired >= limit {
                return Outcome::Paused;
            }
        }
    }

    /// Gives each warp that can run one turn, then opens the barriers that are complete. Compiled
    /// code may do many such rounds, up to `limit`. An error ends the block's turn.
    #[inline]
    fn round(
        &mut self,
        setup: &Setup,
        global: &Global,
        core: &mut Core,
        frame: &mut Option<Frame>,
        limit: u64,
    ) -> Result<Round, Outcome> {
        let (mut round, mut first, mut begun) = (Round::default(), 0, None);
        let is_lone = self.warps.len() == 1;
        if let Some(frame) = frame.as_mut().filter(|_| self.barriers_in_use == 0 && is_lone) {
            match frame.run_convoy(self, core, limit) {
                None => {}
                Some(Convoy::Finished) => return Err(Outcome::Finished),
                Some(Convoy::Paused) => return Err(Outcome::Paused),
                Some(Convoy::Broken { warp, exit }) => {
                    for leader in 0..warp {
                        let end = frame.settle_leader(self, core, leader);
                        self.end_turn(leader, end, &mut round, (setup, global, core))?;
                    }
                    (first, begun) = (warp, Some(frame.settle_straggler(self, core, exit)));
                }
            }
        }
        for warp in first..self.warps.len() {
            let state = &self.warps[warp];
            if begun.is_none()
                && (state.barrier.is_some() || state.groups.is_empty() || state.reads.is_waiting())
            {
                continue;
            }
            let (mut end, mut used) = begun.take().unwrap_or((None, 0));
            let before = self.common.retired;
            let end = loop {
                if let Some(end) = end {
                    break end;
                }
                let compiled =
                    frame.as_mut().and_then(|frame| frame.run(self, core, warp, &mut used));
                end = compiled.or_else(|| self.cursor(warp, setup, global, core).step(&mut used));
            };
            self.warps[warp].load += self.common.retired - before;
            self.end_turn(warp, end, &mut round, (setup, global, core))?;
        }
        for id in lanes_of(self.barriers_in_use) {
            if self.barriers[id].expected == 0 && self.barriers[id].warps >= self.live_warps {
                self.release(id, setup, global, core);
                round.released = true;
            }
        }
        Ok(round)
    }

    #[inline]
    fn end_turn(
        &mut self,
        warp: usize,
        end: TurnEnd,
        round: &mut Round,
        (setup, global, core): (&Setup, &Global, &mut Core),
    ) -> Result<(), Outcome> {
        match end {
            TurnEnd::Exited => self.live_warps -= 1,
            TurnEnd::Parked => {}
            TurnEnd::Held(bytes) => return Err(Outcome::Held(bytes)),
            TurnEnd::Paused => round.paused = true,
            TurnEnd::Yielded => round.yielded = true,
            TurnEnd::AtBarrier => round.released |= self.arrive(warp, setup, global, core),
            TurnEnd::Synchronising(id) => {
                self.count_in(id, 0, (0, self.warps[warp].groups[0].mask.count_ones()));
                self.warps[warp].barrier = Some(id);
            }
            TurnEnd::Faulted(pc, fault) => return Err(Outcome::Faulted { warp, pc, fault }),
        }
        Ok(())
    }

    #[inline]
    fn count_in(&mut self, id: usize, expected: u32, (ayes, noes): (u32, u32)) {
        let Barrier { warps, ayes: old_ayes, noes: old_noes, .. } = self.barriers[id];
        let (ayes, noes) = (old_ayes + ayes, old_noes + noes);
        self.barriers[id] = Barrier { warps: warps + 1, expected, ayes, noes };
        self.barriers_in_use |= 1 << id;
    }

    /// Counts a warp in at the barrier that its lanes wait at. Returns whether any warp can go on.
    fn arrive(&mut self, warp: usize, setup: &Setup, global: &Global, core: &mut Core) -> bool {
        let cursor = self.cursor(warp, setup, global, core);
        let instruction = |pc: u32| &setup.kernel.code[pc as usize];
        let first = cursor.warp.groups[0];
        let instr = instruction(first.pc);
        let [id, threads] = [0, 1]
            .map(|index| cursor.lanes(instr.sources[index])[first.mask.trailing_zeros() as usize]);
        let vote = |group: &Group| cursor.condition(instruction(group.pc).sources[2]) & group.mask;
        let ayes: u32 = cursor.warp.groups.iter().map(vote).map(u32::count_ones).sum();
        let (id, noes) = (id as usize, cursor.warp.live_lanes().count_ones() - ayes);
        let old = self.barriers[id];
        let expected = (threads as u32).div_ceil(LANES as u32);
        self.count_in(id, expected, (ayes, noes));
        let waits = instr.op != Op::Barrier(BarrierOp::Arrive);
        if waits {
            self.warps[warp].barrier = Some(id);
        } else {
            pass_barrier(&mut self.cursor(warp, setup, global, core), old);
        }
        let complete = old.warps + 1 == expected;
        if complete {
            self.release(id, setup, global, core);
        }
        complete || !waits
    }

    fn release(&mut self, id: usize, setup: &Setup, global: &Global, core: &mut Core) {
        let barrier = std::mem::take(&mut self.barriers[id]);
        self.barriers_in_use &= !(1 << id);
        for warp in 0..self.warps.len() {
            let state = &mut self.warps[warp];
            if state.barrier.take_if(|waiting| *waiting == id).is_some()
                && state.groups[0].wait == Wait::Barrier
            {
                pass_barrier(&mut self.cursor(warp, setup, global, core), barrier);
            }
        }
        if let Some(shadow) = &mut self.common.shadow {
            shadow.synchronise_block();
        }
    }
}

fn pass_barrier(cursor: &mut Cursor, barrier: Barrier) {
    let kernel = &cursor.setup.kernel;
    for group in std::mem::take(&mut cursor.warp.groups) {
        let instr = &kernel.code[group.pc as usize];
        let result = match instr.op {
            Op::Barrier(BarrierOp::Popc) => Some(barrier.ayes),
            Op::Barrier(BarrierOp::And) => Some((barrier.noes == 0).into()),
            Op::Barrier(BarrierOp::Or) => Some((barrier.ayes != 0).into()),
            _ => None,
        };
        if let Some(result) = result {
            cursor.write_all(instr, group.mask, result.into());
        }
        cursor.warp.send(kernel, kernel.blocks[group.block as usize].successors[0], group.mask);
    }
}
