//! Softmax along rows. The forward pass is written for the compiler to vectorise, and adds in a
//! fixed order, so that every instruction set gives the same bits.

use egpusim_spec::routines::dnn::{Output, Softmax, Tensor};

use super::{divide, work};
use crate::exp::exp_of;
use crate::{Memory, Real, Result, Work};

const LANES: usize = 16;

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
        for (y, &x) in y.iter_mut().zip(x) {
            *y = x - greatest - log;
        }
    } else {
        let scale = R::of(1.0) / sum;
        for y in y.iter_mut() {
            *y *= scale;
        }
    }
}

pub fn forward<R: Real>(
    memory: &Memory,
    Softmax { row, is_log }: Softmax,
    x: &Tensor,
    y: &Output,
) -> Result<Work> {
    let (inputs, row) = (memory.load::<R>(x)?, row as usize);
    divide(inputs.len(), row)?;
    let mut outputs = vec![R::of(0.0); inputs.len()];
    // The closure uses these up. One that could be called twice would not get the wide vectors.
    let rows = inputs.chunks_exact(row).zip(outputs.chunks_exact_mut(row));
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            for (x, y) in rows {
                softmax(x, y, is_log);
            }
        },
    );
    memory.blend(y, outputs).map(|()| work(x, 8.0))
}

pub fn backward(
    memory: &Memory,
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
