// Holds each member of cudaDeviceProp, as this toolkit's header lays it out, against its attribute.
// Prints those that differ.
#include <cuda_runtime.h>
#include <stdio.h>
#include <string.h>

#define SAME(member, attribute)                                                            \
  if (cudaDeviceGetAttribute(&value, cudaDevAttr##attribute, 0) || gpu.it.member != value) \
    wrong += printf(#member " is %ld, not %d\n", (long)gpu.it.member, value)

int main() {
  struct { cudaDeviceProp it; char after; } gpu;
  int value, wrong = 0;
  memset(&gpu, 7, sizeof gpu);
  if (cudaGetDeviceProperties(&gpu.it, 0) || gpu.after != 7) return 2;
  SAME(sharedMemPerBlock, MaxSharedMemoryPerBlock); SAME(warpSize, WarpSize); SAME(memPitch, MaxPitch);
  SAME(maxGridSize[2], MaxGridDimZ); SAME(totalConstMem, TotalConstantMemory); SAME(minor, ComputeCapabilityMinor);
  SAME(multiProcessorCount, MultiProcessorCount); SAME(canMapHostMemory, CanMapHostMemory);
  SAME(maxTexture2D[1], MaxTexture2DHeight); SAME(surfaceAlignment, SurfaceAlignment); SAME(pciBusID, PciBusId);
  SAME(asyncEngineCount, AsyncEngineCount); SAME(memoryBusWidth, GlobalMemoryBusWidth); SAME(l2CacheSize, L2CacheSize);
  SAME(persistingL2CacheMaxSize, MaxPersistingL2CacheSize); SAME(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
  SAME(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor); SAME(managedMemory, ManagedMemory);
  SAME(concurrentManagedAccess, ConcurrentManagedAccess); SAME(cooperativeLaunch, CooperativeLaunch);
  SAME(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin); SAME(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
  SAME(accessPolicyMaxWindowSize, MaxAccessPolicyWindowSize); SAME(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
  SAME(hostRegisterSupported, HostRegisterSupported); SAME(memoryPoolsSupported, MemoryPoolsSupported);
#if CUDART_VERSION < 13000
  SAME(clockRate, ClockRate); SAME(deviceOverlap, GpuOverlap); SAME(computeMode, ComputeMode);
  SAME(memoryClockRate, MemoryClockRate); SAME(singleToDoublePrecisionPerfRatio, SingleToDoublePrecisionPerfRatio);
#endif
  return wrong > 0;
}
