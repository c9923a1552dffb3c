// The same results as kernels.cu, as one would write them for a CPU. `threads` is the grid's size.
#include <math.h>
#define LOOP(name) void name(const float *restrict in, float *restrict out, int n, int threads)

LOOP(saxpy) {
  for (int i = 0; i < n; i++) out[i] = 2.5f * in[i] + in[n + i];
}

LOOP(naive_matmul) {
  const float *b = in + n * n;
  for (int row = 0; row < n; row++)
    for (int column = 0; column < n; column++) {
      float sum = 0;
      for (int k = 0; k < n; k++) sum += in[row * n + k] * b[k * n + column];
      out[row * n + column] = sum;
    }
}

LOOP(tiled_matmul) {
  const float *b = in + n * n;
  for (int top = 0; top < n; top += 16)
    for (int left = 0; left < n; left += 16) {
      float sums[16][16] = {0};
      for (int base = 0; base < n; base += 16)
        for (int y = 0; y < 16; y++)
          for (int k = base; k < base + 16; k++)
            for (int x = 0; x < 16; x++) sums[y][x] += in[(top + y) * n + k] * b[k * n + left + x];
      for (int y = 0; y < 16; y++)
        for (int x = 0; x < 16; x++) out[(top + y) * n + left + x] = sums[y][x];
    }
}

LOOP(reduction) {
  for (int block = 0; block < n / 256; block++) {
    float sum = 0;
    for (int i = 0; i < 256; i++) sum += in[block * 256 + i];
    out[block] = sum;
  }
}

LOOP(stencil) {
  for (int y = 1; y < n - 1; y++)
    for (int i = y * n + 1; i < y * n + n - 1; i++)
      out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}

LOOP(softmax) {
  for (int row = 0; row < threads / 64; row++, in += n, out += n) {
    float top = -1e30f, sum = 0;
    for (int i = 0; i < n; i++) top = in[i] > top ? in[i] : top;
    for (int i = 0; i < n; i++) sum += out[i] = expf(in[i] - top);
    for (int i = 0; i < n; i++) out[i] *= 1 / sum;
  }
}

LOOP(mandelbrot) {
  for (int row = 0; row < n; row++)
    for (int column = 0; column < n; column++) {
      float cx = 3.0f * column / n - 2, cy = 3.0f * row / n - 1.5f, x = 0, y = 0;
      int steps = 0;
      for (; steps < 256 && x * x + y * y < 4; steps++) {
        float next = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next;
      }
      out[row * n + column] = steps;
    }
}

LOOP(histogram) {
  for (int i = 0; i < n; i++) ((int *)out)[(int)(in[i] * 256)]++;
}
