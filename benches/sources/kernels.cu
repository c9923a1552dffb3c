// Each kernel once, for both nvcc and OpenCL. All read `in`, write `out`, and have a size `n`.
#ifdef __OPENCL_VERSION__
#define KERNEL(name) __kernel void name(__global const float *in, __global float *out, int n)
#define GLOBAL __global
#define __shared__ __local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define atomicAdd atomic_add
#define FUNCTION __attribute__((noinline))
#define BITS(value) as_uint(value)
#define dp4a(a, b, c) (c + as_char4(a).x * as_char4(b).x + as_char4(a).y * as_char4(b).y + as_char4(a).z * as_char4(b).z + as_char4(a).w * as_char4(b).w)
#define THREAD(axis) (int)get_local_id(axis)
#define BLOCK(axis) (int)get_group_id(axis)
#define INDEX(axis) (int)get_global_id(axis)
#else
#include <mma.h>
#define KERNEL(name) extern "C" __global__ void name(const float *in, float *out, int n)
#define GLOBAL
#define FUNCTION __device__ __noinline__
#define BITS(value) __float_as_uint(value)
#define dp4a __dp4a
#define THREAD(axis) (int)(axis ? threadIdx.y : threadIdx.x)
#define BLOCK(axis) (int)(axis ? blockIdx.y : blockIdx.x)
#define INDEX(axis) (BLOCK(axis) * (int)(axis ? blockDim.y : blockDim.x) + THREAD(axis))
#endif

KERNEL(saxpy) {
  int i = INDEX(0);
  if (i < n) out[i] = 2.5f * in[i] + in[n + i];
}

KERNEL(naive_matmul) {
  int row = INDEX(1), column = INDEX(0);
  GLOBAL const float *b = in + n * n;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += in[row * n + k] * b[k * n + column];
  out[row * n + column] = sum;
}

KERNEL(tiled_matmul) {
  __shared__ float a[16][16], b[16][16];
  int x = THREAD(0), y = THREAD(1), row = INDEX(1), column = INDEX(0);
  float sum = 0;
  for (int base = 0; base < n; base += 16) {
    a[y][x] = in[row * n + base + x];
    b[y][x] = in[n * n + (base + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += a[y][k] * b[k][x];
    __syncthreads();
  }
  out[row * n + column] = sum;
}

// The sum of each 256 elements.
KERNEL(reduction) {
  __shared__ float cells[256];
  int t = THREAD(0);
  cells[t] = in[INDEX(0)];
  for (int step = 128; step; step /= 2) {
    __syncthreads();
    if (t < step) cells[t] += cells[t + step];
  }
  if (t == 0) out[BLOCK(0)] = cells[0];
}

KERNEL(stencil) {
  int x = INDEX(0), y = INDEX(1), i = y * n + x;
  if (x > 0 && x < n - 1 && y > 0 && y < n - 1)
    out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}

// One block of 64 threads for each row of n elements.
KERNEL(softmax) {
  __shared__ float cells[64];
  int t = THREAD(0), row = BLOCK(0) * n;
  float top = -1e30f, sum = 0;
  for (int i = t; i < n; i += 64) top = fmax(top, in[row + i]);
  cells[t] = top;
  for (int step = 32; step; step /= 2) {
    __syncthreads();
    if (t < step) cells[t] = fmax(cells[t], cells[t + step]);
  }
  __syncthreads();
  top = cells[0];
  __syncthreads();
  for (int i = t; i < n; i += 64) sum += out[row + i] = exp(in[row + i] - top);
  cells[t] = sum;
  for (int step = 32; step; step /= 2) {
    __syncthreads();
    if (t < step) cells[t] += cells[t + step];
  }
  __syncthreads();
  float scale = 1 / cells[0];
  for (int i = t; i < n; i += 64) out[row + i] *= scale;
}

// Threads leave the loop at different times.
KERNEL(mandelbrot) {
  float cx = 3.0f * INDEX(0) / n - 2, cy = 3.0f * INDEX(1) / n - 1.5f, x = 0, y = 0;
  int steps = 0;
  for (; steps < 256 && x * x + y * y < 4; steps++) {
    float next = x * x - y * y + cx;
    y = 2 * x * y + cy;
    x = next;
  }
  out[INDEX(1) * n + INDEX(0)] = steps;
}

KERNEL(histogram) {
  atomicAdd((GLOBAL int *)out + (int)(in[INDEX(0)] * 256), 1);
}

KERNEL(blur) {
  int x = INDEX(0), y = INDEX(1);
  if (x < 2 || y < 2 || x >= n - 2 || y >= n - 2) return;
  float sum = 0;
  for (int down = -2; down <= 2; down++)
    for (int across = -2; across <= 2; across++) sum += in[(y + down) * n + x + across];
  out[y * n + x] = sum / 25;
}

// OpenCL forbids recursion.
#ifndef __OPENCL_VERSION__
FUNCTION int fibonacci(int k) { return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2); }

// Lanes recurse to different depths.
KERNEL(recursion) {
  out[INDEX(0)] = fibonacci(n + (int)(in[INDEX(0)] * 4));
}
#endif

FUNCTION float halve(float x) { return 0.5f * x + 0.1f; }
FUNCTION float square(float x) { return x * x; }
FUNCTION float mirror(float x) { return 1.25f - x; }

// Each lane calls through a pointer of its own. OpenCL has no such pointers.
KERNEL(virtual_calls) {
  float x = in[INDEX(0)];
  unsigned choices = BITS(x);
  for (int step = 0; step < n; step++, choices /= 3) {
#ifdef __OPENCL_VERSION__
    x = choices % 3 == 0 ? halve(x) : choices % 3 == 1 ? square(x) : mirror(x);
#else
    float (*volatile chosen)(float) = choices % 3 == 0 ? halve : choices % 3 == 1 ? square : mirror;
    x = chosen(x);
#endif
  }
  out[INDEX(0)] = x + 2;
}

// The median of n elements, by an insertion sort in local memory.
KERNEL(local_sort) {
  float sorted[32];
  for (int i = 0; i < n; i++) {
    float value = in[INDEX(0) + i * 4099];
    int at = i;
    for (; at > 0 && sorted[at - 1] > value; at--) sorted[at] = sorted[at - 1];
    sorted[at] = value;
  }
  out[INDEX(0)] = sorted[n / 2];
}

// Sums of products of 4-bit numbers with bytes.
KERNEL(packed) {
  int i = INDEX(0), sum = 0;
  for (int k = 0; k < 64; k++) sum = dp4a((int)(BITS(in[i + k * n]) >> (i & 4) & 0x0f0f0f0f), (int)BITS(in[k]), sum);
  out[i] = sum;
}

// A sparse matrix with 16 entries in each row, at random among n columns, times a vector.
KERNEL(gather) {
  int rows = 1 << 17;
  float sum = 0;
  for (int k = 0; k < 16; k++) {
    float entry = in[k * rows + INDEX(0)];
    sum += entry * in[(int)(entry * n)];
  }
  out[INDEX(0)] = sum;
}

// A matrix product whose factors are the upper halves of the input's words, as bfloat16.
KERNEL(tensor_cores) {
  int top = BLOCK(1) * 32, left = BLOCK(0) * 32;
#ifdef __OPENCL_VERSION__
  for (int row = top; row < top + 32; row++) {
    float sum = 0;
    for (int k = 0; k < n; k++)
      sum += as_float(BITS(in[row * n + k]) & 0xffff0000) * as_float(BITS(in[(n + k) * n + left + THREAD(0)]) & 0xffff0000);
    out[row * n + left + THREAD(0)] = sum;
  }
#else
  using namespace nvcuda::wmma;
  __shared__ __align__(32) __nv_bfloat16 a[32][32], b[32][32];
  fragment<accumulator, 16, 16, 16, float> sums[4];
  for (auto &sum : sums) fill_fragment(sum, 0);
  for (int base = 0; base < n; base += 32) {
    __syncwarp();
    for (int row = 0; row < 32; row++) {
      a[row][threadIdx.x] = __ushort_as_bfloat16(BITS(in[(top + row) * n + base + threadIdx.x]) >> 16);
      b[row][threadIdx.x] = __ushort_as_bfloat16(BITS(in[(n + base + row) * n + left + threadIdx.x]) >> 16);
    }
    __syncwarp();
#pragma unroll
    for (int tile = 0; tile < 8; tile++) {
      fragment<matrix_a, 16, 16, 16, __nv_bfloat16, row_major> x;
      fragment<matrix_b, 16, 16, 16, __nv_bfloat16, row_major> y;
      load_matrix_sync(x, &a[tile / 2 % 2 * 16][tile / 4 * 16], 32);
      load_matrix_sync(y, &b[tile / 4 * 16][tile % 2 * 16], 32);
      mma_sync(sums[tile % 4], x, y, sums[tile % 4]);
    }
  }
#pragma unroll
  for (int tile = 0; tile < 4; tile++)
    store_matrix_sync(out + (top + tile / 2 * 16) * n + left + tile % 2 * 16, sums[tile], n, mem_row_major);
#endif
}

// The sum of a value over a block of one warp. OpenCL has no shuffles.
#ifdef __OPENCL_VERSION__
float sum_over_warp(float value, __local float *cells) {
  __syncthreads();
  cells[THREAD(0)] = value;
  for (int step = 16; step; step /= 2) {
    __syncthreads();
    if (THREAD(0) < step) cells[THREAD(0)] += cells[THREAD(0) + step];
  }
  __syncthreads();
  return cells[0];
}
#else
__device__ float sum_over_warp(float value, float *) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}
#endif

// In the manner of PyTorch's: four elements to each load, and a warp to each row.
KERNEL(layer_norm) {
  __shared__ float cells[32];
  GLOBAL const float4 *row = (GLOBAL const float4 *)(in + BLOCK(0) * n);
  float sum = 0, squares = 0;
  for (int i = THREAD(0); i < n / 4; i += 32) {
    float4 v = row[i];
    sum += v.x + v.y + v.z + v.w;
    squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  }
  float mean = sum_over_warp(sum, cells) / n;
  float scale = rsqrt(sum_over_warp(squares, cells) / n - mean * mean);
  for (int i = THREAD(0); i < n / 4; i += 32) {
    float4 v = row[i];
    v.x = (v.x - mean) * scale + 4, v.y = (v.y - mean) * scale + 4, v.z = (v.z - mean) * scale + 4, v.w = (v.w - mean) * scale + 4;
    ((GLOBAL float4 *)(out + BLOCK(0) * n))[i] = v;
  }
}

// The same: an element-wise operator whose operand is a transposed view, found by division.
KERNEL(strided_gelu) {
  for (int i = BLOCK(0) * 512 + THREAD(0), end = i + 512; i < end; i += 128) {
    float x = 4 * in[i % n * n + i / n] - 2;
    out[i] = 0.5f * x * (1 + erf(x * 0.70710678f)) + 1;
  }
}

// In the manner of llama.cpp's: n groups in each row, each a scale and 32 bytes, times one such row.
// Four lanes share a group.
KERNEL(quantised_matvec) {
  __shared__ float cells[32];
  int part = 1 + THREAD(0) % 4 * 2;
  float sum = 0;
  for (int group = THREAD(0) / 4; group < n; group += 8) {
    GLOBAL const float *x = in + 9 * group, *w = x + 9 * n * BLOCK(0);
    int whole = dp4a((int)BITS(w[part]), (int)BITS(x[part]), 0);
    sum += w[0] * x[0] * (dp4a((int)BITS(w[part + 1]), (int)BITS(x[part + 1]), whole) + 131072);
  }
  sum = sum_over_warp(sum, cells);
  if (THREAD(0) == 0) out[BLOCK(0)] = sum;
}
