// The kernels of cases.txt. To remake kernels.ptx: nvcc -arch=compute_86 -ptx kernels.cu
#include <cuda_fp16.h>
#include <mma.h>
#define GID (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)
#define KERNEL extern "C" __global__ void

// The reference set.

KERNEL empty() {}
KERNEL saxpy(const float *x, float *y) { y[GID] += 0.5f * x[GID]; }
KERNEL strided_read(const float *x, float *y, int stride) { y[GID] = x[(size_t)GID * stride]; }
template <class T> __device__ void fma_chain(float *y, int rounds) {
  T a = y[GID], b = a + 1, c = a + 2, d = a + 3;
  for (int i = 0; i < rounds; i++) a = a * b + c, b = b * c + d, c = c * d + a, d = d * a + b;
  y[GID] = a + b + c + d;
}
KERNEL fma_chain_f32(float *y, int rounds) { fma_chain<float>(y, rounds); }
KERNEL fma_chain_f64(float *y, int rounds) { fma_chain<double>(y, rounds); }
KERNEL naive_matmul(const float *a, const float *b, float *c, int n) {
  int row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x * 16 + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + col];
  c[row * n + col] = sum;
}
KERNEL tiled_matmul(const float *a, const float *b, float *c, int n) {
  __shared__ float sa[16][16], sb[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, col = blockIdx.x * 16 + x;
  float sum = 0;
  for (int base = 0; base < n; base += 16) {
    sa[y][x] = a[row * n + base + x], sb[y][x] = b[(base + y) * n + col];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += sa[y][k] * sb[k][x];
    __syncthreads();
  }
  c[row * n + col] = sum;
}
KERNEL block_sum(const float *x, float *y) {
  __shared__ float cells[256];
  cells[threadIdx.x] = x[GID];
  for (int step = 128; step; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) cells[threadIdx.x] += cells[threadIdx.x + step];
  }
  if (!threadIdx.x) y[blockIdx.x] = cells[0];
}
KERNEL one_counter(const float *x, float *y) { atomicAdd(y, x[GID]); }
KERNEL transcendental(const float *x, float *y) { y[GID] = expf(sinf(x[GID])) * logf(x[GID] + 1); }

// Probes, each of one part of the chip.

KERNEL fill(float4 *y) { y[GID] = make_float4(0.5f, 0.25f, 0.5f, 0.25f); }
KERNEL copy(const float4 *x, float4 *y) { y[GID] = x[GID]; }
KERNEL sweep(const float4 *x, float *y, int count) {
  float sum = 0;
  for (int i = GID; i < count; i += THREADS) sum += x[i].x + x[i].y + x[i].z + x[i].w;
  y[GID] = sum;
}
KERNEL chase(const float *x, float *y, int step, int mask, int rounds) {
  int at = GID;
  for (int i = 0; i < rounds; i++) at = (at + step + (__float_as_uint(x[at]) >> 31)) & mask;
  y[GID] = at;
}
KERNEL horner(float *y, int rounds) {
  float a = y[GID], b = a + 1;
  for (int i = 0; i < rounds; i++) a = a * 0.5f + 0.25f, b = b * 0.25f + 0.5f;
  y[GID] = a + b;
}
KERNEL special(const float *x, float *y, int rounds) {
  float a = x[GID];
  for (int i = 0; i < rounds; i++) a = __sinf(a);
  y[GID] = a;
}
KERNEL divide(const float *x, float *y, int rounds) {
  float a = x[GID] + 1;
  for (int i = 0; i < rounds; i++) a = sqrtf(a + 3) / (a + 1);
  y[GID] = a;
}
KERNEL divide_f64(const float *x, float *y, int rounds) {
  double a = x[GID] + 1;
  for (int i = 0; i < rounds; i++) a = sqrt(a + 3) / (a + 1);
  y[GID] = a;
}
KERNEL divide_int(int *y, int rounds) {
  int a = GID;
  for (int i = 0; i < rounds; i++) a = (a + 1000003) / (a % 7 + 2);
  y[GID] = a;
}
KERNEL banks(float *y, int stride, int rounds) {
  __shared__ volatile float cells[2048];
  for (int i = threadIdx.x; i < 2048; i += blockDim.x) cells[i] = i;
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < rounds; i++) sum += cells[threadIdx.x % 32 * stride + i];
  y[GID] = sum;
}
KERNEL barriers(float *y, int rounds) {
  __shared__ float cells[1024];
  float a = threadIdx.x;
  for (int i = 0; i < rounds; i++) {
    cells[threadIdx.x] = a;
    __syncthreads();
    a += cells[threadIdx.x ^ 32];
    __syncthreads();
  }
  y[GID] = a;
}
KERNEL count(int *y) { atomicAdd(y, 1); }
KERNEL add_spread(const float *x, float *y, int mask) { atomicAdd(y + (GID & mask), x[GID]); }

// Programs that the model was tuned on.

template <int PAD> __device__ void transpose(const float *x, float *y, int n) {
  __shared__ float tile[32][32 + PAD];
  int col = threadIdx.x, left = blockIdx.x * 32, top = blockIdx.y * 32;
  for (int j = 0; j < 32; j += 8) tile[threadIdx.y + j][col] = x[(top + threadIdx.y + j) * n + left + col];
  __syncthreads();
  for (int j = 0; j < 32; j += 8) y[(left + threadIdx.y + j) * n + top + col] = tile[col][threadIdx.y + j];
}
KERNEL transpose_tiled(const float *x, float *y, int n) { transpose<0>(x, y, n); }
KERNEL transpose_padded(const float *x, float *y, int n) { transpose<1>(x, y, n); }
KERNEL transpose_naive(const float *x, float *y, int n) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
  y[col * n + row] = x[row * n + col];
}
__device__ unsigned mix(unsigned h) {
  h = (h ^ h >> 16) * 0x7feb352du, h = (h ^ h >> 15) * 0x846ca68bu;
  return h ^ h >> 16;
}
KERNEL gather(const float *x, float *y, int mask) { y[GID] = x[mix(GID) & mask]; }
KERNEL histogram(int *y, int mask) { atomicAdd(y + (mix(GID) & mask), 1); }
KERNEL histogram_shared(const float *x, int *y, int count, int bins) {
  __shared__ int cells[256];
  cells[threadIdx.x] = 0;
  __syncthreads();
  for (int i = GID; i < count; i += THREADS) atomicAdd(cells + int(x[i] * bins), 1);
  __syncthreads();
  atomicAdd(y + threadIdx.x, cells[threadIdx.x]);
}
KERNEL hash(unsigned *y, int rounds) {
  unsigned h = GID;
  for (int i = 0; i < rounds; i++) h = mix(h + i);
  y[GID] = h;
}
__device__ float warp_sum(float a) {
  for (int step = 16; step; step /= 2) a += __shfl_xor_sync(~0u, a, step);
  return a;
}
KERNEL shuffle_sum(const float *x, float *y) {
  float sum = warp_sum(x[GID]);
  if (threadIdx.x % 32 == 0) y[GID / 32] = sum;
}
KERNEL register_matmul(const float *a, const float *b, float *c, int n) {
  __shared__ float sa[16][64], sb[16][64];
  int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * 64, left = blockIdx.x * 64;
  float sum[4][4] = {};
  for (int base = 0; base < n; base += 16) {
    for (int i = 0; i < 64; i += 16)
      sa[y][x + i] = a[(base + y) * n + top + x + i], sb[y][x + i] = b[(base + y) * n + left + x + i];
    __syncthreads();
    for (int k = 0; k < 16; k++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) sum[i][j] += sa[k][4 * y + i] * sb[k][4 * x + j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) c[(top + 4 * y + i) * n + left + 4 * x + j] = sum[i][j];
}
KERNEL tensor_matmul(const half *a, const half *b, float *c, int n) {
  using namespace nvcuda::wmma;
  int row = (blockIdx.y * blockDim.y + threadIdx.y) * 16, col = blockIdx.x * 16;
  fragment<matrix_a, 16, 16, 16, half, row_major> fa;
  fragment<matrix_b, 16, 16, 16, half, col_major> fb;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0);
  for (int k = 0; k < n; k += 16) {
    load_matrix_sync(fa, a + row * n + k, n), load_matrix_sync(fb, b + col * n + k, n);
    mma_sync(sum, fa, fb, sum);
  }
  store_matrix_sync(c + row * n + col, sum, n, mem_row_major);
}

// More programs.

KERNEL stencil(const float *x, float *y, int n) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x, at = row * n + col;
  if (row > 0 && col > 0 && row < n - 1 && col < n - 1)
    y[at] = 0.2f * (x[at] + x[at - 1] + x[at + 1] + x[at - n] + x[at + n]);
}
KERNEL softmax(const float *x, float *y, int n) {
  int start = GID / 32 * n, lane = threadIdx.x % 32;
  float most = -INFINITY, sum = 0;
  for (int i = lane; i < n; i += 32) most = fmaxf(most, x[start + i]);
  for (int step = 16; step; step /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
  for (int i = lane; i < n; i += 32) sum += expf(x[start + i] - most);
  sum = warp_sum(sum);
  for (int i = lane; i < n; i += 32) y[start + i] = expf(x[start + i] - most) / sum;
}
KERNEL collatz(int *y) {
  int steps = 0;
  for (unsigned long long n = GID + 1; n != 1; steps++) n = n & 1 ? 3 * n + 1 : n / 2;
  y[GID] = steps;
}
KERNEL mandelbrot(int *y, int n, int limit) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x, i = 0;
  double re = 3.0 * col / n - 2, im = 3.0 * row / n - 1.5;
  for (double a = 0, b = 0, next; i < limit && a * a + b * b < 4; i++, a = next)
    next = a * a - b * b + re, b = 2 * a * b + im;
  y[row * n + col] = i;
}
KERNEL half_polynomial(const float *x, float *y, int rounds) {
  half2 t = __float2half2_rn(x[GID]), a = t, b = t;
  for (int i = 0; i < rounds; i++) a = __hfma2(a, t, t), b = __hadd2(__hmul2(b, t), a);
  y[GID] = __low2float(a) + __high2float(b);
}
KERNEL nbody(const float4 *x, float *y, int count) {
  __shared__ float4 tile[256];
  float4 me = x[GID];
  float fx = 0, fy = 0, fz = 0;
  for (int base = 0; base < count; base += 256) {
    tile[threadIdx.x] = x[base + threadIdx.x];
    __syncthreads();
    for (int i = 0; i < 256; i++) {
      float dx = tile[i].x - me.x, dy = tile[i].y - me.y, dz = tile[i].z - me.z;
      float r = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f), pull = tile[i].w * r * r * r;
      fx += dx * pull, fy += dy * pull, fz += dz * pull;
    }
    __syncthreads();
  }
  y[GID] = fx + fy + fz;
}
KERNEL scan(const float *x, float *y) {
  __shared__ float cells[256];
  float sum = x[GID];
  for (int step = 1; step < 256; step *= 2) {
    cells[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= step) sum += cells[threadIdx.x - step];
    __syncthreads();
  }
  y[GID] = sum;
}
KERNEL matvec(const float *a, const float *x, float *y, int n) {
  float sum = 0;
  for (int i = 0; i < n; i++) sum += a[GID * n + i] * x[i];
  y[GID] = sum;
}
KERNEL convolve(const float *x, const float *taps, float *y, int count) {
  float sum = 0;
  for (int i = 0; i < count; i++) sum += x[GID + i] * taps[i];
  y[GID] = sum;
}
KERNEL gelu(const float *x, float *y) {
  float a = x[GID];
  y[GID] = 0.5f * a * (1 + tanhf(0.7978846f * (a + 0.044715f * a * a * a)));
}
KERNEL dot(const float *x, const float *y, float *z, int count) {
  float sum = 0;
  for (int i = GID; i < count; i += THREADS) sum += x[i] * y[i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) atomicAdd(z, sum);
}
KERNEL scatter(const float *x, float *y, int mask) { y[mix(GID) & mask] = x[GID]; }
