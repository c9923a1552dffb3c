//! Runs a warp's groups of lanes, the latest call and the lowest program counter first, and moves
//! them between blocks.

use super::warp::Group;
use super::{Cursor, LaneFault, Result, Stop, Wait};
use crate::FaultKind;
use crate::ir::{BasicBlock, Instr, LoopKind, Op, lanes_of};

/// A warp's turn ends at the first backward jump or call after this many instructions.
pub const WARP_FUEL: u64 = 1 << 14;

/// What going round a loop once takes from the turn, beyond its instructions.
pub const fn toll(kind: LoopKind) -> u64 {
    match kind {
        LoopKind::Working => 0,
        LoopKind::Polling => WARP_FUEL / 16,
        LoopKind::Waiting => WARP_FUEL,
    }
}

/// Why a warp's turn ended.
#[derive(Debug)]
pub enum TurnEnd {
    Exited,
    /// All its lanes are at a barrier.
    AtBarrier,

    /// It waits for host memory.
    Parked,
    /// It has come to a store that must wait, with elements of so many bytes.
    Held(u32),
    /// It has come to an atomic on host memory, in a grid that may be on several host threads.
    Alone,
    /// Its fuel ran out, or it gave way to the other warps.
    Paused,
    /// Its fuel ran out where it may be waiting for another thread.
    Yielded,
    /// At this program counter.
    Faulted(u32, Box<LaneFault>),
}

impl Stop {
    /// How it ends the turn of a warp that is at this instruction.
    pub fn ending(self, instr: &Instr, pc: u32) -> TurnEnd {
        match self {
            Self::Park => TurnEnd::Parked,
            Self::Alone => TurnEnd::Alone,
            Self::Hold => TurnEnd::Held(instr.ty.bytes()),
            Self::Fault(fault) => TurnEnd::Faulted(pc, fault),
        }
    }
}

impl Cursor<'_, '_> {
    /// Runs the warp's earliest group to the end of its basic block, or as far as it can go.
    /// `used` is the fuel that the turn has used.
    #[inline]
    pub fn step(&mut self, used: &mut u64) -> Option<TurnEnd> {
        let Some(mut group) = self.warp.take_runnable() else { return self.unblock() };
        self.focus(group.frame);
        let kernel = &self.setup.kernel;
        let block = &kernel.blocks[group.block as usize];
        if group.wait == Wait::Ready {
            self.count(group, block, used);
        }
        while group.pc + 1 < block.code.end {
            if let Op::Collective(_) = kernel.code[group.pc as usize].op {
                if !self.meet(group) {
                    return None;
                }
            } else if let Err(stop) = self.execute(group.pc, group.mask) {
                return Some(self.interrupt(group, stop));
            }
            group.pc += 1;
        }
        self.transfer(group, block, used).unwrap_or_else(|stop| Some(self.interrupt(group, stop)))
    }

    fn count(&mut self, group: Group, block: &BasicBlock, used: &mut u64) {
        let length = block.code.len() as u64;
        *used += length;
        self.warp.retired += length;
        self.core.counts[group.block as usize] += 1;
        self.block.retired += length;
        self.warp.interpreted += length;
        self.block.retired_waiting += if block.waits { length } else { 0 };
    }

    /// Puts lanes at the start of a basic block of the call in focus.
    #[inline]
    pub fn send(&mut self, block: u32, mask: u32) {
        self.warp.add(Group::at(&self.setup.kernel, (self.frame, block), mask));
    }

    fn interrupt(&mut self, group: Group, stop: Stop) -> TurnEnd {
        self.warp.add(Group { wait: Wait::Interrupted, ..group });
        stop.ending(&self.setup.kernel.code[group.pc as usize], group.pc)
    }

    /// No group can run by itself.
    fn unblock(&mut self) -> Option<TurnEnd> {
        // The missing members have exited, or wait at a barrier and will never come.
        if let Some(group) = self.warp.take_first(|wait| wait == Wait::Members) {
            self.release_members(group);
            return None;
        }
        Some(if self.warp.groups.is_empty() { TurnEnd::Exited } else { TurnEnd::AtBarrier })
    }

    fn transfer(
        &mut self,
        group: Group,
        block: &BasicBlock,
        used: &mut u64,
    ) -> Result<Option<TurnEnd>> {
        let kernel = &self.setup.kernel;
        let instr = &kernel.code[group.pc as usize];
        match (instr.op, block.latch) {
            (Op::Jump, Some(kind)) => {
                *used += toll(kind);
                return Ok(self.go_round(block.successors[0], group.mask, kind, *used));
            }
            (Op::Jump, None) => self.send(block.successors[0], group.mask),
            (Op::GiveWay, _) => {
                self.send(block.successors[0], group.mask);
                return Ok(Some(TurnEnd::Paused));
            }
            (Op::Branch, _) => {
                let taken = self.condition(instr.sources[0]);
                if ![0, group.mask].contains(&(group.mask & taken)) {
                    self.core.partings.insert(group.pc);
                }
                self.send(block.successors[0], group.mask & taken);
                self.send(block.successors[1], group.mask & !taken);
            }
            (Op::Table, _) => self.branch_by_table(instr, block, group.mask)?,
            (Op::Barrier(_), _) => {
                let ids = self.lanes(instr.sources[0]);
                if let Some(lane) = lanes_of(group.mask).find(|&lane| ids[lane] >= 16) {
                    return Err(Stop::fault(FaultKind::IllegalInstruction, lane, None));
                }
                self.warp.add(Group { wait: Wait::Barrier, ..group });
            }
            (Op::Call(_), _) => {
                self.call(group)?;
                return Ok((*used >= WARP_FUEL).then_some(TurnEnd::Paused));
            }
            (Op::Return, _) => {
                self.return_from_call(group.mask);
                self.warp.stack.unwind(&self.warp.groups);
            }
            _ => self.warp.stack.unwind(&self.warp.groups),
        }
        Ok(None)
    }

    /// Sends lanes back to the top of a loop, and ends the turn if its fuel is gone.
    fn go_round(&mut self, header: u32, mask: u32, kind: LoopKind, used: u64) -> Option<TurnEnd> {
        let kernel = &self.setup.kernel;
        // A poll can also reach a loop's condition through a call or through memory.
        let (wait, end) = if used < WARP_FUEL {
            (Wait::Ready, None)
        } else if kind != LoopKind::Working || kernel.polls {
            (Wait::Yielded, Some(TurnEnd::Yielded))
        } else {
            (Wait::Ready, Some(TurnEnd::Paused))
        };
        self.warp.add(Group { wait, ..Group::at(kernel, (self.frame, header), mask) });
        end
    }

    fn branch_by_table(&mut self, instr: &Instr, block: &BasicBlock, mask: u32) -> Result {
        let indices = self.lanes(instr.sources[0]);
        for lane in lanes_of(mask) {
            let invalid = || Stop::fault(FaultKind::InvalidPc, lane, None);
            let &target = block.successors.get(indices[lane] as usize).ok_or_else(invalid)?;
            self.send(target, 1 << lane);
        }
        Ok(())
    }
}
