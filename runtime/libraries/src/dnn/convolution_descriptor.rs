//! Convolution descriptors: how a filter sweeps its input.

use egpusim_cuda::require;
use egpusim_ffi::{Handle, In, Out, Process, entry};
use egpusim_spec::routines::dnn::Slide;

use super::descriptor::{self, MOST_DIMENSIONS, lifetime, list, tell, tell_lists};
use super::filter::Filter;
use super::status::{Result, choice};
use super::tensor::{Element, Layout};

/// A `cudnnConvolutionMode_t`. The other is cross-correlation.
pub(super) const FLIPPING: i32 = 0;

/// The last `cudnnMathType_t`, and the only one that forbids tensor cores.
pub(super) const FMA_MATH: i32 = 3;

#[derive(Clone)]
pub(super) struct ConvolutionDescriptor {
    /// The pads, the strides and the dilations.
    lists: [Vec<i32>; 3],
    pub mode: i32,
    pub compute: Element,
    pub groups: i32,
    pub math: i32,
}

impl Default for ConvolutionDescriptor {
    fn default() -> Self {
        Self { lists: Default::default(), mode: 0, compute: Element::Float, groups: 1, math: 0 }
    }
}

impl ConvolutionDescriptor {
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

fn set(process: &Process, handle: Handle, lists: [Vec<i32>; 3], mode: i32, compute: i32) -> Result {
    let is_large_enough = |(list, least): (&Vec<i32>, i32)| list.iter().all(|&it| it >= least);
    require(lists.iter().zip([0, 1, 1]).all(is_large_enough) && matches!(mode, 0 | 1))?;
    let compute = Element::of(compute)?;
    descriptor::change(process, handle, |old: &mut ConvolutionDescriptor| {
        *old = ConvolutionDescriptor { lists, mode, compute, ..*old }
    })
}

fn output_lens(process: &Process, convolution: Handle, x: Handle, w: Handle) -> Result<Vec<i32>> {
    let (convolution, w): (ConvolutionDescriptor, Filter) =
        (descriptor::get(process, convolution)?, descriptor::get(process, w)?);
    convolution.output(&Layout::of(process, x)?.lens, &w.layout.lens)
}

lifetime!(
    ConvolutionDescriptor,
    cudnnCreateConvolutionDescriptor,
    cudnnDestroyConvolutionDescriptor
);

#[entry(cudnnSetConvolution2dDescriptor)]
async fn set_2d(
    process: &Process,
    convolution: Handle,
    pad_h: i32,
    pad_w: i32,
    stride_h: i32,
    stride_w: i32,
    dilation_h: i32,
    dilation_w: i32,
    mode: i32,
    compute: i32,
) -> Result {
    let lists = [[pad_h, pad_w], [stride_h, stride_w], [dilation_h, dilation_w]].map(Vec::from);
    set(process, convolution, lists, mode, compute)
}

#[entry(cudnnSetConvolutionNdDescriptor)]
async fn set_nd(
    process: &Process,
    convolution: Handle,
    len: i32,
    pads: In<i32>,
    strides: In<i32>,
    dilations: In<i32>,
    mode: i32,
    compute: i32,
) -> Result {
    let read = |numbers| list(numbers, len, 0, MOST_DIMENSIONS - 2);
    set(process, convolution, [read(pads)?, read(strides)?, read(dilations)?], mode, compute)
}

#[entry(cudnnGetConvolution2dDescriptor)]
async fn get_2d(
    process: &Process,
    convolution: Handle,
    pad_h: Out<i32>,
    pad_w: Out<i32>,
    stride_h: Out<i32>,
    stride_w: Out<i32>,
    dilation_h: Out<i32>,
    dilation_w: Out<i32>,
    mode: Out<i32>,
    compute: Out<i32>,
) -> Result {
    let convolution: ConvolutionDescriptor = descriptor::get(process, convolution)?;
    tell(&[mode, compute], [convolution.mode, convolution.compute as i32])?;
    let places = [[pad_h, pad_w], [stride_h, stride_w], [dilation_h, dilation_w]];
    places.iter().zip(convolution.lists).try_for_each(|(places, list)| tell(places, list))
}

#[entry(cudnnGetConvolutionNdDescriptor)]
async fn get_nd(
    process: &Process,
    convolution: Handle,
    room: i32,
    len: Out<i32>,
    pads: Out<i32>,
    strides: Out<i32>,
    dilations: Out<i32>,
    mode: Out<i32>,
    compute: Out<i32>,
) -> Result {
    let convolution: ConvolutionDescriptor = descriptor::get(process, convolution)?;
    let lists = &convolution.lists;
    tell(
        &[len, mode, compute],
        [lists[0].len() as i32, convolution.mode, convolution.compute as i32],
    )?;
    tell_lists(room, &[(pads, &lists[0]), (strides, &lists[1]), (dilations, &lists[2])])
}

#[entry(cudnnSetConvolutionGroupCount)]
async fn set_groups(process: &Process, convolution: Handle, groups: i32) -> Result {
    require(groups > 0)?;
    descriptor::change(process, convolution, |convolution: &mut ConvolutionDescriptor| {
        convolution.groups = groups
    })
}

#[entry(cudnnGetConvolutionGroupCount)]
async fn get_groups(process: &Process, convolution: Handle, groups: Out<i32>) -> Result {
    Ok(groups.set(descriptor::get::<ConvolutionDescriptor>(process, convolution)?.groups)?)
}

#[entry(cudnnSetConvolutionMathType)]
async fn set_math(process: &Process, convolution: Handle, math: i32) -> Result {
    require((0..=FMA_MATH).contains(&math))?;
    descriptor::change(process, convolution, |convolution: &mut ConvolutionDescriptor| {
        convolution.math = math
    })
}

#[entry(cudnnGetConvolutionMathType)]
async fn get_math(process: &Process, convolution: Handle, math: Out<i32>) -> Result {
    Ok(math.set(descriptor::get::<ConvolutionDescriptor>(process, convolution)?.math)?)
}

#[entry(cudnnGetConvolution2dForwardOutputDim)]
async fn output_2d(
    process: &Process,
    convolution: Handle,
    x: Handle,
    filter: Handle,
    n: Out<i32>,
    c: Out<i32>,
    h: Out<i32>,
    w: Out<i32>,
) -> Result {
    let lens = output_lens(process, convolution, x, filter)?;
    Ok(require(lens.len() == 4)?).and_then(|()| tell(&[n, c, h, w], lens))
}

#[entry(cudnnGetConvolutionNdForwardOutputDim)]
async fn output_nd(
    process: &Process,
    convolution: Handle,
    x: Handle,
    filter: Handle,
    rank: i32,
    to: Out<i32>,
) -> Result {
    let lens = output_lens(process, convolution, x, filter)?;
    Ok(require(lens.len() as i32 == rank)?).and_then(|()| Ok(to.set_all(lens)?))
}
