// Kernels of the kinds that applications have.
// To remake applications.ptx: nvcc -arch=compute_86 -ptx applications.cu
#include <cuda_fp16.h>
#include <mma.h>
#define GID (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)
#define LANE (threadIdx.x % 32)
#define KERNEL extern "C" __global__ void

// MurmurHash3's finaliser.
static __device__ unsigned scramble(unsigned h) {
  h = (h ^ h >> 16) * 0x85ebca6bu, h = (h ^ h >> 13) * 0xc2b2ae35u;
  return h ^ h >> 16;
}
// The input is spread too evenly to pass for random, so indices and lengths come from its hash.
static __device__ unsigned bits_of(float a) { return scramble(__float_as_uint(a) + 1); }
static __device__ float to_unit(unsigned bits) { return ((bits >> 9) + 0.5f) / (1 << 23); }
static __device__ float unit_of(float a) { return to_unit(bits_of(a)); }
static __device__ float draw(unsigned &state) { return to_unit(state = state * 1664525u + 1013904223u); }
// A length with a power-law tail.
static __device__ int skewed(float a, int least, int most) { return min(most, int(least / unit_of(a))); }
static __device__ float sum_of_warp(float a) {
  for (int step = 16; step; step /= 2) a += __shfl_xor_sync(~0u, a, step);
  return a;
}
static __device__ float sum_of_block(float a) {
  __shared__ float partial[32];
  a = sum_of_warp(a);
  __syncthreads();
  if (LANE == 0) partial[threadIdx.x / 32] = a;
  __syncthreads();
  return sum_of_warp(LANE < blockDim.x / 32 ? partial[LANE] : 0);
}

// Uneven work.

// Sparse matrix times vector, a thread to a row, with row lengths that follow a power law.
KERNEL spmv_power_law(const float *x, float *y, int longest, int mask) {
  int length = skewed(x[GID], 2, longest);
  const float *row = x + GID * 16;
  float sum = 0;
  for (int i = 0; i < length; i++) sum += row[i] * x[bits_of(row[i]) & mask];
  y[GID] = sum;
}

// The norm of each segment, a warp to a segment, where about one in a thousand is very long.
KERNEL segment_norms(const float *x, float *y, int usual, int longest) {
  int segment = GID / 32, length = bits_of(x[segment]) % 1024 ? usual : longest;
  const float *values = x + segment * usual;
  float sum = 0;
  for (int i = LANE; i < length; i += 32) sum += values[i] * values[i];
  sum = sum_of_warp(sum);
  if (LANE == 0) y[segment] = sqrtf(sum);
}

// Attention scores under a causal mask: the blocks above the diagonal leave at once.
KERNEL causal_scores(const float *x, float *y, int n) {
  if (blockIdx.x > blockIdx.y) return;
  __shared__ float queries[32][65], keys[32][65];
  int top = blockIdx.y * 32, left = blockIdx.x * 32;
  for (int r = threadIdx.y; r < 32; r += 8)
    for (int d = threadIdx.x; d < 64; d += 32)
      queries[r][d] = x[(top + r) * 64 + d], keys[r][d] = x[(n + left + r) * 64 + d];
  __syncthreads();
  float score[4] = {};
  for (int d = 0; d < 64; d++)
    for (int i = 0; i < 4; i++) score[i] += queries[threadIdx.y + 8 * i][d] * keys[threadIdx.x][d];
  for (int i = 0; i < 4; i++) {
    int row = top + threadIdx.y + 8 * i, col = left + threadIdx.x;
    y[row * n + col] = col <= row ? score[i] * 0.125f : -INFINITY;
  }
}

// Kendall's rank correlation: each thread compares its point with all the earlier ones.
KERNEL concordant_pairs(const float2 *x, int *y) {
  float2 me = x[GID];
  int balance = 0;
  for (int j = 0; j < GID; j++) balance += (me.x - x[j].x) * (me.y - x[j].y) > 0 ? 1 : -1;
  y[GID] = balance;
}

// The mean over the tokens of each sequence in a padded batch, a block to a sequence.
KERNEL ragged_mean(const float *x, float *y, int padded) {
  int length = skewed(x[blockIdx.x], 24, padded);
  const float *tokens = x + blockIdx.x * padded * blockDim.x;
  float sum = 0;
  for (int t = 0; t < length; t++) sum += tokens[t * blockDim.x + threadIdx.x];
  y[GID] = sum / length;
}

// One level of a breadth-first search, where few vertices are on the frontier.
KERNEL frontier_step(const float *x, int *y, int one_in, int mask) {
  if (bits_of(x[GID]) % one_in) return;
  int degree = skewed(x[THREADS + GID], 4, 96);
  const float *edges = x + 2 * THREADS + GID * 8;
  for (int e = 0; e < degree; e++) {
    int next = bits_of(edges[e]) & mask;
    if (x[next] < 0.5f) y[next] = GID;
  }
}

// Sphere tracing of a torus above a floor: rays that graze a surface take many steps.
KERNEL ray_march(float *y, int n, int limit) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
  float u = 2.0f * col / n - 1, v = 1 - 2.0f * row / n, scale = rsqrtf(u * u + v * v + 2), t = 0;
  for (int i = 0; i < limit && t < 40; i++) {
    float px = t * u * scale, py = t * v * scale, pz = t * 1.4142f * scale - 4;
    float ring = sqrtf(px * px + py * py) - 1.2f;
    float distance = fminf(sqrtf(ring * ring + pz * pz) - 0.35f, py + 1.7f);
    if (distance < 1e-3f) break;
    t += distance;
  }
  y[row * n + col] = t;
}

// The least factor of odd numbers by trial division: most threads stop early, primes go on.
KERNEL least_factor(unsigned *y, int first) {
  unsigned n = first + 2 * GID, factor = 3;
  while (factor * factor <= n && n % factor) factor += 2;
  y[GID] = factor * factor <= n ? factor : n;
}

// Monte Carlo paths of an Asian option, on a grid a little larger than one wave of blocks.
KERNEL asian_option(const float *x, float *y, int steps) {
  unsigned state = bits_of(x[GID]);
  float price = 100, total = 0;
  for (int i = 0; i < steps; i++) {
    float radius = sqrtf(-2 * __logf(draw(state))), normal = radius * __cosf(6.2831853f * draw(state));
    total += price *= __expf(0.0002f + 0.02f * normal);
  }
  float payoff = sum_of_block(fmaxf(total / steps - 100, 0));
  if (threadIdx.x == 0) y[blockIdx.x] = payoff;
}

// A mixture-of-experts layer launched at full capacity: blocks past an expert's load are idle.
KERNEL expert_linear(const float *x, float *y, int capacity) {
  int expert = blockIdx.y, first = blockIdx.x * 8;
  if (first >= skewed(x[expert], 24, capacity)) return;
  __shared__ float tokens[8][256];
  const float *weights = x + (1 << 24) + expert * 256 * 256;
  int start = (expert * capacity + first) * 256;
  for (int t = 0; t < 8; t++) tokens[t][threadIdx.x] = x[start + t * 256 + threadIdx.x];
  __syncthreads();
  float sum[8] = {};
  for (int k = 0; k < 256; k++) {
    float weight = weights[k * 256 + threadIdx.x];
    for (int t = 0; t < 8; t++) sum[t] += tokens[t][k] * weight;
  }
  for (int t = 0; t < 8; t++) y[start + t * 256 + threadIdx.x] = fmaxf(sum[t], 0);
}

// Photons scatter through a slab until each leaves it or is absorbed.
KERNEL photon_walk(const float *x, float *y, int thickness) {
  unsigned state = bits_of(x[GID]);
  float depth = 0, direction = 1, path = 0;
  do {
    float step = -logf(draw(state));
    depth += step * direction, path += step;
    direction = 2 * draw(state) - 1;
  } while (depth > 0 && depth < thickness && draw(state) > 0.005f);
  y[GID] = path;
}

// Lennard-Jones energy within each cell of a clustered system: most cells hold few atoms.
KERNEL cell_energy(const float4 *x, float *y) {
  __shared__ float4 atoms[256];
  int count = skewed(x[blockIdx.x].w, 6, 256);
  for (int i = threadIdx.x; i < count; i += blockDim.x) atoms[i] = x[blockIdx.x * 256 + i];
  __syncthreads();
  float energy = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    for (int j = i + 1; j < count; j++) {
      float dx = atoms[i].x - atoms[j].x, dy = atoms[i].y - atoms[j].y, dz = atoms[i].z - atoms[j].z;
      float squared = dx * dx + dy * dy + dz * dz + 0.01f;
      if (squared < 0.5f) {
        float inverse = 0.01f / squared, sixth = inverse * inverse * inverse;
        energy += 4 * sixth * (sixth - 1);
      }
    }
  energy = sum_of_block(energy);
  if (threadIdx.x == 0) y[blockIdx.x] = energy;
}

// Atomics.

// A step of k-means: each point finds its nearest centre and adds itself to that centre's sums.
KERNEL kmeans_step(const float2 *x, float *z, int centres) {
  float2 point = x[centres + GID];
  float least = INFINITY;
  int best = 0;
  for (int c = 0; c < centres; c++) {
    float dx = point.x - x[c].x, dy = point.y - x[c].y, distance = dx * dx + dy * dy;
    if (distance < least) least = distance, best = c;
  }
  atomicAdd(z + 3 * best, point.x), atomicAdd(z + 3 * best + 1, point.y), atomicAdd(z + 3 * best + 2, 1);
}

// The range of a tensor, as a quantisation observer finds it: two hot atomics for each warp.
KERNEL observe_range(const uint4 *x, unsigned *z) {
  uint4 a = x[GID];
  unsigned low = __reduce_min_sync(~0u, min(min(a.x, a.y), min(a.z, a.w)));
  unsigned high = __reduce_max_sync(~0u, max(max(a.x, a.y), max(a.z, a.w)));
  if (LANE == 0) atomicMin(z, low), atomicMax(z + 1, high);
}

// Cloud-in-cell deposit: each particle adds its charge to the four corners of its cell.
KERNEL deposit_charge(const float2 *x, float *y, int n) {
  float u = unit_of(x[GID].x) * (n - 1), v = unit_of(x[GID].y) * (n - 1);
  int col = u, row = v;
  float *corner = y + row * n + col;
  u -= col, v -= row;
  atomicAdd(corner, (1 - u) * (1 - v)), atomicAdd(corner + 1, u * (1 - v));
  atomicAdd(corner + n, (1 - u) * v), atomicAdd(corner + n + 1, u * v);
}

// Local arrays and divergence.

// The k largest values of each column, kept by insertion in a local array (k is at most 32).
KERNEL top_k(const float *x, float *y, int rows, int k) {
  float best[32];
  for (int i = 0; i < k; i++) best[i] = 0;
  for (int row = 0; row < rows; row++) {
    float value = unit_of(x[row * THREADS + GID]);
    if (value <= best[k - 1]) continue;
    int at = k - 1;
    for (; at > 0 && best[at - 1] < value; at--) best[at] = best[at - 1];
    best[at] = value;
  }
  for (int i = 0; i < k; i++) y[i * THREADS + GID] = best[i];
}

// Levenshtein distance between two reads of up to 63 bases, with the table's row in local memory.
KERNEL edit_distance(const float *x, int *y, int length) {
  int row[64];
  char read[64];
  for (int j = 0; j < length; j++) read[j] = bits_of(x[j * THREADS + GID]) & 3;
  for (int j = 0; j <= length; j++) row[j] = j;
  for (int i = 0; i < length; i++) {
    char base = bits_of(x[(length + i) * THREADS + GID]) & 3;
    int diagonal = row[0]++;
    for (int j = 0; j < length; j++) {
      int above = row[j + 1];
      row[j + 1] = min(min(above, row[j]) + 1, diagonal + (read[j] != base));
      diagonal = above;
    }
  }
  y[GID] = row[length];
}

// An interpreter for genetic programming: every thread runs a different program.
KERNEL interpret(const float *x, float *y, int length) {
  float a = x[GID], b = 0.5f;
  for (int pc = 1; pc <= length; pc++) {
    float operand = x[pc * THREADS + GID];
    switch (bits_of(operand) % 7) {
      case 0: a += b * operand; break;
      case 1: a = a / (1 + operand + b * b); break;
      case 2: a = sqrtf(fabsf(a) + operand + 0.1f); break;
      case 3: b = sinpif(a); break;
      case 4: a = expf(-fabsf(a)); break;
      case 5: b = log1pf(fabsf(a)); break;
      default: a = atanf(a - b);
    }
  }
  y[GID] = a + b;
}

// Shuffles, scans and shared memory.

// The running sum along each row, a warp to a row, by shuffles with a carry.
KERNEL row_cumsum(const float *x, float *y, int n) {
  int start = GID / 32 * n;
  float carry = 0;
  for (int i = LANE; i < n; i += 32) {
    float sum = x[start + i];
    for (int step = 1; step < 32; step *= 2) {
      float before = __shfl_up_sync(~0u, sum, step);
      if (LANE >= step) sum += before;
    }
    y[start + i] = sum += carry;
    carry = __shfl_sync(~0u, sum, 31);
  }
}

// A bitonic sort of 1024 keys in each block's shared memory.
KERNEL bitonic_sort(const float *x, unsigned *y) {
  __shared__ unsigned keys[1024];
  for (int i = threadIdx.x; i < 1024; i += 512) keys[i] = bits_of(x[blockIdx.x * 1024 + i]);
  for (int size = 2; size <= 1024; size *= 2)
    for (int stride = size / 2; stride; stride /= 2) {
      __syncthreads();
      int at = 2 * threadIdx.x - (threadIdx.x & (stride - 1));
      unsigned a = keys[at], b = keys[at + stride];
      if ((a > b) == !(at & size)) keys[at] = b, keys[at + stride] = a;
    }
  __syncthreads();
  for (int i = threadIdx.x; i < 1024; i += 512) y[blockIdx.x * 1024 + i] = keys[i];
}

// A batch of 512-point Stockham Fourier transforms, one to a block.
KERNEL fft_512(const float2 *x, float2 *y) {
  __shared__ float2 points[2][512];
  int t = threadIdx.x, start = blockIdx.x * 512, from = 0;
  points[0][t] = x[start + t], points[0][t + 256] = x[start + t + 256];
  for (int span = 1; span < 512; span *= 2, from ^= 1) {
    __syncthreads();
    int k = t & (span - 1), to = 2 * t - k;
    float sine, cosine;
    __sincosf(-3.14159265f / span * k, &sine, &cosine);
    float2 a = points[from][t], b = points[from][t + 256];
    b = make_float2(b.x * cosine - b.y * sine, b.x * sine + b.y * cosine);
    points[from ^ 1][to] = make_float2(a.x + b.x, a.y + b.y);
    points[from ^ 1][to + span] = make_float2(a.x - b.x, a.y - b.y);
  }
  __syncthreads();
  y[start + t] = points[from][t], y[start + t + 256] = points[from][t + 256];
}

// A depthwise 7 by 7 convolution from a shared tile with a halo, as in ConvNeXt.
KERNEL depthwise_7x7(const float *x, float *y, int n) {
  __shared__ float tile[22][22], weights[49];
  int t = threadIdx.y * 16 + threadIdx.x, top = blockIdx.y * 16, left = blockIdx.x * 16;
  int plane = blockIdx.z * n * n;
  if (t < 49) weights[t] = x[(1 << 24) + blockIdx.z * 49 + t];
  for (int i = t; i < 22 * 22; i += 256) {
    int row = top + i / 22 - 3, col = left + i % 22 - 3;
    tile[i / 22][i % 22] = row >= 0 && row < n && col >= 0 && col < n ? x[plane + row * n + col] : 0;
  }
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 7; i++)
    for (int j = 0; j < 7; j++) sum += tile[threadIdx.y + i][threadIdx.x + j] * weights[i * 7 + j];
  y[plane + (top + threadIdx.y) * n + left + threadIdx.x] = sum;
}

// Tensor cores.

// A half-precision matrix product with 64 by 64 tiles staged in shared memory, four warps to a block.
KERNEL staged_wmma(const half *x, float *y, int n) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half sa[64][40], sb[64][40];
  int warp = threadIdx.x / 32, row = warp / 2 * 32, col = warp % 2 * 32;
  const half *a = x + blockIdx.y * 64 * n, *b = x + (n + blockIdx.x * 64) * n;
  fragment<matrix_a, 16, 16, 16, half, row_major> fa[2];
  fragment<matrix_b, 16, 16, 16, half, col_major> fb[2];
  fragment<accumulator, 16, 16, 16, float> sum[4];
  for (int i = 0; i < 4; i++) fill_fragment(sum[i], 0);
  for (int base = 0; base < n; base += 32) {
    for (int i = 0; i < 2; i++) {
      int r = threadIdx.x / 4 + 32 * i, k = threadIdx.x % 4 * 8;
      *(uint4 *)&sa[r][k] = *(const uint4 *)(a + r * n + base + k);
      *(uint4 *)&sb[r][k] = *(const uint4 *)(b + r * n + base + k);
    }
    __syncthreads();
    for (int k = 0; k < 32; k += 16) {
      for (int i = 0; i < 2; i++)
        load_matrix_sync(fa[i], &sa[row + 16 * i][k], 40), load_matrix_sync(fb[i], &sb[col + 16 * i][k], 40);
      for (int i = 0; i < 4; i++) mma_sync(sum[i], fa[i / 2], fb[i % 2], sum[i]);
    }
    __syncthreads();
  }
  float *corner = y + (blockIdx.y * 64 + row) * n + blockIdx.x * 64 + col;
  for (int i = 0; i < 4; i++) store_matrix_sync(corner + i / 2 * 16 * n + i % 2 * 16, sum[i], n, mem_row_major);
}

// A fused perceptron of width 16 whose activations stay in registers between mma instructions.
KERNEL fused_mlp(const float2 *x, half2 *y, int layers) {
  half2 active[4];
  for (int i = 0; i < 4; i++) active[i] = __float22half2_rn(x[i * THREADS + GID]);
  for (int layer = 0; layer < layers; layer++) {
    uint4 weights = ((const uint4 *)x)[layer * 32 + LANE];
    const unsigned *a = (const unsigned *)active;
    float sum[2][4] = {};
    for (int i = 0; i < 2; i++)
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
          : "+f"(sum[i][0]), "+f"(sum[i][1]), "+f"(sum[i][2]), "+f"(sum[i][3])
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(i ? weights.z : weights.x), "r"(i ? weights.w : weights.y));
    for (int i = 0; i < 4; i++)
      active[i] = __hmax2(__floats2half2_rn(sum[i / 2][i % 2 * 2], sum[i / 2][i % 2 * 2 + 1]), __float2half2_rn(0));
  }
  for (int i = 0; i < 4; i++) y[i * THREADS + GID] = active[i];
}

// Gathers and scatters.

// The sum of a bag of random rows from a table of embeddings 128 wide, a warp to a bag.
KERNEL embedding_bag(const float4 *x, float4 *y, int size, int rows) {
  const float *indices = (const float *)x + GID / 32 * size;
  float4 sum = {};
  for (int i = 0; i < size; i++) {
    float4 a = x[bits_of(indices[i]) % rows * 32 + LANE];
    sum.x += a.x, sum.y += a.y, sum.z += a.z, sum.w += a.w;
  }
  y[GID] = sum;
}

// The rotation of an image by 30 degrees with bilinear sampling, as in grid_sample.
KERNEL rotate_bilinear(const float *x, float *y, int n) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
  float du = col - n / 2, dv = row - n / 2, value = 0;
  float u = 0.866f * du - 0.5f * dv + n / 2, v = 0.5f * du + 0.866f * dv + n / 2;
  if (u >= 0 && v >= 0 && u < n - 1 && v < n - 1) {
    const float *corner = x + int(v) * n + int(u);
    u -= floorf(u), v -= floorf(v);
    value = (1 - v) * ((1 - u) * corner[0] + u * corner[1]) + v * ((1 - u) * corner[n] + u * corner[n + 1]);
  }
  y[row * n + col] = value;
}

// The scatter of a radix partition: ballots rank the keys, and each warp writes short runs to 8 buckets.
KERNEL radix_partition(const float *x, unsigned *y) {
  unsigned key = bits_of(x[GID]), peers = ~0u;
  for (int bit = 0; bit < 3; bit++) {
    unsigned votes = __ballot_sync(~0u, key >> bit & 1);
    peers &= key >> bit & 1 ? votes : ~votes;
  }
  int rank = __popc(peers & ((1u << LANE) - 1));
  if (rank < 16) y[key % 8 * (THREADS / 2) + GID / 32 * 16 + rank] = key;
}

// As in PyTorch.

// Layer normalisation with a scale and a shift, a block to a row.
KERNEL layer_norm(const float *x, float *y, int n) {
  const float *row = x + (blockIdx.x + 2) * n, *scale = x, *shift = x + n;
  float sum = 0, squares = 0;
  for (int i = threadIdx.x; i < n; i += blockDim.x) sum += row[i];
  float mean = sum_of_block(sum) / n;
  for (int i = threadIdx.x; i < n; i += blockDim.x) squares += (row[i] - mean) * (row[i] - mean);
  float inverse = rsqrtf(sum_of_block(squares) / n + 1e-5f);
  for (int i = threadIdx.x; i < n; i += blockDim.x)
    y[blockIdx.x * n + i] = (row[i] - mean) * inverse * scale[i] + shift[i];
}

// A step of AdamW, with four arrays read and three written.
KERNEL adamw_step(const float *__restrict__ x, float *__restrict__ y, int count) {
  for (int i = GID; i < count; i += THREADS) {
    float gradient = x[count + i] - 0.5f;
    float mean = 0.9f * x[2 * count + i] + 0.1f * gradient;
    float variance = 0.999f * x[3 * count + i] + 0.001f * gradient * gradient;
    y[i] = 0.9999f * x[i] - 0.001f * mean / (sqrtf(variance) + 1e-8f);
    y[count + i] = mean, y[2 * count + i] = variance;
  }
}

// Max pooling, 3 by 3 with a stride of 2, from a flat index, keeping where each maximum was.
KERNEL max_pool(const float *x, float *y, int n) {
  int side = n / 2, col = GID % side, row = GID / side % side, plane = GID / side / side, where = 0;
  float most = -INFINITY;
  for (int r = max(2 * row - 1, 0); r < min(2 * row + 2, n); r++)
    for (int c = max(2 * col - 1, 0); c < min(2 * col + 2, n); c++) {
      float value = x[(plane * n + r) * n + c];
      if (value > most) most = value, where = r * n + c;
    }
  y[GID] = most, y[THREADS + GID] = where;
}

// Half and double precision.

// The gated activation SwiGLU in half precision, eight values to a thread (x is read as halves).
KERNEL swiglu_half(const uint4 *x, uint4 *y, int width) {
  int at = GID / width * 2 * width + GID % width;
  uint4 gates = x[at], values = x[at + width];
  half2 *gate = (half2 *)&gates, *value = (half2 *)&values, one = __float2half2_rn(1);
  for (int i = 0; i < 4; i++) value[i] = value[i] * gate[i] * h2rcp(one + h2exp(-gate[i]));
  y[GID] = values;
}

// Black-Scholes prices of calls and puts in double precision.
KERNEL black_scholes_f64(const float *x, double *y) {
  double spot = 5 + 25 * x[GID], strike = 10 + 20 * x[THREADS + GID], years = 0.25 + 5 * x[2 * THREADS + GID];
  double spread = 0.3 * sqrt(years), d = (log(spot / strike) + 0.065 * years) / spread;
  double discounted = strike * exp(-0.02 * years), call = spot * normcdf(d) - discounted * normcdf(d - spread);
  y[GID] = call, y[THREADS + GID] = call - spot + discounted;
}

// A small batch of tridiagonal systems, solved by Thomas's algorithm in double precision (n is at most 128).
KERNEL tridiagonal_f64(const float *x, double *y, int n) {
  double upper[128], right[128], c = 0, d = 0;
  for (int i = 0; i < n; i++) {
    const float *row = x + 3 * i * THREADS + GID;
    double lower = row[0], pivot = 1 / (3 - lower * c);
    upper[i] = c = row[THREADS] * pivot, right[i] = d = (row[2 * THREADS] - lower * d) * pivot;
  }
  double solution = 0;
  for (int i = n - 1; i >= 0; i--) y[i * THREADS + GID] = solution = right[i] - upper[i] * solution;
}

// Integer hashing and calls.

// A chain of SHA-1 compressions for each thread, as in password hashing.
KERNEL sha1_chain(const unsigned *x, unsigned *y, int rounds) {
  unsigned state[5];
  for (int i = 0; i < 5; i++) state[i] = x[i * THREADS + GID];
  for (int round = 0; round < rounds; round++) {
    unsigned a = 0x67452301, b = 0xefcdab89, c = 0x98badcfe, d = 0x10325476, e = 0xc3d2e1f0;
    unsigned w[16] = {state[0], state[1], state[2], state[3], state[4], 0x80000000};
    w[15] = 160;
#pragma unroll
    for (int i = 0; i < 80; i++) {
      if (i >= 16) {
        unsigned word = w[(i - 3) % 16] ^ w[(i - 8) % 16] ^ w[(i - 14) % 16] ^ w[i % 16];
        w[i % 16] = word << 1 | word >> 31;
      }
      unsigned f = i < 20   ? ((b & c) | (~b & d)) + 0x5a827999
                   : i < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                   : i < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc
                            : (b ^ c ^ d) + 0xca62c1d6;
      unsigned next = (a << 5 | a >> 27) + f + e + w[i % 16];
      e = d, d = c, c = b << 30 | b >> 2, b = a, a = next;
    }
    state[0] = a + 0x67452301, state[1] = b + 0xefcdab89, state[2] = c + 0x98badcfe;
    state[3] = d + 0x10325476, state[4] = e + 0xc3d2e1f0;
  }
  for (int i = 0; i < 5; i++) y[i * THREADS + GID] = state[i];
}

// MinHash signatures with 64-bit hashes, a block to a document and a thread to a hash function.
KERNEL min_hash(const unsigned *x, unsigned long long *y, int words) {
  unsigned long long seed = (threadIdx.x + 1) * 0x9e3779b97f4a7c15ull, least = ~0ull;
  for (int i = 0; i < words; i++) {
    unsigned long long h = seed + x[blockIdx.x * words + i];
    h = (h ^ h >> 30) * 0xbf58476d1ce4e5b9ull, h = (h ^ h >> 27) * 0x94d049bb133111ebull;
    least = min(least, h ^ h >> 31);
  }
  y[GID] = least;
}

static __device__ __noinline__ float integrand(float t, float peak) { return 1 / (0.01f + (t - peak) * (t - peak)); }
static __device__ __noinline__ float refine(float a, float b, float fa, float fb, float peak, int depth) {
  float middle = (a + b) / 2, fm = integrand(middle, peak);
  if (depth == 0 || fabsf(fa + fb - 2 * fm) * (b - a) < 0.02f) return (fa + 2 * fm + fb) * (b - a) / 4;
  return refine(a, middle, fa, fm, peak, depth - 1) + refine(middle, b, fm, fb, peak, depth - 1);
}
// Adaptive quadrature by recursion, with an integrand that is not inlined.
KERNEL adaptive_integral(const float *x, float *y, int depth) {
  float peak = x[GID];
  y[GID] = refine(0, 1, integrand(0, peak), integrand(1, peak), peak, depth);
}
