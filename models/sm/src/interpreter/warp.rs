//! The state of one warp, apart from its registers.

use smallvec::SmallVec;

use super::calls::Stack;
use crate::ir::Kernel;
use crate::memory::host::Reads;

/// Lanes that are at the same instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    /// The call that they are in: its place on the warp's [`Stack`].
    pub frame: u32,
    pub block: u32,
    pub pc: u32,
    pub mask: u32,
    pub wait: Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// About to start its basic block.
    Ready,
    /// Has given way, at the start of a loop, until the other groups have had a go.
    Yielded,
    /// Part of the way through its basic block, and free to go on.
    Interrupted,
    /// For the other members of a warp-wide instruction.
    Members,
    Barrier,
}

impl Group {
    /// Lanes that are ready to start a basic block.
    #[inline]
    pub fn at(kernel: &Kernel, (frame, block): (u32, u32), mask: u32) -> Self {
        Self { frame, block, pc: kernel.blocks[block as usize].code.start, mask, wait: Wait::Ready }
    }
}

#[derive(Debug, Default)]
pub struct Warp {
    /// Its place in the block.
    pub index: usize,
    /// Every lane that has not exited is in one of them, unless compiled code has the warp.
    pub groups: SmallVec<[Group; 4]>,

    pub stack: Stack,
    pub reads: Reads,
    /// Instructions interpreted since its block started.
    pub interpreted: u64,
    /// The same in this slice, and the time that it has slept.
    pub retired: u64,
    pub slept_ns: u64,
    pub last_clock: u64,
}

impl Warp {
    pub fn live_lanes(&self) -> u32 {
        self.groups.iter().fold(0, |lanes, group| lanes | group.mask)
    }

    #[inline]
    pub fn add(&mut self, group: Group) {
        let place = |group: &Group| (group.frame, group.pc, group.wait);
        match self.groups.iter_mut().find(|other| place(other) == place(&group)) {
            Some(other) => other.mask |= group.mask,
            None if group.mask != 0 => self.groups.push(group),
            None => {}
        }
    }

    /// Takes the earliest group of the latest call, of those in one of these states.
    #[inline]
    pub fn take_first(&mut self, wanted: impl Fn(Wait) -> bool) -> Option<Group> {
        let candidates = self.groups.iter().enumerate().filter(|(_, group)| wanted(group.wait));
        let (index, _) =
            candidates.min_by_key(|(_, group)| (!group.frame, group.pc, group.wait as u8))?;
        Some(self.groups.swap_remove(index))
    }

    /// Takes the group to run next. Those that yielded come back when no other can run.
    #[inline]
    pub fn take_runnable(&mut self) -> Option<Group> {
        let runnable = |wait| matches!(wait, Wait::Ready | Wait::Interrupted);
        self.take_first(runnable).or_else(|| {
            let yielded = self.groups.iter_mut().filter(|group| group.wait == Wait::Yielded);
            for group in yielded {
                group.wait = Wait::Ready;
            }
            self.take_first(runnable)
        })
    }
}
