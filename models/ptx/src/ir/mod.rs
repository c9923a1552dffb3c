//! What kernels are lowered to, and what both executors and the timing model read.
//!
//! A kernel and every function that it can call share one array of instructions.
//! No instruction is predicated: guards have become selects and branches. Blocks are
//! ordered so that running the lowest waiting block first brings diverged lanes together again.

mod fragment;
mod image;
mod ops;
mod types;

use std::any::Any;
use std::ops::Range;
use std::sync::OnceLock;

use egpusim_spec::program::KernelInfo;
use smallvec::SmallVec;

use crate::store::Key;
pub use fragment::{Fragment, Role};
pub use image::{Boundary, Detail, ImageOp, Layout, Read, ReadKind};
pub use ops::*;
pub use types::Ty;

/// Threads in a warp.
pub const LANES: usize = 32;

/// One value for each lane of a warp.
pub type Lanes = [u64; LANES];

/// The numbers of the lanes in a mask, in ascending order.
#[inline]
pub fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// How a register is stored for a warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// One word, with a bit for each lane.
    Pred,
    /// A word for each lane. Readers of smaller types ignore the upper bits.
    Narrow,
    /// Two words for each lane.
    Wide,
}

impl Class {
    pub const fn of(ty: Ty) -> Self {
        match (ty, ty.bits()) {
            (Ty::Pred, _) => Self::Pred,
            (_, 64) => Self::Wide,
            _ => Self::Narrow,
        }
    }

    /// The type that covers all of such a register.
    pub const fn ty(self) -> Ty {
        match self {
            Self::Pred => Ty::Pred,
            Self::Narrow => Ty::U32,
            Self::Wide => Ty::U64,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reg {
    /// Numbers the registers of all the kernel's functions.
    pub index: u32,
    /// Where it starts in its function's register file, in 32-bit words. Others of its class may have
    /// the same place while it is dead.
    pub word: u32,
    pub class: Class,
}

/// A value that the hardware supplies. Axes count from x.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    Thread(u8),
    Lane,
    Warp,
    Block(u8),
    /// The SM that the block is taken to run on.
    Sm,
    /// The local address of the running function's frame.
    Frame,
    Launch(LaunchValue),
}

/// A special value that is the same throughout a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchValue {
    BlockX,
    BlockY,
    BlockZ,
    GridX,
    GridY,
    GridZ,
    SmCount,
    WarpsPerSm,
    DataAddress,
    GridSyncAddress,
    /// Where dynamic shared memory starts.
    StaticSharedBytes,
    SharedBytes,
}

impl LaunchValue {
    pub const COUNT: usize = Self::SharedBytes as usize + 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Reg(Reg),
    /// Already extended by the source's type.
    Constant(u64),
    Special(Special),
}

/// An operand, and the type that it is read as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub value: Value,
    pub ty: Ty,
}

impl Source {
    pub const fn constant(value: u64, ty: Ty) -> Self {
        Self { value: Value::Constant(ty.extend(value)), ty }
    }

    pub const fn register(reg: Reg, ty: Ty) -> Self {
        Self { value: Value::Reg(reg), ty }
    }

    pub const fn special(special: Special, ty: Ty) -> Self {
        Self { value: Value::Special(special), ty }
    }

    /// The same operand, read as another type.
    pub const fn read_as(self, ty: Ty) -> Self {
        match self.value {
            Value::Constant(value) => Self::constant(value, ty),
            value => Self { value, ty },
        }
    }

    pub const fn reg(self) -> Option<Reg> {
        match self.value {
            Value::Reg(reg) => Some(reg),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instr {
    pub op: Op,
    /// The type of the result, or of the elements in memory. A register that is wider than this
    /// gets the result extended.
    pub ty: Ty,
    pub destinations: SmallVec<[Reg; 1]>,
    pub sources: SmallVec<[Source; 3]>,
    pub origin: Origin,
}

impl Instr {
    /// The registers that it reads.
    pub fn reads(&self) -> impl Iterator<Item = Reg> {
        self.sources.iter().filter_map(|source| source.reg())
    }

    /// The values that it takes from the hardware.
    pub fn specials(&self) -> impl Iterator<Item = Special> {
        self.sources.iter().filter_map(|source| match source.value {
            Value::Special(special) => Some(special),
            _ => None,
        })
    }

    /// The bytes that one lane loads, stores or updates.
    pub fn access_bytes(&self) -> u32 {
        match self.op {
            Op::Load(_) => self.ty.bytes() * self.destinations.len() as u32,
            Op::Store(_) => self.ty.bytes() * (self.sources.len() as u32 - 1),
            Op::Mbarrier(..) => 8,
            _ => self.ty.bytes(),
        }
    }

    /// Whether its result can change while the thread itself does nothing.
    pub fn polls(&self) -> bool {
        match self.op {
            Op::Load(place) => place.coherent,
            Op::Atomic(..) => !self.destinations.is_empty(),
            Op::Mbarrier(MbarrierOp::Test { .. }, _) | Op::Clock { .. } => true,
            _ => false,
        }
    }
}

/// Where an instruction came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// Which of the linked modules.
    pub module: u16,
    /// The `.file` of the last `.loc`, or 0.
    pub file: u16,
    /// The line of the last `.loc`.
    pub source_line: u32,
    /// The line of PTX.
    pub line: u32,
}

/// Straight-line code whose last instruction transfers control.
#[derive(Clone, Debug)]
pub struct BasicBlock {
    pub code: Range<u32>,
    pub successors: SmallVec<[u32; 2]>,
    /// Set on the last block of each loop. Only these jump backwards.
    pub latch: Option<LoopKind>,
    /// The registers whose values are needed from its start, by ascending index.
    pub live_in: Vec<Reg>,
    /// Whether it is part of a [`LoopKind::Waiting`] loop, and of no loop inside that.
    pub waits: bool,
}

impl BasicBlock {
    pub fn needs(&self, reg: Reg) -> bool {
        self.live_in.binary_search_by_key(&reg.index, |live| live.index).is_ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopKind {
    Working,
    /// Its course depends on other threads or on time, so it must give way to others often.
    Polling,
    /// A polling loop that gets nothing done by going round, or any loop with no exit.
    Waiting,
}

/// Bytes in a frame of local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub offset: u32,
    pub bytes: u32,
}

/// The kernel itself, or a function that it can call.
#[derive(Clone, Debug)]
pub struct Function {
    /// What a pointer to it holds.
    pub address: u64,
    /// Its entry is the first.
    pub blocks: Range<u32>,
    /// The size of the register file that each call of it gets: a multiple of [`LANES`].
    pub register_words: u32,
    pub is_recursive: bool,
    pub frame_bytes: u32,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
}

#[derive(Clone, Debug)]
pub struct CallSite {
    /// In the caller's frame.
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

#[derive(Debug)]
pub struct Kernel {
    /// Names it by its content.
    pub key: Key,
    pub info: KernelInfo,
    pub code: Vec<Instr>,
    pub blocks: Vec<BasicBlock>,
    /// Callees come before their callers, so the kernel's own body is last.
    pub functions: Vec<Function>,
    pub calls: Vec<CallSite>,
    /// The count of [`Reg::index`]es.
    pub registers: usize,
    /// The count of [`Place::site`]s.
    pub sites: u32,
    /// From `.reqntid`.
    pub required_block: Option<[u32; 3]>,
    /// Whether any instruction [polls](Instr::polls).
    pub polls: bool,
    /// Whether no block can hear from another, short of a data race.
    pub independent: bool,
    /// Whether it has global atomics. In an independent kernel, nothing reads their results.
    pub reduces: bool,
    /// Whether it is written to notice what others store to global memory while it runs: by a
    /// volatile access, an atomic's result, a fence, or a load that passes L1.
    pub listens: bool,
    /// What its executor works out once and keeps for as long as the kernel, such as machine code.
    pub cache: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Kernel {
    /// The kernel's own body.
    pub fn body(&self) -> &Function {
        self.functions.last().expect("a kernel has a body")
    }

    /// The place among the functions of the one that has a basic block.
    pub fn function_of(&self, block: u32) -> usize {
        self.functions.partition_point(|function| function.blocks.end <= block)
    }

    /// The instruction that ends a basic block.
    pub fn transfer(&self, block: u32) -> &Instr {
        &self.code[self.blocks[block as usize].code.end as usize - 1]
    }

    pub fn instructions(&self, block: &BasicBlock) -> &[Instr] {
        &self.code[block.code.start as usize..block.code.end as usize]
    }
}
