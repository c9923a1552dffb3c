//! One thread block, whose warps take turns.

use egpusim_spec::program::Checks;

use super::barrier::{Barrier, Barriers};
use super::common_input::Writes;
use super::setup::Setup;
use super::worker::Core;
use crate::HostRequest;
use crate::interpreter::{Activation, Cursor, LaneFault, Registers, Row, TurnEnd, Warp, Window};
use crate::ir::{LANES, Lanes, Space, lanes_of};
use crate::jit::Seats;
use crate::memory::padded::Padded;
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
    pub shared: Padded,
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

impl Common {
    /// The warps whose accesses the timing model wants to see.
    #[inline]
    pub fn watched(&self) -> u32 {
        self.trace.as_ref().map_or(0, |trace| trace.watched())
    }

    /// Tells it of an access, if it observes the block.
    #[inline]
    pub fn note_access(
        &mut self,
        (warp, pc): (usize, u32),
        space: Space,
        mask: u32,
        addresses: &Lanes,
    ) {
        if let Some(trace) = &mut self.trace {
            let first = addresses[mask.trailing_zeros() as usize];
            let space = if space == Space::Generic { Space::of_generic(first).0 } else { space };
            trace.access(warp, pc, space, mask, addresses);
        }
    }
}

/// How a block's turn ended. It fits two registers: a copy through memory would wait for all of the
/// kernel's stores.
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
    Held(usize),
    /// It cannot go on while other host threads run the grid too.
    Alone,
    Finished,
    Faulted(Box<WarpFault>),
}

#[derive(Debug)]
pub struct WarpFault {
    pub warp: usize,
    pub pc: u32,
    pub fault: LaneFault,
}

impl Outcome {
    pub fn is_parked(&self) -> bool {
        matches!(self, Self::Parked)
    }

    pub fn held(&self) -> Option<u32> {
        if let Self::Held(bytes) = *self { Some(bytes as u32) } else { None }
    }
}

/// Turns for compiled code to give. Sets of warps have a bit for each.
#[cfg_attr(not(feature = "jit"), expect(dead_code, reason = "only compiled code reads it"))]
pub struct Turns {
    pub warps: u32,
    /// The fuel that the first has used.
    pub used: u64,
    /// It goes on with further rounds until the block has retired this many instructions.
    pub limit: u64,
}

/// What came of the last round of them.
pub struct Ran {
    pub exited: u32,
    pub paused: u32,
    /// At barrier 0, with nothing to count or to vote on. They are already placed beyond it.
    pub arrived: u32,
    /// The instructions outside waiting loops before that round, if it was not the first.
    pub worked_before: Option<u64>,
    /// The warp that it had to stop at, with its fuel used, and the end of its turn if that has come.
    pub left: Option<(usize, u64, Option<TurnEnd>)>,
}

/// What the warps did in one pass over them.
#[derive(Default)]
struct Round {
    worked_before: u64,
    released: bool,
    paused: bool,
    yielded: bool,
}

/// What a block's turn works with.
pub struct Context<'a, 'm> {
    pub setup: &'a Setup,
    pub global: &'a Global<'m>,
    pub core: &'a mut Core,
}

#[derive(Debug, Default)]
pub struct Block {
    pub common: Common,
    pub warps: Vec<Warp>,
    /// Each warp's register file.
    pub registers: Vec<Vec<Row>>,
    /// Where the warps are that compiled code has.
    pub seats: Seats,
    pub outcome: Outcome,
    /// What it has written in a race, which only it can see.
    pub own_writes: Writes,
    barriers: Barriers,
    /// How many warps it has, and those that have not exited.
    size: usize,
    live: u32,
    /// The warps that are just as they would start, but for what their seats say.
    pristine: u32,
}

impl Block {
    /// Makes this block number `serial` of the grid, reusing its storage.
    #[inline]
    pub fn start(&mut self, serial: u64, context: &mut Context) {
        let (setup, common) = (context.setup, &mut self.common);
        let [width, height, _] = setup.launch.grid.map(u64::from);
        if serial == common.serial + 1
            && u64::from(common.index[0]) + 1 < width
            && self.pristine != 0
        {
            common.index[0] += 1;
        } else {
            let index = [serial % width, serial / width % height, serial / width / height];
            common.index = index.map(|index| index as u32);
        }
        (common.serial, common.retired, common.retired_waiting) = (serial, 0, 0);

        common.shared.reset(setup.shared_bytes as usize);
        if setup.checks.intersects(Checks::RACES | Checks::UNWRITTEN) {
            common.shadow = Some(Box::new(SharedShadow::new(setup.checks, common.shared.len())));
        }
        self.barriers.reset();
        (self.size, self.live) = (setup.warps, u32::MAX >> (LANES - setup.warps));
        let (kernel, stale) = (&setup.kernel, self.live & !self.pristine);
        if stale != 0 {
            self.renew(stale, context);
        }
        let body = kernel.body();
        if body.frame_bytes > 0 || !kernel.blocks[body.blocks.start as usize].live_in.is_empty() {
            for warp in 0..setup.warps {
                self.warps[warp].stack.reset(kernel);
                Registers { rows: &mut self.registers[warp], first: Window::FIRST }
                    .clear(kernel, body);
            }
        }
        if let Some(code) = &setup.code {
            code.seat_all(self, setup, stale);
            self.pristine = self.live;
            return;
        }
        for warp in 0..setup.warps {
            self.cursor(warp, context).send(body.blocks.start, setup.lanes_in(warp));
        }
    }

    fn renew(&mut self, warps: u32, Context { setup, .. }: &Context) {
        // Those of a larger block stay, for the next such.
        self.warps.resize_with(setup.warps.max(self.warps.len()), Warp::default);
        self.registers.resize_with(self.warps.len(), Vec::new);
        let window = Window::of(setup.kernel.body());
        let rows = Window::FIRST + window.rows;
        for index in lanes_of(warps) {
            let (warp, file) = (&mut self.warps[index], &mut self.registers[index]);
            (warp.index, warp.last_clock, warp.interpreted) = (index, 0, 0);
            self.seats.clear(index);
            warp.groups.clear();
            warp.reads.clear();
            warp.stack.reset(&setup.kernel);
            file.resize(file.len().max(rows), Row::default());
            file[Window::FIRST + window.waiting..rows].fill(Row::default());
        }
    }

    /// Makes a finished block fit for any grid.
    pub fn forget(&mut self) {
        (self.pristine, self.common.trace, self.common.shadow) = (0, None, None);
    }

    /// About how much of the host's memory it has.
    pub fn bytes(&self) -> usize {
        let rows = self
            .registers
            .iter()
            .zip(&self.warps)
            .map(|(file, warp)| file.len() + warp.stack.local.len());
        rows.sum::<usize>() * size_of::<Row>() + self.common.shared.len()
    }

    /// The rows of registers and local memory that its deepest warp has in use.
    pub fn stack_rows(&self) -> usize {
        let rows = |warp: usize| {
            let seated = self.seats.stack_rows(warp, &self.registers[warp]);
            let top = self.warps[warp].stack.calls.last();
            seated.or(top.map(|top| (top.first_row + top.local_end / 4) as usize))
        };
        lanes_of(self.live).filter_map(rows).max().unwrap_or(0)
    }

    /// What it has retired so far.
    #[inline]
    pub fn load(&self) -> Load {
        let mut slowest = 0;
        for warp in 0..self.size {
            let interpreted =
                if self.pristine >> warp & 1 == 0 { self.warps[warp].interpreted } else { 0 };
            slowest = slowest.max(interpreted + self.seats.retired(warp));
        }
        Load { serial: self.common.serial, total: self.common.retired, slowest }
    }

    /// For the interpreter, with the kernel's own body in focus.
    #[inline]
    pub fn cursor<'a, 'm>(
        &'a mut self,
        warp: usize,
        context: &'a mut Context<'_, 'm>,
    ) -> Cursor<'a, 'm> {
        self.pristine &= !(1 << warp);
        let call = self.warps[warp].stack.calls[0];
        self.cursor_in(warp, (0, call), context)
    }

    /// For instructions that change nothing of the warp but its registers and its memory.
    #[inline]
    pub fn cursor_in<'a, 'm>(
        &'a mut self,
        warp: usize,
        (frame, call): (u32, Activation),
        Context { setup, global, core }: &'a mut Context<'_, 'm>,
    ) -> Cursor<'a, 'm> {
        let registers =
            Registers { rows: &mut self.registers[warp], first: call.first_row as usize };
        let (block, warp) = (&mut self.common, &mut self.warps[warp]);
        Cursor { setup, global, core, block, warp, registers, call, frame }
    }

    /// Gives every warp to the interpreter.
    pub fn leave_code(&mut self, context: &mut Context) {
        self.pristine = 0;
        if let Some(code) = &context.setup.code {
            for warp in lanes_of(self.seats.taken()) {
                code.unseat(self, warp, context);
            }
        }
    }

    /// Runs rounds of warp turns until the block stops, or has retired `quantum` instructions.
    #[inline]
    pub fn turn(&mut self, context: &mut Context, quantum: u64) -> Outcome {
        if context.setup.code.is_none() {
            for warp in &mut self.warps {
                (warp.retired, warp.slept_ns) = (0, 0);
            }
        }
        let (limit, mut yielding_rounds) = (self.common.retired + quantum, 0);
        loop {
            let round = match self.round(context, limit) {
                Ok(round) => round,
                Err(outcome) => return outcome,
            };
            if self.live == 0 {
                return Outcome::Finished;
            }
            let worked = self.common.retired - self.common.retired_waiting > round.worked_before;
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

    /// The warps from `first` on that are neither gone nor at a barrier.
    #[inline]
    fn due(&self, first: usize) -> u32 {
        self.live & !self.barriers.waiting & u32::MAX.unbounded_shl(first as u32)
    }

    /// Gives each warp that can run one turn, then opens the barriers that are complete. Compiled
    /// code may do many such rounds, up to `limit`. An error ends the block's turn.
    #[inline]
    fn round(&mut self, context: &mut Context, limit: u64) -> Result<Round, Outcome> {
        let worked_before = self.common.retired - self.common.retired_waiting;
        let (mut round, mut next) = (Round { worked_before, ..Round::default() }, 0);
        while let Some(warp) = lanes_of(self.due(next)).next() {
            let is_alone = next == 0 && self.barriers.in_use == 0;
            next = self.run_from(warp, if is_alone { limit } else { 0 }, &mut round, context)? + 1;
        }
        for id in lanes_of(self.barriers.in_use) {
            let Barrier { expected, warps, .. } = self.barriers.get(id);
            if expected == 0 && warps >= self.live.count_ones() {
                self.release(id, context);
                round.released = true;
            }
        }
        Ok(round)
    }

    /// Gives a warp its turn, and in compiled code those after it too. Returns the last of them.
    #[inline]
    fn run_from(
        &mut self,
        mut warp: usize,
        mut limit: u64,
        round: &mut Round,
        context: &mut Context,
    ) -> Result<usize, Outcome> {
        if self.seats.taken() >> warp & 1 == 0 && self.warps[warp].reads.is_waiting() {
            return Ok(warp);
        }
        let (mut used, mut end) = (0, None);
        while end.is_none() {
            if let Some(code) = &context.setup.code
                && (self.seats.taken() >> warp & 1 != 0 || code.seat(self, warp, context))
            {
                // Watched warps have code of their own.
                let watched = self.common.watched();
                let alike = if watched >> warp & 1 != 0 { watched } else { !watched };
                let others = self.due(warp) & !(self.seats.taken() & alike);
                let warps = self.due(warp) & (others & others.wrapping_neg()).wrapping_sub(1);
                let limit = if warps == self.live { limit } else { 0 };
                let ran = code.run(self, Turns { warps, used, limit }, context);
                self.take_note(&ran, round);
                let Some(left) = ran.left else { return Ok(warps.ilog2() as usize) };
                (warp, used, end) = left;
            }
            limit = 0;
            end = end.or_else(|| self.cursor(warp, context).step(&mut used));
        }
        match end {
            None | Some(TurnEnd::Parked) => {}
            Some(TurnEnd::Exited) => self.live &= !(1 << warp),
            Some(TurnEnd::Held(bytes)) => return Err(Outcome::Held(bytes as usize)),
            Some(TurnEnd::Alone) => return Err(Outcome::Alone),
            Some(TurnEnd::Paused) => round.paused = true,
            Some(TurnEnd::Yielded) => round.yielded = true,
            Some(TurnEnd::AtBarrier) => round.released |= self.arrive(warp, context),
            Some(TurnEnd::Faulted(pc, fault)) => {
                return Err(Outcome::Faulted(WarpFault { warp, pc, fault: *fault }.into()));
            }
        }
        Ok(warp)
    }

    #[inline]
    fn take_note(&mut self, ran: &Ran, round: &mut Round) {
        self.live &= !ran.exited;
        round.paused |= ran.paused != 0;
        round.worked_before = ran.worked_before.unwrap_or(round.worked_before);
        if ran.arrived != 0 {
            // Only whether there are any is ever asked of the votes against.
            let warps = ran.arrived.count_ones();
            self.barriers.count_in(
                0,
                Barrier { warps, waiting: ran.arrived, noes: warps, ..Barrier::default() },
            );
        }
    }

    /// Counts a warp in at the barrier that its lanes wait at. Returns whether any warp can go on.
    fn arrive(&mut self, warp: usize, context: &mut Context) -> bool {
        let (id, arrival) = Barrier::arrival(&mut self.cursor(warp, context));
        let before = self.barriers.get(id);
        self.barriers.count_in(id, arrival);
        if arrival.waiting == 0 {
            before.pass(&mut self.cursor(warp, context));
        }
        let complete = before.warps + 1 == arrival.expected;
        if complete {
            self.release(id, context);
        }
        complete || arrival.waiting == 0
    }

    fn release(&mut self, id: usize, context: &mut Context) {
        let barrier = self.barriers.take(id);
        for warp in lanes_of(barrier.waiting & !self.seats.taken()) {
            barrier.pass(&mut self.cursor(warp, context));
        }
        if let Some(shadow) = &mut self.common.shadow {
            shadow.synchronise_block();
        }
    }
}
