//! Compiled `.approx` instructions, which take the same steps as [`crate::math`] does.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32X4, I32X4};
use cranelift_codegen::ir::{InstBuilder, Value};

use super::emitter::Emitter;
use crate::ir::Approximation;
use crate::math::{EXP2_LIMIT, EXP2_SERIES, LOG2_FLOOR, LOG2_SERIES, ROUNDER, SUBNORMAL_BITS};

impl Emitter<'_> {
    pub fn approximate(&mut self, function: Approximation, a: Value, b: Value) -> Value {
        let (dividend, divisor) = match function {
            Approximation::Ex2 => return self.exp2(a),
            Approximation::Lg2 => return self.log2(a),
            Approximation::Sqrt => return self.ins().sqrt(a),
            Approximation::Rsqrt => (self.single(1.0), self.ins().sqrt(a)),
            Approximation::Rcp => (self.single(1.0), a),
            _ => {
                let (magnitude, limit) = (self.magnitude(b), self.single(1.0 / f32::MIN_POSITIVE));
                let (huge, infinity) = (
                    self.ins().fcmp(FloatCC::GreaterThan, magnitude, limit),
                    self.single(f32::INFINITY),
                );
                let unbounded = self.ins().fmul(b, infinity);
                (a, self.choose(huge, unbounded, b))
            }
        };
        self.ins().fdiv(dividend, divisor)
    }

    fn exp2(&mut self, mut x: Value) -> Value {
        let (least, most) = (self.single(-EXP2_LIMIT), self.single(EXP2_LIMIT));
        let below = self.ins().fcmp(FloatCC::LessThan, x, least);
        x = self.choose(below, least, x);
        let above = self.ins().fcmp(FloatCC::LessThan, most, x);
        x = self.choose(above, most, x);
        let rounder = self.single(ROUNDER);
        let shifted = self.ins().fadd(x, rounder);
        let nearest = self.ins().fsub(shifted, rounder);
        let (fraction, mut result) = (self.ins().fsub(x, nearest), self.single(EXP2_SERIES[0]));
        for &term in &EXP2_SERIES[1..] {
            let term = self.single(term);
            result = self.ins().fma(result, fraction, term);
        }
        // The sum of two biased exponents, each about half of the whole power.
        let (shifted, rebias) = (
            self.cast(I32X4, shifted),
            self.constant(I32X4, u64::from(ROUNDER.to_bits()) - 2 * 127),
        );
        let both = self.ins().isub(shifted, rebias);
        let first = self.ins().sshr_imm_u(both, 1);
        for exponent in [first, self.ins().isub(both, first)] {
            let power = self.ins().ishl_imm_u(exponent, 23);
            let power = self.cast(F32X4, power);
            result = self.ins().fmul(result, power);
        }
        result
    }

    fn log2(&mut self, x: Value) -> Value {
        let [least, factor] =
            [f32::MIN_POSITIVE, (1 << SUBNORMAL_BITS) as f32].map(|it| self.single(it));
        let is_small = self.ins().fcmp(FloatCC::LessThan, x, least);
        let (boosted, boost) = (self.ins().fmul(x, factor), self.masked(is_small, SUBNORMAL_BITS));
        let normal = self.choose(is_small, boosted, x);
        let bits = self.cast(I32X4, normal);
        let above_floor = self.plus(bits, LOG2_FLOOR.to_bits().wrapping_neg());
        let exponent = self.ins().sshr_imm_u(above_floor, 23);
        let placed = self.ins().ishl_imm_u(exponent, 23);
        let (near_one, exponent) =
            (self.ins().isub(bits, placed), self.ins().isub(exponent, boost));
        let (near_one, one) = (self.cast(F32X4, near_one), self.single(1.0));
        let (below, above) = (self.ins().fsub(near_one, one), self.ins().fadd(near_one, one));
        let s = self.ins().fdiv(below, above);
        let (square, whole) = (self.ins().fmul(s, s), self.ins().fcvt_from_sint(F32X4, exponent));
        let mut result = self.single(LOG2_SERIES[0]);
        for &term in &LOG2_SERIES[1..] {
            let (product, term) = (self.ins().fmul(result, square), self.single(term));
            result = self.ins().fadd(product, term);
        }
        let fraction = self.ins().fmul(result, s);
        result = self.ins().fadd(fraction, whole);
        let (zero, nan) = (self.single(0.0), self.single(f32::NAN));
        let is_positive = self.ins().fcmp(FloatCC::GreaterThan, x, zero);
        result = self.choose(is_positive, result, nan);
        for exception in [[f32::INFINITY; 2], [0.0, f32::NEG_INFINITY]] {
            let [argument, answer] = exception.map(|it| self.single(it));
            let applies = self.ins().fcmp(FloatCC::Equal, x, argument);
            result = self.choose(applies, answer, result);
        }
        result
    }
}
