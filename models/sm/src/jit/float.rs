//! Compiled floating-point instructions. Each must give the bits that [`crate::math`] gives.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, F64X2, I32X4};
use cranelift_codegen::ir::{InstBuilder, Value};
use smallvec::{SmallVec, smallvec};

use super::emitter::{Emitter, Input, Vector};
use super::flushing::is_left_to_host;
use super::halves;
use crate::ir::{self, Approximation, Comparison, FloatMode, FloatOp, Instr, Rounding, Ty};

pub fn is_compiled(op: FloatOp, mode: FloatMode, instr: &Instr) -> bool {
    use Approximation::{Ex2, Lg2, Rcp, Rsqrt, Sqrt};
    let (from, to) = (instr.sources[0].ty, instr.ty);
    let FloatMode { rounding, flush, saturate, .. } = mode;
    let (nearest, single) = (rounding == Rounding::NearestEven, from == Ty::F32);
    let supported = match op {
        _ if halves::is_compiled(op, mode, instr) => true,
        FloatOp::Convert => match (from, to) {
            (Ty::S32 | Ty::U32, Ty::F32 | Ty::F64) | (Ty::F32, Ty::F64) | (Ty::F64, Ty::F32) => {
                mode == FloatMode::default()
            }
            (Ty::F32, Ty::S32 | Ty::U32) => rounding != Rounding::NearestAway && !saturate,
            (Ty::F32, Ty::F32) => saturate,
            _ => false,
        },
        _ if !single && (from != Ty::F64 || flush || saturate) => false,
        FloatOp::Fma if rounding == Rounding::Down => single && !flush,
        FloatOp::Add
        | FloatOp::Sub
        | FloatOp::Mul
        | FloatOp::Fma
        | FloatOp::Div
        | FloatOp::Sqrt => nearest,
        FloatOp::Integral => rounding != Rounding::NearestAway,
        FloatOp::Neg | FloatOp::Abs | FloatOp::Min | FloatOp::Max | FloatOp::Compare(_) => {
            !saturate
        }
        FloatOp::Approximate(Ex2 | Lg2 | Rcp | Sqrt | Rsqrt | Approximation::Div) => {
            single && !saturate
        }
        _ => false,
    };
    let plain = mode == FloatMode { rounding, flush, saturate, ..FloatMode::default() };
    supported
        && plain
        && !instr.sources.iter().any(|source| matches!(source.value, ir::Value::Special(_)))
}

/// Whether the operands are anything, a whole number, and a constant at least twice as large.
fn is_small_step(inputs: &[Input]) -> bool {
    let [_, Input::Constant(b), Input::Constant(c)] = *inputs else { return false };
    let [b, c] = [b, c].map(|bits| f32::from_bits(bits as u32).abs());
    b >= 1.0 && b.fract() == 0.0 && (2.0 * b..f32::MAX / 2.0).contains(&c)
}

impl Emitter<'_> {
    pub fn vector_float(
        &mut self,
        op: FloatOp,
        mode: FloatMode,
        instr: &Instr,
        inputs: &[Input],
    ) -> Vector {
        let (from, to) = (instr.sources[0].ty, instr.ty);
        if halves::is_compiled(op, mode, instr) {
            return smallvec![self.vector_half(op, instr, inputs)];
        } else if op == FloatOp::Convert && (from != Ty::F32 || to == Ty::F64) {
            return self.convert_bits(from, to, &inputs[0]);
        }
        let flushes = mode.flush && !(self.plan.host_flushes && is_left_to_host(op));
        // Two to the power of a subnormal is 1, flushed or not.
        let flush = flushes && op != FloatOp::Approximate(Approximation::Ex2);
        let operands: SmallVec<[Vector; 3]> =
            inputs.iter().map(|input| self.floats(input, from, flush)).collect();
        let small_product = is_small_step(inputs) && self.saturated.contains(&operands[0][0]);
        let part = |part: usize| {
            let values: SmallVec<[Value; 3]> =
                operands.iter().map(|operand| operand[part]).collect();
            let mut result = match (op, mode.rounding) {
                (FloatOp::Fma, Rounding::Down) => {
                    self.fma_down([values[0], values[1], values[2]], small_product)
                }
                _ => self.float(op, mode.rounding, to, &values),
            };
            if flushes && to == Ty::F32 {
                result = self.flush_result(op, result, &values);
            }
            if mode.saturate {
                let (zero, one) = (self.single(0.0), self.single(1.0));
                let (positive, large) = (
                    self.ins().fcmp(FloatCC::GreaterThan, result, zero),
                    self.ins().fcmp(FloatCC::LessThan, one, result),
                );
                let (capped, positive) =
                    (self.choose(large, one, result), self.cast(F32X4, positive));
                result = self.ins().band(capped, positive);
                self.saturated.insert(result);
            }
            result
        };
        (0..operands[0].len()).map(part).collect()
    }

    fn floats(&mut self, input: &Input, ty: Ty, flush: bool) -> Vector {
        let (wide, floats) = if ty == Ty::F64 { (true, F64X2) } else { (false, F32X4) };
        let held = self.held(input, floats);
        let held = if held.len() == 1 + usize::from(wide) {
            held
        } else {
            self.resize_vector(&held, ty, wide)
        };
        let convert = |part| {
            let part = self.cast(floats, part);
            if flush { self.zero_if_below(part, part, f32::MIN_POSITIVE) } else { part }
        };
        held.into_iter().map(convert).collect()
    }

    pub fn single(&mut self, value: f32) -> Value {
        self.constant(F32X4, value.to_bits().into())
    }

    pub fn magnitude(&mut self, value: Value) -> Value {
        let all_but_sign = self.constant(F32X4, i32::MAX as u64);
        self.ins().band(value, all_but_sign)
    }

    /// Only the sign of `value`, where the magnitude of `tested` is below `limit`.
    fn zero_if_below(&mut self, value: Value, tested: Value, limit: f32) -> Value {
        let (magnitude, limit) = (self.magnitude(tested), self.single(limit));
        let below = self.ins().fcmp(FloatCC::LessThan, magnitude, limit);
        let lost = self.ins().ushr_imm_u(below, 1);
        let lost = self.cast(F32X4, lost);
        self.ins().band_not(value, lost)
    }

    /// A result that only the coarseness of subnormals rounds up to a normal is flushed too. The
    /// same operation at twice the size tells.
    fn flush_result(&mut self, op: FloatOp, result: Value, values: &[Value]) -> Value {
        let result = self.zero_if_below(result, result, f32::MIN_POSITIVE);
        if !matches!(
            op,
            FloatOp::Mul | FloatOp::Fma | FloatOp::Div | FloatOp::Approximate(Approximation::Div)
        ) {
            return result;
        }
        let doubled: SmallVec<[Value; 3]> = values
            .iter()
            .enumerate()
            .map(|(index, &value)| if index == 1 { value } else { self.ins().fadd(value, value) })
            .collect();
        let twice = self.float(op, Rounding::NearestEven, Ty::F32, &doubled);
        self.zero_if_below(result, twice, 2.0 * f32::MIN_POSITIVE)
    }

    /// Conversions from integers, and those that keep a NaN's payload.
    fn convert_bits(&mut self, from: Ty, to: Ty, input: &Input) -> Vector {
        let widens = !from.is_float() && to == Ty::F64;
        let bits = self.vector(input, from, from == Ty::F64 || widens);
        match (from, to) {
            _ if widens => {
                bits.into_iter().map(|part| self.ins().fcvt_from_sint(F64X2, part)).collect()
            }
            (Ty::S32, _) => smallvec![self.ins().fcvt_from_sint(F32X4, bits[0])],
            (Ty::U32, _) => smallvec![self.ins().fcvt_from_uint(F32X4, bits[0])],
            (_, Ty::F64) => self
                .doubles(bits[0])
                .into_iter()
                .map(|part| self.cast(F64X2.as_int(), part))
                .collect(),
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
            FloatOp::Add => self.ins().fadd(a, b),
            FloatOp::Sub => self.ins().fsub(a, b),
            FloatOp::Mul => self.ins().fmul(a, b),
            FloatOp::Div => self.ins().fdiv(a, b),
            FloatOp::Sqrt => self.ins().sqrt(a),
            FloatOp::Fma => self.ins().fma(a, b, values[2]),
            FloatOp::Neg => self.ins().fneg(a),
            FloatOp::Abs => self.ins().fabs(a),
            FloatOp::Min | FloatOp::Max => self.extreme(op, a, b),
            FloatOp::Compare(comparison) => self.compare_floats(comparison, a, b),
            FloatOp::Convert if to == Ty::F32 => a,
            FloatOp::Convert | FloatOp::Integral => {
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
            FloatOp::Approximate(function) => self.approximate(function, a, b),
            _ => unreachable!("{op:?} is interpreted"),
        }
    }

    /// A NaN gives way to the other operand, and equal operands differ at most in a zero's sign.
    fn extreme(&mut self, op: FloatOp, a: Value, b: Value) -> Value {
        let order = if op == FloatOp::Min { FloatCC::LessThan } else { FloatCC::GreaterThan };
        let (b_wins, a_is_nan) =
            (self.ins().fcmp(order, b, a), self.ins().fcmp(FloatCC::Unordered, a, a));
        let (take_b, equal) =
            (self.ins().bor(b_wins, a_is_nan), self.ins().fcmp(FloatCC::Equal, a, b));
        let tie = if op == FloatOp::Min { self.ins().bor(a, b) } else { self.ins().band(a, b) };
        let chosen = self.choose(take_b, b, a);
        self.choose(equal, tie, chosen)
    }

    fn compare_floats(&mut self, comparison: Comparison, a: Value, b: Value) -> Value {
        // An unordered comparison is the opposite of an ordered one.
        let Comparison { less, equal, greater, unordered } = comparison;
        let holds = match (less != unordered, equal != unordered, greater != unordered) {
            (true, false, true) => {
                let (less, greater) = (
                    self.ins().fcmp(FloatCC::LessThan, a, b),
                    self.ins().fcmp(FloatCC::GreaterThan, a, b),
                );
                self.ins().bor(less, greater)
            }
            (false, false, false) => self.ins().fcmp(FloatCC::LessThan, a, a),
            (false, true, false) => self.ins().fcmp(FloatCC::Equal, a, b),
            (true, false, false) => self.ins().fcmp(FloatCC::LessThan, a, b),
            (true, true, false) => self.ins().fcmp(FloatCC::LessThanOrEqual, a, b),
            (false, false, true) => self.ins().fcmp(FloatCC::GreaterThan, a, b),
            (false, true, true) => self.ins().fcmp(FloatCC::GreaterThanOrEqual, a, b),
            (true, true, true) => self.ins().fcmp(FloatCC::Ordered, a, b),
        };
        if unordered { self.ins().bnot(holds) } else { holds }
    }

    /// `fma.rm.f32`, which every `expf` has: the nearest result, stepped down if it was too high.
    fn fma_down(&mut self, [a, b, c]: [Value; 3], small_product: bool) -> Value {
        let (nearest, too_high) = if small_product {
            // The result is within a factor of two of `c`, so their difference is exact.
            let nearest = self.ins().fma(a, b, c);
            let back = self.ins().fsub(c, nearest);
            let (residue, zero) = (self.ins().fma(a, b, back), self.single(0.0));
            (nearest, self.ins().fcmp(FloatCC::LessThan, residue, zero))
        } else {
            // Negating twice makes a sum that cancels exactly a negative zero.
            let (minus_a, minus_c) = (self.ins().fneg(a), self.ins().fneg(c));
            let opposite = self.ins().fma(minus_a, b, minus_c);
            let nearest = self.ins().fneg(opposite);
            (nearest, self.exceeds_fma([a, b, c], nearest))
        };
        let bits = self.cast(I32X4, nearest);
        let (zero, one) = (self.constant(I32X4, 0), self.constant(I32X4, 1));
        let negative = self.ins().icmp(IntCC::SignedLessThan, bits, zero);
        let step = self.ins().bor(negative, one);
        let step = self.ins().band(step, too_high);
        let stepped = self.ins().isub(bits, step);
        self.cast(F32X4, stepped)
    }

    /// A sum, and by Knuth's method what its rounding lost.
    pub fn two_sum(&mut self, a: Value, b: Value) -> (Value, Value) {
        let sum = self.ins().fadd(a, b);
        let b_part = self.ins().fsub(sum, a);
        let a_part = self.ins().fsub(sum, b_part);
        let lost = [self.ins().fsub(a, a_part), self.ins().fsub(b, b_part)];
        (sum, self.ins().fadd(lost[0], lost[1]))
    }

    /// Where `nearest` is greater than the exact `a * b + c`.
    fn exceeds_fma(&mut self, [a, b, c]: [Value; 3], nearest: Value) -> Value {
        let [a, b, c, rounded] = [a, b, c, nearest].map(|singles| self.doubles(singles));
        let [low, high] = [0, 1].map(|part| {
            let exact_product = self.ins().fmul(a[part], b[part]);
            let (sum, lost) = self.two_sum(exact_product, c[part]);
            let excess = self.ins().fsub(rounded[part], sum);
            self.ins().fcmp(FloatCC::LessThan, lost, excess)
        });
        self.permute(low, high, [0, 2, 4, 6])
    }
}
