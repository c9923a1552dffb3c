//! Memory pools: making and choosing them, and their attributes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use egpusim_cuda::{Code, Result};
use egpusim_ffi::{Address, Handle, In, Out, Process, entry};

use crate::memory::Location;
use crate::{pool_memory, require};

pub(crate) const PINNED_ALLOCATION: u32 = 1;
pub(crate) const READ_WRITE: u32 = 3;

#[derive(Default)]
pub(crate) struct Pool {
    pub device: usize,
    /// Zero for no limit.
    pub most_bytes: u64,
    reuse_is_off: [Cell<bool>; 3],
    pub release_threshold: Cell<u64>,
    pub used: Gauge,
    pub reserved: Gauge,
}

/// A number of bytes, and the most that it has been.
#[derive(Default)]
pub(crate) struct Gauge {
    now: Cell<u64>,
    peak: Cell<u64>,
}

#[derive(Default)]
struct Pools {
    defaults: RefCell<BTreeMap<usize, Handle>>,
    chosen: RefCell<BTreeMap<usize, Handle>>,
}

/// `CUmemPoolProps` or `cudaMemPoolProps`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PoolProperties {
    kind: u32,
    export_kinds: u32,
    place: Location,
    _windows_security: u64,
    most_bytes: u64,
    _reserved: [u64; 7],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Access {
    pub place: Location,
    pub flags: u32,
}

impl Gauge {
    pub fn now(&self) -> u64 {
        self.now.get()
    }

    pub fn raise(&self, bytes: u64) {
        self.now.update(|now| now + bytes);
        self.peak.update(|peak| peak.max(self.now()));
    }

    pub fn lower(&self, bytes: u64) {
        self.now.update(|now| now - bytes);
    }
}

impl PoolProperties {
    /// Those of plain memory on the device with this ordinal.
    pub fn on(ordinal: i32) -> Self {
        let (kind, place) = (PINNED_ALLOCATION, Location::of_ordinal(ordinal));
        Self {
            kind,
            export_kinds: 0,
            place,
            _windows_security: 0,
            most_bytes: 0,
            _reserved: [0; 7],
        }
    }

    /// The device that the memory is to be on.
    pub fn device(self, process: &Process) -> Result<usize> {
        device_for(process, self.kind, self.export_kinds, self.place)
    }
}

/// Only VRAM that stays within the process can be pooled or mapped.
pub(crate) fn device_for(
    process: &Process,
    kind: u32,
    export_kinds: u32,
    place: Location,
) -> Result<usize> {
    require(kind == PINNED_ALLOCATION)?;
    place.device(process)?.filter(|_| export_kinds == 0).ok_or_else(|| {
        Code::NotSupported.because("the memory must be on a device, and cannot be exported")
    })
}

fn default_pool(process: &Process, device: usize) -> Handle {
    let make = || process.handles.insert(Pool { device, ..Pool::default() });
    *process.extension::<Pools>().defaults.borrow_mut().entry(device).or_insert_with(make)
}

pub(crate) fn chosen(process: &Process, device: usize) -> Handle {
    let chosen = process.extension::<Pools>().chosen.borrow().get(&device).copied();
    chosen.unwrap_or_else(|| default_pool(process, device))
}

pub(crate) fn get(process: &Process, handle: Handle) -> Result<Rc<Pool>> {
    process.handles.get(handle).map_err(|_| Code::InvalidValue.into())
}

fn ordinal_at(process: &Process, place: In<Location>, kind: u32) -> Result<i32> {
    Ok(process.ordinal_of(device_for(process, kind, 0, place.get()?)?))
}

#[entry(cuMemGetDefaultMemPool, cudaMemGetDefaultMemPool)]
async fn get_default_at(
    process: &Process,
    pool: Out<Handle>,
    place: In<Location>,
    kind: u32,
) -> Result<()> {
    get_default(process, pool, ordinal_at(process, place, kind)?).await
}

#[entry(cuMemGetMemPool, cudaMemGetMemPool)]
async fn get_chosen_at(
    process: &Process,
    pool: Out<Handle>,
    place: In<Location>,
    kind: u32,
) -> Result<()> {
    get_chosen(process, pool, ordinal_at(process, place, kind)?).await
}

#[entry(cuMemSetMemPool, cudaMemSetMemPool)]
async fn choose_at(process: &Process, place: In<Location>, kind: u32, pool: Handle) -> Result<()> {
    choose(process, ordinal_at(process, place, kind)?, pool).await
}

#[entry(cuDeviceGetDefaultMemPool, cudaDeviceGetDefaultMemPool)]
async fn get_default(process: &Process, pool: Out<Handle>, device: i32) -> Result<()> {
    pool.set(default_pool(process, process.ordinal(device)?))
}

#[entry(cuDeviceGetMemPool, cudaDeviceGetMemPool)]
async fn get_chosen(process: &Process, pool: Out<Handle>, device: i32) -> Result<()> {
    pool.set(chosen(process, process.ordinal(device)?))
}

#[entry(cuDeviceSetMemPool, cudaDeviceSetMemPool)]
async fn choose(process: &Process, device: i32, handle: Handle) -> Result<()> {
    let device = process.ordinal(device)?;
    require(get(process, handle)?.device == device)?;
    process.extension::<Pools>().chosen.borrow_mut().insert(device, handle);
    Ok(())
}

#[entry(cuMemPoolCreate, cudaMemPoolCreate)]
async fn create(process: &Process, out: Out<Handle>, properties: In<PoolProperties>) -> Result<()> {
    let (properties, out) = (properties.get()?, out.required()?);
    let (device, most_bytes) = (properties.device(process)?, properties.most_bytes);
    out.set(process.handles.insert(Pool { device, most_bytes, ..Pool::default() }))
}

#[entry(cuMemPoolDestroy, cudaMemPoolDestroy)]
async fn destroy(process: &Process, handle: Handle) -> Result<()> {
    require(handle != default_pool(process, get(process, handle)?.device))?;
    process.extension::<Pools>().chosen.borrow_mut().retain(|_, chosen| *chosen != handle);
    process.handles.remove::<Pool>(handle)?.release_threshold.take();
    pool_memory::release_excess(process).await;
    Ok(())
}

#[entry(cuMemPoolTrimTo, cudaMemPoolTrimTo)]
async fn trim(process: &Process, handle: Handle, keep_bytes: u64) -> Result<()> {
    let pool = get(process, handle)?;
    pool_memory::release(process, |other, left| !Rc::ptr_eq(other, &pool) || left < keep_bytes)
        .await;
    Ok(())
}

#[entry(cuMemPoolGetAttribute, cudaMemPoolGetAttribute)]
async fn get_attribute(process: &Process, handle: Handle, which: u32, out: Address) -> Result<()> {
    let pool = get(process, handle)?;
    pool_memory::forget_gone(process);
    let gauge = if which < 7 { &pool.reserved } else { &pool.used };
    match which {
        1..=3 => out.output().set(i32::from(!pool.reuse_is_off[which as usize - 1].get())),
        4 => out.output().set(pool.release_threshold.get()),
        5 | 7 => out.output().set(gauge.now()),
        6 | 8 => out.output().set(gauge.peak.get()),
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
    let pool = get(process, handle)?;
    match which {
        1..=3 => pool.reuse_is_off[which as usize - 1].set(value.input::<i32>().get()? == 0),
        4 => pool.release_threshold.set(value.input().get()?),
        6 if value.input::<u64>().get()? == 0 => pool.reserved.peak.set(pool.reserved.now()),
        8 if value.input::<u64>().get()? == 0 => pool.used.peak.set(pool.used.now()),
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
    let is_own = place.get()?.device(process)? == Some(get(process, handle)?.device);
    out.set(if is_own { READ_WRITE } else { 0 })
}

/// Only a pool's own device can reach it, and always does.
#[entry(cuMemPoolSetAccess, cudaMemPoolSetAccess)]
async fn set_access(process: &Process, handle: Handle, list: In<Access>, len: usize) -> Result<()> {
    let device = get(process, handle)?.device;
    for Access { place, flags } in list.array(len)? {
        if flags != if place.device(process)? == Some(device) { READ_WRITE } else { 0 } {
            return Err(Code::InvalidDevice.into());
        }
    }
    Ok(())
}
