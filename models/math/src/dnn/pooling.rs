//! Pooling. A maximum's gradient goes to the first of equal inputs.

use egpusim_spec::routines::dnn::{Output, Pool, Pooling, Tensor};

use super::arithmetic::place_of_greatest;
use super::window::{Track, coordinates, tracks};
use super::{agree, work};
use crate::{Memory, Result, Work};

/// The window at one of its stops.
struct Window<'a> {
    how: &'a Pooling,
    /// The index of its output.
    output: usize,
    /// The indices of the inputs under it.
    inputs: &'a [usize],
    /// What a mean divides by.
    size: f64,
}

impl Window<'_> {
    fn winner(&self, x: &[f64]) -> Option<usize> {
        let place = place_of_greatest(self.inputs.iter().map(|&index| x[index]), self.how.nans);
        self.inputs.get(place).copied()
    }
}

/// The tensors' counts must have been checked.
fn slide(how: &Pooling, x: &Tensor, y: &Tensor, mut visit: impl FnMut(&Window)) -> Result<Work> {
    let tracks = tracks(&how.slides, x, y)?;
    agree(x.shape()[..2] == y.shape()[..2])?;
    let ([depth, height, width], stops) = (tracks.map(|it| it.input), tracks.map(|it| it.stops));
    let outputs: usize = stops.iter().product();
    let (mut inputs, mut visited) = (Vec::new(), 0.0);
    for output in 0..y.count() {
        let stop = coordinates(output % outputs, stops);
        let [layers, rows, columns] = [0, 1, 2].map(|axis| tracks[axis].covered(stop[axis]));
        inputs.clear();
        for layer in layers.map(|layer| output / outputs * depth + layer) {
            for start in rows.clone().map(|row| (layer * height + row) * width) {
                inputs.extend(start + columns.start..start + columns.end);
            }
        }
        let padded = |(track, stop): (&Track, usize)| track.covered_with_padding(stop);
        let size = match how.pool {
            Pool::MeanWithPadding => tracks.iter().zip(stop).map(padded).product(),
            _ => inputs.len() as f64,
        };
        visited += inputs.len() as f64;
        visit(&Window { how, output, inputs: &inputs, size });
    }
    Ok(Work { flops: visited, ..work(x, 0.0) })
}

pub fn forward(memory: &Memory, how: &Pooling, x: &Tensor, y: &Output) -> Result<Work> {
    let values = memory.load::<f64>(x)?;
    let mut pooled = Vec::with_capacity(memory.room_for(&y.tensor)?);
    let work = slide(how, x, &y.tensor, |window| {
        pooled.push(match how.pool {
            Pool::Max | Pool::DeterministicMax => {
                window.winner(&values).map_or(f64::NEG_INFINITY, |index| values[index])
            }
            _ => window.inputs.iter().map(|&index| values[index]).sum::<f64>() / window.size,
        });
    })?;
    memory.blend(y, pooled).map(|()| work)
}

pub fn backward(
    memory: &Memory,
    how: &Pooling,
    x: Option<&Tensor>,
    dy: &Tensor,
    dx: &Output,
) -> Result<Work> {
    let x = x.map(|x| memory.load_like::<f64>(x, &dx.tensor)).transpose()?;
    let gradients = memory.load::<f64>(dy)?;
    let mut sums = vec![0.0; memory.room_for(&dx.tensor)?];
    let work = slide(how, &dx.tensor, dy, |window| {
        let gradient = gradients[window.output];
        match &x {
            Some(x) => window.winner(x).into_iter().for_each(|index| sums[index] += gradient),
            None => window.inputs.iter().for_each(|&index| sums[index] += gradient / window.size),
        }
    })?;
    memory.blend(dx, sums).map(|()| work)
}
