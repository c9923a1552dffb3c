//! Gives each block of a slice its turn, on one host thread or several.
//!
//! Which blocks get a turn, and how long, is settled beforehand, and their reports are merged in
//! the order of the grid. So the number of host threads changes nothing.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashSet;

use super::block::{Block, Context, Outcome};
use super::common_input::{self, Guard, Writes};
use super::order::Order;
use super::pool;
use super::setup::Setup;
use crate::ir::{LANES, Lanes};
use crate::math::Operands;
use crate::memory::host::AtomicLog;
use crate::memory::tlb::{Global, Tlb};
use crate::timing::{Findings, Load, Timing};
use crate::{HostRequest, jit};

/// The turn in which the first two blocks show their common input ends after so many instructions.
const LEADING_QUANTUM: u64 = 1 << 13;

/// What a host thread keeps for the instructions that it executes.
#[derive(Debug)]
pub struct Core {
    pub tlb: Tlb,
    pub atomics: AtomicLog,
    /// How often the interpreter has entered each basic block in this slice.
    pub counts: Vec<u64>,
    /// The branches at which the interpreter has seen a warp's lanes part, in this slice.
    pub partings: FxHashSet<u32>,
    pub compiled: jit::Workspace,
    pub order: Order,
    /// The longest that one warp has slept in this slice.
    pub slept_ns: u64,
    pub operands: Operands,
    pub result: Lanes,
}

/// The blocks of one slice that no worker has taken yet.
pub struct Queue {
    pub resident: std::vec::IntoIter<Box<Block>>,
    /// The serial numbers of the blocks to start.
    pub fresh: Range<u64>,
    /// The most of those that a worker takes at once.
    pub share: u64,
    pub threads: usize,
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
    pub unfinished: Vec<Box<Block>>,
    /// The first block that faulted.
    pub faulted: Option<Box<Block>>,
    pub finished: Vec<Load>,
    pub requests: Vec<(u64, Vec<HostRequest>)>,
    pub findings: Vec<(u64, Findings)>,
    /// What the finished ones wrote in a race. Such a grid has only one host thread.
    pub writes: Writes,
}

impl Report {
    pub fn merge(&mut self, other: Self) {
        self.unfinished.extend(other.unfinished);
        if let Some(block) = other.faulted {
            self.note_fault(block);
        }
        self.finished.extend(other.finished);
        self.requests.extend(other.requests);
        self.findings.extend(other.findings);
        self.writes.extend(other.writes);
    }

    /// Takes what a block's turn left, and the block itself. Gives it back if it has finished.
    #[inline]
    fn file(&mut self, mut block: Box<Block>) -> Option<Box<Block>> {
        let serial = block.common.serial;
        self.findings.extend(block.common.trace.as_mut().map(|it| (serial, it.take_findings())));
        if !block.common.requests.is_empty() {
            self.requests.push((serial, std::mem::take(&mut block.common.requests)));
        }
        match block.outcome {
            Outcome::Finished => {
                self.finished.push(block.load());
                if !block.own_writes.is_empty() {
                    self.writes.extend(std::mem::take(&mut block.own_writes));
                }
                return Some(block);
            }
            Outcome::Faulted(_) => self.note_fault(block),
            _ => self.unfinished.push(block),
        }
        None
    }

    fn note_fault(&mut self, block: Box<Block>) {
        self.faulted =
            self.faulted.take().into_iter().chain([block]).min_by_key(|block| block.common.serial);
    }

    pub fn sort(&mut self) {
        self.unfinished.sort_by_key(|block| block.common.serial);
        self.requests.sort_by_key(|(serial, _)| *serial);
        self.findings.sort_by_key(|(serial, _)| *serial);
    }
}

/// No two share a cache line.
#[derive(Debug)]
#[repr(align(128))]
pub struct Worker {
    pub core: Core,
    /// The last block that finished, still warm in the host's caches and set up for this grid.
    spare: Option<Box<Block>>,
}

impl Worker {
    pub fn new(setup: &Setup) -> Self {
        let core = Core {
            tlb: Tlb::new(setup.kernel.sites),
            atomics: AtomicLog::default(),
            counts: vec![0; setup.kernel.blocks.len()],
            partings: FxHashSet::default(),
            compiled: jit::Workspace::default(),
            order: Order::new(setup.kernel.reduces && setup.host_threads() > 1 && setup.blocks > 1),
            slept_ns: 0,
            operands: [[0; LANES]; 4],
            result: [0; LANES],
        };
        Self { core, spare: None }
    }

    /// Starts the first two blocks, and guards what they have in common. Gives those whose turn a
    /// store has cut short.
    pub fn lead(
        &mut self,
        setup: &mut Setup,
        global: &Global,
        timing: &Timing,
        quantum: u64,
        report: &mut Report,
    ) -> Vec<Box<Block>> {
        setup.guard = Guard::everything();
        let context = &mut Context { setup, global, core: &mut self.core };
        let mut leaders = [0, 1].map(|serial| {
            let mut block = pool::take();
            block.start(serial, context);
            block.common.trace = Some(timing.watch_reads(serial));
            block.outcome = block.turn(context, quantum.min(LEADING_QUANTUM));
            block.common.is_leading = block.outcome.held().is_some();
            block
        });
        setup.guard = Guard::read_by_both(&mut leaders);
        let (held, others): (Vec<_>, Vec<_>) =
            leaders.into_iter().partition(|block| block.common.is_leading);
        others.into_iter().filter_map(|block| report.file(block)).for_each(pool::give);
        held
    }

    /// Takes blocks from the batch until there are none left.
    pub fn drain(&mut self, batch: &Batch) -> Report {
        let mut report = Report::default();
        let context =
            &mut Context { setup: batch.setup, global: batch.global, core: &mut self.core };
        loop {
            let mut queue = batch.queue.lock().unwrap_or_else(PoisonError::into_inner);
            let (ticket, resident) = (batch.global.turnstile.take(), queue.resident.next());
            let first = queue.fresh.start;
            if resident.is_none() {
                // Shares shrink, so that the threads end together.
                let part = (queue.fresh.end - first).div_ceil(2 * queue.threads as u64 - 1);
                queue.fresh.start += part.min(queue.share);
            }
            let serials = first..queue.fresh.start;
            drop(queue);
            context.core.order.awaited = Some(ticket.1);
            match resident {
                Some(block) => {
                    give_turn(block, context, batch, &mut report).into_iter().for_each(pool::give)
                }
                None if serials.is_empty() => {
                    context.core.order.awaited = None;
                    return report;
                }
                None => {
                    for serial in serials {
                        let mut block = self.spare.take().unwrap_or_else(pool::take);
                        block.start(serial, context);
                        self.spare = give_turn(block, context, batch, &mut report);
                    }
                }
            }
            if !context.core.order.postponed.is_empty() {
                context.core.order.take_turn(batch.global);
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.spare.take().into_iter().for_each(pool::give);
    }
}

/// Runs a block, and [files](Report::file) it.
#[inline]
fn give_turn(
    mut block: Box<Block>,
    context: &mut Context,
    batch: &Batch,
    report: &mut Report,
) -> Option<Box<Block>> {
    let Batch { setup, global, timing, quantum, .. } = *batch;
    // Independent blocks all run, since one thread cannot know in time that another has faulted.
    if report.faulted.is_some() && !setup.kernel.independent {
        return None;
    }
    // A leader goes on with the turn that it began.
    let common = &mut block.common;
    let begun = if std::mem::take(&mut common.is_leading) { common.retired } else { 0 };
    if begun == 0 {
        timing.watch(common.serial, common.retired == 0, &mut common.trace);
    }
    if setup.race.is_some() {
        common_input::apply(std::mem::take(&mut block.own_writes), global.vram);
    }
    block.outcome = block.turn(context, quantum.saturating_sub(begun));
    if let Some(race) = &setup.race {
        block.own_writes = race.take_writes(global.vram);
    }
    report.file(block)
}
