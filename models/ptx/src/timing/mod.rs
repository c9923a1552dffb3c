//! Simulated kernel time, from what the kernel did.
//!
//! Both executors count exactly how often warps enter each basic block. A few blocks of the grid,
//! which the model chooses, run in the interpreter and report every step and address as well.

use std::sync::Arc;

use crate::grid::setup::Setup;
use crate::ir::{Instr, Kernel, LANES, Lanes, Op, Space, Ty};
use crate::{Chip, Clocks};

/// An observed block's turn ends at the first round after this many instructions.
pub const OBSERVED_QUANTUM: u64 = 1 << 15;

/// One step of an observed block. Its warps take turns, each running to a barrier or for a while.
#[derive(Debug)]
pub enum Event {
    /// Lanes start a basic block.
    Enter { warp: usize, block: u32, mask: u32 },
    /// A load, store or atomic. A generic one has the space of its first lane.
    Access { warp: usize, pc: u32, space: Space, mask: u32, addresses: Box<Lanes> },
}

/// What all the blocks did in one slice.
pub struct Work<'a> {
    /// How often a warp entered each basic block.
    pub counts: &'a [u64],
    pub instructions: u64,
    /// Thread blocks started since the launch.
    pub started: u64,
    /// Thread blocks that finished in this slice.
    pub finished: u64,
    /// The slice lasts at least this long, because warps slept or only waited.
    pub least_ps: u64,
}

/// A kernel's time so far, and what bounded it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelProfile {
    /// The kernel's name.
    pub kernel: String,
    /// The sum of its slices.
    pub duration_ps: u64,
    /// Warp instructions retired.
    pub instructions: u64,
    /// The resource that took longest.
    pub bound: Bound,
}

/// What can bound a kernel's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Bound {
    /// The schedulers' rate of issuing instructions.
    Issue,
    /// Chains of dependent instructions, with too few warps to hide them.
    Latency,
}

#[derive(Debug)]
pub struct Timing {
    kernel: Arc<Kernel>,
    chip: Chip,
    blocks: u64,
    warps: u64,
    profile: KernelProfile,
}

impl Timing {
    pub fn new(setup: &Setup, chip: &Chip) -> Self {
        let kernel = setup.kernel.info.name.clone();
        let profile =
            KernelProfile { kernel, duration_ps: 0, instructions: 0, bound: Bound::Issue };
        Self {
            kernel: setup.kernel.clone(),
            chip: chip.clone(),
            blocks: setup.blocks,
            warps: setup.warps as u64,
            profile,
        }
    }

    /// Whether the next turn of block `serial`, which has retired so much, is to be observed.
    /// Host threads ask in any order, so the answer may depend only on earlier slices.
    pub fn observes(&self, _serial: u64, _retired: u64) -> bool {
        false
    }

    /// Takes one observed turn. Turns come in the order of the grid, before their slice is timed.
    pub fn observe(&mut self, _serial: u64, _events: &[Event]) {}

    /// The slice's duration in picoseconds, and the chip's activity from 0 to 1.
    pub fn slice(&mut self, work: &Work, clocks: Clocks) -> (u64, f64) {
        let sms = self.blocks.min(self.chip.sm_count.max(1).into()) as f64;
        let block_cycles = |block| {
            self.kernel.instructions(block).iter().map(|instr| self.cycles(instr)).sum::<f64>()
        };
        let entered = self.kernel.blocks.iter().zip(work.counts).filter(|(_, count)| **count > 0);
        let issue =
            entered.map(|(block, &count)| block_cycles(block) * count as f64).sum::<f64>() / sms;
        let latency = 4.0 * work.instructions as f64 / (self.blocks as f64 * self.warps as f64);
        let duration_ps = ((issue.max(latency) * 1e6 / f64::from(clocks.core_mhz.max(1))) as u64)
            .max(work.least_ps);
        self.profile.duration_ps += duration_ps;
        self.profile.instructions += work.instructions;
        self.profile.bound = if issue >= latency { Bound::Issue } else { Bound::Latency };
        (
            duration_ps,
            issue / issue.max(latency).max(1e-9) * sms / f64::from(self.chip.sm_count.max(1)),
        )
    }

    pub fn profile(&self) -> KernelProfile {
        self.profile.clone()
    }

    /// What one warp instruction takes of an SM.
    fn cycles(&self, instr: &Instr) -> f64 {
        let lanes = match instr.op {
            Op::Float(..) if instr.ty == Ty::F64 => self.chip.fp64_lanes,
            Op::Int(_) => self.chip.int_lanes,
            Op::Load(_) | Op::Store(_) | Op::Atomic(..) => LANES as u32,
            _ => self.chip.fp32_lanes,
        };
        LANES as f64 / f64::from(lanes.max(1))
    }
}
