//! Fourier transforms, one dimension at a time, in double precision.

use egpusim_spec::routines::fft::{Fft, Grid, Transform};
use egpusim_spec::routines::{Pointer, Type};
use num_complex::Complex64;
use rustfft::{FftDirection, FftPlannerScalar};

use crate::memory::Rows;
use crate::{Error, Memory, Result, Work, product};

/// How many lines of an outer dimension are gathered at once, so that whole cache lines are used.
const LINES_AT_ONCE: usize = 16;
/// Results may overlap, to no use. Only up to this size, as their span then does not limit them.
const MOST_OVERLAPPING: usize = 1 << 20;

pub(crate) fn run(fft: &Fft, memory: &Memory) -> Result<Work> {
    let sizes = fft.sizes.map(|size| size as usize);
    let count = product(&sizes)?;
    if count == 0 || fft.part.is_complex() {
        return Err(Error::Malformed("a transform is empty, or its parts are complex"));
    }
    let [batch, depth, height, width] = sizes;
    let half = [batch, depth, height, width / 2 + 1];
    let (from, to, direction) = match fft.transform {
        Transform::Forward => ((sizes, 2), (sizes, 2), FftDirection::Forward),
        Transform::Inverse => ((sizes, 2), (sizes, 2), FftDirection::Inverse),
        Transform::FromReal => ((sizes, 1), (half, 2), FftDirection::Forward),
        Transform::ToReal => ((half, 2), (sizes, 1), FftDirection::Inverse),
    };
    let (input, output) = (Array::new(fft, fft.input, from)?, Array::new(fft, fft.output, to)?);
    output.check_room(memory)?;
    let mut data = input.read(memory)?;
    // The scalar planner is the one whose rounding does not depend on the host's instruction set.
    let mut planner = FftPlannerScalar::new();
    let mut transform = |data: &mut [Complex64], size: usize, stride: usize| {
        along(&*planner.plan_fft(size, direction), data, stride);
    };
    let bins = from.0[3].min(to.0[3]);
    if fft.transform != Transform::ToReal {
        transform(&mut data, width, 1);
    }
    if fft.transform == Transform::FromReal {
        data = data.chunks(width).flat_map(|line| &line[..bins]).copied().collect();
    }
    transform(&mut data, height, bins);
    transform(&mut data, depth, height * bins);
    if fft.transform == Transform::ToReal {
        data = data.chunks(bins).flat_map(|line| mirrored(line, width)).collect();
        transform(&mut data, width, 1);
    }
    output.write(memory, &data)?;
    // The usual count for a radix-2 transform. Real data need half of it.
    let flops = 5.0 * (batch * depth * height * bins) as f64 * ((count / batch) as f64).log2();
    // A block transforms up to 4,096 points in its shared memory.
    let passes = [depth, height, width].map(|len| len.next_power_of_two().ilog2().div_ceil(12));
    let shape = crate::Shape::Passes(passes.iter().sum::<u32>().max(1).into());
    Ok(Work { shape, ..Work::plain(fft.part, flops) })
}

/// Transforms each line whose elements are `stride` apart.
fn along(plan: &dyn rustfft::Fft<f64>, data: &mut [Complex64], stride: usize) {
    let size = plan.len();
    match (size, stride) {
        (1, _) => return,
        (_, 1) => return plan.process(data),
        _ => {}
    }
    let mut scratch = vec![Complex64::ZERO; plan.get_inplace_scratch_len()];
    let mut lines = Vec::new();
    for block in data.chunks_mut(size * stride) {
        for first in (0..stride).step_by(LINES_AT_ONCE) {
            let group = first..stride.min(first + LINES_AT_ONCE);
            lines.resize(group.len() * size, Complex64::ZERO);
            for (at, row) in block.chunks(stride).enumerate() {
                let places = lines[at..].iter_mut().step_by(size);
                for (place, value) in places.zip(&row[group.clone()]) {
                    *place = *value;
                }
            }
            plan.process_with_scratch(&mut lines, &mut scratch);
            for (at, row) in block.chunks_mut(stride).enumerate() {
                let values = lines[at..].iter().step_by(size);
                for (value, place) in values.zip(&mut row[group.clone()]) {
                    *place = *value;
                }
            }
        }
    }
}

/// The whole spectrum of `width` real numbers, from its first half.
fn mirrored(half: &[Complex64], width: usize) -> impl Iterator<Item = Complex64> {
    (0..width).map(move |bin| half.get(bin).copied().unwrap_or_else(|| half[width - bin].conj()))
}

/// A transform's input or output, measured in real numbers.
struct Array {
    at: Pointer,
    part: Type,
    /// The reals in one element.
    parts: usize,
    /// The reals that lie next to each other.
    run: usize,
    /// The size and stride of each dimension outside a run, from the innermost out.
    dimensions: Vec<(usize, usize)>,
    span: usize,
}

impl Array {
    fn new(fft: &Fft, grid: Grid, (sizes, parts): ([usize; 4], usize)) -> Result<Self> {
        let (mut run, mut span, mut dimensions) = (parts, parts, Vec::new());
        for (size, stride) in
            sizes.into_iter().zip(grid.strides).rev().filter(|&(size, _)| size > 1)
        {
            let stride = product(&[stride as usize, parts])?;
            span = span.saturating_add(product(&[size - 1, stride])?);
            if dimensions.is_empty() && stride == run {
                run = product(&[run, size])?
            } else {
                dimensions.push((size, stride))
            }
        }
        Ok(Self { at: grid.at, part: fft.part, parts, run, dimensions, span })
    }

    fn len(&self) -> usize {
        self.dimensions.iter().fold(self.run, |len, &(size, _)| len.saturating_mul(size))
    }

    fn check_room(&self, memory: &Memory) -> Result {
        if self.len() > self.span.max(MOST_OVERLAPPING) {
            return Err(Error::Malformed("a transform's results overlap"));
        }
        memory.check_room::<u8>(self.at, product(&[self.span, self.part.bytes()])?)
    }

    fn read(&self, memory: &Memory) -> Result<Vec<Complex64>> {
        let reals = memory.reals::<f64>(self.part, self.at, self.span)?;
        let element = |parts: &[f64]| Complex64::new(parts[0], *parts.get(1).unwrap_or(&0.0));
        let mut data = Vec::with_capacity(self.len() / self.parts);
        for start in starts(&self.dimensions) {
            data.extend(reals[start..][..self.run].chunks(self.parts).map(element));
        }
        Ok(data)
    }

    fn write(&self, memory: &Memory, data: &[Complex64]) -> Result {
        let (&(count, pitch), outer) =
            self.dimensions.split_first().unwrap_or((&(1, self.run), &[]));
        for (start, plane) in starts(outer).zip(data.chunks(count * self.run / self.parts)) {
            let reals = match self.parts {
                1 => plane.iter().map(|value| value.re).collect(),
                _ => plane.iter().flat_map(|value| [value.re, value.im]).collect(),
            };
            let rows = Rows { at: self.at.element(self.part, start as i64), len: self.run, pitch };
            memory.write_reals::<f64>(self.part, rows, reals)?;
        }
        Ok(())
    }
}

/// The offset of each point of a grid, with the first dimension varying fastest.
fn starts(dimensions: &[(usize, usize)]) -> impl Iterator<Item = usize> {
    let count = dimensions.iter().map(|&(size, _)| size).product();
    (0..count).map(|index| {
        let place = |(offset, rest), &(size, stride)| (offset + rest % size * stride, rest / size);
        dimensions.iter().fold((0, index), place).0
    })
}
