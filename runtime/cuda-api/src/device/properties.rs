//! `cudaDeviceProp`, filled from the device's attributes so that the two cannot disagree.

use egpusim_cuda::{Result, require};
use egpusim_ffi::{Address, Out, Process, Void, entry};

use crate::attribute;
use crate::nvidia::*;

/// All of a machine's GPUs are alike, so the first is as good a match as any.
#[entry(cudaChooseDevice)]
fn choose(_: &Process, device: Out<i32>, wanted: Address) -> Result {
    require(!wanted.is_null())?;
    device.set(0)
}

#[entry(cudaGetDeviceProperties; layout = &DEVICE_PROP_13)]
#[entry(cudaGetDeviceProperties_v2, cudaGetDeviceProperties_cuda12; layout = &DEVICE_PROP_12)]
fn properties(process: &Process, out: Void, ordinal: i32, layout: &Struct) -> Result {
    let (out, device) = (out.output().required()?, process.ordinal(ordinal)?);
    let (info, mut bytes) = (process.info(device)?, vec![0; layout.bytes]);
    for field in layout.fields {
        let mut value = match field.name {
            "name" => info.name.as_bytes().to_vec(),
            "uuid" => info.uuid.to_vec(),
            "totalGlobalMem" => info.vram_bytes.to_le_bytes().to_vec(),
            _ => Vec::new(),
        };
        if let Some(first) = attribute_of(field.name) {
            for which in first..first + field.count {
                let number = i64::from(attribute(process, device, which)?);
                value.extend(&number.to_le_bytes()[..field.bytes]);
            }
        }
        bytes[field.offset..][..value.len()].copy_from_slice(&value);
    }
    out.set_all(bytes)
}

/// An array's elements are this attribute and those that follow it.
fn attribute_of(field: &str) -> Option<u32> {
    Some(match field {
        "sharedMemPerBlock" => CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK,
        "regsPerBlock" => CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK,
        "warpSize" => CU_DEVICE_ATTRIBUTE_WARP_SIZE,
        "memPitch" => CU_DEVICE_ATTRIBUTE_MAX_PITCH,
        "maxThreadsPerBlock" => CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        "maxThreadsDim" => CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
        "maxGridSize" => CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
        "clockRate" => CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
        "totalConstMem" => CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY,
        "major" => CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        "minor" => CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        "textureAlignment" => CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT,
        "texturePitchAlignment" => CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT,
        "deviceOverlap" => CU_DEVICE_ATTRIBUTE_GPU_OVERLAP,
        "multiProcessorCount" => CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
        "kernelExecTimeoutEnabled" => CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT,
        "integrated" => CU_DEVICE_ATTRIBUTE_INTEGRATED,
        "canMapHostMemory" => CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY,
        "computeMode" => CU_DEVICE_ATTRIBUTE_COMPUTE_MODE,
        "maxTexture1D" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH,
        "maxTexture1DMipmap" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH,
        "maxTexture1DLinear" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH,
        "maxTexture2D" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH,
        "maxTexture2DMipmap" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH,
        "maxTexture2DLinear" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH,
        "maxTexture2DGather" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_WIDTH,
        "maxTexture3D" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH,
        "maxTexture3DAlt" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE,
        "maxTextureCubemap" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_WIDTH,
        "maxTexture1DLayered" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH,
        "maxTexture2DLayered" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH,
        "maxTextureCubemapLayered" => CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH,
        "maxSurface1D" => CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_WIDTH,
        "maxSurface2D" => CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_WIDTH,
        "maxSurface3D" => CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_WIDTH,
        "maxSurface1DLayered" => CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_LAYERED_WIDTH,
        "maxSurface2DLayered" => CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_WIDTH,
        "maxSurfaceCubemap" => CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_WIDTH,
        "maxSurfaceCubemapLayered" => CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH,
        "surfaceAlignment" => CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT,
        "concurrentKernels" => CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS,
        "ECCEnabled" => CU_DEVICE_ATTRIBUTE_ECC_ENABLED,
        "pciBusID" => CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
        "pciDeviceID" => CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
        "pciDomainID" => CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
        "tccDriver" => CU_DEVICE_ATTRIBUTE_TCC_DRIVER,
        "asyncEngineCount" => CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT,
        "unifiedAddressing" => CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING,
        "memoryClockRate" => CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
        "memoryBusWidth" => CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
        "l2CacheSize" => CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
        "persistingL2CacheMaxSize" => CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE,
        "maxThreadsPerMultiProcessor" => CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
        "streamPrioritiesSupported" => CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED,
        "globalL1CacheSupported" => CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED,
        "localL1CacheSupported" => CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED,
        "sharedMemPerMultiprocessor" => CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
        "regsPerMultiprocessor" => CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR,
        "managedMemory" => CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY,
        "isMultiGpuBoard" => CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD,
        "multiGpuBoardGroupID" => CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD_GROUP_ID,
        "hostNativeAtomicSupported" => CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED,
        "singleToDoublePrecisionPerfRatio" => {
            CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO
        }
        "pageableMemoryAccess" => CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
        "concurrentManagedAccess" => CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
        "computePreemptionSupported" => CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED,
        "canUseHostPointerForRegisteredMem" => {
            CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
        }
        "cooperativeLaunch" => CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH,
        "cooperativeMultiDeviceLaunch" => CU_DEVICE_ATTRIBUTE_COOPERATIVE_MULTI_DEVICE_LAUNCH,
        "sharedMemPerBlockOptin" => CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        "pageableMemoryAccessUsesHostPageTables" => {
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES
        }
        "directManagedMemAccessFromHost" => CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST,
        "maxBlocksPerMultiProcessor" => CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR,
        "accessPolicyMaxWindowSize" => CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE,
        "reservedSharedMemPerBlock" => CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK,
        "hostRegisterSupported" => CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED,
        "sparseCudaArraySupported" => CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED,
        "hostRegisterReadOnlySupported" => CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED,
        "timelineSemaphoreInteropSupported" => {
            CU_DEVICE_ATTRIBUTE_TIMELINE_SEMAPHORE_INTEROP_SUPPORTED
        }
        "memoryPoolsSupported" => CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
        "gpuDirectRDMASupported" => CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
        "gpuDirectRDMAFlushWritesOptions" => {
            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS
        }
        "gpuDirectRDMAWritesOrdering" => CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING,
        "memoryPoolSupportedHandleTypes" => CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES,
        "deferredMappingCudaArraySupported" => {
            CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED
        }
        "ipcEventSupported" => CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED,
        "clusterLaunch" => CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH,
        "unifiedFunctionPointers" => CU_DEVICE_ATTRIBUTE_UNIFIED_FUNCTION_POINTERS,
        "deviceNumaConfig" => CU_DEVICE_ATTRIBUTE_NUMA_CONFIG,
        "deviceNumaId" => CU_DEVICE_ATTRIBUTE_NUMA_ID,
        "mpsEnabled" => CU_DEVICE_ATTRIBUTE_MPS_ENABLED,
        "hostNumaId" => CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID,
        "gpuPciDeviceID" => CU_DEVICE_ATTRIBUTE_GPU_PCI_DEVICE_ID,
        "gpuPciSubsystemID" => CU_DEVICE_ATTRIBUTE_GPU_PCI_SUBSYSTEM_ID,
        "hostNumaMultinodeIpcSupported" => CU_DEVICE_ATTRIBUTE_HOST_NUMA_MULTINODE_IPC_SUPPORTED,
        _ => return None,
    })
}
