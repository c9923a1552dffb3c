//! Softmax along rows. The forward pass is written for the compiler to vectorise, and adds in a
//! fixed order, so that every instruction set gives the same bits.

use std::f32::consts::LOG2_E;

use egpusim_spec::routines::Type;
use egpusim_spec::routines::dnn::{Output, Softmax, Tensor};
use faer::traits::SimdArch;

use super::{divide, work};
use crate::{Memory, Real, Result, Work};

const LANES: usize = 16;

/// `e^x` for `x <= 0`, within two units in the last place. Subnormal results are zero.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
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

#[inline(always)]
fn exp_of<R: Real>(x: R) -> R {
    R::of(if R::TYPE == Type::F32 { exp(x.wide() as f32).into() } else { libm::exp(x.wide()) })
}

#[inline(always)]
fn fold<R: Real>(row: &[R], start: R, combine: impl Fn(R, R) -> R) -> R {
    let (chunks, tail) = row.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in chunks {
        for (lane, &value) in lanes.iter_mut().zip(chunk) {
            *lane = combine(*lane, value);
        }
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    tail.iter().fold(lanes[0], |total, &value| combine(total, value))
}

#[inline(always)]
fn softmax<R: Real>(x: &[R], y: &mut [R], is_log: bool) {
    let greatest = fold(x, R::neg_infinity(), |a, b| if b > a { b } else { a });
    for (y, &x) in y.iter_mut().zip(x) {
        *y = exp_of(x - greatest);
    }
    let sum = fold(y, R::of(0.0), |a, b| a + b);
    if is_log {
        let log = R::of(libm::log(sum.wide()));
        y.iter_mut().zip(x).for_each(|(y, &x)| *y = x - greatest - log);
    } else {
        let scale = R::of(1.0) / sum;
        y.iter_mut().for_each(|y| *y *= scale);
    }
}

pub(super) fn forward<R: Real>(
    memory: &Memory<'_>,
    Softmax { row, is_log }: Softmax,
    x: &Tensor,
    y: &Output,
) -> Result<Work> {
    let (inputs, row) = (memory.load::<R>(x)?, row as usize);
    divide(inputs.len(), row)?;
    let mut outputs = vec![R::of(0.0); inputs.len()];
    // The closure uses these up. One that could be called twice would not get the wide vectors.
    let rows = inputs.chunks_exact(row).zip(outputs.chunks_exact_mut(row));
    R::Arch::default().dispatch(
        #[inline(always)]
        || {
            for (x, y) in rows {
                softmax(x, y, is_log);
            }
        },
    );
    memory.blend(y, outputs).map(|()| work(x, 8.0))
}

pub(super) fn backward(
    memory: &Memory<'_>,
    Softmax { row, is_log }: Softmax,
    y: &Tensor,
    dy: &Tensor,
    dx: &Output,
) -> Result<Work> {
    let ([y, dy], row) = (memory.load_alike([y, dy])?, row as usize);
    divide(y.len(), row)?;
    let mut gradients = Vec::with_capacity(y.len());
    for (y, dy) in y.chunks(row).zip(dy.chunks(row)) {
        let pairs = y.iter().zip(dy);
        if is_log {
            let sum: f64 = dy.iter().sum();
            gradients.extend(pairs.map(|(&y, dy)| dy - libm::exp(y) * sum));
        } else {
            let dot: f64 = pairs.clone().map(|(y, dy)| y * dy).sum();
            gradients.extend(pairs.map(|(y, dy)| y * (dy - dot)));
        }
    }
    memory.blend(dx, gradients).map(|()| work(&dx.tensor, 4.0))
}
