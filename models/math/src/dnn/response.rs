//! Local response normalisation. A window of even length reaches one further ahead than behind.

use std::ops::Range;

use egpusim_spec::routines::dnn::{Output, Response, Tensor};

use super::work;
use crate::{Memory, Result, Work};

/// For each element, the others in its window, and the base of the power that divides it.
fn windows(how: Response, tensor: &Tensor, x: &[f64]) -> impl Iterator<Item = (Range<usize>, f64)> {
    let (row, len) = (tensor.shape().pop().unwrap_or(1), how.window as usize);
    (0..x.len()).map(move |index| {
        let (start, behind) = (index - index % row, len.saturating_sub(1) / 2);
        let window =
            index.saturating_sub(behind).max(start)..(index + len - behind).min(start + row);
        let squares: f64 = x[window.clone()].iter().map(|x| x * x).sum();
        (window, how.k + how.alpha * squares / len as f64)
    })
}

pub fn forward(memory: &Memory, how: Response, x: &Tensor, y: &Output) -> Result<Work> {
    let values = memory.load::<f64>(x)?;
    let damped = windows(how, x, &values).zip(&*values);
    memory.blend(y, damped.map(|((_, base), x)| x * libm::pow(base, -how.beta)).collect())?;
    Ok(work(x, 2.0 * f64::from(how.window) + 8.0))
}

pub fn backward(
    memory: &Memory,
    how: Response,
    x: &Tensor,
    dy: &Tensor,
    dx: &Output,
) -> Result<Work> {
    let [values, dy] = memory.load_alike([x, dy])?;
    let mut sums = vec![0.0; values.len()];
    let slope = -2.0 * how.alpha * how.beta / f64::from(how.window);
    for (index, (window, base)) in windows(how, x, &values).enumerate() {
        let direct = dy[index] * libm::pow(base, -how.beta);
        sums[index] += direct;
        for other in window {
            sums[other] += slope * direct * values[index] / base * values[other];
        }
    }
    memory.blend(dx, sums).map(|()| work(x, 4.0 * f64::from(how.window) + 8.0))
}
