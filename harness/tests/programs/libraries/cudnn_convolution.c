// cuDNN's convolutions: values in all three directions, algorithms, and bad arguments.
#include "dnn.h"

typedef struct { const char *name; int rank, x[5], w[5], pad[3], stride[3], dilation[3], groups, mode; } Shape;
typedef struct { Tensor x, w, y; P c; } Layer;

static const Shape SHAPES[] = {
    {"plain", 4, {2, 3, 6, 5}, {4, 3, 3, 3}, {1, 1}, {1, 1}, {1, 1}, 1, 1},
    {"flipped", 4, {2, 3, 6, 5}, {4, 3, 2, 3}, {0, 1}, {1, 1}, {1, 1}, 1, 0},
    {"strided", 4, {2, 3, 8, 7}, {4, 3, 3, 3}, {1, 0}, {2, 3}, {1, 1}, 1, 1},
    {"dilated", 4, {1, 2, 8, 7}, {3, 2, 3, 3}, {2, 1}, {1, 1}, {2, 3}, 1, 1},
    {"grouped", 4, {2, 4, 5, 5}, {6, 2, 3, 3}, {1, 1}, {1, 1}, {1, 1}, 2, 1},
    {"depthwise", 4, {2, 3, 7, 6}, {3, 1, 3, 2}, {1, 2}, {2, 1}, {1, 2}, 3, 0},
    {"pointwise", 4, {2, 8, 3, 3}, {8, 8, 1, 1}, {0, 0}, {1, 1}, {1, 1}, 1, 1},
    {"five", 4, {1, 2, 8, 8}, {3, 2, 5, 5}, {0, 0}, {1, 1}, {1, 1}, 1, 1},
    {"volume", 5, {2, 2, 4, 5, 4}, {3, 2, 2, 3, 2}, {1, 0, 1}, {1, 2, 1}, {1, 1, 2}, 1, 1},
    {"cube", 5, {1, 2, 4, 4, 4}, {2, 2, 3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, 1, 0},
    {"line", 3, {2, 3, 9}, {4, 3, 3}, {1}, {2}, {1}, 1, 1},
};
static int v[8];
static size_t size;

static Layer layer(const Shape *s, int type, int format, int filter_format, int compute) {
  Layer l;
  P w;
  int y[5] = {s->x[0], s->w[0]};
  seed = 1;
  for (int i = 0; i < s->rank - 2; i++)
    y[i + 2] = (s->x[i + 2] + 2 * s->pad[i] - (s->w[i + 2] - 1) * s->dilation[i] - 1) / s->stride[i] + 1;
  cudnnCreateFilterDescriptor(&w), cudnnSetFilterNdDescriptor(w, type, filter_format, s->rank, s->w);
  cudnnCreateConvolutionDescriptor(&l.c), cudnnSetConvolutionGroupCount(l.c, s->groups);
  cudnnSetConvolutionNdDescriptor(l.c, s->rank - 2, s->pad, s->stride, s->dilation, s->mode, compute);
  l.x = tensor_nd(type, format, s->rank, s->x), l.w = backed(w, type, product(s->rank, s->w));
  l.y = tensor_nd(type, format, s->rank, y);
  return l;
}

static Layer plain(void) { return layer(SHAPES, FLOAT, NCHW, NCHW, FLOAT); }

static int run(Layer l, int direction, int algo, size_t bytes, double alpha, double beta) {
  int type = l.x.type;
  P space = bytes ? room : 0;
  if (direction == 0) return cudnnConvolutionForward(handle, F(alpha), BOTH(l.x), BOTH(l.w), l.c, algo, space, bytes, F(beta), BOTH(l.y));
  if (direction == 1) return cudnnConvolutionBackwardData(handle, F(alpha), BOTH(l.w), BOTH(l.y), l.c, algo, space, bytes, F(beta), BOTH(l.x));
  return cudnnConvolutionBackwardFilter(handle, F(alpha), BOTH(l.x), BOTH(l.y), l.c, algo, space, bytes, F(beta), BOTH(l.w));
}

static int workspace(Layer l, int direction, int algo) {
  size = 0;
  if (direction == 0) return cudnnGetConvolutionForwardWorkspaceSize(handle, l.x.desc, l.w.desc, l.c, l.y.desc, algo, &size);
  if (direction == 1) return cudnnGetConvolutionBackwardDataWorkspaceSize(handle, l.w.desc, l.y.desc, l.c, l.x.desc, algo, &size);
  return cudnnGetConvolutionBackwardFilterWorkspaceSize(handle, l.x.desc, l.y.desc, l.c, l.w.desc, algo, &size);
}

static void all_three(Layer l) {
  for (int direction = 0; direction < 3; direction++) {
    Tensor result = direction == 0 ? l.y : direction == 1 ? l.x : l.w;
    gave(run(l, direction, 1, ROOM, 0.5, -2), result), filled(result, -1);
  }
}

static void statuses(Layer l) {
  for (int direction = 0; direction < 3; direction++) SAY(workspace(l, direction, 1)), SAY(run(l, direction, 1, ROOM, 1, 0));
}

static void results(void) {
  for (int s = 0; s < 11; s++)
    for (int t = 0; t < (s < 5 ? 4 : 1); t++)
      for (int format = 0; format < 2; format++) {
        PROBE("%s %s %d", SHAPES[s].name, NAMES[TYPES[t]], format);
        all_three(layer(SHAPES + s, TYPES[t], format, format, TYPES[t] == DOUBLE ? DOUBLE : FLOAT));
      }
  PROBE("true half"), all_three(layer(SHAPES + 6, HALF, NCHW, NCHW, HALF));
  PROBE("nhwc data"), all_three(layer(SHAPES, FLOAT, NHWC, NCHW, FLOAT));
  PROBE("nhwc filter"), all_three(layer(SHAPES, FLOAT, NCHW, NHWC, FLOAT));
  Layer l = plain();
  l.x = strided(FLOAT, 4, SHAPES->x, INTS(200, 50, 7, 1)), l.y = strided(FLOAT, 4, INTS(2, 4, 6, 5), INTS(300, 40, 6, 1));
  PROBE("padded rows"), gave(run(l, 0, 0, ROOM, 1, 0), l.y);
  PROBE("padded rows backward"), gave(run(l, 1, 0, ROOM, 1, 0), l.x);
  l = plain(), put(l.y, 0, NAN);
  PROBE("beta of zero"), gave(run(l, 0, 0, 0, 1, 0), l.y);
}

static void biases(void) {
  for (int t = 0; t < 3; t++)
    for (int format = 0; format < 2; format++) {
      int type = TYPES[t];
      Layer l = layer(SHAPES, type, format, format, type == DOUBLE ? DOUBLE : FLOAT);
      Tensor bias = tensor(type, format, 1, 4, 1, 1), z = tensor(type, format, 2, 4, 6, 5);
      PROBE("bias %s %d", NAMES[type], format), gave(cudnnConvolutionBackwardBias(handle, F(0.5), BOTH(l.y), F(2), BOTH(bias)), bias);
      P a;
      cudnnCreateActivationDescriptor(&a);
      for (int mode = 0; mode < 6; mode++) {
        if (t && mode != 1) continue;
        cudnnSetActivationDescriptor(a, mode, 0, 1);
        PROBE("fused %s %d %d", NAMES[type], format, mode);
        gave(cudnnConvolutionBiasActivationForward(handle, F(0.5), BOTH(l.x), BOTH(l.w), l.c, 1, room, ROOM, F(2), BOTH(z), BOTH(bias), a, BOTH(l.y)), l.y);
      }
    }
  int type = FLOAT;
  Layer l = plain();
  Tensor wide = tensor(FLOAT, NCHW, 1, 5, 1, 1), deep = tensor(FLOAT, NCHW, 2, 4, 1, 1), other = tensor(HALF, NCHW, 1, 4, 1, 1);
  PROBE("bad bias"), SAY(cudnnConvolutionBackwardBias(handle, F(1), BOTH(l.y), F(0), BOTH(wide)));
  SAY(cudnnConvolutionBackwardBias(handle, F(1), BOTH(l.y), F(0), BOTH(deep)));
  SAY(cudnnConvolutionBackwardBias(handle, F(1), BOTH(l.y), F(0), BOTH(other)));
}

static void algorithms(void) {
  for (int s = 0; s < 10; s++)
    for (int format = 0; format < (s ? 1 : 2); format++)
      for (int direction = 0; direction < 3; direction++) {
        Layer l = layer(SHAPES + s, FLOAT, format, format, FLOAT);
        PROBE("algorithms %s %d %d", SHAPES[s].name, format, direction);
        for (int algo = -1; algo < 9; algo++) SAY(workspace(l, direction, algo));
      }
  Layer l = plain();
  for (int direction = 0; direction < 3; direction++) {
    PROBE("with workspace %d", direction);
    for (int algo = -1; algo < 9; algo++) SAY(run(l, direction, algo, ROOM, 1, 0));
    PROBE("without workspace %d", direction);
    for (int algo = -1; algo < 9; algo++) SAY(run(l, direction, algo, 0, 1, 0));
  }
  PROBE("counts"), told(cudnnGetConvolutionForwardAlgorithmMaxCount(handle, v), 1, v);
  told(cudnnGetConvolutionBackwardDataAlgorithmMaxCount(handle, v), 1, v), told(cudnnGetConvolutionBackwardFilterAlgorithmMaxCount(handle, v), 1, v);
  Perf p[16];
#define BEST(direction, call) told(call, 1, v), SAY(p->status), SAY(p->time > 0), SAY(run(l, direction, p->algo, p->memory, 1, 0))
#define CHOOSE(direction, name, a, b, to)                                                                         \
  PROBE("choose " #name), BEST(direction, cudnnGetConvolution##name##Algorithm_v7(handle, a.desc, b.desc, l.c, to.desc, 16, v, p)); \
  BEST(direction, cudnnFindConvolution##name##Algorithm(handle, a.desc, b.desc, l.c, to.desc, 2, v, p));          \
  BEST(direction, cudnnFindConvolution##name##AlgorithmEx(handle, BOTH(a), BOTH(b), l.c, BOTH(to), 1, v, p, 0, 0)); \
  SAY(cudnnGetConvolution##name##Algorithm_v7(handle, a.desc, b.desc, l.c, to.desc, 0, v, p));                    \
  SAY(cudnnFindConvolution##name##Algorithm(handle, a.desc, b.desc, l.c, to.desc, 0, v, p));
  CHOOSE(0, Forward, l.x, l.w, l.y) CHOOSE(1, BackwardData, l.w, l.y, l.x) CHOOSE(2, BackwardFilter, l.x, l.y, l.w)
}

// Layers of a usual size, which are only described.
static void large_algorithms(void) {
  for (int i = 0; i < 8; i++) {
    int type = INTS(FLOAT, FLOAT, FLOAT, FLOAT, HALF, HALF, DOUBLE, FLOAT)[i], format = i == 5 || i == 7;
    int side = i == 2 ? 7 : 3, stride = i == 1 ? 2 : 1, len = i == 3 ? 224 : 32;
    Layer l = plain();
    cudnnSetTensor4dDescriptor(l.x.desc, format, type, 8, 64, len, len);
    cudnnSetTensor4dDescriptor(l.y.desc, format, type, 8, 64, len / stride, len / stride);
    cudnnSetFilter4dDescriptor(l.w.desc, type, format, 64, 64, side, side);
    cudnnSetConvolution2dDescriptor(l.c, side / 2, side / 2, stride, stride, 1, 1, 1, type == DOUBLE ? DOUBLE : FLOAT);
    for (int direction = 0; direction < 3; direction++) {
      PROBE("large %d %d", i, direction);
      for (int algo = 0; algo < 8; algo++) SAY(workspace(l, direction, algo));
    }
  }
}

static void mistakes(void) {
  Layer l;
  int type = FLOAT;
  PROBE("wrong batch"), l = plain(), l.y = tensor(FLOAT, NCHW, 3, 4, 6, 5), statuses(l);
  PROBE("wrong outputs"), l = plain(), l.y = tensor(FLOAT, NCHW, 2, 5, 6, 5), statuses(l);
  PROBE("wrong inputs"), l = plain(), l.x = tensor(FLOAT, NCHW, 2, 4, 6, 5), statuses(l);
  PROBE("too tall"), l = plain(), l.y = tensor(FLOAT, NCHW, 2, 4, 7, 5), statuses(l);
  PROBE("too short"), l = plain(), l.y = tensor(FLOAT, NCHW, 2, 4, 5, 5), statuses(l);
  PROBE("wrong rank"), l = plain(), l.y = tensor_nd(FLOAT, NCHW, 5, INTS(2, 4, 6, 5, 1)), statuses(l);
  PROBE("wrong groups"), l = plain(), cudnnSetConvolutionGroupCount(l.c, 2), statuses(l);
  PROBE("half output"), l = plain(), l.y = tensor(HALF, NCHW, 2, 4, 6, 5), statuses(l);
  PROBE("half filter"), l = plain(), l.w = layer(SHAPES, HALF, NCHW, NCHW, FLOAT).w, statuses(l);
  PROBE("floats in double"), statuses(layer(SHAPES, FLOAT, NCHW, NCHW, DOUBLE));
  PROBE("floats in half"), statuses(layer(SHAPES, FLOAT, NCHW, NCHW, HALF));
  PROBE("doubles in float"), statuses(layer(SHAPES, DOUBLE, NCHW, NCHW, FLOAT));
  PROBE("null data"), l = plain(), l.x.data = 0, statuses(l);
  PROBE("null descriptor"), l = plain(), l.y.desc = 0, statuses(l);
  PROBE("null convolution"), l = plain(), l.c = 0, statuses(l);
  PROBE("unset tensor"), l = plain(), cudnnCreateTensorDescriptor(&l.x.desc), statuses(l);
  PROBE("nulls"), l = plain(), SAY(cudnnConvolutionForward(0, F(1), BOTH(l.x), BOTH(l.w), l.c, 0, 0, 0, F(0), BOTH(l.y)));
  SAY(cudnnConvolutionForward(handle, 0, BOTH(l.x), BOTH(l.w), l.c, 0, 0, 0, F(0), BOTH(l.y)));
  SAY(cudnnConvolutionForward(handle, F(1), BOTH(l.x), BOTH(l.w), l.c, 0, 0, 64, F(0), BOTH(l.y)));
}

int main(void) {
  start(), results(), biases(), algorithms(), large_algorithms(), mistakes();
  return finish();
}
