//! Allocating and freeing device, pinned, registered and managed memory.

pub mod advice;
pub mod memset;
mod pointer_attributes;
pub mod pool;
mod virtual_memory;

use std::cell::RefCell;
use std::collections::BTreeMap;

use egpusim_cuda::{Code, Context, DevicePtr, RegionKind, Result, require};
use egpusim_ffi::{Address, Library, Out, Process, Void, c_struct, entry};

use crate::check_flags;
use crate::device::attributes::{MOST_PITCH, PITCH_ALIGNMENT};
use crate::nvidia::*;
use crate::stream::capture_mode::check_no_capture_forbids;

const HOST_ALLOC_FLAGS: u32 =
    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
const HOST_REGISTER_FLAGS: u32 =
    CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY;

/// The flags that each pinned allocation was made with. They change nothing: all of it is
/// portable, mapped and cached.
#[derive(Default)]
struct HostFlags(RefCell<BTreeMap<DevicePtr, u32>>);

/// `cudaPitchedPtr`.
#[c_struct]
pub(crate) struct Pitched<A = Address> {
    pub start: A,
    pub pitch: u64,
    pub width: u64,
    pub rows: u64,
}

/// `cudaExtent` or `cudaPos`.
#[c_struct]
pub(crate) struct Triple {
    pub x: u64,
    pub y: u64,
    pub z: u64,
}

/// Only the Runtime API lets a program ask for nothing.
fn check_size(process: &Process, bytes: u64) -> Result {
    require(bytes > 0 || process.library() == Library::Runtime)
}

/// The current context, for a call that a capture may forbid.
async fn context(process: &Process) -> Result<Context> {
    let context = process.context().await?;
    check_no_capture_forbids(process).map(|()| context)
}

#[entry(cuMemAlloc_v2, cudaMalloc)]
async fn allocate(process: &Process, address: Out<u64>, bytes: u64) -> Result {
    let (context, address) = (context(process).await?, address.required()?);
    check_size(process, bytes)?;
    address.set(0)?;
    address.set(context.allocate(bytes).await?.0)
}

async fn allocate_rows(process: &Process, width: u64, rows: u64) -> Result<(DevicePtr, u64)> {
    let context = context(process).await?;
    let pitch =
        width.checked_next_multiple_of(PITCH_ALIGNMENT).filter(|&pitch| pitch <= MOST_PITCH);
    let pitch = pitch.ok_or(Code::InvalidValue)?;
    let bytes = pitch.saturating_mul(rows);
    check_size(process, bytes)?;
    Ok((context.allocate(bytes).await?, if bytes == 0 { 0 } else { pitch }))
}

#[entry(cuMemAllocPitch_v2)]
#[entry(cudaMallocPitch; element_bytes = 4)]
async fn allocate_pitched(
    process: &Process,
    [address, pitch]: [Out<u64>; 2],
    [width, rows]: [u64; 2],
    element_bytes: u32,
) -> Result {
    require(matches!(element_bytes, 4 | 8 | 16))?;
    let (address, pitch) = (address.required()?, pitch.required()?);
    let made = allocate_rows(process, width, rows).await?;
    address.set(made.0.0).and(pitch.set(made.1))
}

#[entry(cudaMalloc3D)]
async fn allocate_volume(process: &Process, volume: Out<Pitched<u64>>, size: Triple) -> Result {
    let volume = volume.required()?;
    let (start, pitch) = allocate_rows(process, size.x, size.y.saturating_mul(size.z)).await?;
    volume.set(Pitched { start: start.0, pitch, width: size.x, rows: size.y })
}

#[entry(cuMemFree_v2, cudaFree)]
async fn free(process: &Process, address: Address) -> Result {
    if address.is_null() && process.library() == Library::Driver {
        return Ok(());
    }
    context(process).await?.free(address.on_device()).await
}

#[entry(cuMemGetInfo_v2, cudaMemGetInfo)]
async fn usage(process: &Process, free: Out<u64>, total: Out<u64>) -> Result {
    let usage = process.context().await?.vram_use().await?;
    free.set_if_wanted(usage.free_bytes);
    total.set_if_wanted(usage.total_bytes);
    Ok(())
}

#[entry(cuMemHostAlloc, cudaHostAlloc)]
#[entry(cuMemAllocHost_v2, cudaMallocHost; flags = 0)]
async fn allocate_pinned(process: &Process, out: Out<u64>, bytes: usize, flags: u32) -> Result {
    let (context, out) = (context(process).await?, out.required()?);
    check_flags(flags, HOST_ALLOC_FLAGS)?;
    let address = context.allocate_pinned(bytes).await?.address;
    process.extension::<HostFlags>().0.borrow_mut().insert(address, flags);
    out.set(address.0)
}

#[entry(cuMemFreeHost, cudaFreeHost)]
async fn free_pinned(process: &Process, address: Address) -> Result {
    context(process).await?.free_pinned(address.on_device()).await?;
    process.extension::<HostFlags>().0.borrow_mut().remove(&address.on_device());
    Ok(())
}

#[entry(cuMemHostRegister_v2, cuMemHostRegister, cudaHostRegister)]
async fn register(process: &Process, address: Void, bytes: u64, flags: u32) -> Result {
    // As on a real GPU, `CU_MEMHOSTREGISTER_IOMEMORY` is a bad value for ordinary memory.
    check_flags(flags, HOST_REGISTER_FLAGS)?;
    if flags & CU_MEMHOSTREGISTER_READ_ONLY != 0 {
        return Err(Code::NotSupported.because("memory cannot be registered read-only"));
    }
    process.register(address, bytes).await?;
    process.extension::<HostFlags>().0.borrow_mut().insert(mapping(process, *address)?.1, flags);
    Ok(())
}

#[entry(cuMemHostUnregister, cudaHostUnregister)]
async fn unregister(process: &Process, address: Address) -> Result {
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
async fn device_pointer(process: &Process, out: Out<u64>, host: Address, flags: u32) -> Result {
    process.context().await?.call().await?;
    check_flags(flags, 0)?;
    out.set(mapping(process, host)?.0.0)
}

#[entry(cuMemHostGetFlags, cudaHostGetFlags)]
async fn pinned_flags(process: &Process, flags: Out<u32>, address: Address) -> Result {
    process.context().await?.call().await?;
    let (_, start) = mapping(process, address)?;
    let given = process.extension::<HostFlags>().0.borrow().get(&start).copied();
    flags.set(given.unwrap_or(0) | CU_MEMHOSTALLOC_DEVICEMAP)
}

#[entry(cuMemAllocManaged, cudaMallocManaged)]
async fn allocate_managed(process: &Process, out: Out<u64>, bytes: usize, flags: u32) -> Result {
    let (context, out) = (context(process).await?, out.required()?);
    require(matches!(flags, CU_MEM_ATTACH_GLOBAL | CU_MEM_ATTACH_HOST))?;
    check_size(process, bytes as u64)?;
    let address = context.allocate_managed(bytes).await?.address.0;
    advice::forget(process, address..address + bytes as u64);
    out.set(address)
}

/// `CUmemLocation`.
#[c_struct]
#[derive(Default)]
pub(crate) struct Location {
    pub kind: u32,
    pub id: i32,
}

impl Location {
    /// From the older way to name a place: a device's ordinal, or -1 for the host.
    pub fn of_ordinal(id: i32) -> Self {
        let kind = if id == -1 { CU_MEM_LOCATION_TYPE_HOST } else { CU_MEM_LOCATION_TYPE_DEVICE };
        Self { kind, id }
    }

    /// The device, or none for the host.
    pub fn device(self, process: &Process) -> Result<Option<usize>> {
        match self.kind {
            CU_MEM_LOCATION_TYPE_DEVICE => process.ordinal(self.id).map(Some),
            CU_MEM_LOCATION_TYPE_HOST..=CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT => Ok(None),
            _ => Err(Code::InvalidValue.into()),
        }
    }
}
