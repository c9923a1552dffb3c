//! A library call's work. It reads its operands at its start and writes its results at its end.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use egpusim_math::{Cost, Error, Memory, Rates, Space, Write};
use egpusim_ptx::store::Key;
use egpusim_sim::{Span, Time};
use egpusim_sm::Used;
use egpusim_spec::host::OutOfHostMemory;
use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::mmu::Location;
use egpusim_spec::routines::Routine;

use super::Channel;
use super::compute::LINK_BOUND;
use super::memory::{Extent, page_of};
use crate::board::Board;
use crate::exception::Exception;
use crate::mmu::AddressSpace;
use crate::repeats::{Advice, Effort, Footprint, RoutineEffort};
use crate::vram::Vram;
use crate::{Model, RecordedKernel};

/// Guessed: how hard the SMs work while they only wait for memory.
const WAITING_ACTIVITY: f64 = 0.5;

/// The share of its peak arithmetic at which a card draws its full power.
const FULL_LOAD: f64 = 0.75;
/// L2's books take at most so many ranges of one call.
const MOST_RANGES: usize = 8;

/// Measured: the host does about so much arithmetic in the time of one compiled warp instruction.
const FLOPS_PER_INSTRUCTION: f64 = 512.0;

/// Operands that have come over the link, by address and length.
type Fetched = BTreeMap<(u64, usize), Vec<u8>>;

struct Computed {
    effort: RoutineEffort,
    writes: Vec<Write>,
    footprint: Footprint,
}

/// What stands in for an operand that has yet to come.
static ZEROS: [u8; 1 << 16] = [0; _];

/// Why a routine gave no result.
enum Obstacle {
    /// The addresses and lengths of all the operands that it missed, in the order of its reads.
    OnHost(Vec<(u64, usize)>),
    Exception(Exception),
}

impl Channel<'_> {
    /// `encoded` is what the routine was decoded from.
    pub(super) async fn run_routine(
        &self,
        routine: &Routine,
        encoded: &[u8],
    ) -> Result<(), Exception> {
        let start = self.begin_compute(routine.name()).await;
        let command = (self.setup.space, Key::new("routine", [encoded]));
        let mut trial = match self.task.with(|board| board.advise(self.task.id, command)) {
            Advice::Repeat(Effort::Routine(effort)) => {
                self.task.with(|board| board.computed(self.task.id));
                let (busy, bound) = self.spend(&effort, start).await?;
                self.end_compute(start, busy, 0, (routine.name(), bound));
                return Ok(());
            }
            Advice::Try(trial) => Some(trial),
            _ => None,
        };
        let Computed { effort, writes, footprint } = self.compute_all(routine).await?;
        let fetching = self.now() - start;
        let (busy, bound) = self.spend(&effort, start).await?;
        let computed = self.now();
        for write in &writes {
            self.store(write).await?;
        }
        let bound = if fetching + (self.now() - computed) > busy { LINK_BOUND } else { bound };
        self.task.with(|board| {
            // It read all that it needed at once, so what others wrote since did not affect it.
            if let Some(trial) = &mut trial {
                trial.pause(&board.vram);
            }
            let cost = (effort.work.flops / FLOPS_PER_INSTRUCTION) as u64;
            let trial = trial.map(|trial| (trial, Some(Effort::Routine(Arc::new(effort)))));
            board.repeats.learn(command, (footprint, cost), trial, &board.vram);
        });
        self.end_compute(start, busy, 0, (routine.name(), bound));
        Ok(())
    }

    /// Fetches the operands that are on the host, and computes.
    async fn compute_all(&self, routine: &Routine) -> Result<Computed, Exception> {
        let mut fetched = Fetched::new();
        loop {
            match self.task.with(|board| self.compute(board, routine, &fetched)) {
                Ok(mut computed) => {
                    computed.footprint.reaches_host |= !fetched.is_empty();
                    return Ok(computed);
                }
                Err(Obstacle::Exception(fault)) => return Err(fault),
                // Only an operand whose address is in one of these can cost a further round.
                Err(Obstacle::OnHost(missed)) => {
                    for (address, len) in missed {
                        if let Entry::Vacant(place) = fetched.entry((address, len)) {
                            place.insert(self.read(address, len).await?);
                        }
                    }
                }
            }
        }
    }

    /// Keeps the SMs for as long as the work needs. Gives that time, and what bounded it.
    async fn spend(&self, effort: &RoutineEffort, start: Time) -> Result<(Span, &str), Exception> {
        let (Cost { total, arithmetic, memory, dram }, mhz) = self.task.with(|board| {
            let cold = board.l2.pass(&effort.used, board.chip.l2_bytes);
            let cost = effort.work.cost(effort.traffic_bytes as f64, cold, &rates(board));
            (cost, board.governor.clocks.core_mhz)
        });
        let recorded = |it: RecordedKernel| (it.busy.as_secs_f64() * 1e6 * f64::from(mhz)).round();
        let cycles = self.recorded(start).map_or(total, recorded) as u64;
        let activity =
            WAITING_ACTIVITY + (1.0 - WAITING_ACTIVITY) * (arithmetic / total / FULL_LOAD).min(1.0);
        let mut busy = self.occupy(cycles, activity, dram / total).await?;
        let host_cycles = self.task.with(|board| board.take_host_cycles(self.task.id));
        busy += self.occupy(host_cycles.saturating_sub(cycles), activity, dram / total).await?;
        let bound = if arithmetic.max(memory) < total / 4.0 {
            "latency"
        } else if arithmetic > memory {
            "arithmetic"
        } else {
            "memory"
        };
        Ok((busy, bound))
    }

    async fn store(&self, write: &Write) -> Result<(), Exception> {
        let extent = self.extent(write.address, write.span as u64, true)?;
        if let (Location::Vram(at), true) = (extent.location, extent.len == write.span as u64) {
            self.task.with(|board| {
                write.apply(board.vram.write(at, write.span));
                board.vram_changed();
            });
            return Ok(());
        }
        for (offset, row) in write.rows() {
            self.write(write.address + offset as u64, row).await?;
        }
        Ok(())
    }

    fn compute(
        &self,
        board: &mut Board,
        routine: &Routine,
        fetched: &Fetched,
    ) -> Result<Computed, Obstacle> {
        board.taint.compute();
        let (space, vram) =
            board.address_space(self.task.id, self.setup.space).map_err(Obstacle::Exception)?;
        let (space, (missed, used, footprint, refusal)) = (RefCell::new(space), Default::default());
        let operands = Operands { space, vram, fetched, missed, used, footprint, refusal };
        let memory = Memory::new(&operands);
        let fault =
            |kind, error: Error| Exception::new(kind, format!("{}: {error}", routine.name()));
        let outcome = egpusim_math::run(routine, &memory);
        if operands.is_rehearsal() {
            return Err(Obstacle::OnHost(operands.missed.take()));
        }
        let work = outcome.map_err(|error| {
            Obstacle::Exception(operands.refusal.take().unwrap_or(match error {
                Error::Misaligned(_) => fault(FaultKind::Misaligned, error),
                _ => fault(FaultKind::OutOfRange, error),
            }))
        })?;
        let (writes, traffic_bytes) = memory.finish();
        let footprint = operands.footprint.take();
        let effort = RoutineEffort { work, traffic_bytes, used: operands.used.take() };
        board.computed(self.task.id);
        Ok(Computed { effort, writes, footprint })
    }
}

/// What the card can do in a core cycle, at its present clocks.
fn rates(board: &Board) -> Rates {
    let (chip, clocks, is_h100) =
        (&board.chip, board.governor.clocks, board.config.model == Model::H100);
    // A GeForce's tensor cores run at half speed when they accumulate in single precision.
    let half = chip.tensor_fmas / if is_h100 { 1 } else { 2 };
    // An H100's take doubles too.
    let double = chip.fp64_lanes * if is_h100 { 2 } else { 1 };
    let dram_bytes = f64::from(chip.dram_bytes_per_clock) * board.config.memory_efficiency;
    Rates {
        sms: chip.sm_count.into(),
        lanes: [chip.fp32_lanes, double, half / 2, half].map(f64::from),
        l2_bytes: chip.l2_bytes_per_clock.into(),
        dram_bytes: dram_bytes * f64::from(clocks.memory_mhz) / f64::from(clocks.core_mhz),
    }
}

struct Operands<'a> {
    space: RefCell<AddressSpace<'a>>,
    vram: &'a Vram,
    fetched: &'a Fetched,
    missed: RefCell<Vec<(u64, usize)>>,
    used: RefCell<Vec<Used>>,
    footprint: RefCell<Footprint>,
    refusal: Cell<Option<Exception>>,
}

impl Operands<'_> {
    fn note_use(&self, range: Range<u64>, is_written: bool) {
        let used = &mut *self.used.borrow_mut();
        let has_room = used.len() < MOST_RANGES;
        match used
            .iter_mut()
            .find(|old| old.range.start <= range.end && range.start <= old.range.end)
        {
            Some(old) => {
                old.range = old.range.start.min(range.start)..old.range.end.max(range.end);
                old.is_written |= is_written;
            }
            None if has_room => used.push(Used { range, is_written }),
            None => {}
        }
    }

    /// Where each contiguous part of a range lies, and its length.
    fn extents(&self, start: u64, len: usize, write: bool) -> Option<Vec<(Location, u64)>> {
        self.note_use(start..start.saturating_add(len as u64), write);
        let (mut extents, mut done) = (Vec::<(Location, u64)>::new(), 0);
        while done < len as u64 {
            let address = start.saturating_add(done);
            let page = page_of(&mut self.space.borrow_mut(), self.vram, address, write);
            let page = page.map_err(|refusal| self.refusal.set(Some(refusal.into()))).ok()?;
            self.footprint.borrow_mut().add(&page, write);
            let Extent { location, len: rest } = Extent::rest_of(&page, address);
            let part = rest.min(len as u64 - done);
            match extents.last_mut() {
                Some((last, len)) if *last + *len == location => *len += part,
                _ => extents.push((location, part)),
            }
            done += part;
        }
        Some(extents)
    }
}

impl Space for Operands<'_> {
    fn read(&self, address: u64, len: usize) -> Option<Vec<&[u8]>> {
        if let Some(bytes) = self.fetched.get(&(address, len)) {
            return Some(vec![bytes]);
        }
        let in_vram = |(location, part): (Location, u64)| match location {
            Location::Vram(at) => {
                let bytes = self.vram.mapped().get(at as usize..(at + part) as usize);
                Some(bytes.unwrap_or_else(|| OutOfHostMemory { bytes: at + part }.unwind()))
            }
            Location::Host(_) => None,
        };
        let pieces: Option<_> =
            self.extents(address, len, false)?.into_iter().map(in_vram).collect();
        pieces.or_else(|| {
            self.missed.borrow_mut().push((address, len));
            let zeros = |done: usize| &ZEROS[..ZEROS.len().min(len - done)];
            Some((0..len).step_by(ZEROS.len()).map(zeros).collect())
        })
    }

    fn is_rehearsal(&self) -> bool {
        !self.missed.borrow().is_empty()
    }

    fn is_writable(&self, address: u64, len: usize) -> bool {
        self.extents(address, len, true).is_some()
    }
}
