//! Pooling. As in cuDNN, the output may have any size: that is how callers round it up.

use egpusim_cuda::require;
use egpusim_ffi::{Handle, In, Out, entry};
use egpusim_spec::routines::dnn::{Dnn, Nans, Pool, Pooling, Slide, Tensor};

use super::convolution_descriptor::swept;
use super::descriptor::{Descriptor, MOST_DIMENSIONS, lifetime, list, tell, tell_lists};
use super::status::{Result, choice, supported};
use super::tensor::Layout;
use super::{Call, are_alike, output};
use crate::groups::{Described, Scaled};

fn set(pooling: &Descriptor<Pooling>, [pool, nans]: [u32; 2], lists: [Vec<i32>; 3]) -> Result {
    let [sizes, pads, strides] = lists;
    require(sizes.iter().chain(&strides).all(|&number| number > 0))?;
    let slide = |axis: usize| Slide {
        size: sizes[axis] as u32,
        pad: pads[axis],
        stride: strides[axis] as u32,
        dilation: 1,
    };
    let pool = choice(Pool::from_repr(pool as usize))?;
    let nans = choice(Nans::from_repr(nans as usize))?;
    let slides = (0..sizes.len()).map(slide).collect();
    pooling.set(Pooling { pool, nans, slides })
}

/// Tells the choices, and gives the sizes, the pads and the strides.
fn get(pooling: &Descriptor<Pooling>, choices: [Out<i32>; 2]) -> Result<[Vec<i32>; 3]> {
    let Pooling { pool, nans, slides } = pooling.get();
    tell(&choices, [pool as i32, nans as i32])?;
    let fields: [fn(&Slide) -> i32; 3] = [|it| it.size as i32, |it| it.pad, |it| it.stride as i32];
    Ok(fields.map(|field| slides.iter().map(field).collect()))
}

fn output_lens(pooling: Pooling, x: Layout, rank: i32) -> Result<Vec<i32>> {
    let lens = swept(&x.if_set()?.lens, &pooling.slides)?;
    Ok(require(lens.len() as i32 == rank)?).map(|()| lens)
}

fn pooling_of(call: &Call, pooling: Handle, x: &Tensor, y: &Tensor) -> Result<Pooling> {
    let pooling: Pooling = call.get(pooling)?;
    let rank = pooling.slides.len() + 2;
    require(rank > 2 && [x.axes.len(), y.axes.len()] == [rank; 2])?;
    require(x.kind == y.kind && x.shape()[..2] == y.shape()[..2])?;
    supported(rank <= 5, "pooling in more than 3 dimensions").map(|()| pooling)
}

lifetime!(Pooling, cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);

#[entry(cudnnSetPooling2dDescriptor)]
fn set_2d(pooling: &Descriptor<Pooling>, choices: [u32; 2], lists: [[i32; 2]; 3]) -> Result {
    set(pooling, choices, lists.map(Vec::from))
}

#[entry(cudnnSetPoolingNdDescriptor)]
fn set_nd(it: &Descriptor<Pooling>, choices: [u32; 2], len: i32, lists: [In<i32>; 3]) -> Result {
    let [sizes, pads, strides] = lists.map(|numbers| list(numbers, len, 1, MOST_DIMENSIONS - 2));
    set(it, choices, [sizes?, pads?, strides?])
}

#[entry(cudnnGetPooling2dDescriptor)]
fn get_2d(it: &Descriptor<Pooling>, choices: [Out<i32>; 2], places: [[Out<i32>; 2]; 3]) -> Result {
    places.iter().zip(get(it, choices)?).try_for_each(|(places, list)| tell(places, list))
}

#[entry(cudnnGetPoolingNdDescriptor)]
fn get_nd(pooling: &Descriptor<Pooling>, room: i32, places: [Out<i32>; 6]) -> Result {
    let [pool, nans, len, sizes, pads, strides] = places;
    let lists = get(pooling, [pool, nans])?;
    len.set(lists[0].len() as i32)?;
    tell_lists(room, &[(sizes, &lists[0]), (pads, &lists[1]), (strides, &lists[2])])
}

#[entry(cudnnGetPooling2dForwardOutputDim)]
fn output_2d(pooling: &Descriptor<Pooling>, x: &Descriptor<Layout>, nchw: [Out<i32>; 4]) -> Result {
    tell(&nchw, output_lens(pooling.get(), x.get(), 4)?)
}

#[entry(cudnnGetPoolingNdForwardOutputDim)]
fn output_nd(it: &Descriptor<Pooling>, x: &Descriptor<Layout>, rank: i32, to: Out<i32>) -> Result {
    Ok(to.set_all(output_lens(it.get(), x.get(), rank)?)?)
}

#[entry(cudnnPoolingForward)]
async fn forward(call: &Call, pooling: Handle, x: Scaled, y: Scaled) -> Result {
    let (factors, x, y) = ([x.factor, y.factor], call.tensor(x.tensor)?, call.tensor(y.tensor)?);
    let how = pooling_of(call, pooling, &x, &y)?;
    call.run(Dnn::Pooling { how, x, y: output(factors, y)? }).await
}

#[entry(cudnnPoolingBackward)]
async fn backward(
    call: &Call,
    pooling: Handle,
    y: Scaled,
    [dy, x]: [Described; 2],
    dx: Scaled,
) -> Result {
    let (factors, dy, dx) = ([y.factor, dx.factor], call.tensor(dy)?, call.tensor(dx.tensor)?);
    let how = pooling_of(call, pooling, &dx, &dy)?;
    let x = match how.pool {
        Pool::Max | Pool::DeterministicMax => {
            let (x, y) = (call.tensor(x)?, call.tensor(y.tensor)?);
            require(are_alike(&x, &dx) && are_alike(&y, &dy))?;
            Some(x)
        }
        Pool::Mean | Pool::MeanWithPadding => None,
    };
    call.run(Dnn::PoolingBackward { how, x, dy, dx: output(factors, dx)? }).await
}
