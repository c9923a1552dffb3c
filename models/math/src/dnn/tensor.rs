//! Strided tensors, read into and written from plain arrays in the order of their axes.

use std::borrow::Cow;
use std::cmp::Reverse;

use egpusim_spec::routines::dnn::{Axis, Output, Tensor};

use super::agree;
use crate::memory::Rows;
use crate::{Error, Memory, Real, Result};

const MOST_AXES: usize = 8;

/// A length and a stride.
type Run = (usize, usize);

/// How many elements a tensor has. They are no more than its span, so memory vouches for them.
fn checked_count(tensor: &Tensor) -> Result<usize> {
    let most = tensor.span().min(Tensor::MOST_ELEMENTS);
    let is_sound = tensor.axes.len() <= MOST_AXES && (1..=most).contains(&tensor.count());
    if is_sound && !tensor.kind.is_complex() {
        Ok(tensor.count())
    } else {
        Err(Error::Malformed("a tensor is empty, complex, too large or overlaps itself"))
    }
}

/// The same walk in the fewest runs, of which there is at least one.
fn merged(runs: impl IntoIterator<Item = Run>) -> Vec<Run> {
    let mut merged: Vec<Run> = Vec::new();
    for (len, stride) in runs.into_iter().filter(|run| run.0 > 1) {
        match merged.last_mut() {
            Some(outer) if outer.1 == len * stride => *outer = (outer.0 * len, stride),
            _ => merged.push((len, stride)),
        }
    }
    if merged.is_empty() { vec![(1, 1)] } else { merged }
}

fn run_of(axis: &Axis) -> Run {
    (axis.len as usize, axis.stride as usize)
}

/// The offset of each element.
fn offsets(runs: &[Run]) -> Vec<usize> {
    runs.iter().fold(vec![0], |starts, &(len, stride)| {
        starts.iter().flat_map(|start| (0..len).map(move |index| start + index * stride)).collect()
    })
}

/// The elements that a walk meets.
fn gather<R: Real>(source: Cow<'_, [R]>, runs: impl IntoIterator<Item = Run>) -> Cow<'_, [R]> {
    let mut runs = merged(runs);
    if runs == [(source.len(), 1)] {
        return source;
    }
    let (len, stride) = runs.pop().unwrap_or_default();
    let starts = offsets(&runs);
    let mut values = Vec::with_capacity(starts.len() * len);
    for start in starts {
        values.extend((0..len).map(|index| source[start + index * stride]));
    }
    Cow::Owned(values)
}

/// The strides of a tensor's elements once they have been read.
fn packed(tensor: &Tensor) -> Vec<Run> {
    let shape = tensor.shape();
    (0..shape.len()).map(|axis| (shape[axis], shape[axis + 1..].iter().product())).collect()
}

impl<'a> Memory<'a> {
    pub(super) fn load<R: Real>(&self, tensor: &Tensor) -> Result<Cow<'a, [R]>> {
        checked_count(tensor)?;
        let source = self.reals(tensor.kind, tensor.at, tensor.span())?;
        Ok(gather(source, tensor.axes.iter().map(run_of)))
    }

    /// Reads tensors that have as many elements as each other.
    pub(super) fn load_alike<const N: usize>(
        &self,
        tensors: [&Tensor; N],
    ) -> Result<[Cow<'a, [f64]>; N]> {
        let mut loaded = [(); N].map(|()| Cow::default());
        for (values, tensor) in loaded.iter_mut().zip(tensors) {
            agree(tensor.count() == tensors[0].count())?;
            *values = self.load(tensor)?;
        }
        Ok(loaded)
    }

    /// Reads a tensor, repeated along its axes of length one until it has the shape of `result`.
    pub(super) fn load_like<R: Real>(
        &self,
        tensor: &Tensor,
        result: &Tensor,
    ) -> Result<Cow<'a, [R]>> {
        self.room_for(result)?;
        let values = self.load(tensor)?;
        agree(tensor.axes.len() == result.axes.len())?;
        let runs = packed(tensor).into_iter().zip(result.shape()).map(|(run, wanted)| match run {
            (1, _) => Ok((wanted, 0)),
            _ => agree(run.0 == wanted).map(|()| run),
        });
        Ok(gather(values, runs.collect::<Result<Vec<_>>>()?))
    }

    /// How many elements a result has, if they can all be written.
    pub(super) fn room_for(&self, result: &Tensor) -> Result<usize> {
        let count = checked_count(result)?;
        self.check_room::<u8>(result.at, result.span().saturating_mul(result.kind.bytes()))?;
        Ok(count)
    }

    /// Writes a tensor, and leaves its gaps alone.
    pub(super) fn store<R: Real>(&self, tensor: &Tensor, values: Vec<R>) -> Result {
        agree(self.room_for(tensor)? == values.len())?;
        let mut axes: Vec<_> = tensor.axes.iter().map(run_of).zip(packed(tensor)).collect();
        axes.sort_by_key(|&((_, stride), _)| Reverse(stride));
        let values = gather(Cow::Owned(values), axes.iter().map(|axis| axis.1)).into_owned();
        let mut runs = merged(axes.iter().map(|axis| axis.0));
        let (len, _) = runs.pop_if(|run| run.1 == 1).unwrap_or((1, 1));
        let (rows, pitch) = runs.pop().unwrap_or((1, len));
        let write = |offset: usize, values| {
            let at = tensor.at.element(tensor.kind, offset as i64);
            self.write_reals(tensor.kind, Rows { at, len, pitch }, values)
        };
        if runs.is_empty() {
            return write(0, values);
        }
        let mut planes = offsets(&runs).into_iter().zip(values.chunks(rows * len));
        planes.try_for_each(|(offset, plane)| write(offset, plane.to_vec()))
    }

    /// Blends a result with what is there.
    pub(super) fn blend<R: Real>(&self, output: &Output, mut values: Vec<R>) -> Result {
        self.mix(&mut values, output.alpha, output.beta, &output.tensor)?;
        self.store(&output.tensor, values)
    }

    /// `values = alpha values + beta other`.
    pub(super) fn mix<R: Real>(
        &self,
        values: &mut [R],
        alpha: f64,
        beta: f64,
        other: &Tensor,
    ) -> Result {
        let [a, b] = [alpha, beta].map(R::of);
        if beta != 0.0 {
            let other = self.load::<R>(other)?;
            agree(other.len() == values.len())?;
            for (new, &old) in values.iter_mut().zip(&*other) {
                *new = a * *new + b * old;
            }
        } else if alpha != 1.0 {
            for value in values.iter_mut() {
                *value = a * *value;
            }
        }
        Ok(())
    }
}
