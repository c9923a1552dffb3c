//! The whole grid's traffic to L2 and DRAM, from the sites' averages and their exact counts.
//! Speeds were measured on an H100.
//!
//! Sites whose addresses overlap form a region, which is usually one array. Its size limits what
//! can miss: an SM reads a small table only once, and the chip reads a larger one only once.

use std::ops::Range;

use egpusim_ptx::store::Key;

use super::coalesce::{LINE_BYTES, SECTOR_BYTES};
use super::l2::{Found, L2Contents, Used, lost_share, random_miss_share};
use super::plan::{AccessPlan, Plan};
use super::site::{Site, sums};
use super::{Progress, Shape, atomics};
use crate::ir::{LANES, Op, Space};

/// What L2 spends on these, in bytes that it could have read meanwhile.
const LEAST_REQUEST_BYTES: f64 = 51.0;
const WRITTEN_SECTOR_BYTES: f64 = 52.0;
const PARTLY_WRITTEN_SECTOR_BYTES: f64 = 105.0;
const UPDATE_BYTES: f64 = 80.0;
/// Fitted: the share of a warp's successive stores to one sector that reach L2 as one.
const MERGED: f64 = 0.9;
/// Bytes a cycle between one SM and L2. It also sends at most one request a cycle.
const PORT_READ_BYTES: f64 = 64.0;
const PORT_WRITE_BYTES: f64 = 40.0;
/// DRAM moves two sectors at a time, and loses time on opening a row for so little.
const BURST_BYTES: f64 = 64.0;
const LEAST_LINE_BYTES: f64 = 96.0;

const SECTOR: f64 = SECTOR_BYTES as f64;
const LINE: f64 = LINE_BYTES as f64;

/// The chances that one execution of a load waits for L2, and for DRAM.
#[derive(Clone, Copy, Debug, Default)]
pub struct Misses {
    pub l1: f64,
    pub l2: f64,
    /// The share of its data that only the half of L2 in which it was written has.
    pub written: f64,
}

sums! {
    Flow {
        /// The work of L2 and of DRAM, in bytes that they could have streamed meanwhile.
        l2_bytes,
        dram_bytes,
        /// Of all the SMs' ports together.
        port_cycles,
    }
}

impl Flow {
    fn read(&mut self, site: &Site, sectors: f64) {
        let requests = sectors * site.footprint.lines / site.footprint.sectors.max(1.0);
        self.l2_bytes += (sectors * SECTOR).max(requests * LEAST_REQUEST_BYTES);
        self.port_cycles += (sectors * SECTOR / PORT_READ_BYTES).max(requests);
    }

    fn write(&mut self, Site { footprint, .. }: &Site, scale: f64) {
        let whole = footprint.sectors - footprint.partial;
        self.l2_bytes += scale
            * (whole * WRITTEN_SECTOR_BYTES + footprint.partial * PARTLY_WRITTEN_SECTOR_BYTES);
        self.port_cycles +=
            scale * (footprint.sectors * SECTOR / PORT_WRITE_BYTES).max(footprint.lines);
    }
}

#[derive(Debug, Default)]
pub struct Traffic {
    /// For each phase of the kernel.
    pub flows: Vec<Flow>,
    /// Of the busiest unit in L2.
    pub queue_cycles: f64,
    /// For each site of the sample.
    pub misses: Vec<Misses>,
    /// The share of the grid's data that L2 did not have.
    pub cold_share: f64,
    used: Vec<Used>,
    footprint: f64,
}

/// A site, scaled to the whole grid.
struct Use<'a> {
    slot: usize,
    site: &'a Site,
    access: &'a AccessPlan,
    executions: f64,
}

impl Use<'_> {
    /// How many of the grid's executions each observed one stands for.
    fn scale(&self) -> f64 {
        self.executions / self.site.footprint.executions.max(1.0)
    }

    /// Scales a figure of the first executions by the sectors of all, but for repeats.
    fn fresh(&self, figure: f64) -> f64 {
        let Site { footprint, reuse, repeats, .. } = self.site;
        let share = 1.0 - repeats.repeated / repeats.executions;
        figure / reuse.sectors.max(1.0) * footprint.sectors * self.scale() * share
    }

    /// The same for repeats, of which so many found the data gone.
    fn again(&self, figure: f64, gone: f64) -> f64 {
        let Site { footprint, reuse, repeats, .. } = self.site;
        figure / reuse.sectors.max(1.0) * footprint.sectors * self.scale() * gone
            / repeats.executions
    }

    /// The share of its executions that wait for L2, likewise.
    fn waits(&self) -> f64 {
        let Site { reuse, repeats, .. } = self.site;
        let kept = (repeats.repeated - repeats.evicted) / repeats.executions;
        let share = reuse.waits / reuse.executions.max(1.0) * (1.0 - kept);
        if self.access.op.is_cached_read() { share } else { 1.0 }
    }

    /// The sectors that it asks L2 for, if only its own block fills L1.
    fn missed_sectors(&self) -> f64 {
        let Site { footprint, reuse, repeats, .. } = self.site;
        if !self.access.op.is_cached_read() {
            return footprint.sectors * self.scale();
        }
        self.fresh(reuse.new_sectors + reuse.evicted)
            + self.again(reuse.new_sectors, repeats.evicted)
    }
}

/// What blocks read, or write, for the first time. Other blocks may have done so before.
#[derive(Clone, Copy, Default)]
struct Touched {
    bursts: f64,
    lines: f64,
    /// The bursts that are in no order.
    scattered: f64,
}

#[derive(Default)]
struct Region {
    span: Range<u64>,
    /// Its size, with the parts that no observed block came to.
    bytes: f64,
    uses: Range<usize>,
    /// Written, then read.
    touched: [Touched; 2],
}

impl Region {
    fn footprint(&self) -> f64 {
        (self.touched[0].lines.max(self.touched[1].lines) * LINE).min(self.bytes)
    }

    /// The work of DRAM, and the bytes that cross its bus.
    fn dram_bytes(&self, touched: Touched, cold: f64, l2_bytes: f64) -> (f64, f64) {
        let bytes = touched.bursts * BURST_BYTES;
        if bytes == 0.0 {
            return (0.0, 0.0);
        }
        // Blocks that go through an array in order find what their neighbours have fetched.
        let scattered = touched.scattered / touched.bursts;
        let again = (bytes - self.bytes).max(0.0) * random_miss_share(self.bytes, l2_bytes);
        let moved = bytes.min(self.bytes) * cold + again * scattered;
        let lines = touched.lines.min(if scattered > 0.5 { f64::MAX } else { self.bytes / LINE });
        let bursts = if scattered > 0.5 { bytes } else { bytes.min(self.bytes) };
        (moved * (lines * LEAST_LINE_BYTES / bursts).max(1.0), moved)
    }
}

impl Traffic {
    pub fn new(plan: &Plan, shape: &Shape, progress: &Progress, l2: &L2Contents) -> Self {
        let Progress { sample, counts, started, .. } = progress;
        let all = sample.sites.iter().enumerate().map(|(slot, site)| {
            let access = &plan.accesses[site.access as usize];
            Use { slot, site, access, executions: counts[access.block] as f64 }
        });
        let (mut global, others): (Vec<_>, Vec<_>) =
            all.partition(|it| it.site.space == Space::Global);
        global.sort_unstable_by_key(|it| (it.site.span.start, it.slot));
        let regions = regions(&global, *started, shape);
        let mut traffic = Self {
            flows: vec![Flow::default(); plan.phases],
            misses: vec![Misses::default(); sample.sites.len()],
            footprint: regions.iter().map(Region::footprint).sum(),
            ..Self::default()
        };
        traffic.add_local(others.iter().filter(|it| it.site.space == Space::Local), shape);
        let footprint = traffic.footprint;
        for region in regions {
            let found = l2.find(&region.span, footprint, shape.l2_bytes);
            traffic.cold_share += found.cold * region.footprint() / footprint.max(1.0);
            let queue = traffic.add_region(&region, &global[region.uses.clone()], found, shape);
            let [first, end] = [region.span.start & !(SECTOR_BYTES - 1), region.span.end]
                .map(|address| sample.updates.partition_point(|it| it.address < address));
            let is_moving = atomics::move_with_blocks(&sample.updates[first..end]);
            let resident = (shape.sms * shape.resident) as f64 / (*started).max(1) as f64;
            let at_once = region.bytes * if is_moving { resident.min(1.0) } else { 1.0 };
            traffic.queue_cycles = traffic.queue_cycles.max(atomics::spread(queue, at_once));
            let is_written = region.touched[0].bursts > 0.0;
            traffic.used.push(Used { range: region.span, is_written });
        }
        let resident_warps = (shape.sms * shape.resident).min(*started) as f64 * shape.warps as f64;
        let scale = &|access: u32| {
            let observed = sample.slot(access).map(|slot| sample.sites[slot].footprint.executions);
            let (all, observed) =
                (counts[plan.accesses[access as usize].block], observed.unwrap_or(1.0).max(1.0));
            (all as f64 / observed, resident_warps / observed)
        };
        let (all, accesses, started) = (&sample.updates, &plan.accesses, *started);
        let [unit, sector] = atomics::Updates { all, accesses, scale, started }.hottest();
        // The watched warps are not a fair sample, so only a clear peak counts.
        let even = traffic.queue_cycles;
        traffic.queue_cycles = sector.max(if unit > 2.0 * even { unit } else { even });
        traffic.add_unseen(plan, progress);
        traffic
    }

    /// Gives the cycles that its writes take L2's units in all.
    fn add_region(&mut self, region: &Region, uses: &[Use], found: Found, shape: &Shape) -> f64 {
        let cached = uses.iter().filter(|it| it.access.op.is_cached_read());
        let missed = cached.map(Use::missed_sectors).sum::<f64>().max(1.0);
        // Once each SM has been through it, L1 has a part. Few of those lines are complete.
        let once_each = (region.bytes / SECTOR * shape.sms as f64 / missed).min(1.0);
        let held = (shape.l1_bytes / region.bytes).min(1.0);
        let unshared = once_each + (1.0 - once_each) * (1.0 - held * held);

        let [(written, _), (read, fetched)] =
            region.touched.map(|touched| region.dram_bytes(touched, found.cold, shape.l2_bytes));
        let [new_written, new_read] = region.touched.map(|touched| touched.bursts.max(1.0));
        // A sector that is written only in part has to be read first.
        let stores = uses.iter().filter(|it| matches!(it.access.op, Op::Store(_)));
        let stored = stores.map(|it| it.site.footprint.bytes * it.scale()).sum::<f64>();
        let is_filled = read == 0.0 && stored < 0.75 * (new_written * SECTOR).min(region.bytes);
        let written = written * if is_filled { 2.0 } else { 1.0 };
        // The share of the first requests for a burst that go on to DRAM.
        let first_time = (fetched / BURST_BYTES / (new_read * unshared)).min(1.0);

        let mut queue = 0.0;
        for it in uses {
            let (Site { footprint, reuse, repeats, .. }, scale) = (it.site, it.scale());
            let (flow, new) = (&mut self.flows[it.access.phase], it.fresh(reuse.new_bursts));
            if it.access.op.only_reads() {
                let share = if it.access.op.is_cached_read() { unshared } else { 1.0 };
                let lost = it.fresh(reuse.lost) + it.again(reuse.new_sectors, repeats.lost);
                // Warps that share data need less room than their sum.
                let lost = lost * lost_share(self.footprint / shape.l2_bytes);
                flow.read(it.site, it.missed_sectors() * share);
                flow.dram_bytes += read * new / new_read + lost * share * SECTOR;
                let fetches = (it.fresh(reuse.new_sectors) * first_time + lost)
                    / it.missed_sectors().max(1.0);
                // An SM's first blocks go along a common array together, and all wait for it.
                let first_wave = shape.resident as f64 / shape.share as f64;
                let share = if footprint.scattered == 0.0 { share.max(first_wave) } else { share };
                let l1 = it.waits() * share;
                // A warp that waits for another's request has none of its own.
                let fetches =
                    if reuse.new_sectors + reuse.evicted > 0.0 { fetches } else { first_time };
                let lines = (footprint.lines / footprint.executions.max(1.0)).min(4.0);
                // Only the first request for a burst has that far to go.
                let written =
                    found.written * (region.bytes / BURST_BYTES / (new_read * unshared)).min(1.0);
                self.misses[it.slot] =
                    Misses { l1, l2: l1 * any_of(fetches.min(1.0), lines), written };
                continue;
            }
            flow.dram_bytes += written * new / new_written;
            if let Op::Atomic(..) = it.access.op {
                flow.l2_bytes += footprint.updates * scale * UPDATE_BYTES;
                flow.port_cycles += footprint.updates * scale;
                queue += footprint.updates * scale * atomics::UPDATE_CYCLES;
                let fetches = (written / 2.0 / BURST_BYTES / new_written).min(1.0);
                self.misses[it.slot] = Misses { l1: 1.0, l2: fetches, written: 0.0 };
            } else {
                let scale = scale * (1.0 - MERGED * reuse.merged / reuse.sectors.max(1.0));
                flow.write(it.site, scale);
                let whole = (footprint.sectors - footprint.partial) * atomics::STORE_CYCLES;
                queue += scale * (whole + footprint.partial * atomics::PARTIAL_STORE_CYCLES);
            }
        }
        queue
    }

    /// Frames are written through to L2, and stay in L1 as far as the resident threads' fit.
    fn add_local<'a>(&mut self, uses: impl Iterator<Item = &'a Use<'a>> + Clone, shape: &Shape) {
        let spans = || uses.clone().map(|it| (it.site.span.start as u32, it.site.span.end as u32));
        let (Some(start), Some(end)) = (spans().map(|it| it.0).min(), spans().map(|it| it.1).max())
        else {
            return;
        };
        let threads = (shape.resident as usize * shape.warps * LANES) as f64;
        let each_sm = (f64::from(end.saturating_sub(start)) + 4.0) * threads;
        let l1 = (1.0 - shape.l1_bytes / each_sm).max(0.0);
        let l2 = random_miss_share(each_sm * shape.sms as f64, shape.l2_bytes);
        self.footprint += each_sm * shape.sms as f64;
        for it in uses {
            let (footprint, flow) = (&it.site.footprint, &mut self.flows[it.access.phase]);
            let sectors = footprint.sectors * it.scale();
            let lines = footprint.lines * it.scale();
            let moved = (sectors * SECTOR).max(lines * BURST_BYTES) * l2;
            if it.access.op.only_reads() {
                flow.read(it.site, sectors * l1);
                flow.dram_bytes += moved * l1;
                let lines = footprint.lines / footprint.executions.max(1.0);
                self.misses[it.slot] =
                    Misses { l1: any_of(l1, lines), l2: any_of(l1 * l2, lines), written: 1.0 };
            } else {
                flow.write(it.site, it.scale());
                flow.dram_bytes += moved * (1.0 + footprint.partial / footprint.sectors.max(1.0));
            }
        }
    }

    /// Adds the stacks of recursive calls. A global access that no watched warp made is taken to
    /// stream through data like the rest.
    fn add_unseen(&mut self, plan: &Plan, Progress { sample, counts, .. }: &Progress) {
        for (block, &count) in plan.blocks.iter().zip(counts).filter(|(it, _)| it.saved_words > 0.0)
        {
            let (flow, bytes) =
                (&mut self.flows[block.phase], block.saved_words * count as f64 * LINE);
            flow.l2_bytes += bytes / SECTOR * WRITTEN_SECTOR_BYTES;
            flow.port_cycles += bytes / PORT_WRITE_BYTES;
        }
        for (access, index) in plan.accesses.iter().zip(0..) {
            if access.space == Space::Global && sample.slot(index).is_none() {
                let bytes = counts[access.block] as f64 * f64::from(access.bytes) * LANES as f64;
                let (dram_bytes, port_cycles) = (self.cold_share, 1.0 / PORT_READ_BYTES);
                self.flows[access.phase]
                    .add(&Flow { l2_bytes: 1.0, dram_bytes, port_cycles }, bytes);
            }
        }
    }

    pub fn leave_in(&self, contents: &mut L2Contents, kernel: Key) {
        contents.add(Some(kernel), &self.used, self.footprint, self.footprint * self.cold_share);
    }
}

/// About the chance that one of `count` things happens, if each has the chance `each`.
fn any_of(each: f64, count: f64) -> f64 {
    let count = count.max(1.0);
    each * count / (1.0 + each * (count - 1.0))
}

/// `uses` are in the order of their addresses.
fn regions(uses: &[Use], started: u64, shape: &Shape) -> Vec<Region> {
    let mut regions: Vec<Region> = Vec::new();
    for (index, it) in uses.iter().enumerate() {
        let Site { span, footprint, reuse, repeats, blocks: (first, last), moves, .. } = it.site;
        let mut region = (regions.pop_if(|last| span.start < last.span.end)).unwrap_or(Region {
            span: span.clone(),
            uses: index..index,
            ..Region::default()
        });
        (region.span.end, region.uses.end) = (region.span.end.max(span.end), index + 1);
        // An array that moves with the block goes on beyond the blocks that were seen.
        let stretch =
            if *moves || first == last { started as f64 / (last - first + 1) as f64 } else { 1.0 };
        // So does one that warps were still going along when they were last watched.
        let each_warp = it.executions / (started * shape.warps as u64) as f64;
        let goes_on = repeats.repeated == 0.0 && footprint.scattered == 0.0;
        let onward = if goes_on { each_warp * repeats.warps / repeats.executions } else { 1.0 };
        let stretch = stretch.max(1.0) * onward.max(1.0);
        let seen = (region.span.end - region.span.start).max(SECTOR_BYTES) as f64;
        region.bytes = region.bytes.max(seen).max((span.end - span.start) as f64 * stretch);
        let touched = &mut region.touched[usize::from(it.access.op.only_reads())];
        // An unaligned run shares its ends with its neighbours, which may not have been watched.
        let gaps = footprint.sectors * SECTOR - footprint.bytes;
        let is_run = gaps <= SECTOR * footprint.executions
            && footprint.bytes >= 0.75 * LINE * footprint.executions
            && footprint.scattered == 0.0;
        let most = if is_run { footprint.bytes * it.scale() } else { f64::MAX };
        touched.bursts += it.fresh(reuse.new_bursts).min(most / BURST_BYTES);
        touched.lines += it.fresh(reuse.new_lines).min(most / LINE);
        touched.scattered +=
            it.fresh(reuse.new_bursts) * footprint.scattered / footprint.executions.max(1.0);
        regions.push(region);
    }
    regions
}
