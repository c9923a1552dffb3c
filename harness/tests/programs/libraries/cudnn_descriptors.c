// cuDNN's handles and descriptors: what they keep, and what they refuse.
#include "dnn.h"

static int v[32];
static size_t size;

static void tell_tensor(int status, P t) {
  SAY(status);
  if (status) return;
  memset(v, 0, sizeof v);
  cudnnGetTensorNdDescriptor(t, 8, v, v + 1, v + 2, v + 10);
  told(0, 2 + v[1], v), told(0, v[1], v + 10), SAY(cudnnGetTensorSizeInBytes(t, &size)), SAY(size);
}

static void handles(void) {
  P stream, got = &got;
  PROBE("version"), SAY(cudnnGetVersion() / 10000), told(cudnnGetProperty(0, v), 1, v), SAY(cudnnGetProperty(3, v));
  PROBE("stream"), SAY(cudnnGetStream(handle, &got)), SAY(got == 0), cudaStreamCreate(&stream);
  SAY(cudnnSetStream(handle, stream)), SAY(cudnnGetStream(handle, &got)), SAY(got == stream);
  PROBE("null handle"), SAY(cudnnSetStream(0, 0)), SAY(cudnnGetStream(0, &got));
  for (int family = 0; family < 6; family++)
    for (int code = family * 1000; code < family * 1000 + 16; code++)
      if (code == 15 || strcmp(cudnnGetErrorString(code), cudnnGetErrorString(15)))
        PROBE("status %d", code), printf(" %s", cudnnGetErrorString(code));
}

static void tensors(void) {
  P t;
  cudnnCreateTensorDescriptor(&t);
  PROBE("fresh tensor"), tell_tensor(0, t);
  for (int format = 0; format < 4; format++)
    PROBE("tensor format %d", format), tell_tensor(cudnnSetTensor4dDescriptor(t, format, FLOAT, 2, 3, 4, 5), t);
  for (int i = 0; i < 9; i++) {
    int type = INTS(DOUBLE, HALF, INT8, INT32, 6, BFLOAT, 10, 99, -1)[i];
    PROBE("tensor type %d", type), tell_tensor(cudnnSetTensor4dDescriptor(t, NCHW, type, 2, 3, 4, 5), t);
  }
  PROBE("tensor sizes"), SAY(cudnnSetTensor4dDescriptor(t, NCHW, FLOAT, 0, 3, 4, 5));
  SAY(cudnnSetTensor4dDescriptor(t, NCHW, FLOAT, 2, -3, 4, 5)), SAY(cudnnSetTensor4dDescriptor(t, NHWC, FLOAT, 2, 3, 4, 0));
  PROBE("huge tensor"), SAY(cudnnSetTensor4dDescriptor(t, NCHW, FLOAT, 2047, 1024, 32, 32));
  SAY(cudnnSetTensor4dDescriptor(t, NCHW, FLOAT, 4096, 1024, 32, 32)), SAY(cudnnSetTensor4dDescriptor(t, NCHW, FLOAT, 65536, 65536, 65536, 2));
  PROBE("strides"), tell_tensor(cudnnSetTensor4dDescriptorEx(t, FLOAT, 2, 3, 4, 5, 200, 50, 10, 2), t);
  told(cudnnGetTensor4dDescriptor(t, v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7, v + 8), 9, v);
  PROBE("odd strides"), SAY(cudnnSetTensor4dDescriptorEx(t, FLOAT, 2, 3, 4, 5, 60, 20, 5, 0));
  SAY(cudnnSetTensor4dDescriptorEx(t, FLOAT, 2, 3, 4, 5, 60, 20, 5, -1)), SAY(cudnnSetTensor4dDescriptorEx(t, FLOAT, 2, 3, 4, 5, 1, 1, 1, 1));
  SAY(cudnnSetTensorNdDescriptor(t, FLOAT, 4, INTS(2, 3, 4, 5), INTS(60, 20, 5, 0)));
  SAY(cudnnSetTensorNdDescriptor(t, FLOAT, 4, INTS(2, 3, 4, 5), INTS(60, 20, 5, -1)));
  SAY(cudnnSetTensorNdDescriptor(t, FLOAT, 4, INTS(2, 0, 4, 5), INTS(60, 20, 5, 1)));
  Ints dims = INTS(2, 3, 4, 5, 2, 1, 2, 1, 1), strides = INTS(480, 160, 40, 8, 4, 2, 1, 1, 1);
  for (int rank = -1; rank < 10; rank++) {
    PROBE("tensor rank %d", rank), tell_tensor(cudnnSetTensorNdDescriptor(t, HALF, rank, dims, strides), t);
    if (rank > 3 && rank < 9) PROBE("as 4d %d", rank), told(cudnnGetTensor4dDescriptor(t, v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7, v + 8), 9, v);
    if (rank > 2) PROBE("packed rank %d", rank), tell_tensor(cudnnSetTensorNdDescriptorEx(t, NHWC, HALF, rank, dims), t);
  }
  memset(v, 0, sizeof v);
  PROBE("fewer asked for"), told(cudnnGetTensorNdDescriptor(t, 2, v, v + 1, v + 2, v + 5), 8, v);
  PROBE("null tensor"), SAY(cudnnSetTensor4dDescriptor(0, NCHW, FLOAT, 1, 1, 1, 1)), SAY(cudnnGetTensorSizeInBytes(0, &size));
  SAY(cudnnDestroyTensorDescriptor(0)), SAY(cudnnDestroyTensorDescriptor(t));
}

static void filters(void) {
  P f;
  cudnnCreateFilterDescriptor(&f);
  PROBE("filter"), SAY(cudnnSetFilter4dDescriptor(f, HALF, NHWC, 6, 3, 2, 5)), SAY(cudnnGetFilterSizeInBytes(f, &size)), SAY(size);
  told(cudnnGetFilter4dDescriptor(f, v, v + 1, v + 2, v + 3, v + 4, v + 5), 6, v);
  PROBE("bad filter"), SAY(cudnnSetFilter4dDescriptor(f, FLOAT, NCHW, 0, 3, 2, 5)), SAY(cudnnSetFilter4dDescriptor(f, FLOAT, NCHW, 1, 3, -2, 5));
  SAY(cudnnSetFilter4dDescriptor(f, 99, NCHW, 1, 3, 2, 5)), SAY(cudnnSetFilter4dDescriptor(f, FLOAT, 7, 1, 3, 2, 5));
  SAY(cudnnSetFilter4dDescriptor(0, FLOAT, NCHW, 1, 3, 2, 5));
  for (int rank = 0; rank < 10; rank++) {
    int status = cudnnSetFilterNdDescriptor(f, FLOAT, NCHW, rank, INTS(2, 3, 4, 5, 2, 1, 2, 1, 1));
    PROBE("filter rank %d", rank), told(status ?: cudnnGetFilterNdDescriptor(f, 8, v, v + 1, v + 2, v + 3), 3 + rank, v);
  }
  PROBE("filter ends"), SAY(cudnnDestroyFilterDescriptor(f)), SAY(cudnnDestroyFilterDescriptor(0));
}

static void convolutions(void) {
  P c, f;
  cudnnCreateConvolutionDescriptor(&c), cudnnCreateFilterDescriptor(&f);
  PROBE("fresh convolution"), told(cudnnGetConvolutionGroupCount(c, v), 1, v), told(cudnnGetConvolutionMathType(c, v), 1, v);
  PROBE("groups"), SAY(cudnnSetConvolutionGroupCount(c, 0)), SAY(cudnnSetConvolutionGroupCount(c, -1)), SAY(cudnnSetConvolutionGroupCount(c, 2));
  PROBE("math"), SAY(cudnnSetConvolutionMathType(c, 4)), SAY(cudnnSetConvolutionMathType(c, 3)), SAY(cudnnSetConvolutionMathType(c, 1));
  for (int i = 0; i < 8; i++) {
    int a[] = {1, 2, 2, 1, 1, 2, 1, FLOAT};
    a[i] = INTS(-1, -1, 0, -1, 0, -1, 2, 99)[i];
    PROBE("bad convolution %d", i), SAY(cudnnSetConvolution2dDescriptor(c, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]));
    PROBE("bad convolution nd %d", i), SAY(cudnnSetConvolutionNdDescriptor(c, 2, a, a + 2, a + 4, a[6], a[7]));
  }
  Ints ones = INTS(1, 1, 1, 1, 1, 1, 1, 1, 1);
  PROBE("convolution ranks");
  for (int rank = -1; rank < 9; rank++) SAY(cudnnSetConvolutionNdDescriptor(c, rank, ones, ones, ones, 1, FLOAT));
  PROBE("convolution"), SAY(cudnnSetConvolution2dDescriptor(c, 1, 2, 2, 1, 1, 2, 0, DOUBLE));
  told(cudnnGetConvolution2dDescriptor(c, v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7), 8, v);
  told(cudnnGetConvolutionNdDescriptor(c, 2, v, v + 1, v + 3, v + 5, v + 7, v + 8), 9, v);
  told(cudnnGetConvolutionGroupCount(c, v), 1, v), told(cudnnGetConvolutionMathType(c, v), 1, v);
  Tensor x = tensor(FLOAT, NCHW, 2, 4, 7, 6);
  for (int i = 0; i < 6; i++) {
    cudnnSetConvolutionGroupCount(c, INTS(1, 2, 1, 2, 2, 1)[i]);
    cudnnSetFilter4dDescriptor(f, FLOAT, NCHW, INTS(6, 6, 6, 6, 5, 6)[i], INTS(4, 2, 3, 4, 2, 4)[i], i == 5 ? 14 : 3, 3);
    PROBE("output %d", i), told(cudnnGetConvolution2dForwardOutputDim(c, x.desc, f, v, v + 1, v + 2, v + 3), 4, v);
    told(cudnnGetConvolutionNdForwardOutputDim(c, x.desc, f, 4, v), 4, v);
  }
  PROBE("output rank"), SAY(cudnnGetConvolutionNdForwardOutputDim(c, x.desc, f, 5, v)), SAY(cudnnGetConvolutionNdForwardOutputDim(c, 0, f, 4, v));
  PROBE("convolution ends"), SAY(cudnnDestroyConvolutionDescriptor(c)), SAY(cudnnDestroyConvolutionDescriptor(0));
}

static void poolings(void) {
  P p;
  cudnnCreatePoolingDescriptor(&p);
  for (int i = 0; i < 9; i++) {
    int a[] = {0, 0, 3, 2, 1, 0, 2, 1};
    a[i < 8 ? i : 4] = INTS(4, 2, 0, -1, -1, -1, 0, -1, 3)[i];
    PROBE("bad pooling %d", i), SAY(cudnnSetPooling2dDescriptor(p, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]));
    SAY(cudnnSetPoolingNdDescriptor(p, a[0], a[1], 2, a + 2, a + 4, a + 6));
  }
  Ints twos = INTS(2, 2, 2, 2, 2, 2, 2, 2, 2), ones = INTS(1, 1, 1, 1, 1, 1, 1, 1, 1);
  PROBE("pooling ranks");
  for (int rank = -1; rank < 9; rank++) SAY(cudnnSetPoolingNdDescriptor(p, 0, 0, rank, twos, ones, ones));
  PROBE("pooling"), SAY(cudnnSetPooling2dDescriptor(p, 2, 1, 3, 2, 1, 0, 2, 1));
  told(cudnnGetPooling2dDescriptor(p, v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7), 8, v);
  told(cudnnGetPoolingNdDescriptor(p, 2, v, v + 1, v + 2, v + 3, v + 5, v + 7), 9, v);
  Tensor x = tensor(FLOAT, NCHW, 2, 4, 8, 6), thin = tensor(FLOAT, NCHW, 2, 4, 8, 1);
  PROBE("pooled"), told(cudnnGetPooling2dForwardOutputDim(p, x.desc, v, v + 1, v + 2, v + 3), 4, v);
  told(cudnnGetPoolingNdForwardOutputDim(p, x.desc, 4, v), 4, v), SAY(cudnnGetPoolingNdForwardOutputDim(p, x.desc, 5, v));
  PROBE("pooled to nothing"), told(cudnnGetPooling2dForwardOutputDim(p, thin.desc, v, v + 1, v + 2, v + 3), 4, v);
}

static void others(void) {
  P d;
  double r[3];
  cudnnCreateActivationDescriptor(&d);
  PROBE("activation"), SAY(cudnnSetActivationDescriptor(d, 7, 0, 0)), SAY(cudnnSetActivationDescriptor(d, 1, 2, 0));
  SAY(cudnnSetActivationDescriptor(d, 3, 1, 6)), told(cudnnGetActivationDescriptor(d, v, v + 1, r), 2, v), SAY(r[0]);
  PROBE("swish"), SAY(cudnnGetActivationDescriptorSwishBeta(d, r)), SAY(r[0]);
  SAY(cudnnSetActivationDescriptorSwishBeta(d, 2)), SAY(cudnnGetActivationDescriptorSwishBeta(d, r)), SAY(r[0]);
  cudnnCreateLRNDescriptor(&d);
  PROBE("fresh lrn"), told(cudnnGetLRNDescriptor(d, v, r, r + 1, r + 2), 1, v), printf(" %f %f %f", r[0], r[1], r[2]);
  PROBE("lrn"), SAY(cudnnSetLRNDescriptor(d, 0, 1, 1, 1)), SAY(cudnnSetLRNDescriptor(d, 17, 1, 1, 1));
  SAY(cudnnSetLRNDescriptor(d, 5, 1, 0.001, 1)), SAY(cudnnSetLRNDescriptor(d, 5, 1, 1, 1e-6)), SAY(cudnnSetLRNDescriptor(d, 16, -1, 1, 1));
  cudnnCreateOpTensorDescriptor(&d);
  PROBE("operation"), SAY(cudnnSetOpTensorDescriptor(d, 6, FLOAT, 0)), SAY(cudnnSetOpTensorDescriptor(d, 0, HALF, 0));
  SAY(cudnnSetOpTensorDescriptor(d, 0, FLOAT, 2)), SAY(cudnnSetOpTensorDescriptor(d, 3, DOUBLE, 1));
  told(cudnnGetOpTensorDescriptor(d, v, v + 1, v + 2), 3, v);
  cudnnCreateReduceTensorDescriptor(&d);
  PROBE("reduction"), SAY(cudnnSetReduceTensorDescriptor(d, 9, FLOAT, 0, 0, 0)), SAY(cudnnSetReduceTensorDescriptor(d, 3, DOUBLE, 1, 1, 0));
  told(cudnnGetReduceTensorDescriptor(d, v, v + 1, v + 2, v + 3, v + 4), 5, v);
  cudnnCreateTensorDescriptor(&d);
  for (int mode = 0; mode < 4; mode++)
    for (int i = 0; i < 4; i++) {
      Tensor x = tensor_nd(TYPES[i], i % 2, INTS(4, 5, 4, 3)[i], INTS(2, 3, 4, 5, 2));
      PROBE("derived %d %d", mode, i), tell_tensor(cudnnDeriveBNTensorDescriptor(d, x.desc, mode), d);
    }
}

int main(void) {
  start(), handles(), tensors(), filters(), convolutions(), poolings(), others();
  return finish();
}
