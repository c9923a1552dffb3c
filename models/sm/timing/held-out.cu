// Kernels that the timing model was not tuned on.
#include "common.cuh"
#define LANE (threadIdx.x % 32)
#define COL (blockIdx.x * blockDim.x + threadIdx.x)
#define ROW (blockIdx.y * blockDim.y + threadIdx.y)
using namespace nvcuda;
typedef unsigned long long u64;

// The input is spread too evenly to pass for random, so indices and lengths come from its hash.
static __device__ unsigned hashed(float a) { return mix(__float_as_uint(a) + 0x9e3779b9u); }
static __device__ float uniform(float a) { return ((hashed(a) >> 9) + 0.5f) / (1 << 23); }
// A length with a power-law tail.
static __device__ int long_tail(float a, int least, int most) { return min(most, int(least / uniform(a))); }
static __device__ float logistic(float a) { return 1 / (1 + __expf(-a)); }
static __device__ float block_total(float a) {
  __shared__ float partial[32];
  a = warp_sum(a);
  __syncthreads();
  if (LANE == 0) partial[TID / 32] = a;
  __syncthreads();
  return warp_sum(LANE < blockDim.x / 32 ? partial[LANE] : 0);
}

// Uneven work.

// Greedy non-maximum suppression, a block to a class. A few classes have most of the boxes.
KERNEL greedy_nms(const float4 *x, int *y) {
  __shared__ float4 boxes[512];
  __shared__ bool dropped[512];
  int count = long_tail(x[blockIdx.x].x, 24, 512);
  for (int i = TID; i < count; i += blockDim.x) {
    float4 a = x[blockIdx.x * 512 + i];
    float left = uniform(a.x), top = uniform(a.y);
    boxes[i] = {left, top, left + 0.1f + 0.2f * a.z, top + 0.1f + 0.2f * a.w}, dropped[i] = false;
  }
  __syncthreads();
  for (int i = 0; i < count; i++) {
    if (dropped[i]) continue;
    float4 a = boxes[i];
    for (int j = i + 1 + TID; j < count; j += blockDim.x) {
      float4 b = boxes[j];
      float shared = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0);
      if (shared > 0.5f * ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - shared)) dropped[j] = true;
    }
    __syncthreads();
  }
  for (int i = TID; i < count; i += blockDim.x) y[blockIdx.x * 512 + i] = !dropped[i];
}

// Graph attention: the dot product of the features at both ends of each edge, a warp to a vertex.
KERNEL edge_scores(const float *x, float *y, int most, int mask) {
  int vertex = GID / 32, degree = long_tail(x[vertex], 3, most);
  const float2 *features = (const float2 *)x;
  const float *edges = x + (1 << 24) + vertex * most;
  float2 mine = features[vertex * 32 + LANE];
  for (int e = 0; e < degree; e++) {
    float2 other = features[(hashed(edges[e]) & mask) * 32 + LANE];
    float score = warp_sum(mine.x * other.x + mine.y * other.y);
    if (LANE == 0) y[vertex * most + e] = score;
  }
}

// Rays step through a sparse cube of 128 voxels a side, until they hit one or leave.
KERNEL voxel_rays(const float *x, float *y) {
  int width = gridDim.x * blockDim.x, height = gridDim.y * blockDim.y;
  float u = (COL + 0.25f) / width * 2 - 1, v = (ROW + 0.25f) / height * 2 - 1;
  float di = 1 / fabsf(u), dj = 1 / fabsf(v), ti = di / 2, tj = dj / 2, tk = 0.5f, depth = 0;
  int i = 64, j = 64, k = 0;
  while (unsigned(i | j | k) < 128 && (k < 8 || hashed(x[(k * 128 + j) * 128 + i]) % 64)) {
    if (ti < tj && ti < tk) depth = ti, ti += di, i += u < 0 ? -1 : 1;
    else if (tj < tk) depth = tj, tj += dj, j += v < 0 ? -1 : 1;
    else depth = tk, tk += 1, k++;
  }
  y[ROW * width + COL] = depth;
}

// The incomplete gamma function, by a series or a continued fraction, each until it converges.
KERNEL incomplete_gamma(const float2 *x, float *y) {
  float a = 0.5f + 30 * uniform(x[GID].x), t = 40 * uniform(x[GID].y);
  float front = expf(a * logf(t) - t - lgammaf(a));
  if (t < a + 1) {
    float term = 1 / a, sum = term;
    for (int n = 1; n < 100 && term > sum * 1e-6f; n++) sum += term *= t / (a + n);
    y[GID] = sum * front;
  } else {
    float b = t + 1 - a, c = 1e30f, d = 1 / b, h = d;
    for (int n = 1; n < 100; n++) {
      float top = n * (a - n);
      b += 2, d = 1 / (top * d + b), c = b + top / c, h *= d * c;
      if (fabsf(d * c - 1) < 1e-5f) break;
    }
    y[GID] = 1 - h * front;
  }
}

// A spatial join, a block to a polygon. Points outside its bounding box skip the crossing test.
KERNEL inside_polygon(const float2 *x, int *y, int most) {
  int corners = long_tail(x[blockIdx.x].x, 12, most);
  const float2 *ring = x + (1 << 23) + blockIdx.x * 64;
  float px = 2 * uniform(x[GID].x), py = 2 * uniform(x[GID].y);
  bool inside = false;
  if (px < 1 && py < 1) {
    float2 a = ring[corners - 1];
    for (int i = 0; i < corners; i++) {
      float2 b = ring[i];
      if ((a.y > py) != (b.y > py) && px < (b.x - a.x) * (py - a.y) / (b.y - a.y) + a.x) inside = !inside;
      a = b;
    }
  }
  y[GID] = inside;
}

// The first 16 points of a cloud within a radius of each query. Sparse regions take longest.
KERNEL ball_query(const float *x, int *y, int points) {
  const float *cloud = x + (1 << 22) + blockIdx.x / 4 * points * 3;
  float qx = uniform(x[3 * GID]), qy = uniform(x[3 * GID + 1]), qz = uniform(x[3 * GID + 2]);
  for (int p = 0, found = 0; p < points && found < 16; p++) {
    float dx = cloud[3 * p] - qx, dy = cloud[3 * p + 1] - qy, dz = cloud[3 * p + 2] - qz;
    if (dx * dx + dy * dy + dz * dz < 0.16f) y[GID * 16 + found++] = p;
  }
}

// Posting lists of variable-length deltas are decoded, a thread to a list.
KERNEL decode_postings(const float *x, unsigned *y, int most) {
  int bytes = long_tail(x[GID], 12, most);
  const unsigned char *in = (const unsigned char *)(x + (1 << 20)) + GID * most;
  unsigned *out = y + GID * most, document = 0, delta = 0, shift = 0;
  for (int i = 0; i < bytes; i++) {
    delta |= (in[i] & 127u) << shift;
    if (in[i] & 128 && shift < 28) shift += 7;
    else *out++ = document += delta, delta = shift = 0;
  }
}

// A level-set step that updates only the cells in a narrow band around a sphere.
KERNEL narrow_band(const float *x, float *y, int n, int band) {
  int i = COL, j = ROW;
  for (int k = blockIdx.z * 8; k < blockIdx.z * 8 + 8; k++) {
    float a = i - n / 2, b = j - n / 2, c = k - n / 2;
    if (fabsf(sqrtf(a * a + b * b + c * c) - 0.4f * n) > band) continue;
    int at = (k * n + j) * n + i, strides[] = {1, n, n * n};
    float here = x[at], slope = 0;
    for (int stride : strides) {
      float upwind = fmaxf(fmaxf(here - x[at - stride], here - x[at + stride]), 0);
      slope += upwind * upwind;
    }
    y[at] = here - 0.1f * here * rsqrtf(here * here + 1) * (sqrtf(slope) - 1);
  }
}

// The Miller-Rabin test, after a sieve that turns most candidates away.
KERNEL miller_rabin(const float *x, int *y) {
  unsigned n = hashed(x[GID]) | 0x80000001u;
  bool prime = n % 3 && n % 5 && n % 7 && n % 11 && n % 13;
  int twos = __ffs(n - 1) - 1;
  for (int round = 0; round < 3 && prime; round++) {
    u64 base = round == 0 ? 2 : round == 1 ? 7 : 61, power = 1;
    for (unsigned e = (n - 1) >> twos; e; e /= 2, base = base * base % n)
      if (e & 1) power = power * base % n;
    if (power == 1) continue;
    for (int s = 1; s < twos && power != n - 1; s++) power = power * power % n;
    prime = power == n - 1;
  }
  y[GID] = prime;
}

// The longest earlier match at each position of a text of four letters, as in LZ77.
KERNEL longest_match(const float *x, int *y, int window) {
  __shared__ unsigned char text[544];
  for (int i = TID; i < 544; i += blockDim.x) text[i] = hashed(x[blockIdx.x * 256 + i]) % 4;
  __syncthreads();
  int at = 256 + TID, best = 0, where = 0;
  for (int back = 1; back <= window; back++) {
    int length = 0;
    while (length < 32 && text[at - back + length] == text[at + length]) length++;
    if (length > best) best = length, where = back;
  }
  y[GID] = best << 16 | where;
}

// The forward pass of the CTC loss, a block to an utterance. The utterances differ in length.
KERNEL ctc_forward(const float *x, float *y, int most) {
  __shared__ float alpha[2][130];
  int frames = long_tail(x[blockIdx.x], 40, most), states = min(frames / 4 * 2 + 1, 127);
  int label = TID % 2 ? 1 + hashed(x[GID]) % 63 : 0;
  const float *scores = x + blockIdx.x * most * 64;
  if (TID < 2) alpha[0][TID] = alpha[1][TID] = -1e4f;
  alpha[0][TID + 2] = TID < 2 ? 0 : -1e4f;
  for (int t = 0; t < frames; t++) {
    __syncthreads();
    if (TID >= states) continue;
    const float *old = alpha[t % 2] + TID;
    float a = old[2], b = old[1], c = label ? old[0] : -1e4f, top = fmaxf(a, fmaxf(b, c));
    float next = top + logf(expf(a - top) + expf(b - top) + expf(c - top)) - scores[t * 64 + label];
    y[(blockIdx.x * most + t) * 128 + TID] = alpha[1 - t % 2][TID + 2] = next;
  }
}

// A sweep of Van der Pol oscillators with adaptive steps. The later blocks are stiffer.
KERNEL stiff_sweep(const float2 *x, float2 *y, int end) {
  float mu = 0.5f + 12.0f * GID / THREADS, p = 1 + x[GID].x, q = x[GID].y, t = 0, h = 0.01f;
  auto force = [mu](float p, float q) { return mu * (1 - p * p) * q - p; };
  for (int step = 0; step < 2000 && t < end; step++) {
    float a1 = force(p, q), q2 = q + h / 2 * a1, a2 = force(p + h / 2 * q, q2);
    float q3 = q + 0.75f * h * a2, a3 = force(p + 0.75f * h * q2, q3);
    float np = p + h * (2 * q + 3 * q2 + 4 * q3) * (1.0f / 9), nq = q + h * (2 * a1 + 3 * a2 + 4 * a3) * (1.0f / 9);
    float error = h * fabsf(-5 * a1 + 6 * a2 + 8 * a3 - 9 * force(np, nq)) * (1.0f / 72) + 1e-9f;
    if (error < 1e-4f) p = np, q = nq, t += h;
    h *= fminf(2, fmaxf(0.2f, 0.9f * cbrtf(1e-4f / error)));
  }
  y[GID] = {p, q};
}

// Atomics.

// The confusion matrix of a segmentation. Most pixels are background, and most guesses are right.
KERNEL confusion_matrix(const float2 *x, unsigned *z, int classes) {
  float2 a = x[GID];
  int truth = uniform(a.x) < 0.6f ? 0 : hashed(a.x) % classes;
  int guess = uniform(a.y) < 0.9f ? truth : hashed(a.y) % classes;
  atomicAdd(z + truth * classes + guess, 1);
}

// Each square finite element adds its forces to its four nodes.
KERNEL assemble_forces(const float *x, double *y) {
  int pitch = gridDim.x * blockDim.x + 1, first = ROW * pitch + COL;
  int nodes[] = {first, first + 1, first + pitch + 1, first + pitch};
  double stiffness = x[(1 << 24) + first] * (1.0 / 6), u[4];
  for (int i = 0; i < 4; i++) u[i] = x[nodes[i]];
  for (int i = 0; i < 4; i++)
    atomicAdd(y + nodes[i], stiffness * (4 * u[i] - u[(i + 1) % 4] - 2 * u[(i + 2) % 4] - u[(i + 3) % 4]));
}

// Resident warps take jobs of uneven size from one queue. Its counter wraps to zero at the end.
KERNEL job_queue(const float *x, float *y, int jobs) {
  for (;;) {
    unsigned job = 0;
    if (LANE == 0) job = atomicInc((unsigned *)y, jobs + THREADS / 32 - 1);
    job = __shfl_sync(~0u, job, 0);
    if (job >= jobs) return;
    int length = long_tail(x[job], 64, 2048);
    float entropy = 0;
    for (int i = LANE; i < length; i += 32) {
      float p = x[job * 256 + i] + 1e-6f;
      entropy -= p * __log2f(p);
    }
    entropy = warp_sum(entropy);
    if (LANE == 0) y[32 + job] = entropy;
  }
}

// Keys set four bits each in a Bloom filter.
KERNEL bloom_insert(const float *x, unsigned *y, int mask) {
  unsigned h = hashed(x[GID]), step = mix(h) | 1;
  for (int i = 0; i < 4; i++, h += step) atomicOr(y + (h & mask) / 32, 1u << h % 32);
}

// The bounding box and area of each labelled region. Only the ends of runs make updates.
KERNEL region_boxes(const float *x, int *z, int labels) {
  int col = COL, row = ROW, width = gridDim.x * blockDim.x;
  int label = x[row * width + col] < 0.03f ? -1 : int(mix((col + row / 3) / 96 * 997 + row / 80) % labels);
  unsigned peers = __match_any_sync(~0u, label);
  if (label < 0) return;
  int *box = z + 8 * label;
  if (LANE == __ffs(peers) - 1)
    atomicMin(box, col), atomicMin(box + 1, row), atomicAdd(box + 4, __popc(peers));
  if (LANE == 31 - __clz(peers)) atomicMax(box + 2, col), atomicMax(box + 3, row);
}

// Local arrays.

// Counts the leaves of a k-d tree that a small square overlaps, with a stack for each thread.
KERNEL kd_range_count(const float *x, int *y, int depth) {
  float qx = uniform(x[2 * GID]), qy = uniform(x[2 * GID + 1]);
  int stack[32], top = 0, count = 0;
  stack[top++] = 1;
  while (top) {
    int node = stack[--top], level = 31 - __clz(node);
    if (level == depth) {
      count++;
      continue;
    }
    float gap = (level % 2 ? qy : qx) - x[node];
    if (gap < 0.12f) stack[top++] = 2 * node;
    if (gap > -0.12f) stack[top++] = 2 * node + 1;
  }
  y[GID] = count;
}

// A key search on RC4: each thread sets up the state for its key, and makes four bytes.
KERNEL rc4_search(const float *x, unsigned *y) {
  unsigned char state[256], j = 0;
  unsigned key = hashed(x[GID]), out = 0;
  for (int i = 0; i < 256; i++) state[i] = i;
  for (int i = 0; i < 256; i++) {
    unsigned char a = state[i];
    j += a + (key >> i % 4 * 8), state[i] = state[j], state[j] = a;
  }
  j = 0;
  for (int i = 1; i <= 4; i++) {
    unsigned char a = state[i], b = state[j += a];
    state[i] = b, state[j] = a, out = out << 8 | state[(a + b) & 255];
  }
  y[GID] = out;
}

// Linear prediction by the Levinson-Durbin recursion, a thread to a frame of audio.
KERNEL levinson_durbin(const float *x, float *y, int order) {
  float lags[33], taps[33], old[33];
  for (int i = 0; i <= order; i++) lags[i] = x[i * THREADS + GID];
  float error = lags[0] + order;
  for (int m = 1; m <= order; m++) {
    float sum = lags[m];
    for (int i = 1; i < m; i++) sum -= (old[i] = taps[i]) * lags[m - i];
    float reflection = taps[m] = sum / error;
    for (int i = 1; i < m; i++) taps[i] = old[i] - reflection * old[m - i];
    error *= 1 - reflection * reflection;
  }
  for (int i = 1; i <= order; i++) y[(i - 1) * THREADS + GID] = taps[i];
}

// Even work.

// Group normalisation and SiLU, a block to a group of eight channels.
KERNEL group_norm_silu(const float *x, float *y, int pixels) {
  int size = 8 * pixels;
  const float *in = x + blockIdx.x * size, *weights = x + (1 << 25) - 512 + blockIdx.x % 32 * 16;
  float sum = 0, squares = 0;
  for (int i = TID; i < size; i += blockDim.x) sum += in[i], squares += in[i] * in[i];
  float mean = block_total(sum) / size, scale = rsqrtf(block_total(squares) / size - mean * mean + 1e-5f);
  for (int c = 0; c < 8; c++)
    for (int i = c * pixels + TID; i < (c + 1) * pixels; i += blockDim.x) {
      float a = (in[i] - mean) * scale * weights[c] + weights[8 + c];
      y[blockIdx.x * size + i] = a * logistic(a);
    }
}

// The input transform of a Winograd convolution, a thread to a tile of 4 by 4.
KERNEL winograd_input(const float *x, float *y, int side) {
  int tiles = side / 2, col = GID % tiles * 2 - 1, row = GID / tiles % tiles * 2 - 1, plane = GID / (tiles * tiles);
  float d[4][4], t[4][4];
  for (int r = 0; r < 4; r++)
    for (int c = 0; c < 4; c++)
      d[r][c] = unsigned(row + r) < side && unsigned(col + c) < side ? x[(plane * side + row + r) * side + col + c] : 0;
  for (int c = 0; c < 4; c++)
    t[0][c] = d[0][c] - d[2][c], t[1][c] = d[1][c] + d[2][c], t[2][c] = d[2][c] - d[1][c], t[3][c] = d[1][c] - d[3][c];
  for (int r = 0; r < 4; r++) {
    float out[] = {t[r][0] - t[r][2], t[r][1] + t[r][2], t[r][2] - t[r][1], t[r][1] - t[r][3]};
    for (int c = 0; c < 4; c++) y[(4 * r + c) * THREADS + GID] = out[c];
  }
}

// The gates of an LSTM cell, after its two matrix products.
KERNEL lstm_gates(const float *x, float *y, int hidden) {
  int unit = GID % hidden, at = GID / hidden * 4 * hidden + unit;
  const float *recurrent = x + 4 * THREADS, *cell = x + 8 * THREADS, *bias = x + 9 * THREADS;
  float gate[4];
  for (int g = 0; g < 4; g++) gate[g] = x[at + g * hidden] + recurrent[at + g * hidden] + bias[g * hidden + unit];
  float next = logistic(gate[1]) * cell[GID] + logistic(gate[0]) * tanhf(gate[2]);
  y[GID] = next, y[THREADS + GID] = logistic(gate[3]) * tanhf(next);
}

// The Harris corner response: Sobel gradients go to shared memory, then are summed over 5 by 5.
KERNEL harris_corners(const float *x, float *y) {
  __shared__ float2 slopes[20][36];
  int width = gridDim.x * 32, pitch = width + 6;
  for (int i = threadIdx.y * 32 + TID; i < 20 * 36; i += 512) {
    const float *p = x + (blockIdx.y * 16 + i / 36 + 1) * pitch + blockIdx.x * 32 + i % 36 + 1;
    const float *up = p - pitch, *down = p + pitch;
    slopes[i / 36][i % 36] = {up[1] - up[-1] + 2 * (p[1] - p[-1]) + down[1] - down[-1],
                              down[-1] - up[-1] + 2 * (down[0] - up[0]) + down[1] - up[1]};
  }
  __syncthreads();
  float xx = 0, xy = 0, yy = 0;
  for (int r = 0; r < 5; r++)
    for (int c = 0; c < 5; c++) {
      float2 g = slopes[threadIdx.y + r][TID + c];
      xx += g.x * g.x, xy += g.x * g.y, yy += g.y * g.y;
    }
  y[ROW * width + COL] = xx * yy - xy * xy - 0.04f * (xx + yy) * (xx + yy);
}

// One level of the 5/3 wavelet in both directions, written as four bands.
KERNEL wavelet_level(const float *x, float *y) {
  int width = gridDim.x * blockDim.x, height = gridDim.y * blockDim.y, pitch = 2 * width + 32;
  float low[5], high[5];
  for (int r = 0; r < 5; r++) {
    const float *p = x + (2 * ROW + r) * pitch + 2 * COL;
    low[r] = 0.75f * p[2] + 0.25f * (p[1] + p[3]) - 0.125f * (p[0] + p[4]), high[r] = p[3] - 0.5f * (p[2] + p[4]);
  }
  float *out = y + ROW * 2 * width + COL, *lower = out + 2 * width * height;
  out[0] = 0.75f * low[2] + 0.25f * (low[1] + low[3]) - 0.125f * (low[0] + low[4]);
  out[width] = 0.75f * high[2] + 0.25f * (high[1] + high[3]) - 0.125f * (high[0] + high[4]);
  lower[0] = low[3] - 0.5f * (low[2] + low[4]), lower[width] = high[3] - 0.5f * (high[2] + high[4]);
}

// Discounted returns, scanned backwards in time by a warp for each trajectory.
KERNEL discounted_returns(const float2 *x, float *y, int steps) {
  int start = GID / 32 * steps;
  float carry = 0;
  for (int t = steps - 1 - LANE; t >= 0; t -= 32) {
    float2 step = x[start + t];
    float value = step.x, factor = step.y < 0.01f ? 0 : 0.99f;
    for (int d = 1; d < 32; d *= 2) {
      float v = __shfl_up_sync(~0u, value, d), f = __shfl_up_sync(~0u, factor, d);
      if (LANE >= d) value += factor * v, factor *= f;
    }
    y[start + t] = value += factor * carry;
    carry = __shfl_sync(~0u, value, 31);
  }
}

// Each block sorts 256 keys a bit at a time, with ballots to find their places.
KERNEL split_sort(const float *x, unsigned *y, int bits) {
  __shared__ unsigned keys[256], counts[8];
  unsigned key = hashed(x[GID]);
  for (int bit = 0; bit < bits; bit++) {
    bool one = key >> bit & 1;
    unsigned zeros = __ballot_sync(~0u, !one), before = __popc(zeros & (1u << LANE) - 1), total = 0;
    if (LANE == 0) counts[TID / 32] = __popc(zeros);
    __syncthreads();
    for (int w = 0; w < 8; w++) total += counts[w], before += w < TID / 32 ? counts[w] : 0;
    keys[one ? total + TID - before : before] = key;
    __syncthreads();
    key = keys[TID];
  }
  y[GID] = key;
}

// The xxHash64 of pages, with four threads to a page, one for each accumulator.
KERNEL xxhash_pages(const u64 *x, u64 *y, int words) {
  const u64 p1 = 0x9e3779b185ebca87, p2 = 0xc2b2ae3d27d4eb4f, p3 = 0x165667b19e3779f9, p4 = 0x85ebca77c2b2ae63;
  auto turn = [](u64 a, int n) { return a << n | a >> 64 - n; };
  int part = TID % 4;
  u64 sum = part == 0 ? p1 + p2 : part == 1 ? p2 : part == 2 ? 0 : -p1, v[4];
  for (int i = part; i < words; i += 4) sum = turn(sum + x[GID / 4 * words + i] * p2, 31) * p1;
  for (int i = 0; i < 4; i++) v[i] = __shfl_sync(~0u, sum, i, 4);
  if (part) return;
  u64 h = turn(v[0], 1) + turn(v[1], 7) + turn(v[2], 12) + turn(v[3], 18);
  for (int i = 0; i < 4; i++) h = (h ^ turn(v[i] * p2, 31) * p1) * p1 + p4;
  h += 8 * words, h = (h ^ h >> 33) * p2, h = (h ^ h >> 29) * p3;
  y[GID / 4] = h ^ h >> 32;
}

// The HLL flux of the Euler equations at each face of a line of cells.
KERNEL euler_flux_f64(const float *x, double *y) {
  double state[2][3], flux[2][3], slow = 0, fast = 0;
  for (int s = 0; s < 2; s++) {
    double density = 1.0 + x[GID + s], speed = x[THREADS + GID + s] - 0.5, pressure = 1.0 + x[2 * THREADS + GID + s];
    double momentum = density * speed, energy = 2.5 * pressure + 0.5 * momentum * speed;
    double sound = sqrt(1.4 * pressure / density);
    state[s][0] = density, state[s][1] = momentum, state[s][2] = energy;
    flux[s][0] = momentum, flux[s][1] = momentum * speed + pressure, flux[s][2] = (energy + pressure) * speed;
    slow = fmin(slow, speed - sound), fast = fmax(fast, speed + sound);
  }
  for (int i = 0; i < 3; i++)
    y[i * THREADS + GID] = (fast * flux[0][i] - slow * flux[1][i] + slow * fast * (state[1][i] - state[0][i])) / (fast - slow);
}

// A 3 by 3 convolution of 64 channels on tensor cores. A warp makes 16 pixels of a row of 64.
KERNEL conv_wmma(const half *x, float *y) {
  const half *weights = x + (1 << 25);
  int row = blockIdx.x, left = TID / 32 * 16;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum[4];
  for (int n = 0; n < 4; n++) wmma::fill_fragment(sum[n], 0);
#pragma unroll 1
  for (int tap = 0; tap < 9; tap++)
    for (int k = 0; k < 64; k += 16) {
      wmma::load_matrix_sync(a, x + ((row + tap / 3) * 66 + left + tap % 3) * 64 + k, 64);
      for (int n = 0; n < 4; n++) {
        wmma::load_matrix_sync(b, weights + (tap * 64 + n * 16) * 64 + k, 64);
        wmma::mma_sync(sum[n], a, b, sum[n]);
      }
    }
  for (int n = 0; n < 4; n++) wmma::store_matrix_sync(y + (row * 64 + left) * 64 + n * 16, sum[n], 64, wmma::mem_row_major);
}

// The down projection of a rank-16 adapter on tensor cores. Eight warps split the inner dimension.
KERNEL lora_down(const half *x, half *y, int inner) {
  __shared__ __align__(32) float partial[8][256];
  const half *weights = x + (1 << 26) - 16 * inner;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
  wmma::fill_fragment(sum, 0);
  for (int k = TID / 32 * 16; k < inner; k += 128) {
    wmma::load_matrix_sync(a, x + blockIdx.x * 16 * inner + k, inner);
    wmma::load_matrix_sync(b, weights + k * 16, 16);
    wmma::mma_sync(sum, a, b, sum);
  }
  wmma::store_matrix_sync(partial[TID / 32], sum, 16, wmma::mem_row_major);
  __syncthreads();
  float total = 0;
  for (int w = 0; w < 8; w++) total += partial[w][TID];
  y[GID] = __float2half(total);
}

// A step of the electric field on a Yee grid, where each component takes a curl.
KERNEL yee_step(const float *x, float *y) {
  int nx = gridDim.x * blockDim.x, ny = gridDim.y * blockDim.y, plane = nx * ny, cells = plane * gridDim.z;
  if (COL == 0 || ROW == 0 || blockIdx.z == 0) return;
  int at = blockIdx.z * plane + ROW * nx + COL;
  const float *hx = x + at, *hy = hx + cells, *hz = hy + cells;
  float c = 0.01f * hz[cells];
  y[at] = 0.9f * y[at] + c * (hz[0] - hz[-nx] - hy[0] + hy[-plane]);
  y[cells + at] = 0.9f * y[cells + at] + c * (hx[0] - hx[-plane] - hz[0] + hz[-1]);
  y[2 * cells + at] = 0.9f * y[2 * cells + at] + c * (hy[0] - hy[-1] - hx[0] + hx[-nx]);
}
