//! What compiled code reads and writes, besides registers and the kernel's own memory.
//!
//! Pointers are kept as numbers, since only compiled code follows them.

use egpusim_codegen::SPILL_BYTES;
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use crate::interpreter::{Row, Window};
use crate::ir::{Kernel, LANES, LaunchValue, Reg};

/// Enough for the operands of the largest `wmma`, and for its factors as doubles.
const SCRATCH_ROWS: usize = 128;

/// One host thread's. The kernel's [`Tables`] follow it.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Frame {
    spills: [[u32; LANES]; SPILL_BYTES / size_of::<Row>()],
    /// The operands and results of routines and subroutines.
    pub scratch: [[u32; LANES]; SCRATCH_ROWS],
    /// The addresses of the [routines](super::routines), so that the code holds none itself.
    pub routines: [usize; super::routines::COUNT],
    /// The [`Caller`](super::routines::Caller), while the code runs.
    pub caller: usize,

    pub argument_bytes: u64,
    pub values: [u64; LaunchValue::COUNT],

    pub seats: usize,
    pub shared: usize,
    pub shared_bytes: u64,

    pub block_index: [u32; 3],
    /// The warps that have not exited, that have a turn in this round, and that have given up the rest
    /// of theirs. Any other that has had its turn is at barrier 0.
    pub live: u32,
    pub due: u32,
    pub paused: u32,
    pub retired: u64,
    /// No round begins once `retired` has reached it. It keeps its neighbours apart, since one load of
    /// both would have to wait for every store of the kernel's.
    pub limit: u64,
    pub retired_waiting: u64,
    /// `retired` less `retired_waiting` when the last round began, if the code began it.
    pub worked_before: u64,

    /// The fuel of the first turn when the code is called, and of the last when it returns.
    pub used: u64,
    /// The last turn's warp.
    pub warp: u64,
}

/// Where a kernel's tables lie, in bytes from the start of the frame. The code thus needs no pointer to
/// them, and a processor that makes loads wait for the addresses of earlier stores has these at once.
#[derive(Clone, Copy)]
pub struct Tables {
    /// How often a warp has entered each basic block.
    pub counts: usize,
    /// A [`Reach`] for each [site](crate::ir::Place::site).
    pub reaches: usize,
    /// A margin follows them.
    pub arguments: usize,
}

impl Tables {
    pub fn of(kernel: &Kernel) -> Self {
        let (counts, reaches) = (size_of::<Frame>(), size_of::<Frame>() + 8 * kernel.blocks.len());
        let end = reaches + size_of::<Reach>() * kernel.sites as usize;
        Self { counts, reaches, arguments: end.next_multiple_of(size_of::<Row>()) }
    }
}

/// Why compiled code returned. [`Exit::Within`] has a program counter in the upper word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// No warp is due.
    Drained,
    /// The interpreter must go on from within the seat's block.
    Within,
    /// A routine has handed the warp to the interpreter already.
    HandedBack,
}

/// The part of global memory that one access is known to be allowed.
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Reach {
    pub base: u64,
    /// How many addresses from `base` on it can start at.
    pub starts: u64,
    /// Where `base` lies in the host's memory.
    pub host: usize,
}

/// A warp that compiled code has.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(128))]
pub struct Seat {
    /// The first register of the running call; of the call that it was seated in; and the file's end.
    pub registers: usize,
    pub floor: usize,
    pub registers_end: usize,
    pub local: usize,
    pub thread_rows: usize,
    /// What the warp has retired in compiled code, since its block started.
    pub retired: u64,
    /// The lanes that go on at the basic block, and all that have not exited.
    pub block: u32,
    pub mask: u32,
    pub live: u32,
    /// The warp's place in its block, and a word with that bit.
    pub index: u32,
    pub bit: u32,
    /// The local addresses of the running call's frame, and how far there is room for more.
    pub frame: u32,
    pub frame_end: u32,
    pub local_capacity: u32,
    /// `%tid` by axis, in lanes 0 and 16.
    pub thread: [[u32; 2]; 3],
}

/// The words in the row before a called function's first register.
#[derive(Clone, Copy)]
pub enum Link {
    /// The basic block that called it.
    Caller,
    Function,
    /// The lanes that have returned.
    Returned,
    /// The lanes of the caller that have yet to make the same call, to other functions.
    Pending,
}

impl Link {
    /// From the first register.
    pub const fn offset(self) -> i32 {
        4 * (self as i32 - LANES as i32)
    }
}

/// Where an affine register has the base of a span, in bytes from its window's first register.
pub fn scalar_offset(window: Window, reg: Reg, span: usize) -> usize {
    window.scalars * size_of::<Row>() + reg.word as usize / LANES * 16 + 8 * span
}

/// The same for the lanes that wait at one of a function's stops.
pub fn waiting_offset(window: Window, stop: usize) -> usize {
    window.waiting * size_of::<Row>() + 4 * stop
}

/// A thread block's.
#[derive(Debug, Default)]
pub struct Seats {
    /// After the warps' comes one that is never taken.
    pub(super) all: Vec<Seat>,
    pub(super) taken: u32,
}

impl Seats {
    /// The warps that compiled code has.
    #[inline]
    pub fn taken(&self) -> u32 {
        self.taken
    }

    /// What a warp has retired in compiled code.
    #[inline]
    pub fn retired(&self, warp: usize) -> u64 {
        self.all.get(warp).map_or(0, |seat| seat.retired)
    }

    /// The rows below a seated warp's running call in its `file`, and those of its local memory.
    pub fn stack_rows(&self, warp: usize, file: &[Row]) -> Option<usize> {
        let seat = self.all.get(warp).filter(|_| self.taken >> warp & 1 != 0)?;
        Some(
            (seat.registers - file.as_ptr().addr()) / size_of::<Row>()
                + seat.frame_end as usize / 4,
        )
    }

    pub fn clear(&mut self, warp: usize) {
        if let Some(seat) = self.all.get_mut(warp) {
            seat.retired = 0;
        }
    }
}

/// What a host thread keeps for compiled code.
#[derive(Debug, Default)]
pub struct Workspace {
    /// The frame, and the tables.
    pub(super) rows: Vec<Row>,
    /// The number of the code that they are for, the TLB's generation, and where VRAM lay and its size.
    pub(super) owner: Option<(u64, u64, usize, u64)>,
}

impl Workspace {
    /// Moves the code's counts of entries to basic blocks into `counts`.
    pub fn take_counts(&mut self, counts: &mut [u64]) {
        let own = self.rows.as_mut_bytes().get_mut(size_of::<Frame>()..).unwrap_or_default();
        for (total, count) in counts.iter_mut().zip(own.as_chunks_mut().0) {
            *total += u64::from_ne_bytes(std::mem::take(count));
        }
    }

    #[inline]
    pub(super) fn frame(&mut self) -> &mut Frame {
        Frame::mut_from_prefix(self.rows.as_mut_bytes()).expect("it has been made").0
    }
}
