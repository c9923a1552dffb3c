//! A channel's memory: its GPFIFO ring and pushbuffers in VRAM, and its fences in host memory.
//!
//! With commands in VRAM a submission is only posted writes, and the GPU fetches nothing over the
//! link. With fences in host memory, looking at one costs no read over the link either.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use egpusim_spec::host::{BusAddr, HostPages};
use egpusim_spec::nvidia::fifo::{self, GpEntry};
use egpusim_spec::nvidia::qmd::QMD_BYTES;
use egpusim_spec::nvidia::regs;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::command::Semaphore;
use super::hardware::Hardware;
use super::space::Backing;
use super::{Command, Error, LocalSpace, PAGE_BYTES};

/// One fewer submissions than this can be in flight.
pub(super) const ENTRIES: u32 = 256;

// The block of VRAM starts with the USERD.
pub(super) const SCRATCH_OFFSET: u64 = fifo::USERD_BYTES;
pub(super) const RING_OFFSET: u64 = 2048;
const ARENA_OFFSET: u64 = PAGE_BYTES;
const BLOCK_BYTES: u64 = 128 << 10;
const ARENA_BYTES: u64 = BLOCK_BYTES - ARENA_OFFSET;

/// What the GPU writes when a submission is done.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct FenceSlot {
    sequence: U32,
    checksum: U32,
    nanoseconds: U64,
}

#[derive(Clone, Copy)]
pub(super) struct Completion {
    pub checksum: u32,
    pub gpu_time: Duration,
}

pub(super) type Outcome = Rc<OnceCell<Completion>>;

/// Host memory of the driver's own, as the GPU and the CPU each reach it.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub address: u64,
    pub bus_address: BusAddr,
    pub bytes: u64,
}

struct InFlight {
    sequence: u32,
    /// Where its bytes start, counted along the arena without wrapping.
    position: u64,
    outcome: Outcome,
}

pub(super) struct Ring {
    /// The block's virtual address.
    pub address: u64,
    /// The block's place in VRAM.
    pub vram: u64,
    pub token: OnceCell<u32>,
    pub is_leased: Cell<bool>,
    /// Through which pageable memory is copied.
    pub staging: Cell<Option<Buffer>>,
    fences: Buffer,
    submitted: Cell<u32>,
    arena_position: Cell<u64>,
    in_flight: RefCell<VecDeque<InFlight>>,
}

impl LocalSpace {
    pub(super) fn new_buffer(&self, bytes: u64) -> Result<Buffer, Error> {
        let bus_address = self.card.hardware.map(&HostPages::zeroed(bytes as usize))?;
        let address = self.map_for_driver(bytes, Backing::Host(bus_address))?;
        Ok(Buffer { address, bus_address, bytes })
    }

    pub(super) fn free_buffer(&self, buffer: Buffer) {
        self.unmap_for_driver(buffer.address..buffer.address + buffer.bytes);
    }
}

impl Ring {
    pub fn new(space: &LocalSpace) -> Result<Self, Error> {
        let fences = space.new_buffer(u64::from(ENTRIES) * size_of::<FenceSlot>() as u64)?;
        let block = space.card.vram.borrow_mut().take_kept(BLOCK_BYTES);
        let mapped = block.and_then(|block| {
            Ok((block.start, space.map_for_driver(BLOCK_BYTES, Backing::Kept(block))?))
        });
        let (vram, address) = mapped.inspect_err(|_| space.free_buffer(fences))?;
        space.card.hardware.write_vram(vram, &[0; fifo::USERD_BYTES as usize]);
        Ok(Self {
            address,
            vram,
            token: OnceCell::new(),
            is_leased: Cell::new(false),
            staging: Cell::new(None),
            fences,
            submitted: Cell::new(0),
            arena_position: Cell::new(0),
            in_flight: RefCell::default(),
        })
    }

    /// Frees the memory of a ring that never became a channel.
    pub fn discard(&self, space: &LocalSpace) {
        space.free_buffer(self.fences);
        space.unmap_for_driver(self.address..self.address + BLOCK_BYTES);
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.borrow().is_empty()
    }

    /// Gives the GPU a command, unless there is no room for it yet.
    pub fn push(&self, hardware: &Hardware, command: &Command, checksum: bool) -> Option<Outcome> {
        let (token, mut in_flight) = (*self.token.get()?, self.in_flight.borrow_mut());
        let sequence = self.submitted.get().wrapping_add(1);
        let fence = Semaphore { address: self.fences.address + slot(sequence), payload: sequence };
        let offset = |position| ARENA_OFFSET + position % ARENA_BYTES;
        let encode = |position| command.encode(self.address + offset(position), fence, checksum);

        let mut position = self.arena_position.get();
        let mut encoded = encode(position);
        let bytes = encoded.bytes.len().next_multiple_of(QMD_BYTES) as u64;
        if offset(position) + bytes > BLOCK_BYTES {
            position = position.next_multiple_of(ARENA_BYTES);
            encoded = encode(position);
        }
        let oldest = in_flight.front().map_or(position, |oldest| oldest.position);
        if in_flight.len() + 1 == ENTRIES as usize || position + bytes - oldest > ARENA_BYTES {
            return None;
        }

        let entry = GpEntry {
            address: self.address + offset(position) + encoded.pushbuffer_offset as u64,
            words: ((encoded.bytes.len() - encoded.pushbuffer_offset) / 4) as u32,
        };
        let index = u64::from(self.submitted.replace(sequence) % ENTRIES);
        hardware.write_vram(self.vram + offset(position), &encoded.bytes);
        hardware.write_vram(self.vram + RING_OFFSET + 8 * index, &entry.encode().to_le_bytes());
        hardware.write_vram(self.vram + fifo::USERD_GP_PUT, &(sequence % ENTRIES).to_le_bytes());
        hardware.write(regs::DOORBELL, token);

        self.arena_position.set(position + bytes);
        let outcome = Outcome::default();
        in_flight.push_back(InFlight { sequence, position, outcome: outcome.clone() });
        Some(outcome)
    }

    /// Notes the submissions that are done, and says whether there were any.
    pub fn retire(&self, hardware: &Hardware) -> bool {
        let mut in_flight = self.in_flight.borrow_mut();
        let before = in_flight.len();
        while let Some(oldest) = in_flight.front() {
            let mut fence = FenceSlot::new_zeroed();
            hardware
                .read_host(self.fences.bus_address + slot(oldest.sequence), fence.as_mut_bytes());
            if fence.sequence != oldest.sequence {
                break;
            }
            let gpu_time = Duration::from_nanos(fence.nanoseconds.get());
            oldest.outcome.get_or_init(|| Completion { checksum: fence.checksum.get(), gpu_time });
            in_flight.pop_front();
        }
        in_flight.len() < before
    }
}

fn slot(sequence: u32) -> u64 {
    u64::from(sequence % ENTRIES) * size_of::<FenceSlot>() as u64
}
