// What the cuRAND, cuFFT, cuSPARSE and cuSOLVER probes share. Each line that they print is a label
// and its answers. A number with a point is compared within a tolerance, and any other exactly.
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef long long i64;
typedef void *Handle;

int cudaMalloc(void **, size_t), cudaMemcpy(void *, const void *, size_t, int);
int cudaStreamCreate(Handle *), cudaStreamSynchronize(Handle), cudaDeviceSynchronize(void);
int cudaStreamBeginCapture(Handle, int), cudaStreamEndCapture(Handle, Handle *);
int cudaGraphInstantiate(Handle *, Handle, i64), cudaGraphLaunch(Handle, Handle);

// cudaDataType, and two more for integers.
enum { R32 = 0, R64 = 1, R16 = 2, C32 = 4, C64 = 5, RB16 = 14, I32 = 10, I64 = 24 };

#define SAY(value) printf(" %lld", (i64)(value))
#define EACH(name, ...) \
  for (i64 name##s[] = {__VA_ARGS__}, name##i = 0, name; \
       name##i < sizeof name##s / 8 && (name = name##s[name##i], 1); name##i++)
#define NUMBERS(...) ((double[]){__VA_ARGS__})

// Prints the status of `call` with each of `good` in turn replaced by `bad`. It sees them as `v`.
#define SPOIL(bad, call, ...) \
  for (i64 good[] = {__VA_ARGS__}, v[sizeof good / 8], spoilt = 0; spoilt < sizeof good / 8; \
       spoilt++) { \
    memcpy(v, good, sizeof good), v[spoilt] = bad; \
    call; \
  }

static void line(const char *format, ...) {
  static int lines;
  char label[99];
  va_list arguments;
  va_start(arguments, format), vsnprintf(label, sizeof label, format, arguments), va_end(arguments);
  for (char *space; (space = strchr(label, ' '));) *space = '_';
  printf("%s%s:", lines++ ? "\n" : "", label), fflush(stdout);
}

static int parts(int type) { return type == C32 || type == C64 ? 2 : 1; }
static int part_of(int type) { return type == C32 ? R32 : type == C64 ? R64 : type; }
static int part_size(int type) {
  return type == R16 || type == RB16 ? 2 : part_of(type) == R64 || type == I64 ? 8 : 4;
}

static void put(int type, void *array, int at, double value) {
  union {
    float value;
    unsigned bits;
  } single = {value};
  switch (part_of(type)) {
    case R16: ((_Float16 *)array)[at] = value; break;
    case RB16: ((unsigned short *)array)[at] = single.bits >> 16; break;
    case R32: ((float *)array)[at] = value; break;
    case R64: ((double *)array)[at] = value; break;
    case I32: ((int *)array)[at] = value; break;
    default: ((i64 *)array)[at] = value;
  }
}

static double get(int type, const void *array, int at) {
  switch (part_of(type)) {
    case R16: return ((_Float16 *)array)[at];
    case RB16:
      return (union {
               unsigned bits;
               float value;
             }){((unsigned short *)array)[at] << 16}
          .value;
    case R32: return ((float *)array)[at];
    case R64: return ((double *)array)[at];
    case I32: return ((int *)array)[at];
    default: return ((i64 *)array)[at];
  }
}

static void *room(size_t bytes) {
  void *device = 0;
  cudaMalloc(&device, bytes + 16);
  return device;
}

// A complex element takes two of `values`.
static void *upload(int type, int count, const double *values) {
  size_t bytes = count * parts(type) * part_size(type);
  char host[bytes + 1], *device = room(bytes);
  for (int at = 0; at < count * parts(type); at++) put(type, host, at, values[at]);
  cudaMemcpy(device, host, bytes, 1);
  return device;
}

// The result lasts until the next call.
static double *download(int type, int count, const void *device) {
  static double host[8192], values[8192];
  int failure = cudaMemcpy(host, device, count * parts(type) * part_size(type), 2);
  if (failure) printf(" cuda-error-%d", failure);
  for (int at = 0; at < count * parts(type); at++) values[at] = get(type, host, at);
  return values;
}

// Quarters between -4 and 4, which every type holds exactly.
static double mixed(int at, int salt) {
  return (at * at * 7 + at * 11 + salt * 5 + at / 3) % 31 / 4. - 3.75;
}

static void *filled(int type, int count, int salt) {
  double values[2 * count + 1];
  for (int at = 0; at < 2 * count; at++) values[at] = mixed(at, salt);
  return upload(type, count, values);
}

static void number(double value) { isnan(value) ? printf(" nan") : printf(" %.6f", value); }

static void show(int type, int count, const void *device) {
  double *values = download(type, count, device);
  for (int at = 0; at < count * parts(type); at++)
    type == I32 || type == I64 ? printf(" %.0f", values[at]) : (number(values[at]), 0);
}

// Two weighted means stand for an array that is too long to print.
static void digest(int type, int count, const void *device) {
  double *values = download(type, count, device), sums[2] = {0};
  for (int at = 0; at < count * parts(type); at++)
    sums[0] += values[at] * sin(at + 1), sums[1] += values[at] * cos(at * at);
  number(sums[0] / sqrt(count)), number(sums[1] / sqrt(count));
}

static void end_capture_and_launch(Handle stream, int times) {
  Handle graph, runnable;
  SAY(cudaStreamEndCapture(stream, &graph));
  SAY(cudaGraphInstantiate(&runnable, graph, 0));
  while (times--) cudaGraphLaunch(runnable, stream);
  SAY(cudaStreamSynchronize(stream));
}

static Handle new_stream(void) {
  Handle stream;
  cudaStreamCreate(&stream);
  return stream;
}

// Runs the part that the command line names, or all of them.
#define PART(name) \
  if (argc < 2 || !strcmp(argv[1], #name)) name()
