//! Cuts each basic block into segments, the units that compiled code runs or hands back.
//!
//! A segment checks all that it assumes before it changes anything. If a check fails, or if it has
//! no compiled form, the interpreter runs that one segment and compiled code goes on after it.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::shapes::{Shapes, Variant};
use super::{access, float, flushing, integer, shuffle};
use crate::ir::{Instr, Kernel, Op, Reg};

/// Longer segments keep too many values for the host's registers.
const MAX_SEGMENT: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Scalars first, then all the instructions for four lanes at a time, then the stores.
    Fused,
    /// One access with scattered addresses, in a loop over the lanes.
    LaneByLane,
    Interpreted,
}

#[derive(Debug)]
pub struct Segment {
    pub block: u32,
    pub code: Range<u32>,
    pub method: Method,
    /// The registers that it writes and that are needed afterwards.
    pub outputs: Vec<Reg>,
}

#[derive(Debug)]
pub struct Plan {
    pub shapes: Shapes,
    /// In the order of the code.
    pub segments: Vec<Segment>,
    /// For each basic block, whether compiled code can be entered there.
    pub entries: Vec<bool>,
    /// Whether the code runs with the host [flushing] subnormals.
    pub host_flushes: bool,
}

impl Plan {
    pub fn new(kernel: &Kernel, variant: Variant) -> Option<Self> {
        // Only the interpreter keeps the count of instructions that the clocks are read from.
        if kernel.code.iter().any(|instr| matches!(instr.op, Op::Clock { .. } | Op::Sleep)) {
            return None;
        }
        let entries = vec![false; kernel.blocks.len()];
        let shapes = Shapes::new(kernel, variant)?;
        let mut plan = Self { shapes, segments: Vec::new(), entries, host_flushes: false };
        plan.entries[kernel.body().blocks.start as usize] = true;
        for index in kernel.body().blocks.clone() {
            let block = &kernel.blocks[index as usize];
            let last = &kernel.code[block.code.end as usize - 1];
            if block.latch.is_some() || block.waits || !matches!(last.op, Op::Jump | Op::Branch) {
                for &next in &block.successors {
                    plan.entries[next as usize] = true;
                }
            }
            if !block.waits {
                plan.cut(kernel, index);
            }
        }
        for (entry, block) in plan.entries.iter_mut().zip(&kernel.blocks) {
            *entry &= !block.waits;
        }
        let compiled = plan.segments.iter().filter(|segment| segment.method != Method::Interpreted);
        let host_flushes =
            flushing::suits(compiled.flat_map(|segment| segment.instructions(kernel)));
        Some(Self { host_flushes, ..plan })
    }

    fn method(&self, kernel: &Kernel, instr: &Instr) -> Method {
        let fused = match instr.op {
            Op::Int(op) => integer::is_compiled(op, instr, &self.shapes),
            Op::Float(op, mode) => float::is_compiled(op, mode, instr),
            Op::Load(_) | Op::Store(_) | Op::Atomic(..) => {
                return access::method(kernel, instr, &self.shapes);
            }
            Op::Collective(_) => shuffle::is_compiled(instr, &self.shapes),
            Op::Fence => true,
            _ => false,
        };
        if fused { Method::Fused } else { Method::Interpreted }
    }

    fn cut(&mut self, kernel: &Kernel, block: u32) {
        let (code, first) = (&kernel.blocks[block as usize].code, self.segments.len());
        let mut stored = false;
        for pc in code.start..code.end - 1 {
            let instr = &kernel.code[pc as usize];
            let method = self.method(kernel, instr);
            // A segment's lanes must not see each other's work.
            let sees_others =
                matches!(instr.op, Op::Collective(_)) || stored && matches!(instr.op, Op::Load(_));
            match self.segments[first..].last_mut() {
                Some(last)
                    if [last.method, method] == [Method::Fused; 2]
                        && !sees_others
                        && last.code.len() < MAX_SEGMENT =>
                {
                    last.code.end += 1;
                }
                _ => {
                    let (code, outputs) = (pc..pc + 1, Vec::new());
                    self.segments.push(Segment { block, code, method, outputs });
                    stored = false;
                }
            }
            stored |= matches!(instr.op, Op::Store(_));
        }
        find_outputs(kernel, block, &mut self.segments[first..]);
    }
}

fn find_outputs(kernel: &Kernel, block: u32, segments: &mut [Segment]) {
    let block = &kernel.blocks[block as usize];
    let last = &kernel.code[block.code.end as usize - 1];
    let successors = block.successors.iter().map(|&next| &kernel.blocks[next as usize]);
    let live_out = successors.flat_map(|next| next.live_in.iter().copied());
    let mut live: FxHashSet<u32> = live_out.chain(last.reads()).map(|reg| reg.index).collect();
    for segment in segments.iter_mut().rev() {
        let needed_after = live.clone();
        for instr in segment.instructions(kernel).iter().rev() {
            for &reg in &instr.destinations {
                live.remove(&reg.index);
                if needed_after.contains(&reg.index) && !segment.outputs.contains(&reg) {
                    segment.outputs.push(reg);
                }
            }
            live.extend(instr.reads().map(|reg| reg.index));
        }
    }
}

impl Segment {
    pub fn instructions<'k>(&self, kernel: &'k Kernel) -> &'k [Instr] {
        &kernel.code[self.code.start as usize..self.code.end as usize]
    }
}
