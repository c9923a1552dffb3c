//! What only the Runtime API can ask of a kernel.

use crate::{function_attribute, registered};
use egpusim_cuda::{Context, Function, Result};
use egpusim_ffi::{Address, Handle, Out, Process, entry};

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
    let function = registered::kernel(process, &context, name).await?;
    Ok((context, function))
}

/// The handle by which the Driver API knows a kernel.
pub fn handle_of(process: &Process, context: &Context, function: Function) -> Handle {
    let known = process.handles.find(|known: &Function| *known == function);
    known.unwrap_or_else(|| process.handles.insert_in(context, function))
}

#[entry(cudaGetFuncBySymbol, cudaGetKernel)]
async fn get_handle(process: &Process, out: Out<Handle>, name: Address) -> Result<()> {
    let (context, function) = find(process, name).await?;
    out.set(handle_of(process, &context, function))
}

#[entry(cudaFuncGetAttributes)]
async fn attributes(process: &Process, out: Out<Attributes>, name: Address) -> Result<()> {
    let (context, function) = find(process, name).await?;
    let get = |which| function_attribute(&context, &function, which).unwrap_or(0);
    out.set(Attributes { sizes: SIZES.map(|which| get(which) as u64), figures: FIGURES.map(get) })
}
