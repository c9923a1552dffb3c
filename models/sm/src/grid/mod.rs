//! A running launch, advanced in slices whose ends depend only on instruction counts.

#![expect(clippy::vec_box, reason = "blocks are large, and move between lists at every turn")]

mod barrier;
pub(crate) mod block;
pub(crate) mod cache;
pub(crate) mod common_input;
pub(crate) mod order;
mod pool;
pub(crate) mod setup;
pub(crate) mod worker;

use std::sync::{Arc, Mutex};

use block::{Block, Context, Outcome, WarpFault};
use cache::KernelCache;
use common_input::Writes;
use egpusim_ptx::Program;
use egpusim_ptx::store::Key;
use egpusim_sim::threads;
use egpusim_spec::program::Checks;
use setup::{Clock, Setup};
use worker::{Batch, Queue, Report, Worker};
use zerocopy::IntoBytes;

use crate::memory::host::ReadId;
use crate::memory::tlb::Global;
use crate::timing::{KernelProfile, L2Contents, Recording, Timing, Work};
use crate::{Chip, Clocks, HostRequest, KernelFault, Launch, LaunchError, Mmu, jit};

/// Slices aim at this many warp instructions at first, and double up to the greatest.
const FIRST_BUDGET: u64 = 1 << 14;
const GREATEST_BUDGET: u64 = 1 << 22;
/// Independent blocks are kept going this many at a time, so that host threads have work.
const INDEPENDENT_BLOCKS: u64 = 16;
/// Less than this, in a slice and all that follows it, does not pay for waking host threads.
const PARALLEL_INSTRUCTIONS: u64 = 1 << 17;
/// A warp's stack of 1 MiB.
const DEEP_ROWS: usize = 1 << 13;
/// Threads take turns to do their reductions, after about so many instructions each.
const REDUCING_SHARE: u64 = 1 << 13;
/// A slice of nothing but waiting lasts an eighth of the wait so far, within these limits.
const IDLE_SLICE_PS: (u64, u64) = (100_000, 20_000_000_000);

/// A launch in progress. Drop it to stop it.
#[derive(Debug)]
pub struct Grid {
    program: Arc<Program>,
    setup: Setup,
    timing: Timing,
    workers: Vec<Worker>,
    /// Blocks that have started and not finished, in order.
    resident: Vec<Box<Block>>,
    started: u64,
    budget: u64,
    /// What a block retired in the last slice, on average.
    turn_instructions: Option<u64>,
    /// Whether it has touched host memory.
    uses_host: bool,
    /// How long the grid has done nothing but wait.
    idle_ps: u64,
    /// The size of VRAM when the TLBs were filled.
    vram_bytes: u64,
    /// What finished blocks wrote in a race.
    late_writes: Writes,
    /// The run that it repeats, and how many slices of that are done.
    repeated: Option<(Arc<Recording>, usize)>,
    status: Status,
}

/// What one call of [`Grid::run`] did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slice {
    /// How long it takes on the simulated GPU. Let that pass before acting on `status`.
    pub duration_ps: u64,
    /// How hard the chip worked meanwhile, from 0 to 1.
    pub activity: f64,
    /// The share of that time in which VRAM was being read or written.
    pub dram_activity: f64,
    /// Warp instructions retired.
    pub instructions: u64,
    /// To be sent in this order, before the next slice and before the kernel counts as done.
    pub host_requests: Vec<HostRequest>,
    /// What comes next.
    pub status: Status,
}

/// Where a grid stands after a slice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Status {
    /// Run it again.
    #[default]
    Running,
    /// Nothing can move until a read completes.
    WaitingForHost,
    /// Every thread has exited.
    Finished,
    /// It has stopped for good.
    Faulted(Box<KernelFault>),
}

impl Grid {
    /// Checks the launch and prepares it. Nothing runs yet.
    pub fn new(program: &Arc<Program>, launch: Launch, chip: &Chip) -> Result<Self, LaunchError> {
        let index = launch.kernel_index;
        let kernel = program.kernel(index).ok_or(LaunchError::NoSuchKernel(index))?.clone();
        let kernel = kernel.map_err(|error| LaunchError::Unsupported {
            kernel: program.info(index).name,
            error,
        })?;
        let setup = Setup::new(kernel, launch, chip)?;
        Ok(Self {
            program: program.clone(),
            timing: Timing::new(&setup, chip),
            workers: vec![Worker::new(&setup)],
            setup,
            resident: Vec::new(),
            started: 0,
            budget: FIRST_BUDGET,
            turn_instructions: None,
            uses_host: false,
            idle_ps: 0,
            vram_bytes: 0,
            late_writes: Writes::new(),
            repeated: None,
            status: Status::Running,
        })
    }

    /// Runs the next slice. `now_ps` is the simulated time, for `%clock` and `%globaltimer`.
    pub fn run(
        &mut self,
        vram: &mut [u8],
        mmu: &mut dyn Mmu,
        clocks: Clocks,
        now_ps: u64,
    ) -> Slice {
        if self.status != Status::Running {
            return Slice { status: self.status.clone(), ..Slice::default() };
        }
        if let Some((recording, done)) = &mut self.repeated {
            let slice = self.timing.repeat(recording, *done, clocks);
            *done += 1;
            self.status = slice.status.clone();
            return slice;
        }
        let global = Global::new(vram, mmu);
        self.prepare(&global, clocks, now_ps);
        let (mut report, turns) = self.run_blocks(&global);
        report.sort();
        let mut slice = self.account(&mut report, turns, clocks);
        slice.host_requests =
            report.requests.into_iter().flat_map(|(_, requests)| requests).collect();
        self.resident.extend(report.unfinished);
        self.resident.sort_by_key(|block| block.common.serial);
        self.setup.is_shared_out &=
            self.count_resident(|outcome| matches!(outcome, Outcome::Alone)) == 0;
        self.status = match report.faulted {
            Some(block) => Status::Faulted(Box::new(self.describe(&block))),
            None if self.fresh_blocks() > 0 => Status::Running,
            None if self.resident.is_empty() => Status::Finished,
            None if self.count_resident(Outcome::is_parked) == self.resident.len() as u64 => {
                Status::WaitingForHost
            }
            None => Status::Running,
        };
        self.late_writes.extend(report.writes);
        if self.status == Status::Finished {
            common_input::apply(std::mem::take(&mut self.late_writes), global.vram);
        }
        Slice { status: self.status.clone(), ..slice }
    }

    /// Has it keep what its time is worked out from, before the first slice.
    pub fn record(&mut self) {
        self.timing.record();
    }

    /// What it has kept, if it has finished, and nothing but its launch and VRAM decided its course.
    pub fn take_recording(&mut self) -> Option<Recording> {
        let kernel = &self.setup.kernel;
        let is_sealed = !(self.uses_host || kernel.listens || kernel.info.reads_clock);
        self.timing.take_recording().filter(|_| is_sealed && self.status == Status::Finished)
    }

    /// Makes it only take its time, before the first slice. The caller knows that it would do just
    /// what the recorded run did, and that this would leave VRAM as it is.
    pub fn repeat(&mut self, recording: Arc<Recording>) {
        self.repeated = Some((recording, 0));
    }

    /// Names all that it was launched with.
    pub fn key(&self) -> Key {
        let Launch { grid, block, shared_bytes, arguments, data_address, constants, .. } =
            &self.setup.launch;
        let (code, sizes) = (self.setup.kernel.key.0, [*grid, *block]);
        let numbers = [code.as_bytes(), sizes.as_bytes(), shared_bytes.as_bytes()];
        let memory = [arguments, data_address.as_bytes(), constants.as_bytes()];
        Key::new("launch", numbers.into_iter().chain(memory))
    }

    /// Delivers all the bytes of a [`HostRequest::Read`].
    pub fn complete_read(&mut self, id: u64, data: &[u8]) {
        let id = ReadId::unpack(id);
        let Ok(index) = self.resident.binary_search_by_key(&id.block, |block| block.common.serial)
        else {
            return;
        };
        let block = &mut self.resident[index];
        let Some(warp) = block.warps.get_mut(id.warp) else { return };
        warp.reads.complete(id.index, data);
        if !warp.reads.is_waiting() {
            block.outcome = Outcome::Stalled;
            if self.status == Status::WaitingForHost {
                self.status = Status::Running;
            }
        }
    }

    /// Whether it has atomics on host memory under way, and so needs [`Self::snoop`].
    pub fn wants_to_snoop(&self) -> bool {
        self.workers[0].core.atomics.is_watching()
    }

    /// Tells it of a [`HostRequest::Write`] that another grid has made since its last slice.
    pub fn snoop(&mut self, bus_address: u64, data: &[u8]) {
        self.workers[0].core.atomics.record(bus_address, data);
    }

    /// Forgets every translation.
    pub fn flush_tlb(&mut self) {
        for worker in &mut self.workers {
            worker.core.tlb.flush();
        }
    }

    /// Says what earlier kernels left in L2, before the first slice. Otherwise it is empty.
    pub fn find_in_l2(&mut self, contents: &L2Contents) {
        self.timing.find_in_l2(contents);
    }

    /// Adds what this kernel leaves there.
    pub fn leave_in_l2(&self, contents: &mut L2Contents) {
        self.timing.leave_in_l2(contents);
    }

    /// The time so far, and what bounded it.
    pub fn profile(&self) -> KernelProfile {
        self.timing.profile()
    }

    fn prepare(&mut self, global: &Global, clocks: Clocks, now_ps: u64) {
        if self.started == 0 && self.setup.checks.contains(Checks::BOUNDS) {
            self.setup.read_allocations(global);
        }
        if std::mem::replace(&mut self.vram_bytes, global.vram.size()) != global.vram.size() {
            self.flush_tlb();
        }
        if self.resident.is_empty() {
            self.workers[0].core.atomics.clear();
        }
        if let Some(width) = self.resident.iter().filter_map(|block| block.outcome.held()).min() {
            self.setup.race = Some(std::mem::take(&mut self.setup.guard).into_race(global, width));
        }
        if let Some(race) = &mut self.setup.race {
            race.begin_slice(global.vram);
        }
        self.choose_code(global);
        let before = self.setup.clock;
        let cycles = u128::from(now_ps.saturating_sub(before.now_ps)) * u128::from(clocks.core_mhz)
            / 1_000_000;
        self.setup.clock =
            Clock { now_ps, cycles: before.cycles + cycles as u64, core_mhz: clocks.core_mhz };
    }

    fn choose_code(&mut self, global: &Global) {
        let unstarted = self.setup.blocks - self.started;
        // Before any block has run, each warp is taken to run a quarter of the kernel's code.
        let guess = (self.setup.warps * self.setup.kernel.code.len() / 4) as u64;
        let remaining = unstarted.saturating_mul(self.turn_instructions.unwrap_or(guess));
        let code = jit::code_for(&self.setup, remaining);
        if code.as_ref().map(Arc::as_ptr) != self.setup.code.as_ref().map(Arc::as_ptr) {
            let context =
                &mut Context { setup: &self.setup, global, core: &mut self.workers[0].core };
            for block in &mut self.resident {
                block.leave_code(context);
            }
            self.setup.code = code;
        }
    }

    fn count_resident(&self, wanted: fn(&Outcome) -> bool) -> u64 {
        self.resident.iter().filter(|block| wanted(&block.outcome)).count() as u64
    }

    /// How many blocks the next slice starts. Few are resident at once unless they wait for others.
    fn fresh_blocks(&self) -> u64 {
        let working = self.count_resident(|outcome| {
            matches!(outcome, Outcome::Paused | Outcome::Held(_) | Outcome::Alone)
        });
        let resident = self.resident.len() as u64;
        let affordable = self.turn_instructions.map_or(1, |each| self.budget / each.max(1));
        let wanted =
            affordable.max(if self.setup.kernel.independent { INDEPENDENT_BLOCKS } else { 1 });
        // Blocks that finish within the slice make room for the next, so none need be held back.
        let streaming = resident == 0 && self.setup.kernel.independent && !self.uses_host;
        let room =
            self.setup.resident_limit().saturating_sub(resident) * if streaming { 16 } else { 1 };
        let wanted = wanted.saturating_sub(working).max(resident - working).max(1);
        wanted.min(room).min(self.setup.blocks - self.started)
    }

    /// The first block that is deep in recursion. It runs alone, so that a runaway overflows one block's
    /// stacks before all the others' have filled the host's memory.
    fn deep_block(&self) -> Option<usize> {
        let kernel = &self.setup.kernel;
        let may_wait = kernel.independent && kernel.functions.iter().any(|it| it.is_recursive);
        self.resident.iter().position(|block| {
            may_wait && matches!(block.outcome, Outcome::Paused) && block.stack_rows() > DEEP_ROWS
        })
    }

    /// Returns the blocks' reports, and how many turns were given.
    fn run_blocks(&mut self, global: &Global) -> (Report, u64) {
        let (mut resident, count) = match self.deep_block() {
            Some(index) => (vec![self.resident.remove(index)], 0),
            None => {
                let count = self.fresh_blocks();
                (self.resident.extract_if(.., |block| !block.outcome.is_parked()).collect(), count)
            }
        };
        let mut fresh = self.started..self.started + count;
        let turns = resident.len() as u64 + (fresh.end - fresh.start);
        self.started = fresh.end;
        let left = turns + self.setup.blocks - self.started;
        let worthwhile = self
            .turn_instructions
            .is_some_and(|each| each.saturating_mul(left) >= PARALLEL_INSTRUCTIONS);
        let reduces = self.setup.kernel.reduces;
        let has_clashed =
            reduces && self.workers.iter().any(|worker| !worker.core.order.postpones());
        let threads = if worthwhile && !has_clashed { self.setup.host_threads() } else { 1 };
        let threads = threads.min(turns as usize).max(1);
        self.workers.resize_with(threads.max(self.workers.len()), || Worker::new(&self.setup));
        let longest = if reduces {
            REDUCING_SHARE / self.turn_instructions.unwrap_or(1).max(1)
        } else {
            u64::MAX
        };
        let share = (turns / (8 * threads as u64)).min(longest).max(1);
        let quantum = self.budget / turns.clamp(1, INDEPENDENT_BLOCKS);
        let mut report = Report::default();
        if self.setup.kernel.independent
            && !(self.setup.kernel.listens || reduces)
            && fresh.start == 0
            && fresh.end > 1
        {
            resident =
                self.workers[0].lead(&mut self.setup, global, &self.timing, quantum, &mut report);
            fresh.start = 2;
        }
        let queue = Mutex::new(Queue { resident: resident.into_iter(), fresh, share, threads });
        let batch = &Batch { setup: &self.setup, global, timing: &self.timing, quantum, queue };
        // Only independent blocks share threads, so none waits for a block that has not started.
        let mut reports: Vec<Report> = (0..threads).map(|_| Report::default()).collect();
        let jobs = self.workers.iter_mut().zip(&mut reports);
        threads::for_each(jobs, threads, |(worker, report)| *report = worker.drain(batch));
        for other in reports {
            report.merge(other);
        }
        (report, turns)
    }

    /// Has the slice timed, and sizes the next.
    fn account(&mut self, report: &mut Report, turns: u64, clocks: Clocks) -> Slice {
        let kernel = &self.setup.kernel;
        let (mut counts, mut interpreted, mut slept_ns) = (vec![0; kernel.blocks.len()], 0, 0);
        for Worker { core, .. } in &mut self.workers {
            core.compiled.take_counts(&mut counts);
            for ((total, count), block) in
                counts.iter_mut().zip(&mut core.counts).zip(&kernel.blocks)
            {
                interpreted += *count * block.code.len() as u64;
                *total += std::mem::take(count);
            }
            slept_ns = slept_ns.max(std::mem::take(&mut core.slept_ns));
        }
        let entered = || kernel.blocks.iter().zip(&counts).filter(|(_, count)| **count > 0);
        let instructions = entered().map(|(block, count)| block.code.len() as u64 * count).sum();
        let parked = report.unfinished.iter().all(|block| block.outcome.is_parked());
        let idle = report.finished.is_empty() && entered().all(|(block, _)| block.waits);
        let waits = idle && (instructions > 0 || !parked);
        let stretch_ps =
            if waits { (self.idle_ps / 8).clamp(IDLE_SLICE_PS.0, IDLE_SLICE_PS.1) } else { 0 };
        for (_, findings) in report.findings.drain(..) {
            self.timing.observe(findings);
        }
        let least_ps = stretch_ps.max(slept_ns * 1000);
        let running = self.resident.iter().chain(&report.unfinished).chain(&report.faulted);
        let running = &Vec::from_iter(running.map(|block| block.load()));
        let (counts, started, finished) = (&counts, self.started, &report.finished);
        let work = Work { counts, instructions, started, finished, running, least_ps };
        let slice = self.timing.slice(&work, clocks);
        self.idle_ps = if idle { self.idle_ps.saturating_add(slice.duration_ps) } else { 0 };
        let partings = self.workers.iter_mut().flat_map(|worker| worker.core.partings.drain());
        KernelCache::of(kernel).compiled.note_slice(instructions, interpreted, partings);
        self.turn_instructions = Some(instructions / turns.max(1));
        self.uses_host |= !report.requests.is_empty();
        self.budget = if idle { FIRST_BUDGET } else { (2 * self.budget).min(GREATEST_BUDGET) };
        slice
    }

    fn describe(&self, block: &Block) -> KernelFault {
        let Outcome::Faulted(stopped) = &block.outcome else { unreachable!("it has not faulted") };
        let WarpFault { warp, pc, ref fault } = **stopped;
        let origin = self.setup.kernel.code[pc as usize].origin;
        KernelFault {
            kind: fault.kind.clone(),
            kernel: self.setup.kernel.info.name.clone(),
            block: block.common.index,
            thread: self.setup.thread_index(warp, fault.lane),
            address: fault.address,
            line: origin.line,
            source: self.program.source_location(origin),
        }
    }
}
