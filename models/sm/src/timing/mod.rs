//! Simulated kernel time, from what the kernel did. docs/timing.md explains the model.
//!
//! ```text
//!   once for a kernel     cost, values, plan, schedule: what each basic block costs
//!   from the executors    entries to each basic block; each thread block's `Load`;
//!                         the addresses of a few warps, through a `Trace`
//!   for each estimate     traffic, atomics, l2: what misses; placement: where blocks run
//! ```
//!
//! The model times all the work so far, and a slice lasts for what that has grown by.

mod atomics;
mod bound;
mod coalesce;
mod cost;
mod estimate;
mod l2;
mod loads;
mod placement;
mod plan;
mod sample;
mod schedule;
mod site;
mod tally;
mod tickets;
mod trace;
mod traffic;
mod values;

use std::sync::Arc;

pub use bound::Bound;
use bound::Demand;
use coalesce::LINE_BYTES;
use estimate::{Estimate, Model};
pub use l2::{L2Contents, Used};
pub use loads::Load;
use loads::{Loads, Totals};
pub use plan::Plan;
use sample::{Picks, Sample};
use trace::Room;
pub use trace::{Findings, Trace};
use traffic::Traffic;

use crate::grid::cache::KernelCache;
use crate::grid::setup::Setup;
use crate::ir::{Kernel, LANES};
use crate::{Chip, Clocks, Slice, Status};

/// An estimate costs the host some microseconds, so slices with less work than this between them
/// leave their time to a later one.
const INSTRUCTIONS_PER_ESTIMATE: u64 = 1 << 19;
/// Warps are watched beyond their first turn while they have less than this share of the work.
const WATCHED_ONE_IN: u64 = 32;
/// More warps are watched while more than one access in so many is of a kind that none has made.
const UNSEEN_ONE_IN: u64 = 32;
/// What an SM keeps of its shared memory for each block.
const RESERVED_SHARED_BYTES: u32 = 1024;
/// Our count of a kernel's registers is a little over the assembler's.
const SQUEEZED_REGISTERS: u32 = 40;

/// What all the blocks did in one slice.
#[derive(Debug)]
pub struct Work<'a> {
    /// How often a warp entered each basic block.
    pub counts: &'a [u64],
    pub instructions: u64,
    /// Thread blocks started since the launch.
    pub started: u64,
    /// The thread blocks that finished in this slice, in any order.
    pub finished: &'a [Load],
    /// All that have started and not finished, in any order.
    pub running: &'a [Load],
    /// The slice lasts at least this long, because warps slept or only waited.
    pub least_ps: u64,
}

/// All that a grid has done since its launch.
#[derive(Clone, Debug, Default)]
struct Progress {
    counts: Vec<u64>,
    instructions: u64,
    started: u64,
    totals: Totals,
    /// Once it has finished, the loads of its last blocks.
    last_loads: Vec<[f32; 2]>,
    sample: Arc<Sample>,
}

/// Each slice of one run: its instructions, and the progress if that was timed. It can be timed
/// again at any clocks.
#[derive(Debug, Default)]
pub struct Recording(Vec<(u64, Option<Arc<Progress>>)>);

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

/// How a grid lies on the chip.
#[derive(Debug)]
struct Shape {
    blocks: u64,
    /// In one block.
    warps: usize,
    /// The SMs in use.
    sms: u64,
    /// The blocks that the busiest SM gets, and those that it holds at once.
    share: u64,
    resident: u64,
    /// Those that it could hold if their warps took no room.
    places: u64,
    /// What shared memory leaves of L1.
    l1_bytes: f64,
    l2_bytes: f64,
}

impl Shape {
    fn new(setup: &Setup, chip: &Chip) -> Self {
        let sms = setup.blocks.min(chip.sm_count.max(1).into());
        let share = setup.blocks.div_ceil(sms);
        // The assembler squeezes a kernel that is a little over into the registers of a full SM.
        let by_threads = chip.threads_per_sm / (setup.warps * LANES) as u32;
        let by_shared = chip.shared_bytes_per_sm / (setup.shared_bytes + RESERVED_SHARED_BYTES);
        let is_squeezed = setup.kernel.info.registers <= SQUEEZED_REGISTERS;
        let fitting =
            if is_squeezed { by_threads.min(chip.blocks_per_sm) } else { setup.blocks_per_sm };
        let fitting = fitting.min(by_shared).max(1);
        let shared_bytes = fitting * (setup.shared_bytes + RESERVED_SHARED_BYTES);
        let l1_bytes =
            chip.l1_bytes_per_sm.saturating_sub(shared_bytes.min(chip.shared_bytes_per_sm));
        Self {
            blocks: setup.blocks,
            warps: setup.warps,
            sms,
            share,
            resident: share.min(fitting.into()),
            places: by_shared.min(chip.blocks_per_sm).max(1).into(),
            l1_bytes: l1_bytes.max(1).into(),
            l2_bytes: chip.l2_bytes.max(1) as f64,
        }
    }

    fn room(&self) -> Room {
        let each_warp = (self.resident * self.warps as u64 * LINE_BYTES) as f64;
        Room { l1: self.l1_bytes / each_warp, l2: self.l2_bytes / each_warp / self.sms as f64 }
    }
}

#[derive(Debug)]
pub struct Timing {
    kernel: Arc<Kernel>,
    plan: Arc<Plan>,
    chip: Chip,
    shape: Shape,
    picks: Picks,
    /// Two more blocks to watch in the next slice, and which of their warps.
    extra: Option<([u64; 2], u32)>,
    /// About how many instructions watched warps have retired.
    watched_instructions: u64,
    progress: Arc<Progress>,
    loads: Loads,
    recording: Option<Recording>,
    /// What L2 held at the launch.
    l2: L2Contents,
    /// The instructions since the last estimate, and the traffic that it found.
    untimed: u64,
    traffic: Traffic,
    /// The microseconds that slices have covered, had they all run at these clocks.
    paid: Option<(f64, Clocks)>,
    waited_ps: u64,
    profile: KernelProfile,
}

impl Timing {
    pub fn new(setup: &Setup, chip: &Chip) -> Self {
        let (kernel, shape) = (&setup.kernel, Shape::new(setup, chip));
        let plan = KernelCache::of(kernel).plan.get_or_init(|| Plan::new(kernel).into()).clone();
        let name = kernel.info.name.clone();
        Self {
            kernel: kernel.clone(),
            picks: Picks::new(&shape, &plan),
            plan,
            chip: chip.clone(),
            extra: None,
            watched_instructions: 0,
            progress: Progress { counts: vec![0; kernel.blocks.len()], ..Progress::default() }
                .into(),
            loads: Loads::new(shape.blocks),
            shape,
            recording: None,
            l2: L2Contents::default(),
            untimed: 0,
            traffic: Traffic::default(),
            paid: None,
            waited_ps: 0,
            profile: KernelProfile {
                kernel: name,
                duration_ps: 0,
                instructions: 0,
                bound: Bound::Issue,
            },
        }
    }

    pub fn find_in_l2(&mut self, contents: &L2Contents) {
        self.l2.clone_from(contents);
    }

    pub fn leave_in_l2(&self, contents: &mut L2Contents) {
        self.traffic.leave_in(contents, self.kernel.key);
    }

    /// Gives a block a trace for its next turn, lets it keep the one that it has, or takes that
    /// away. Host threads ask in any order, so this may depend only on earlier slices.
    #[inline]
    pub fn watch(&self, serial: u64, is_fresh: bool, trace: &mut Option<Box<Trace>>) {
        let extra = self.extra.filter(|(serials, _)| serials.contains(&serial));
        let is_affordable =
            self.watched_instructions <= self.progress.instructions / WATCHED_ONE_IN;
        let picked = if is_fresh || is_affordable { self.picks.of(serial) } else { 0 };
        match picked | extra.map_or(0, |(_, warps)| warps) {
            0 => *trace = None,
            warps if is_fresh || trace.is_none() => *trace = Some(self.trace(serial, warps)),
            _ => {}
        }
    }

    /// A trace for a fresh block that also keeps what all its warps read.
    pub fn watch_reads(&self, serial: u64) -> Box<Trace> {
        let mut trace = self.trace(serial, self.picks.of(serial));
        trace.reads = Some(Vec::new());
        trace
    }

    fn trace(&self, serial: u64, warps: u32) -> Box<Trace> {
        let mut trace =
            Trace::new(self.plan.clone(), serial, warps, self.shape.warps, self.shape.room());
        trace.is_brief = self.picks.crew > 1 && warps.is_power_of_two();
        trace.into()
    }

    /// Takes what one turn has shown. Turns come in the order of the grid, before their slice is timed.
    pub fn observe(&mut self, findings: Findings) {
        let accesses = findings.sites.iter().map(|site| site.repeats.executions).sum::<f64>();
        // Guessed: instructions for each access.
        self.watched_instructions += 4 * accesses as u64;
        Arc::make_mut(&mut Arc::make_mut(&mut self.progress).sample).add(&self.plan, findings);
    }

    pub fn record(&mut self) {
        self.recording = Some(Recording::default());
    }

    pub fn take_recording(&mut self) -> Option<Recording> {
        self.recording.take()
    }

    /// Times a slice. It has no host requests yet, and is still running.
    pub fn slice(&mut self, work: &Work, clocks: Clocks) -> Slice {
        let progress = Arc::make_mut(&mut self.progress);
        for (sum, count) in progress.counts.iter_mut().zip(work.counts) {
            *sum += count;
        }
        (progress.instructions, progress.started) =
            (progress.instructions + work.instructions, work.started);
        for &load in work.finished {
            self.loads.add(load);
        }
        progress.totals = self.loads.totals;
        for &load in work.running {
            progress.totals.add(load);
        }
        let is_last = work.started == self.shape.blocks && work.running.is_empty();
        if is_last {
            progress.last_loads = std::mem::take(&mut self.loads.kept);
        }
        self.untimed += work.instructions;
        // Others may be able to tell how far it has got.
        let is_seen = self.kernel.listens || self.kernel.polls || work.least_ps > 0;
        let is_timed = is_last || is_seen || self.untimed >= INSTRUCTIONS_PER_ESTIMATE;
        if is_timed
            && progress.sample.updates.len() > 1
            && !progress.sample.updates.is_sorted_by_key(|it| it.address)
        {
            Arc::make_mut(&mut progress.sample).updates.sort_by_key(|it| it.address);
        }
        self.extra = if is_last { None } else { self.choose_extra(work) };
        // How long a grid waits depends on others.
        if work.least_ps > 0 {
            self.recording = None;
        }
        if let Some(Recording(slices)) = &mut self.recording {
            slices.push((work.instructions, is_timed.then(|| self.progress.clone())));
        }
        self.time(work.instructions, is_timed, work.least_ps, clocks)
    }

    /// Times slice number `index` of a recording.
    pub fn repeat(&mut self, Recording(slices): &Recording, index: usize, clocks: Clocks) -> Slice {
        let (instructions, progress) = &slices[index];
        if let Some(progress) = progress {
            self.progress = progress.clone();
        }
        let status = if index + 1 == slices.len() { Status::Finished } else { Status::Running };
        Slice { status, ..self.time(*instructions, progress.is_some(), 0, clocks) }
    }

    pub fn profile(&self) -> KernelProfile {
        self.profile.clone()
    }

    /// If the watched warps have missed much, picks the next block and the longest that is running.
    fn choose_extra(&self, work: &Work) -> Option<([u64; 2], u32)> {
        let (mut all, mut unseen) = (0, 0);
        for (access, index) in self.plan.accesses.iter().zip(0..) {
            let count = self.progress.counts[access.block];
            all += count;
            unseen += if self.progress.sample.slot(index).is_none() { count } else { 0 };
        }
        let longest = work.running.iter().max_by_key(|load| (load.slowest, load.serial));
        let serials = [work.started, longest.map_or(work.started, |load| load.serial)];
        let other = self.progress.instructions.max(1).ilog2() * 5 % self.shape.warps as u32;
        (unseen > all / UNSEEN_ONE_IN).then_some((serials, 1 | 1 << other))
    }

    fn time(&mut self, instructions: u64, is_timed: bool, least_ps: u64, clocks: Clocks) -> Slice {
        self.profile.instructions += instructions;
        if !is_timed {
            return Slice { instructions, ..Slice::default() };
        }
        self.untimed = 0;
        self.traffic = Traffic::new(&self.plan, &self.shape, &self.progress, &self.l2);
        let Estimate { cycles, demand } = self.estimate(clocks);
        let micros = |cycles: f64, at: Clocks| cycles / f64::from(at.core_mhz.max(1));
        let due = micros(cycles, clocks);
        let paid = match self.paid {
            Some((paid, then)) if then == clocks => paid,
            Some((paid, then)) => paid * due / micros(self.estimate(then).cycles, then),
            None => 0.0,
        };
        self.paid = Some((paid.max(due), clocks));
        let working_ps = ((due - paid) * 1e6) as u64;
        let duration_ps = working_ps.max(least_ps);

        self.waited_ps += duration_ps - working_ps;
        self.profile.duration_ps += duration_ps;
        let mostly_waited = self.waited_ps > self.profile.duration_ps / 2;
        self.profile.bound = if mostly_waited { Bound::Waiting } else { demand.greatest() };
        let in_use = self.shape.sms as f64 / f64::from(self.chip.sm_count.max(1));
        let working = working_ps as f64 / duration_ps.max(1) as f64;
        Slice {
            duration_ps,
            activity: (demand.working_cycles() / cycles).min(1.0) * in_use,
            dram_activity: (demand[Bound::Dram] / cycles).min(1.0) * working,
            instructions,
            ..Slice::default()
        }
    }

    fn estimate(&self, clocks: Clocks) -> Estimate {
        let Self { kernel, plan, chip, shape, progress, traffic, .. } = self;
        let has_code = self.l2.has_code(kernel.key);
        Model { kernel, plan, chip, shape, progress, traffic, has_code, clocks }.estimate()
    }
}
