//! Stream-ordered allocation, and the pools that it is counted in.
//!
//! A pool holds no memory back: what is freed goes to the device, as with a release threshold of 0.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use egpusim_capi::{Address, Handle, In, Out, Process, entry};
use egpusim_cuda::{Code, Context, DevicePtr, Result};

use crate::memory::Location;
use crate::require;

const PINNED_ALLOCATION: u32 = 1;
const READ_WRITE: u32 = 3;

#[derive(Default)]
struct Pool {
    device: usize,
    /// Zero for no limit.
    most_bytes: u64,
    reuse_is_off: [Cell<bool>; 3],
    release_threshold: Cell<u64>,
    used_bytes: Cell<u64>,
    peak_bytes: Cell<u64>,
}

#[derive(Default)]
struct Pools {
    defaults: RefCell<BTreeMap<usize, Handle>>,
    chosen: RefCell<BTreeMap<usize, Handle>>,
    /// The pool and size of each allocation.
    allocations: RefCell<BTreeMap<DevicePtr, (Handle, u64)>>,
}

/// The start of `CUmemPoolProps`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    kind: u32,
    export_kinds: u32,
    place: Location,
    _windows_security: u64,
    most_bytes: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Access {
    place: Location,
    flags: u32,
}

fn default_pool(process: &Process, device: usize) -> Handle {
    let make = || process.handles.insert(Pool { device, ..Pool::default() });
    *process.extension::<Pools>().defaults.borrow_mut().entry(device).or_insert_with(make)
}

fn chosen_pool(process: &Process, device: usize) -> Handle {
    let chosen = process.extension::<Pools>().chosen.borrow().get(&device).copied();
    chosen.unwrap_or_else(|| default_pool(process, device))
}

fn pool(process: &Process, handle: Handle) -> Result<std::rc::Rc<Pool>> {
    process.handles.get(handle).map_err(|_| Code::InvalidValue.into())
}

/// The pool that an allocation came from, or null.
pub(crate) fn holding(process: &Process, address: DevicePtr) -> Handle {
    let pools = process.extension::<Pools>();
    pools.allocations.borrow().get(&address).map_or(Handle::NULL, |&(pool, _)| pool)
}

/// Stops counting an allocation, if it came from a pool.
pub(crate) fn forget(process: &Process, address: DevicePtr) {
    let allocation = process.extension::<Pools>().allocations.borrow_mut().remove(&address);
    if let Some((handle, bytes)) = allocation
        && let Ok(pool) = pool(process, handle)
    {
        pool.used_bytes.update(|used| used - bytes);
    }
}

async fn context_for(process: &Process, stream: Handle) -> Result<Context> {
    let (context, stream) = process.stream(stream).await?;
    if stream.is_capturing() {
        return Err(Code::NotSupported.because("a graph cannot allocate or free memory"));
    }
    Ok(context)
}

#[entry(cuMemAllocAsync, cuMemAllocAsync_ptsz, cudaMallocAsync, cudaMallocAsync_ptsz)]
async fn allocate(process: &Process, address: Out<u64>, bytes: u64, stream: Handle) -> Result<()> {
    let pool = chosen_pool(process, context_for(process, stream).await?.device());
    allocate_from(process, address, bytes, pool, stream).await
}

#[entry(
    cuMemAllocFromPoolAsync,
    cuMemAllocFromPoolAsync_ptsz,
    cudaMallocFromPoolAsync,
    cudaMallocFromPoolAsync_ptsz
)]
async fn allocate_from(
    process: &Process,
    out: Out<u64>,
    bytes: u64,
    handle: Handle,
    stream: Handle,
) -> Result<()> {
    let (mut context, out) = (context_for(process, stream).await?, out.required()?);
    let pool = pool(process, handle)?;
    if pool.most_bytes != 0 && pool.used_bytes.get().saturating_add(bytes) > pool.most_bytes {
        return Err(Code::MemoryAllocation.because("the pool is full"));
    }
    if pool.device != context.device() {
        context = process.primary_context(pool.device).await?;
    }
    let address = context.allocate(bytes).await?;
    // An entry is still there if a reset freed the memory.
    forget(process, address);
    process.extension::<Pools>().allocations.borrow_mut().insert(address, (handle, bytes));
    pool.used_bytes.update(|used| used + bytes);
    pool.peak_bytes.update(|peak| peak.max(pool.used_bytes.get()));
    out.set(address.0)
}

#[entry(cuMemFreeAsync, cuMemFreeAsync_ptsz, cudaFreeAsync, cudaFreeAsync_ptsz)]
async fn free(process: &Process, address: Address, stream: Handle) -> Result<()> {
    let context = context_for(process, stream).await?;
    context.free_in_order(&process.stream(stream).await?.1, address.on_device()).await?;
    forget(process, address.on_device());
    Ok(())
}

#[entry(cuDeviceGetDefaultMemPool, cudaDeviceGetDefaultMemPool)]
async fn get_default(process: &Process, pool: Out<Handle>, device: i32) -> Result<()> {
    pool.set(default_pool(process, process.ordinal(device)?))
}

#[entry(cuDeviceGetMemPool, cudaDeviceGetMemPool)]
async fn get_chosen(process: &Process, pool: Out<Handle>, device: i32) -> Result<()> {
    pool.set(chosen_pool(process, process.ordinal(device)?))
}

#[entry(cuDeviceSetMemPool, cudaDeviceSetMemPool)]
async fn choose(process: &Process, device: i32, handle: Handle) -> Result<()> {
    let device = process.ordinal(device)?;
    require(pool(process, handle)?.device == device)?;
    process.extension::<Pools>().chosen.borrow_mut().insert(device, handle);
    Ok(())
}

#[entry(cuMemPoolCreate, cudaMemPoolCreate)]
async fn create(process: &Process, out: Out<Handle>, properties: In<Properties>) -> Result<()> {
    let (Properties { kind, export_kinds, place, most_bytes, .. }, out) =
        (properties.get()?, out.required()?);
    require(kind == PINNED_ALLOCATION)?;
    let device = place.device(process)?.filter(|_| export_kinds == 0).ok_or_else(|| {
        Code::NotSupported.because("a pool must be on a device, and cannot be exported")
    })?;
    out.set(process.handles.insert(Pool { device, most_bytes, ..Pool::default() }))
}

#[entry(cuMemPoolDestroy, cudaMemPoolDestroy)]
async fn destroy(process: &Process, handle: Handle) -> Result<()> {
    require(handle != default_pool(process, pool(process, handle)?.device))?;
    process.extension::<Pools>().chosen.borrow_mut().retain(|_, chosen| *chosen != handle);
    process.handles.remove::<Pool>(handle).map(drop)
}

#[entry(cuMemPoolTrimTo, cudaMemPoolTrimTo)]
async fn trim(process: &Process, handle: Handle, _keep_bytes: u64) -> Result<()> {
    pool(process, handle).map(drop)
}

#[entry(cuMemPoolGetAttribute, cudaMemPoolGetAttribute)]
async fn get_attribute(process: &Process, handle: Handle, which: u32, out: Address) -> Result<()> {
    let pool = pool(process, handle)?;
    match which {
        1..=3 => out.output().set(i32::from(!pool.reuse_is_off[which as usize - 1].get())),
        4 => out.output().set(pool.release_threshold.get()),
        5 | 7 => out.output().set(pool.used_bytes.get()),
        6 | 8 => out.output().set(pool.peak_bytes.get()),
        _ => Err(Code::InvalidValue.into()),
    }
}

#[entry(cuMemPoolSetAttribute, cudaMemPoolSetAttribute)]
async fn set_attribute(
    process: &Process,
    handle: Handle,
    which: u32,
    value: Address,
) -> Result<()> {
    let pool = pool(process, handle)?;
    match which {
        1..=3 => pool.reuse_is_off[which as usize - 1].set(value.input::<i32>().get()? == 0),
        4 => pool.release_threshold.set(value.input().get()?),
        6 | 8 if value.input::<u64>().get()? == 0 => pool.peak_bytes.set(pool.used_bytes.get()),
        _ => return Err(Code::InvalidValue.into()),
    }
    Ok(())
}

#[entry(cuMemPoolGetAccess, cudaMemPoolGetAccess)]
async fn access(
    process: &Process,
    out: Out<u32>,
    handle: Handle,
    place: In<Location>,
) -> Result<()> {
    let is_own = place.get()?.device(process)? == Some(pool(process, handle)?.device);
    out.set(if is_own { READ_WRITE } else { 0 })
}

/// Only a pool's own device can reach it, and always does.
#[entry(cuMemPoolSetAccess, cudaMemPoolSetAccess)]
async fn set_access(process: &Process, handle: Handle, list: In<Access>, len: usize) -> Result<()> {
    let device = pool(process, handle)?.device;
    for Access { place, flags } in list.array(len)? {
        if flags != if place.device(process)? == Some(device) { READ_WRITE } else { 0 } {
            return Err(Code::InvalidDevice.into());
        }
    }
    Ok(())
}
