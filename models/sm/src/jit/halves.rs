//! Compiled conversions of `f16` and `bf16`, and `f16` arithmetic, by way of singles. No step
//! involves a subnormal single, so a host that is [flushing](super::flushing) gives the same bits.

use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, I32X4};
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
            (Ty::Bf16, _) => self.ishl_imm_u(words[0], 16),
            (_, Ty::Bf16) => self.unless_nan(words[0], self.round_off(words[0], 16)),
            (Ty::F32, _) => self.narrow(words[0]),
            (_, Ty::F32) => self.widen(words[0]),
            (Ty::F16, _) => self.half_arithmetic(op, &words),
            _ => {
                let uppers: SmallVec<[Value; 3]> =
                    words.iter().map(|&word| self.ushr_imm_u(word, 16)).collect();
                let low = self.half_arithmetic(op, &words);
                self.bor(low, self.ishl_imm_u(self.half_arithmetic(op, &uppers), 16))
            }
        }
    }

    /// Singles have over twice the bits, so rounding a sum or product twice does no harm.
    fn half_arithmetic(&self, op: FloatOp, halves: &[Value]) -> Value {
        let values: SmallVec<[Value; 3]> = halves.iter().map(|&half| self.widen(half)).collect();
        let result = match op {
            FloatOp::Add => self.fadd(values[0], values[1]),
            FloatOp::Sub => self.fsub(values[0], values[1]),
            _ => self.fmul(values[0], values[1]),
        };
        let result = values.get(2).map_or(result, |&addend| self.add_to_odd(result, addend));
        self.narrow(self.cast(I32X4, result))
    }

    /// An inexact sum gets an odd last bit, so that rounding it again is like rounding only once.
    fn add_to_odd(&self, a: Value, b: Value) -> Value {
        let (sum, lost) = self.two_sum(a, b);
        let (product, zero) = (self.fmul(sum, lost), self.single(0.0));
        let too_large = self.fcmp(FloatCC::LessThan, product, zero);
        let inexact = self.bor(too_large, self.fcmp(FloatCC::GreaterThan, product, zero));
        let truncated = self.iadd(self.cast(I32X4, sum), too_large);
        self.bor(truncated, self.ushr_imm_u(inexact, 31))
    }

    pub fn words(&self, word: u32) -> Value {
        self.constant(I32X4, word.into())
    }

    pub fn masked(&self, value: Value, mask: u32) -> Value {
        self.band(value, self.words(mask))
    }

    pub fn plus(&self, value: Value, addend: u32) -> Value {
        self.iadd(value, self.words(addend))
    }

    fn exceeds(&self, magnitude: Value, limit: u32) -> Value {
        self.icmp(IntCC::SignedGreaterThan, magnitude, self.words(limit))
    }

    /// From the low half of each word.
    fn widen(&self, half: Value) -> Value {
        let (magnitude, sign) = (self.masked(half, !SIGN & 0xffff), self.masked(half, SIGN));
        let normal = self.plus(self.ishl_imm_u(magnitude, EXTRA_BITS), REBIAS);
        let is_special = self.exceeds(magnitude, INFINITY - 1);
        let normal = self.iadd(normal, self.masked(is_special, REBIAS));
        let units = self.fcvt_from_sint(F32X4, magnitude);
        let subnormal = self.fmul(units, self.single(1.0 / (1 << 24) as f32));
        let unsigned = self.choose(self.exceeds(magnitude, LEAST_NORMAL - 1), normal, subnormal);
        self.cast(F32X4, self.bor(unsigned, self.ishl_imm_u(sign, 16)))
    }

    /// Drops the lowest `count` bits, rounding to the nearest even number.
    fn round_off(&self, bits: Value, count: i64) -> Value {
        let odd = self.masked(self.ushr_imm_u(bits, count), 1);
        let nearly_half = self.plus(bits, (1 << (count - 1)) - 1);
        self.ushr_imm_u(self.iadd(nearly_half, odd), count)
    }

    fn narrow(&self, bits: Value) -> Value {
        let magnitude = self.masked(bits, i32::MAX as u32);
        let rebiased = self.plus(magnitude, REBIAS.wrapping_neg());
        let normal = self.smin(self.round_off(rebiased, EXTRA_BITS), self.words(INFINITY));
        // The last bit of a single near a half is worth what a subnormal half's is.
        let sum = self.fadd(self.cast(F32X4, magnitude), self.single(0.5));
        let is_normal = self.exceeds(rebiased, (LEAST_NORMAL << EXTRA_BITS) - 1);
        let subnormal = self.masked(self.cast(I32X4, sum), 2 * LEAST_NORMAL - 1);
        let unsigned = self.choose(is_normal, normal, subnormal);
        self.unless_nan(bits, self.bor(unsigned, self.masked(self.ushr_imm_u(bits, 16), SIGN)))
    }

    fn unless_nan(&self, single: Value, half: Value) -> Value {
        let magnitude = self.masked(single, i32::MAX as u32);
        self.choose(self.exceeds(magnitude, f32::INFINITY.to_bits()), self.words(NAN), half)
    }
}
