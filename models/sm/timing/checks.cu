// More kernels as people write them.
#include "common.cuh"
using namespace nvcuda::wmma;

KERNEL hub_pagerank(const float *x, float *y, int n) {
  int v = GID;
  if (v >= n) return;
  int degree = mix(v) % 997 == 0 ? 600 : 2 + mix(v + 1) % 12;
  float sum = 0;
  for (int e = 0; e < degree; e++) sum += x[mix(v * 131 + e) % n];
  y[v] = 0.15f + 0.85f * sum;
}
KERNEL frontier(const float *x, int *y, int n) {
  if (x[GID] > 0.1f) return;
  for (int e = 0; e < 8; e++) atomicMin(y + mix(GID * 8 + e) % n, GID);
}
KERNEL late_block(const float *x, float *y, int n) {
  float a = x[GID];
  if (blockIdx.x == gridDim.x - 1) for (int i = 0; i < n; i++) a = sqrtf(a * a + 1.5f) * 0.7f;
  y[GID] = a;
}
KERNEL few_blocks(const float *x, float *y, int n) {
  if (mix(blockIdx.x) % 50) return;
  float sum = 0;
  for (int i = TID; i < n; i += blockDim.x) sum += __sinf(x[blockIdx.x * 4096 + i]);
  y[GID] = sum;
}
KERNEL newton(int *y, int n) {
  float a = 4.f * (GID % n) / n - 2.001f, b = 4.f * (GID / n) / n - 2.001f;
  int i = 0;
  for (; i < 100; i++) {
    float p = a * a - b * b, q = 2 * a * b, d = 3 * (p * p + q * q), u = 2 * a / 3 + p / d, v = 2 * b / 3 - q / d;
    if (fabsf(u - a) + fabsf(v - b) < 1e-4f) break;
    a = u, b = v;
  }
  y[GID] = i;
}
KERNEL march(float *y, int n) {
  float u = (blockIdx.x * 16.f + TID) / n - 0.5f, v = (blockIdx.y * 16.f + threadIdx.y) / n - 0.5f, t = 0;
  for (int i = 0; i < 96 && t < 20; i++) {
    float px = u * t, py = v * t, pz = t - 4, d = fminf(sqrtf(px * px + py * py + pz * pz) - 1, py + 1.2f);
    if (d < 1e-3f) break;
    t += d;
  }
  y[(blockIdx.y * 16 + threadIdx.y) * n + blockIdx.x * 16 + TID] = t;
}
KERNEL interpreter(const unsigned *x, float *y, int steps) {
  float a = TID, b = 1;
  for (int i = 0; i < steps; i++) switch (x[(GID * 7 + i) & 4095] >> 9 & 7) {
    case 0: a += b; break;
    case 1: a *= 0.5f; break;
    case 2: b = __expf(-fabsf(a)); break;
    case 3: a = a / (b + 2); break;
    case 4: b = sqrtf(fabsf(a) + 1); break;
    case 5: a = fminf(a, 9), b += 1; break;
    case 6: a = floorf(a) + __sinf(b); break;
    default: b = -b * b * 0.01f;
  }
  y[GID] = a + b;
}
KERNEL modular_power(unsigned *y) {
  unsigned long long base = GID + 2, result = 1, modulus = mix(GID) | 1u << 31;
  for (unsigned e = mix(GID + 5); e; e >>= 1, base = base * base % modulus) if (e & 1) result = result * base % modulus;
  y[GID] = result;
}
KERNEL monte_carlo(int *z, int n) {
  unsigned s = mix(GID);
  int hits = 0;
  for (int i = 0; i < n; i++) {
    float a = (s = s * 1664525 + 1013904223) * 2.3283064e-10f, b = (s = s * 1664525 + 1013904223) * 2.3283064e-10f;
    hits += a * a + b * b < 1;
  }
  atomicAdd(z + 100, hits);
}
KERNEL moments(const float *x, float *z) {
  float a = x[GID], sum = warp_sum(a), squares = warp_sum(a * a);
  if (TID % 32 == 0) atomicAdd(z + 64, sum), atomicAdd(z + 65, squares);
}
KERNEL deposit(const float2 *x, float *y, int n) {
  float u = x[GID].x * (n - 1), v = (mix(GID) >> 8) / 16777216.f * (n - 1);
  int at = int(v) * n + int(u);
  u -= floorf(u), v -= floorf(v);
  atomicAdd(y + at, (1 - u) * (1 - v)), atomicAdd(y + at + 1, u * (1 - v));
  atomicAdd(y + at + n, (1 - u) * v), atomicAdd(y + at + n + 1, u * v);
}
KERNEL row_sums(const float *x, float *z, int width) { atomicAdd(z + GID / width, x[GID]); }
KERNEL weighted_bins(const float *x, float *z, int n) {
  __shared__ float bins[64];
  if (TID < 64) bins[TID] = 0;
  __syncthreads();
  for (int i = GID; i < n; i += THREADS) atomicAdd(bins + (mix(i) & 63), x[i]);
  __syncthreads();
  if (TID < 64) atomicAdd(z + TID, bins[TID]);
}
KERNEL pair_distances(const float2 *x, int *z, int n) {
  __shared__ int bins[128];
  bins[TID] = 0;
  __syncthreads();
  float2 me = x[GID];
  for (int j = 0; j < n; j++) atomicAdd(bins + int(hypotf(me.x - x[j].x, me.y - x[j].y) * 90), 1);
  __syncthreads();
  atomicAdd(z + TID, bins[TID]);
}
KERNEL top_k(const float *x, float *y, int n) {
  float best[16];
  for (int i = 0; i < 16; i++) best[i] = -1;
  for (int i = 0; i < n; i++) {
    float a = x[(mix(i) & 127) * 65537 + GID];
    if (a <= best[15]) continue;
    int j = 15;
    for (; j > 0 && best[j - 1] < a; j--) best[j] = best[j - 1];
    best[j] = a;
  }
  y[GID] = best[TID & 15];
}
KERNEL heap_sort(float *y, int n) {
  unsigned cells[128];
  for (int i = 0; i < n; i++) cells[i] = mix(GID * 128 + i);
  for (int start = n / 2, end = n; end > 1;) {
    if (start) start--; else { unsigned a = cells[--end]; cells[end] = cells[0], cells[0] = a; }
    for (int root = start, child; (child = 2 * root + 1) < end; root = child) {
      if (child + 1 < end && cells[child] < cells[child + 1]) child++;
      if (cells[root] >= cells[child]) break;
      unsigned a = cells[root];
      cells[root] = cells[child], cells[child] = a;
    }
  }
  y[GID] = cells[n / 3];
}
KERNEL tridiagonal(const float *x, float *y, int n) {
  float c[128], d[128];
  c[0] = 0.25f, d[0] = x[GID];
  for (int i = 1; i < n; i++) { float m = 1 / (4 - c[i - 1]); c[i] = m, d[i] = (x[i * THREADS + GID] - d[i - 1]) * m; }
  float a = 0;
  for (int i = n - 1; i >= 0; i--) y[i * THREADS + GID] = a = d[i] - c[i] * a;
}
KERNEL rc4(unsigned *y, int n) {
  unsigned char s[256];
  unsigned j = GID, sum = 0;
  for (int i = 0; i < 256; i++) s[i] = i;
  for (int i = 0; i < n; i++) {
    unsigned char a = s[i & 255];
    j = j + a + (GID >> i % 8) & 255, s[i & 255] = s[j], s[j] = a, sum += s[a + s[i & 255] & 255];
  }
  y[GID] = sum;
}
KERNEL median(const float *x, float *y, int n) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + TID;
  float w[9];
  for (int i = 0; i < 9; i++) w[i] = x[(row + i / 3) * n + col + i % 3];
  for (int i = 0; i < 5; i++)
    for (int j = i + 1; j < 9; j++) if (w[j] < w[i]) { float a = w[i]; w[i] = w[j], w[j] = a; }
  y[row * n + col] = w[4];
}
KERNEL radix_split(const unsigned *x, unsigned *y, int bits) {
  __shared__ unsigned keys[256], counts[8];
  unsigned key = x[GID];
  for (int bit = 0; bit < bits; bit++) {
    unsigned one = key >> bit & 1, vote = __ballot_sync(~0u, one), before = __popc(vote & (1u << TID % 32) - 1), all = 0;
    if (TID % 32 == 0) counts[TID / 32] = __popc(vote);
    __syncthreads();
    for (int w = 0; w < 8; w++) all += counts[w], before += w < TID / 32 ? counts[w] : 0;
    keys[one ? 256 - all + before : TID - before] = key;
    __syncthreads();
    key = keys[TID];
  }
  y[GID] = key;
}
KERNEL merge_runs(const float *x, float *y, int run) {
  const float *a = x + 2 * run * GID, *b = a + run;
  for (int i = 0, j = 0; i + j < 2 * run;)
    if (j == run || i < run && a[i] < b[j]) y[2 * run * GID + i + j] = a[i], i++; else y[2 * run * GID + i + j] = b[j], j++;
}
KERNEL warp_sort(const float *x, float *y) {
  float a = x[GID];
  for (int k = 2; k <= 32; k *= 2)
    for (int j = k / 2; j; j /= 2) { float b = __shfl_xor_sync(~0u, a, j); a = !(TID & j) == !(TID & k) ? fminf(a, b) : fmaxf(a, b); }
  y[GID] = a;
}
KERNEL carried_scan(const float *x, float *y, int n) {
  __shared__ float cells[2][512];
  float carry = 0;
  for (int base = blockIdx.x * n; base < (blockIdx.x + 1) * n; base += 512) {
    int side = 0;
    cells[0][TID] = x[base + TID];
    __syncthreads();
    for (int step = 1; step < 512; step *= 2, side ^= 1) {
      cells[side ^ 1][TID] = cells[side][TID] + (TID >= step ? cells[side][TID - step] : 0);
      __syncthreads();
    }
    y[base + TID] = carry + cells[side][TID], carry += cells[side][511];
    __syncthreads();
  }
}
KERNEL hash_probe(const float *x, int *y, int mask) {
  int at = mix(GID) & mask, steps = 0;
  while (x[at] < 0.7f && steps < 32) at = at + mix(at) % 8 + 1 & mask, steps++;
  y[GID] = steps;
}
KERNEL embedding_bag(const float4 *x, float4 *y, int rows, int bag) {
  float4 sum = {};
  for (int i = 0; i < bag; i++) {
    float4 a = x[mix(GID / 32 * bag + i) % rows * 32 + TID % 32];
    sum.x += a.x, sum.y += a.y, sum.z += a.z, sum.w += a.w;
  }
  y[GID] = sum;
}
KERNEL bit_reverse(const float *x, float *y, int bits) { y[GID] = x[__brev(GID) >> 32 - bits]; }
KERNEL forest(const float *x, const float *z, float *y, int trees) {
  float sum = 0;
  for (int t = 0; t < trees; t++) {
    int node = 1;
    while (node < 256) node = 2 * node + (x[GID * 16 + (node * 7 + t & 15)] < z[1024 + t * 512 + node]);
    sum += z[1024 + t * 512 + node];
  }
  y[GID] = sum;
}
KERNEL column_means(const float *x, float *y, int rows, int n) {
  if (GID >= n) return;
  float sum = 0;
  for (int i = 0; i < rows; i++) sum += x[i * n + GID];
  y[GID] = sum / rows;
}
KERNEL pool(const float *x, float *y, int n) {
  const float *p = x + GID / (n / 2) * 2 * n + GID % (n / 2) * 2;
  y[GID] = fmaxf(fmaxf(p[0], p[1]), fmaxf(p[n], p[n + 1]));
}
KERNEL direct_convolution(const float *__restrict__ x, const float *__restrict__ z, float *y, int channels) {
  float sum = 0;
  for (int c = 0; c < channels; c++)
    for (int i = 0; i < 9; i++)
      sum += x[((blockIdx.y * channels + c) * 34 + threadIdx.y + i / 3) * 34 + TID + i % 3] * z[(blockIdx.x * channels + c) * 9 + i];
  y[((blockIdx.y * gridDim.x + blockIdx.x) * 32 + threadIdx.y) * 32 + TID] = fmaxf(sum, 0);
}
KERNEL jacobi_tile(const float *x, float *y, int n, int steps) {
  __shared__ float tile[34][34];
  int at = (blockIdx.y * 32 + threadIdx.y) * n + blockIdx.x * 32 + TID, r = threadIdx.y + 1, c = TID + 1;
  float a = tile[r][c] = x[at];
  for (int i = 0; i < steps; i++) {
    __syncthreads();
    a = 0.25f * (tile[r - 1][c] + tile[r + 1][c] + tile[r][c - 1] + tile[r][c + 1]);
    __syncthreads();
    tile[r][c] = a;
  }
  y[at] = a;
}
KERNEL block_softmax(const float *x, float *y, int n) {
  __shared__ float cells[256];
  float sum = 0;
  for (int i = TID; i < n; i += 256) sum += y[blockIdx.x * n + i] = __expf(x[blockIdx.x * n + i]);
  cells[TID] = sum;
  for (int step = 128; step; step /= 2) { __syncthreads(); if (TID < step) cells[TID] += cells[TID + step]; }
  __syncthreads();
  for (int i = TID; i < n; i += 256) y[blockIdx.x * n + i] /= cells[0];
}
KERNEL adam(const float *x, float *y, int n) {
  for (int i = GID; i < n; i += THREADS) {
    float g = x[i], m = y[n + i] = 0.9f * y[n + i] + 0.1f * g, v = y[2 * n + i] = 0.99f * y[2 * n + i] + 0.01f * g * g;
    y[i] -= 1e-3f * m / (sqrtf(v) + 1e-8f);
  }
}
KERNEL lorenz(double *y, int steps) {
  double a = 1 + GID * 1e-6, b = 1, c = 1;
  for (int i = 0; i < steps; i++) {
    double da = 10 * (b - a), db = a * (28 - c) - b, dc = a * b - 2.667 * c;
    a += 1e-3 * da, b += 1e-3 * db, c += 1e-3 * dc;
  }
  y[GID] = a + b + c;
}
KERNEL hamming(const uint4 *x, int *y, int n) {
  uint4 me = x[GID];
  int best = 999;
  for (int j = 0; j < n; j++) { uint4 it = x[j + 500000]; best = min(best, __popc(me.x ^ it.x) + __popc(me.y ^ it.y) + __popc(me.z ^ it.z) + __popc(me.w ^ it.w)); }
  y[GID] = best;
}
KERNEL wavefront(const int *x, int *y, int n) {
  __shared__ int rows[3][257];
  int letter = x[GID] & 3;
  for (int d = 0; d < n + 256; d++) {
    if (d >= TID && d - TID < n)
      rows[d % 3][TID + 1] = max(rows[(d + 1) % 3][TID] + (letter == (x[d - TID] & 3) ? 2 : -1), max(rows[(d + 2) % 3][TID], rows[(d + 2) % 3][TID + 1]) - 1);
    __syncthreads();
  }
  y[GID] = rows[0][TID];
}
KERNEL tensor_batches(const half *x, float *y) {
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0);
  load_matrix_sync(a, x + GID / 32 * 512, 16), load_matrix_sync(b, x + GID / 32 * 512 + 256, 16);
  mma_sync(sum, a, b, sum);
  store_matrix_sync(y + GID / 32 * 256, sum, 16, mem_row_major);
}
KERNEL tensor_registers(const unsigned *x, float *y, int rounds) {
  float d[4][4] = {};
  unsigned a = x[GID] & 0x33ff33ff, b = x[GID + 1] & 0x33ff33ff;
  for (int i = 0; i < rounds; i++)
    for (auto &it : d)
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%4,%5},{%5,%4},{%0,%1,%2,%3};"
                   : "+f"(it[0]), "+f"(it[1]), "+f"(it[2]), "+f"(it[3]) : "r"(a), "r"(b));
  y[GID] = d[0][0] + d[1][1] + d[2][2] + d[3][3];
}
KERNEL tensor_bytes(const signed char *x, int *y, int n) {
  int row = (blockIdx.y * blockDim.y + threadIdx.y) * 16, col = blockIdx.x * 16;
  fragment<matrix_a, 16, 16, 16, signed char, row_major> a;
  fragment<matrix_b, 16, 16, 16, signed char, col_major> b;
  fragment<accumulator, 16, 16, 16, int> sum;
  fill_fragment(sum, 0);
  for (int k = 0; k < n; k += 16) load_matrix_sync(a, x + row * n + k, n), load_matrix_sync(b, x + (n + col) * n + k, n), mma_sync(sum, a, b, sum);
  store_matrix_sync(y + row * n + col, sum, n, mem_row_major);
}
KERNEL grey(const uchar3 *x, unsigned char *y, int n) { if (GID < n) y[GID] = 0.3f * x[GID].x + 0.59f * x[GID].y + 0.11f * x[GID].z; }
