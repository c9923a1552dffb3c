//! What all the warps of a grid have needed so far, in each phase of its kernel: the cycles of the
//! SMs' pipes, and the time that the warps would take if nothing were in their way.
//! Latencies were measured on an H100.

use strum::VariantArray;

use super::bound::Demand;
use super::plan::BlockPlan;
use super::schedule::Stall;
use super::traffic::Misses;
use super::{Bound, Model, cost};
use crate::ir::{Op, Space};

/// What each warp of a block adds to a barrier.
const BARRIER_CYCLES_PER_WARP: f64 = 2.0;
/// What a hit in L1 and one in L2 add to a load from shared memory.
const L1_LATENCY: f64 = 9.0;
const L2_LATENCY: f64 = 266.0;
/// L2 is in two halves. An atomic goes to the one that owns its address, and so does a load of what
/// has not been read since it was written. That share of such loads is fitted.
const FAR_LATENCY: f64 = 190.0;
const WRITTEN_FAR_SHARE: f64 = 0.7;
/// What a miss in L2 adds.
const DRAM_LATENCY_NS: f64 = 240.0;
/// What each further pass adds to an access in shared memory, and elsewhere.
const PASS_LATENCY: f64 = 2.0;
const LINE_LATENCY: f64 = 1.0;
/// Each round of an atomic that is a loop.
const ROUND_LATENCY: f64 = 90.0;
const ROUND_INSTRUCTIONS: f64 = 5.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Phase {
    pub pipes: Demand,
    pub latency: f64,
}

/// A sum over all warps, outside loops and inside them. Loops are where warps differ most.
#[derive(Clone, Copy, Debug, Default)]
pub struct Split([f64; 2]);

impl Split {
    fn add(&mut self, block: &BlockPlan, figure: f64) {
        self.0[usize::from(block.is_in_loop)] += figure;
    }

    pub fn all(self) -> f64 {
        self.0[0] + self.0[1]
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub phases: Vec<Phase>,
    retired: Split,
    pub issued: Split,
    pub latency: Split,
    /// What was retired after the last barrier, where warps no longer wait for each other.
    pub unbarred: f64,
    /// How long a warp waits for its first data.
    pub first_wait: f64,
    /// The machine instructions that any warp has come to.
    pub code: f64,
}

impl Tally {
    pub fn new(model: &Model) -> Self {
        let mut tally =
            Self { phases: vec![Phase::default(); model.plan.phases], ..Self::default() };
        tally.add_blocks(model);
        tally.add_passes(model);
        for stall in &model.plan.stalls {
            tally.add_stall(model, stall);
        }
        for &pipe in &Bound::VARIANTS[..Bound::LoadStore as usize] {
            let cycles = cost::cycles_per_operation(pipe, model.chip);
            for phase in &mut tally.phases {
                phase.pipes[pipe] *= cycles;
            }
        }
        tally
    }

    /// The part of `sum` that one of `count` warps or blocks has, if it has retired so much.
    pub fn part(&self, Split([straight, looped]): Split, retired: f64, count: f64) -> f64 {
        let [plain, in_loops] = self.retired.0;
        if in_loops == 0.0 || retired * count <= plain {
            retired * straight / plain.max(1.0)
        } else {
            straight / count + (retired - plain / count) * looped / in_loops
        }
    }

    fn wait(&mut self, block: &BlockPlan, cycles: f64) {
        self.latency.add(block, cycles);
        self.phases[block.phase].latency += cycles;
    }

    fn add_blocks(&mut self, Model { kernel, plan, shape, progress, .. }: &Model) {
        let gathering = BARRIER_CYCLES_PER_WARP * shape.warps as f64;
        let mut barred_phase = None;
        for (index, &count) in progress.counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let (block, count) = (&plan.blocks[index], count as f64);
            self.phases[block.phase].pipes.add(&block.operations, count);
            self.code += block.operations[Bound::Issue];
            let retired = kernel.blocks[index].code.len() as f64 * count;
            self.retired.add(block, retired);
            if block.ends_at_barrier {
                (self.unbarred, barred_phase) = (0.0, block.is_in_loop.then_some(block.phase));
            } else if barred_phase != Some(block.phase) {
                self.unbarred += retired;
            }
            self.issued.add(block, block.operations[Bound::Issue] * count);
            self.wait(block, (block.cycles + f64::from(block.ends_at_barrier) * gathering) * count);
        }
    }

    /// The plan has counted the first pass of each access.
    fn add_passes(&mut self, Model { plan, progress, .. }: &Model) {
        for site in &progress.sample.sites {
            let (access, it) = (&plan.accesses[site.access as usize], &site.footprint);
            let scale = progress.counts[access.block] as f64 / it.executions.max(1.0);
            let (further, rounds) = ((it.passes - it.executions) * scale, it.rounds * scale);
            let pipes = &mut self.phases[access.phase].pipes;
            pipes[Bound::LoadStore] += further - it.conflicts * scale;
            pipes[Bound::BankConflicts] += it.conflicts * scale;
            pipes[Bound::Issue] += rounds * ROUND_INSTRUCTIONS;
            let each = if site.space == Space::Shared { PASS_LATENCY } else { LINE_LATENCY };
            self.wait(&plan.blocks[access.block], (further * each).max(rounds * ROUND_LATENCY));
        }
    }

    fn add_stall(&mut self, Model { plan, progress, traffic, clocks, .. }: &Model, stall: &Stall) {
        let block_of = |index: u32| plan.accesses[index as usize].block;
        let waits = |&(index, share): &(u32, f64)| {
            let count = progress.counts[block_of(index)];
            // An unrolled loop that is soon over still waits once.
            let latch = plan.blocks[block_of(index)].unrolled_latch;
            let entries = latch.map_or(0, |latch| count.saturating_sub(progress.counts[latch]));
            (count as f64 * share).max(entries as f64)
        };
        let busiest = stall.loads.iter().max_by(|a, b| waits(a).total_cmp(&waits(b)));
        let Some(busiest) = busiest.filter(|load| waits(load) > 0.0) else { return };
        // The chances that all its loads find their data in L1, and that none goes to DRAM.
        let (mut in_l1, mut in_l2, mut reply) = (1.0, 1.0, 0.0);
        for load @ &(index, _) in &stall.loads {
            let access = &plan.accesses[index as usize];
            let unseen = f64::from(access.space == Space::Global);
            let unseen = Misses { l1: unseen, l2: unseen * traffic.cold_share, written: 0.0 };
            let misses = progress.sample.slot(index).map_or(unseen, |slot| traffic.misses[slot]);
            let part = waits(load) / waits(busiest);
            in_l1 *= 1.0 - misses.l1 * part;
            in_l2 *= 1.0 - misses.l2 * part;
            let is_atomic = matches!(access.op, Op::Atomic(..));
            let far = if is_atomic { misses.l1 } else { misses.written * WRITTEN_FAR_SHARE };
            reply = f64::max(reply, FAR_LATENCY * far * part);
        }
        let dram_latency = DRAM_LATENCY_NS * f64::from(clocks.core_mhz) / 1e3;
        let beyond = |cycles: f64| (cycles - stall.slack).max(0.0);
        let wait = in_l1 * beyond(L1_LATENCY)
            + (in_l2 - in_l1) * beyond(reply + L2_LATENCY)
            + (1.0 - in_l2) * beyond(L2_LATENCY + dram_latency);
        self.wait(&plan.blocks[block_of(busiest.0)], wait * waits(busiest));
        if self.first_wait == 0.0 {
            self.first_wait = wait;
        }
    }
}
