//! Cuts each basic block into segments, the units that compiled code runs or hands back.
//!
//! A segment checks all that it assumes before it changes anything. If a check fails, or if it has
//! no compiled form, the interpreter runs that one segment and compiled code goes on after it.

use std::collections::BTreeSet;
use std::ops::Range;

use egpusim_codegen::Target;
use rustc_hash::FxHashMap;

use super::lanes::Lanes;
use super::shapes::Shapes;
use super::{TARGETS, Variant, emit};
use crate::ir::{Builtin, Collective, Instr, Kernel, Op, Place, Reg, Space, Value};

/// A segment keeps what it stores until its end, and a longer one has too few registers for that.
const MOST_STORES: usize = 4;
/// These bound what a failed check costs, and what waits in registers for the last check.
const MOST_INSTRUCTIONS: usize = 160;
const MOST_SCATTERED: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Fused,
    /// One instruction, whose results come from a routine or a subroutine.
    Called,
    /// One access, with code for each space that its address may lie in.
    Generic,
    Interpreted,
}

#[derive(Debug)]
pub struct Segment {
    pub block: u32,
    pub code: Range<u32>,
    pub method: Method,
    /// The registers that are needed afterwards, each with the last instruction that writes it.
    pub outputs: Vec<(u32, Reg)>,
}

#[derive(Debug)]
pub struct Plan {
    pub target: Target,
    pub shapes: Shapes,
    pub lanes: Lanes,
    /// In the order of the code.
    pub segments: Vec<Segment>,
    /// The on-chip spaces that the kernel makes generic addresses of.
    pub generic_spaces: Vec<Space>,
    /// Whether it uses `alloca`, and so leaves calls to the interpreter.
    pub grows_frames: bool,
    /// Whether the host flushes subnormals, as it can if the kernel asks for `.ftz` throughout, like
    /// all those built with `--use_fast_math`. Flushing by instructions costs ten times the arithmetic.
    pub host_flushes: bool,
}

pub fn place_of(instr: &Instr) -> Option<Place> {
    match instr.op {
        Op::Load(place) | Op::Store(place) | Op::Atomic(_, place) | Op::Mbarrier(_, place) => {
            Some(place)
        }
        _ => None,
    }
}

impl Plan {
    pub fn new(kernel: &Kernel, variant: Variant, wary: BTreeSet<u32>) -> Option<Self> {
        let shapes = Shapes::new(kernel, variant.span, wary)?;
        let is_named = |space: &Space| {
            let mut sources = kernel.code.iter().flat_map(|instr| &instr.sources);
            sources.any(|source| source.value == Value::Constant(space.window()))
        };
        let mut plan = Self {
            target: TARGETS[variant.target],
            lanes: Lanes::new(kernel, &shapes, variant.has_whole_warps),
            shapes,
            segments: Vec::new(),
            generic_spaces: [Space::Local, Space::Shared, Space::Param]
                .into_iter()
                .filter(is_named)
                .collect(),
            grows_frames: kernel
                .code
                .iter()
                .any(|instr| instr.op == Op::Builtin(Builtin::GrowStack)),
            host_flushes: false,
        };
        for block in 0..kernel.blocks.len() {
            plan.cut(kernel, block as u32);
        }
        let compiled = plan.segments.iter().filter(|segment| segment.method != Method::Interpreted);
        plan.host_flushes = plan.target.can_flush()
            && emit::gains_by_flushing(compiled.flat_map(|segment| segment.instructions(kernel)));
        Some(plan)
    }

    fn method(&self, instr: &Instr) -> Method {
        match (instr.op, place_of(instr)) {
            _ if !emit::is_compiled(instr, &self.shapes) => Method::Interpreted,
            (_, Some(place))
                if place.space == Space::Generic && !self.generic_spaces.is_empty() =>
            {
                Method::Generic
            }
            (Op::Atomic(..) | Op::Mbarrier(..) | Op::Collective(Collective::Mma(_)), _) => {
                Method::Called
            }
            _ => Method::Fused,
        }
    }

    fn cut(&mut self, kernel: &Kernel, block: u32) {
        let (code, first) = (&kernel.blocks[block as usize].code, self.segments.len());
        let (mut stores, mut scattered) = (Vec::new(), 0);
        for pc in code.start..code.end - 1 {
            let instr = &kernel.code[pc as usize];
            let method = self.method(instr);
            let space = place_of(instr)
                .map(|it| if it.space == Space::Generic { Space::Global } else { it.space });
            let is_store = matches!(instr.op, Op::Store(_));
            // Loads see memory as it was when the segment began. Part of a local word is loaded to store it.
            let loads = !is_store || space == Some(Space::Local) && instr.access_bytes() < 4;
            let is_late = loads && space.is_some_and(|space| stores.contains(&space));
            let is_full =
                stores.len() >= MOST_STORES || scattered >= MOST_SCATTERED && space.is_some();
            match self.segments[first..].last_mut() {
                Some(last)
                    if [last.method, method] == [Method::Fused; 2]
                        && !(is_late || is_full)
                        && last.code.len() < MOST_INSTRUCTIONS =>
                {
                    last.code.end += 1;
                }
                _ => {
                    self.segments.push(Segment {
                        block,
                        code: pc..pc + 1,
                        method,
                        outputs: Vec::new(),
                    });
                    (stores, scattered) = (Vec::new(), 0);
                }
            }
            stores.extend(space.filter(|_| is_store));
            scattered += usize::from(space.is_some() && self.shapes.of(instr.sources[0]).is_none());
        }
        let mut live = live_at(kernel, block, code.end - 1);
        for segment in self.segments[first..].iter_mut().rev() {
            let mut wanted = live.clone();
            for pc in segment.code.clone().rev() {
                let instr = &kernel.code[pc as usize];
                let outputs = instr.destinations.iter().filter_map(|reg| wanted.remove(&reg.index));
                segment.outputs.extend(outputs.map(|reg| (pc, reg)));
                step_back(&mut live, instr);
            }
        }
    }
}

/// The registers that are needed from an instruction of a block on, by their indices.
pub fn live_at(kernel: &Kernel, block: u32, pc: u32) -> FxHashMap<u32, Reg> {
    let block = &kernel.blocks[block as usize];
    let live_out = block.successors.iter().flat_map(|&next| &kernel.blocks[next as usize].live_in);
    let mut live = live_out.map(|&reg| (reg.index, reg)).collect();
    for instr in kernel.code[pc as usize..block.code.end as usize].iter().rev() {
        step_back(&mut live, instr);
    }
    live
}

fn step_back(live: &mut FxHashMap<u32, Reg>, instr: &Instr) {
    for reg in &instr.destinations {
        live.remove(&reg.index);
    }
    live.extend(instr.reads().map(|reg| (reg.index, reg)));
}

impl Segment {
    pub fn instructions<'k>(&self, kernel: &'k Kernel) -> &'k [Instr] {
        &kernel.code[self.code.start as usize..self.code.end as usize]
    }
}
