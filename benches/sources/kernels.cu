// Each kernel once, for both nvcc and OpenCL. All read `in`, write `out`, and have a size `n`.
#ifdef __OPENCL_VERSION__
#define KERNEL(name) __kernel void name(__global const float *in, __global float *out, int n)
#define GLOBAL __global
#define __shared__ __local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define atomicAdd atomic_add
#define THREAD(axis) (int)get_local_id(axis)
#define BLOCK(axis) (int)get_group_id(axis)
#define INDEX(axis) (int)get_global_id(axis)
#else
#define KERNEL(name) extern "C" __global__ void name(const float *in, float *out, int n)
#define GLOBAL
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
