//! What can be asked of a kernel by the address of its stub, and set on it.

use std::ffi::c_char;

use egpusim_capi::{Address, Handle, Out, Process, entry};
use egpusim_cuda::{Context, Function, Result};
use egpusim_cudadrv::{
    available_shared_bytes, blocks_per_multiprocessor, function_attribute, set_function_attribute,
};

use crate::{modules, require};

/// `cudaFuncAttributes`, by `CUfunction_attribute` numbers. The reserved words are not written.
#[repr(C)]
struct Attributes {
    sizes: [u64; SIZES.len()],
    figures: [i32; FIGURES.len()],
}

const SIZES: [i32; 3] = [1, 2, 3];
const FIGURES: [i32; 13] = [0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 14];

async fn find(process: &Process, name: Address) -> Result<(Context, Function)> {
    let context = process.context().await?;
    let function = modules::kernel(process, &context, name).await?;
    Ok((context, function))
}

/// The handle by which the Driver API knows a kernel.
pub fn handle_of(process: &Process, context: &Context, function: Function) -> Handle {
    let known = process.handles.find(|known: &Function| *known == function);
    known.unwrap_or_else(|| process.handles.insert_in(context, function))
}

async fn handle(process: &Process, name: Address) -> Result<Handle> {
    let (context, function) = find(process, name).await?;
    Ok(handle_of(process, &context, function))
}

#[entry(cudaGetFuncBySymbol, cudaGetKernel)]
async fn get_handle(process: &Process, out: Out<Handle>, name: Address) -> Result<()> {
    out.set(handle(process, name).await?)
}

#[entry(cudaFuncGetAttributes)]
async fn attributes(process: &Process, out: Out<Attributes>, name: Address) -> Result<()> {
    let (context, function) = find(process, name).await?;
    let get = |which| function_attribute(&context, &function, which).unwrap_or(0);
    out.set(Attributes { sizes: SIZES.map(|which| get(which) as u64), figures: FIGURES.map(get) })
}

#[entry(cudaFuncSetAttribute)]
async fn set_attribute(process: &Process, name: Address, which: i32, value: i32) -> Result<()> {
    let (context, function) = find(process, name).await?;
    set_function_attribute(&context, &function, which, value)
}

/// These are hints on a real GPU too.
#[entry(cudaFuncSetCacheConfig, cudaFuncSetSharedMemConfig)]
async fn prefer(process: &Process, name: Address, preference: u32) -> Result<()> {
    find(process, name).await?;
    require(preference <= 3)
}

#[entry(cudaFuncGetName)]
async fn get_name(process: &Process, out: Out<*const c_char>, name: Address) -> Result<()> {
    egpusim_cudadrv::function_name(process, out, handle(process, name).await?).await
}

#[entry(cudaFuncGetParamInfo)]
async fn parameter(
    process: &Process,
    name: Address,
    index: usize,
    offset: Out<u64>,
    bytes: Out<u64>,
) -> Result<()> {
    let handle = handle(process, name).await?;
    egpusim_cudadrv::function_parameter(process, handle, index, offset, bytes).await
}

/// The flags of the second form concern caching on Maxwell, and are not read.
#[entry(
    cudaOccupancyMaxActiveBlocksPerMultiprocessor,
    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
)]
async fn active_blocks(
    process: &Process,
    blocks: Out<u32>,
    name: Address,
    threads: i32,
    shared_bytes: u64,
) -> Result<()> {
    let (context, function) = find(process, name).await?;
    blocks.set(blocks_per_multiprocessor(&context, &function, threads, shared_bytes)?)
}

#[entry(cudaOccupancyAvailableDynamicSMemPerBlock)]
async fn available_shared(
    process: &Process,
    bytes: Out<u64>,
    name: Address,
    blocks: i32,
    threads: i32,
) -> Result<()> {
    let (context, function) = find(process, name).await?;
    bytes.set(available_shared_bytes(&context, &function, blocks, threads)?)
}
