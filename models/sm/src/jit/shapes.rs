//! Which registers hold the same value in every lane, or one that steps evenly from lane to lane.
//!
//! Compiled code keeps such a register as one scalar. That is sound only if no lanes write it while
//! others wait elsewhere with their own value of it, so divergence is worked out alongside.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::emit::has_scalar_form;
use super::usage::Usage;
use crate::ir::{
    Class, Collective, Instr, IntOp, Kernel, LANES, Op, Reg, Source, Space, Special, Value,
};

/// A kernel with more waiting places than this, summed over its blocks, is not compiled.
const MAX_WAITING: usize = 1 << 20;
/// A warp's values then lie within 2^29 of each other.
const MAX_STRIDE: u64 = 1 << 24;

/// `base + stride × (lane mod span)`, wrapping at the width of the register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affine {
    pub stride: i64,
    /// Whether each span has its own base.
    pub per_span: bool,
}

impl Affine {
    pub const UNIFORM: Self = Self { stride: 0, per_span: false };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Unwritten,
    Affine(Affine),
    Varying,
}

#[derive(Debug)]
pub struct Shapes {
    pub usage: Usage,
    /// Instructions whose assumptions have often failed, and which now make none.
    pub wary: BTreeSet<u32>,
    /// See [`Variant::span`](super::Variant::span).
    span: Option<usize>,
    shapes: Vec<Shape>,
    /// For each block, the later blocks at which other lanes of its call may be waiting while it runs.
    pub waiting: Vec<BTreeSet<u32>>,
    /// Once a block has been taken to diverge, it always is.
    parted: Vec<bool>,
}

impl Shapes {
    pub fn new(kernel: &Kernel, span: Option<usize>, wary: BTreeSet<u32>) -> Option<Self> {
        let mut shapes = Self {
            usage: Usage::new(kernel),
            wary,
            span,
            shapes: vec![Shape::Unwritten; kernel.registers],
            waiting: vec![BTreeSet::new(); kernel.blocks.len()],
            parted: vec![false; kernel.blocks.len()],
        };
        for function in &kernel.functions {
            for reg in &kernel.blocks[function.blocks.start as usize].live_in {
                shapes.shapes[reg.index as usize] = Shape::Affine(Affine::UNIFORM);
            }
        }
        loop {
            let mut changed = false;
            for block in 0..kernel.blocks.len() {
                changed |= shapes.visit(kernel, block) | shapes.spread_waiting(kernel, block);
            }
            if shapes.waiting.iter().map(BTreeSet::len).sum::<usize>() > MAX_WAITING {
                return None;
            } else if !changed {
                return Some(shapes);
            }
        }
    }

    pub fn span(&self) -> usize {
        self.span.unwrap_or(LANES)
    }

    pub fn of_register(&self, reg: Reg) -> Option<Affine> {
        match self.shapes[reg.index as usize] {
            Shape::Affine(affine) => Some(affine),
            _ => None,
        }
    }

    pub fn of(&self, source: Source) -> Option<Affine> {
        let per_span = self.span() < LANES;
        match source.value {
            _ if self.usage.constant(source).is_some() => Some(Affine::UNIFORM),
            Value::Reg(reg) => self.of_register(reg),
            Value::Special(Special::Thread(axis)) => {
                self.span.map(|_| Affine { stride: (axis == 0).into(), per_span })
            }
            Value::Special(Special::Lane) => Some(Affine { stride: 1, per_span }),
            Value::Special(Special::Sm) => None,
            _ => Some(Affine::UNIFORM),
        }
    }

    /// Whether lanes that wait while `block` runs may still need their own value of `reg`.
    pub fn is_contended(&self, kernel: &Kernel, block: usize, reg: Reg) -> bool {
        self.waiting[block].iter().any(|&other| kernel.blocks[other as usize].needs(reg))
    }

    fn visit(&mut self, kernel: &Kernel, block: usize) -> bool {
        let mut changed = false;
        for pc in kernel.blocks[block].code.clone() {
            let instr = &kernel.code[pc as usize];
            let result = self.result(instr, pc);
            for &reg in &instr.destinations {
                let old = self.shapes[reg.index as usize];
                let new = match (old, result) {
                    (Shape::Varying, _) | (_, None) => Shape::Varying,
                    _ if self.is_contended(kernel, block, reg)
                        && !self.usage.of(reg).is_fixed() =>
                    {
                        Shape::Varying
                    }
                    (Shape::Unwritten, Some(new)) => Shape::Affine(new),
                    (Shape::Affine(old), Some(new)) => {
                        join(old, new).map_or(Shape::Varying, Shape::Affine)
                    }
                };
                changed |= new != old;
                self.shapes[reg.index as usize] = new;
            }
        }
        changed
    }

    /// Whichever lanes go wherever, the lowest block that has any runs next, and the others wait.
    fn spread_waiting(&mut self, kernel: &Kernel, index: usize) -> bool {
        let successors = &kernel.blocks[index].successors;
        // The running lanes may also end here, or in the function that they call.
        let may_end =
            matches!(kernel.transfer(index as u32).op, Op::Exit | Op::Return | Op::Call(_));
        self.parted[index] = self.diverges(kernel, index);
        let together = if self.parted[index] { successors.len() } else { 1 };
        let mut changed = false;
        for targets in successors.chunks(together.max(1)).chain(may_end.then_some(&[][..])) {
            let occupied: BTreeSet<u32> =
                self.waiting[index].iter().chain(targets).copied().collect();
            for &next in occupied.range(..=targets.iter().copied().max().unwrap_or(u32::MAX)) {
                for &other in occupied.range(next + 1..) {
                    changed |= self.waiting[next as usize].insert(other);
                }
            }
        }
        changed
    }

    /// Whether the code provides for lanes that part at the end of a block. Most branches that could
    /// divide a warp never do, like the test of a loop over rows, so it does only for those that have.
    pub fn diverges(&self, kernel: &Kernel, index: usize) -> bool {
        let (last, block) = (kernel.transfer(index as u32), &kernel.blocks[index]);
        let singles_out = |instr: &Instr| {
            let is_equality =
                matches!(instr.op, Op::Int(IntOp::Compare(it)) if it.less == it.greater);
            is_equality
                && instr
                    .sources
                    .iter()
                    .any(|&source| self.of(source).is_some_and(|shape| shape.stride != 0))
        };
        let test = || {
            kernel
                .instructions(block)
                .iter()
                .rfind(|instr| instr.destinations.first().copied() == last.sources[0].reg())
        };
        match last.op {
            Op::Branch | Op::Table if self.of(last.sources[0]) == Some(Affine::UNIFORM) => false,
            Op::Branch => {
                self.wary.contains(&(block.code.end - 1))
                    || self.parted[index]
                    || test().is_some_and(singles_out)
            }
            op => op == Op::Table,
        }
    }

    /// The shape of what an instruction produces, unless that varies freely.
    pub fn result(&self, instr: &Instr, pc: u32) -> Option<Affine> {
        let class = instr.destinations.first()?.class;
        match instr.op {
            Op::ActiveMask => return Some(Affine::UNIFORM),
            Op::Collective(Collective::Vote(_)) => {
                return self.of(instr.sources[1]).filter(|&members| members == Affine::UNIFORM);
            }
            Op::Int(_) | Op::Load(_) => {}
            _ => return None,
        }
        let shapes: SmallVec<[Affine; 4]> =
            instr.sources.iter().map(|&source| self.of(source)).collect::<Option<_>>()?;
        let (per_span, is_wary) =
            (shapes.iter().any(|shape| shape.per_span), self.wary.contains(&pc));
        let stride = match instr.op {
            _ if class == Class::Pred && shapes.iter().any(|&it| it != Affine::UNIFORM) => {
                return None;
            }
            Op::Load(place) if is_wary && place.space != Space::Param => return None,
            Op::Int(op) if shapes.iter().all(|shape| shape.stride == 0) => {
                has_scalar_form(op).then_some(0)?
            }
            Op::Int(op) if instr.ty.bits() == class.ty().bits() => {
                self.stride(op, instr, &shapes, is_wary)?
            }
            // Data for arithmetic is better broadcast straight from memory. A generic address may be
            // a local one, which means another place to each lane.
            Op::Load(place)
                if shapes[0].stride == 0
                    && !matches!(place.space, Space::Local | Space::Generic) =>
            {
                let indexes = instr.destinations.iter().any(|&reg| self.usage.of(reg).indexes);
                (indexes || place.space == Space::Param).then_some(0)?
            }
            _ => return None,
        };
        let stride = if class == Class::Narrow { stride as i32 as i64 } else { stride };
        (stride.unsigned_abs() <= MAX_STRIDE).then_some(Affine { stride, per_span })
    }

    fn stride(&self, op: IntOp, instr: &Instr, shapes: &[Affine], is_wary: bool) -> Option<i64> {
        let sources = &instr.sources;
        // Widening is taken to leave a value affine, which it does unless that wraps within the span.
        let least_bits = if is_wary { instr.ty.bits() } else { 32 };
        let bits = |source: &Source| {
            source.reg().map_or(32, |reg| reg.class.ty().bits()).min(source.ty.bits())
        };
        if sources
            .iter()
            .zip(shapes)
            .any(|(source, shape)| shape.stride != 0 && bits(source) < least_bits)
        {
            return None;
        }
        let stride = |index: usize| shapes[index].stride;
        let constant = |index: usize| self.usage.constant(sources[index]).map(|value| value as i64);
        let product = || match (stride(0), stride(1)) {
            (0, 0) => Some(0),
            (0, stride) => Some(stride.wrapping_mul(constant(0)?)),
            (stride, _) => Some(stride.wrapping_mul(constant(1)?)),
        };
        let low_bits = self.span() as i64 - 1;
        match op {
            IntOp::Move => Some(stride(0)),
            IntOp::Add => Some(stride(0) + stride(1)),
            IntOp::Sub => Some(stride(0) - stride(1)),
            IntOp::Mul => product(),
            IntOp::MulAdd => Some(product()?.wrapping_add(stride(2))),
            IntOp::ShiftLeft => stride(0).checked_shl(constant(1)?.try_into().ok()?),
            IntOp::Select => {
                (shapes[2] == Affine::UNIFORM && stride(0) == stride(1)).then(|| stride(0))
            }
            IntOp::Xor if constant(1).is_some_and(|bits| instr.ty.extend(!bits as u64) == 0) => {
                Some(-stride(0))
            }
            _ if is_wary => None,
            // The rest are guesses. This one is an addition, if the two have no bit in common.
            IntOp::Or => (stride(0) == 0 || stride(1) == 0)
                .then(|| stride(0) + stride(1))
                .filter(|&it| it > 0 && it.count_ones() == 1),
            _ if stride(0) <= 0 || stride(0).count_ones() != 1 || shapes.get(1)?.stride != 0 => {
                None
            }
            // These hold unless a multiple of the divisor falls inside the span.
            IntOp::And => match (constant(1)? / stride(0)) & low_bits {
                _ if stride(0) != 1 && constant(1)? < 0 => None,
                0 => Some(0),
                kept => (kept == low_bits).then(|| stride(0)),
            },
            IntOp::ShiftRight => {
                (constant(1)? >= (stride(0) * (low_bits + 1)).ilog2().into()).then_some(0)
            }
            IntOp::Div | IntOp::Rem
                if stride(0) != 1 || constant(1).is_some_and(|divisor| divisor & low_bits != 0) =>
            {
                None
            }
            IntOp::Div => Some(0),
            IntOp::Rem => Some(1),
            _ => None,
        }
    }
}

fn join(a: Affine, b: Affine) -> Option<Affine> {
    (a.stride == b.stride).then_some(Affine { per_span: a.per_span || b.per_span, ..a })
}
