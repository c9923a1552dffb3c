//! A device's attributes, by the numbers that `CUdevice_attribute` and `cudaDeviceAttr` share.
//!
//! Fixed figures are those of compute capabilities 8.6 and 8.9 in the CUDA programming guide.

use egpusim_cuda::{
    Code, Result, Shape, THREADS_PER_MULTIPROCESSOR, most_blocks_per_multiprocessor,
};
use egpusim_driver::gpu::Info;
use egpusim_ffi::{Out, Process, entry};

pub(crate) const WARP_THREADS: u32 = 32;
pub(crate) const PITCH_ALIGNMENT: u64 = 512;
pub(crate) const TEXTURE_PITCH_ALIGNMENT: u64 = 32;
pub(crate) const MOST_PITCH: u64 = i32::MAX as u64;
const LAST_ATTRIBUTE: i32 = 147;

#[entry(cuDeviceGetAttribute, cudaDeviceGetAttribute)]
async fn get(process: &Process, value: Out<i32>, which: i32, device: i32) -> Result<()> {
    value.set(attribute(process, process.ordinal(device)?, which)?)
}

/// One attribute of a device. Those of features that it lacks are zero.
pub fn attribute(process: &Process, device: usize, which: i32) -> Result<i32> {
    let (info, gpu) = (process.info(device)?, process.gpu(device));
    let value = match which {
        1 => Shape::MAX_THREADS,
        2..=4 => Shape::MAX_BLOCK[which as usize - 2],
        5..=7 => Shape::MAX_GRID[which as usize - 5],
        8 => 48 << 10, // shared memory of a block, without opting in
        9 => 64 << 10, // constant memory
        10 => WARP_THREADS,
        11 => MOST_PITCH as u32,
        12 | 82 => 64 << 10, // registers of a block, and of a multiprocessor
        13 => info.boost_mhz * 1000,
        14 | 30 => PITCH_ALIGNMENT as u32, // of textures and surfaces
        16 => info.multiprocessors,
        17 => gpu.policy().kernel_timeout().is_some().into(),
        33 => process.pci_function(device).map_or(0, |function| function.bdf.bus().into()),
        36 => info.memory_mhz * 1000,
        37 => info.memory_bus_bits,
        38 => info.l2_bytes,
        39 => THREADS_PER_MULTIPROCESSOR,
        40 => 2,             // copy engines
        50 => device as u32, // each port is a PCI domain
        51 => TEXTURE_PITCH_ALIGNMENT as u32,
        75 => info.capability.0,
        76 => info.capability.1,
        81 => Info::SHARED_BYTES_PER_MULTIPROCESSOR,
        87 => 64, // single over double precision
        97 => Info::MAX_SHARED_BYTES_PER_BLOCK,
        106 => most_blocks_per_multiprocessor(&info),
        108 => info.l2_bytes / 8 * 5, // guessed: the most of L2 that can be set aside
        109 => 128 << 20, // the largest window that can use it
        111 => Info::RESERVED_SHARED_BYTES_PER_BLOCK,
        126 => 1,               // memory synchronisation domains
        131 | 134 => u32::MAX, // no NUMA node
        139 => process
            .pci_function(device)
            .map_or(0, |function| u32::from(function.device_id) << 16 | u32::from(function.vendor_id)),
        15 // copies overlap kernels
        | 19 // host memory can be mapped
        | 31 // kernels overlap
        | 41 // unified addressing
        | 78 // stream priorities
        | 79 | 80 // global and local memory are cached in L1
        | 83 | 89 // managed memory, which the host may use meanwhile
        | 90 // preemption
        | 95 // cooperative launch
        | 99 // host memory can be registered
        | 102 // addresses can be reserved and mapped
        | 115 // memory pools
        | 122 | 123 => 1, // streams can wait for 64-bit values, and for NOR
        _ if (1..=LAST_ATTRIBUTE).contains(&which) => crate::image::limit(which).unwrap_or(0),
        _ => return Err(Code::InvalidValue.into()),
    };
    Ok(value as i32)
}
