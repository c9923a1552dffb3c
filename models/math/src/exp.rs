//! An exponential that the compiler can vectorise, and that gives the same bits on every CPU.

use std::f32::consts::LOG2_E;

use egpusim_spec::routines::Type;

use crate::Real;

/// `e^x` for `x <= 0`, within two units in the last place. Subnormal results are zero.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    /// Adding this rounds to a whole number, which is then in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    /// The first part is short enough for its multiples to be exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let rounded = x * LOG2_E + ROUNDER;
    let power = rounded - ROUNDER;
    let rest = x - power * LN_2[0] - power * LN_2[1];
    let mut series = 1.0 / 5040.0;
    for term in TAYLOR {
        series = series * rest + term;
    }
    let two_to_power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { series * two_to_power }
}

/// The same in either precision.
#[inline(always)]
pub(crate) fn exp_of<R: Real>(x: R) -> R {
    R::of(if R::TYPE == Type::F32 { exp(x.wide() as f32).into() } else { libm::exp(x.wide()) })
}
