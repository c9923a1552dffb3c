//! Which registers hold the same value in every lane, or one that steps evenly from lane to lane.
//!
//! Compiled code keeps such a register as one scalar. That is sound only if no lanes write it while
//! others wait elsewhere with their own value of it, so divergence is worked out alongside.

use std::collections::BTreeSet;

use crate::ir::{
    Class, FloatOp, Instr, IntOp, Kernel, LANES, Op, Reg, Source, Space, Special, Ty, Value,
};

/// A function with more waiting places than this, summed over its blocks, is not compiled.
const MAX_WAITING: usize = 1 << 20;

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

/// What code is specialised for.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    /// How many consecutive lanes share `%tid.y` and `%tid.z`, if that is a multiple of four.
    pub rows_of: Option<usize>,
    /// Whether to guess that dividing an index leaves it affine, and check that when it runs.
    pub guesses: bool,
}

#[derive(Debug)]
pub struct Shapes {
    variant: Variant,
    shapes: Vec<Shape>,
    /// The value of each register that is written once, by a move of a constant.
    constants: Vec<Option<u64>>,
    /// Whether the bits of a NaN in a register could ever be told from those of another.
    inspected: Vec<bool>,
    /// Whether a register is read by integer arithmetic or as an address.
    indexes: Vec<bool>,
    /// For each block, the later blocks at which other lanes may be waiting while it runs.
    pub waiting: Vec<BTreeSet<u32>>,
}

/// The span to compile for, given the size of a thread block.
pub fn rows_of([x, y, z]: [u32; 3]) -> Option<usize> {
    let span = if y * z == 1 { LANES } else { 1 << x.trailing_zeros().min(5) };
    (span >= 4).then_some(span)
}

/// Whether an integer instruction needs 64-bit arithmetic.
pub fn is_wide(instr: &Instr) -> bool {
    instr.ty.bits() == 64 || instr.sources.iter().any(|source| source.ty.bits() == 64)
}

impl Shapes {
    pub fn new(kernel: &Kernel, variant: Variant) -> Option<Self> {
        let count = kernel.registers.len();
        let mut shapes = Self {
            variant,
            shapes: vec![Shape::Unwritten; count],
            constants: vec![None; count],
            inspected: find_inspected(kernel),
            indexes: vec![false; count],
            waiting: vec![BTreeSet::new(); kernel.blocks.len()],
        };
        shapes.survey(kernel);
        loop {
            let mut changed = false;
            for block in kernel.body().blocks.clone() {
                changed |= shapes.visit(kernel, block as usize)
                    | shapes.spread_waiting(kernel, block as usize);
            }
            if shapes.waiting.iter().map(BTreeSet::len).sum::<usize>() > MAX_WAITING {
                return None;
            } else if !changed {
                return Some(shapes);
            }
        }
    }

    fn survey(&mut self, kernel: &Kernel) {
        let mut written = vec![false; kernel.registers.len()];
        // Registers that may be read before they are written start as zero.
        for reg in &kernel.blocks[kernel.body().blocks.start as usize].live_in {
            (written[reg.index as usize], self.shapes[reg.index as usize]) =
                (true, Shape::Affine(Affine::UNIFORM));
        }
        for instr in &kernel.code {
            for reg in &instr.destinations {
                let first = !std::mem::replace(&mut written[reg.index as usize], true);
                let copies =
                    first && instr.op == Op::Int(IntOp::Move) && instr.ty == instr.sources[0].ty;
                let constant = match instr.sources.first().map(|source| source.value) {
                    Some(Value::Constant(value)) if copies => Some(reg.class.ty().extend(value)),
                    _ => None,
                };
                self.constants[reg.index as usize] = constant;
            }
            let indexing = match instr.op {
                Op::Int(_) => &instr.sources[..],
                Op::Load(_) | Op::Store(_) => &instr.sources[..1],
                _ => &[],
            };
            for reg in indexing.iter().filter_map(|source| source.reg()) {
                self.indexes[reg.index as usize] = true;
            }
        }
    }

    pub fn span(&self) -> usize {
        self.variant.rows_of.unwrap_or(LANES)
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
            _ if self.constant(source).is_some() => Some(Affine::UNIFORM),
            Value::Reg(reg) => self.of_register(reg),
            Value::Special(Special::Thread(axis)) => {
                self.variant.rows_of.map(|_| Affine { stride: (axis == 0).into(), per_span })
            }
            Value::Special(Special::Lane) => Some(Affine { stride: 1, per_span }),
            Value::Special(Special::Sm | Special::Frame) => None,
            _ => Some(Affine::UNIFORM),
        }
    }

    /// Its value, extended by its type, if that is known now.
    pub fn constant(&self, source: Source) -> Option<u64> {
        match source.value {
            Value::Constant(value) => Some(value),
            Value::Reg(reg) => {
                self.constants[reg.index as usize].map(|value| source.ty.extend(value))
            }
            Value::Special(_) => None,
        }
    }

    pub fn is_inspected(&self, reg: Reg) -> bool {
        self.inspected[reg.index as usize]
    }

    /// Whether lanes that wait while `block` runs may still need their own value of `reg`.
    pub fn is_contended(&self, kernel: &Kernel, block: usize, reg: Reg) -> bool {
        self.waiting[block].iter().any(|&other| kernel.blocks[other as usize].needs(reg))
    }

    fn visit(&mut self, kernel: &Kernel, block: usize) -> bool {
        let mut changed = false;
        for instr in kernel.instructions(&kernel.blocks[block]) {
            let result = self.result(instr);
            for &reg in &instr.destinations {
                let old = self.shapes[reg.index as usize];
                let new = match (old, result) {
                    (Shape::Varying, _) | (_, None) => Shape::Varying,
                    _ if self.is_contended(kernel, block, reg) => Shape::Varying,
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
        let block = &kernel.blocks[index];
        let together = |next: &u32| vec![*next];
        let outcomes: Vec<Vec<u32>> = if self.diverges(kernel, index) || block.successors.is_empty()
        {
            vec![block.successors.to_vec()]
        } else {
            block.successors.iter().map(together).collect()
        };
        let mut changed = false;
        for targets in outcomes {
            let occupied: BTreeSet<u32> =
                self.waiting[index].iter().chain(&targets).copied().collect();
            for &next in occupied.range(..=targets.iter().copied().max().unwrap_or(u32::MAX)) {
                for &other in occupied.range(next + 1..) {
                    changed |= self.waiting[next as usize].insert(other);
                }
            }
        }
        changed
    }

    pub fn diverges(&self, kernel: &Kernel, block: usize) -> bool {
        let last = &kernel.code[kernel.blocks[block].code.end as usize - 1];
        matches!(last.op, Op::Branch | Op::Table)
            && self.of(last.sources[0]) != Some(Affine::UNIFORM)
    }

    /// The shape of what an instruction produces, unless that varies freely.
    fn result(&self, instr: &Instr) -> Option<Affine> {
        let class = instr.destinations.first()?.class;
        let shapes: Vec<Affine> =
            instr.sources.iter().map(|&source| self.of(source)).collect::<Option<_>>()?;
        let per_span = shapes.iter().any(|shape| shape.per_span);
        let stride = match instr.op {
            Op::Int(_) if class == Class::Pred => {
                return shapes.iter().all(|&it| it == Affine::UNIFORM).then_some(Affine::UNIFORM);
            }
            Op::Int(_) if shapes.iter().all(|shape| shape.stride == 0) => 0,
            Op::Int(op) if instr.ty.bits() == class.ty().bits() => {
                self.stride(op, instr, &shapes)?
            }
            // Data for arithmetic is better broadcast straight from memory.
            Op::Load(place) if shapes[0].stride == 0 && place.space != Space::Local => {
                let indexes = instr.destinations.iter().any(|reg| self.indexes[reg.index as usize]);
                (indexes || place.space == Space::Param).then_some(0)?
            }
            _ => return None,
        };
        let stride = if class == Class::Narrow { stride as i32 as i64 } else { stride };
        Some(Affine { stride, per_span })
    }

    fn stride(&self, op: IntOp, instr: &Instr, shapes: &[Affine]) -> Option<i64> {
        let sources = &instr.sources;
        if sources.iter().zip(shapes).any(|(it, shape)| shape.stride != 0 && it.ty.bits() < 32) {
            return None;
        }
        let stride = |index: usize| match sources[index].ty.bits() {
            64 => shapes[index].stride,
            _ => shapes[index].stride as i32 as i64,
        };
        let constant = |index: usize| self.constant(sources[index]).map(|value| value as i64);
        let product = || match (stride(0), stride(1)) {
            (0, 0) => Some(0),
            (0, stride) => Some(stride.wrapping_mul(constant(0)?)),
            (stride, _) => Some(stride.wrapping_mul(constant(1)?)),
        };
        let low_bits = self.span() as i64 - 1;
        match op {
            IntOp::Move => Some(stride(0)),
            IntOp::Add => Some(stride(0).wrapping_add(stride(1))),
            IntOp::Sub => Some(stride(0).wrapping_sub(stride(1))),
            IntOp::Mul => product(),
            IntOp::MulAdd => Some(product()?.wrapping_add(stride(2))),
            IntOp::ShiftLeft => stride(0).checked_shl(constant(1)?.try_into().ok()?),
            IntOp::Select => {
                (shapes[2] == Affine::UNIFORM && stride(0) == stride(1)).then(|| stride(0))
            }
            IntOp::Xor if constant(1).is_some_and(|bits| instr.ty.extend(!bits as u64) == 0) => {
                Some(stride(0).wrapping_neg())
            }
            _ if !self.variant.guesses
                || stride(0).unsigned_abs() != 1
                || shapes.get(1)?.stride != 0 =>
            {
                None
            }
            // Guesses, which hold unless a multiple of the divisor falls inside the span.
            IntOp::And => match constant(1)? & low_bits {
                0 => Some(0),
                kept => (kept == low_bits).then(|| stride(0)),
            },
            IntOp::ShiftRight => (constant(1)? >= self.span().ilog2().into()).then_some(0),
            IntOp::Div | IntOp::Rem
                if constant(1).is_some_and(|divisor| divisor & low_bits != 0) =>
            {
                None
            }
            IntOp::Div => Some(0),
            IntOp::Rem => Some(stride(0)),
            _ => None,
        }
    }
}

fn join(a: Affine, b: Affine) -> Option<Affine> {
    (a.stride == b.stride).then_some(Affine { per_span: a.per_span || b.per_span, ..a })
}

/// Arithmetic treats all NaNs alike, and a copy is inspected only if its destination is.
fn find_inspected(kernel: &Kernel) -> Vec<bool> {
    let (mut inspected, mut copies) = (vec![false; kernel.registers.len()], Vec::new());
    for instr in &kernel.code {
        for (ty, reg) in instr.sources.iter().filter_map(|source| Some((source.ty, source.reg()?)))
        {
            let whole = ty.bits() == reg.class.ty().bits();
            match instr.op {
                Op::Float(op, _)
                    if whole
                        && matches!(ty, Ty::F32 | Ty::F64)
                        && !matches!(
                            op,
                            FloatOp::CopySign | FloatOp::Convert | FloatOp::Approximate(_)
                        ) => {}
                Op::Int(IntOp::Move)
                    if whole && ty == instr.ty && reg.class == instr.destinations[0].class =>
                {
                    copies.push((reg, instr.destinations[0]))
                }
                _ => inspected[reg.index as usize] = true,
            }
        }
    }
    let spread = |inspected: &mut [bool], &(from, to): &(Reg, Reg)| {
        inspected[to.index as usize]
            && !std::mem::replace(&mut inspected[from.index as usize], true)
    };
    while copies.iter().rev().filter(|copy| spread(&mut inspected, copy)).count() > 0 {}
    inspected
}
