// The same results as kernels.cu, as one would write them for a CPU. `threads` is the grid's size.
#include <math.h>
#include <string.h>
#define FUNCTION static __attribute__((noinline))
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

static unsigned bits(float value) {
  unsigned word;
  memcpy(&word, &value, sizeof word);
  return word;
}

LOOP(blur) {
  for (int y = 2; y < n - 2; y++)
    for (int x = 2; x < n - 2; x++) {
      float sum = 0;
      for (int down = -2; down <= 2; down++)
        for (int across = -2; across <= 2; across++) sum += in[(y + down) * n + x + across];
      out[y * n + x] = sum / 25;
    }
}

FUNCTION int fibonacci(int k) { return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2); }

LOOP(recursion) {
  for (int i = 0; i < threads; i++) out[i] = fibonacci(n + (int)(in[i] * 4));
}

FUNCTION float halve(float x) { return 0.5f * x + 0.1f; }
FUNCTION float square(float x) { return x * x; }
FUNCTION float mirror(float x) { return 1.25f - x; }

LOOP(virtual_calls) {
  static float (*const table[])(float) = {halve, square, mirror};
  for (int i = 0; i < threads; i++) {
    float x = in[i];
    unsigned choices = bits(x);
    for (int step = 0; step < n; step++, choices /= 3) x = table[choices % 3](x);
    out[i] = x + 2;
  }
}

LOOP(local_sort) {
  for (int thread = 0; thread < threads; thread++) {
    float sorted[32];
    for (int i = 0; i < n; i++) {
      float value = in[thread + i * 4099];
      int at = i;
      for (; at > 0 && sorted[at - 1] > value; at--) sorted[at] = sorted[at - 1];
      sorted[at] = value;
    }
    out[thread] = sorted[n / 2];
  }
}

LOOP(packed) {
  for (int i = 0; i < threads; i++) {
    int sum = 0;
    for (int k = 0; k < 64; k++) {
      unsigned a = bits(in[i + k * n]) >> (i & 4) & 0x0f0f0f0f, b = bits(in[k]);
      for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    }
    out[i] = sum;
  }
}

LOOP(gather) {
  for (int row = 0; row < threads; row++) {
    float sum = 0;
    for (int k = 0; k < 16; k++) sum += in[k * threads + row] * in[(int)(in[k * threads + row] * n)];
    out[row] = sum;
  }
}

static float upper_half(float value) {
  unsigned word = bits(value) & 0xffff0000;
  memcpy(&value, &word, sizeof word);
  return value;
}

LOOP(tensor_cores) {
  for (int row = 0; row < n; row++) {
    memset(out + row * n, 0, n * sizeof *out);
    for (int k = 0; k < n; k++)
      for (int column = 0; column < n; column++) out[row * n + column] += upper_half(in[row * n + k]) * upper_half(in[(n + k) * n + column]);
  }
}

LOOP(layer_norm) {
  for (int row = 0; row < threads / 32; row++, in += n, out += n) {
    float sum = 0, squares = 0;
    for (int i = 0; i < n; i++) sum += in[i], squares += in[i] * in[i];
    float mean = sum / n, scale = 1 / sqrtf(squares / n - mean * mean);
    for (int i = 0; i < n; i++) out[i] = (in[i] - mean) * scale + 4;
  }
}

LOOP(strided_gelu) {
  for (int row = 0; row < n; row++)
    for (int column = 0; column < n; column++) {
      float x = 4 * in[column * n + row] - 2;
      out[row * n + column] = 0.5f * x * (1 + erff(x * 0.70710678f)) + 1;
    }
}

LOOP(quantised_matvec) {
  for (int row = 0; row < threads / 32; row++) {
    float sum = 0;
    for (int group = 0; group < n; group++) {
      const float *x = in + 9 * group, *w = x + 9 * n * row;
      int whole = 4 * 131072;
      for (int i = 0; i < 32; i++) whole += ((const signed char *)(w + 1))[i] * ((const signed char *)(x + 1))[i];
      sum += w[0] * x[0] * whole;
    }
    out[row] = sum;
  }
}
