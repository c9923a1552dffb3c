//! Floating-point arithmetic.

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{self as codegen, Cond, Conversion, Float, Int, Outcomes, Value};
use smallvec::SmallVec;

use super::integer::Alu;
use super::operands::{Emitter, Vectors, width_of};
use super::{convert, halves};
use crate::ir::FloatOp::{
    Abs, Add, Approximate, Compare, Convert, CopySign, Div, Fma, Integral, Max, Min, Mul, Neg,
    Sqrt, Sub, Test,
};
use crate::ir::{
    Approximation, Class, Comparison, FloatClass, FloatMode, FloatOp, Instr, Op, Rounding, Ty,
};
use crate::math::Format;

/// Operations on singles or doubles.
#[derive(Clone, Copy)]
pub struct Fpu<'a>(pub Alu<'a>);

pub fn is_compiled(op: FloatOp, mode: FloatMode, instr: &Instr) -> bool {
    let FloatMode { rounding, flush, saturate, .. } = mode;
    let (from, nearest) = (instr.sources[0].ty, rounding == Rounding::NearestEven);
    let is_supported = match op {
        _ if instr
            .sources
            .iter()
            .any(|source| source.reg().is_some_and(|reg| reg.class == Class::Pred)) =>
        {
            false
        }
        Convert => return convert::is_compiled(mode, from, instr.ty),
        _ if halves::is_compiled(op, mode, from, instr.ty) => true,
        _ if from != Ty::F32 && (from != Ty::F64 || flush || saturate) => false,
        Add | Sub | Mul | Fma if from == Ty::F32 && !flush => rounding != Rounding::NearestAway,
        Add | Sub | Mul | Fma | Div | Sqrt => nearest,
        Integral => rounding != Rounding::NearestAway,
        Neg | Abs | Min | Max | Compare(_) | CopySign | Test(_) => !saturate,
        Approximate(function) => {
            from == Ty::F32 && !saturate && super::approximate::is_compiled(function)
        }
    };
    is_supported && mode == FloatMode { rounding, flush, saturate, ..FloatMode::default() }
}

/// Whether a flushing host needs no help with an operation. The others only move bits.
fn is_left_to_host(op: FloatOp) -> bool {
    matches!(op, Add | Sub | Mul | Fma | Div | Sqrt | Compare(_) | Approximate(_))
}

/// Whether the host can flush subnormals for these compiled instructions, and would gain by it.
pub fn gains_by_flushing<'k>(compiled: impl Iterator<Item = &'k Instr>) -> bool {
    let mut gains = false;
    for instr in compiled {
        let Op::Float(op, mode) = instr.op else { continue };
        let from = instr.sources[0].ty;
        let is_unaffected = !from.is_float()
            || matches!(op, Neg | Abs | CopySign | Test(_))
            || matches!(from, Ty::F16 | Ty::F16x2)
            || op == Convert
                && [from, instr.ty].iter().any(|ty| matches!(ty, Ty::F16 | Ty::Bf16 | Ty::Tf32));
        if !(is_unaffected || mode.flush && from == Ty::F32) {
            return false;
        }
        gains |= mode.flush && is_left_to_host(op);
    }
    gains
}

impl Emitter<'_> {
    pub fn float(&self, op: FloatOp, mode: FloatMode, instr: &Instr) {
        let (g, reg, from) = (self.g, instr.destinations[0], instr.sources[0].ty);
        if op == Convert {
            return self.convert(mode, instr);
        }
        let fpu = Fpu(Alu { g, width: width_of(from.bits()) });
        let flushes = mode.flush && !(self.plan.host_flushes && is_left_to_host(op));
        let small_product = self.is_small_step(instr);
        let evaluate = |operands: SmallVec<[Value; 3]>| {
            if !matches!(from, Ty::F32 | Ty::F64) {
                return Fpu(Alu { g, width: W32 }).halves(op, from, &operands);
            }
            // Two to the power of a subnormal is 1, flushed or not.
            let flush = |value| {
                if flushes && op != Approximate(Approximation::Ex2) {
                    fpu.flush(value)
                } else {
                    value
                }
            };
            let operands: SmallVec<[Value; 3]> = operands.into_iter().map(flush).collect();
            let mut result = match (op, mode.rounding) {
                (Add | Sub | Mul | Fma, Rounding::Down | Rounding::Up | Rounding::Zero) => {
                    fpu.directed(op, mode.rounding, &operands, small_product)
                }
                _ => fpu.evaluate(op, mode.rounding, &operands),
            };
            if flushes && matches!(op, Add | Sub | Mul | Fma | Div | Approximate(_)) {
                result = fpu.flush_result(op, result, &operands);
            }
            match op {
                Compare(_) | Test(_) | CopySign => result,
                _ if mode.saturate => fpu.saturate(result),
                _ => self.settle_nan(instr, result),
            }
        };
        let chunks = self.each_chunk(|chunk| -> SmallVec<[Value; 2]> {
            if from != Ty::F64 {
                return [evaluate(
                    instr.sources.iter().map(|&it| g.splat(W32, self.raw(it, chunk))).collect(),
                )][..]
                    .into();
            }
            let half = |half: usize| {
                evaluate(
                    instr
                        .sources
                        .iter()
                        .map(|&it| g.splat(W64, self.doubles(it, chunk)[half]))
                        .collect(),
                )
            };
            if reg.class == Class::Pred {
                [g.join_masks([0, 1].map(half))][..].into()
            } else {
                [0, 1].map(half).into()
            }
        });
        let vectors: Vectors = chunks.into_iter().flatten().collect();
        if reg.class == Class::Pred {
            self.define_masks(reg, &vectors)
        } else {
            self.define_lanes(reg, instr.ty, &vectors)
        }
    }

    /// Makes any NaN the GPU's own, if the kernel could tell.
    pub fn settle_nan(&self, instr: &Instr, result: Value) -> Value {
        let fpu = Fpu(Alu { g: self.g, width: width_of(instr.ty.bits()) });
        if self.plan.shapes.usage.of(instr.destinations[0]).is_inspected {
            fpu.settle_nan(result)
        } else {
            result
        }
    }

    /// Whether it multiplies a saturated value by a whole constant, and adds one at least twice as large.
    fn is_small_step(&self, instr: &Instr) -> bool {
        let &[a, b, c] = &instr.sources[..] else { return false };
        let constant =
            |source| Some(f32::from_bits(self.plan.shapes.usage.constant(source)? as u32).abs());
        let (Some(a), Some(b), Some(c)) = (a.reg(), constant(b), constant(c)) else { return false };
        let earlier = self
            .kernel
            .instructions(&self.kernel.blocks[self.block as usize])
            .iter()
            .take_while(|&it| !std::ptr::eq(it, instr));
        let writer = earlier.filter(|it| it.destinations.contains(&a)).last();
        writer.is_some_and(|it| {
            it.ty == Ty::F32 && matches!(it.op, Op::Float(_, mode) if mode.saturate)
        }) && b >= 1.0
            && b.fract() == 0.0
            && (2.0 * b..f32::MAX / 2.0).contains(&c)
    }
}

pub fn host_rounding(rounding: Rounding) -> codegen::Rounding {
    match rounding {
        Rounding::Zero => codegen::Rounding::Zero,
        Rounding::Down => codegen::Rounding::Down,
        Rounding::Up => codegen::Rounding::Up,
        Rounding::NearestEven | Rounding::NearestAway => codegen::Rounding::Nearest,
    }
}

impl Fpu<'_> {
    fn format(self) -> Format {
        Format::of(if self.0.width == W64 { Ty::F64 } else { Ty::F32 })
    }

    pub fn op(self, op: Float, operands: &[Value]) -> Value {
        self.0.g.float(op, self.0.width, operands)
    }

    pub fn number(self, value: f64) -> Value {
        self.0.constant(if self.0.width == W64 {
            value.to_bits()
        } else {
            (value as f32).to_bits().into()
        })
    }

    pub fn holds(self, a: Value, outcomes: Outcomes, b: Value) -> Value {
        self.0.g.compare_floats(outcomes, self.0.width, a, b)
    }

    pub fn is_nan(self, value: Value) -> Value {
        self.holds(value, Outcomes::UNORDERED, value)
    }

    pub fn settle_nan(self, value: Value) -> Value {
        self.0.select(self.is_nan(value), self.0.constant(self.format().nan()), value)
    }

    pub fn magnitude(self, value: Value) -> Value {
        self.0.by(Int::And, value, !self.format().sign_bit())
    }

    pub fn sign(self, value: Value) -> Value {
        self.0.by(Int::And, value, self.format().sign_bit())
    }

    fn negate(self, value: Value) -> Value {
        self.0.by(Int::Xor, value, self.format().sign_bit())
    }

    /// Only the sign of `value`, where the magnitude of `tested` is below so many least normals.
    fn zero_if_below(self, value: Value, tested: Value, normals: u64) -> Value {
        let is_below =
            self.0.is(self.magnitude(tested), Cond::Lt, normals * self.format().least_normal());
        self.0.select(is_below, self.sign(value), value)
    }

    pub fn flush(self, value: Value) -> Value {
        self.zero_if_below(value, value, 1)
    }

    /// A result that only the coarseness of subnormals rounds up to a normal is flushed too. The
    /// same operation at twice the size tells.
    fn flush_result(self, op: FloatOp, result: Value, operands: &[Value]) -> Value {
        if !matches!(op, Mul | Fma | Div | Approximate(Approximation::Div)) {
            return self.flush(result);
        }
        let double =
            |(index, &value)| if index == 1 { value } else { self.op(Float::Add, &[value, value]) };
        let doubled: SmallVec<[Value; 3]> = operands.iter().enumerate().map(double).collect();
        self.zero_if_below(
            self.flush(result),
            self.evaluate(op, Rounding::NearestEven, &doubled),
            2,
        )
    }

    pub fn saturate(self, value: Value) -> Value {
        let [zero, one] = [0.0, 1.0].map(|it| self.number(it));
        let capped = self.0.int(Int::Min { signed: true }, value, one);
        self.0.select(self.holds(value, Outcomes::GREATER, zero), capped, zero)
    }

    pub fn evaluate(self, op: FloatOp, rounding: Rounding, operands: &[Value]) -> Value {
        let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
        match op {
            Add => self.op(Float::Add, operands),
            Sub => self.op(Float::Sub, operands),
            Mul => self.op(Float::Mul, operands),
            Div => self.op(Float::Div, operands),
            Sqrt => self.op(Float::Sqrt, operands),
            Fma => self.op(Float::Fma, operands),
            Integral => self.op(Float::Round(host_rounding(rounding)), operands),
            Neg => self.negate(a),
            Abs => self.magnitude(a),
            CopySign => self.0.int(Int::Or, self.sign(a), self.magnitude(b)),
            Min | Max => self.extreme(op, a, b),
            Compare(Comparison { less, equal, greater, unordered }) => {
                self.holds(a, Outcomes { less, equal, greater, unordered }, b)
            }
            Test(class) => self.is_of_class(class, a),
            Approximate(function) => self.approximate(function, a, b),
            Convert => unreachable!("conversions have two types"),
        }
    }

    /// A NaN gives way to the other operand, and equal operands differ at most in a zero's sign.
    fn extreme(self, op: FloatOp, a: Value, b: Value) -> Value {
        let (order, tie) =
            if op == Min { (Outcomes::LESS, Int::Or) } else { (Outcomes::GREATER, Int::And) };
        let takes_b = self.0.g.int(Int::Or, W32, self.holds(b, order, a), self.is_nan(a));
        self.0.select(
            self.holds(a, Outcomes::EQUAL, b),
            self.0.int(tie, a, b),
            self.0.select(takes_b, b, a),
        )
    }

    fn is_of_class(self, class: FloatClass, value: Value) -> Value {
        let (magnitude, format) = (self.magnitude(value), self.format());
        let against_infinity = |cond| self.0.is(magnitude, cond, format.infinity());
        let is_subnormal =
            self.0.is(self.0.by(Int::Sub, magnitude, 1), Cond::Below, format.least_normal() - 1);
        match class {
            FloatClass::Finite => against_infinity(Cond::Lt),
            FloatClass::Infinite => against_infinity(Cond::Eq),
            FloatClass::Number => against_infinity(Cond::Le),
            FloatClass::NotANumber => against_infinity(Cond::Gt),
            FloatClass::Normal => {
                self.0.g.int(Int::AndNot, W32, against_infinity(Cond::Lt), is_subnormal)
            }
            FloatClass::Subnormal => is_subnormal,
        }
    }

    /// A sum or a product of singles that is not rounded to the nearest.
    fn directed(
        self,
        op: FloatOp,
        rounding: Rounding,
        operands: &[Value],
        small_product: bool,
    ) -> Value {
        let (a, b) = (operands[0], operands[1]);
        let down = |negated: bool| {
            let signed = |value| if negated { self.negate(value) } else { value };
            let (b, c) = match op {
                Add => (self.number(1.0), signed(b)),
                Sub => (self.number(1.0), signed(self.negate(b))),
                Mul => (b, self.number(0.0)),
                _ => (b, signed(operands[2])),
            };
            signed(self.fma_down([signed(a), b, c], small_product))
        };
        match rounding {
            Rounding::Zero => {
                self.0.select(self.0.is(down(false), Cond::Lt, 0), down(true), down(false))
            }
            _ => down(rounding == Rounding::Up),
        }
    }

    /// `fma.rm.f32`, which every `expf` has: the nearest result, stepped down if it was too high.
    fn fma_down(self, [a, b, c]: [Value; 3], small_product: bool) -> Value {
        let (nearest, too_high) = if small_product {
            // The result is within a factor of two of `c`, so their difference is exact.
            let nearest = self.op(Float::Fma, &[a, b, c]);
            let residue = self.op(Float::Fma, &[a, b, self.op(Float::Sub, &[c, nearest])]);
            (nearest, self.holds(residue, Outcomes::LESS, self.number(0.0)))
        } else {
            // Negating twice makes a sum that cancels exactly a negative zero.
            let nearest = self.negate(self.op(Float::Fma, &[self.negate(a), b, self.negate(c)]));
            (nearest, self.exceeds_fma([a, b, c], nearest))
        };
        let step = self.0.by(Int::Or, self.0.by(Int::Sar, nearest, 31), 1);
        self.0.select(too_high, self.0.int(Int::Sub, nearest, step), nearest)
    }

    /// A sum, and by Knuth's method what its rounding lost.
    pub fn two_sum(self, a: Value, b: Value) -> (Value, Value) {
        let less = |a, b| self.op(Float::Sub, &[a, b]);
        let sum = self.op(Float::Add, &[a, b]);
        let b_part = less(sum, a);
        (sum, self.op(Float::Add, &[less(a, less(sum, b_part)), less(b, b_part)]))
    }

    /// Where `nearest` is greater than the exact `a * b + c`.
    fn exceeds_fma(self, [a, b, c]: [Value; 3], nearest: Value) -> Value {
        let (g, wide) = (self.0.g, Self(Alu { width: W64, ..self.0 }));
        g.join_masks([false, true].map(|high| {
            let [a, b, c, rounded] =
                [a, b, c, nearest].map(|it| g.convert(Conversion::SingleToDouble { high }, it));
            let (sum, lost) = wide.two_sum(wide.op(Float::Mul, &[a, b]), c);
            wide.holds(lost, Outcomes::LESS, wide.op(Float::Sub, &[rounded, sum]))
        }))
    }
}
