//! Allocating and freeing device, pinned, registered and managed memory.

use std::cell::RefCell;
use std::collections::BTreeMap;

use egpusim_capi::{Address, Handle, Library, Out, Process, entry, runtime_major};
use egpusim_cuda::{Code, DevicePtr, RegionKind, Result};

use crate::attributes::{MOST_PITCH, PITCH_ALIGNMENT};
use crate::{check_flags, pool, require};

const HOST_ALLOC_FLAGS: u32 = 0x7;
const HOST_REGISTER_FLAGS: u32 = 0xf;
const MAPPED_FLAG: u32 = 0x2;
const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;
const ATTACH_SINGLE: u32 = 4;

/// The flags that each pinned allocation was made with. They change nothing: all of it is
/// portable, mapped and cached.
#[derive(Default)]
struct HostFlags(RefCell<BTreeMap<DevicePtr, u32>>);

/// `cudaPitchedPtr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Pitched<A = Address> {
    pub start: A,
    pub pitch: u64,
    pub width: u64,
    pub rows: u64,
}

/// `cudaExtent` or `cudaPos`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Triple {
    pub x: u64,
    pub y: u64,
    pub z: u64,
}

/// Only the Runtime API lets a program ask for nothing.
fn check_size(process: &Process, bytes: u64) -> Result<()> {
    require(bytes > 0 || process.library() == Library::Runtime)
}

#[entry(cuMemAlloc_v2, cudaMalloc)]
async fn allocate(process: &Process, address: Out<u64>, bytes: u64) -> Result<()> {
    let (context, address) = (process.context().await?, address.required()?);
    check_size(process, bytes)?;
    crate::capture_mode::check_may_allocate(&context)?;
    address.set(0)?;
    address.set(context.allocate(bytes).await?.0)
}

async fn allocate_rows(process: &Process, width: u64, rows: u64) -> Result<(DevicePtr, u64)> {
    let context = process.context().await?;
    let pitch =
        width.checked_next_multiple_of(PITCH_ALIGNMENT).filter(|&pitch| pitch <= MOST_PITCH);
    let pitch = pitch.ok_or(Code::InvalidValue)?;
    let bytes = pitch.saturating_mul(rows);
    check_size(process, bytes)?;
    Ok((context.allocate(bytes).await?, if bytes == 0 { 0 } else { pitch }))
}

#[entry(cudaMallocPitch)]
async fn allocate_pitched(
    process: &Process,
    address: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    rows: u64,
) -> Result<()> {
    let (address, pitch) = (address.required()?, pitch.required()?);
    let made = allocate_rows(process, width, rows).await?;
    address.set(made.0.0).and(pitch.set(made.1))
}

#[entry(cuMemAllocPitch_v2)]
async fn allocate_pitched_for(
    process: &Process,
    address: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    rows: u64,
    element_bytes: u32,
) -> Result<()> {
    require(matches!(element_bytes, 4 | 8 | 16))?;
    allocate_pitched(process, address, pitch, width, rows).await
}

#[entry(cudaMalloc3D)]
async fn allocate_volume(process: &Process, volume: Out<Pitched<u64>>, size: Triple) -> Result<()> {
    let volume = volume.required()?;
    let (start, pitch) = allocate_rows(process, size.x, size.y.saturating_mul(size.z)).await?;
    volume.set(Pitched { start: start.0, pitch, width: size.x, rows: size.y })
}

#[entry(cuMemFree_v2, cudaFree)]
async fn free(process: &Process, address: Address) -> Result<()> {
    if address.is_null() && process.library() == Library::Driver {
        return Ok(());
    }
    process.context().await?.free(address.on_device()).await?;
    pool::forget(process, address.on_device());
    Ok(())
}

#[entry(cuMemGetInfo_v2, cudaMemGetInfo)]
async fn usage(process: &Process, free: Out<u64>, total: Out<u64>) -> Result<()> {
    let usage = process.context().await?.vram_use().await?;
    free.set_if_wanted(usage.free_bytes);
    total.set_if_wanted(usage.total_bytes);
    Ok(())
}

#[entry(cuMemHostAlloc, cudaHostAlloc)]
async fn allocate_pinned(process: &Process, out: Out<u64>, bytes: usize, flags: u32) -> Result<()> {
    let (context, out) = (process.context().await?, out.required()?);
    check_flags(flags, HOST_ALLOC_FLAGS)?;
    let address = context.allocate_pinned(bytes).await?.address;
    process.extension::<HostFlags>().0.borrow_mut().insert(address, flags);
    out.set(address.0)
}

#[entry(cuMemAllocHost_v2, cudaMallocHost)]
async fn allocate_plain_pinned(process: &Process, address: Out<u64>, bytes: usize) -> Result<()> {
    allocate_pinned(process, address, bytes, 0).await
}

#[entry(cuMemFreeHost, cudaFreeHost)]
async fn free_pinned(process: &Process, address: Address) -> Result<()> {
    process.context().await?.free_pinned(address.on_device()).await?;
    process.extension::<HostFlags>().0.borrow_mut().remove(&address.on_device());
    Ok(())
}

#[entry(cuMemHostRegister_v2, cuMemHostRegister, cudaHostRegister)]
async fn register(process: &Process, address: Address, bytes: u64, flags: u32) -> Result<()> {
    check_flags(flags, HOST_REGISTER_FLAGS)?;
    process.register(address, bytes).await
}

#[entry(cuMemHostUnregister, cudaHostUnregister)]
async fn unregister(process: &Process, address: Address) -> Result<()> {
    process.unregister(address).await
}

/// The device's address for pinned or registered memory, and where its allocation starts.
fn mapping(process: &Process, address: Address) -> Result<(DevicePtr, DevicePtr)> {
    let mapped = process.alias_of(address, 0).unwrap_or(address.on_device());
    let region = process.runtime().region(mapped);
    let is_pinned = |kind| matches!(kind, RegionKind::Pinned | RegionKind::Registered);
    let region = region.filter(|region| is_pinned(region.kind)).ok_or(Code::InvalidValue)?;
    Ok((mapped, region.address))
}

#[entry(cuMemHostGetDevicePointer_v2, cudaHostGetDevicePointer)]
async fn device_pointer(process: &Process, out: Out<u64>, host: Address, flags: u32) -> Result<()> {
    process.context().await?.call().await?;
    check_flags(flags, 0)?;
    out.set(mapping(process, host)?.0.0)
}

#[entry(cuMemHostGetFlags, cudaHostGetFlags)]
async fn pinned_flags(process: &Process, flags: Out<u32>, address: Address) -> Result<()> {
    process.context().await?.call().await?;
    let (_, start) = mapping(process, address)?;
    let given = process.extension::<HostFlags>().0.borrow().get(&start).copied();
    flags.set(given.unwrap_or(0) | MAPPED_FLAG)
}

#[entry(cuMemAllocManaged, cudaMallocManaged)]
async fn allocate_managed(
    process: &Process,
    out: Out<u64>,
    bytes: usize,
    flags: u32,
) -> Result<()> {
    let (context, out) = (process.context().await?, out.required()?);
    require(matches!(flags, ATTACH_GLOBAL | ATTACH_HOST))?;
    check_size(process, bytes as u64)?;
    out.set(context.allocate_managed(bytes).await?.address.0)
}

/// Managed memory never leaves the host, so a hint about its place is checked and has no effect.
async fn hint(process: &Process, stream: Handle, address: Address, bytes: u64) -> Result<()> {
    process.stream(stream).await?.0.call().await?;
    let region = process.runtime().region(address.on_device());
    require(region.is_some_and(|region| {
        let room = region.bytes - (address.value() - region.address.0);
        region.kind == RegionKind::Managed && bytes <= room
    }))
}

/// The place was a device's ordinal, or -1 for the host.
#[entry(cuMemPrefetchAsync, cuMemPrefetchAsync_ptsz)]
async fn prefetch(
    process: &Process,
    address: Address,
    bytes: u64,
    device: i32,
    stream: Handle,
) -> Result<()> {
    if device != -1 {
        process.ordinal(device)?;
    }
    hint(process, stream, address, bytes).await
}

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Location {
    kind: i32,
    id: i32,
}

impl Location {
    /// The device, or none for the host.
    pub fn device(self, process: &Process) -> Result<Option<usize>> {
        match self.kind {
            1 => process.ordinal(self.id).map(Some),
            2..=4 => Ok(None),
            _ => Err(Code::InvalidValue.into()),
        }
    }
}

#[entry(
    cuMemPrefetchAsync_v2,
    cuMemPrefetchAsync_v2_ptsz,
    cudaMemPrefetchAsync_v2,
    cudaMemPrefetchAsync_v2_ptsz
)]
async fn prefetch_to(
    process: &Process,
    address: Address,
    bytes: u64,
    place: Location,
    flags: u32,
    stream: Handle,
) -> Result<()> {
    place.device(process)?;
    check_flags(flags, 0)?;
    hint(process, stream, address, bytes).await
}

/// CUDA 13 gave this name the later signature. The registers that the earlier one uses are the
/// same: its device is the first half of `place`, and its stream is where the flags are.
#[entry(cudaMemPrefetchAsync, cudaMemPrefetchAsync_ptsz)]
async fn prefetch_either(
    process: &Process,
    address: Address,
    bytes: u64,
    place: Location,
    flags: u64,
    stream: Handle,
) -> Result<()> {
    match runtime_major() {
        12 => prefetch(process, address, bytes, place.kind, Handle(flags)).await,
        _ => prefetch_to(process, address, bytes, place, flags as u32, stream).await,
    }
}

/// The last argument, a device or a location, is not read.
#[entry(cuMemAdvise, cuMemAdvise_v2, cudaMemAdvise, cudaMemAdvise_v2)]
async fn advise(process: &Process, address: Address, bytes: u64, advice: u32) -> Result<()> {
    require((1..=6).contains(&advice))?;
    hint(process, Handle::NULL, address, bytes).await
}

#[entry(
    cuStreamAttachMemAsync,
    cuStreamAttachMemAsync_ptsz,
    cudaStreamAttachMemAsync,
    cudaStreamAttachMemAsync_ptsz
)]
async fn attach(
    process: &Process,
    stream: Handle,
    address: Address,
    bytes: u64,
    flags: u32,
) -> Result<()> {
    require(matches!(flags, ATTACH_GLOBAL | ATTACH_HOST | ATTACH_SINGLE))?;
    hint(process, stream, address, bytes).await
}
