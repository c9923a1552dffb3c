//! A library call's work. It reads its operands at its start and writes its results at its end.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use egpusim_math::{Error, Memory, Space, Work, Write};
use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::mmu::{FaultType, Location};
use egpusim_spec::routines::Routine;

use super::Channel;
use crate::board::Board;
use crate::fault::{Fault, Refusal};
use crate::mmu::Mmu;
use crate::vram::Vram;

/// Guessed: what a kernel needs to fill the SMs and drain them again.
const RAMP_CYCLES: f64 = 3000.0;
/// Guessed: how hard the SMs work while they only wait for memory.
const WAITING_ACTIVITY: f64 = 0.5;

/// Operands that have come over the link, by address and length.
type Fetched = BTreeMap<(u64, usize), Vec<u8>>;

struct Computed {
    work: Work,
    writes: Vec<Write>,
    traffic_bytes: u64,
}

/// Why an operand could not be read or written.
enum Obstacle {
    OnHost { address: u64, len: usize },
    Fault(Fault),
}

impl Channel {
    pub(super) async fn run_routine(&self, routine: &Routine) -> Result<(), Fault> {
        let start = self.begin_compute(routine.name()).await;
        let mut fetched = Fetched::new();
        let (Computed { work, writes, traffic_bytes }, host_cycles) = loop {
            let compute = |board: &mut Board| board.compute(self.setup.space, routine, &fetched);
            let (computed, host_cycles) = self.task.with(|board| board.timed(compute));
            match computed {
                Ok(computed) => break (computed, host_cycles),
                Err(Obstacle::Fault(fault)) => return Err(fault),
                Err(Obstacle::OnHost { address, len }) => {
                    fetched.insert((address, len), self.read(address, len).await?);
                }
            }
        };
        let (arithmetic, memory) = self.task.with(|board| board.cycles(work, traffic_bytes));
        let cycles = arithmetic.max(memory) + RAMP_CYCLES;
        let activity = WAITING_ACTIVITY + (1.0 - WAITING_ACTIVITY) * arithmetic / cycles;
        let busy = self.occupy(host_cycles.max(cycles as u64), activity).await?;
        for write in &writes {
            self.store(write).await?;
        }
        let bound = if arithmetic > memory { "arithmetic" } else { "memory" };
        self.end_compute(start, busy, 0, &format!("{} {bound}", routine.name()));
        Ok(())
    }

    async fn store(&self, write: &Write) -> Result<(), Fault> {
        let extent = self.extent(write.address, write.span as u64, true)?;
        if let (Location::Vram(at), true) = (extent.location, extent.len == write.span as u64) {
            self.task.with(|board| {
                write.apply(&mut board.vram.bytes()[at as usize..]);
                board.vram_changed();
            });
            return Ok(());
        }
        for (offset, row) in write.rows() {
            self.write(write.address + offset as u64, row).await?;
        }
        Ok(())
    }
}

impl Board {
    fn compute(
        &mut self,
        space: u32,
        routine: &Routine,
        fetched: &Fetched,
    ) -> Result<Computed, Obstacle> {
        self.check_ecc().map_err(Obstacle::Fault)?;
        let (root, obstacle) = (self.root(space), Cell::new(None));
        let (mmu, vram) = (RefCell::new(&mut self.mmu), &self.vram);
        let operands = Operands { root, mmu, vram, fetched, obstacle };
        let memory = Memory::new(&operands);
        let fault = |kind, error: Error| Fault::new(kind, format!("{}: {error}", routine.name()));
        let work = egpusim_math::run(routine, &memory).map_err(|error| {
            operands.obstacle.take().unwrap_or(Obstacle::Fault(match error {
                Error::Misaligned(_) => fault(FaultKind::Misaligned, error),
                _ => fault(FaultKind::OutOfRange, error),
            }))
        })?;
        let (writes, traffic_bytes) = memory.finish();
        Ok(Computed { work, writes, traffic_bytes })
    }

    /// The core cycles that the arithmetic would take alone, and that the traffic would.
    fn cycles(&self, work: Work, traffic_bytes: u64) -> (f64, f64) {
        let clocks = self.governor.clocks;
        let memory_cycles = traffic_bytes as f64
            / (f64::from(self.chip.dram_bytes_per_clock) * self.config.memory_efficiency);
        (
            work.flops / self.config.library_flops_per_clock(work.unit),
            memory_cycles * f64::from(clocks.core_mhz) / f64::from(clocks.memory_mhz),
        )
    }
}

struct Operands<'a> {
    root: Result<u64, FaultType>,
    mmu: RefCell<&'a mut Mmu>,
    vram: &'a Vram,
    fetched: &'a Fetched,
    obstacle: Cell<Option<Obstacle>>,
}

impl Operands<'_> {
    /// Where each contiguous part of a range lies, and its length.
    fn extents(&self, start: u64, len: usize, write: bool) -> Option<Vec<(Location, u64)>> {
        let (mut extents, mut done) = (Vec::<(Location, u64)>::new(), 0);
        while done < len as u64 {
            let address = start.saturating_add(done);
            let translate = |root| self.mmu.borrow_mut().translate(self.vram, root, address, write);
            let page = self.root.and_then(translate).map_err(|cause| {
                self.obstacle.set(Some(Obstacle::Fault(Refusal { address, write, cause }.into())));
            });
            let (page, offset) = page.ok().map(|page| (page, address - page.base))?;
            let (location, part) =
                (page.location + offset, (page.bytes - offset).min(len as u64 - done));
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
            Location::Vram(at) => Some(&self.vram.view()[at as usize..][..part as usize]),
            Location::Host(_) => {
                self.obstacle.set(Some(Obstacle::OnHost { address, len }));
                None
            }
        };
        self.extents(address, len, false)?.into_iter().map(in_vram).collect()
    }

    fn is_writable(&self, address: u64, len: usize) -> bool {
        self.extents(address, len, true).is_some()
    }
}
