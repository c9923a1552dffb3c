//! A kernel's way from its QMD to its last slice. Grids of different channels take turns,
//! and one that leaves multiprocessors idle needs only its share of a turn.

use std::sync::Arc;

use egpusim_ptx::Program;
use egpusim_sim::{Span, Time};
use egpusim_sm::{self as sm, Grid, HostRequest, KernelFault, LaunchError, Region, Slice, Status};
use egpusim_spec::host::{BusAddr, OutOfHostMemory, PAGE_BYTES};
use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::mmu::{FaultType, Location};
use egpusim_spec::nvidia::qmd::{QMD_BYTES, Qmd, ReleaseSize};
use egpusim_spec::nvidia::sensors::Engine;
use egpusim_spec::program::{ARGUMENTS_OFFSET, DriverConstants, KernelDescriptor};
use zerocopy::FromBytes;

use super::Channel;
use super::compute::LINK_BOUND;
use crate::board::Board;
use crate::dma::Order;
use crate::exception::{Exception, Refusal};
use crate::mmu::AddressSpace;
use crate::repeats::{Advice, Effort, Footprint, Trial};

const MAX_PROGRAM_BYTES: u64 = 256 << 20;
const MAX_CACHED_PROGRAMS: usize = 1024;
/// So that time moves on whatever a kernel does.
const SHORTEST_SLICE: Span = Span::nanos(1);
/// How hard the SMs count as working while the host computes for them, however small the grid.
const LEAST_HOST_ACTIVITY: f64 = 0.5;
/// How many slices in a row a grid gets while only less urgent ones wait. They are not starved, for
/// it may be waiting for one of them.
const URGENT_SLICES: u32 = 64;

/// What is kept of a running grid from slice to slice.
struct Progress {
    /// How many the MMU had had when the grid last ran.
    invalidations: u64,
    footprint: Footprint,
    trial: Option<Trial>,
    is_repeat: bool,
}

impl Channel<'_> {
    /// Runs the QMD at `address`, and gives the address of the one that follows it.
    pub(super) async fn launch_kernel(&self, address: u64) -> Result<Option<u64>, Exception> {
        let bytes = self.read(address, QMD_BYTES).await?;
        let qmd = bytes.first_chunk().and_then(Qmd::decode);
        let qmd = qmd.ok_or_else(|| self.unsupported("a QMD that is not of version 3".into()))?;
        let mut grid = self.prepare(&qmd).await?;
        let start = self.begin_compute(&grid.profile().kernel).await;
        self.task.with(|board| grid.find_in_l2(&board.l2));
        let outcome = self.run_grid(&mut grid, &qmd, start).await;
        let profile = grid.profile();
        let on_link = outcome.map_err(|exception| self.crashed(&profile.kernel, exception))?;
        self.task.with(|board| {
            grid.leave_in_l2(&mut board.l2);
            board.host_order.end_grid(self.task.id);
        });
        let busy = Span::picos(profile.duration_ps);
        let bound = if on_link > busy { LINK_BOUND } else { profile.bound.into() };
        self.end_compute(start, busy, profile.instructions, (&profile.kernel, bound));
        for release in qmd.releases.into_iter().flatten() {
            let len = match release.size {
                ReleaseSize::OneWord => 4,
                ReleaseSize::TwoWords => 8,
                ReleaseSize::FourWords => 16,
            };
            self.release(release.address, release.payload, len).await?;
        }
        Ok(qmd.next)
    }

    async fn prepare(&self, qmd: &Qmd) -> Result<Grid, Exception> {
        let head = self.read(qmd.program_address, size_of::<KernelDescriptor>()).await?;
        let descriptor = KernelDescriptor::read_from_bytes(&head).ok();
        let (program, kernel_index, data_address) =
            match descriptor.filter(|descriptor| descriptor.magic == KernelDescriptor::MAGIC) {
                Some(it) => {
                    let program = self.program(it.text_address.get(), Some(it.text_bytes.get()));
                    (program.await?, it.kernel_index.get() as usize, it.data_address.get())
                }
                None => (self.program(qmd.program_address, None).await?, 0, 0),
            };
        let argument_bytes = program.argument_bytes(kernel_index).unwrap_or(0);
        let start = qmd.constants_address + DriverConstants::OFFSET as u64;
        let gap = ARGUMENTS_OFFSET - DriverConstants::OFFSET;
        let mut constants = self.read(start, gap + argument_bytes).await?;
        let launch = sm::Launch {
            kernel_index,
            grid: qmd.grid,
            block: qmd.block,
            shared_bytes: qmd.shared_bytes,
            arguments: constants.split_off(gap),
            data_address,
            constants: DriverConstants::read_from_prefix(&constants).unwrap_or_default().0,
            ..sm::Launch::default()
        };
        self.task.with(|board| Grid::new(&program, launch, &board.chip)).map_err(|error| {
            let is_shape = matches!(error, LaunchError::Invalid(_));
            let kind = if is_shape { FaultKind::BadLaunch } else { FaultKind::BadProgram };
            let name = program.kernel(kernel_index).map(|_| program.info(kernel_index).name);
            self.crashed(name.as_deref().unwrap_or("a kernel"), Exception::new(kind, error))
        })
    }

    /// The program whose text is at `address`, up to a NUL if its length is not known.
    async fn program(&self, address: u64, len: Option<u64>) -> Result<Arc<Program>, Exception> {
        let key = (self.setup.space, address);
        if let Some(program) = self.task.with(|board| board.programs.get(&key).cloned()) {
            return Ok(program);
        }
        let bad_program = |cause: &dyn std::fmt::Display| {
            let text = format!("the program is not PTX that runs: {cause}");
            self.crashed("a kernel", Exception::new(FaultKind::BadProgram, text))
        };
        let text = match len {
            Some(len) if len > MAX_PROGRAM_BYTES => return Err(bad_program(&"it is too long")),
            Some(len) => self.read(address, len as usize).await?,
            None => self.read_to_nul(address).await?,
        };
        let text = str::from_utf8(&text).map_err(|error| bad_program(&error))?;
        let program = Program::load(text).map_err(|error| bad_program(&error))?;
        self.task.with(|board| {
            if board.programs.len() == MAX_CACHED_PROGRAMS {
                board.programs.clear();
            }
            board.programs.insert(key, program.clone());
        });
        Ok(program)
    }

    async fn read_to_nul(&self, start: u64) -> Result<Vec<u8>, Exception> {
        let mut text = Vec::new();
        while (text.len() as u64) < MAX_PROGRAM_BYTES {
            let address = start + text.len() as u64;
            let page = self.read(address, (PAGE_BYTES - address % PAGE_BYTES) as usize).await?;
            let end = page.iter().position(|&byte| byte == 0);
            text.extend(&page[..end.unwrap_or(page.len())]);
            if end.is_some() {
                break;
            }
        }
        Ok(text)
    }

    /// Gives how long it waited for the link.
    async fn run_grid(&self, grid: &mut Grid, qmd: &Qmd, start: Time) -> Result<Span, Exception> {
        let (mut progress, mut slices_in_turn, mut on_link) = (None, 0, Span::ZERO);
        let mut recorded = self.recorded(start);
        loop {
            if slices_in_turn == 0 {
                self.take_turn_with(Engine::Compute, qmd.priority).await;
            }
            let slice = self.task.with(|board| {
                let progress = progress.get_or_insert_with(|| self.begin_grid(board, grid));
                self.run_slice(board, grid, progress)
            })?;
            self.set_activity(slice.activity);
            let duration = match &mut recorded {
                Some(recorded) => recorded.take_slice(&slice, self.now()),
                None => Span::picos(slice.duration_ps),
            };
            let duration = duration.max(SHORTEST_SLICE);
            let is_local = slice.host_requests.is_empty();
            let turn = if is_local { self.share_of(duration, qmd) } else { duration };
            self.task.sleep(turn).await;
            let host_cycles = self.task.with(|board| board.take_host_cycles(self.task.id));
            self.count_vram_time(duration, slice.dram_activity);
            self.advance(Engine::Compute, slice.instructions.max(1));
            slices_in_turn = (slices_in_turn + 1) % URGENT_SLICES;
            let goes_on = is_local && turn == duration && matches!(slice.status, Status::Running);
            if goes_on && host_cycles == 0 && slices_in_turn > 0 && self.is_most_urgent(qmd) {
                continue;
            }
            slices_in_turn = 0;
            self.end_turn();
            if turn < duration {
                self.task.with(|board| board.engines.activity = slice.activity);
                self.task.sleep(duration - turn).await;
            }
            let activity = slice.activity.max(LEAST_HOST_ACTIVITY);
            self.occupy(host_cycles, activity, slice.dram_activity).await?;
            let sent = self.now();
            self.reach_host(grid, slice.host_requests).await?;
            on_link += self.now() - sent;
            match slice.status {
                Status::Running | Status::WaitingForHost => {}
                Status::Finished => return Ok(on_link),
                Status::Faulted(fault) => return Err(explain(&fault)),
            }
        }
    }

    fn is_most_urgent(&self, qmd: &Qmd) -> bool {
        self.task.with(|board| board.engines.outranks_line(Engine::Compute, qmd.priority))
    }

    /// The part of `duration` that a grid would need if its blocks could fill every multiprocessor.
    fn share_of(&self, duration: Span, qmd: &Qmd) -> Span {
        let all = self.task.with(|board| u64::from(board.chip.sm_count));
        let blocks = qmd.grid.iter().fold(1_u64, |count, &side| count.saturating_mul(side.into()));
        if blocks < all { duration / all * blocks } else { duration }
    }

    /// Sends a slice's accesses over the link, and waits for what they read.
    async fn reach_host(
        &self,
        grid: &mut Grid,
        requests: Vec<HostRequest>,
    ) -> Result<(), Exception> {
        if requests.is_empty() {
            return Ok(());
        }
        self.task.with(Board::follow_load);
        self.task.wait_for(|board| board.host_order.may_send(self.task.id).then_some(())).await;
        let mut reads = Vec::new();
        for request in requests {
            match request {
                HostRequest::Read { id, bus_address, bytes } => {
                    let order = Order::read(BusAddr(bus_address), bytes as usize);
                    reads.push((id, self.task.start(order)));
                }
                HostRequest::Write { bus_address, data } => {
                    self.task.write_host(BusAddr(bus_address), data).await?;
                    self.advance(Engine::Compute, 1);
                }
            }
        }
        self.task.with(|board| board.end_sending(self.task.id));
        for (id, transfer) in reads {
            grid.complete_read(id, &self.task.collect(transfer).await?.into_bytes());
            self.advance(Engine::Compute, 1);
        }
        Ok(())
    }

    fn begin_grid(&self, board: &mut Board, grid: &mut Grid) -> Progress {
        let (invalidations, footprint) = (board.mmu.invalidations, Footprint::default());
        let mut progress = Progress { invalidations, footprint, trial: None, is_repeat: false };
        match board.advise(self.task.id, (self.setup.space, grid.key())) {
            Advice::Repeat(Effort::Kernel(recording)) => {
                grid.repeat(recording);
                progress.is_repeat = true;
            }
            Advice::Try(trial) => {
                grid.record();
                progress.trial = Some(trial);
            }
            _ => {}
        }
        progress
    }

    fn run_slice(
        &self,
        board: &mut Board,
        grid: &mut Grid,
        progress: &mut Progress,
    ) -> Result<Slice, Exception> {
        let Progress { invalidations, footprint, trial, is_repeat } = progress;
        if std::mem::replace(invalidations, board.mmu.invalidations) != board.mmu.invalidations {
            grid.flush_tlb();
        }
        let (task, clocks, now) = (self.task.id, board.governor.clocks, board.now);
        board.host_order.before_slice(task, grid);
        let (space, vram) = board.address_space(task, self.setup.space)?;
        if let Some(trial) = trial {
            trial.resume(vram);
        }
        let (bytes, written) = vram.mapped_mut();
        let mut mmu = KernelMmu { space, footprint, shortage: None };
        let slice = grid.run(bytes, &mut mmu, clocks, now.as_picos());
        if let Some(shortage) = mmu.shortage {
            shortage.unwind();
        }
        footprint.mark(written);
        if let Some(trial) = trial {
            trial.pause(vram);
        }
        if slice.status == Status::Finished && !*is_repeat {
            let effort = grid.take_recording().map(|recording| Effort::Kernel(recording.into()));
            let run = (std::mem::take(footprint), grid.profile().instructions);
            let trial = trial.take().map(|trial| (trial, effort));
            board.repeats.learn((self.setup.space, grid.key()), run, trial, &board.vram);
        }
        board.host_order.after_slice(task, grid, &slice.host_requests);
        board.computed(task);
        Ok(slice)
    }
}

/// An address space, as the SMs see it.
struct KernelMmu<'a> {
    space: AddressSpace<'a>,
    footprint: &'a mut Footprint,
    /// Nothing may unwind through compiled code, so this waits for the slice's end.
    shortage: Option<OutOfHostMemory>,
}

impl sm::Mmu for KernelMmu<'_> {
    fn translate(
        &mut self,
        vram: Region,
        address: u64,
        access: sm::Access,
    ) -> Result<sm::Page, sm::MmuFault> {
        let write = access == sm::Access::Write;
        let word = |at| if at + 8 <= vram.size() { vram.load::<8>(at) } else { 0 };
        let page = self.space.translate(word, address, write);
        let page = page.map_err(|cause| sm::MmuFault(cause as u32))?;
        self.footprint.add(&page, write);
        let location = match page.location {
            Location::Vram(offset) => {
                let end = offset + page.bytes;
                if end > vram.size() {
                    self.shortage = Some(OutOfHostMemory { bytes: end });
                }
                sm::Location::Vram { offset }
            }
            Location::Host(address) => sm::Location::Host { bus_address: address.0 },
        };
        Ok(sm::Page { base: page.base, bytes: page.bytes, location })
    }
}

fn explain(fault: &KernelFault) -> Exception {
    let kind = match fault.kind {
        sm::FaultKind::Mmu { access, fault: sm::MmuFault(cause) } => {
            let refusal = Refusal {
                address: fault.address.unwrap_or(0),
                write: access == sm::Access::Write,
                cause: FaultType::from_repr(cause).unwrap_or(FaultType::Pde),
            };
            return Exception { text: fault.to_string(), ..refusal.into() };
        }
        sm::FaultKind::Misaligned => FaultKind::Misaligned,
        sm::FaultKind::OutOfRange
        | sm::FaultKind::OutsideAllocation(_)
        | sm::FaultKind::OutsideSurface
        | sm::FaultKind::InvalidImage => FaultKind::OutOfRange,
        sm::FaultKind::StackOverflow => FaultKind::StackOverflow,
        sm::FaultKind::InvalidPc | sm::FaultKind::IllegalInstruction => {
            FaultKind::IllegalInstruction
        }
        sm::FaultKind::Assert => FaultKind::Assert,
        // `trap` itself, and the sanitizer's findings.
        _ => FaultKind::Trap,
    };
    Exception::new(kind, fault)
}
