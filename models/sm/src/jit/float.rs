//! Compiled floating-point instructions. Each must give the bits that [`crate::math`] gives.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, F64X2, I32X4};
use cranelift_codegen::ir::{InstBuilder, Value};
use smallvec::{SmallVec, smallvec};

use super::emitter::{Emitter, Input, Vector};
use super::flushing::is_left_to_host;
use super::halves;
use crate::ir::FloatOp::{
    Abs, Add, Approximate, Compare, Convert, Div, Fma, Integral, Max, Min, Mul, Neg, Sqrt, Sub,
};
use crate::ir::{self, Approximation, Comparison, FloatMode, FloatOp, Instr, Rounding, Ty};

pub fn is_compiled(op: FloatOp, mode: FloatMode, instr: &Instr) -> bool {
    use Approximation::{Ex2, Lg2, Rcp, Rsqrt};
    let (from, to) = (instr.sources[0].ty, instr.ty);
    let FloatMode { rounding, flush, saturate, .. } = mode;
    let (nearest, single) = (rounding == Rounding::NearestEven, from == Ty::F32);
    let supported = match op {
        _ if halves::is_compiled(op, mode, instr) => true,
        Convert => match (from, to) {
            (Ty::S32 | Ty::U32, Ty::F32 | Ty::F64) | (Ty::F32, Ty::F64) | (Ty::F64, Ty::F32) => {
                mode == FloatMode::default()
            }
            (Ty::F32, Ty::S32 | Ty::U32) => rounding != Rounding::NearestAway && !saturate,
            (Ty::F32, Ty::F32) => saturate,
            _ => false,
        },
        _ if !single && (from != Ty::F64 || flush || saturate) => false,
        Fma if rounding == Rounding::Down => single && !flush,
        Add | Sub | Mul | Fma | Div | Sqrt => nearest,
        Integral => rounding != Rounding::NearestAway,
        Neg | Abs | Min | Max | Compare(_) => !saturate,
        Approximate(Ex2 | Lg2 | Rcp | Rsqrt | Approximation::Sqrt | Approximation::Div) => {
            single && !saturate
        }
        _ => false,
    };
    let plain = mode == FloatMode { rounding, flush, saturate, ..FloatMode::default() };
    supported && plain && instr.specials().next().is_none()
}

/// Whether the operands are anything, a whole number, and a constant at least twice as large.
fn is_small_step(inputs: &[Input]) -> bool {
    let [_, Input::Constant(b), Input::Constant(c)] = *inputs else { return false };
    let [b, c] = [b, c].map(|bits| f32::from_bits(bits as u32).abs());
    b >= 1.0 && b.fract() == 0.0 && (2.0 * b..f32::MAX / 2.0).contains(&c)
}

impl Emitter<'_> {
    pub fn vector_float(&mut self, instr: &Instr, inputs: &[Input]) -> Vector {
        let ir::Op::Float(op, mode) = instr.op else { unreachable!("{instr:?} is not a float's") };
        let (from, to) = (instr.sources[0].ty, instr.ty);
        if halves::is_compiled(op, mode, instr) {
            return smallvec![self.vector_half(op, instr, inputs)];
        } else if op == Convert && (from != Ty::F32 || to == Ty::F64) {
            return self.convert_bits(from, to, &inputs[0]);
        }
        let flushes = mode.flush && !(self.plan.host_flushes && is_left_to_host(op));
        // Two to the power of a subnormal is 1, flushed or not.
        let flush = flushes && op != Approximate(Approximation::Ex2);
        let operands: SmallVec<[Vector; 3]> =
            inputs.iter().map(|input| self.floats(input, from, flush)).collect();
        let small_product = is_small_step(inputs) && self.saturated.contains(&operands[0][0]);
        let part = |part: usize| {
            let values: SmallVec<[Value; 3]> =
                operands.iter().map(|operand| operand[part]).collect();
            let mut result = match (op, mode.rounding) {
                (Fma, Rounding::Down) => {
                    self.fma_down([values[0], values[1], values[2]], small_product)
                }
                _ => self.float(op, mode.rounding, to, &values),
            };
            if flushes && to == Ty::F32 {
                result = self.flush_result(op, result, &values);
            }
            if mode.saturate {
                let (zero, one) = (self.single(0.0), self.single(1.0));
                let positive = self.fcmp(FloatCC::GreaterThan, result, zero);
                let capped = self.choose(self.fcmp(FloatCC::LessThan, one, result), one, result);
                result = self.band(capped, self.cast(F32X4, positive));
                self.saturated.insert(result);
            }
            result
        };
        (0..operands[0].len()).map(part).collect()
    }

    fn floats(&mut self, input: &Input, ty: Ty, flush: bool) -> Vector {
        let (wide, floats) = if ty == Ty::F64 { (true, F64X2) } else { (false, F32X4) };
        let held = self.held(input, floats);
        let fits = held.len() == 1 + usize::from(wide);
        let held = if fits { held } else { self.resize_vector(&held, ty, wide) };
        let convert = |part| {
            let part = self.cast(floats, part);
            if flush { self.zero_if_below(part, part, f32::MIN_POSITIVE) } else { part }
        };
        held.into_iter().map(convert).collect()
    }

    pub fn single(&self, value: f32) -> Value {
        self.constant(F32X4, value.to_bits().into())
    }

    pub fn magnitude(&self, value: Value) -> Value {
        self.band(value, self.constant(F32X4, i32::MAX as u64))
    }

    /// Only the sign of `value`, where the magnitude of `tested` is below `limit`.
    fn zero_if_below(&mut self, value: Value, tested: Value, limit: f32) -> Value {
        let below = self.fcmp(FloatCC::LessThan, self.magnitude(tested), self.single(limit));
        let lost = self.cast(F32X4, self.ushr_imm_u(below, 1));
        self.ins().band_not(value, lost)
    }

    /// A result that only the coarseness of subnormals rounds up to a normal is flushed too. The
    /// same operation at twice the size tells.
    fn flush_result(&mut self, op: FloatOp, result: Value, values: &[Value]) -> Value {
        let result = self.zero_if_below(result, result, f32::MIN_POSITIVE);
        if !matches!(op, Mul | Fma | Div | Approximate(Approximation::Div)) {
            return result;
        }
        let double = |(index, &value)| if index == 1 { value } else { self.fadd(value, value) };
        let doubled: SmallVec<[Value; 3]> = values.iter().enumerate().map(double).collect();
        let twice = self.float(op, Rounding::NearestEven, Ty::F32, &doubled);
        self.zero_if_below(result, twice, 2.0 * f32::MIN_POSITIVE)
    }

    /// Conversions from integers, and those that keep a NaN's payload.
    fn convert_bits(&mut self, from: Ty, to: Ty, input: &Input) -> Vector {
        let widens = !from.is_float() && to == Ty::F64;
        let bits = self.vector(input, from, from == Ty::F64 || widens);
        match (from, to) {
            _ if widens => bits.into_iter().map(|part| self.fcvt_from_sint(F64X2, part)).collect(),
            (Ty::S32, _) => smallvec![self.fcvt_from_sint(F32X4, bits[0])],
            (Ty::U32, _) => smallvec![self.ins().fcvt_from_uint(F32X4, bits[0])],
            (_, Ty::F64) => self.doubles(bits[0]).map(|it| self.cast(F64X2.as_int(), it)).into(),
            _ => {
                let [low, high] = [0, 1].map(|part| {
                    let doubles = self.cast(F64X2, bits[part]);
                    self.ins().fvdemote(doubles)
                });
                smallvec![self.permute(low, high, [0, 1, 4, 5])]
            }
        }
    }

    fn doubles(&mut self, singles: Value) -> [Value; 2] {
        [singles, self.permute(singles, singles, [2, 3, 2, 3])].map(|pair| {
            let pair = self.cast(F32X4, pair);
            self.ins().fvpromote_low(pair)
        })
    }

    fn float(&mut self, op: FloatOp, rounding: Rounding, to: Ty, values: &[Value]) -> Value {
        let (a, b) = (values[0], values[values.len().min(2) - 1]);
        match op {
            Add => self.fadd(a, b),
            Sub => self.fsub(a, b),
            Mul => self.fmul(a, b),
            Div => self.fdiv(a, b),
            Sqrt => self.sqrt(a),
            Fma => self.fma(a, b, values[2]),
            Neg => self.fneg(a),
            Abs => self.ins().fabs(a),
            Min | Max => self.extreme(op, a, b),
            Compare(comparison) => self.compare_floats(comparison, a, b),
            Convert if to == Ty::F32 => a,
            Convert | Integral => {
                let whole = match rounding {
                    Rounding::Zero if !to.is_float() => a,
                    Rounding::Zero => self.ins().trunc(a),
                    Rounding::Down => self.ins().floor(a),
                    Rounding::Up => self.ins().ceil(a),
                    _ => self.ins().nearest(a),
                };
                match to {
                    Ty::S32 => self.ins().fcvt_to_sint_sat(I32X4, whole),
                    Ty::U32 => self.ins().fcvt_to_uint_sat(I32X4, whole),
                    _ => whole,
                }
            }
            Approximate(function) => self.approximate(function, a, b),
            _ => unreachable!("{op:?} is interpreted"),
        }
    }

    /// A NaN gives way to the other operand, and equal operands differ at most in a zero's sign.
    fn extreme(&mut self, op: FloatOp, a: Value, b: Value) -> Value {
        let order = if op == Min { FloatCC::LessThan } else { FloatCC::GreaterThan };
        let take_b = self.bor(self.fcmp(order, b, a), self.fcmp(FloatCC::Unordered, a, a));
        let tie = if op == Min { self.bor(a, b) } else { self.band(a, b) };
        self.choose(self.fcmp(FloatCC::Equal, a, b), tie, self.choose(take_b, b, a))
    }

    fn compare_floats(&mut self, comparison: Comparison, a: Value, b: Value) -> Value {
        // An unordered comparison is the opposite of an ordered one.
        let Comparison { less, equal, greater, unordered } = comparison;
        let holds = match (less != unordered, equal != unordered, greater != unordered) {
            (true, false, true) => {
                self.bor(self.fcmp(FloatCC::LessThan, a, b), self.fcmp(FloatCC::GreaterThan, a, b))
            }
            (false, false, false) => self.fcmp(FloatCC::LessThan, a, a),
            (false, true, false) => self.fcmp(FloatCC::Equal, a, b),
            (true, false, false) => self.fcmp(FloatCC::LessThan, a, b),
            (true, true, false) => self.fcmp(FloatCC::LessThanOrEqual, a, b),
            (false, false, true) => self.fcmp(FloatCC::GreaterThan, a, b),
            (false, true, true) => self.fcmp(FloatCC::GreaterThanOrEqual, a, b),
            (true, true, true) => self.fcmp(FloatCC::Ordered, a, b),
        };
        if unordered { self.bnot(holds) } else { holds }
    }

    /// `fma.rm.f32`, which every `expf` has: the nearest result, stepped down if it was too high.
    fn fma_down(&mut self, [a, b, c]: [Value; 3], small_product: bool) -> Value {
        let (nearest, too_high) = if small_product {
            // The result is within a factor of two of `c`, so their difference is exact.
            let nearest = self.fma(a, b, c);
            let residue = self.fma(a, b, self.fsub(c, nearest));
            (nearest, self.fcmp(FloatCC::LessThan, residue, self.single(0.0)))
        } else {
            // Negating twice makes a sum that cancels exactly a negative zero.
            let nearest = self.fneg(self.fma(self.fneg(a), b, self.fneg(c)));
            (nearest, self.exceeds_fma([a, b, c], nearest))
        };
        let bits = self.cast(I32X4, nearest);
        let negative = self.icmp(IntCC::SignedLessThan, bits, self.words(0));
        let step = self.band(self.bor(negative, self.words(1)), too_high);
        self.cast(F32X4, self.isub(bits, step))
    }

    /// A sum, and by Knuth's method what its rounding lost.
    pub fn two_sum(&self, a: Value, b: Value) -> (Value, Value) {
        let sum = self.fadd(a, b);
        let b_part = self.fsub(sum, a);
        let a_part = self.fsub(sum, b_part);
        (sum, self.fadd(self.fsub(a, a_part), self.fsub(b, b_part)))
    }

    /// Where `nearest` is greater than the exact `a * b + c`.
    fn exceeds_fma(&mut self, [a, b, c]: [Value; 3], nearest: Value) -> Value {
        let [a, b, c, rounded] = [a, b, c, nearest].map(|singles| self.doubles(singles));
        let [low, high] = [0, 1].map(|part| {
            let exact_product = self.fmul(a[part], b[part]);
            let (sum, lost) = self.two_sum(exact_product, c[part]);
            self.fcmp(FloatCC::LessThan, lost, self.fsub(rounded[part], sum))
        });
        self.permute(low, high, [0, 2, 4, 6])
    }
}
