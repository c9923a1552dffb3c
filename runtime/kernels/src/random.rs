//! Uniform random numbers. Element `n` is the nth output of SplitMix64, so threads share no state.

use crate::value::Value;
use crate::walk::{Cursor, strides, walk};
use crate::writer::{compute, emit};
use crate::{Array, Dtype, Launch};

const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;
/// Each round's shift and multiplier.
const ROUNDS: [(u32, u64); 3] = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];

/// Fills an array of floats with numbers from 0 up to, but never reaching, 1.
pub fn random(seed: u64, result: &Array) -> Option<Launch> {
    let count = Cursor { start: 1, strides: strides(&result.shape, result.shape.len()), unit: 1 };
    walk("random", result, vec![count], |writer, places, to| {
        let seed = writer.argument(seed);
        let bits = compute!(writer, "u64", "mad.lo.u64", "{}, {INCREMENT:#x}, {seed}", places[0]);
        for (shift, multiplier) in ROUNDS {
            let shifted = compute!(writer, "u64", "shr.u64", "{bits}, {shift}");
            emit!(writer, "xor.b64 {bits}, {bits}, {shifted};");
            emit!(writer, "mul.lo.u64 {bits}, {bits}, {multiplier:#x};");
        }
        // With no more bits than the type has, nothing is rounded up to 1.
        let (digits, holder) = match result.dtype {
            Dtype::Float16 => (11, Dtype::Uint32),
            Dtype::Float32 => (f32::MANTISSA_DIGITS, Dtype::Uint32),
            _ => (f64::MANTISSA_DIGITS, Dtype::Uint64),
        };
        emit!(writer, "shr.u64 {bits}, {bits}, {};", u64::BITS - digits);
        let whole = writer.convert(Value { register: bits, dtype: Dtype::Uint64 }, holder);
        let value = writer.convert(whole, result.dtype.widened());
        let scale = 1.0 / (1_u64 << digits) as f64;
        let scale = match value.dtype {
            Dtype::Float32 => format!("0f{:08x}", (scale as f32).to_bits()),
            _ => format!("0d{:016x}", scale.to_bits()),
        };
        emit!(writer, "mul.rn.{} {value}, {value}, {scale};", value.ty());
        writer.store(to, value, result.dtype);
    })
}
