//! Memory pools: making and choosing them, their attributes, and allocating in stream order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use egpusim_cuda::{Code, DevicePtr, Pool, Result, require};
use egpusim_ffi::{Address, Handle, In, Object, Out, Process, Void, c_struct, entry};

use crate::groups::List;
use crate::memory::Location;
use crate::nvidia::*;
use crate::stream::capture_mode::check_no_capture_forbids;

/// What a pool's handle stands for.
struct PoolObject {
    pool: Rc<Pool>,
    /// The three ways to reuse memory. They only read back: reuse here is never unsafe.
    reuse_is_off: [Cell<bool>; 3],
}

impl Object for PoolObject {
    const UNKNOWN: Code = Code::InvalidValue;
}

#[derive(Default)]
struct Pools {
    defaults: RefCell<BTreeMap<usize, Handle>>,
    chosen: RefCell<BTreeMap<usize, Handle>>,
}

/// `CUmemPoolProps` or `cudaMemPoolProps`.
#[c_struct]
#[derive(Default)]
pub struct PoolProperties {
    kind: u32,
    export_kinds: u32,
    place: Location,
    _windows_security: u64,
    most_bytes: u64,
    _reserved: [u64; 7],
}

#[c_struct]
pub(crate) struct Access {
    pub place: Location,
    pub flags: u32,
}

impl PoolProperties {
    /// Those of plain memory on the device with this ordinal.
    pub fn on(ordinal: i32) -> Self {
        let (kind, place) = (CU_MEM_ALLOCATION_TYPE_PINNED, Location::of_ordinal(ordinal));
        Self { kind, place, ..Self::default() }
    }

    /// The device that the memory is to be on.
    pub fn device(self, process: &Process) -> Result<usize> {
        device_for(process, self.kind, self.export_kinds, self.place)
    }
}

/// Only VRAM that stays within the process can be pooled or mapped.
pub fn device_for(process: &Process, kind: u32, exports: u32, place: Location) -> Result<usize> {
    require(kind == CU_MEM_ALLOCATION_TYPE_PINNED)?;
    place.device(process)?.filter(|_| exports == 0).ok_or_else(|| {
        Code::NotSupported.because("the memory must be on a device, and cannot be exported")
    })
}

fn default_pool(process: &Process, device: usize) -> Handle {
    let make = || add(process, device, 0);
    *process.extension::<Pools>().defaults.borrow_mut().entry(device).or_insert_with(make)
}

fn chosen(process: &Process, device: usize) -> Handle {
    let chosen = process.extension::<Pools>().chosen.borrow().get(&device).copied();
    chosen.unwrap_or_else(|| default_pool(process, device))
}

fn add(process: &Process, device: usize, most_bytes: u64) -> Handle {
    let pool = Rc::new(Pool { device, most_bytes, ..Pool::default() });
    process.handles.insert(PoolObject { pool, reuse_is_off: Default::default() })
}

fn get(process: &Process, handle: Handle) -> Result<Rc<Pool>> {
    Ok(PoolObject::of(process, handle)?.pool.clone())
}

/// The pool that an allocation came from, or null.
pub fn holding(process: &Process, address: DevicePtr) -> Handle {
    let pool = Pool::holding(process.runtime(), address);
    let handle_of = |pool| process.handles.find(|it: &PoolObject| Rc::ptr_eq(&it.pool, &pool));
    pool.and_then(handle_of).unwrap_or_default()
}

fn ordinal_at(process: &Process, place: In<Location>, kind: u32) -> Result<i32> {
    Ok(process.ordinal_of(device_for(process, kind, 0, place.get()?)?))
}

#[entry(cuMemGetDefaultMemPool, cudaMemGetDefaultMemPool)]
fn get_default_at(process: &Process, pool: Out<Handle>, place: In<Location>, kind: u32) -> Result {
    get_default(process, pool, ordinal_at(process, place, kind)?)
}

#[entry(cuMemGetMemPool, cudaMemGetMemPool)]
fn get_chosen_at(process: &Process, pool: Out<Handle>, place: In<Location>, kind: u32) -> Result {
    get_chosen(process, pool, ordinal_at(process, place, kind)?)
}

#[entry(cuMemSetMemPool, cudaMemSetMemPool)]
fn choose_at(process: &Process, place: In<Location>, kind: u32, pool: Handle) -> Result {
    choose(process, ordinal_at(process, place, kind)?, pool)
}

#[entry(cuDeviceGetDefaultMemPool, cudaDeviceGetDefaultMemPool)]
fn get_default(process: &Process, pool: Out<Handle>, device: i32) -> Result {
    pool.set(default_pool(process, process.ordinal(device)?))
}

#[entry(cuDeviceGetMemPool, cudaDeviceGetMemPool)]
fn get_chosen(process: &Process, pool: Out<Handle>, device: i32) -> Result {
    pool.set(chosen(process, process.ordinal(device)?))
}

#[entry(cuDeviceSetMemPool, cudaDeviceSetMemPool)]
fn choose(process: &Process, device: i32, handle: Handle) -> Result {
    let device = process.ordinal(device)?;
    require(get(process, handle)?.device == device)?;
    process.extension::<Pools>().chosen.borrow_mut().insert(device, handle);
    Ok(())
}

#[entry(cuMemPoolCreate, cudaMemPoolCreate)]
fn create(process: &Process, out: Out<Handle>, properties: In<PoolProperties>) -> Result {
    let (properties, out) = (properties.get()?, out.required()?);
    let (device, most_bytes) = (properties.device(process)?, properties.most_bytes);
    out.set(add(process, device, most_bytes))
}

#[entry(cuMemPoolDestroy, cudaMemPoolDestroy)]
async fn destroy(process: &Process, handle: Handle) -> Result {
    require(handle != default_pool(process, get(process, handle)?.device))?;
    process.extension::<Pools>().chosen.borrow_mut().retain(|_, chosen| *chosen != handle);
    process.handles.remove::<PoolObject>(handle)?.pool.release_threshold.take();
    Pool::release_excess(process.runtime()).await;
    Ok(())
}

#[entry(cuMemPoolTrimTo, cudaMemPoolTrimTo)]
async fn trim(process: &Process, handle: Handle, keep_bytes: u64) -> Result {
    get(process, handle)?.trim(process.runtime(), keep_bytes).await;
    Ok(())
}

#[entry(cuMemPoolGetAttribute, cudaMemPoolGetAttribute)]
fn get_attribute(object: &PoolObject, which: u32, out: Void) -> Result {
    let PoolObject { pool, reuse_is_off } = object;
    match which {
        CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES
            ..=CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES => {
            out.output().set(i32::from(!reuse_is_off[which as usize - 1].get()))
        }
        CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => out.output().set(pool.release_threshold.get()),
        CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => out.output().set(pool.reserved.now()),
        CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => out.output().set(pool.reserved.peak()),
        CU_MEMPOOL_ATTR_USED_MEM_CURRENT => out.output().set(pool.used.now()),
        CU_MEMPOOL_ATTR_USED_MEM_HIGH => out.output().set(pool.used.peak()),
        _ => Err(Code::InvalidValue.into()),
    }
}

#[entry(cuMemPoolSetAttribute, cudaMemPoolSetAttribute)]
fn set_attribute(object: &PoolObject, which: u32, value: Void) -> Result {
    let PoolObject { pool, reuse_is_off } = object;
    match which {
        CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES
            ..=CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES => {
            reuse_is_off[which as usize - 1].set(value.input::<i32>().get()? == 0)
        }
        CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.release_threshold.set(value.input().get()?),
        CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH if value.input::<u64>().get()? == 0 => {
            pool.reserved.reset_peak()
        }
        CU_MEMPOOL_ATTR_USED_MEM_HIGH if value.input::<u64>().get()? == 0 => pool.used.reset_peak(),
        _ => return Err(Code::InvalidValue.into()),
    }
    Ok(())
}

#[entry(cuMemPoolGetAccess, cudaMemPoolGetAccess)]
fn access(process: &Process, out: Out<u32>, handle: Handle, place: In<Location>) -> Result {
    let is_own = place.get()?.device(process)? == Some(get(process, handle)?.device);
    out.set(if is_own { CU_MEM_ACCESS_FLAGS_PROT_READWRITE } else { 0 })
}

#[entry(cuMemPoolSetAccess, cudaMemPoolSetAccess)]
fn set_access(process: &Process, handle: Handle, list: List<Access>) -> Result {
    check_access(process, get(process, handle)?.device, list)
}

/// Only a pool's own device can reach it, and always does.
pub fn check_access(process: &Process, device: usize, list: List<Access>) -> Result {
    for Access { place, flags } in list.read()? {
        let is_own = place.device(process)? == Some(device);
        if flags != if is_own { CU_MEM_ACCESS_FLAGS_PROT_READWRITE } else { 0 } {
            return Err(Code::InvalidDevice.into());
        }
    }
    Ok(())
}

#[entry(cuMemAllocFromPoolAsync, cudaMallocFromPoolAsync, _ptsz)]
#[entry(cuMemAllocAsync, cudaMallocAsync, _ptsz; pool = None)]
async fn allocate(
    process: &Process,
    out: Out<u64>,
    bytes: u64,
    pool: Option<Handle>,
    stream: Handle,
) -> Result {
    let ((mut context, stream), out) = (process.stream(stream).await?, out.required()?);
    let pool = get(process, pool.unwrap_or_else(|| chosen(process, context.device())))?;
    if pool.device != context.device() {
        context = process.primary_context(pool.device).await?;
    }
    context.call().await?;
    if bytes == 0 {
        return out.set(0);
    }
    if stream.is_capturing() {
        let address = context.graph_heap().allocate_in_capture(&context, &stream, bytes).await?;
        return out.set(address.0);
    }
    check_no_capture_forbids(process)?;
    out.set(pool.allocate(&context, &stream, bytes).await?.0)
}

#[entry(cuMemFreeAsync, cudaFreeAsync, _ptsz)]
async fn free(process: &Process, address: Address, stream: Handle) -> Result {
    let (context, stream) = process.stream(stream).await?;
    context.free_in_order(&stream, address.on_device()).await
}
