//! Local memory, and calls between functions.
//!
//! The lanes that make a call together share its registers' window and its frame's address. As on a
//! GPU, their local memory is interleaved: a row has the same word of every lane.

use std::collections::BTreeMap;
use std::ops::Range;

use egpusim_ptx::{FRAME_ALIGN, MAX_LOCAL_BYTES};

use super::warp::Group;
use super::{Cursor, Result, Row, Stop, Wait, Window};
use crate::FaultKind;
use crate::ir::{CallSite, Kernel, LANES, Op, Slot, lanes_of};

/// The windows of a warp's calls may take as much as its local memory.
const MAX_WINDOW_ROWS: usize = MAX_LOCAL_BYTES as usize / 4;
/// Compiled code may read so many rows past the end of local memory.
const SPARE_ROWS: usize = 2;

/// A call in progress, or the kernel's own body.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activation {
    /// Its place in [`Kernel::functions`].
    pub function: u32,
    /// The caller's place on the stack, and the basic block that made the call.
    pub caller: (u32, u32),
    /// The row of its first register.
    pub first_row: u32,
    /// The local addresses of its frame.
    pub local: u32,
    pub local_end: u32,
}

/// Lanes that have diverged can be in calls that have nothing to do with each other. So a call's caller
/// need not be just below it, and one that has returned stays until those above it have too.
#[derive(Debug, Default)]
pub struct Stack {
    pub calls: Vec<Activation>,
    pub local: Vec<Row>,
    /// Where each lane's frame ends, for the calls that have used `alloca`.
    grown: BTreeMap<u32, [u32; LANES]>,
}

impl Stack {
    pub fn reset(&mut self, kernel: &Kernel) {
        let (function, local_end) = (kernel.functions.len() as u32 - 1, kernel.body().frame_bytes);
        self.calls.clear();
        self.calls.push(Activation {
            function,
            first_row: Window::FIRST as u32,
            local_end,
            ..Activation::default()
        });
        self.grown.clear();
        self.clear(u32::MAX, 0..local_end);
    }

    /// How far local memory has been allocated.
    #[cfg(feature = "jit")]
    pub fn capacity(&self) -> u32 {
        4 * self.local.len().saturating_sub(SPARE_ROWS) as u32
    }

    /// Makes some lanes' words zero, and allocates them if need be.
    fn clear(&mut self, mask: u32, addresses: Range<u32>) {
        let words = addresses.start as usize / 4..addresses.end.div_ceil(4) as usize;
        if words.is_empty() {
            return;
        }
        self.local.resize(self.local.len().max(words.end + SPARE_ROWS), Row::default());
        if mask == u32::MAX {
            return self.local[words].fill(Row::default());
        }
        for row in &mut self.local[words] {
            lanes_of(mask).for_each(|lane| row.0[lane] = 0);
        }
    }

    /// The end of what a lane of this call can reach.
    #[inline]
    pub fn end(&self, call: &Activation, (frame, lane): (u32, usize)) -> u32 {
        self.grown.get(&frame).map_or(call.local_end, |ends| ends[lane])
    }

    fn end_mut(&mut self, (frame, lane): (u32, usize)) -> &mut u32 {
        &mut self.grown.entry(frame).or_insert([self.calls[frame as usize].local_end; LANES])[lane]
    }

    /// Adds `bytes` to a lane's frame, and returns their address if there was room.
    pub fn grow(&mut self, (frame, lane): (u32, usize), bytes: u64, align: u64) -> Option<u64> {
        let before = *self.end_mut((frame, lane));
        let start = u64::from(before).checked_next_multiple_of(align.max(1))?;
        let end = start.checked_add(bytes).filter(|&end| end <= MAX_LOCAL_BYTES.into())?;
        let end = (end as u32).next_multiple_of(FRAME_ALIGN);
        self.clear(1 << lane, before..end);
        *self.end_mut((frame, lane)) = end;
        Some(start)
    }

    /// Gives back what was added from address `end` on.
    pub fn shrink(&mut self, (frame, lane): (u32, usize), end: u64) {
        let least = self.calls[frame as usize].local_end;
        let own = self.end_mut((frame, lane));
        *own = (end.clamp(least.into(), (*own).into()) as u32).next_multiple_of(FRAME_ALIGN);
    }

    /// An aligned value of up to 8 bytes.
    #[inline]
    pub fn read(&self, lane: usize, address: u32, bytes: u32) -> u64 {
        let word = |index: usize| u64::from(self.local[address as usize / 4 + index].0[lane]);
        if bytes == 8 {
            word(0) | word(1) << 32
        } else {
            word(0) >> (address % 4 * 8) & ((1 << (8 * bytes)) - 1)
        }
    }

    #[inline]
    pub fn write(&mut self, lane: usize, address: u32, bytes: u32, value: u64) {
        if bytes == 8 {
            self.local[address as usize / 4 + 1].0[lane] = (value >> 32) as u32;
        }
        let (word, shift) = (&mut self.local[address as usize / 4].0[lane], address % 4 * 8);
        let mask = u32::MAX >> (32 - 8 * bytes.min(4)) << shift;
        *word = *word & !mask | (value as u32) << shift & mask;
    }

    /// Copies each slot of one frame to its counterpart in another.
    fn pass(
        &mut self,
        mask: u32,
        (from_base, from): (u32, &[Slot]),
        (to_base, to): (u32, &[Slot]),
    ) {
        for (from, to) in from.iter().zip(to) {
            let (bytes, from, to) =
                (from.bytes.min(to.bytes), from_base + from.offset, to_base + to.offset);
            let unit = if (bytes | from | to).is_multiple_of(4) { 4 } else { 1 };
            for at in (0..bytes).step_by(unit as usize) {
                for lane in lanes_of(mask) {
                    self.write(lane, to + at, unit, self.read(lane, from + at, unit));
                }
            }
        }
    }

    /// Drops the latest calls, for as long as no lane is in them.
    pub fn unwind(&mut self, groups: &[Group]) {
        if self.calls.len() > 1 {
            let kept = groups.iter().map(|group| group.frame).max().unwrap_or(0) + 1;
            self.calls.truncate(kept as usize);
            self.grown.split_off(&kept);
        }
    }
}

pub fn site_of(kernel: &Kernel, block: u32) -> &CallSite {
    match kernel.transfer(block).op {
        Op::Call(site) => &kernel.calls[site as usize],
        other => unreachable!("{other:?} is not a call"),
    }
}

impl Cursor<'_, '_> {
    /// Turns to the registers and the frame of one of the warp's calls.
    #[inline]
    pub fn focus(&mut self, frame: u32) {
        (self.frame, self.call) = (frame, self.warp.stack.calls[frame as usize]);
        self.registers.first = self.call.first_row as usize;
    }

    /// Takes the lanes that call what the first does. The others call when those have returned.
    pub fn call(&mut self, group: Group) -> Result {
        let kernel = &self.setup.kernel;
        let addresses = self.lanes(kernel.code[group.pc as usize].sources[0]);
        let first = group.mask.trailing_zeros() as usize;
        let callable = &kernel.functions[..kernel.functions.len() - 1];
        let function = callable.iter().position(|function| function.address == addresses[first]);
        let function = function
            .ok_or_else(|| Stop::fault(FaultKind::InvalidPc, first, Some(addresses[first])))?;
        let together = lanes_of(group.mask).filter(|&lane| addresses[lane] == addresses[first]);
        let (mask, callee) =
            (together.fold(0, |lanes, lane| lanes | 1 << lane), &callable[function]);

        let stack = &mut self.warp.stack;
        let top = *stack.calls.last().expect("the body is always there");
        let end_of = |stack: &Stack, lane| stack.end(&self.call, (group.frame, lane));
        let local = lanes_of(mask).map(|lane| end_of(stack, lane)).fold(top.local_end, u32::max);
        let first_row =
            top.first_row as usize + Window::of(&kernel.functions[top.function as usize]).rows;
        let (local_end, rows) = (local + callee.frame_bytes, first_row + Window::of(callee).rows);
        if local_end > MAX_LOCAL_BYTES || rows - Window::of(kernel.body()).rows > MAX_WINDOW_ROWS {
            return Err(Stop::fault(FaultKind::StackOverflow, first, None));
        }
        for lane in lanes_of(mask) {
            stack.clear(1 << lane, end_of(stack, lane)..local);
        }
        stack.clear(mask, local..local_end);
        let arguments = &site_of(kernel, group.block).arguments;
        stack.pass(mask, (self.call.local, arguments), (local, &callee.parameters));
        let (function, caller, first_row) =
            (function as u32, (group.frame, group.block), first_row as u32);
        stack.calls.push(Activation { function, caller, first_row, local, local_end });
        self.registers.rows.resize(self.registers.rows.len().max(rows), Row::default());

        self.warp.add(Group { mask: group.mask & !mask, wait: Wait::Interrupted, ..group });
        self.focus(self.warp.stack.calls.len() as u32 - 1);
        self.registers.clear(kernel, callee);
        self.send(callee.blocks.start, mask);
        Ok(())
    }

    /// Sends lanes of the call in focus back to its caller.
    pub fn return_from_call(&mut self, mask: u32) {
        let (kernel, stack) = (&self.setup.kernel, &mut self.warp.stack);
        let Activation { function, caller: (frame, block), local, .. } = self.call;
        let (from, to) =
            (&kernel.functions[function as usize].results, &site_of(kernel, block).results);
        stack.pass(mask, (local, from), (stack.calls[frame as usize].local, to));
        self.warp.add(Group::at(
            kernel,
            (frame, kernel.blocks[block as usize].successors[0]),
            mask,
        ));
    }
}
