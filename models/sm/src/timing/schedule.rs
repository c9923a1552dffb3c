//! How long each basic block takes a warp that is alone, and where it stalls for memory.
//!
//! Instructions issue in order, but a result is ready as early as its operands allow, because the
//! assembler moves slow work up as far as the last branch. Loads that are then under way together
//! cost one wait, whose length each launch settles.

use super::Bound;
use super::cost::{Cost, PREDICATE_LATENCY, SCHEDULERS, cycles_per_operation};
use super::plan::{Plan, UNROLL_FACTOR, place, range};
use crate::Chip;
use crate::ir::{Class, Instr, Kernel, Op, Space};

/// To save registers, the assembler moves arithmetic up past only so many instructions, and keeps
/// only so many loads under way. Fitted.
const REORDERED_INSTRUCTIONS: f64 = 24.0;
const LOADS_UNDER_WAY: f64 = 16.0;

/// Loads that a warp waits for together.
#[derive(Clone, Debug, Default)]
pub struct Stall {
    /// Their places in [`Plan::accesses`], and how often the warp waits for each execution.
    pub loads: Vec<(u32, f64)>,
    /// The cycles of other work that it does meanwhile.
    pub slack: f64,
}

/// So many cycles and so many stalls from the start.
#[derive(Clone, Copy, Default)]
struct Time {
    cycles: f64,
    stalls: usize,
}

impl Time {
    fn later(self, other: Self) -> Self {
        Self { cycles: self.cycles.max(other.cycles), stalls: self.stalls.max(other.stalls) }
    }

    fn after(self, cycles: f64) -> Self {
        Self { cycles: self.cycles + cycles, ..self }
    }
}

#[derive(Default)]
struct Warp {
    /// When it issues its next instruction.
    now: Time,
    /// Nothing can be moved before this: the last branch or barrier.
    fence: Time,
    /// A load cannot pass a store that might be to the same place: shared, local and global.
    last_store: [Time; 3],
    /// When each register is ready.
    ready: Vec<Time>,
    /// When each instruction issued, and the stall that each load is in.
    issued: Vec<f64>,
    loaded: Vec<usize>,
    stalls: Vec<Stall>,
    /// When the loads of each stall would be back from L1.
    due: Vec<f64>,
}

/// Takes a warp through every block in turn.
pub fn time_blocks(kernel: &Kernel, plan: &mut Plan) {
    let mut warp = Warp { ready: vec![Time::default(); kernel.registers], ..Warp::default() };
    for (index, block) in kernel.blocks.iter().enumerate() {
        let shape = plan.blocks[index].clone();
        let rounds = if shape.unrolled_latch.is_some() { UNROLL_FACTOR } else { 1 };
        let start = warp.now.cycles;
        for pc in (0..rounds).flat_map(|_| range(block)) {
            let access = (plan.access_at[pc], 1.0 / rounds as f64);
            warp.issue(&kernel.code[pc], &plan.costs[pc], access);
        }
        if block.latch.is_some() {
            // What a round has fetched ahead, the next one needs.
            warp.wait_until(Time { stalls: warp.stalls.len(), ..warp.now });
        }
        if !shape.falls_through {
            warp.now = warp.now.after(plan.costs[block.code.end as usize - 1].latency);
        }
        if !shape.falls_through || block.latch.is_some() {
            warp.fence = warp.now;
        }
        plan.blocks[index].cycles = (warp.now.cycles - start) / rounds as f64;
        if let Some(guard) = shape.guard {
            // A warp with no lane in it waits for no result, but issues it all the same.
            let issued = plan.costs[range(block)].iter().map(|cost| cost.issued).sum::<f64>();
            let skipping = plan.blocks[index].cycles.min(2.0 * issued);
            plan.blocks[guard].cycles += skipping;
            plan.blocks[index].cycles -= skipping;
        }
    }
    plan.stalls = warp.stalls;
}

impl Warp {
    fn issue(&mut self, instr: &Instr, cost: &Cost, access: (u32, f64)) {
        let operands = instr.reads().map(|reg| {
            let is_control = reg.class == Class::Pred && !matches!(instr.op, Op::Int(_));
            self.ready[reg.index as usize].after(if is_control { PREDICATE_LATENCY } else { 0.0 })
        });
        let mut start = operands.fold(self.fence, Time::later);
        let is_access = access.0 != u32::MAX;
        let place = place(instr).filter(|place| is_access && place.space != Space::Const);
        if let Some(place) = place.filter(|place| !place.is_read_only) {
            let kind = [Space::Shared, Space::Local].iter().position(|&it| it == place.space);
            let last_store = &mut self.last_store[kind.unwrap_or(2)];
            start = start.later(*last_store);
            if !instr.op.only_reads() {
                *last_store = start;
            }
        }
        let leaves = place.map_or(matches!(instr.op, Op::Image(_)), |it| it.space != Space::Shared);
        let ready = if leaves && !instr.destinations.is_empty() {
            self.load(start, cost, access)
        } else {
            let oldest = self.issued.len().checked_sub(REORDERED_INSTRUCTIONS as usize);
            start.cycles = start.cycles.max(oldest.map_or(0.0, |at| self.issued[at]));
            start.after(cost.latency)
        };
        for reg in &instr.destinations {
            self.ready[reg.index as usize] = ready;
        }
        if cost.is_opaque {
            self.wait_until(start);
            self.now = self.now.after(cost.latency);
            self.fence = self.now;
            for reg in &instr.destinations {
                self.ready[reg.index as usize] = self.now;
            }
        } else if cost.issued > 0.0 {
            self.wait_until(start);
            self.now = self.now.after(busy(cost));
            self.issued.push(self.now.cycles);
        }
    }

    /// Puts a load in a stall, and gives the time of its result.
    fn load(&mut self, start: Time, cost: &Cost, access: (u32, f64)) -> Time {
        let oldest = self.loaded.len().checked_sub(LOADS_UNDER_WAY as usize);
        let index = start.stalls.max(oldest.map_or(0, |at| self.loaded[at] + 1));
        if index == self.stalls.len() {
            self.stalls.push(Stall::default());
            self.due.push(0.0);
        }
        self.stalls[index].loads.push(access);
        self.due[index] = self.due[index].max(self.now.cycles + cost.latency);
        self.loaded.push(index);
        Time { cycles: start.cycles + cost.latency, stalls: index + 1 }
    }

    fn wait_until(&mut self, time: Time) {
        for index in self.now.stalls..time.stalls {
            self.stalls[index].slack = (self.now.cycles - self.due[index]).max(0.0);
        }
        self.now = self.now.later(time);
    }
}

/// The cycles for which an instruction keeps a scheduler, or its part of a pipe. Pipes that are
/// narrower on another chip show in that chip's throughput.
fn busy(cost: &Cost) -> f64 {
    let cycles = |pipe, operations: f64| operations * cycles_per_operation(pipe, &Chip::H100);
    let own =
        if cost.pipe == Bound::SpecialFunctions { 0.0 } else { cycles(cost.pipe, cost.operations) };
    let own = own * if cost.pipe == Bound::LoadStore { 2.0 } else { SCHEDULERS };
    let general = cycles(Bound::Fp32, cost.fp32).max(cycles(Bound::Integer, cost.integer));
    cost.issued.max(own).max(general * SCHEDULERS)
}
