// Probes, each of one mechanism.
#include "common.cuh"

// Uneven blocks: every `period`th block from `first` on, or that one alone, is long.
KERNEL uneven(float *y, int first, int period, int slow, int fast) {
  int b = blockIdx.x, rounds = b >= first && (b - first) % period == 0 ? slow : fast;
  float a = TID, c = a + 1;
  for (int i = 0; i < rounds; i++) a = a * 1.0001f + 0.5f, c = c * 0.999f + 0.25f;
  y[GID] = a + c;
}
KERNEL ramp(float *y, int start, int slope) {
  float a = TID;
  for (int i = 0; i < start + slope * (int)blockIdx.x / 16; i++) a = a * 1.0001f + 0.5f;
  y[GID] = a;
}

// Atomics on `mask` + 1 addresses that are `stride` words apart, from the first `lanes` of a warp.
template <class T> __device__ T *bin(T *y, int mask, int stride) { return y + (mix(GID) & mask) * stride; }
KERNEL red_int(int *y, int mask, int stride, int lanes) { if (TID % 32 < lanes) atomicAdd(bin(y, mask, stride), TID); }
KERNEL red_float(float *y, int mask, int stride, int lanes) { if (TID % 32 < lanes) atomicAdd(bin(y, mask, stride), 1.f); }
KERNEL red_double(double *y, int mask, int stride) { atomicAdd(bin(y, mask, stride), 1.); }
KERNEL red_long(unsigned long long *y, int mask, int stride) { atomicAdd(bin(y, mask, stride), TID); }
KERNEL atom_int(int *z, int *y, int mask, int stride) { y[GID] = atomicAdd(bin(z, mask, stride), 1); }
KERNEL atom_swap(int *z, int *y, int mask, int stride) { y[GID] = atomicCAS(bin(z, mask, stride), TID, 5); }
KERNEL one_max(int *y) { atomicMax(y, mix(GID)); }
KERNEL one_ticket(int *z, int *y) { y[GID] = atomicAdd(z, 1); }
KERNEL one_long(unsigned long long *y) { atomicAdd(y, GID); }
KERNEL hot_bin(int *y, int percent) { atomicAdd(y + (mix(GID + 7) % 100 < percent ? 0 : mix(GID) & 65535), 1); }
KERNEL atom_chain(int *y, int rounds) {
  int at = TID;
  for (int i = 0; i < rounds; i++) at = TID + (atomicAdd(y + at, 0) >> 31);
  y[64 + TID] = at;
}
template <class T, bool ONE> __device__ void shared_atomics(float *y, int mask, int rounds) {
  __shared__ T cells[1024];
  cells[TID] = 0;
  __syncthreads();
  unsigned h = mix(GID);
  for (int i = 0; i < rounds; i++) h = h * 1664525 + 1013904223, atomicAdd(cells + (h >> 20 & mask), ONE ? T(1) : T(i));
  __syncthreads();
  y[GID] = cells[TID];
}
KERNEL shared_count(float *y, int mask, int rounds) { shared_atomics<int, true>(y, mask, rounds); }
KERNEL shared_int(float *y, int mask, int rounds) { shared_atomics<int, false>(y, mask, rounds); }
KERNEL shared_float(float *y, int mask, int rounds) { shared_atomics<float, false>(y, mask, rounds); }

// Local memory, at an index that lanes share unless `spread` is set.
template <int WORDS, bool STORES> __device__ void local(float *y, int spread, int rounds) {
  float cells[WORDS], sum = 0;
#pragma unroll 4
  for (int i = 0; i < WORDS; i++) cells[i] = i + TID;
  unsigned h = mix(TID & spread);
  for (int i = 0; i < rounds; i++) {
    h = h * 1664525 + 1013904223;
    if (STORES) cells[h >> 20 & WORDS - 1] = i; else sum += cells[h >> 20 & WORDS - 1];
  }
  y[GID] = sum + cells[h & WORDS - 1];
}
KERNEL local_load_16(float *y, int spread, int rounds) { local<16, false>(y, spread, rounds); }
KERNEL local_load_64(float *y, int spread, int rounds) { local<64, false>(y, spread, rounds); }
KERNEL local_load_256(float *y, int spread, int rounds) { local<256, false>(y, spread, rounds); }
KERNEL local_store_16(float *y, int spread, int rounds) { local<16, true>(y, spread, rounds); }
KERNEL local_store_64(float *y, int spread, int rounds) { local<64, true>(y, spread, rounds); }
KERNEL local_store_256(float *y, int spread, int rounds) { local<256, true>(y, spread, rounds); }

// L1, L2 and DRAM: random words, and rows that each thread or warp walks along.
KERNEL lookups(const float *x, float *y, int mask, int rounds) {
  float sum = 0;
  unsigned h = mix(GID);
  for (int i = 0; i < rounds; i++) h = h * 1664525 + 1013904223, sum += x[h >> 7 & mask];
  y[GID] = sum;
}
KERNEL pokes(float *y, int mask, int rounds) {
  unsigned h = mix(GID);
  for (int i = 0; i < rounds; i++) h = h * 1664525 + 1013904223, y[h >> 7 & mask] = 0.5f;
}
KERNEL thread_rows(const float *x, float *y, int pitch, int n) {
  float sum = 0;
  for (int i = 0; i < n; i++) sum += x[GID * pitch + i];
  y[GID] = sum;
}
KERNEL thread_row_stores(float *y, int pitch, int n) { for (int i = 0; i < n; i++) y[GID * pitch + i] = 0.5f; }
KERNEL passes(const float *x, float *y, int n, int count) {
  float sum = 0;
  for (int pass = 0; pass < count; pass++)
    for (int i = 0; i < n; i++) sum = sum * 0.5f + x[(GID / 32 * n + i) * 32 + TID % 32];
  y[GID] = sum;
}
KERNEL word_copy(const float *x, float *y, int count) { for (int i = GID; i < count; i += THREADS) y[i] = x[i]; }
KERNEL word_read(const float *x, float *y) { if (x[GID] > 2) y[0] = 0; }
KERNEL strided_write(float *y, int stride) { y[GID * stride] = 0.5f; }

// Control flow.
KERNEL data_loop(float *y, int rounds) {
  float a = 0;
  while (a < rounds) a += 1;
  y[GID] = a;
}
KERNEL ways(float *y, int mask, int rounds) {
  float a = TID;
  for (int i = 0; i < rounds; i++) switch (TID + i & mask) {
    case 0: for (int j = 0; j < 12; j++) a = a * 0.5f + 1; break;
    case 1: for (int j = 0; j < 12; j++) a = a * a - 0.25f; break;
    case 2: for (int j = 0; j < 12; j++) a = fminf(a * 3, j); break;
    default: for (int j = 0; j < 12; j++) a = fabsf(a) * 0.75f - j;
  }
  y[GID] = a;
}
__device__ __noinline__ float callee(float a, float b) { return a * b + 0.5f; }
KERNEL calls(float *y, int rounds) {
  float a = TID;
  for (int i = 0; i < rounds; i++) a = callee(a, 0.5f);
  y[GID] = a;
}

// The other pipes.
#define CHAIN(name, T, step) \
  KERNEL name(float *y, int rounds) { \
    T a = TID + 1, b = GID + 3; \
    for (int i = 0; i < rounds; i++) { step; } \
    y[GID] = a + b; \
  }
CHAIN(shuffles, float, a += __shfl_xor_sync(~0u, a, 1))
CHAIN(votes, unsigned, a += __ballot_sync(~0u, a & b))
CHAIN(reduxes, unsigned, a += __reduce_add_sync(~0u, a))
CHAIN(matches, unsigned, a += __match_any_sync(~0u, (a + b) & 15))
CHAIN(doubles, double, a = a * 0.999 + b)
CHAIN(long_products, unsigned long long, a = a * b + (a >> 29))
CHAIN(long_divisions, unsigned long long, a = (a * 0x9e3779b97f4a7c15ull + 1) % (b + i))
CHAIN(remainders, unsigned, a = (a * 77 + i) % b)
CHAIN(conversions, float, a = int(a * 1.5f) & 1023)
CHAIN(reciprocals, float, a = 1 / (a + b))
CHAIN(quotients, float, a = b / (a + 1))
CHAIN(roots, float, a = sqrtf(a + b))
CHAIN(dots, int, a = __dp4a(a, b, a))
CHAIN(sums, unsigned, a += b ^ i; b += a >> 3)
CHAIN(fences, float, y[GID] = a; __threadfence())
KERNEL tensor_chain(float *y, int rounds) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(a, 0.5f), fill_fragment(b, 0.25f), fill_fragment(sum, 0);
  for (int i = 0; i < rounds; i++) mma_sync(sum, a, b, sum);
  store_matrix_sync(y + GID / 32 * 256, sum, 16, mem_row_major);
}

// Blocks that take turns.
KERNEL locked(int *y) {
  if (TID) return;
  while (atomicCAS(y, 0, 1));
  __threadfence();
  ((volatile int *)y)[64] += 1;
  __threadfence();
  atomicExch(y, 0);
}
