//! Gives each block of a slice its turn, on one host thread or several.
//!
//! Which blocks get a turn, and how long, is settled beforehand, and their reports are merged in
//! the order of the grid. So the number of host threads changes nothing.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::block::{Block, Outcome};
use super::setup::Setup;
use crate::HostRequest;
use crate::ir::{LANES, Lanes};
use crate::math::Operands;
use crate::memory::host::AtomicLog;
use crate::memory::tlb::{Global, Tlb};
use crate::timing::{Event, OBSERVED_QUANTUM, Timing};

/// What a host thread keeps for the instructions that it executes.
#[derive(Debug)]
pub struct Core {
    pub tlb: Tlb,
    pub atomics: AtomicLog,
    /// How often a warp has entered each basic block in this slice.
    pub counts: Vec<u64>,
    /// The lanes that wait at each basic block while compiled code runs a warp.
    #[cfg_attr(not(feature = "jit"), expect(dead_code, reason = "only compiled code uses it"))]
    pub waiting: Vec<u32>,
    /// The longest that one warp has slept in this slice.
    pub slept_ns: u64,
    pub operands: Operands,
    pub result: Lanes,
}

/// The blocks of one slice that no worker has taken yet.
pub struct Queue {
    pub resident: std::vec::IntoIter<Block>,
    /// The serial numbers of the blocks to start.
    pub fresh: Range<u64>,
    /// How many of those a worker takes at once.
    pub share: u64,
}

/// One slice's work.
pub struct Batch<'a, 'm> {
    pub setup: &'a Setup,
    pub global: &'a Global<'m>,
    pub timing: &'a Timing,
    /// The instructions that one block may retire.
    pub quantum: u64,
    pub queue: Mutex<Queue>,
}

/// What blocks left behind, each with its serial number.
#[derive(Debug, Default)]
pub struct Report {
    pub unfinished: Vec<Block>,
    /// The first block that faulted.
    pub faulted: Option<Block>,
    pub finished: u64,
    pub requests: Vec<(u64, Vec<HostRequest>)>,
    pub traces: Vec<(u64, Vec<Event>)>,
}

impl Report {
    pub fn merge(&mut self, other: Self) {
        self.unfinished.extend(other.unfinished);
        if let Some(block) = other.faulted {
            self.note_fault(block);
        }
        self.finished += other.finished;
        self.requests.extend(other.requests);
        self.traces.extend(other.traces);
    }

    fn note_fault(&mut self, block: Block) {
        self.faulted =
            self.faulted.take().into_iter().chain([block]).min_by_key(|block| block.common.serial);
    }

    pub fn sort(&mut self) {
        self.unfinished.sort_by_key(|block| block.common.serial);
        self.requests.sort_by_key(|(serial, _)| *serial);
        self.traces.sort_by_key(|(serial, _)| *serial);
    }
}

#[derive(Debug)]
pub struct Worker {
    pub core: Core,
    /// The storage of the last block that finished, still warm in the host's caches.
    spare: Block,
}

impl Worker {
    pub fn new(setup: &Setup) -> Self {
        let core = Core {
            tlb: Tlb::new(setup.kernel.sites),
            atomics: AtomicLog::default(),
            counts: vec![0; setup.kernel.blocks.len()],
            waiting: vec![0; setup.kernel.blocks.len()],
            slept_ns: 0,
            operands: [[0; LANES]; 4],
            result: [0; LANES],
        };
        Self { core, spare: Block::default() }
    }

    /// Takes blocks from the batch until there are none left.
    pub fn drain(&mut self, batch: &Batch) -> Report {
        let mut report = Report::default();
        let queue = || batch.queue.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(mut block) = { queue().resident.next() } {
            give_turn(&mut block, &mut self.core, batch, &mut report);
        }
        loop {
            let serials = {
                let Queue { fresh, share, .. } = &mut *queue();
                let start = fresh.start;
                fresh.start = fresh.end.min(start + *share);
                start..fresh.start
            };
            if serials.is_empty() {
                return report;
            }
            for serial in serials {
                self.spare.start(batch.setup, serial);
                give_turn(&mut self.spare, &mut self.core, batch, &mut report);
            }
        }
    }
}

/// Runs a block, and moves it into the report unless it has finished.
fn give_turn(block: &mut Block, core: &mut Core, batch: &Batch, report: &mut Report) {
    let Batch { setup, global, timing, quantum, .. } = *batch;
    // Independent blocks all run, since one thread cannot know in time that another has faulted.
    if report.faulted.is_some() && !setup.kernel.independent {
        return;
    }
    let serial = block.common.serial;
    let observed = timing.observes(serial, block.common.retired);
    block.common.trace = observed.then(Vec::new);
    let quantum = if observed { quantum.min(OBSERVED_QUANTUM) } else { quantum };
    block.outcome = block.turn(setup, global, core, quantum);
    report.traces.extend(block.common.trace.take().map(|trace| (serial, trace)));
    if !block.common.requests.is_empty() {
        report.requests.push((serial, std::mem::take(&mut block.common.requests)));
    }
    match block.outcome {
        Outcome::Finished => report.finished += 1,
        Outcome::Faulted { .. } => report.note_fault(std::mem::take(block)),
        _ => report.unfinished.push(std::mem::take(block)),
    }
}
