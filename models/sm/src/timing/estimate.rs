//! The time of all that a grid has done so far. Constants were measured on an H100.

use super::bound::{Demand, overlapped};
use super::loads::Load;
use super::placement::{self, Need};
use super::plan::Plan;
use super::tally::Tally;
use super::traffic::{Flow, Traffic};
use super::{Bound, Progress, Shape};
use crate::ir::Kernel;
use crate::{Chip, Clocks};

/// What a profiler shows for an empty kernel, beyond its one block.
const LAUNCH_CYCLES: f64 = 1600.0;
/// The cycles between one block's start on an SM and the next's, unless its warps take longer.
const BLOCK_INTERVAL: f64 = 157.0;
const WARP_INTERVAL: f64 = 5.4;
/// The cycles for which a block holds its place before its first instruction and after its last.
const BLOCK_TURNOVER: f64 = 150.0;
/// Fitted to PyTorch's kernels: what fetching each instruction takes the first warp to come to it.
const FETCH_CYCLES: f64 = 2.5;
/// The share of DRAM's peak bandwidth that kernels get.
const DRAM_EFFICIENCY: f64 = 0.92;

/// Fitted: how much of the time that a kernel's phases would save by overlapping they lose again,
/// because the warps of a first wave all go through each phase together.
const IN_STEP: f64 = 0.7;
/// Fitted: operands do not always lie in different banks of the register file.
const REGISTER_CLASH: f64 = 1.2;
/// Fitted: how much of the slowest warp's lead over the mean leaves schedulers idle.
const SKEW: f64 = 0.4;
/// Fitted: how much of that lead keeps the next block waiting, which needs room on every scheduler.
const LINGERING: f64 = 0.2;

/// Placing a block costs the host about as much as a hundred instructions.
const INSTRUCTIONS_PER_PLACED_BLOCK: u64 = 1000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub cycles: f64,
    /// For how many of those each resource is busy, on the busiest SM.
    pub demand: Demand,
}

pub struct Model<'a> {
    pub kernel: &'a Kernel,
    pub plan: &'a Plan,
    pub chip: &'a Chip,
    pub shape: &'a Shape,
    pub progress: &'a Progress,
    pub traffic: &'a Traffic,
    /// Whether the instruction caches have the kernel.
    pub has_code: bool,
    pub clocks: Clocks,
}

impl Model<'_> {
    pub fn estimate(&self) -> Estimate {
        let Self { shape, progress, traffic, .. } = *self;
        let (blocks, started) = (shape.blocks as f64, progress.started.max(1) as f64);
        let (instructions, is_balanced) = (progress.instructions as f64, self.plan.draws_work);
        let slowest = if is_balanced {
            instructions / shape.warps as f64
        } else {
            progress.totals.slowest as f64
        };
        let tally = Tally::new(self);
        let (mut pipes, mut flow) = (Demand::default(), Flow::default());
        for (phase, part) in tally.phases.iter().zip(&traffic.flows) {
            pipes.add(&phase.pipes, 1.0);
            flow.add(part, 1.0);
        }
        let warp_starts = WARP_INTERVAL * shape.warps as f64;
        let interval = BLOCK_INTERVAL.max(warp_starts);
        let (all_busy, all_warps) = (busy(&pipes), started * shape.warps as f64);
        let need = |total: f64, slowest: f64| {
            let part = tally.part(tally.issued, total, started) / tally.issued.all().max(1.0);
            let busy = (all_busy * self.skew(total, slowest)).max(flow.port_cycles) * part;
            let path = tally.part(tally.latency, slowest, all_warps);
            Need { lifetime: BLOCK_TURNOVER + warp_starts + path, busy: busy.max(interval) }
        };
        let mean = need(instructions / started, slowest / started);

        // No other work hides the first wave's wait for its first data.
        let head = (BLOCK_TURNOVER + tally.first_wait).min(mean.lifetime) * started / blocks;
        let ramp = (shape.resident - 1) as f64 * interval;
        let brief = need(instructions / started, instructions / all_warps).lifetime;
        let tenure =
            self.tenure((1.0 - brief / mean.lifetime) * tally.unbarred / instructions.max(1.0));
        let waiting = (mean.lifetime * tenure * self.waves() + ramp) * started / blocks - head;
        let mut demand = self.demand(&pipes, &flow, waiting);
        demand[Bound::Atomics] = traffic.queue_cycles;
        demand[Bound::BlockLaunch] = (started * self.share() - 1.0).max(0.0) * interval;
        let skew = self.skew(instructions, slowest);
        let mut cycles = head + combined(&demand, skew) + self.lost_overlap(&tally, &pipes, &flow);

        if !is_balanced && !progress.totals.is_even(progress.instructions, progress.started) {
            let level = head + overlapped(&[waiting, mean.busy * started * self.share()]);
            let (uneven, even) = (self.uneven(level, head, tenure, need), cycles);
            cycles =
                (even * even + (uneven * uneven - level * level).max(-even * even / 2.0)).sqrt();
            // The heaviest block's own bound is the grid's, if the chip is mostly waiting for it.
            let Load { total, slowest, .. } = progress.totals.heaviest;
            let heaviest = need(total as f64, slowest as f64);
            if uneven > 2.0 * even && heaviest.busy > heaviest.lifetime {
                demand = Demand::default();
                demand.add(&pipes, uneven / all_busy);
            } else if uneven > 2.0 * even {
                demand[Bound::Latency] = uneven;
            }
        }
        // The two are one path, which goes by the name of what it is mostly spent on.
        let [useful, wasted] = [Bound::LoadStore, Bound::BankConflicts];
        let (name, other) =
            if demand[wasted] > demand[useful] { (wasted, useful) } else { (useful, wasted) };
        demand[name] += std::mem::take(&mut demand[other]);
        let fetching = if self.has_code { 0.0 } else { tally.code * FETCH_CYCLES };
        Estimate { cycles: LAUNCH_CYCLES + fetching + cycles, demand }
    }

    /// The busiest SM's share of the blocks.
    fn share(&self) -> f64 {
        self.shape.share as f64 / self.shape.blocks as f64
    }

    fn waves(&self) -> f64 {
        self.shape.share.div_ceil(self.shape.resident) as f64
    }

    /// The share of its lifetime for which a block keeps others out, if its mean warp ends `early`
    /// by a share. A warp that exits gives up its slot and its registers at once.
    fn tenure(&self, early: f64) -> f64 {
        let least = self.shape.resident as f64 / self.shape.places as f64;
        let each = (1.0 - early * (1.0 - LINGERING)).max(least).min(1.0);
        (1.0 + (self.waves() - 1.0) * each) / self.waves()
    }

    /// A warp stays with one of the SM's four schedulers, so uneven warps leave some idle.
    fn skew(&self, total: f64, slowest: f64) -> f64 {
        let lead = (slowest * self.shape.warps as f64 / total.max(1.0) - 1.0).clamp(0.0, 3.0);
        1.0 + SKEW * lead / (self.shape.resident as f64).sqrt()
    }

    /// What the work asks of the busiest SM and of what the SMs share, if blocks are alike.
    fn demand(&self, pipes: &Demand, flow: &Flow, waiting: f64) -> Demand {
        let (Self { chip, clocks, .. }, mut demand) = (self, Demand::default());
        demand.add(pipes, self.share());
        let l2_cycles = flow.l2_bytes / f64::from(chip.l2_bytes_per_clock.max(1));
        demand[Bound::L2] = l2_cycles.max(flow.port_cycles * self.share());
        let dram_bytes_per_micro =
            f64::from(chip.dram_bytes_per_clock) * f64::from(clocks.memory_mhz) * DRAM_EFFICIENCY;
        demand[Bound::Dram] =
            flow.dram_bytes / dram_bytes_per_micro.max(1.0) * f64::from(clocks.core_mhz);
        demand[Bound::Latency] = waiting;
        demand
    }

    /// Later waves drift apart, so that one warp's phase overlaps with the others'.
    fn lost_overlap(&self, tally: &Tally, pipes: &Demand, flow: &Flow) -> f64 {
        let each_warp = self.waves() / (self.shape.blocks as f64 * self.shape.warps as f64);
        let time = |pipes, flow, latency: f64| {
            combined(&self.demand(pipes, flow, latency * each_warp), 1.0)
        };
        let phases =
            tally.phases.iter().zip(&self.traffic.flows).filter(|(it, _)| it.latency > 0.0);
        let apart =
            phases.map(|(phase, flow)| time(&phase.pipes, flow, phase.latency)).sum::<f64>();
        (apart - time(pipes, flow, tally.latency.all())).max(0.0) * IN_STEP / self.waves().sqrt()
    }

    /// When the SMs finish, which would be after `level` cycles if all blocks were alike.
    fn uneven(&self, level: f64, head: f64, tenure: f64, need: impl Fn(f64, f64) -> Need) -> f64 {
        let Self { shape, progress, .. } = *self;
        let (blocks, places) = (shape.blocks as f64, shape.sms * shape.resident);
        let end = |load: Load| {
            let Need { lifetime, busy } = need(load.total as f64, load.slowest as f64);
            let start = level * load.serial.saturating_sub(places) as f64 / blocks;
            let alone = head + overlapped(&[lifetime - head, busy]);
            start + alone * progress.started as f64 / blocks
        };
        let straggler = end(progress.totals.heaviest).max(end(progress.totals.longest));
        if progress.last_loads.is_empty() {
            // Later blocks may yet fill the gaps.
            return straggler.max(level * blocks / (shape.share * shape.sms) as f64);
        }
        let affordable = (progress.instructions / INSTRUCTIONS_PER_PLACED_BLOCK).max(4 * places);
        let skipped = progress.last_loads.len().saturating_sub(affordable as usize);
        let loads = &progress.last_loads[skipped..];
        let placed = loads.iter().map(|load| f64::from(load[0])).sum::<f64>();
        let earlier = level * (1.0 - placed / progress.instructions as f64).max(0.0);
        let needs = loads.iter().map(|load| need(load[0].into(), load[1].into()));
        let needs = needs.map(|need| Need { lifetime: need.lifetime * tenure, ..need });
        straggler.max(earlier + placement::makespan(shape, needs))
    }
}

/// How long an SM needs for these cycles of its pipes.
fn busy(pipes: &Demand) -> f64 {
    use Bound::{Fp64, Integer, Registers, SpecialFunctions, Tensor};
    // That pipe is as wide as the schedulers, so it only takes their slots.
    let issue = pipes[Bound::Issue].max(pipes[Bound::Fp32]).max(pipes[Registers] * REGISTER_CLASH);
    let load_store = pipes[Bound::LoadStore] + pipes[Bound::BankConflicts];
    overlapped(&[
        issue,
        load_store,
        pipes[Fp64],
        pipes[Integer],
        pipes[SpecialFunctions],
        pipes[Tensor],
    ])
}

/// Queues for memory add to its latency long before it is always busy, hence their 2-norm.
fn combined(demand: &Demand, skew: f64) -> f64 {
    let memory = overlapped(&[demand[Bound::L2], demand[Bound::Dram]]);
    let queued = (memory * memory + demand[Bound::Latency] * demand[Bound::Latency]).sqrt();
    overlapped(&[queued, busy(demand) * skew, demand[Bound::BlockLaunch], demand[Bound::Atomics]])
}
