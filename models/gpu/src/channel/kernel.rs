//! A kernel's way from its QMD to its last slice. Grids of different channels take turns,
//! and one that leaves multiprocessors idle needs only its share of a turn.

use std::sync::Arc;

use egpusim_ptx as ptx;
use egpusim_ptx::{Grid, HostRequest, KernelFault, LaunchError, Program, Slice, Status};
use egpusim_sim::Span;
use egpusim_spec::host::{BusAddr, PAGE_BYTES};
use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::mmu::{FaultType, Location};
use egpusim_spec::nvidia::qmd::{QMD_BYTES, Qmd, ReleaseSize};
use egpusim_spec::nvidia::sensors::Engine;
use egpusim_spec::program::{ARGUMENTS_OFFSET, DriverConstants, KernelDescriptor};
use zerocopy::FromBytes;

use super::Channel;
use crate::Ailment;
use crate::board::Board;
use crate::dma::Order;
use crate::fault::{Fault, Refusal};
use crate::mmu::Mmu;
use crate::vram::Vram;

const MAX_PROGRAM_BYTES: u64 = 256 << 20;
/// So that time moves on whatever a kernel does.
const SHORTEST_SLICE: Span = Span::nanos(1);
/// How hard the SMs count as working while the host computes for them, however small the grid.
const LEAST_HOST_ACTIVITY: f64 = 0.5;
/// How many slices in a row a grid gets while only less urgent ones wait. They are not starved, for
/// it may be waiting for one of them.
const URGENT_SLICES: u32 = 64;

impl Channel {
    /// Runs the QMD at `address`, and gives the address of the one that follows it.
    pub(super) async fn launch_kernel(&self, address: u64) -> Result<Option<u64>, Fault> {
        let bytes = self.read(address, QMD_BYTES).await?;
        let qmd = bytes.first_chunk().and_then(Qmd::decode);
        let qmd = qmd.ok_or_else(|| self.unsupported("a QMD that is not of version 3".into()))?;
        let mut grid = self.prepare(&qmd).await?;
        let start = self.begin_compute(&grid.profile().kernel).await;
        self.task.with(|board| grid.find_in_l2(&board.l2));
        self.run_grid(&mut grid, &qmd).await?;
        self.task.with(|board| grid.leave_in_l2(&mut board.l2));
        let profile = grid.profile();
        let summary = format!("{} {}", profile.kernel, profile.bound);
        self.end_compute(start, Span::picos(profile.duration_ps), profile.instructions, &summary);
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

    async fn prepare(&self, qmd: &Qmd) -> Result<Grid, Fault> {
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
        let launch = ptx::Launch {
            kernel_index,
            grid: qmd.grid,
            block: qmd.block,
            shared_bytes: qmd.shared_bytes,
            arguments: constants.split_off(gap),
            data_address,
            constants: DriverConstants::read_from_prefix(&constants).unwrap_or_default().0,
            ..ptx::Launch::default()
        };
        self.task.with(|board| Grid::new(&program, launch, &board.chip)).map_err(|error| {
            let is_shape = matches!(error, LaunchError::Invalid(_));
            Fault::new(if is_shape { FaultKind::BadLaunch } else { FaultKind::BadProgram }, error)
        })
    }

    /// The program whose text is at `address`, up to a NUL if its length is not known.
    async fn program(&self, address: u64, len: Option<u64>) -> Result<Arc<Program>, Fault> {
        let key = (self.setup.space, address);
        if let Some(program) = self.task.with(|board| board.programs.get(&key).cloned()) {
            return Ok(program);
        }
        let bad_program = |cause: &dyn std::fmt::Display| {
            Fault::new(FaultKind::BadProgram, format!("the program is not PTX that runs: {cause}"))
        };
        let text = match len {
            Some(len) if len > MAX_PROGRAM_BYTES => return Err(bad_program(&"it is too long")),
            Some(len) => self.read(address, len as usize).await?,
            None => self.read_to_nul(address).await?,
        };
        let text = str::from_utf8(&text).map_err(|error| bad_program(&error))?;
        let program = Program::load(text).map_err(|error| bad_program(&error))?;
        self.task.with(|board| board.programs.insert(key, program.clone()));
        Ok(program)
    }

    async fn read_to_nul(&self, start: u64) -> Result<Vec<u8>, Fault> {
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

    async fn run_grid(&self, grid: &mut Grid, qmd: &Qmd) -> Result<(), Fault> {
        let mut invalidations = self.task.with(|board| board.mmu.invalidations);
        let mut slices_in_turn = 0;
        loop {
            if slices_in_turn == 0 {
                self.take_turn_with(Engine::Compute, qmd.priority).await;
            }
            let run = |it: &mut Board| it.run_slice(self.setup.space, grid, &mut invalidations);
            let (slice, host_cycles) = self.task.with(|board| board.timed(run));
            let slice = slice?;
            self.set_activity(slice.activity);
            let duration = Span::picos(slice.duration_ps).max(SHORTEST_SLICE);
            let is_local = slice.host_requests.is_empty();
            let turn = if is_local { self.share_of(duration, qmd) } else { duration };
            self.task.sleep(turn).await;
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
            self.occupy(host_cycles, slice.activity.max(LEAST_HOST_ACTIVITY)).await?;
            self.reach_host(grid, slice.host_requests).await?;
            match slice.status {
                Status::Running | Status::WaitingForHost => {}
                Status::Finished => return Ok(()),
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
    async fn reach_host(&self, grid: &mut Grid, requests: Vec<HostRequest>) -> Result<(), Fault> {
        if requests.is_empty() {
            return Ok(());
        }
        self.task.with(Board::follow_load);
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
        for (id, transfer) in reads {
            grid.complete_read(id, &self.task.collect(transfer).await?.into_bytes());
            self.advance(Engine::Compute, 1);
        }
        Ok(())
    }
}

impl Board {
    fn run_slice(
        &mut self,
        space: u32,
        grid: &mut Grid,
        invalidations: &mut u64,
    ) -> Result<Slice, Fault> {
        self.check_ecc()?;
        if std::mem::replace(invalidations, self.mmu.invalidations) != self.mmu.invalidations {
            grid.flush_tlb();
        }
        let is_broken = self.ailments.has(Ailment::MmuFault);
        let root = self.gsp.objects.roots.get(&space).copied().filter(|_| !is_broken);
        let mut memory = KernelMemory { root, mmu: &mut self.mmu, vram: &mut self.vram };
        let slice = grid.run(&mut memory, self.governor.clocks, self.now.as_picos());
        if matches!(slice.status, Status::Faulted(_)) {
            self.ailments.bites(Ailment::MmuFault);
        }
        Ok(slice)
    }
}

/// One address space, as the PTX executors see it.
struct KernelMemory<'a> {
    root: Option<u64>,
    mmu: &'a mut Mmu,
    vram: &'a mut Vram,
}

impl ptx::Memory for KernelMemory<'_> {
    fn translate(&mut self, address: u64, access: ptx::Access) -> Result<ptx::Page, ptx::MmuFault> {
        let write = access == ptx::Access::Write;
        let page = (self.root.ok_or(FaultType::Pde))
            .and_then(|root| self.mmu.translate(self.vram, root, address, write))
            .map_err(|cause| ptx::MmuFault(cause as u32))?;
        let location = match page.location {
            Location::Vram(offset) => ptx::Location::Vram { offset },
            Location::Host(address) => ptx::Location::Host { bus_address: address.0 },
        };
        Ok(ptx::Page { base: page.base, bytes: page.bytes, location })
    }

    fn vram(&mut self) -> &mut [u8] {
        self.vram.bytes()
    }
}

fn explain(fault: &KernelFault) -> Fault {
    let kind = match fault.kind {
        ptx::FaultKind::Mmu { access, fault: ptx::MmuFault(cause) } => {
            let refusal = Refusal {
                address: fault.address.unwrap_or(0),
                write: access == ptx::Access::Write,
                cause: FaultType::from_repr(cause).unwrap_or(FaultType::Pde),
            };
            return Fault { text: fault.to_string(), ..refusal.into() };
        }
        ptx::FaultKind::Misaligned => FaultKind::Misaligned,
        ptx::FaultKind::OutOfRange
        | ptx::FaultKind::OutsideAllocation(_)
        | ptx::FaultKind::OutsideSurface
        | ptx::FaultKind::InvalidImage => FaultKind::OutOfRange,
        ptx::FaultKind::StackOverflow => FaultKind::StackOverflow,
        ptx::FaultKind::InvalidPc | ptx::FaultKind::IllegalInstruction => {
            FaultKind::IllegalInstruction
        }
        ptx::FaultKind::Assert => FaultKind::Assert,
        // `trap` itself, and the sanitizer's findings.
        _ => FaultKind::Trap,
    };
    Fault::new(kind, fault)
}
