//! Local memory, and calls between functions.

use egpusim_ptx::{FRAME_ALIGN, MAX_LOCAL_BYTES};

use super::warp::Group;
use super::{Cursor, Result, Stop};
use crate::FaultKind;
use crate::ir::{CallSite, Function, Kernel, LANES, Lanes, Op, Slot, lanes_of};

/// What a call or a saved register would take on a real stack, to bound recursion.
const BYTES_PER_SAVED_VALUE: usize = 8;

/// A call in progress.
#[derive(Clone, Copy, Debug)]
struct Frame {
    /// The basic block that made it.
    caller: u32,
    /// Where the caller's frame starts.
    base: u32,
    /// Its place in [`Kernel::functions`].
    callee: usize,
}

#[derive(Debug, Default)]
struct LaneStack {
    /// Local memory, up to the end of the running function's frame.
    local: Vec<u8>,
    /// Where that frame starts.
    base: u32,
    calls: Vec<Frame>,
    saved: Vec<u64>,
}

/// The stacks of a warp's lanes. A kernel with no frame and no call has none.
#[derive(Debug, Default)]
pub struct Stack(Vec<LaneStack>);

impl Stack {
    pub fn reset(&mut self, kernel: &Kernel) {
        let frame_bytes = kernel.body().frame_bytes as usize;
        self.0.resize_with(LANES, LaneStack::default);
        for lane in &mut self.0 {
            lane.local.clear();
            lane.local.resize(frame_bytes, 0);
            lane.base = 0;
            lane.calls.clear();
            lane.saved.clear();
        }
    }

    pub fn frames(&self) -> [u32; LANES] {
        std::array::from_fn(|lane| self.0.get(lane).map_or(0, |lane| lane.base))
    }

    /// Adds `bytes` to a lane's frame, and returns their address if there was room.
    pub fn grow(&mut self, lane: usize, bytes: u64, align: u64) -> Option<u64> {
        let local = &mut self.0[lane].local;
        let start = (local.len() as u64).checked_next_multiple_of(align.max(1))?;
        let end = start.checked_add(bytes).filter(|&end| end <= MAX_LOCAL_BYTES.into())?;
        local.resize((end as usize).next_multiple_of(FRAME_ALIGN as usize), 0);
        Some(start)
    }

    /// Gives back what was added from address `end` on.
    pub fn shrink(&mut self, lane: usize, end: u64, kernel: &Kernel) {
        let stack = &mut self.0[lane];
        let function =
            stack.calls.last().map_or(kernel.body(), |frame| &kernel.functions[frame.callee]);
        stack.local.truncate(end.max((stack.base + function.frame_bytes).into()) as usize);
    }

    #[inline]
    pub fn local(&mut self, lane: usize) -> &mut [u8] {
        self.0.get_mut(lane).map_or(&mut [], |lane| &mut lane.local)
    }
}

impl LaneStack {
    /// Copies each slot of one frame to its counterpart in another.
    fn pass(&mut self, (from_base, from): (u32, &[Slot]), (to_base, to): (u32, &[Slot])) {
        for (from, to) in from.iter().zip(to) {
            let start = (from_base + from.offset) as usize;
            let end = start + from.bytes.min(to.bytes) as usize;
            self.local.copy_within(start..end, (to_base + to.offset) as usize);
        }
    }

    /// Returns whether there was room.
    fn push(&mut self, (caller, index): (u32, usize), site: &CallSite, callee: &Function) -> bool {
        let base = self.local.len() as u32;
        let end = (base + callee.frame_bytes) as usize;
        if end + (self.calls.len() + self.saved.len()) * BYTES_PER_SAVED_VALUE
            > MAX_LOCAL_BYTES as usize
        {
            return false;
        }
        self.local.resize(end, 0);
        self.pass((self.base, &site.arguments), (base, &callee.parameters));
        self.calls.push(Frame { caller, base: self.base, callee: index });
        self.base = base;
        true
    }

    fn pop(&mut self, site: &CallSite, callee: &Function) {
        let base = self.calls.pop().map_or(0, |frame| frame.base);
        self.pass((self.base, &callee.results), (base, &site.results));
        self.local.truncate(self.base as usize);
        self.base = base;
    }
}

fn site_of(kernel: &Kernel, block: u32) -> &CallSite {
    match kernel.code[kernel.blocks[block as usize].code.end as usize - 1].op {
        Op::Call(site) => &kernel.calls[site as usize],
        other => unreachable!("{other:?} is not a call"),
    }
}

impl Cursor<'_, '_> {
    pub fn call(&mut self, group: Group) -> Result {
        let kernel = &self.setup.kernel;
        let site = site_of(kernel, group.block);
        for &reg in &site.saved {
            let mut values = [0; LANES];
            self.registers.read(reg, reg.class.ty(), &mut values);
            for lane in lanes_of(group.mask) {
                self.warp.stack.0[lane].saved.push(values[lane]);
            }
        }
        let addresses = self.lanes(kernel.code[group.pc as usize].sources[0]);
        let callable = &kernel.functions[..kernel.functions.len() - 1];
        for lane in lanes_of(group.mask) {
            let callee = callable.iter().position(|function| function.address == addresses[lane]);
            let callee = callee
                .ok_or_else(|| Stop::fault(FaultKind::InvalidPc, lane, Some(addresses[lane])))?;
            if !self.warp.stack.0[lane].push((group.block, callee), site, &callable[callee]) {
                return Err(Stop::fault(FaultKind::StackOverflow, lane, None));
            }
            self.warp.send(kernel, callable[callee].blocks.start, 1 << lane);
        }
        Ok(())
    }

    pub fn return_from_call(&mut self, mut mask: u32) {
        let kernel = &self.setup.kernel;
        while let Some(first) = lanes_of(mask).next() {
            let stacks = &mut self.warp.stack.0;
            let top =
                |stack: &LaneStack| *stack.calls.last().expect("a function runs only when called");
            let caller = top(&stacks[first]).caller;
            let together = lanes_of(mask).filter(|&lane| top(&stacks[lane]).caller == caller);
            let together = together.fold(0, |lanes, lane| lanes | 1 << lane);
            let site = site_of(kernel, caller);
            for lane in lanes_of(together) {
                let callee = top(&stacks[lane]).callee;
                stacks[lane].pop(site, &kernel.functions[callee]);
            }
            for &reg in site.saved.iter().rev() {
                let mut values: Lanes = [0; LANES];
                for lane in lanes_of(together) {
                    values[lane] = stacks[lane].saved.pop().unwrap_or(0);
                }
                self.registers.write(reg, reg.class.ty(), together, &values);
            }
            self.warp.send(kernel, kernel.blocks[caller as usize].successors[0], together);
            mask &= !together;
        }
    }
}
