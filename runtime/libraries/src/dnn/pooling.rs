//! Pooling. As in cuDNN, the output may have any size: that is how callers round it up.

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, In, Out, Process, Void, entry};
use egpusim_spec::routines::dnn::{Dnn, Nans, Pool, Pooling, Slide, Tensor};

use super::convolution_descriptor::swept;
use super::descriptor::{self, MOST_DIMENSIONS, lifetime, list, tell, tell_lists};
use super::status::{Result, choice, supported};
use super::tensor::Layout;
use super::{Call, are_alike, output};

fn set(
    process: &Process,
    pooling: Handle,
    [pool, nans]: [u32; 2],
    [sizes, pads, strides]: [Vec<i32>; 3],
) -> Result {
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
    descriptor::set(process, pooling, Pooling { pool, nans, slides })
}

/// Tells the choices, and gives the sizes, the pads and the strides.
fn get(process: &Process, pooling: Handle, choices: [Out<i32>; 2]) -> Result<[Vec<i32>; 3]> {
    let Pooling { pool, nans, slides } = descriptor::get(process, pooling)?;
    tell(&choices, [pool as i32, nans as i32])?;
    let fields: [fn(&Slide) -> i32; 3] = [|it| it.size as i32, |it| it.pad, |it| it.stride as i32];
    Ok(fields.map(|field| slides.iter().map(field).collect()))
}

fn output_lens(process: &Process, pooling: Handle, x: Handle, rank: i32) -> Result<Vec<i32>> {
    let slides = descriptor::get::<Pooling>(process, pooling)?.slides;
    let lens = swept(&Layout::of(process, x)?.lens, &slides)?;
    Ok(require(lens.len() as i32 == rank)?).map(|()| lens)
}

fn pooling_of(process: &Process, pooling: Handle, x: &Tensor, y: &Tensor) -> Result<Pooling> {
    let pooling: Pooling = descriptor::get(process, pooling)?;
    let rank = pooling.slides.len() + 2;
    require(rank > 2 && [x.axes.len(), y.axes.len()] == [rank; 2])?;
    require(x.kind == y.kind && x.shape()[..2] == y.shape()[..2])?;
    supported(rank <= 5, "pooling in more than 3 dimensions").map(|()| pooling)
}

lifetime!(Pooling, cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);

#[entry(cudnnSetPooling2dDescriptor)]
async fn set_2d(
    process: &Process,
    pooling: Handle,
    pool: u32,
    nans: u32,
    height: i32,
    width: i32,
    pad_h: i32,
    pad_w: i32,
    stride_h: i32,
    stride_w: i32,
) -> Result {
    let lists = [[height, width], [pad_h, pad_w], [stride_h, stride_w]].map(Vec::from);
    set(process, pooling, [pool, nans], lists)
}

#[entry(cudnnSetPoolingNdDescriptor)]
async fn set_nd(
    process: &Process,
    pooling: Handle,
    pool: u32,
    nans: u32,
    len: i32,
    sizes: In<i32>,
    pads: In<i32>,
    strides: In<i32>,
) -> Result {
    let read = |numbers| list(numbers, len, 1, MOST_DIMENSIONS - 2);
    set(process, pooling, [pool, nans], [read(sizes)?, read(pads)?, read(strides)?])
}

#[entry(cudnnGetPooling2dDescriptor)]
async fn get_2d(
    process: &Process,
    pooling: Handle,
    pool: Out<i32>,
    nans: Out<i32>,
    height: Out<i32>,
    width: Out<i32>,
    pad_h: Out<i32>,
    pad_w: Out<i32>,
    stride_h: Out<i32>,
    stride_w: Out<i32>,
) -> Result {
    let places = [[height, width], [pad_h, pad_w], [stride_h, stride_w]];
    let lists = get(process, pooling, [pool, nans])?;
    places.iter().zip(lists).try_for_each(|(places, list)| tell(places, list))
}

#[entry(cudnnGetPoolingNdDescriptor)]
async fn get_nd(
    process: &Process,
    pooling: Handle,
    room: i32,
    pool: Out<i32>,
    nans: Out<i32>,
    len: Out<i32>,
    sizes: Out<i32>,
    pads: Out<i32>,
    strides: Out<i32>,
) -> Result {
    let lists = get(process, pooling, [pool, nans])?;
    len.set(lists[0].len() as i32)?;
    tell_lists(room, &[(sizes, &lists[0]), (pads, &lists[1]), (strides, &lists[2])])
}

#[entry(cudnnGetPooling2dForwardOutputDim)]
async fn output_2d(
    process: &Process,
    pooling: Handle,
    x: Handle,
    n: Out<i32>,
    c: Out<i32>,
    h: Out<i32>,
    w: Out<i32>,
) -> Result {
    tell(&[n, c, h, w], output_lens(process, pooling, x, 4)?)
}

#[entry(cudnnGetPoolingNdForwardOutputDim)]
async fn output_nd(
    process: &Process,
    pooling: Handle,
    x: Handle,
    rank: i32,
    lens: Out<i32>,
) -> Result {
    Ok(lens.set_all(output_lens(process, pooling, x, rank)?)?)
}

#[entry(cudnnPoolingForward)]
async fn forward(
    process: &Process,
    handle: Handle,
    pooling: Handle,
    alpha: Void,
    x: Handle,
    x_data: Address,
    beta: Void,
    y: Handle,
    y_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let (x, y) = (call.tensor(x, x_data)?, call.tensor(y, y_data)?);
    let how = pooling_of(process, pooling, &x, &y)?;
    call.run(Dnn::Pooling { how, x, y: output(alpha, beta, y)? }).await
}

#[entry(cudnnPoolingBackward)]
async fn backward(
    process: &Process,
    handle: Handle,
    pooling: Handle,
    alpha: Void,
    y: Handle,
    y_data: Address,
    dy: Handle,
    dy_data: Address,
    x: Handle,
    x_data: Address,
    beta: Void,
    dx: Handle,
    dx_data: Address,
) -> Result {
    let call = Call::on(process, handle)?;
    let (dy, dx) = (call.tensor(dy, dy_data)?, call.tensor(dx, dx_data)?);
    let how = pooling_of(process, pooling, &dx, &dy)?;
    let x = match how.pool {
        Pool::Max | Pool::DeterministicMax => {
            let (x, y) = (call.tensor(x, x_data)?, call.tensor(y, y_data)?);
            require(are_alike(&x, &dx) && are_alike(&y, &dy))?;
            Some(x)
        }
        Pool::Mean | Pool::MeanWithPadding => None,
    };
    call.run(Dnn::PoolingBackward { how, x, dy, dx: output(alpha, beta, dx)? }).await
}
