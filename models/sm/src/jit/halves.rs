//! Compiled conversions of `f16` and `bf16`, and `f16` arithmetic, by way of singles. No step
//! involves a subnormal single, so a host that is [flushing](super::flushing) gives the same bits.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, I32X4};
use cranelift_codegen::ir::{InstBuilder, Value};
use smallvec::SmallVec;

use super::emitter::{Emitter, Input};
use crate::ir::{FloatMode, FloatOp, Instr, Ty};

const SIGN: u32 = 0x8000;
const NAN: u32 = 0x7fff;
const INFINITY: u32 = 0x7c00;
const LEAST_NORMAL: u32 = 0x400;
/// How many more bits of fraction a single has.
const EXTRA_BITS: i64 = 13;
/// The difference between the biases of the two exponents, in a single's place.
const REBIAS: u32 = (127 - 15) << 23;

pub fn is_compiled(op: FloatOp, mode: FloatMode, instr: &Instr) -> bool {
    use FloatOp::{Add, Convert, Fma, Mul, Sub};
    use Ty::{Bf16, F16, F16x2, F32};
    let form = (op, instr.sources[0].ty, instr.ty);
    mode == FloatMode::default()
        && matches!(
            form,
            (Convert, F32, F16 | Bf16)
                | (Convert, F16 | Bf16, F32)
                | (Add | Sub | Mul | Fma, F16 | F16x2, _)
        )
}

impl Emitter<'_> {
    pub fn vector_half(&mut self, op: FloatOp, instr: &Instr, inputs: &[Input]) -> Value {
        let from = instr.sources[0].ty;
        let words: SmallVec<[Value; 3]> =
            inputs.iter().map(|input| self.vector(input, from, false)[0]).collect();
        match (from, instr.ty) {
            (Ty::Bf16, _) => self.ins().ishl_imm_u(words[0], 16),
            (_, Ty::Bf16) => self.narrow_to_bf16(words[0]),
            (Ty::F32, _) => self.narrow(words[0]),
            (_, Ty::F32) => self.widen(words[0]),
            (Ty::F16, _) => self.half_arithmetic(op, &words),
            _ => {
                let uppers: SmallVec<[Value; 3]> =
                    words.iter().map(|&word| self.ins().ushr_imm_u(word, 16)).collect();
                let (low, high) =
                    (self.half_arithmetic(op, &words), self.half_arithmetic(op, &uppers));
                let high = self.ins().ishl_imm_u(high, 16);
                self.ins().bor(low, high)
            }
        }
    }

    /// Singles have over twice the bits, so rounding a sum or product twice does no harm.
    fn half_arithmetic(&mut self, op: FloatOp, halves: &[Value]) -> Value {
        let values: SmallVec<[Value; 3]> = halves.iter().map(|&half| self.widen(half)).collect();
        let result = match op {
            FloatOp::Add => self.ins().fadd(values[0], values[1]),
            FloatOp::Sub => self.ins().fsub(values[0], values[1]),
            _ => self.ins().fmul(values[0], values[1]),
        };
        let result = values.get(2).map_or(result, |&addend| self.add_to_odd(result, addend));
        let result = self.cast(I32X4, result);
        self.narrow(result)
    }

    /// An inexact sum gets an odd last bit, so that rounding it again is like rounding only once.
    fn add_to_odd(&mut self, a: Value, b: Value) -> Value {
        let (sum, lost) = self.two_sum(a, b);
        let (product, zero) = (self.ins().fmul(sum, lost), self.constant(F32X4, 0));
        let [too_large, too_small] = [FloatCC::LessThan, FloatCC::GreaterThan]
            .map(|order| self.ins().fcmp(order, product, zero));
        let (bits, inexact) = (self.cast(I32X4, sum), self.ins().bor(too_large, too_small));
        let (truncated, odd) =
            (self.ins().iadd(bits, too_large), self.ins().ushr_imm_u(inexact, 31));
        self.ins().bor(truncated, odd)
    }

    fn with_word(
        &mut self,
        value: Value,
        word: u32,
        combine: fn(&mut Self, Value, Value) -> Value,
    ) -> Value {
        let word = self.constant(I32X4, word.into());
        combine(self, value, word)
    }

    pub fn masked(&mut self, value: Value, mask: u32) -> Value {
        self.with_word(value, mask, |e, a, b| e.ins().band(a, b))
    }

    pub fn plus(&mut self, value: Value, addend: u32) -> Value {
        self.with_word(value, addend, |e, a, b| e.ins().iadd(a, b))
    }

    fn exceeds(&mut self, magnitude: Value, limit: u32) -> Value {
        self.with_word(magnitude, limit, |e, a, b| e.ins().icmp(IntCC::SignedGreaterThan, a, b))
    }

    /// From the low half of each word.
    fn widen(&mut self, half: Value) -> Value {
        let (magnitude, sign) = (self.masked(half, !SIGN & 0xffff), self.masked(half, SIGN));
        let (raised, is_special) =
            (self.ins().ishl_imm_u(magnitude, EXTRA_BITS), self.exceeds(magnitude, INFINITY - 1));
        let (normal, again) = (self.plus(raised, REBIAS), self.masked(is_special, REBIAS));
        let normal = self.ins().iadd(normal, again);
        let (units, unit) =
            (self.ins().fcvt_from_sint(F32X4, magnitude), self.single(1.0 / (1 << 24) as f32));
        let (subnormal, is_normal) =
            (self.ins().fmul(units, unit), self.exceeds(magnitude, LEAST_NORMAL - 1));
        let (unsigned, sign) =
            (self.choose(is_normal, normal, subnormal), self.ins().ishl_imm_u(sign, 16));
        let bits = self.ins().bor(unsigned, sign);
        self.cast(F32X4, bits)
    }

    /// Drops the lowest `count` bits, rounding to the nearest even number.
    fn round_off(&mut self, bits: Value, count: i64) -> Value {
        let kept = self.ins().ushr_imm_u(bits, count);
        let (odd, nearly_half) = (self.masked(kept, 1), self.plus(bits, (1 << (count - 1)) - 1));
        let raised = self.ins().iadd(nearly_half, odd);
        self.ins().ushr_imm_u(raised, count)
    }

    fn narrow(&mut self, bits: Value) -> Value {
        let magnitude = self.masked(bits, i32::MAX as u32);
        let rebiased = self.plus(magnitude, REBIAS.wrapping_neg());
        let normal = self.round_off(rebiased, EXTRA_BITS);
        let normal = self.with_word(normal, INFINITY, |e, a, b| e.ins().smin(a, b));
        // The last bit of a single near a half is worth what a subnormal half's is.
        let (value, half) = (self.cast(F32X4, magnitude), self.single(0.5));
        let (sum, is_normal) = (
            self.ins().fadd(value, half),
            self.exceeds(rebiased, (LEAST_NORMAL << EXTRA_BITS) - 1),
        );
        let sum = self.cast(I32X4, sum);
        let subnormal = self.masked(sum, 2 * LEAST_NORMAL - 1);
        let (unsigned, upper) =
            (self.choose(is_normal, normal, subnormal), self.ins().ushr_imm_u(bits, 16));
        let sign = self.masked(upper, SIGN);
        let rounded = self.ins().bor(unsigned, sign);
        self.unless_nan(bits, rounded)
    }

    fn narrow_to_bf16(&mut self, bits: Value) -> Value {
        let rounded = self.round_off(bits, 16);
        self.unless_nan(bits, rounded)
    }

    fn unless_nan(&mut self, single: Value, half: Value) -> Value {
        let magnitude = self.masked(single, i32::MAX as u32);
        let (is_nan, nan) =
            (self.exceeds(magnitude, f32::INFINITY.to_bits()), self.constant(I32X4, NAN.into()));
        self.choose(is_nan, nan, half)
    }
}
