//! What can be asked of a kernel, and set on it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CString, c_char};

use egpusim_cuda::{Code, Context, Function, Result};
use egpusim_ffi::{Address, Handle, Library, Out, Process, entry};

use crate::library::Kernel;
use crate::module::ModuleObject;
use crate::{registered, require};

const MOST_DYNAMIC_SHARED_BYTES: i32 = 8;
const CARVEOUT: i32 = 9;

/// The names that the program has been given pointers to.
#[derive(Default)]
struct Names(RefCell<BTreeSet<CString>>);

/// The kernel that the present call means by `handle`. In the Runtime API that may be a stub.
pub async fn function(process: &Process, handle: Handle) -> Result<Function> {
    if process.library() != Library::Runtime {
        return behind(process, handle).await;
    }
    registered::kernel(process, &process.context().await?, Address::default() + handle.0).await
}

/// The kernel that a `CUfunction` stands for, or that a `CUkernel` does in the current context.
pub(crate) async fn behind(process: &Process, handle: Handle) -> Result<Function> {
    let handle = match process.handles.get::<Kernel>(handle) {
        Ok(kernel) => kernel.function(process).await?,
        Err(_) => handle,
    };
    Ok(Function::clone(&*process.handles.get(handle)?))
}

/// A `CUfunction_attribute`.
pub fn function_attribute(context: &Context, function: &Function, which: i32) -> Result<i32> {
    let (info, (major, minor)) = (function.info(), context.info().capability);
    let value = match which {
        0 => function.max_threads(),
        1 => info.static_shared_bytes,
        3 => info.local_bytes,
        4 => function.registers(),
        5 => function.module().target().unwrap_or(major * 10 + minor),
        6 => major * 10 + minor,
        MOST_DYNAMIC_SHARED_BYTES => function.shared_limit(),
        CARVEOUT => return Ok(-1),
        2 | 7 | 10..=15 => 0, // constant memory, cache mode and clusters
        _ => return Err(Code::InvalidValue.into()),
    };
    Ok(value as i32)
}

/// Sets a `CUfunction_attribute` or a `cudaFuncAttribute`. The carve-out is only a hint.
fn set_function_attribute(
    context: &Context,
    function: &Function,
    which: i32,
    value: i32,
) -> Result<()> {
    match (which, u32::try_from(value)) {
        (MOST_DYNAMIC_SHARED_BYTES, Ok(bytes)) => context.allow_shared(function, bytes),
        _ => require(which == CARVEOUT && (-1..=100).contains(&value)),
    }
}

/// The device that `cuKernelGetAttribute` also takes is not read: all of a machine's are alike.
#[entry(cuFuncGetAttribute, cuKernelGetAttribute)]
async fn get(process: &Process, value: Out<i32>, which: i32, handle: Handle) -> Result<()> {
    let function = function(process, handle).await?;
    value.set(function_attribute(&process.context().await?, &function, which)?)
}

#[entry(cuFuncSetAttribute, cudaFuncSetAttribute, cudaKernelSetAttributeForDevice)]
async fn set(process: &Process, handle: Handle, which: i32, value: i32) -> Result<()> {
    let function = function(process, handle).await?;
    set_function_attribute(&process.context().await?, &function, which, value)
}

#[entry(cuKernelSetAttribute)]
async fn set_on_kernel(process: &Process, which: i32, value: i32, kernel: Handle) -> Result<()> {
    set(process, kernel, which, value).await
}

/// These are hints on a real GPU too.
#[entry(
    cuFuncSetCacheConfig,
    cuFuncSetSharedMemConfig,
    cuKernelSetCacheConfig,
    cudaFuncSetCacheConfig,
    cudaFuncSetSharedMemConfig
)]
async fn prefer(process: &Process, handle: Handle, preference: u32) -> Result<()> {
    function(process, handle).await?;
    require(preference <= 3)
}

/// A kernel's name, as mangled.
#[entry(cuFuncGetName, cuKernelGetName, cudaFuncGetName)]
async fn function_name(process: &Process, out: Out<*const c_char>, handle: Handle) -> Result<()> {
    let name = match process.handles.get::<Kernel>(handle) {
        Ok(kernel) => kernel.name.clone(),
        Err(_) => function(process, handle).await?.info().name.clone(),
    };
    let (name, names) = (CString::new(name).unwrap_or_default(), process.extension::<Names>());
    let mut names = names.0.borrow_mut();
    names.insert(name.clone());
    out.set(names.get(&name).map_or(std::ptr::null(), |kept| kept.as_ptr()))
}

/// Where one of a kernel's parameters lies.
#[entry(cuFuncGetParamInfo, cuKernelGetParamInfo, cudaFuncGetParamInfo)]
async fn function_parameter(
    process: &Process,
    handle: Handle,
    index: usize,
    offset: Out<u64>,
    bytes: Out<u64>,
) -> Result<()> {
    let function = function(process, handle).await?;
    let parameter = function.info().parameters.get(index).ok_or(Code::InvalidValue)?;
    bytes.set_if_wanted(parameter.bytes.into());
    offset.set(parameter.offset.into())
}

#[entry(cuFuncGetModule)]
async fn module(process: &Process, module: Out<Handle>, function: Handle) -> Result<()> {
    module.set(ModuleObject::holding(process, function).ok_or(Code::InvalidResourceHandle)?)
}

#[entry(cuFuncLoad)]
async fn load(process: &Process, handle: Handle) -> Result<()> {
    function(process, handle).await.map(drop)
}

#[entry(cuFuncIsLoaded)]
async fn is_loaded(process: &Process, state: Out<u32>, handle: Handle) -> Result<()> {
    load(process, handle).await?;
    state.set(1)
}
