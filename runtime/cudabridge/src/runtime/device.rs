//! Choosing, describing and resetting devices.

use egpusim_cuda::{self as cuda, Context};
use egpusim_cuda_api::attribute;
use egpusim_cuda_api::nvidia::*;
use egpusim_ffi::{Out, Process, c_struct, entry};

use super::error::Result;
use super::{Session, check_initialised, initialise, on_device};
use crate::value::char_array;

const MOST_DEVICES: usize = 8;
/// The CUDA attribute for each `int` of `cbDeviceProp`, from `regsPerBlock` to `managedMemory`.
const ATTRIBUTES: [u32; 22] = [
    CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK,
    CU_DEVICE_ATTRIBUTE_WARP_SIZE,
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
    CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
    CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
    CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
    CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
    CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
    CU_DEVICE_ATTRIBUTE_COMPUTE_MODE,
    CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS,
    CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT,
    CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING,
    CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY,
];

/// `cbDeviceProp`.
#[c_struct]
struct Properties {
    name: [u8; 256],
    vram_bytes: u64,
    shared_bytes_per_block: u64,
    attributes: [i32; ATTRIBUTES.len()],
}

#[entry(cbGetDeviceCount)]
async fn count(process: &Process, out: Out<i32>) -> Result {
    out.required()?;
    initialise(process).await?;
    Ok(out.set(process.device_count().min(MOST_DEVICES) as i32)?)
}

#[entry(cbGetDevice)]
async fn current(process: &Process, out: Out<i32>) -> Result {
    out.required()?;
    initialise(process).await?;
    Ok(out.set(process.ordinal_of(process.device()?))?)
}

#[entry(cbSetDevice)]
async fn choose(process: &Process, ordinal: i32) -> Result {
    initialise(process).await?;
    process.set_current(process.primary(process.ordinal(ordinal)?));
    Ok(())
}

#[entry(cbGetDeviceProperties)]
async fn properties(process: &Process, out: Out<Properties>, ordinal: i32) -> Result {
    out.required()?;
    initialise(process).await?;
    let device = process.ordinal(ordinal)?;
    let info = process.info(device)?;
    let mut attributes = [0; ATTRIBUTES.len()];
    for (value, which) in attributes.iter_mut().zip(ATTRIBUTES) {
        *value = attribute(process, device, which)?;
    }
    let shared_bytes = attribute(process, device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?;
    Ok(out.set(Properties {
        name: char_array(&egpusim_admin::display_name(&info)),
        vram_bytes: info.vram_bytes,
        shared_bytes_per_block: shared_bytes as u64,
        attributes,
    })?)
}

#[entry(cbDeviceSynchronize)]
pub(super) async fn synchronize(process: &Process) -> Result {
    on_device(process, Context::synchronize).await
}

#[entry(cbDeviceReset)]
async fn reset(process: &Process) -> Result {
    check_initialised()?;
    Ok(reset_device(process, process.device()?).await?)
}

pub(super) async fn reset_device(process: &Process, device: usize) -> cuda::Result {
    let slot = process.slot(process.primary(device))?;
    if let Some(context) = slot.core() {
        // As on a real GPU, what kernels have yet to print still comes out.
        _ = context.synchronize().await;
    }
    process.deactivate(&slot).await;
    process.extension::<Session>().forget_freed(process);
    Ok(())
}
