// What the cuDNN probes call, and tensors filled with eighths, whose sums and products are exact.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *P;
typedef const void *C;
typedef const int *Ints;
typedef struct { int algo, status; float time; size_t memory; int determinism, math, reserved[3]; } Perf;

int cudaMalloc(P *, size_t), cudaMemcpy(P, C, size_t, int), cudaDeviceSynchronize(void), cudaStreamCreate(P *);
int cudnnCreate(P *), cudnnDestroy(P), cudnnSetStream(P, P), cudnnGetStream(P, P *), cudnnGetProperty(int, int *);
size_t cudnnGetVersion(void);
const char *cudnnGetErrorString(int);

int cudnnCreateTensorDescriptor(P *), cudnnDestroyTensorDescriptor(P), cudnnGetTensorSizeInBytes(P, size_t *);
int cudnnSetTensor4dDescriptor(P, int, int, int, int, int, int);
int cudnnSetTensor4dDescriptorEx(P, int, int, int, int, int, int, int, int, int);
int cudnnGetTensor4dDescriptor(P, int *, int *, int *, int *, int *, int *, int *, int *, int *);
int cudnnSetTensorNdDescriptor(P, int, int, Ints, Ints), cudnnSetTensorNdDescriptorEx(P, int, int, int, Ints);
int cudnnGetTensorNdDescriptor(P, int, int *, int *, int *, int *);
int cudnnCreateFilterDescriptor(P *), cudnnDestroyFilterDescriptor(P), cudnnGetFilterSizeInBytes(P, size_t *);
int cudnnSetFilter4dDescriptor(P, int, int, int, int, int, int), cudnnSetFilterNdDescriptor(P, int, int, int, Ints);
int cudnnGetFilter4dDescriptor(P, int *, int *, int *, int *, int *, int *);
int cudnnGetFilterNdDescriptor(P, int, int *, int *, int *, int *);

int cudnnAddTensor(P, C, P, C, C, P, P), cudnnTransformTensor(P, C, P, C, C, P, P);
int cudnnSetTensor(P, P, P, C), cudnnScaleTensor(P, P, P, C);
int cudnnCreateOpTensorDescriptor(P *), cudnnSetOpTensorDescriptor(P, int, int, int);
int cudnnGetOpTensorDescriptor(P, int *, int *, int *), cudnnOpTensor(P, P, C, P, C, C, P, C, C, P, P);
int cudnnCreateReduceTensorDescriptor(P *), cudnnSetReduceTensorDescriptor(P, int, int, int, int, int);
int cudnnGetReduceTensorDescriptor(P, int *, int *, int *, int *, int *);
int cudnnGetReductionIndicesSize(P, P, P, P, size_t *), cudnnGetReductionWorkspaceSize(P, P, P, P, size_t *);
int cudnnReduceTensor(P, P, P, size_t, P, size_t, C, P, C, C, P, P);

int cudnnCreateConvolutionDescriptor(P *), cudnnDestroyConvolutionDescriptor(P);
int cudnnSetConvolution2dDescriptor(P, int, int, int, int, int, int, int, int);
int cudnnGetConvolution2dDescriptor(P, int *, int *, int *, int *, int *, int *, int *, int *);
int cudnnSetConvolutionNdDescriptor(P, int, Ints, Ints, Ints, int, int);
int cudnnGetConvolutionNdDescriptor(P, int, int *, int *, int *, int *, int *, int *);
int cudnnSetConvolutionGroupCount(P, int), cudnnGetConvolutionGroupCount(P, int *);
int cudnnSetConvolutionMathType(P, int), cudnnGetConvolutionMathType(P, int *);
int cudnnGetConvolution2dForwardOutputDim(P, P, P, int *, int *, int *, int *);
int cudnnGetConvolutionNdForwardOutputDim(P, P, P, int, int *);
#define DIRECTION(name)                                                   \
  int cudnnGetConvolution##name##AlgorithmMaxCount(P, int *);             \
  int cudnnGetConvolution##name##Algorithm_v7(P, P, P, P, P, int, int *, Perf *); \
  int cudnnFindConvolution##name##Algorithm(P, P, P, P, P, int, int *, Perf *);   \
  int cudnnFindConvolution##name##AlgorithmEx(P, P, P, P, P, P, P, P, int, int *, Perf *, P, size_t); \
  int cudnnGetConvolution##name##WorkspaceSize(P, P, P, P, P, int, size_t *);     \
  int cudnnConvolution##name(P, C, P, C, P, C, P, int, P, size_t, C, P, P);
DIRECTION(Forward) DIRECTION(BackwardData) DIRECTION(BackwardFilter)
int cudnnConvolutionBackwardBias(P, C, P, C, C, P, P);
int cudnnConvolutionBiasActivationForward(P, C, P, C, P, C, P, int, P, size_t, C, P, C, P, C, P, P, P);

int cudnnCreateActivationDescriptor(P *), cudnnSetActivationDescriptor(P, int, int, double);
int cudnnGetActivationDescriptor(P, int *, int *, double *);
int cudnnSetActivationDescriptorSwishBeta(P, double), cudnnGetActivationDescriptorSwishBeta(P, double *);
int cudnnActivationForward(P, P, C, P, C, C, P, P), cudnnActivationBackward(P, P, C, P, C, P, C, P, C, C, P, P);
int cudnnSoftmaxForward(P, int, int, C, P, C, C, P, P), cudnnSoftmaxBackward(P, int, int, C, P, C, P, C, C, P, P);
int cudnnCreatePoolingDescriptor(P *), cudnnSetPooling2dDescriptor(P, int, int, int, int, int, int, int, int);
int cudnnGetPooling2dDescriptor(P, int *, int *, int *, int *, int *, int *, int *, int *);
int cudnnSetPoolingNdDescriptor(P, int, int, int, Ints, Ints, Ints);
int cudnnGetPoolingNdDescriptor(P, int, int *, int *, int *, int *, int *, int *);
int cudnnGetPooling2dForwardOutputDim(P, P, int *, int *, int *, int *), cudnnGetPoolingNdForwardOutputDim(P, P, int, int *);
int cudnnPoolingForward(P, P, C, P, C, C, P, P), cudnnPoolingBackward(P, P, C, P, C, P, C, P, C, C, P, P);
int cudnnCreateLRNDescriptor(P *), cudnnSetLRNDescriptor(P, unsigned, double, double, double);
int cudnnGetLRNDescriptor(P, int *, double *, double *, double *);
int cudnnLRNCrossChannelForward(P, P, int, C, P, C, C, P, P);
int cudnnLRNCrossChannelBackward(P, P, int, C, P, C, P, C, P, C, C, P, P);

int cudnnDeriveBNTensorDescriptor(P, P, int);
int cudnnBatchNormalizationForwardInference(P, int, C, C, P, C, P, P, P, C, C, C, C, double);
int cudnnBatchNormalizationForwardTraining(P, int, C, C, P, C, P, P, P, C, C, double, P, P, double, P, P);
int cudnnBatchNormalizationBackward(P, int, C, C, C, C, P, C, P, C, P, P, P, C, P, P, double, C, C);
int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(P, int, int, P, P, P, P, P, size_t *);
int cudnnGetBatchNormalizationBackwardExWorkspaceSize(P, int, int, P, P, P, P, P, P, P, size_t *);
int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(P, int, int, P, P, size_t *);
int cudnnBatchNormalizationForwardTrainingEx(P, int, int, C, C, P, C, P, C, P, P, P, C, C, double, P, P, double, P, P, P, P, size_t, P, size_t);
int cudnnBatchNormalizationBackwardEx(P, int, int, C, C, C, C, P, C, P, C, P, C, P, P, P, P, P, C, C, P, P, double, C, C, P, P, size_t, P, size_t);

int cudnnCreateDropoutDescriptor(P *), cudnnDropoutGetStatesSize(P, size_t *), cudnnDropoutGetReserveSpaceSize(P, size_t *);
int cudnnSetDropoutDescriptor(P, P, float, P, size_t, unsigned long long);
int cudnnRestoreDropoutDescriptor(P, P, float, P, size_t, unsigned long long);
int cudnnGetDropoutDescriptor(P, P, float *, P *, unsigned long long *);
int cudnnDropoutForward(P, P, P, C, P, P, P, size_t), cudnnDropoutBackward(P, P, P, C, P, P, P, size_t);

enum { FLOAT, DOUBLE, HALF, INT8, INT32, BFLOAT = 9 };
enum { NCHW, NHWC };
enum { UPLOAD = 1, DOWNLOAD };
#define ROOM ((size_t)64 << 20)

#define SAY(value) printf(" %lld", (long long)(value))
#define PROBE(...) snprintf(label, sizeof label, __VA_ARGS__), begin_line()
#define INTS(...) (const int[]){__VA_ARGS__}
// A tensor as the two arguments that calls take.
#define BOTH(t) (t).desc, (t).data

typedef struct { P desc, data; int type, count; } Tensor;

static P handle, room;
static unsigned seed;
static char label[80];
static const int TYPES[] = {FLOAT, DOUBLE, HALF, BFLOAT};
static const char *NAMES[] = {"float", "double", "half", [BFLOAT] = "bfloat"};

// A label is one word. A ~ asks for the looser comparison that 16-bit floats need.
static void begin_line(void) {
  for (char *space; (space = strchr(label, ' '));) *space = '_';
  printf("\n%s%s:", strstr(label, "half") || strstr(label, "bfloat") ? "~" : "", label);
}

static void start(void) {
  printf("start: %d", cudnnCreate(&handle) ?: cudaMalloc(&room, ROOM));
}

static int finish(void) {
  printf("\nfinish: %d\n", cudaDeviceSynchronize() ?: cudnnDestroy(handle));
  return 0;
}

static int width(int type) { return type == DOUBLE ? 8 : type == FLOAT ? 4 : 2; }

// An alpha or a beta, which is a double only for tensors of doubles.
static C factor(int type, double value) {
  static union { float f; double d; } ring[8];
  static int next;
  next = (next + 1) % 8;
  if (type == DOUBLE) ring[next].d = value; else ring[next].f = value;
  return &ring[next];
}
#define F(value) factor(type, value)

static void put(Tensor t, int index, double value) {
  union { double d; float f; _Float16 h; short s[2]; } v;
  if (t.type == DOUBLE) v.d = value; else if (t.type == HALF) v.h = value; else v.f = value;
  if (t.type == BFLOAT) v.s[0] = v.s[1];
  cudaMemcpy((char *)t.data + index * width(t.type), &v, width(t.type), UPLOAD);
}

static double *values(Tensor t) {
  static double all[4096], raw[4096];
  cudaMemcpy(raw, t.data, t.count * width(t.type), DOWNLOAD);
  for (int i = 0; i < t.count; i++) {
    union { float f; short s[2]; } wide = {.s = {0, ((short *)raw)[i]}};
    all[i] = t.type == DOUBLE ? raw[i] : t.type == FLOAT ? ((float *)raw)[i]
           : t.type == HALF ? (double)((_Float16 *)raw)[i] : wide.f;
  }
  return all;
}

// Fills it with eighths from `least` to `least + 2`.
static Tensor filled(Tensor t, double least) {
  static double raw[4096];
  for (int i = 0; i < t.count; i++) {
    seed = seed * 1664525 + 1013904223;
    union { float f; short s[2]; } v = {least + (seed >> 16) % 17 / 8.0};
    if (t.type == DOUBLE) raw[i] = v.f;
    else if (t.type == FLOAT) ((float *)raw)[i] = v.f;
    else if (t.type == HALF) ((_Float16 *)raw)[i] = v.f;
    else ((short *)raw)[i] = v.s[1];
  }
  cudaMemcpy(t.data, raw, t.count * width(t.type), UPLOAD);
  return t;
}

static Tensor backed(P desc, int type, int count) {
  Tensor t = {desc, 0, type, count};
  cudaMalloc(&t.data, count * 8);
  return filled(t, -1);
}

static int product(int rank, Ints dims) { return rank ? dims[0] * product(rank - 1, dims + 1) : 1; }

static Tensor tensor_nd(int type, int format, int rank, Ints dims) {
  P desc;
  cudnnCreateTensorDescriptor(&desc), cudnnSetTensorNdDescriptorEx(desc, format, type, rank, dims);
  return backed(desc, type, product(rank, dims));
}

static Tensor tensor(int type, int format, int n, int c, int h, int w) {
  return tensor_nd(type, format, 4, INTS(n, c, h, w));
}

static Tensor strided(int type, int rank, Ints dims, Ints strides) {
  P desc;
  int count = 1;
  for (int i = 0; i < rank; i++) count += (dims[i] - 1) * strides[i];
  cudnnCreateTensorDescriptor(&desc), cudnnSetTensorNdDescriptor(desc, type, rank, dims, strides);
  return backed(desc, type, count);
}

// Prints up to eight values, or else eight weighted sums.
static void show(Tensor t) {
  double *all = values(t), sums[8] = {0};
  for (int i = 0; i < t.count; i++) sums[i % 8] += all[i] * (1 - i / 8 % 5 * 0.375);
  for (int i = 0; i < 8 && i < t.count; i++) printf(isnan(sums[i]) ? " nan" : " %.5f", sums[i]);
}

// Prints a status, and the tensor if the call succeeded.
static void gave(int status, Tensor t) {
  SAY(status);
  if (!status) show(t);
}

// Prints a status, and the numbers if the call succeeded.
static void told(int status, int count, Ints numbers) {
  SAY(status);
  for (int i = 0; i < count && !status; i++) SAY(numbers[i]);
}
