//! The `.approx` instructions. NVIDIA's tables are not public, so these are our own
//! approximations, inside the error bounds that PTX promises and the same on every host.

use super::Format;
use crate::ir::{Approximation, Ty};

/// The Taylor series of 2^x, highest power first: within one unit in the last place for |x| ≤ ½.
pub const EXP2_SERIES: [f32; 8] = [
    1.525_273_4e-5,
    1.540_353e-4,
    1.333_355_8e-3,
    9.618_129e-3,
    5.550_411e-2,
    0.240_226_5,
    std::f32::consts::LN_2,
    1.0,
];

/// Beyond this, either way, 2^x is zero or infinite as a single.
pub const EXP2_LIMIT: f32 = 160.0;

/// Adding it to a small single leaves the nearest whole number in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// The series of log2((1 + s) / (1 - s)) / s in the square of s, highest power first.
pub const LOG2_SERIES: [f32; 5] = {
    const FIRST: f32 = 2.0 * std::f32::consts::LOG2_E;
    [FIRST / 9.0, FIRST / 7.0, FIRST / 5.0, FIRST / 3.0, FIRST]
};

/// Logarithms are taken of numbers from this to twice this.
pub const LOG2_FLOOR: f32 = std::f32::consts::FRAC_1_SQRT_2;

/// Two to this power makes any subnormal single normal.
pub const SUBNORMAL_BITS: u32 = 23;

/// The function of one argument, to be rounded to the instruction's type.
pub fn approximate(function: Approximation, x: f64) -> f64 {
    match function {
        Approximation::Sin => libm::sin(x),
        Approximation::Cos => libm::cos(x),
        Approximation::Ex2 => libm::exp2(x),
        Approximation::Lg2 => libm::log2(x),
        Approximation::Tanh => libm::tanh(x),
        Approximation::Rcp | Approximation::Div => 1.0 / x,
        Approximation::Sqrt => x.sqrt(),
        Approximation::Rsqrt => 1.0 / x.sqrt(),
    }
}

/// Singles use only steps that the JIT can repeat exactly in vector instructions, where it does.
#[inline]
pub fn approximate_single(function: Approximation, flush: bool, a: u64, b: u64) -> u64 {
    let format = Format::of(Ty::F32);
    let flushed = |bits| if flush { format.flush(bits) } else { bits };
    let (a, b) = (f32::from_bits(flushed(a) as u32), f32::from_bits(flushed(b) as u32));
    let result = match function {
        Approximation::Ex2 => exp2(a),
        Approximation::Lg2 => log2(a),
        Approximation::Rcp => 1.0 / a,
        Approximation::Sqrt => a.sqrt(),
        Approximation::Rsqrt => 1.0 / a.sqrt(),
        // The hardware multiplies by a reciprocal, and a subnormal reciprocal is lost.
        Approximation::Div if b.abs() > 1.0 / f32::MIN_POSITIVE => a * 0f32.copysign(b),
        // As for other quotients, one that only the coarseness of subnormals makes normal is flushed.
        Approximation::Div if flush && ((a + a) / b).abs() < 2.0 * f32::MIN_POSITIVE => a / b * 0.0,
        Approximation::Div => a / b,
        _ => approximate(function, a.into()) as f32,
    };
    if result.is_nan() { format.nan() } else { flushed(result.to_bits().into()) }
}

fn log2(x: f32) -> f32 {
    if !(x > 0.0 && x < f32::INFINITY) {
        return if x == 0.0 { f32::NEG_INFINITY } else { x.sqrt() };
    }
    let boost = if x < f32::MIN_POSITIVE { SUBNORMAL_BITS } else { 0 };
    let bits = (x * (1 << boost) as f32).to_bits() as i32;
    let exponent = (bits - LOG2_FLOOR.to_bits() as i32) >> 23;
    let near_one = f32::from_bits((bits - (exponent << 23)) as u32);
    let s = (near_one - 1.0) / (near_one + 1.0);
    let series = LOG2_SERIES[1..].iter().fold(LOG2_SERIES[0], |sum, &term| sum * (s * s) + term);
    series * s + (exponent - boost as i32) as f32
}

fn exp2(x: f32) -> f32 {
    let x = x.clamp(-EXP2_LIMIT, EXP2_LIMIT);
    let shifted = x + ROUNDER;
    let fraction = x - (shifted - ROUNDER);
    let series =
        EXP2_SERIES[1..].iter().fold(EXP2_SERIES[0], |sum, &term| sum.mul_add(fraction, term));
    // Two factors, because the whole power may be outside the range of normal numbers.
    let whole = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    let power = |exponent: i32| f32::from_bits((exponent.wrapping_add(127) << 23) as u32);
    series * power(whole >> 1) * power(whole - (whole >> 1))
}
