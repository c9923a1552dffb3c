//! Convolution as matrix products: the inputs under the filter are unrolled, a tile at a time.

use std::ops::Range;

use egpusim_spec::routines::dnn::{Convolution, Epilogue, Output, Tensor};
use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::window::{Track, coordinates, tracks};
use super::{agree, divide, unit};
use crate::real::rectified;
use crate::{Gradient, Memory, Product, Real, Result, Shape, Work};

/// The size of an unrolled tile.
const TILE_ELEMENTS: usize = 1 << 19;

/// An offset that no plane has.
const PADDING: u32 = u32::MAX;

/// The sizes of one group of one image.
struct Geometry {
    tracks: [Track; 3],
    flips: bool,
    images: usize,
    groups: usize,
    /// The filter as a matrix: its outputs by its channels and taps.
    outputs: usize,
    depth: usize,
    taps: usize,
    /// The elements in a plane of `x`, and of `y`.
    plane: usize,
    stops: usize,
}

/// Some of the filter's stops, in one group of one image.
struct Tile<'a> {
    geometry: &'a Geometry,
    /// For each tap and stop, the offset in a plane of `x`.
    offsets: &'a [u32],
    stops: Range<usize>,
    /// The group's part of each tensor.
    x: Range<usize>,
    w: Range<usize>,
    y: Range<usize>,
}

impl Geometry {
    /// The tensors' counts must have been checked.
    fn of(how: &Convolution) -> Result<Self> {
        let tracks = tracks(&how.slides, &how.x, &how.y)?;
        let [x, w, y] = [&how.x, &how.w, &how.y].map(Tensor::shape);
        let sizes = how.slides.iter().map(|slide| slide.size as usize);
        agree(w.len() == x.len() && sizes.eq(w[2..].iter().copied()))?;
        agree(x[0] == y[0] && w[0] == y[1])?;
        let groups = divide(x[1], w[1])?;
        let [plane, taps, stops] = [&x, &w, &y].map(|shape| shape[2..].iter().product::<usize>());
        let (images, outputs, depth) = (x[0], divide(w[0], groups)?, w[1] * taps);
        Ok(Self { tracks, flips: how.flips, images, groups, outputs, depth, taps, plane, stops })
    }

    fn offsets(&self, stops: Range<usize>) -> Vec<u32> {
        let stops: Vec<_> =
            stops.map(|stop| coordinates(stop, self.tracks.map(|track| track.stops))).collect();
        let mut offsets = Vec::with_capacity(self.taps * stops.len());
        for tap in 0..self.taps {
            let tap = if self.flips { self.taps - 1 - tap } else { tap };
            let tap = coordinates(tap, self.tracks.map(|track| track.slide.size as usize));
            offsets.extend(stops.iter().map(|stop| {
                let offset = self.tracks.iter().enumerate().try_fold(0, |outer, (axis, track)| {
                    Some(outer * track.input + track.under(stop[axis], tap[axis])?)
                });
                offset.map_or(PADDING, |offset| offset as u32)
            }));
        }
        offsets
    }

    /// Visits every tile, with room for it to be unrolled in.
    fn for_each_tile<R: Real>(&self, memory: &Memory, mut visit: impl FnMut(&Tile, &mut [R])) {
        if memory.is_rehearsal() {
            return;
        }
        let width = (TILE_ELEMENTS / self.depth).clamp(1, self.stops);
        let mut room = vec![R::of(0.0); self.depth * width];
        let part = |index: usize, len: usize| index * len..(index + 1) * len;
        for first in (0..self.stops).step_by(width) {
            let stops = first..self.stops.min(first + width);
            let offsets = self.offsets(stops.clone());
            for index in 0..self.images * self.groups {
                let tile = Tile {
                    geometry: self,
                    offsets: &offsets,
                    stops: stops.clone(),
                    x: part(index, self.depth / self.taps * self.plane),
                    w: part(index % self.groups, self.outputs * self.depth),
                    y: part(index, self.outputs * self.stops),
                };
                visit(&tile, &mut room[..self.depth * stops.len()]);
            }
        }
    }

    fn work(&self, how: &Convolution, gradient: Option<Gradient>) -> Work {
        let unit = unit(how.x.kind, how.uses_tensor_cores);
        let mnk = [self.images * self.stops, self.outputs, self.depth].map(|size| size as f64);
        let (batches, element_bytes) = (self.groups as f64, how.x.kind.bytes() as f64);
        let product = Product { mnk, batches, element_bytes };
        let shape = Shape::Convolution { product, taps: self.taps as f64, gradient };
        Work { unit, flops: 2.0 * how.y.count() as f64 * self.depth as f64, shape }
    }
}

impl Tile<'_> {
    /// A row for each channel and tap, and a column for each stop.
    fn unroll<'r, R: Real>(&self, x: &[R], room: &'r mut [R]) -> ArrayView2<'r, R> {
        let planes = x[self.x.clone()].chunks(self.geometry.plane);
        for (plane, rows) in planes.zip(room.chunks_mut(self.offsets.len())) {
            for (value, &offset) in rows.iter_mut().zip(self.offsets) {
                *value = plane.get(offset as usize).copied().unwrap_or(R::of(0.0));
            }
        }
        view(room, self.geometry.depth)
    }

    /// Adds each unrolled value to the place that it would have come from.
    fn roll_up<R: Real>(&self, unrolled: &[R], x: &mut [R]) {
        let planes = x[self.x.clone()].chunks_mut(self.geometry.plane);
        for (plane, rows) in planes.zip(unrolled.chunks(self.offsets.len())) {
            for (&value, &offset) in rows.iter().zip(self.offsets) {
                if let Some(sum) = plane.get_mut(offset as usize) {
                    *sum += value;
                }
            }
        }
    }

    fn filter<'w, R>(&self, w: &'w [R]) -> ArrayView2<'w, R> {
        view(&w[self.w.clone()], self.geometry.outputs)
    }

    fn output<'y, R>(&self, y: &'y [R]) -> ArrayView2<'y, R> {
        view(&y[self.y.clone()], self.geometry.outputs)
            .slice_axis_move(Axis(1), self.stops.clone().into())
    }
}

pub fn forward<R: Real>(
    memory: &Memory,
    how: &Convolution,
    epilogue: Option<&Epilogue>,
) -> Result<Work> {
    let (x, w) = (memory.load::<R>(&how.x)?, memory.load::<R>(&how.w)?);
    let mut y = vec![R::of(0.0); memory.room_for(&how.y)?];
    let geometry = Geometry::of(how)?;
    geometry.for_each_tile(memory, |tile, room| {
        let y = view_mut(&mut y[tile.y.clone()], geometry.outputs);
        let y = y.slice_axis_move(Axis(1), tile.stops.clone().into());
        R::add_product(y, R::of(1.0), tile.filter(&w), tile.unroll(&x, room));
    });
    memory.mix(&mut y, how.alpha, how.beta, epilogue.map_or(&how.y, |epilogue| &epilogue.z))?;
    if let Some(Epilogue { bias, relu, .. }) = epilogue {
        for (y, &bias) in y.iter_mut().zip(&*memory.load_like::<R>(bias, &how.y)?) {
            *y = if *relu { rectified(*y + bias) } else { *y + bias };
        }
    }
    memory.store(&how.y, y).map(|()| geometry.work(how, None))
}

pub fn backward_data<R: Real>(memory: &Memory, how: &Convolution) -> Result<Work> {
    let (w, dy) = (memory.load::<R>(&how.w)?, memory.load::<R>(&how.y)?);
    gradient(memory, how, Gradient::Data, |tile, room, dx| {
        room.fill(R::of(0.0));
        let unrolled = view_mut(room, tile.geometry.depth);
        R::add_product(unrolled, R::of(1.0), tile.filter(&w).t(), tile.output(&dy));
        tile.roll_up(room, dx);
    })
}

pub fn backward_filter<R: Real>(memory: &Memory, how: &Convolution) -> Result<Work> {
    let (x, dy) = (memory.load::<R>(&how.x)?, memory.load::<R>(&how.y)?);
    gradient(memory, how, Gradient::Filter, |tile, room, dw| {
        let dw = view_mut(&mut dw[tile.w.clone()], tile.geometry.outputs);
        R::add_product(dw, R::of(1.0), tile.output(&dy), tile.unroll(&x, room).t());
    })
}

/// Sums what each tile adds to the gradient.
fn gradient<R: Real>(
    memory: &Memory,
    how: &Convolution,
    of: Gradient,
    add: impl Fn(&Tile, &mut [R], &mut [R]),
) -> Result<Work> {
    let result = if of == Gradient::Data { &how.x } else { &how.w };
    let mut sums = vec![R::of(0.0); memory.room_for(result)?];
    let geometry = Geometry::of(how)?;
    geometry.for_each_tile(memory, |tile, room| add(tile, room, &mut sums));
    memory.blend(&Output { tensor: result.clone(), alpha: how.alpha, beta: how.beta }, sums)?;
    Ok(geometry.work(how, Some(of)))
}

/// Values that lie row by row.
fn view<R>(values: &[R], rows: usize) -> ArrayView2<'_, R> {
    ArrayView2::from_shape((rows, values.len() / rows), values).expect("whole rows")
}

pub fn view_mut<R>(values: &mut [R], rows: usize) -> ArrayViewMut2<'_, R> {
    ArrayViewMut2::from_shape((rows, values.len() / rows), values).expect("whole rows")
}
