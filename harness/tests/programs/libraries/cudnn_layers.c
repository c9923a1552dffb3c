// cuDNN's activations, softmax, pooling, response normalisation and tensor arithmetic.
#include "dnn.h"

static int type, format;
static Tensor x, y, dy, dx;

static Tensor usual(void) { return tensor(type, format, 2, 3, 5, 4); }
static void fresh(void) { seed = 2, x = usual(), y = usual(), dy = usual(), dx = usual(); }
#define CASE(name, number) fresh(), PROBE(name " %d %s %d", number, NAMES[type], format)

static P activation(int mode, int nan) {
  P a;
  cudnnCreateActivationDescriptor(&a), cudnnSetActivationDescriptor(a, mode, nan, 0.5), cudnnSetActivationDescriptorSwishBeta(a, 1.5);
  return a;
}

static P pooling(int mode, int nan, int window, int pad, int stride) {
  P p;
  cudnnCreatePoolingDescriptor(&p), cudnnSetPooling2dDescriptor(p, mode, nan, window, 2, pad, 1, stride, 1);
  return p;
}

static P operation(int op, int nan) {
  P o;
  cudnnCreateOpTensorDescriptor(&o), cudnnSetOpTensorDescriptor(o, op, type == DOUBLE ? DOUBLE : FLOAT, nan);
  return o;
}

static int reduce(int op, int indices, Tensor from, Tensor to) {
  P r;
  cudnnCreateReduceTensorDescriptor(&r), cudnnSetReduceTensorDescriptor(r, op, type == DOUBLE ? DOUBLE : FLOAT, 0, indices, 0);
  size_t bytes = 0;
  SAY(cudnnGetReductionIndicesSize(handle, r, from.desc, to.desc, &bytes)), SAY(bytes);
  return cudnnReduceTensor(handle, r, room, bytes, (char *)room + 4096, ROOM / 2, F(0.5), BOTH(from), F(2), BOTH(to));
}

// Each forward call is made twice: blended, and then plain, for the backward call to use.
#define LAYER(forward, backward, ...)                                                \
  gave(forward(handle, __VA_ARGS__, F(0.5), BOTH(x), F(2), BOTH(y)), y);             \
  forward(handle, __VA_ARGS__, F(1), BOTH(x), F(0), BOTH(y));                        \
  gave(backward(handle, __VA_ARGS__, F(0.5), BOTH(y), BOTH(dy), INPUT F(2), BOTH(dx)), dx)

static void layers(void) {
#define INPUT
  for (int i = 0; i < 6; i++) { CASE("softmax", i); LAYER(cudnnSoftmaxForward, cudnnSoftmaxBackward, i / 2, i % 2); }
#undef INPUT
#define INPUT BOTH(x),
  for (int mode = 0; mode < 7; mode++) { CASE("activation", mode); LAYER(cudnnActivationForward, cudnnActivationBackward, activation(mode, 0)); }
  for (int mode = 0; mode < 4; mode++) {
    CASE("pooling", mode), y = tensor(type, format, 2, 3, 3, 5), dy = tensor(type, format, 2, 3, 3, 5);
    LAYER(cudnnPoolingForward, cudnnPoolingBackward, pooling(mode, 0, 3, 1, 2));
  }
  for (int n = 2; n < 4; n++) {
    P l;
    cudnnCreateLRNDescriptor(&l), cudnnSetLRNDescriptor(l, n, 0.5, 0.75, 2);
    CASE("lrn", n);
    LAYER(cudnnLRNCrossChannelForward, cudnnLRNCrossChannelBackward, l, 0);
  }
}

static void arithmetic(void) {
  for (int i = 0; i < 16; i += type == FLOAT && !format ? 1 : 13) {
    CASE("add", i), x = tensor(type, format, i & 1 ? 1 : 2, i & 2 ? 1 : 3, i & 4 ? 1 : 5, i & 8 ? 1 : 4);
    gave(cudnnAddTensor(handle, F(0.5), BOTH(x), F(2), BOTH(y)), y);
  }
  CASE("transform", 0), dx = tensor(type, !format, 2, 3, 5, 4), gave(cudnnTransformTensor(handle, F(0.5), BOTH(x), F(2), BOTH(dx)), dx);
  CASE("scale", 0), gave(cudnnScaleTensor(handle, BOTH(y), F(-1.5)), y);
  double value;
  CASE("set", 0), cudaMemcpy(&value, x.data, 8, DOWNLOAD), gave(cudnnSetTensor(handle, BOTH(y), &value), y);
  if (format) return;
  for (int op = 0; op < 6; op++) {
    CASE("operation", op), filled(x, 0), dy = tensor(type, format, 1, 3, 1, 4);
    gave(cudnnOpTensor(handle, operation(op, 0), F(0.5), BOTH(x), F(-1.5), BOTH(dy), F(2), BOTH(y)), y);
  }
  for (int op = 0; op < 9; op++) CASE("reduce", op), y = tensor(type, format, 2, 1, 5, 1), gave(reduce(op, 0, x, y), y);
}

static void corners(void) {
  int v[10];
  for (int op = 0; op < 5; op++) {
    CASE("indices", op), y = tensor(type, format, 2, 1, 5, 1), gave(reduce(op, 1, x, y), y);
    if (op > 1) told(cudaMemcpy(v, room, sizeof v, DOWNLOAD), 10, v);
  }
  for (int nan = 0; nan < 2; nan++) {
    x = tensor(type, format, 1, 1, 2, 4), y = tensor(type, format, 1, 1, 2, 4), dy = tensor(type, format, 1, 1, 1, 5), put(x, 1, NAN);
    for (int mode = 0; mode < 5; mode++)
      PROBE("nan activation %d %d", nan, mode), gave(cudnnActivationForward(handle, activation(mode, nan), F(1), BOTH(x), F(0), BOTH(y)), y);
    PROBE("nan pooling %d", nan), gave(cudnnPoolingForward(handle, pooling(0, nan, 2, 0, 1), F(1), BOTH(x), F(0), BOTH(dy)), dy);
    PROBE("nan maximum %d", nan), filled(y, 0), gave(cudnnOpTensor(handle, operation(3, nan), F(1), BOTH(y), F(1), BOTH(x), F(0), BOTH(y)), y);
  }
  for (int algo = 0; algo < 3; algo++) {
    filled(x, 0), put(x, 1, 200), put(x, 2, -INFINITY);
    PROBE("extreme softmax %d", algo), gave(cudnnSoftmaxForward(handle, algo, 0, F(1), BOTH(x), F(0), BOTH(x)), x);
  }
  // The gradient is taken from whichever of x and y the library really reads.
  for (int mode = 0; mode < 7; mode++)
    CASE("unrelated output", mode), gave(cudnnActivationBackward(handle, activation(mode, 0), F(1), BOTH(y), BOTH(dy), BOTH(x), F(0), BOTH(dx)), dx);
  for (int mode = 0; mode < 4; mode++) {
    CASE("unrelated pooling", mode), y = tensor(type, format, 2, 3, 3, 5), dy = tensor(type, format, 2, 3, 3, 5);
    gave(cudnnPoolingBackward(handle, pooling(mode, 0, 3, 1, 2), F(1), BOTH(y), BOTH(dy), BOTH(x), F(0), BOTH(dx)), dx);
    PROBE("pooling without values %d", mode), SAY(cudnnPoolingBackward(handle, pooling(mode, 0, 3, 1, 2), F(1), 0, 0, BOTH(dy), 0, 0, F(0), BOTH(dx)));
    // Only a mean that counts the padding has an answer for a window that covers nothing else.
    int h = mode == 1 ? 4 : 2;
    CASE("pooling to another size", mode), y = tensor(type, format, 2, 3, h, 5), dy = tensor(type, format, 2, 3, h, 5);
    LAYER(cudnnPoolingForward, cudnnPoolingBackward, pooling(mode, 0, 2, 1, 2));
    P p;
    cudnnCreatePoolingDescriptor(&p), cudnnSetPoolingNdDescriptor(p, mode, 0, 3, INTS(2, 3, 2), INTS(1, 1, 0), INTS(2, 1, 2));
    CASE("volume pooling", mode), x = tensor_nd(type, format, 5, INTS(1, 2, 4, 3, 4)), dx = tensor_nd(type, format, 5, INTS(1, 2, 4, 3, 4));
    y = tensor_nd(type, format, 5, INTS(1, 2, 3, 3, 2)), dy = tensor_nd(type, format, 5, INTS(1, 2, 3, 3, 2));
    LAYER(cudnnPoolingForward, cudnnPoolingBackward, p);
  }
  CASE("ceiling pooling", 0), y = tensor(type, format, 2, 3, 3, 5);
  for (int mode = 0; mode < 3; mode++) gave(cudnnPoolingForward(handle, pooling(mode, 0, 2, 0, 2), F(1), BOTH(x), F(0), BOTH(y)), y);
}

// Every call that takes one tensor to another, with `y` as it is now.
static void statuses(void) {
  SAY(cudnnActivationForward(handle, activation(1, 0), F(1), BOTH(x), F(0), BOTH(y)));
  SAY(cudnnActivationBackward(handle, activation(1, 0), F(1), BOTH(x), BOTH(x), BOTH(x), F(0), BOTH(y)));
  SAY(cudnnSoftmaxForward(handle, 1, 0, F(1), BOTH(x), F(0), BOTH(y)));
  SAY(cudnnSoftmaxBackward(handle, 1, 0, F(1), BOTH(x), BOTH(x), F(0), BOTH(y)));
  SAY(cudnnPoolingForward(handle, pooling(0, 0, 1, 0, 1), F(1), BOTH(x), F(0), BOTH(y)));
  SAY(cudnnAddTensor(handle, F(1), BOTH(x), F(0), BOTH(y)));
  SAY(cudnnTransformTensor(handle, F(1), BOTH(x), F(0), BOTH(y)));
  SAY(cudnnOpTensor(handle, operation(0, 0), F(1), BOTH(x), F(1), BOTH(x), F(0), BOTH(y)));
}

static void mistakes(void) {
  CASE("other batch", 0), y = tensor(type, format, 3, 3, 5, 4), statuses();
  CASE("other channels", 0), y = tensor(type, format, 2, 2, 5, 4), statuses();
  CASE("other type", 0), y = tensor(HALF, format, 2, 3, 5, 4), statuses();
  CASE("other format", 0), y = tensor(type, NHWC, 2, 3, 5, 4), statuses();
  CASE("other rank", 0), y = tensor_nd(type, format, 5, INTS(2, 3, 5, 4, 1)), statuses();
  CASE("null data", 0), y.data = 0, statuses();
  CASE("null descriptor", 0), y.desc = 0, statuses();
  CASE("integers", 0), cudnnSetTensor4dDescriptor(x.desc, NCHW, INT32, 2, 3, 5, 4), y.desc = x.desc, statuses();
  for (int rank = 2; rank < 7; rank++) {
    Ints dims = INTS(2, 3, 2, 2, 2, 2), strides = INTS(48, 16, 8, 4, 2, 1);
    CASE("rank", rank), x = strided(type, rank, dims, strides), y = strided(type, rank, dims, strides), statuses();
  }
  CASE("bad softmax", 0), SAY(cudnnSoftmaxForward(handle, 3, 0, F(1), BOTH(x), F(0), BOTH(y)));
  SAY(cudnnSoftmaxForward(handle, 1, 2, F(1), BOTH(x), F(0), BOTH(y))), SAY(cudnnSoftmaxForward(handle, 1, 0, 0, BOTH(x), F(0), BOTH(y)));
  SAY(cudnnSoftmaxForward(0, 1, 0, F(1), BOTH(x), F(0), BOTH(y)));
  P l;
  cudnnCreateLRNDescriptor(&l);
  CASE("bad lrn", 0), SAY(cudnnLRNCrossChannelForward(handle, l, 1, F(1), BOTH(x), F(0), BOTH(y)));
  y = tensor(type, format, 2, 2, 5, 4), SAY(cudnnLRNCrossChannelForward(handle, l, 0, F(1), BOTH(x), F(0), BOTH(y)));
  CASE("bad reduction", 0), y = tensor(type, format, 2, 2, 5, 1), SAY(reduce(0, 0, x, y));
}

int main(void) {
  start();
  for (int t = 0; t < 4; t++)
    for (type = TYPES[t], format = 0; format < (t ? 1 : 2); format++) layers(), arithmetic();
  type = FLOAT, format = NCHW, corners(), mistakes();
  return finish();
}
