// What the kernels share. To remake NAME.ptx: nvcc -arch=compute_86 -ptx NAME.cu
#include <cuda_fp16.h>
#include <mma.h>
#define TID threadIdx.x
#define GID (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)
#define KERNEL extern "C" __global__ void

__device__ inline unsigned mix(unsigned h) {
  h = (h ^ h >> 16) * 0x7feb352du, h = (h ^ h >> 15) * 0x846ca68bu;
  return h ^ h >> 16;
}
__device__ inline float warp_sum(float a) {
  for (int step = 16; step; step /= 2) a += __shfl_xor_sync(~0u, a, step);
  return a;
}
