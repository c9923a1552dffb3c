//! Devices: counting, naming and choosing them, and what they can do for each other.

pub mod attributes;
mod properties;

use egpusim_cuda::{Code, Result, require};
use egpusim_ffi::{Handle, In, Out, Process, Text, entry};

use crate::nvidia::*;
use crate::{attribute, check_flags};

#[entry(cuDeviceGetCount, cudaGetDeviceCount)]
fn count(process: &Process, count: Out<i32>) -> Result {
    count.set(process.device_count() as i32)
}

#[entry(cuDeviceGet)]
fn get(process: &Process, device: Out<i32>, ordinal: i32) -> Result {
    process.ordinal(ordinal)?;
    device.set(ordinal)
}

#[entry(cuDeviceGetName)]
fn name(process: &Process, name: Out<u8>, capacity: i32, device: i32) -> Result {
    name.set_text(&process.info(process.ordinal(device)?)?.name, capacity.max(0) as usize)
}

#[entry(cuDeviceGetUuid, cuDeviceGetUuid_v2)]
fn uuid(process: &Process, uuid: Out<[u8; 16]>, device: i32) -> Result {
    uuid.set(process.info(process.ordinal(device)?)?.uuid)
}

#[entry(cuDeviceTotalMem_v2)]
fn total_memory(process: &Process, bytes: Out<u64>, device: i32) -> Result {
    bytes.set(process.info(process.ordinal(device)?)?.vram_bytes)
}

#[entry(cuDeviceComputeCapability)]
fn capability(process: &Process, major: Out<u32>, minor: Out<u32>, device: i32) -> Result {
    let capability = process.info(process.ordinal(device)?)?.capability;
    major.set(capability.0).and(minor.set(capability.1))
}

fn bus_id(process: &Process, device: usize) -> Result<String> {
    let bus = attribute(process, device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?;
    Ok(format!("{device:04X}:{bus:02X}:00.0"))
}

#[entry(cuDeviceGetPCIBusId, cudaDeviceGetPCIBusId)]
fn get_bus_id(process: &Process, id: Out<u8>, capacity: i32, device: i32) -> Result {
    id.set_text(&bus_id(process, process.ordinal(device)?)?, capacity.max(0) as usize)
}

#[entry(cuDeviceGetByPCIBusId, cudaDeviceGetByPCIBusId)]
fn find_by_bus_id(process: &Process, device: Out<i32>, id: Text) -> Result {
    require(id.get()?.contains(':'))?;
    let found = process.device_at(&id.get()?).ok_or(Code::InvalidDevice)?;
    let ordinal = process.ordinal_of(found);
    process.ordinal(ordinal)?;
    device.set(ordinal)
}

#[entry(cudaSetDevice)]
async fn choose(process: &Process, device: i32) -> Result {
    let device = process.ordinal(device)?;
    process.set_current(process.primary(device));
    process.primary_context(device).await.map(drop)
}

/// The first of the list becomes the device of a thread that has none yet.
#[entry(cudaSetValidDevices)]
fn set_valid_devices(process: &Process, list: In<i32>, len: i32) -> Result {
    require((0..=process.device_count() as i32).contains(&len))?;
    let devices = list.array(len as usize)?.into_iter().map(|device| process.ordinal(device));
    let devices = devices.collect::<Result<Vec<_>>>()?;
    if let Some(&first) = devices.first().filter(|_| process.current() == Handle::NULL) {
        process.set_current(process.primary(first));
    }
    Ok(())
}

#[entry(cudaInitDevice)]
async fn prepare(process: &Process, device: i32, device_flags: u32, flags: u32) -> Result {
    let device = process.ordinal(device)?;
    check_flags(flags, cudaInitDeviceFlagsAreValid)?;
    if flags == cudaInitDeviceFlagsAreValid {
        check_flags(device_flags, CU_CTX_FLAGS_MASK)?;
        process.slot(process.primary(device))?.flags.set(device_flags);
    }
    process.primary_context(device).await.map(drop)
}

#[entry(cudaGetDevice, cuCtxGetDevice)]
fn current(process: &Process, device: Out<i32>) -> Result {
    device.set(process.ordinal_of(process.device()?))
}

#[entry(cudaSetDeviceFlags)]
fn set_flags(process: &Process, flags: u32) -> Result {
    check_flags(flags, CU_CTX_FLAGS_MASK)?;
    require((flags & CU_CTX_SCHED_MASK).count_ones() <= 1)?;
    process.slot(process.primary(process.device()?))?.flags.set(flags);
    Ok(())
}

#[entry(cudaGetDeviceFlags)]
fn get_flags(process: &Process, flags: Out<u32>) -> Result {
    flags.set(process.slot(process.primary(process.device()?))?.flags.get() | CU_CTX_MAP_HOST)
}

#[entry(cudaDeviceReset, cudaThreadExit)]
async fn reset(process: &Process) -> Result {
    let slot = process.slot(process.primary(process.device()?))?;
    // As on a real GPU, what kernels have yet to print still comes out.
    if let Some(context) = slot.core() {
        _ = context.synchronize().await;
    }
    process.deactivate(&slot).await;
    slot.flags.take();
    Ok(())
}

/// Each GPU is at the end of its own cable, so none can reach another's memory. Copies between
/// them go through the host.
#[entry(cuDeviceCanAccessPeer, cudaDeviceCanAccessPeer)]
fn can_access_peer(process: &Process, can: Out<i32>, device: i32, peer: i32) -> Result {
    process.ordinal(device).and(process.ordinal(peer))?;
    can.set(0)
}

#[entry(cuDeviceGetP2PAttribute, cudaDeviceGetP2PAttribute)]
fn peer_attribute(process: &Process, value: Out<i32>, which: u32, from: i32, to: i32) -> Result {
    if process.ordinal(from)? == process.ordinal(to)? {
        return Err(Code::InvalidDevice.into());
    }
    require((1..=CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED).contains(&which))?;
    value.set(0)
}

#[entry(cudaDeviceEnablePeerAccess)]
fn enable_peer_device(process: &Process, peer: i32, flags: u32) -> Result {
    process.ordinal(peer)?;
    check_flags(flags, 0)?;
    Err(Code::PeerAccessUnsupported.into())
}

#[entry(cudaDeviceDisablePeerAccess)]
fn disable_peer_device(process: &Process, peer: i32) -> Result {
    process.ordinal(peer)?;
    Err(Code::PeerAccessNotEnabled.into())
}

#[entry(cuCtxEnablePeerAccess)]
fn enable_peer_context(process: &Process, peer: Handle, flags: u32) -> Result {
    process.slot(peer)?;
    check_flags(flags, 0)?;
    Err(Code::PeerAccessUnsupported.into())
}

#[entry(cuCtxDisablePeerAccess)]
fn disable_peer_context(process: &Process, peer: Handle) -> Result {
    process.slot(peer)?;
    Err(Code::PeerAccessNotEnabled.into())
}
