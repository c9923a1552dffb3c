//! Making, describing and freeing arrays and mipmapped arrays.

use egpusim_cuda::{Code, Result};
use egpusim_ffi::{Handle, In, Library, Out, Process, c_struct, entry};

use super::array::{Array, Mipmap, Request};
use super::element::{Channels, DriverFormat, Element};
use crate::memory::Triple;

/// `CUDA_ARRAY_DESCRIPTOR`.
#[c_struct]
struct Descriptor2D {
    width: u64,
    height: u64,
    format: DriverFormat,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[c_struct]
struct Descriptor3D {
    size: Triple,
    format: DriverFormat,
    flags: u32,
}

impl Descriptor3D {
    fn request(self) -> Result<Request> {
        let Self { size, format, flags } = self;
        Ok(Request { element: Element::of_driver(format)?, size, flags })
    }
}

/// Makes a mipmapped array if there are `levels`.
async fn create(
    process: &Process,
    out: Out<'_, Handle>,
    it: Request,
    levels: Option<u32>,
) -> Result {
    out.set(Handle::NULL)?;
    let whole = Array::allocate(process, it, levels).await?;
    let context = whole.context.clone();
    if levels.is_none() {
        return out.set(process.handles.insert_in(&context, whole));
    }
    let level = |index| process.handles.insert_in(&context, whole.level(index));
    let levels = (0..whole.image.levels).map(level).collect();
    out.set(process.handles.insert_in(&context, Mipmap { whole, levels }))
}

#[entry(cuArrayCreate_v2)]
async fn create_flat(process: &Process, out: Out<Handle>, wanted: In<Descriptor2D>) -> Result {
    let Descriptor2D { width, height, format } = wanted.get()?;
    let wanted = Descriptor3D { size: Triple { x: width, y: height, z: 0 }, format, flags: 0 };
    create(process, out, wanted.request()?, None).await
}

#[entry(cuMipmappedArrayCreate)]
#[entry(cuArray3DCreate_v2; levels = None)]
async fn create_any(
    process: &Process,
    out: Out<Handle>,
    wanted: In<Descriptor3D>,
    levels: Option<u32>,
) -> Result {
    create(process, out, wanted.get()?.request()?, levels).await
}

#[entry(cudaMallocArray)]
async fn allocate_flat(
    process: &Process,
    out: Out<Handle>,
    channels: In<Channels>,
    [x, y]: [u64; 2],
    flags: u32,
) -> Result {
    allocate_any(process, out, channels, Triple { x, y, z: 0 }, None, flags).await
}

#[entry(cudaMallocMipmappedArray)]
#[entry(cudaMalloc3DArray; levels = None)]
async fn allocate_any(
    process: &Process,
    out: Out<Handle>,
    channels: In<Channels>,
    size: Triple,
    levels: Option<u32>,
    flags: u32,
) -> Result {
    let element = Element::of_channels(channels.get()?)?;
    create(process, out, Request { element, size, flags }, levels).await
}

#[entry(cuMipmappedArrayGetLevel, cudaGetMipmappedArrayLevel)]
fn level(process: &Process, out: Out<Handle>, mipmap: Handle, level: u32) -> Result {
    let level = process.handles.get::<Mipmap>(mipmap)?.levels.get(level as usize).copied();
    out.set(level.ok_or(Code::InvalidValue.because("the array has fewer levels"))?)
}

fn frees_nothing(process: &Process, handle: Handle) -> bool {
    handle == Handle::NULL && process.library() == Library::Runtime
}

#[entry(cuArrayDestroy, cudaFreeArray)]
async fn free(process: &Process, array: Handle) -> Result {
    if frees_nothing(process, array) || Array::get(process, array)?.is_level {
        return Ok(());
    }
    process.handles.remove::<Array>(array)?.free().await
}

#[entry(cuMipmappedArrayDestroy, cudaFreeMipmappedArray)]
async fn free_levels(process: &Process, mipmap: Handle) -> Result {
    if frees_nothing(process, mipmap) {
        return Ok(());
    }
    let mipmap = process.handles.remove::<Mipmap>(mipmap)?;
    mipmap.levels.iter().try_for_each(|&level| process.handles.remove::<Array>(level).map(drop))?;
    mipmap.whole.free().await
}

#[entry(cuArrayGetDescriptor_v2)]
fn describe_flat(out: Out<Descriptor2D>, array: &Array) -> Result {
    let Request { element, size, .. } = array.request;
    out.set(Descriptor2D { width: size.x, height: size.y, format: element.driver() })
}

#[entry(cuArray3DGetDescriptor_v2)]
fn describe_any(out: Out<Descriptor3D>, array: &Array) -> Result {
    let Request { element, size, flags } = array.request;
    out.set(Descriptor3D { size, format: element.driver(), flags })
}

#[entry(cudaGetChannelDesc)]
fn channels(out: Out<Channels>, array: &Array) -> Result {
    out.set(array.request.element.channels())
}

/// A failure gives zeros.
#[entry(cudaArrayGetInfo)]
fn info(
    process: &Process,
    channels: Out<Channels>,
    size: Out<Triple>,
    flags: Out<u32>,
    array: Handle,
) -> Result {
    let request = Array::get(process, array).map(|array| array.request);
    let known = request.as_ref().ok();
    channels.set_if_wanted(known.map(|it| it.element.channels()).unwrap_or_default());
    size.set_if_wanted(known.map_or(Triple { x: 0, y: 0, z: 0 }, |it| it.size));
    flags.set_if_wanted(known.map_or(0, |it| it.flags));
    request.map(drop)
}
