// More kernels of the kinds that applications have.
// To remake workloads.ptx: nvcc -arch=compute_86 -ptx workloads.cu
#include "common.cuh"
#define LANE (threadIdx.x % 32)
#define ROW int(blockIdx.y * blockDim.y + threadIdx.y)
#define COL int(blockIdx.x * blockDim.x + threadIdx.x)

// The input is spread too evenly to pass for random, so indices and lengths come from its hash.
static __device__ unsigned bits_of(float a) { return mix(__float_as_uint(a) + 1); }
static __device__ float unit_of(float a) { return ((bits_of(a) >> 9) + 0.5f) / (1 << 23); }
// A length with a power-law tail.
static __device__ int skewed(float a, int least, int most) { return min(most, int(least / unit_of(a))); }
static __device__ int clamp(int a, int low, int high) { return min(max(a, low), high); }
static __device__ float block_total(float a) {
  __shared__ float partial[32];
  a = warp_sum(a);
  if (LANE == 0) partial[TID / 32] = a;
  __syncthreads();
  return warp_sum(LANE < blockDim.x / 32 ? partial[LANE] : 0);
}

// Uneven work.

// Gaussian splatting: each tile blends its own list of splats until all its pixels are opaque.
KERNEL splat_tiles(const float4 *x, float2 *y, int most) {
  __shared__ float4 splats[256];
  int count = skewed(x[blockIdx.x].x, 12, most);
  float u = TID % 16 / 16.0f, v = TID / 16 / 16.0f, light = 1, colour = 0;
  for (int first = 0; first < count && __syncthreads_or(light > 0.01f); first += 256) {
    if (first + TID < count) {
      float4 a = x[blockIdx.x * most + first + TID];
      splats[TID] = make_float4(unit_of(a.x), unit_of(a.y), 20 + 60 * a.z, a.w);
    }
    __syncthreads();
    for (int i = 0; i < min(256, count - first) && light > 0.01f; i++) {
      float4 s = splats[i];
      float alpha = 0.5f * __expf(-s.z * ((u - s.x) * (u - s.x) + (v - s.y) * (v - s.y)));
      if (alpha < 1 / 255.0f) continue;
      colour += light * alpha * s.w, light *= 1 - alpha;
    }
  }
  y[GID] = make_float2(colour, light);
}

// Decoding attention over a paged cache, a block to a head. Contexts differ in length, and four warps split each.
KERNEL paged_decode(const float2 *x, float2 *y, int most_pages, int pool) {
  __shared__ float4 parts[4][32];
  int sequence = blockIdx.y, head = sequence * gridDim.x + blockIdx.x, pages = skewed(x[sequence].x, 4, most_pages);
  float2 query = x[head * 32 + LANE], out = {};
  float top = -INFINITY, total = 0;
  for (int p = TID / 32; p < pages; p += 4) {
    const float2 *page = x + (bits_of(x[sequence * most_pages + p].y) % pool * gridDim.x + blockIdx.x) * 1024 + LANE;
    for (int t = 0; t < 16; t++) {
      float2 key = page[t * 32], value = page[512 + t * 32];
      float score = warp_sum(query.x * key.x + query.y * key.y) * 0.125f, next = fmaxf(top, score);
      float fade = __expf(top - next), weight = __expf(score - next);
      out = make_float2(out.x * fade + weight * value.x, out.y * fade + weight * value.y);
      total = total * fade + weight, top = next;
    }
  }
  parts[TID / 32][LANE] = make_float4(out.x, out.y, top, total);
  __syncthreads();
  if (TID >= 32) return;
  for (int w = 1; w < 4; w++) top = fmaxf(top, parts[w][LANE].z);
  out = {}, total = 0;
  for (int w = 0; w < 4; w++) {
    float4 part = parts[w][LANE];
    float fade = __expf(part.z - top);
    out.x += fade * part.x, out.y += fade * part.y, total += fade * part.w;
  }
  y[head * 32 + LANE] = make_float2(out.x / total, out.y / total);
}

// Triangle counting: a thread to an edge merges two gap-coded lists of neighbours.
KERNEL common_neighbours(const float *x, int *y, int vertices, int most) {
  int a = GID / 8 % vertices, b = bits_of(x[GID]) % vertices;
  int left = skewed(x[a], 8, most), right = skewed(x[b], 8, most), i = 0, j = 0, p = 0, q = 1, common = 0;
  while (i < left && j < right) {
    int order = p - q;
    common += order == 0;
    if (order <= 0) p += 1 + int(x[a * 32 + i++] * 4096 / left);
    if (order >= 0) q += 1 + int(x[b * 32 + j++] * 4096 / right);
  }
  y[GID] = common;
}

// Surface nets on a noisy sphere: only the cells that the surface crosses place a vertex.
KERNEL surface_nets(const float *x, float4 *y, int n) {
  int i = COL, j = ROW, k = blockIdx.z, inside = 0;
  if (i >= n - 1 || j >= n - 1 || k >= n - 1) return;
  float field[8];
#pragma unroll
  for (int c = 0; c < 8; c++) {
    int a = i + c % 2, b = j + c / 2 % 2, d = k + c / 4;
    float u = a - n / 2, v = b - n / 2, w = d - n / 2;
    field[c] = u * u + v * v + w * w - 0.16f * n * n + n * x[(d * n + b) * n + a];
    inside += field[c] < 0;
  }
  if (inside == 0 || inside == 8) return;
  float sum[3] = {}, crossings = 0;
#pragma unroll
  for (int c = 0; c < 8; c++)
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
      float from = field[c], to = field[c | 1 << axis];
      if ((from < 0) == (to < 0)) continue;
      for (int d = 0; d < 3; d++) sum[d] += d == axis ? from / (from - to) : c >> d & 1;
      crossings++;
    }
  y[(k * n + j) * n + i] = make_float4(i + sum[0] / crossings, j + sum[1] / crossings, k + sum[2] / crossings, 1);
}

// Kepler's equation by Newton's method in double precision: eccentric orbits take more steps.
KERNEL kepler_f64(const float2 *x, double2 *y) {
  double mean = 6.283185307179586 * unit_of(x[GID].x), e = 0.99 * unit_of(x[GID].y);
  double anomaly = e < 0.8 ? mean : 3.141592653589793, sine, cosine;
  for (int i = 0; i < 50; i++) {
    sincos(anomaly, &sine, &cosine);
    double step = (anomaly - e * sine - mean) / (1 - e * cosine);
    anomaly -= step;
    if (fabs(step) < 1e-12) break;
  }
  y[GID] = make_double2(cosine - e, sqrt(1 - e * e) * sine);
}

// Horspool's search for an 8-byte word, a thread to a line of text, with lines of very different lengths.
KERNEL search_lines(const float *x, int *y, int most) {
  __shared__ unsigned char skip[256], word[8];
  const unsigned char *text = (const unsigned char *)x;
  for (int i = TID; i < 256; i += blockDim.x) skip[i] = 8;
  if (TID < 8) word[TID] = text[4001 + TID];
  __syncthreads();
  if (TID == 0)
    for (int i = 0; i < 7; i++) skip[word[i]] = 7 - i;
  __syncthreads();
  const unsigned char *line = text + GID * 120;
  int length = skewed(x[GID], 32, most), found = -1;
  for (int at = 0; at + 8 <= length && found < 0; at += skip[line[at + 7]]) {
    int i = 7;
    while (i >= 0 && line[at + i] == word[i]) i--;
    if (i < 0) found = at;
  }
  y[GID] = found;
}

// Run-length decoding: a warp finds where its 32 runs start, and each thread writes its own run.
KERNEL expand_runs(const float2 *x, float *y, int most) {
  float2 run = x[GID];
  int length = skewed(run.x, 2, most), end = length;
  for (int step = 1; step < 32; step *= 2) {
    int before = __shfl_up_sync(~0u, end, step);
    if (LANE >= step) end += before;
  }
  for (int i = end - length; i < min(end, 1024); i++) y[GID / 32 * 1024 + i] = run.y;
}

// RoIAlign to 7 by 7 bins on 128 by 128 maps: larger boxes take more samples in each bin.
KERNEL roi_align(const float *x, float *y, int channels) {
  int bin = GID % 49, channel = GID / 49 % channels, box = GID / 49 / channels;
  float width = skewed(x[4 * box], 6, 100), height = width * (0.6f + 0.6f * x[4 * box + 1]);
  float left = unit_of(x[4 * box + 2]) * (126 - width), top = unit_of(x[4 * box + 3]) * (126 - height), sum = 0;
  int across = ceilf(width / 7), down = ceilf(height / 7);
  const float *map = x + (1 + channel) * 128 * 128;
  for (int i = 0; i < down; i++)
    for (int j = 0; j < across; j++) {
      float v = top + (bin / 7 + (i + 0.5f) / down) * height / 7, u = left + (bin % 7 + (j + 0.5f) / across) * width / 7;
      const float *p = map + int(v) * 128 + int(u);
      u -= floorf(u), v -= floorf(v);
      sum += (1 - v) * ((1 - u) * p[0] + u * p[1]) + v * ((1 - u) * p[128] + u * p[129]);
    }
  y[GID] = sum / (across * down);
}

// The chemistry step of a flame: cells near the front take many small steps, and cold cells take one.
KERNEL burn_cells(const float *x, float2 *y, int n, int limit) {
  int at = ROW * n + COL;
  float front = (ROW - n * (0.6f + 0.1f * __sinf(12.0f * COL / n))) / 10;
  float heat = 300 + 1300 * __expf(-front * front) + 20 * x[at], fuel = 1, left = 1;
  for (int i = 0; i < limit && left > 0; i++) {
    float rate = 4000 * fuel * sqrtf(heat) * expf(-12000 / heat), dt = fminf(left, 0.03f / (rate + 1e-6f));
    float burnt = fuel * rate * dt;
    fuel -= burnt, heat += 500 * burnt, left -= dt;
  }
  y[at] = make_float2(heat, fuel);
}

// The probe side of a hash join, after a filter, by linear probing in a table that is 85% full.
KERNEL probe_join(const float2 *x, float *y, int mask) {
  float2 row = x[mask + 1 + GID];
  float result = 0;
  if (row.y < 0.6f) {
    unsigned key = bits_of(row.x);
    for (unsigned slot = key >> 6, tries = 0; tries < 128; slot++, tries++) {
      float2 entry = x[slot & mask];
      unsigned held = bits_of(entry.x);
      if (held > 0xd9999999) break;
      if (held % 16 == key % 16) {
        result = entry.y * row.y;
        break;
      }
    }
  }
  y[GID] = result;
}

// The loss of a masked language model, a block to a token: 85% of tokens have no label.
KERNEL masked_cross_entropy(const float *x, float *y, int classes) {
  __shared__ float2 parts[32];
  unsigned label = bits_of(x[blockIdx.x]);
  if (label % 100 >= 15) {
    if (TID == 0) y[blockIdx.x] = 0;
    return;
  }
  const float *logits = x + blockIdx.x * classes;
  float top = -INFINITY, total = 0;
  for (int i = TID; i < classes; i += blockDim.x) {
    float next = fmaxf(top, logits[i]);
    total = total * expf(top - next) + expf(logits[i] - next), top = next;
  }
  float most = top;
  for (int step = 16; step; step /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
  total = warp_sum(total * expf(top - most));
  if (LANE == 0) parts[TID / 32] = make_float2(most, total);
  __syncthreads();
  if (TID) return;
  for (int w = 1; w < blockDim.x / 32; w++) {
    float next = fmaxf(most, parts[w].x);
    total = total * expf(most - next) + parts[w].y * expf(parts[w].x - next), most = next;
  }
  y[blockIdx.x] = most + logf(total) - logits[label / 100 % classes];
}

// Atomics.

// A filtered GROUP BY with six groups: each block sums in shared memory, then adds to the same few totals.
KERNEL group_totals(const float4 *x, double *z, int rows) {
  __shared__ float totals[6][3];
  if (TID < 18) totals[TID / 3][TID % 3] = 0;
  __syncthreads();
  for (int i = GID; i < rows; i += THREADS) {
    float4 row = x[i];
    if (row.x > 0.7f) continue;
    float *group = totals[bits_of(row.y) % 6];
    atomicAdd(group, row.z), atomicAdd(group + 1, row.z * (1 - 0.1f * row.w)), atomicAdd(group + 2, 1);
  }
  __syncthreads();
  if (TID < 18) atomicAdd(z + 64 + TID, double(totals[TID / 3][TID % 3]));
}

// A step of PageRank by pushing along edges, where a few hubs receive many of them.
KERNEL pagerank_push(const float *x, float *y, int vertices, int degree) {
  float share = 0.85f * x[GID] / degree;
  for (int e = 1; e <= degree; e++) {
    float u = unit_of(x[e * THREADS + GID]);
    atomicAdd(y + mix(u * u * u * vertices) % vertices, share);
  }
}

// The Hough transform: each of the few edge pixels votes for a line at every angle.
KERNEL hough_votes(const float *x, unsigned *y, int n, int angles) {
  if (unit_of(x[ROW * n + COL]) > 0.02f) return;
  for (int a = 0; a < angles; a++) {
    float sine, cosine;
    __sincosf(3.14159265f / angles * a, &sine, &cosine);
    atomicAdd(y + a * 2 * n + n + __float2int_rn((COL - n / 2) * cosine + (ROW - n / 2) * sine), 1);
  }
}

// A rasteriser for small triangles, one to a thread, with a 64-bit atomic for depth and identity.
KERNEL raster_depth(const float4 *x, unsigned long long *y, int n, int largest) {
  float4 a = x[GID];
  int size = skewed(a.z, 2, largest), left = bits_of(a.x) % (n - size), top = bits_of(a.y) % (n - size);
  float apex = a.x * size, side = a.y * size;
  for (int r = 0; r < size; r++)
    for (int c = 0; c < size; c++) {
      float u = c + 0.5f, v = r + 0.5f;
      float e0 = (size - apex) * v - side * (u - apex), e1 = (side - size) * (u - size) - size * (v - side);
      float e2 = apex * (v - size) + size * u;
      if (e0 < 0 || e1 < 0 || e2 < 0) continue;
      unsigned long long depth = __float_as_uint(a.w + 1e-4f * e0 + 2e-4f * e1);
      atomicMin(y + (top + r) * n + left + c, depth << 32 | GID);
    }
}

// Local arrays.

// A small linear system for each thread, by elimination with partial pivoting (n is at most 10).
KERNEL pivoted_solve(const float *x, float *y, int n) {
  float m[10][11];
  for (int i = 0; i < n; i++)
    for (int j = 0; j <= n; j++) m[i][j] = unit_of(x[(i * (n + 1) + j) * THREADS + GID]) - 0.5f;
  for (int k = 0; k < n; k++) {
    int best = k;
    for (int i = k + 1; i < n; i++)
      if (fabsf(m[i][k]) > fabsf(m[best][k])) best = i;
    if (best != k)
      for (int j = k; j <= n; j++) {
        float held = m[k][j];
        m[k][j] = m[best][j], m[best][j] = held;
      }
    for (int i = k + 1; i < n; i++) {
      float factor = m[i][k] / m[k][k];
      for (int j = k + 1; j <= n; j++) m[i][j] -= factor * m[k][j];
    }
  }
  for (int i = n - 1; i >= 0; i--) {
    float sum = m[i][n];
    for (int j = i + 1; j < n; j++) sum -= m[i][j] * m[j][n];
    y[i * THREADS + GID] = m[i][n] = sum / m[i][i];
  }
}

// A 5 by 5 median filter, by quickselect in a local array.
KERNEL median_5x5(const float *x, float *y, int n) {
  float window[25];
  for (int i = 0; i < 25; i++) window[i] = x[clamp(ROW + i / 5 - 2, 0, n - 1) * n + clamp(COL + i % 5 - 2, 0, n - 1)];
  for (int low = 0, high = 24; low < high;) {
    float pivot = window[12];
    int i = low, j = high;
    while (i <= j) {
      while (window[i] < pivot) i++;
      while (window[j] > pivot) j--;
      if (i > j) break;
      float held = window[i];
      window[i++] = window[j], window[j--] = held;
    }
    if (j < 12) low = i;
    if (i > 12) high = j;
  }
  y[ROW * n + COL] = window[12];
}

// Viterbi decoding of a model with four states, with back pointers in a local array (at most 256 steps).
KERNEL viterbi_paths(const float *x, unsigned char *y, int steps) {
  unsigned char back[256][4];
  float score[4] = {};
  for (int t = 0; t < steps; t++) {
    float seen = unit_of(x[16 + t * THREADS + GID]), next[4];
    for (int s = 0; s < 4; s++) {
      int from = 0;
      float best = -INFINITY, error = seen - 0.125f - 0.25f * s;
      for (int p = 0; p < 4; p++)
        if (score[p] - x[4 * p + s] > best) best = score[p] - x[4 * p + s], from = p;
      next[s] = best - 8 * error * error, back[t][s] = from;
    }
    for (int s = 0; s < 4; s++) score[s] = next[s];
  }
  int state = 0;
  float best = score[0];
  for (int s = 1; s < 4; s++)
    if (score[s] > best) best = score[s], state = s;
  for (int t = steps - 1; t >= 0; t--) y[t * THREADS + GID] = state, state = back[t][state];
}

// Layers of neural networks.

// A residual sum and RMS normalisation, a block to a row, with four values in each thread.
KERNEL add_rms_norm(const float4 *__restrict__ x, float4 *__restrict__ y) {
  float4 a = x[blockDim.x + GID], b = x[blockDim.x + THREADS + GID], gain = x[TID];
  y[THREADS + GID] = a = make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
  float scale = rsqrtf(block_total(a.x * a.x + a.y * a.y + a.z * a.z + a.w * a.w) / (4 * blockDim.x) + 1e-6f);
  y[GID] = make_float4(a.x * scale * gain.x, a.y * scale * gain.y, a.z * scale * gain.z, a.w * scale * gain.w);
}

// Rotary position embedding into half precision, a block to a token, with heads 128 wide.
KERNEL rotary_half(const float *x, half *y, int heads) {
  for (int i = TID; i < heads * 64; i += blockDim.x) {
    int pair = i % 64, at = (blockIdx.x * heads + i / 64) * 128 + pair;
    float sine, cosine, a = x[at], b = x[at + 64];
    sincosf(blockIdx.x * exp2f(-0.2076f * pair), &sine, &cosine);
    y[at] = __float2half(a * cosine - b * sine), y[at + 64] = __float2half(b * cosine + a * sine);
  }
}

// Unfolds padded n by n planes into columns for a convolution, as in Caffe.
KERNEL im2col(const float *x, float *y, int n, int size) {
  int col = GID % n, row = GID / n % n, plane = GID / n / n;
  float *out = y + (plane * size * size * n + row) * n + col;
  for (int i = 0; i < size; i++)
    for (int j = 0; j < size; j++, out += n * n) {
      int r = row + i - size / 2, c = col + j - size / 2;
      *out = r >= 0 && r < n && c >= 0 && c < n ? x[(plane * n + r) * n + c] : 0;
    }
}

// Mamba's selective scan, a thread to a channel, with eight states in registers.
KERNEL selective_scan(const float *__restrict__ x, float *__restrict__ y, int steps) {
  float decay[8], state[8] = {};
  for (int s = 0; s < 8; s++) decay[s] = -expf(x[s * THREADS + GID]);
  for (int t = 0; t < steps; t++) {
    const float *gates = x + t * 16, *step = x + (8 + 2 * t) * THREADS + GID;
    float input = step[0], dt = log1pf(__expf(step[THREADS] - 2)), sum = input;
    for (int s = 0; s < 8; s++) {
      state[s] = state[s] * __expf(dt * decay[s]) + dt * input * gates[s];
      sum += state[s] * gates[8 + s];
    }
    y[t * THREADS + GID] = sum;
  }
}

// Stencils and images.

// A step of the D2Q9 lattice Boltzmann method on a periodic grid.
KERNEL lattice_boltzmann(const float *x, float *y, int n) {
  float f[9], density = 0, u = 0, v = 0;
#pragma unroll
  for (int i = 0; i < 9; i++) {
    int across = i % 3 - 1, down = i / 3 - 1;
    density += f[i] = x[(i * n + (ROW - down + n) % n) * n + (COL - across + n) % n];
    u += across * f[i], v += down * f[i];
  }
  u /= density, v /= density;
#pragma unroll
  for (int i = 0; i < 9; i++) {
    float along = 3 * ((i % 3 - 1) * u + (i / 3 - 1) * v), weight = i == 4 ? 4 / 9.0f : i % 2 ? 1 / 9.0f : 1 / 36.0f;
    float balance = weight * density * (1 + along + 0.5f * along * along - 1.5f * (u * u + v * v));
    y[(i * n + ROW) * n + COL] = f[i] + 1.6f * (balance - f[i]);
  }
}

// A fourth-order step of the 3D wave equation: each thread goes down a column, and keeps it in registers.
KERNEL wave_3d(const float *__restrict__ x, float *__restrict__ y, int n, int depth) {
  if (ROW < 2 || ROW >= n - 2 || COL < 2 || COL >= n - 2) return;
  int plane = n * n, at = ROW * n + COL + 2 * plane;
  float a = x[at - 2 * plane], b = x[at - plane], c = x[at], d = x[at + plane];
  for (int k = 2; k < depth - 2; k++, at += plane) {
    float e = x[at + 2 * plane], near = b + d + x[at - 1] + x[at + 1] + x[at - n] + x[at + n];
    float far = a + e + x[at - 2] + x[at + 2] + x[at - 2 * n] + x[at + 2 * n];
    y[at] = 2 * c - x[depth * plane + at] + 0.1f * (4 / 3.0f * near - far * (1 / 12.0f) - 7.5f * c);
    a = b, b = c, c = d, d = e;
  }
}

// A bilateral filter, read straight from global memory.
KERNEL bilateral(const float *x, float *y, int n, int radius) {
  float centre = x[ROW * n + COL], sum = 0, total = 0;
  for (int i = -radius; i <= radius; i++)
    for (int j = -radius; j <= radius; j++) {
      float value = x[clamp(ROW + i, 0, n - 1) * n + clamp(COL + j, 0, n - 1)];
      float weight = __expf(-0.1f * (i * i + j * j) - 12 * (value - centre) * (value - centre));
      sum += weight * value, total += weight;
    }
  y[ROW * n + COL] = sum / total;
}

// Video frames from NV12 to packed RGB bytes, two pixels to a thread.
KERNEL nv12_to_rgb(const unsigned char *x, unsigned char *y, int width, int height) {
  const unsigned char *frame = x + blockIdx.z * width * height * 3 / 2;
  uchar2 chroma = *(const uchar2 *)(frame + (height + ROW / 2) * width + 2 * COL);
  int u = chroma.x - 128, v = chroma.y - 128;
  for (int i = 0; i < 2; i++) {
    int at = ROW * width + 2 * COL + i, luma = 298 * (frame[at] - 16) + 128;
    unsigned char *out = y + 3 * (blockIdx.z * width * height + at);
    out[0] = clamp((luma + 409 * v) >> 8, 0, 255), out[1] = clamp((luma - 100 * u - 208 * v) >> 8, 0, 255);
    out[2] = clamp((luma + 516 * u) >> 8, 0, 255);
  }
}

// Scans, sorts and hashes.

// A segmented running sum over each block of 512, by Hillis and Steele's method.
KERNEL segmented_scan(const float *x, float *y) {
  __shared__ float sums[2][512];
  __shared__ bool heads[2][512];
  float sum = x[GID];
  bool head = bits_of(sum) % 40 == 0;
  for (int step = 1, side = 0; step < 512; step *= 2, side ^= 1) {
    sums[side][TID] = sum, heads[side][TID] = head;
    __syncthreads();
    if (TID >= step && !head) sum += sums[side][TID - step], head = heads[side][TID - step];
  }
  y[GID] = sum;
}

// A merge sort of 1024 keys in each block of 256 threads, which split each merge along its merge path.
KERNEL merge_path_sort(const float4 *x, uint4 *y) {
  __shared__ unsigned keys[1024];
  float4 in = x[GID];
  unsigned own[4] = {bits_of(in.x), bits_of(in.y), bits_of(in.z), bits_of(in.w)};
#pragma unroll
  for (int pass = 0; pass < 4; pass++)
#pragma unroll
    for (int i = pass % 2; i < 3; i += 2) {
      unsigned low = min(own[i], own[i + 1]);
      own[i + 1] = max(own[i], own[i + 1]), own[i] = low;
    }
  for (int run = 4; run < 1024; run *= 2) {
    __syncthreads();
    for (int i = 0; i < 4; i++) keys[4 * TID + i] = own[i];
    __syncthreads();
    int rank = 4 * TID & (2 * run - 1), low = max(0, rank - run), high = min(rank, run);
    const unsigned *a = keys + 4 * TID - rank, *b = a + run;
    while (low < high) {
      int middle = (low + high) / 2;
      if (a[middle] <= b[rank - 1 - middle]) low = middle + 1;
      else high = middle;
    }
    int i = low, j = rank - low;
    for (int k = 0; k < 4; k++) own[k] = j >= run || (i < run && a[i] <= b[j]) ? a[i++] : b[j++];
  }
  y[GID] = make_uint4(own[0], own[1], own[2], own[3]);
}

static __device__ unsigned long long turn(unsigned long long a, int by) { return a << by | a >> (64 - by); }
// SipHash-2-4 of fixed-size records, a thread to a record.
KERNEL siphash_records(const unsigned long long *x, unsigned long long *y, int words) {
  unsigned long long a = x[0] ^ 0x736f6d6570736575, b = x[1] ^ 0x646f72616e646f6d;
  unsigned long long c = x[0] ^ 0x6c7967656e657261, d = x[1] ^ 0x7465646279746573;
  auto round = [&] {
    a += b, b = turn(b, 13) ^ a, a = turn(a, 32), c += d, d = turn(d, 16) ^ c;
    a += d, d = turn(d, 21) ^ a, c += b, b = turn(b, 17) ^ c, c = turn(c, 32);
  };
  for (int i = 0; i <= words; i++) {
    unsigned long long word = i < words ? x[GID * words + i] : (unsigned long long)words << 59;
    d ^= word, round(), round(), a ^= word;
  }
  c ^= 255;
  for (int i = 0; i < 4; i++) round();
  y[GID] = a ^ b ^ c ^ d;
}

// Double precision and tensor cores.

// The Gram matrix of n features in double precision, with 32 by 32 tiles and four sums in each thread.
KERNEL gram_f64(const float *x, double *y, int n, int samples) {
  __shared__ double a[16][32], b[16][32];
  int r = threadIdx.y, c = threadIdx.x, top = blockIdx.y * 32, left = blockIdx.x * 32;
  double sum[2][2] = {};
  for (int first = 0; first < samples; first += 16) {
    const float *row = x + (first + r) * n;
    for (int i = c; i < 32; i += 16) a[r][i] = row[top + i], b[r][i] = row[left + i];
    __syncthreads();
    for (int k = 0; k < 16; k++)
      for (int i = 0; i < 4; i++) sum[i / 2][i % 2] += a[k][r + i / 2 * 16] * b[k][c + i % 2 * 16];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++) y[(top + r + i / 2 * 16) * n + left + c + i % 2 * 16] = sum[i / 2][i % 2];
}

// An 8-bit linear layer on tensor cores, read straight from global memory, with 32 by 32 outputs to a warp.
KERNEL int8_linear(const signed char *x, int *y, int n, int depth) {
  using namespace nvcuda::wmma;
  int row = blockIdx.y * 64 + TID / 64 * 32, col = blockIdx.x * 64 + TID / 32 % 2 * 32;
  fragment<matrix_a, 16, 16, 16, signed char, row_major> a[2];
  fragment<matrix_b, 16, 16, 16, signed char, col_major> b[2];
  fragment<accumulator, 16, 16, 16, int> sum[4];
  for (int i = 0; i < 4; i++) fill_fragment(sum[i], 0);
  for (int k = 0; k < depth; k += 16) {
    for (int i = 0; i < 2; i++) {
      load_matrix_sync(a[i], x + (n + row + 16 * i) * depth + k, depth);
      load_matrix_sync(b[i], x + (col + 16 * i) * depth + k, depth);
    }
    for (int i = 0; i < 4; i++) mma_sync(sum[i], a[i / 2], b[i % 2], sum[i]);
  }
  for (int i = 0; i < 4; i++) store_matrix_sync(y + (row + i / 2 * 16) * n + col + i % 2 * 16, sum[i], n, mem_row_major);
}

// Attention within windows of 64 tokens with heads 32 wide, as in Swin, on tensor cores.
KERNEL window_attention(const float2 *x, float *y) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half inputs[3][64][40], weights[64][72];
  __shared__ __align__(32) float scores[64][68];
  for (int i = TID; i < 3072; i += 128)
    *(half2 *)&inputs[i / 1024][i / 16 % 64][i % 16 * 2] = __float22half2_rn(x[blockIdx.x * 3072 + i]);
  __syncthreads();
  int top = TID / 32 * 16;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> key;
  fragment<matrix_b, 16, 16, 16, half, row_major> value;
  fragment<accumulator, 16, 16, 16, float> sum;
  for (int col = 0; col < 64; col += 16) {
    fill_fragment(sum, 0);
    for (int k = 0; k < 32; k += 16) {
      load_matrix_sync(a, &inputs[0][top][k], 40), load_matrix_sync(key, &inputs[1][col][k], 40);
      mma_sync(sum, a, key, sum);
    }
    store_matrix_sync(&scores[top][col], sum, 68, mem_row_major);
  }
  __syncwarp();
  for (int row = top; row < top + 16; row++) {
    float p = scores[row][LANE], q = scores[row][LANE + 32], most = fmaxf(p, q);
    for (int step = 16; step; step /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
    p = __expf(0.177f * (p - most)), q = __expf(0.177f * (q - most));
    float scale = 1 / warp_sum(p + q);
    weights[row][LANE] = __float2half(p * scale), weights[row][LANE + 32] = __float2half(q * scale);
  }
  __syncwarp();
  for (int col = 0; col < 32; col += 16) {
    fill_fragment(sum, 0);
    for (int k = 0; k < 64; k += 16) {
      load_matrix_sync(a, &weights[top][k], 72), load_matrix_sync(value, &inputs[2][k][col], 40);
      mma_sync(sum, a, value, sum);
    }
    store_matrix_sync(y + (blockIdx.x * 64 + top) * 32 + col, sum, 32, mem_row_major);
  }
}
