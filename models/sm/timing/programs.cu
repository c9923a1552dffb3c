// Kernels as people write them.
#include "common.cuh"
using namespace nvcuda::wmma;

// Uneven work.

KERNEL triangle(const float *x, float *y) {
  float me = x[GID], sum = 0;
  for (int j = 0; j < GID; j++) sum += fabsf(me - x[j]);
  y[GID] = sum;
}
__device__ int row_length(int row, int most) { return min(most, 2 + 4096 / (1 + (mix(row) & 2047))); }
KERNEL spmv_scalar(const float *x, float *y, int most, int mask) {
  float sum = 0;
  for (int j = 0, n = row_length(GID, most); j < n; j++) sum += x[GID * 16 + j] * x[mix(GID * 31 + j) & mask];
  y[GID] = sum;
}
KERNEL spmv_vector(const float *__restrict__ x, float *__restrict__ y, int mask) {
  int row = GID / 32, n = 8 * row_length(row, 2048);
  float sum = 0;
  for (int j = TID % 32; j < n; j += 32) sum += x[row * 128 + j] * x[int(x[row * 128 + j + 4000000] * mask)];
  sum = warp_sum(sum);
  if (TID % 32 == 0) y[row] = sum;
}
KERNEL segments(const float *x, float *y, int scale) {
  __shared__ float parts[32];
  int n = scale * row_length(blockIdx.x, 4096);
  float sum = 0;
  for (int i = TID; i < n; i += blockDim.x) sum += sqrtf(x[blockIdx.x * 1024 + i]);
  sum = warp_sum(sum);
  if (TID % 32 == 0) parts[TID / 32] = sum;
  __syncthreads();
  if (TID < 32 && (sum = warp_sum(TID < blockDim.x / 32 ? parts[TID] : 0), TID == 0)) y[blockIdx.x] = sum;
}
KERNEL julia(int *y, int n, int limit) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + TID, i = 0;
  float a = 3.f * col / n - 1.5f, b = 3.f * row / n - 1.5f;
  for (; i < limit; i++) {
    float next = a * a - b * b - 0.8f;
    b = 2 * a * b + 0.156f, a = next;
    if (a * a + b * b > 4) break;
  }
  y[row * n + col] = i;
}
KERNEL primes(int *y) {
  int n = 2 * GID + 3, is_prime = 1;
  for (int d = 3; d * d <= n; d += 2) if (n % d == 0) { is_prime = 0; break; }
  y[GID] = is_prime;
}
KERNEL lone_thread(const float *x, float *y, int n) {
  y[GID + 1] = 2 * x[GID];
  if (GID == 0) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += x[i];
    y[0] = sum;
  }
}
KERNEL causal_scores(const float *x, float *y, int n) {
  __shared__ float q[64];
  if (TID < 64) q[TID] = x[blockIdx.x * 64 + TID];
  __syncthreads();
  for (int j = TID; j <= blockIdx.x; j += blockDim.x) {
    float sum = 0;
    for (int d = 0; d < 64; d++) sum += q[d] * x[(d + 64) * n + j];
    y[blockIdx.x * n + j] = __expf(sum * 0.01f);
  }
}

// Divergence and calls.

KERNEL branches(const float *x, float *y) {
  float a = x[GID];
  switch (mix(GID) & 3) {
    case 0: a = sinf(a * 3) + cosf(a); break;
    case 1: a = powf(a + 1, 2.3f); break;
    case 2: a = erff(a) / (a + 2); break;
    default: a = atan2f(a, 0.3f) + log1pf(a);
  }
  y[GID] = a;
}
KERNEL gcd(unsigned *y) {
  unsigned a = mix(GID) | 1, b = mix(~GID);
  while (b) { unsigned rest = a % b; a = b, b = rest; }
  y[GID] = a;
}
KERNEL rejection(float *y, int count) {
  unsigned h = mix(GID);
  auto next = [&] { return h ^= h << 13, h ^= h >> 17, h ^= h << 5, h * 4.656613e-10f - 1; };
  float sum = 0, u, s;
  h |= 1;
  for (int i = 0; i < count; i++) {
    do u = next(), s = next(), s = u * u + s * s; while (s >= 1 || s == 0);
    sum += u * sqrtf(-2 * logf(s) / s);
  }
  y[GID] = sum;
}
__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
KERNEL recursion(int *y, int n) { y[GID] = fibonacci(n + (TID / 32 & 1)); }
KERNEL spheres(const float4 *x, float *y, int count) {
  float dx = (GID % 512) / 512.f - 0.5f, dy = (GID / 512) / 512.f - 0.5f, scale = rsqrtf(dx * dx + dy * dy + 1), best = 1e9f;
  for (int i = 0; i < count; i++) {
    float4 s = x[i];
    float cx = 4 * s.x - 2, cy = 4 * s.y - 2, cz = 3 + s.z, b = (cx * dx + cy * dy + cz) * scale;
    float d = b * b - (cx * cx + cy * cy + cz * cz) + 0.1f * s.w;
    if (d > 0) best = fminf(best, b - sqrtf(d));
  }
  y[GID] = best;
}

// Atomics.

KERNEL skewed_histogram(const float *x, int *z, int bins) {
  float a = x[GID];
  atomicAdd(z + int(a * a * a * a * bins), 1);
}
KERNEL compact(const float *x, float *y, unsigned *z, int percent) {
  float a = x[GID];
  if (a * 100 < percent) y[atomicAdd(z + 64, 1) & 0xfffff] = a;
}
KERNEL centroids(const float4 *x, float *z, int count) {
  float4 p = x[GID];
  float best = 1e9f;
  int nearest = 0;
  for (int i = 0; i < count; i++) {
    float4 c = x[i * 37];
    float d = (p.x - c.x) * (p.x - c.x) + (p.y - c.y) * (p.y - c.y) + (p.z - c.z) * (p.z - c.z);
    if (d < best) best = d, nearest = i;
  }
  atomicAdd(z + 4 * nearest, p.x), atomicAdd(z + 4 * nearest + 1, p.y), atomicAdd(z + 4 * nearest + 2, p.z);
}
KERNEL embedding_backward(const float *x, float *y, int rows) { atomicAdd(y + mix(blockIdx.x) % rows * blockDim.x + TID, x[GID]); }
KERNEL byte_histogram(const uchar4 *x, int *z, int count) {
  __shared__ int bins[256];
  bins[TID] = 0;
  __syncthreads();
  for (int i = GID; i < count; i += THREADS) {
    uchar4 v = x[i];
    atomicAdd(bins + v.x, 1), atomicAdd(bins + v.y, 1), atomicAdd(bins + v.z, 1), atomicAdd(bins + v.w, 1);
  }
  __syncthreads();
  if (bins[TID]) atomicAdd(z + TID, bins[TID]);
}
KERNEL block_max(const float *x, int *z) {
  __shared__ int most;
  if (TID == 0) most = 0;
  __syncthreads();
  atomicMax(&most, __float_as_int(x[GID]));
  __syncthreads();
  if (TID == 0) atomicMax(z + 64, most);
}

// Local memory.

KERNEL insertion_sort(const float *x, float *y, int n) {
  float cells[64];
  for (int i = 0; i < n; i++) cells[i] = x[(mix(i) & 255) * 4099 + GID];
  for (int i = 1; i < n; i++) {
    float key = cells[i];
    int j = i - 1;
    for (; j >= 0 && cells[j] > key; j--) cells[j + 1] = cells[j];
    cells[j + 1] = key;
  }
  y[GID] = cells[n / 2];
}
KERNEL private_histogram(const float *x, int *y, int n) {
  int bins[32] = {}, most = 0;
  for (int i = 0; i < n; i++) bins[int(x[i * THREADS + GID] * 32)]++;
  for (int i = 0; i < 32; i++) most = max(most, bins[i]);
  y[GID] = most;
}
KERNEL edit_distance(const int *x, int *y, int n) {
  int row[65];
  for (int j = 0; j <= n; j++) row[j] = j;
  for (int i = 1; i <= n; i++) {
    int corner = row[0], letter = x[i * THREADS + GID] >> 8 & 3;
    row[0] = i;
    for (int j = 1; j <= n; j++) {
      int best = min(min(row[j], row[j - 1]) + 1, corner + (letter != (j * 7 >> 2 & 3)));
      corner = row[j], row[j] = best;
    }
  }
  y[GID] = row[n];
}
KERNEL tree_walk(const float *x, float *y, int depth) {
  int stack[32], top = 0;
  float sum = 0;
  for (stack[top++] = 1; top;) {
    int node = stack[--top];
    sum += x[node];
    if (node >> depth) continue;
    unsigned h = mix(node * 977 + GID);
    if (h & 3) stack[top++] = 2 * node;
    if (h & 4) stack[top++] = 2 * node + 1;
  }
  y[GID] = sum;
}

// Sorts and scans.

KERNEL bitonic(const float *x, float *y) {
  __shared__ float cells[1024];
  cells[TID] = x[GID];
  __syncthreads();
  for (int k = 2; k <= blockDim.x; k *= 2)
    for (int j = k / 2; j; j /= 2) {
      int other = TID ^ j;
      if (other > TID) {
        float a = cells[TID], b = cells[other];
        if ((a > b) == !(TID & k)) cells[TID] = b, cells[other] = a;
      }
      __syncthreads();
    }
  y[GID] = cells[TID];
}
KERNEL bitonic_step(const float *x, float *y, int j) {
  int low = 2 * GID - (GID & j - 1);
  float a = x[low], b = x[low + j];
  y[low] = fminf(a, b), y[low + j] = fmaxf(a, b);
}
KERNEL odd_even(const float *x, float *y) {
  __shared__ float cells[256];
  cells[TID] = x[2 * GID], cells[TID + 128] = x[2 * GID + 1];
  for (int phase = 0; phase < 256; phase++) {
    __syncthreads();
    int at = 2 * TID + (phase & 1);
    if (at < 255 && cells[at] > cells[at + 1]) { float a = cells[at]; cells[at] = cells[at + 1], cells[at + 1] = a; }
  }
  __syncthreads();
  y[GID] = cells[2 * TID];
}
KERNEL rank_sort(const float *x, float *y) {
  __shared__ float cells[256];
  float me = cells[TID] = x[GID];
  __syncthreads();
  int rank = 0;
  for (int i = 0; i < 256; i++) rank += cells[i] < me || cells[i] == me && i < TID;
  y[blockIdx.x * 256 + rank] = me;
}
KERNEL blelloch(const float *x, float *y) {
  __shared__ float cells[1024];
  int n = 2 * blockDim.x, step = 1;
  cells[2 * TID] = x[2 * GID], cells[2 * TID + 1] = x[2 * GID + 1];
  for (int d = n / 2; d; d /= 2, step *= 2) {
    __syncthreads();
    if (TID < d) cells[step * (2 * TID + 2) - 1] += cells[step * (2 * TID + 1) - 1];
  }
  if (TID == 0) cells[n - 1] = 0;
  for (int d = 1; d < n; d *= 2) {
    step /= 2;
    __syncthreads();
    if (TID < d) {
      int a = step * (2 * TID + 1) - 1, b = a + step;
      float left = cells[a];
      cells[a] = cells[b], cells[b] += left;
    }
  }
  __syncthreads();
  y[2 * GID] = cells[2 * TID], y[2 * GID + 1] = cells[2 * TID + 1];
}
KERNEL shuffle_scan(const float *x, float *y) {
  __shared__ float totals[32];
  auto scan = [](float a) {
    for (int step = 1; step < 32; step *= 2) { float b = __shfl_up_sync(~0u, a, step); if (TID % 32 >= step) a += b; }
    return a;
  };
  float a = scan(x[GID]);
  if (TID % 32 == 31) totals[TID / 32] = a;
  __syncthreads();
  if (TID < 32) totals[TID] = scan(TID < blockDim.x / 32 ? totals[TID] : 0);
  __syncthreads();
  y[GID] = a + (TID >= 32 ? totals[TID / 32 - 1] : 0);
}
KERNEL column_scan(const float *x, float *y, int rows) {
  float sum = 0;
  for (int i = 0; i < rows; i++) y[i * THREADS + GID] = sum += x[i * THREADS + GID];
}
KERNEL column_scan_restrict(const float *__restrict__ x, float *__restrict__ y, int rows) {
  float sum = 0;
  for (int i = 0; i < rows; i++) y[i * THREADS + GID] = sum += x[i * THREADS + GID];
}
KERNEL interleaved_sum(const float *x, float *y) {
  __shared__ float cells[512];
  cells[TID] = x[GID];
  __syncthreads();
  for (int step = 1; step < blockDim.x; step *= 2) {
    if (TID % (2 * step) == 0) cells[TID] += cells[TID + step];
    __syncthreads();
  }
  if (TID == 0) y[blockIdx.x] = cells[0];
}

// Gathers.

KERNEL binary_search(const float *x, int *y, int n) {
  int low = 0, high = n;
  float key = (mix(GID) >> 8) / 16777216.f * n;
  while (low < high) { int middle = (low + high) / 2; if (middle + x[middle] < key) low = middle + 1; else high = middle; }
  y[GID] = low;
}
KERNEL embedding(const float *x, float *y, int rows, int width) {
  int row = mix(blockIdx.x) % rows;
  for (int i = TID; i < width; i += blockDim.x) y[blockIdx.x * width + i] = x[row * width + i];
}
KERNEL walk(const unsigned *x, unsigned *y, int mask, int steps) {
  unsigned at = mix(GID) & mask;
  for (int i = 0; i < steps; i++) at = mix(x[at] + i + GID) & mask;
  y[GID] = at;
}
KERNEL rotate(const float *x, float *y, int n) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + TID;
  float u = 0.8f * (col - n / 2) - 0.6f * (row - n / 2) + n / 2, v = 0.6f * (col - n / 2) + 0.8f * (row - n / 2) + n / 2, a = 0;
  if (u >= 0 && v >= 0 && u < n - 1 && v < n - 1) {
    const float *p = x + int(v) * n + int(u);
    u -= floorf(u), v -= floorf(v);
    a = (p[0] * (1 - u) + p[1] * u) * (1 - v) + (p[n] * (1 - u) + p[n + 1] * u) * v;
  }
  y[row * n + col] = a;
}
KERNEL particles(const float *x, float *y) {
  const float *p = x + 7 * GID;
  for (int i = 0; i < 3; i++) y[7 * GID + i] = p[i] + 0.01f * p[i + 3] / (p[6] + 1);
}
KERNEL table_crc(const unsigned *x, unsigned *y, int words) {
  __shared__ unsigned table[256];
  table[TID] = mix(TID);
  __syncthreads();
  unsigned crc = ~0u;
  for (int i = 0; i < words; i++) {
    crc ^= x[i * THREADS + GID];
    for (int j = 0; j < 4; j++) crc = table[crc & 255] ^ crc >> 8;
  }
  y[GID] = crc;
}

// Dense work.

KERNEL blur(const float *x, float *y, int n, int radius) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + TID;
  float sum = 0;
  for (int i = -radius; i <= radius; i++)
    for (int j = -radius; j <= radius; j++) sum += x[min(max(row + i, 0), n - 1) * n + min(max(col + j, 0), n - 1)];
  y[row * n + col] = sum;
}
KERNEL heat(const float *x, float *y, int n, int depth) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + TID;
  if (row < 1 || col < 1 || row >= n - 1 || col >= n - 1) return;
  for (int k = 1, at = (n + row) * n + col; k < depth - 1; k++, at += n * n)
    y[at] = 0.4f * x[at] + 0.1f * (x[at - 1] + x[at + 1] + x[at - n] + x[at + n] + x[at - n * n] + x[at + n * n]);
}
KERNEL layer_norm(const float *x, const float *z, float *y, int n) {
  __shared__ float parts[2][32];
  float sum = 0, squares = 0;
  x += blockIdx.x * n, y += blockIdx.x * n;
  for (int i = TID; i < n; i += blockDim.x) sum += x[i], squares += x[i] * x[i];
  sum = warp_sum(sum), squares = warp_sum(squares);
  if (TID % 32 == 0) parts[0][TID / 32] = sum, parts[1][TID / 32] = squares;
  __syncthreads();
  sum = squares = 0;
  for (int i = 0; i < blockDim.x / 32; i++) sum += parts[0][i], squares += parts[1][i];
  float mean = sum / n, scale = rsqrtf(squares / n - mean * mean + 1e-5f);
  for (int i = TID; i < n; i += blockDim.x) y[i] = (x[i] - mean) * scale * z[i];
}
KERNEL quantised_matvec(const int *__restrict__ x, const int *__restrict__ z, float *y, int words) {
  int sum = 0;
  for (int i = TID % 32; i < words; i += 32) sum = __dp4a(x[GID / 32 * words + i], z[i], sum);
  float total = warp_sum(sum);
  if (TID % 32 == 0) y[GID / 32] = total;
}
KERNEL options(const float *x, float *y) {
  float s = 5 + 25 * x[GID], k = 1 + 99 * x[GID + THREADS], t = 0.25f + 9 * x[GID + 2 * THREADS];
  float d = (logf(s / k) + 0.065f * t) / (0.3f * sqrtf(t));
  y[GID] = s * normcdff(d) - k * expf(-0.02f * t) * normcdff(d - 0.3f * sqrtf(t));
}
KERNEL integrate(float *y, int steps) {
  double sum = 0;
  for (int i = 0; i < steps; i++) { double t = (GID + 0.5 * i) * 1e-6; sum += exp(-t) * sin(t) / (1 + t); }
  y[GID] = sum;
}
KERNEL chacha(unsigned *y, int rounds) {
  unsigned s[16], all = 0;
  for (int i = 0; i < 16; i++) s[i] = GID * (i + 1);
  auto step = [&](int a, int b, int d, int by) { s[a] += s[b], s[d] ^= s[a], s[d] = s[d] << by | s[d] >> 32 - by; };
  for (int r = 0; r < rounds; r++)
#pragma unroll
    for (int i = 0; i < 8; i++) {
      int a = i % 4, b = 4 + (i + i / 4) % 4, c = 8 + (i + i / 4 * 2) % 4, d = 12 + (i + i / 4 * 3) % 4;
      step(a, b, d, 16), step(c, d, b, 12), step(a, b, d, 8), step(c, d, b, 7);
    }
  for (int i = 0; i < 16; i++) all ^= s[i];
  y[GID] = all;
}
KERNEL fft(const float2 *x, float2 *y) {
  __shared__ float2 cells[512];
  for (int i = TID; i < 512; i += 256) cells[__brev(i) >> 23] = x[blockIdx.x * 512 + i];
  for (int half = 1; half < 512; half *= 2) {
    __syncthreads();
    int k = TID & half - 1, at = 2 * TID - k;
    float s, c;
    __sincosf(-3.14159265f * k / half, &s, &c);
    float2 a = cells[at], b = cells[at + half], t = {b.x * c - b.y * s, b.x * s + b.y * c};
    cells[at] = {a.x + t.x, a.y + t.y}, cells[at + half] = {a.x - t.x, a.y - t.y};
  }
  __syncthreads();
  for (int i = TID; i < 512; i += 256) y[blockIdx.x * 512 + i] = cells[i];
}
KERNEL life(const unsigned char *x, unsigned char *y, int n) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + TID, count = 0;
  for (int i = -1; i < 2; i++)
    for (int j = -1; j < 2; j++) count += x[(row + i + n) % n * n + (col + j + n) % n] & 1;
  y[row * n + col] = count == 3 || count == 4 && x[row * n + col] & 1;
}
KERNEL tensor_tiled(const half *x, float *y, int n) {
  __shared__ __align__(32) half sa[64][40], sb[32][72];
  int warp = TID / 32, top = blockIdx.y * 64, left = blockIdx.x * 64;
  fragment<accumulator, 16, 16, 16, float> sum[2][2];
  for (int i = 0; i < 4; i++) fill_fragment(sum[i / 2][i % 2], 0);
  for (int base = 0; base < n; base += 32) {
    for (int i = TID; i < 256; i += 128) {
      *(uint4 *)&sa[i / 4][i % 4 * 8] = *(const uint4 *)(x + (top + i / 4) * n + base + i % 4 * 8);
      *(uint4 *)&sb[i / 8][i % 8 * 8] = *(const uint4 *)(x + (n + base + i / 8) * n + left + i % 8 * 8);
    }
    __syncthreads();
    for (int k = 0; k < 32; k += 16) {
      fragment<matrix_a, 16, 16, 16, half, row_major> a[2];
      fragment<matrix_b, 16, 16, 16, half, row_major> b[2];
      for (int i = 0; i < 2; i++)
        load_matrix_sync(a[i], &sa[warp / 2 * 32 + 16 * i][k], 40), load_matrix_sync(b[i], &sb[k][warp % 2 * 32 + 16 * i], 72);
      for (int i = 0; i < 4; i++) mma_sync(sum[i / 2][i % 2], a[i / 2], b[i % 2], sum[i / 2][i % 2]);
    }
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    store_matrix_sync(y + (top + warp / 2 * 32 + i / 2 * 16) * n + left + warp % 2 * 32 + i % 2 * 16, sum[i / 2][i % 2], n, mem_row_major);
}
KERNEL tensor_rows(const half *x, float *y, int n) {
  int row = (blockIdx.y * blockDim.y + threadIdx.y) * 16, col = blockIdx.x * 16;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, row_major> b;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0);
  for (int k = 0; k < n; k += 16) {
    load_matrix_sync(a, x + row * n + k, n), load_matrix_sync(b, x + (n + k) * n + col, n);
    mma_sync(sum, a, b, sum);
  }
  store_matrix_sync(y + row * n + col, sum, n, mem_row_major);
}
