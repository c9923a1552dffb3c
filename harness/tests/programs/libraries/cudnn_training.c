// cuDNN's batch normalisation and dropout.
#include "dnn.h"

static int type, mode;
static double epsilon = 1e-3;
static Tensor x, y, dy, dx, scale, bias, mean, variance, saved_mean, saved_inverse, dscale, dbias;

static void fresh(int format, int rank, Ints dims) {
  P derived;
  size_t bytes = 0;
  seed = 3;
  Tensor *data[] = {&x, &y, &dy, &dx}, *parameters[] = {&scale, &bias, &mean, &variance, &saved_mean, &saved_inverse, &dscale, &dbias};
  for (int i = 0; i < 4; i++) *data[i] = tensor_nd(type, format, rank, dims);
  cudnnCreateTensorDescriptor(&derived), cudnnDeriveBNTensorDescriptor(derived, x.desc, mode), cudnnGetTensorSizeInBytes(derived, &bytes);
  int wide = type == DOUBLE ? DOUBLE : FLOAT;
  for (int i = 0; i < 8; i++) *parameters[i] = backed(derived, wide, bytes / width(wide));
  filled(variance, 0.5);
}

static void usual(void) { fresh(NCHW, 4, INTS(5, 4, 3, 2)); }

static int infer(void) {
  return cudnnBatchNormalizationForwardInference(handle, mode, F(0.5), F(2), BOTH(x), BOTH(y), BOTH(scale), bias.data, mean.data, variance.data, epsilon);
}

static int train(void) {
  return cudnnBatchNormalizationForwardTraining(handle, mode, F(0.5), F(2), BOTH(x), BOTH(y), BOTH(scale), bias.data, 0.25, mean.data, variance.data, epsilon, saved_mean.data, saved_inverse.data);
}

static int backward(void) {
  return cudnnBatchNormalizationBackward(handle, mode, F(0.5), F(2), F(1.5), F(-1), BOTH(x), BOTH(dy), BOTH(dx), BOTH(scale), dscale.data, dbias.data, epsilon, saved_mean.data, saved_inverse.data);
}

static void results(void) {
  gave(infer(), y), filled(y, -1), gave(train(), y), show(mean), show(variance), show(saved_mean), show(saved_inverse);
  gave(backward(), dx), show(dscale), show(dbias);
}

static void statuses(void) { SAY(infer()), SAY(train()), SAY(backward()); }

static void extended(int ops) {
  P a;
  size_t forward = 0, back = 0, reserve = 0;
  Tensor z = backed(x.desc, type, x.count), dz = backed(x.desc, type, x.count);
  cudnnCreateActivationDescriptor(&a), cudnnSetActivationDescriptor(a, 1, 0, 0);
  if (!ops) a = 0;
  if (ops < 2) z = dz = (Tensor){0};
  SAY(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(handle, mode, ops, x.desc, z.desc, y.desc, scale.desc, a, &forward));
  SAY(cudnnGetBatchNormalizationBackwardExWorkspaceSize(handle, mode, ops, x.desc, y.desc, dy.desc, dz.desc, dx.desc, scale.desc, a, &back));
  SAY(cudnnGetBatchNormalizationTrainingExReserveSpaceSize(handle, mode, ops, a, x.desc, &reserve));
  P kept = (char *)room + ROOM / 2;
  gave(cudnnBatchNormalizationForwardTrainingEx(handle, mode, ops, F(1), F(0), BOTH(x), BOTH(z), BOTH(y), BOTH(scale), bias.data, 0.25, mean.data, variance.data, epsilon, saved_mean.data, saved_inverse.data, a, room, forward, kept, reserve), y);
  gave(cudnnBatchNormalizationBackwardEx(handle, mode, ops, F(1), F(0), F(1), F(0), BOTH(x), BOTH(y), BOTH(dy), BOTH(dz), BOTH(dx), BOTH(scale), bias.data, dscale.data, dbias.data, epsilon, saved_mean.data, saved_inverse.data, a, room, back, kept, reserve), dx);
  if (ops == 2) show(dz);
}

static void normalisation(void) {
  for (int t = 0; t < 4; t++)
    for (type = TYPES[t], mode = 0; mode < 3; mode++)
      for (int format = 0; format < 2; format++) PROBE("batch %s %d %d", NAMES[type], mode, format), fresh(format, 4, INTS(5, 4, 3, 2)), results();
  type = HALF, mode = 2;
  for (int ops = 0; ops < 3; ops++) PROBE("extended half %d", ops), fresh(NHWC, 4, INTS(5, 4, 3, 2)), extended(ops);
  type = FLOAT, mode = 1;
  for (int ops = 0; ops < 3; ops++) PROBE("extended float %d", ops), usual(), extended(ops);
  PROBE("volume"), fresh(NCHW, 5, INTS(2, 3, 2, 3, 2)), results();
  PROBE("one sample"), fresh(NCHW, 4, INTS(1, 2, 1, 1)), results();
  PROBE("nothing saved"), usual(), saved_mean.data = saved_inverse.data = 0, gave(train(), y), gave(backward(), dx);
  PROBE("nothing running"), usual(), mean.data = variance.data = 0, statuses();
  PROBE("half saved"), usual(), saved_mean.data = 0, statuses();
  PROBE("half running"), usual(), variance.data = 0, statuses();
  PROBE("no scale"), usual(), scale.data = 0, statuses();
  PROBE("wrong parameters"), usual(), scale = tensor(FLOAT, NCHW, 1, 3, 1, 1), statuses();
  PROBE("half parameters"), usual(), scale = tensor(HALF, NCHW, 1, 4, 1, 1), statuses();
  PROBE("wrong output"), usual(), dx = y = tensor(FLOAT, NCHW, 5, 4, 3, 3), statuses();
  PROBE("half output"), usual(), dx = y = tensor(HALF, NCHW, 5, 4, 3, 2), statuses();
  PROBE("wrong mode"), usual(), mode = 0, statuses(), mode = 3, statuses(), mode = 1;
  PROBE("epsilon"), usual(), epsilon = 0, statuses(), epsilon = -1, statuses();
}

static void dropout(void) {
  P d, states = (char *)room + ROOM / 2, got;
  size_t bytes, reserve;
  float rate;
  unsigned long long key;
  static double first[4096];
  cudnnCreateDropoutDescriptor(&d);
  PROBE("states"), SAY(cudnnDropoutGetStatesSize(handle, &bytes)), SAY(bytes > 0);
  PROBE("reserve");
  for (int i = 0; i < 7; i++) SAY(cudnnDropoutGetReserveSpaceSize(tensor(FLOAT, NCHW, 1, 1, 1, INTS(1, 8, 9, 33, 129, 1000, 4096)[i]).desc, &reserve)), SAY(reserve);
  PROBE("bad dropout"), SAY(cudnnSetDropoutDescriptor(d, handle, 0.5, states, 8, 1));
  SAY(cudnnSetDropoutDescriptor(d, handle, -0.5, states, bytes, 1)), SAY(cudnnSetDropoutDescriptor(d, handle, 1.5, states, bytes, 1));
  SAY(cudnnSetDropoutDescriptor(d, handle, 0.5, 0, 0, 1)), SAY(cudnnRestoreDropoutDescriptor(d, handle, 0.5, states, 8, 1));
  for (int t = 0; t < 3; t++)
    for (int quarters = 0; quarters < 5; quarters += 2) {
      type = TYPES[t], x = filled(tensor(type, NCHW, 4, 4, 16, 16), 1), y = tensor(type, NCHW, 4, 4, 16, 16);
      PROBE("dropout %s %d", NAMES[type], quarters), SAY(cudnnSetDropoutDescriptor(d, handle, quarters / 4.0, states, bytes, 7));
      SAY(cudnnDropoutForward(handle, d, BOTH(x), BOTH(y), room, reserve));
      memcpy(first, values(y), sizeof first);
      int dropped = 0, doubled = 0;
      double *input = values(x);
      for (int i = 0; i < 4096; i++) dropped += first[i] == 0, doubled += first[i] == 2 * input[i];
      SAY((dropped + 256) / 512), SAY(dropped + doubled == 4096);
      SAY(cudnnDropoutBackward(handle, d, BOTH(x), BOTH(y), room, reserve)), SAY(!memcmp(first, values(y), sizeof first));
      cudnnDropoutForward(handle, d, BOTH(x), BOTH(y), room, reserve), SAY(!memcmp(first, values(y), sizeof first));
      cudnnRestoreDropoutDescriptor(d, handle, quarters / 4.0, states, bytes, 7);
      cudnnDropoutForward(handle, d, BOTH(x), BOTH(y), room, reserve), SAY(!memcmp(first, values(y), sizeof first));
      cudnnSetDropoutDescriptor(d, handle, quarters / 4.0, states, bytes, 7);
      cudnnDropoutForward(handle, d, BOTH(x), BOTH(y), room, reserve), SAY(!memcmp(first, values(y), sizeof first));
    }
  PROBE("dropout kept"), SAY(cudnnGetDropoutDescriptor(d, handle, &rate, &got, &key)), SAY(rate), SAY(got == states), SAY(key);
  PROBE("rate alone"), SAY(cudnnSetDropoutDescriptor(d, handle, 0.5, 0, 0, 9)), cudnnGetDropoutDescriptor(d, handle, &rate, &got, &key), SAY(got == states), SAY(key);
  cudnnSetDropoutDescriptor(d, handle, 0.5, states, bytes, 7);
  Tensor small = tensor(type, NCHW, 4, 4, 16, 8), flat = tensor(type, NCHW, 1, 1, 1, 4096), other = tensor(FLOAT, NCHW, 4, 4, 16, 16);
  PROBE("dropout mistakes"), SAY(cudnnDropoutForward(handle, d, BOTH(x), BOTH(y), room, 4)), SAY(cudnnDropoutBackward(handle, d, BOTH(x), BOTH(y), room, 4));
  SAY(cudnnDropoutForward(handle, d, BOTH(x), BOTH(small), room, reserve)), SAY(cudnnDropoutForward(handle, d, BOTH(x), BOTH(flat), room, reserve));
  SAY(cudnnDropoutForward(handle, d, BOTH(x), BOTH(other), room, reserve));
  cudnnCreateDropoutDescriptor(&d), cudnnSetDropoutDescriptor(d, handle, 0.5, 0, 0, 7);
  PROBE("no states"), SAY(cudnnDropoutForward(handle, d, BOTH(x), BOTH(y), room, reserve));
}

int main(void) {
  start(), normalisation(), dropout();
  return finish();
}
