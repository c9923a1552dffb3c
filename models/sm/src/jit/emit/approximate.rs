//! `.approx` instructions on singles, which take the same steps as [`crate::math`] does.

use egpusim_codegen::{Conversion, Float, Int, Outcomes, Value};

use super::float::Fpu;
use crate::ir::Approximation;
use crate::math::{EXP2_LIMIT, EXP2_SERIES, LOG2_FLOOR, LOG2_SERIES, ROUNDER, SUBNORMAL_BITS};

pub fn is_compiled(function: Approximation) -> bool {
    !matches!(function, Approximation::Sin | Approximation::Cos | Approximation::Tanh)
}

impl Fpu<'_> {
    fn single(self, value: f32) -> Value {
        self.number(value.into())
    }

    pub fn approximate(self, function: Approximation, a: Value, b: Value) -> Value {
        let operands = match function {
            Approximation::Ex2 => return self.exp2(a),
            Approximation::Lg2 => return self.log2(a),
            Approximation::Sqrt => return self.op(Float::Sqrt, &[a]),
            Approximation::Rsqrt => [self.single(1.0), self.op(Float::Sqrt, &[a])],
            Approximation::Rcp => [self.single(1.0), a],
            _ => {
                let is_huge = self.holds(
                    self.magnitude(b),
                    Outcomes::GREATER,
                    self.single(1.0 / f32::MIN_POSITIVE),
                );
                [
                    a,
                    self.0.select(
                        is_huge,
                        self.op(Float::Mul, &[b, self.single(f32::INFINITY)]),
                        b,
                    ),
                ]
            }
        };
        self.op(Float::Div, &operands)
    }

    fn exp2(self, x: Value) -> Value {
        let (alu, limit, rounder) = (self.0, self.single(EXP2_LIMIT), self.single(ROUNDER));
        let is_beyond = self.holds(self.magnitude(x), Outcomes::GREATER, limit);
        let x = alu.select(is_beyond, alu.int(Int::Or, self.sign(x), limit), x);
        let shifted = self.op(Float::Add, &[x, rounder]);
        let fraction = self.op(Float::Sub, &[x, self.op(Float::Sub, &[shifted, rounder])]);
        let step = |sum, &term| self.op(Float::Fma, &[sum, fraction, self.single(term)]);
        let series = EXP2_SERIES[1..].iter().fold(self.single(EXP2_SERIES[0]), step);
        // The sum of two biased exponents, each about half of the whole power.
        let both = alu.by(Int::Sub, shifted, u64::from(ROUNDER.to_bits()) - 2 * 127);
        let first = alu.by(Int::Sar, both, 1);
        let scale =
            |result, exponent| self.op(Float::Mul, &[result, alu.by(Int::Shl, exponent, 23)]);
        [first, alu.int(Int::Sub, both, first)].into_iter().fold(series, scale)
    }

    fn log2(self, x: Value) -> Value {
        let (alu, one) = (self.0, self.single(1.0));
        let [times, plus] = [Float::Mul, Float::Add].map(|op| move |a, b| self.op(op, &[a, b]));
        let is_small = self.holds(x, Outcomes::LESS, self.single(f32::MIN_POSITIVE));
        let bits = alu.select(is_small, times(x, self.single((1 << SUBNORMAL_BITS) as f32)), x);
        let exponent = alu.by(Int::Sar, alu.by(Int::Sub, bits, LOG2_FLOOR.to_bits().into()), 23);
        let near_one = alu.int(Int::Sub, bits, alu.by(Int::Shl, exponent, 23));
        let exponent =
            alu.select(is_small, alu.by(Int::Sub, exponent, SUBNORMAL_BITS.into()), exponent);
        let s = self.op(Float::Div, &[self.op(Float::Sub, &[near_one, one]), plus(near_one, one)]);
        let step = |sum, &term| plus(times(sum, times(s, s)), self.single(term));
        let series = LOG2_SERIES[1..].iter().fold(self.single(LOG2_SERIES[0]), step);
        let result = plus(times(series, s), alu.g.convert(Conversion::IntToSingle, exponent));

        let result = alu.select(
            self.holds(x, Outcomes::GREATER, self.single(0.0)),
            result,
            self.single(f32::NAN),
        );
        let special = |result, (argument, answer)| {
            alu.select(
                self.holds(x, Outcomes::EQUAL, self.single(argument)),
                self.single(answer),
                result,
            )
        };
        [(f32::INFINITY, f32::INFINITY), (0.0, f32::NEG_INFINITY)].into_iter().fold(result, special)
    }
}
