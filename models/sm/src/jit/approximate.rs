//! Compiled `.approx` instructions, which take the same steps as [`crate::math`] does.

use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32X4, I32X4};

use super::emitter::Emitter;
use crate::ir::Approximation;
use crate::math::{EXP2_LIMIT, EXP2_SERIES, LOG2_FLOOR, LOG2_SERIES, ROUNDER, SUBNORMAL_BITS};

impl Emitter<'_> {
    pub fn approximate(&mut self, function: Approximation, a: Value, b: Value) -> Value {
        let (dividend, divisor) = match function {
            Approximation::Ex2 => return self.exp2(a),
            Approximation::Lg2 => return self.log2(a),
            Approximation::Sqrt => return self.sqrt(a),
            Approximation::Rsqrt => (self.single(1.0), self.sqrt(a)),
            Approximation::Rcp => (self.single(1.0), a),
            _ => {
                let (magnitude, limit) = (self.magnitude(b), self.single(1.0 / f32::MIN_POSITIVE));
                let huge = self.fcmp(FloatCC::GreaterThan, magnitude, limit);
                (a, self.choose(huge, self.fmul(b, self.single(f32::INFINITY)), b))
            }
        };
        self.fdiv(dividend, divisor)
    }

    fn exp2(&self, mut x: Value) -> Value {
        let (least, most) = (self.single(-EXP2_LIMIT), self.single(EXP2_LIMIT));
        x = self.choose(self.fcmp(FloatCC::LessThan, x, least), least, x);
        x = self.choose(self.fcmp(FloatCC::LessThan, most, x), most, x);
        let rounder = self.single(ROUNDER);
        let shifted = self.fadd(x, rounder);
        let fraction = self.fsub(x, self.fsub(shifted, rounder));
        let mut result = self.single(EXP2_SERIES[0]);
        for &term in &EXP2_SERIES[1..] {
            result = self.fma(result, fraction, self.single(term));
        }
        // The sum of two biased exponents, each about half of the whole power.
        let rebias = self.constant(I32X4, u64::from(ROUNDER.to_bits()) - 2 * 127);
        let both = self.isub(self.cast(I32X4, shifted), rebias);
        let first = self.sshr_imm_u(both, 1);
        for exponent in [first, self.isub(both, first)] {
            result = self.fmul(result, self.cast(F32X4, self.ishl_imm_u(exponent, 23)));
        }
        result
    }

    fn log2(&self, x: Value) -> Value {
        let is_small = self.fcmp(FloatCC::LessThan, x, self.single(f32::MIN_POSITIVE));
        let boosted = self.fmul(x, self.single((1 << SUBNORMAL_BITS) as f32));
        let bits = self.cast(I32X4, self.choose(is_small, boosted, x));
        let exponent = self.sshr_imm_u(self.plus(bits, LOG2_FLOOR.to_bits().wrapping_neg()), 23);
        let near_one = self.cast(F32X4, self.isub(bits, self.ishl_imm_u(exponent, 23)));
        let exponent = self.isub(exponent, self.masked(is_small, SUBNORMAL_BITS));
        let one = self.single(1.0);
        let s = self.fdiv(self.fsub(near_one, one), self.fadd(near_one, one));
        let (square, mut result) = (self.fmul(s, s), self.single(LOG2_SERIES[0]));
        for &term in &LOG2_SERIES[1..] {
            result = self.fadd(self.fmul(result, square), self.single(term));
        }
        result = self.fadd(self.fmul(result, s), self.fcvt_from_sint(F32X4, exponent));

        let is_positive = self.fcmp(FloatCC::GreaterThan, x, self.single(0.0));
        result = self.choose(is_positive, result, self.single(f32::NAN));
        for (argument, answer) in [(f32::INFINITY, f32::INFINITY), (0.0, f32::NEG_INFINITY)] {
            let applies = self.fcmp(FloatCC::Equal, x, self.single(argument));
            result = self.choose(applies, self.single(answer), result);
        }
        result
    }
}
