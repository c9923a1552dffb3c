// cuRAND's host API. curand.expected is what NVIDIA's library printed.
#include "operands.h"

int curandCreateGenerator(Handle *, int), curandCreateGeneratorHost(Handle *, int);
int curandDestroyGenerator(Handle), curandGetVersion(int *), curandGetProperty(int, int *);
int curandSetStream(Handle, Handle), curandGenerateSeeds(Handle);
int curandSetPseudoRandomGeneratorSeed(Handle, i64), curandSetGeneratorOffset(Handle, i64);
int curandSetGeneratorOrdering(Handle, int), curandSetQuasiRandomGeneratorDimensions(Handle, int);
int curandGenerate(Handle, void *, size_t), curandGenerateLongLong(Handle, void *, size_t);
int curandGenerateUniform(Handle, void *, size_t),
    curandGenerateUniformDouble(Handle, void *, size_t);
int curandGenerateNormal(Handle, void *, size_t, float, float);
int curandGenerateLogNormal(Handle, void *, size_t, float, float);
int curandGenerateNormalDouble(Handle, void *, size_t, double, double);
int curandGenerateLogNormalDouble(Handle, void *, size_t, double, double);

enum { XORWOW = 101, PHILOX = 161, MOST = 600000 };
enum { BITS, UNIFORM, UNIFORM64, NORMAL, NORMAL64, LOG_NORMAL, LOG_NORMAL64 };

static Handle generator;
static int on_host;
static void *device;
static double host[MOST];

static void start(int type, i64 seed) {
  if (generator) curandDestroyGenerator(generator);
  (on_host ? curandCreateGeneratorHost : curandCreateGenerator)(&generator, type);
  if (seed) curandSetPseudoRandomGeneratorSeed(generator, seed);
}

static int generate(int what, void *to, size_t count) {
  switch (what) {
    case BITS: return curandGenerate(generator, to, count);
    case UNIFORM: return curandGenerateUniform(generator, to, count);
    case UNIFORM64: return curandGenerateUniformDouble(generator, to, count);
    case NORMAL: return curandGenerateNormal(generator, to, count, 1, 2);
    case NORMAL64: return curandGenerateNormalDouble(generator, to, count, 1, 2);
    case LOG_NORMAL: return curandGenerateLogNormal(generator, to, count, .25, .5);
    default: return curandGenerateLogNormalDouble(generator, to, count, .25, .5);
  }
}

// Bits and uniform numbers are hashed, so every bit of every one counts.
static void draw(int what, int count) {
  int type = what && what % 2 == 0 ? R64 : R32, bytes = count * part_size(type);
  int status = generate(what, on_host ? host : device, count);
  SAY(status);
  if (status || !count) return;
  if (!on_host) cudaMemcpy(host, device, bytes, 2);
  unsigned hash = 0;
  for (int at = 0; at < bytes / 4; at++) hash = hash * 1000003 + ((unsigned *)host)[at];
  if (what < NORMAL) SAY(hash);
  if (what == BITS)
    SAY(*(unsigned *)host);
  else
    EACH(at, 0, count / 2, count - 1) number(get(type, host, at));
}

static void sequences(int type) {
  for (int what = BITS; what <= LOG_NORMAL64; what++) {
    line("%d %d distribution %d", on_host, type, what);
    start(type, 1234), draw(what, 6), draw(what, 3), draw(what, 0), draw(what, 2);
  }
  line("%d %d seeds", on_host, type);
  EACH(seed, 0, 1, 1LL << 32, -1) start(type, seed), draw(BITS, 20);
  line("%d %d mixed", on_host, type);
  start(type, 7);
  EACH(what, BITS, UNIFORM64, NORMAL, NORMAL64, UNIFORM, BITS) draw(what, what < NORMAL ? 5 : 6);
  line("%d %d seeded again", on_host, type);
  start(type, 7), draw(BITS, 9);
  EACH(seed, 7, 8, 7)
    SAY(curandSetPseudoRandomGeneratorSeed(generator, seed)), draw(BITS, 9), draw(NORMAL, 6);
  line("%d %d started again", on_host, type);
  EACH(offset, 0, 0, 9, 18) SAY(curandSetGeneratorOffset(generator, offset)), draw(BITS, 9);
  line("%d %d seeds made early", on_host, type);
  start(type, 7), SAY(curandGenerateSeeds(generator)), draw(UNIFORM64, 9);
  SAY(curandGenerateSeeds(generator)), draw(BITS, 9);
  line("%d %d reordered", on_host, type);
  start(type, 7), draw(UNIFORM64, 9);
  EACH(order, 101, 103, 101)
    SAY(curandSetGeneratorOrdering(generator, order)), draw(UNIFORM64, 9), draw(BITS, 3);
}

static void long_sequences(int type) {
  line("%d %d long", on_host, type);
  start(type, 99), draw(UNIFORM, 3);
  for (int what = BITS; what <= NORMAL64; what++) draw(what, type == PHILOX ? 300002 : 10002);
  draw(BITS, MOST);
  EACH(offset, 3, 4099, 262149, 123456789012345) {
    line("%d %d offset %lld", on_host, type, offset);
    for (int what = BITS; what <= NORMAL64; what++)
      start(type, 5), SAY(curandSetGeneratorOffset(generator, offset)), draw(what, 6);
    draw(BITS, 300000);
  }
  EACH(order, 100, 103) {
    line("%d %d order %lld", on_host, type, order);
    start(type, 5), SAY(curandSetGeneratorOrdering(generator, order)), draw(UNIFORM, 300000);
  }
}

static void on_the_gpu(void) {
  on_host = 0;
  EACH(type, 100, PHILOX) sequences(type);
  EACH(type, XORWOW, PHILOX) long_sequences(type);
}

static void on_the_host(void) {
  on_host = 1;
  EACH(type, XORWOW, PHILOX) sequences(type), long_sequences(type);
}

static void calls(void) {
  int value = 0;
  Handle other, stream = new_stream();
  line("version"), SAY(curandGetVersion(&value)), SAY(value);
  EACH(property, 0, 1, 2, 3) SAY(curandGetProperty(property, &value)), SAY(value);
  line("unknown types");
  EACH(type, 1, 102, 999)
    SAY(curandCreateGenerator(&other, type)), SAY(curandCreateGeneratorHost(&other, type));
  for (on_host = 0; on_host < 2; on_host++)
    EACH(type, XORWOW, PHILOX) {
      line("%d %lld settings", on_host, type), start(type, 0);
      EACH(order, 100, 101, 103, 201, 7)
        SAY(curandSetGeneratorOrdering(generator, order));
      SAY(curandSetQuasiRandomGeneratorDimensions(generator, 2));
      SAY(curandGenerateLongLong(generator, on_host ? host : device, 2));
      SAY(curandSetStream(generator, stream));
    }
  on_host = 0;
  EACH(type, XORWOW, PHILOX) {
    line("%lld in a graph", type), start(type, 3);
    SAY(curandSetStream(generator, stream)), draw(BITS, 8);
    cudaStreamBeginCapture(stream, 0), SAY(generate(UNIFORM, device, 8));
    end_capture_and_launch(stream, 2), show(R32, 8, device), draw(BITS, 8);
  }
  line("destroyed"), SAY(curandDestroyGenerator(generator));
  line("no generator"), generator = 0;
  for (int what = BITS; what <= LOG_NORMAL64; what++) SAY(generate(what, device, 2));
  SAY(curandSetStream(0, 0)), SAY(curandGenerateSeeds(0)), SAY(curandDestroyGenerator(0));
  SAY(curandSetPseudoRandomGeneratorSeed(0, 1)), SAY(curandSetGeneratorOffset(0, 1));
  SAY(curandSetGeneratorOrdering(0, 101)), SAY(curandSetQuasiRandomGeneratorDimensions(0, 1));
  line("no place"), SAY(curandCreateGenerator(0, XORWOW));
}

static void no_output(void) {
  on_host = 0;
  line("no output"), start(XORWOW, 1), SAY(generate(UNIFORM, 0, 0)), SAY(generate(UNIFORM, 0, 4));
  SAY(cudaDeviceSynchronize()), SAY(generate(UNIFORM, device, 4));
}

int main(int argc, char **argv) {
  device = room(sizeof host);
  PART(on_the_gpu);
  PART(on_the_host);
  PART(calls);
  PART(no_output);
  puts("");
}
