//! Convolution descriptors: how a filter sweeps its input.

use egpusim_cuda::require;
use egpusim_ffi::{In, Out, entry};
use egpusim_spec::routines::dnn::Slide;

use super::descriptor::{Descriptor, MOST_DIMENSIONS, lifetime, list, tell, tell_lists};
use super::filter::Filter;
use super::status::{Result, choice};
use super::tensor::{Element, Layout};

/// A `cudnnConvolutionMode_t`. The other is cross-correlation.
pub(super) const FLIPPING: i32 = 0;

/// The last `cudnnMathType_t`, and the only one that forbids tensor cores.
pub(super) const FMA_MATH: i32 = 3;

#[derive(Clone)]
pub(super) struct Sweep {
    /// The pads, the strides and the dilations.
    lists: [Vec<i32>; 3],
    pub mode: i32,
    pub compute: Element,
    pub groups: i32,
    pub math: i32,
}

impl Default for Sweep {
    fn default() -> Self {
        Self { lists: Default::default(), mode: 0, compute: Element::Float, groups: 1, math: 0 }
    }
}

impl Sweep {
    /// How a filter of these lengths moves.
    pub fn slides(&self, filter: &[i32]) -> Result<Vec<Slide>> {
        let [pads, strides, dilations] = &self.lists;
        require(filter.len() == pads.len() + 2)?;
        let slide = |axis: usize| Slide {
            size: filter[axis + 2] as u32,
            pad: pads[axis],
            stride: strides[axis] as u32,
            dilation: dilations[axis] as u32,
        };
        Ok((0..pads.len()).map(slide).collect())
    }

    /// The lengths of the output.
    pub fn output(&self, x: &[i32], filter: &[i32]) -> Result<Vec<i32>> {
        let lens = swept(x, &self.slides(filter)?)?;
        require(filter[1].checked_mul(self.groups) == Some(x[1]))?;
        Ok([&[x[0], filter[0]], &lens[2..]].concat())
    }
}

/// The lengths that are left of `x` when a window has slid over it.
pub(super) fn swept(x: &[i32], slides: &[Slide]) -> Result<Vec<i32>> {
    require(x.len() == slides.len() + 2)?;
    let stops = x[2..].iter().zip(slides).map(|(&len, slide)| {
        let reach = i64::from(slide.size - 1) * i64::from(slide.dilation) + 1;
        let room = i64::from(len) + 2 * i64::from(slide.pad) - reach;
        choice(i32::try_from(room / i64::from(slide.stride) + 1).ok().filter(|_| room >= 0))
    });
    x[..2].iter().copied().map(Ok).chain(stops).collect()
}

lifetime!(Sweep, cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);

fn set(sweep: &Descriptor<Sweep>, lists: [Vec<i32>; 3], [mode, compute]: [i32; 2]) -> Result {
    let is_large_enough = |(list, least): (&Vec<i32>, i32)| list.iter().all(|&it| it >= least);
    require(lists.iter().zip([0, 1, 1]).all(is_large_enough) && matches!(mode, 0 | 1))?;
    sweep.set(Sweep { lists, mode, compute: Element::of(compute)?, ..sweep.get() })
}

#[entry(cudnnSetConvolution2dDescriptor)]
fn set_2d(sweep: &Descriptor<Sweep>, lists: [[i32; 2]; 3], choices: [i32; 2]) -> Result {
    set(sweep, lists.map(Vec::from), choices)
}

#[entry(cudnnSetConvolutionNdDescriptor)]
fn set_nd(sweep: &Descriptor<Sweep>, len: i32, lists: [In<i32>; 3], choices: [i32; 2]) -> Result {
    let [pads, strides, dilations] = lists.map(|it| list(it, len, 0, MOST_DIMENSIONS - 2));
    set(sweep, [pads?, strides?, dilations?], choices)
}

#[entry(cudnnGetConvolution2dDescriptor)]
fn get_2d(sweep: &Descriptor<Sweep>, places: [[Out<i32>; 2]; 3], choices: [Out<i32>; 2]) -> Result {
    let Sweep { lists, mode, compute, .. } = sweep.get();
    tell(&choices, [mode, compute as i32])?;
    places.iter().zip(lists).try_for_each(|(places, list)| tell(places, list))
}

#[entry(cudnnGetConvolutionNdDescriptor)]
fn get_nd(sweep: &Descriptor<Sweep>, room: i32, places: [Out<i32>; 6]) -> Result {
    let [len, pads, strides, dilations, mode, compute] = places;
    let Sweep { lists, mode: kept_mode, compute: kept_compute, .. } = sweep.get();
    tell(&[len, mode, compute], [lists[0].len() as i32, kept_mode, kept_compute as i32])?;
    tell_lists(room, &[(pads, &lists[0]), (strides, &lists[1]), (dilations, &lists[2])])
}

#[entry(cudnnSetConvolutionGroupCount)]
fn set_groups(sweep: &Descriptor<Sweep>, groups: i32) -> Result {
    require(groups > 0)?;
    sweep.set(Sweep { groups, ..sweep.get() })
}

#[entry(cudnnGetConvolutionGroupCount)]
fn get_groups(sweep: &Descriptor<Sweep>, groups: Out<i32>) -> Result {
    Ok(groups.set(sweep.get().groups)?)
}

#[entry(cudnnSetConvolutionMathType)]
fn set_math(sweep: &Descriptor<Sweep>, math: i32) -> Result {
    require((0..=FMA_MATH).contains(&math))?;
    sweep.set(Sweep { math, ..sweep.get() })
}

#[entry(cudnnGetConvolutionMathType)]
fn get_math(sweep: &Descriptor<Sweep>, math: Out<i32>) -> Result {
    Ok(math.set(sweep.get().math)?)
}

#[entry(cudnnGetConvolution2dForwardOutputDim)]
fn output_2d(
    sweep: &Descriptor<Sweep>,
    x: &Descriptor<Layout>,
    w: &Descriptor<Filter>,
    nchw: [Out<i32>; 4],
) -> Result {
    let lens = sweep.get().output(&x.get().if_set()?.lens, &w.get().layout.lens)?;
    require(lens.len() == 4)?;
    tell(&nchw, lens)
}

#[entry(cudnnGetConvolutionNdForwardOutputDim)]
fn output_nd(
    sweep: &Descriptor<Sweep>,
    x: &Descriptor<Layout>,
    w: &Descriptor<Filter>,
    (rank, to): (i32, Out<i32>),
) -> Result {
    let lens = sweep.get().output(&x.get().if_set()?.lens, &w.get().layout.lens)?;
    require(lens.len() as i32 == rank)?;
    Ok(to.set_all(lens)?)
}
