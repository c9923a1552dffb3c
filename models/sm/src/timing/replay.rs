//! How long the warps of an observed block would take with an SM to themselves.
//!
//! Instructions issue in order, but a result is ready as early as its operands allow, because the
//! assembler moves loads and other slow work to the start of their basic block.

use super::Bound;
use super::cost::{SCHEDULERS, cycles_per_operation};
use super::plan::{Plan, UNROLL_FACTOR};
use crate::Chip;
use crate::ir::{BarrierOp, Kernel, Op, Space};

/// What the latest access by one instruction met.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delay {
    /// Cycles on top of the instruction's least latency.
    pub cycles: f64,
    pub leaves_sm: bool,
}

/// A time, and how many trips to L2 lie on the path to it. Some of those go on to DRAM.
#[derive(Clone, Copy, Debug, Default)]
pub struct Path {
    pub cycles: f64,
    pub trips: f64,
}

impl Path {
    fn later(self, other: Self) -> Self {
        if other.cycles > self.cycles { other } else { self }
    }

    fn after(self, cycles: f64) -> Self {
        Self { cycles: self.cycles + cycles, ..self }
    }

    pub fn plus(self, other: Self, times: f64) -> Self {
        Self { cycles: self.cycles + other.cycles * times, trips: self.trips + other.trips * times }
    }
}

#[derive(Clone, Debug, Default)]
struct Warp {
    /// When it issues its next instruction.
    now: Path,
    /// Nothing can be moved before this: the last branch or barrier.
    fence: Path,
    /// When each register is ready.
    ready: Vec<Path>,
    /// The number of the barrier that it waits at.
    barrier: Option<u64>,
    rounds: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Replay {
    warps: Vec<Warp>,
    barriers_passed: u64,
    last_arrival: Path,
    last_release: Path,
}

/// What replays need to know of the launch.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub kernel: &'a Kernel,
    pub plan: &'a Plan,
    pub chip: &'a Chip,
}

impl Replay {
    pub fn new(kernel: &Kernel, warps: usize) -> Self {
        let warp = Warp { ready: vec![Path::default(); kernel.registers], ..Warp::default() };
        Self { warps: vec![warp; warps], ..Self::default() }
    }

    /// Takes a warp through a basic block, and gives the time that it spent. `delays` has an entry
    /// for each instruction of the block.
    pub fn enter(&mut self, machine: Machine, warp: usize, block: usize, delays: &[Delay]) -> Path {
        let warp = &mut self.warps[warp];
        let start = warp.now;
        if let Some(barrier) = warp.barrier.take() {
            if barrier == self.barriers_passed {
                self.barriers_passed += 1;
                self.last_release = self.last_arrival;
            }
            warp.now = warp.now.later(self.last_release);
            warp.fence = warp.now;
        }
        warp.run(machine, block, delays);
        let last = &machine.kernel.code[machine.kernel.blocks[block].code.end as usize - 1];
        if matches!(last.op, Op::Barrier(op) if op != BarrierOp::Arrive) {
            warp.barrier = Some(self.barriers_passed);
            self.last_arrival = self.last_arrival.later(warp.now);
        }
        warp.now.plus(start, -1.0)
    }

    /// The cycles of the slowest warp, and of the average one.
    pub fn slowest_and_mean(&self) -> (f64, f64) {
        let cycles = || self.warps.iter().map(|warp| warp.now.cycles);
        (cycles().fold(0.0, f64::max), cycles().sum::<f64>() / self.warps.len() as f64)
    }
}

impl Warp {
    fn run(&mut self, Machine { kernel, plan, chip }: Machine, block: usize, delays: &[Delay]) {
        let (code, shape) = (&kernel.blocks[block], &plan.blocks[block]);
        if code.latch.is_some() {
            // The machine code has no such block: its loop's branch jumps back by itself.
            return;
        }
        let costs = &plan.costs[code.code.start as usize..code.code.end as usize];
        // A load cannot pass a store that might be to the same place.
        let mut last_store = [self.fence; 2];
        for ((instr, cost), delay) in kernel.instructions(code).iter().zip(costs).zip(delays) {
            let operands = instr.reads().map(|reg| self.ready[reg.index as usize]);
            let mut start = operands.fold(self.fence, Path::later);
            if let Op::Load(place) | Op::Store(place) | Op::Atomic(_, place) = instr.op {
                let last_store = &mut last_store[usize::from(place.space == Space::Shared)];
                start = start.later(*last_store);
                if !matches!(instr.op, Op::Load(_)) {
                    *last_store = start;
                }
            }
            let trips = start.trips + f64::from(delay.leaves_sm);
            let ready = Path { trips, ..start.after(cost.latency + delay.cycles) };
            for reg in &instr.destinations {
                self.ready[reg.index as usize] = ready;
            }
            if matches!(instr.op, Op::Fence | Op::Builtin(_)) {
                self.now = self.now.after(cost.latency);
                self.fence = self.now;
            } else if cost.issued + cost.operations > 0.0 {
                // All the schedulers share one load-store unit, but each has its own arithmetic.
                let share = if cost.pipe == Bound::LoadStore { 1.0 } else { SCHEDULERS };
                let busy = cost.operations * cycles_per_operation(cost.pipe, chip) * share;
                self.now = self.now.later(start).after(cost.issued.max(busy));
            }
        }
        self.rounds = if shape.is_unrolled { (self.rounds + 1) % UNROLL_FACTOR } else { 0 };
        if self.rounds == 0 {
            let latency = costs.last().filter(|_| !shape.falls_through).map(|cost| cost.latency);
            self.now = self.now.after(latency.unwrap_or(0.0));
            self.fence = self.now;
        } else {
            self.fence = last_store[0].later(last_store[1]);
        }
    }
}
