//! Copying, combining and reducing tensors.

use egpusim_spec::routines::Pointer;
use egpusim_spec::routines::dnn::{Nans, Operation, Output, Reduction, Tensor};

use super::{divide, work};
use crate::{Memory, Result, Work};

/// Where the greatest value first occurs.
pub fn place_of_greatest(values: impl Iterator<Item = f64>, nans: Nans) -> usize {
    let mut best = (0, f64::NAN);
    for (place, value) in values.enumerate() {
        if value.is_nan() && nans == Nans::Propagate {
            return place;
        }
        if value > best.1 || best.1.is_nan() {
            best = (place, value);
        }
    }
    best.0
}

pub fn copy(memory: &Memory, from: &Tensor, to: &Output) -> Result<Work> {
    let values = memory.load_like::<f64>(from, &to.tensor)?;
    memory.blend(to, values.into_owned()).map(|()| work(&to.tensor, 2.0))
}

pub fn set(memory: &Memory, value: f64, to: &Tensor) -> Result<Work> {
    memory.store(to, vec![value; memory.room_for(to)?]).map(|()| work(to, 0.0))
}

pub fn operate(
    memory: &Memory,
    operation: Operation,
    nans: Nans,
    [(a_factor, a), (b_factor, b)]: &[(f64, Tensor); 2],
    to: &Output,
) -> Result<Work> {
    let (a, b) = (memory.load_like::<f64>(a, &to.tensor)?, memory.load_like::<f64>(b, &to.tensor)?);
    let pairs = a.iter().zip(&*b).map(|(a, b)| (a * a_factor, b * b_factor));
    let values = pairs.map(|(a, b)| match operation {
        Operation::Add => a + b,
        Operation::Multiply => a * b,
        Operation::SquareRoot => a.sqrt(),
        Operation::Not => 1.0 - a,
        _ if nans == Nans::Propagate && (a.is_nan() || b.is_nan()) => f64::NAN,
        Operation::Min => a.min(b),
        Operation::Max => a.max(b),
    });
    memory.blend(to, values.collect()).map(|()| work(&to.tensor, 4.0))
}

pub fn reduce(
    memory: &Memory,
    how: Reduction,
    nans: Nans,
    from: &Tensor,
    to: &Output,
    indices: Option<Pointer>,
) -> Result<Work> {
    let values = memory.load::<f64>(from)?;
    let rows = values.chunks(divide(values.len(), to.tensor.count())?);
    let (results, places): (Vec<_>, Vec<_>) = rows.map(|row| reduced(how, nans, row)).unzip();
    if let (Some(at), Some(places)) = (indices, places.into_iter().collect()) {
        memory.write::<u32>(at, places)?;
    }
    memory.blend(to, results).map(|()| work(from, 2.0))
}

/// A row's result, and where it came from if it is an extreme.
fn reduced(how: Reduction, nans: Nans, row: &[f64]) -> (f64, Option<u32>) {
    let values = row.iter().copied();
    let extreme = |rank: fn(f64) -> f64, result: fn(f64) -> f64| {
        let place = place_of_greatest(values.clone().map(rank), nans);
        (result(row[place]), Some(place as u32))
    };
    let total = match how {
        Reduction::Min => return extreme(|x| -x, |x| x),
        Reduction::Max => return extreme(|x| x, |x| x),
        Reduction::MaxMagnitude => return extreme(f64::abs, f64::abs),
        Reduction::Sum => values.sum(),
        Reduction::Mean => values.sum::<f64>() / row.len() as f64,
        Reduction::Norm1 => values.map(f64::abs).sum(),
        Reduction::Norm2 => values.map(|x| x * x).sum::<f64>().sqrt(),
        Reduction::Product => values.product(),
        Reduction::ProductOfNonzeros => values.filter(|&x| x != 0.0).product(),
    };
    (total, None)
}
