//! Batch normalisation: each row is brought to a mean of zero and a variance of one.

use std::borrow::Cow;

use egpusim_spec::routines::Pointer;
use egpusim_spec::routines::dnn::{Batch, Gate, Output, Tensor};

use super::{agree, divide, work};
use crate::{Memory, Result, Shape, Work};

/// The input, and each row's statistics.
pub struct Rows<'a> {
    memory: &'a Memory<'a>,
    batch: &'a Batch,
    x: Cow<'a, [f64]>,
    scale: Cow<'a, [f64]>,
    len: usize,
    mean: Vec<f64>,
    /// Empty unless it was measured.
    variance: Vec<f64>,
    /// One over the deviation.
    inverse: Vec<f64>,
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let len = values.len() as f64;
    values.sum::<f64>() / len
}

pub fn infer(
    memory: &Memory,
    batch: &Batch,
    [bias, mean, variance]: [Pointer; 3],
    y: &Output,
) -> Result<Work> {
    let mut rows = Rows::read(memory, batch)?;
    rows.mean = rows.parameter(mean)?;
    rows.set_variance(rows.parameter(variance)?);
    rows.forward(bias, None, false, y)
}

impl<'a> Rows<'a> {
    fn read(memory: &'a Memory<'a>, batch: &'a Batch) -> Result<Self> {
        let (x, scale) = (memory.load(&batch.x)?, memory.load(&batch.scale)?);
        let len = divide(x.len(), scale.len())?;
        Ok(Self { memory, batch, x, scale, len, mean: vec![], variance: vec![], inverse: vec![] })
    }

    pub fn measure(memory: &'a Memory<'a>, batch: &'a Batch) -> Result<Self> {
        let mut rows = Self::read(memory, batch)?;
        rows.mean = rows.x.chunks(rows.len).map(|row| mean(row.iter().copied())).collect();
        let spread =
            |(row, centre): (&[f64], &f64)| mean(row.iter().map(|x| (x - centre) * (x - centre)));
        rows.set_variance(rows.x.chunks(rows.len).zip(&rows.mean).map(spread).collect());
        Ok(rows)
    }

    /// Takes the statistics that the forward pass saved, if it did.
    pub fn recall(
        memory: &'a Memory<'a>,
        batch: &'a Batch,
        saved: Option<[Pointer; 2]>,
    ) -> Result<Self> {
        let Some([mean, inverse]) = saved else { return Self::measure(memory, batch) };
        let rows = Self::read(memory, batch)?;
        Ok(Self { mean: rows.parameter(mean)?, inverse: rows.parameter(inverse)?, ..rows })
    }

    fn set_variance(&mut self, variance: Vec<f64>) {
        self.inverse = variance.iter().map(|it| 1.0 / (it + self.batch.epsilon).sqrt()).collect();
        self.variance = variance;
    }

    fn like_scale(&self, at: Pointer) -> Tensor {
        Tensor { at, ..self.batch.scale.clone() }
    }

    fn parameter(&self, at: Pointer) -> Result<Vec<f64>> {
        self.memory.load(&self.like_scale(at)).map(Cow::into_owned)
    }

    fn normalised(&self, row: usize) -> impl Iterator<Item = f64> {
        let (mean, inverse) = (self.mean[row], self.inverse[row]);
        self.x[row * self.len..][..self.len].iter().map(move |x| (x - mean) * inverse)
    }

    fn shifted(&self, bias: Pointer) -> Result<Vec<f64>> {
        let mut y = Vec::with_capacity(self.x.len());
        for (row, bias) in self.parameter(bias)?.into_iter().enumerate() {
            y.extend(self.normalised(row).map(|x| self.scale[row] * x + bias));
        }
        Ok(y)
    }

    /// Updates the running statistics, whose variance is the unbiased one, and saves this batch's.
    pub fn keep(
        &self,
        running: [Option<Pointer>; 2],
        weight: f64,
        saved: Option<[Pointer; 2]>,
    ) -> Result {
        let unbias = self.len as f64 / (self.len as f64 - 1.0);
        let news = [(&self.mean, weight), (&self.variance, weight * unbias)];
        for (at, (values, alpha)) in running.into_iter().zip(news) {
            let Some(tensor) = at.map(|at| self.like_scale(at)) else { continue };
            self.memory.blend(&Output { tensor, alpha, beta: 1.0 - weight }, values.clone())?;
        }
        let mut saved = saved.into_iter().flatten().zip([&self.mean, &self.inverse]);
        saved.try_for_each(|(at, values)| self.memory.store(&self.like_scale(at), values.clone()))
    }

    pub fn forward(
        &self,
        bias: Pointer,
        z: Option<&Tensor>,
        relu: bool,
        y: &Output,
    ) -> Result<Work> {
        let mut values = self.shifted(bias)?;
        if let Some(z) = z {
            self.memory.mix(&mut values, 1.0, 1.0, z)?;
        }
        if relu {
            for value in values.iter_mut() {
                *value = value.max(0.0);
            }
        }
        self.memory.blend(y, values).map(|()| self.work(8.0))
    }

    /// The gradient as it was before the ReLU.
    pub fn let_through(&self, gate: &Gate, dy: &Tensor) -> Result<Vec<f64>> {
        let dy = self.memory.load::<f64>(dy)?;
        let y = match gate {
            Gate::Open => return Ok(dy.into_owned()),
            Gate::Bias(bias) => Cow::Owned(self.shifted(*bias)?),
            Gate::Output { y, .. } => self.memory.load(y)?,
        };
        let passed = dy.iter().zip(&*y).map(|(&dy, &y)| if y > 0.0 { dy } else { 0.0 });
        let passed: Vec<f64> = passed.collect();
        if let Gate::Output { dz, .. } = gate {
            self.memory.store(dz, passed.clone())?;
        }
        Ok(passed)
    }

    pub fn backward(
        &self,
        dy: &[f64],
        dx: &Output,
        dscale: &Output,
        dbias: Pointer,
    ) -> Result<Work> {
        agree(dy.len() == self.x.len())?;
        let (mut inputs, mut scales, mut biases) = (Vec::with_capacity(dy.len()), vec![], vec![]);
        for (row, dy) in dy.chunks(self.len).enumerate() {
            let bias: f64 = dy.iter().sum();
            let scale: f64 = self.normalised(row).zip(dy).map(|(x, dy)| x * dy).sum();
            let (gain, len) = (self.scale[row] * self.inverse[row], self.len as f64);
            let pairs = self.normalised(row).zip(dy);
            inputs.extend(pairs.map(|(x, dy)| gain * (dy - (bias + x * scale) / len)));
            scales.push(scale);
            biases.push(bias);
        }
        self.memory.blend(dx, inputs)?;
        self.memory.blend(dscale, scales)?;
        self.memory.blend(&Output { tensor: self.like_scale(dbias), ..*dscale }, biases)?;
        Ok(self.work(12.0))
    }

    fn work(&self, flops: f64) -> Work {
        Work { shape: Shape::Channels(self.mean.len() as f64), ..work(&self.batch.x, flops) }
    }
}
