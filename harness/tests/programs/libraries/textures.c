// What CUDA answers about arrays, textures and surfaces. It needs no toolkit to build.
// textures.expected is its output on an H200 with driver 580. Each probe runs in a process of its
// own, so a sticky error stays inside it, and prints one line.
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef unsigned long long Object;
typedef struct { int x, y, z, w, kind; } Channels;
typedef struct { size_t x, y, z; } Triple;
typedef struct { int type; void *at; Channels channels; size_t size[3], reserved[10]; int flags; } Resource;
typedef struct { int type; void *at; int format, channels; size_t size[3], reserved[11]; int flags; } DriverResource;
typedef struct {
  int modes[3], linear, to_float, srgb; float border[4]; int normalized, anisotropy, linear_levels;
  float bias, least, most; int exact, seamless;
} Sampler;
typedef struct { int modes[3], linear, flags, anisotropy, linear_levels; float bias, least, most, border[4]; int reserved[12]; } DriverSampler;
typedef struct { int format; Triple size; int levels[2], layers[2], reserved[16]; } View;
typedef struct { Triple size; int format, channels, flags; } Shape;
typedef struct { void *array; Triple at; void *memory; size_t pitch, width, rows; } Side;
typedef struct { Side from, to; Triple size; int kind; } Copy;
typedef struct { size_t x, y; int type; void *host, *device, *array; size_t pitch; } DriverSide;
typedef struct { DriverSide from, to; size_t width, rows; } DriverCopy;

Channels cudaCreateChannelDesc(int, int, int, int, int);
int cudaMalloc(void *, size_t), cudaMallocHost(void *, size_t), cudaFree(void *), cudaDeviceReset(void);
int cudaMemcpy(void *, void *, size_t, int), cudaDeviceSynchronize(void), cudaDeviceGetAttribute(int *, int, int);
int cudaMallocArray(void **, Channels *, size_t, size_t, int), cudaMalloc3DArray(void **, Channels *, Triple, int);
int cudaMallocMipmappedArray(void **, Channels *, Triple, int, int), cudaGetMipmappedArrayLevel(void **, void *, int);
int cudaFreeArray(void *), cudaFreeMipmappedArray(void *), cudaGetChannelDesc(Channels *, void *);
int cudaArrayGetInfo(Channels *, Triple *, int *, void *), cudaMemcpy3D(Copy *), cudaGetDeviceProperties(void *, int);
int cudaMemcpy2DToArray(void *, size_t, size_t, void *, size_t, size_t, size_t, int);
int cudaMemcpy2DFromArray(void *, size_t, void *, size_t, size_t, size_t, size_t, int);
int cudaMemcpy2DArrayToArray(void *, size_t, size_t, void *, size_t, size_t, size_t, size_t, int);
int cudaMemcpyToArray(void *, size_t, size_t, void *, size_t, int), cudaMemcpyFromArray(void *, void *, size_t, size_t, size_t, int);
int cudaMemcpyToArrayAsync(void *, size_t, size_t, void *, size_t, int, void *);
int cudaMemcpyArrayToArray(void *, size_t, size_t, void *, size_t, size_t, size_t, int);
int cudaCreateTextureObject(Object *, Resource *, Sampler *, View *), cudaDestroyTextureObject(Object);
int cudaCreateSurfaceObject(Object *, Resource *), cudaDestroySurfaceObject(Object);
int cudaGetTextureObjectResourceDesc(Resource *, Object), cudaGetTextureObjectTextureDesc(Sampler *, Object);
int cudaGetTextureObjectResourceViewDesc(View *, Object), cudaGetSurfaceObjectResourceDesc(Resource *, Object);
int cudaDeviceGetTexture1DLinearMaxWidth(size_t *, Channels *, int);
int cuArrayCreate_v2(void **, void *), cuArray3DCreate_v2(void **, Shape *), cuArrayDestroy(void *);
int cuArrayGetDescriptor_v2(void *, void *), cuArray3DGetDescriptor_v2(Shape *, void *), cuMemcpy2D_v2(DriverCopy *);
int cuMemcpyHtoA_v2(void *, size_t, void *, size_t), cuMemcpyAtoH_v2(void *, void *, size_t, size_t);
int cuMemcpyDtoA_v2(void *, size_t, void *, size_t), cuMemcpyAtoD_v2(void *, void *, size_t, size_t);
int cuMemcpyAtoA_v2(void *, size_t, void *, size_t, size_t), cuMipmappedArrayCreate(void **, Shape *, int);
int cuTexObjectCreate(Object *, DriverResource *, DriverSampler *, View *), cuTexObjectDestroy(Object);
int cuTexObjectGetTextureDesc(DriverSampler *, Object), cuTexObjectGetResourceDesc(DriverResource *, Object);
int cuModuleLoadData(void **, const void *), cuModuleGetFunction(void **, void *, const char *);
int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **);

enum { SIGNED, UNSIGNED, FLOAT };
enum { LAYERED = 1, SURFACE = 2, CUBEMAP = 4, GATHER = 8 };
enum { ARRAY, MIPMAP, LINEAR, PITCHED };
enum { UP = 1, DOWN, WITHIN, ANY };
enum { WRAP, CLAMP, MIRROR, BORDER };

static Channels F32 = {32, 0, 0, 0, FLOAT}, U8 = {8, 0, 0, 0, UNSIGNED}, S32 = {32, 0, 0, 0, SIGNED};
static float ramp[256], back[256];
static char *device;
static void *a, *b;
static Object t;

static void say(long long value) { printf(" %lld", value); }
static void show(float *values, int count) { for (int i = 0; i < count; i++) printf(" %g", values[i]); }
static void words(void *values, int count) { for (int i = 0; i < count; i++) say(((int *)values)[i]); }
static void make(size_t x, size_t y, size_t z, int flags) { say(cudaMalloc3DArray(&a, &F32, (Triple){x, y, z}, flags)); }
static void format(int x, int y, int z, int w, int kind) { say(cudaMallocArray(&a, &(Channels){x, y, z, w, kind}, 4, 4, 0)); }
static void texture(Resource resource, Sampler sampler) { say(cudaCreateTextureObject(&t, &resource, &sampler, 0)); }
static void fetched(void *array, int count) { say(cudaMemcpyFromArray(back, array, 0, 0, 4 * count, DOWN)); show(back, count); }
static void copy(Side from, Side to, Triple size, int kind) { say(cudaMemcpy3D(&(Copy){from, to, size, kind})); }

static void describe(void *array) {
  Channels channels = {0}; Triple size = {0}; int flags = -1;
  say(cudaArrayGetInfo(&channels, &size, &flags, array));
  words(&channels, 5), say(size.x), say(size.y), say(size.z), say(flags);
}

// An array of floats that count from 0.
static void *counting(size_t x, size_t y, size_t z, int flags) {
  void *array = 0;
  cudaMalloc3DArray(&array, &F32, (Triple){x, y, z}, flags);
  cudaMemcpy3D(&(Copy){{.memory = ramp, .pitch = 4 * x, .rows = y ?: 1}, {array}, {x, y ?: 1, z ?: 1}, UP});
  return array;
}

// Runs an instruction on `t` in one thread, and shows how that ended and its first result.
static void run(const char *instruction) {
  char ptx[999];
  void *module, *kernel, *result = device + 2048, *arguments[] = {&t, &result};
  sprintf(ptx, ".version 7.5\n.target sm_75\n.address_size 64\n.entry k(.param .u64 a, .param .u64 b) {"
    ".reg .b64 t, to; .reg .b32 x, y, z, w; ld.param.u64 t, [a]; ld.param.u64 to, [b]; mov.b32 x, 0f42280000;"
    "%s; st.b32 [to], x; }", instruction);
  int error = cuModuleLoadData(&module, ptx) ?: cuModuleGetFunction(&kernel, module, "k")
      ?: cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0) ?: cudaMemcpy(back, result, 4, DOWN);
  if (error) printf(" error %d", error); else printf(" [%g]", back[0]);
}
#define TEX(form, at) run("tex." form " {x, y, z, w}, [t, " at)

static void surface(void *array) { say(cudaCreateSurfaceObject(&t, &(Resource){ARRAY, array})); }

static void view(void *array, int type, View view, Sampler sampler) {
  say(cudaCreateTextureObject(&t, &(Resource){type, array}, &sampler, &view));
}

#define PROBE(name, ...)                                        \
  if (argc < 2 || !strcmp(argv[1], #name)) {                    \
    fflush(stdout);                                             \
    if (!fork()) {                                              \
      printf(#name ":");                                        \
      cudaMalloc(&device, 4096);                                \
      cudaMemcpy(device, ramp, sizeof ramp, UP);                \
      __VA_ARGS__;                                              \
      printf("\n"), fflush(stdout), _exit(0);                   \
    }                                                           \
    int status;                                                 \
    wait(&status);                                              \
    if (status) printf(#name ": crashed\n");                    \
  }

int main(int argc, char **argv) {
  for (int i = 0; i < 256; i++) ramp[i] = i;
  const Sampler plain = {{CLAMP, CLAMP, CLAMP}};
  const Side host = {.memory = ramp, .pitch = 16, .rows = 3}, home = {.memory = back, .pitch = 16, .rows = 3};

  PROBE(limits, int n; size_t width = 0; int properties[300];
    for (int i = 21; i <= 77; i++) if (i < 30 || (i > 41 && i != 44 && i != 50 && i != 75 && i != 76)) cudaDeviceGetAttribute(&n, i, 0), say(n);
    say(cudaDeviceGetTexture1DLinearMaxWidth(&width, &F32, 0)), say(width);
    say(cudaDeviceGetTexture1DLinearMaxWidth(&width, &(Channels){32, 32, 32, 32, FLOAT}, 0)), say(width);
    say(cudaDeviceGetTexture1DLinearMaxWidth(&width, &U8, 0)), say(width);
    cudaGetDeviceProperties(properties, 0), words(properties + 99, 39))
  PROBE(formats, Channels made = cudaCreateChannelDesc(1, 2, 3, 4, 5); words(&made, 5);
    format(8, 8, 0, 0, SIGNED), format(16, 16, 16, 16, FLOAT), format(8, 8, 8, 0, UNSIGNED), format(8, 16, 0, 0, UNSIGNED);
    format(8, 0, 0, 0, FLOAT), format(64, 0, 0, 0, FLOAT), format(0, 0, 0, 0, FLOAT), format(8, 0, 8, 0, SIGNED), format(32, 0, 0, 0, 3);
    format(32, 0, 0, 0, 99), format(8, 8, 0, 0, 6), describe(a), format(8, 0, 0, 0, 6), format(16, 0, 0, 0, 14), describe(a);
    say(cudaMallocArray(0, &F32, 4, 4, 0)), say(cudaMallocArray(&a, 0, 4, 4, 0)))
  PROBE(shapes, make(0, 0, 0, 0), say(!a), make(0, 4, 0, 0), make(4, 0, 4, 0), make(4, 0, 4, LAYERED), describe(a), make(4, 4, 0, LAYERED);
    make(4, 4, 6, CUBEMAP), describe(a), make(4, 5, 6, CUBEMAP), make(4, 4, 12, CUBEMAP), make(4, 4, 12, CUBEMAP | LAYERED), make(4, 4, 8, CUBEMAP | LAYERED);
    make(4, 4, 0, GATHER), make(4, 0, 0, GATHER), make(4, 4, 4, GATHER), make(4, 4, 4, GATHER | LAYERED), make(4, 4, 0, 0x1000), make(4, 0, 0, SURFACE), describe(a);
    say(cudaMallocArray(&a, &F32, 0, 0, 0)), say(cudaMallocArray(&a, &F32, 4, 4, LAYERED)), say(cudaMallocArray(&a, &F32, 4, 4, CUBEMAP)))
  PROBE(sizes, make(131072, 0, 0, 0), make(131073, 0, 0, 0), make(131072, 2, 0, 0), make(131073, 2, 0, 0), make(2, 65536, 0, 0), make(2, 65537, 0, 0);
    make(16384, 2, 2, 0), make(16385, 2, 2, 0), make(2, 2, 16384, 0), make(2, 2, 16385, 0), make(2, 2, 32769, 0), make(2, 2, 2048, LAYERED), make(2, 2, 2049, LAYERED);
    make(32769, 2, 2, LAYERED), make(32769, 2, 0, GATHER), make(32769, 0, 0, SURFACE), make(16384, 16384, 16384, 0))
  PROBE(freeing, Channels channels; a = counting(4, 3, 0, 0); say(cudaGetChannelDesc(&channels, a)), words(&channels, 5);
    say(cudaArrayGetInfo(0, 0, 0, a)), say(cudaGetChannelDesc(0, a)), say(cudaGetChannelDesc(&channels, 0)), describe(0);
    say(cudaFreeArray(a)), say(cudaFreeArray(0)), say(cuArrayDestroy(0)), say(cudaFreeMipmappedArray(0)))
  PROBE(driver_arrays, Shape shape = {0}; struct { size_t width, height; int format, channels; } flat = {5, 0, 9, 2};
    say(cuArrayCreate_v2(&a, &flat)), describe(a), say(cuArray3DGetDescriptor_v2(&shape, a)), words(&shape, 9);
    say(cuArrayGetDescriptor_v2(&flat, counting(4, 3, 0, 0))), words(&flat, 6), say(cuArrayGetDescriptor_v2(&flat, counting(4, 3, 2, 0)));
    say(cuArray3DCreate_v2(&a, &(Shape){{4}, 32, 3})), say(cuArray3DCreate_v2(&a, &(Shape){{4}, 5, 1})), say(cuArray3DCreate_v2(&a, &(Shape){{0}, 32, 1}));
    say(cuArray3DCreate_v2(&a, 0)), say(cuArray3DCreate_v2(&a, &(Shape){{4}, 0xc1, 2})), describe(a), say(cuArray3DCreate_v2(&a, &(Shape){{4}, 0xc1, 1})))
  PROBE(rows, a = counting(4, 3, 0, 0), b = counting(4, 3, 0, 0); say(cudaMemcpy2DToArray(a, 4, 1, ramp + 50, 40, 8, 2, UP)), fetched(a, 12);
    say(cudaMemcpy2DArrayToArray(b, 0, 0, a, 4, 1, 12, 2, WITHIN)), say(cudaMemcpy2DFromArray(back, 8, b, 4, 0, 8, 3, ANY)), show(back, 6);
    say(cudaMemcpy2DToArray(a, 0, 0, device + 400, 16, 16, 1, WITHIN)), fetched(a, 5))
  PROBE(bad_rows, a = counting(4, 3, 0, 0);
    say(cudaMemcpy2DToArray(a, 4, 0, ramp, 16, 16, 1, UP)), say(cudaMemcpy2DToArray(a, 0, 1, ramp, 16, 16, 3, UP)), say(cudaMemcpy2DToArray(a, 0, 0, ramp, 8, 16, 2, UP));
    say(cudaMemcpy2DToArray(a, 0, 0, ramp, 8, 16, 1, UP)), say(cudaMemcpy2DToArray(a, 0, 0, ramp, 16, 16, 1, DOWN)), say(cudaMemcpy2DToArray(a, 0, 0, ramp, 16, 16, 1, 0));
    say(cudaMemcpy2DToArray(a, 0, 0, ramp, 16, 16, 1, WITHIN)), say(cudaMemcpy2DFromArray(back, 16, a, 0, 0, 16, 1, UP)), say(cudaMemcpy2DToArray(0, 0, 0, ramp, 16, 16, 1, UP));
    say(cudaMemcpy2DToArray(a, 0, 0, 0, 16, 16, 1, UP)), say(cudaMemcpy2DToArray(a, 99, 99, ramp, 16, 0, 0, UP)), say(cudaMemcpy2DToArray(a, 2, 0, ramp, 16, 4, 1, UP));
    say(cudaMemcpy2DToArray(a, 0, 0, ramp, 16, 6, 1, UP)), say(cudaMemcpy2DArrayToArray(a, 0, 0, a, 0, 1, 4, 1, UP)), say(cudaMemcpy2DToArray(counting(4, 3, 2, 0), 0, 0, ramp, 16, 16, 1, UP)))
  PROBE(runs, a = counting(4, 3, 0, 0), b = counting(2, 6, 0, 0); say(cudaMemcpyToArrayAsync(a, 8, 0, ramp + 50, 28, UP, 0)), fetched(a, 12);
    say(cudaMemcpyArrayToArray(b, 4, 1, a, 0, 1, 24, WITHIN)), fetched(b, 12);
    say(cudaMemcpyToArray(a, 0, 0, ramp, 52, UP)), say(cudaMemcpyToArray(a, 0, 3, ramp, 4, UP)), say(cudaMemcpyToArray(a, 20, 0, ramp, 4, UP)), say(cudaMemcpyToArray(a, 0, 0, ramp, 4, DOWN));
    say(cudaMemcpyToArray(0, 0, 0, ramp, 4, UP)), say(cudaMemcpyToArray(counting(4, 3, 2, 0), 0, 0, ramp, 96, UP)))
  PROBE(volumes, a = counting(4, 3, 2, 0), b = counting(4, 3, 2, LAYERED); copy((Side){a, {1, 1, 1}}, (Side){b, {0, 1, 0}}, (Triple){2, 2, 1}, WITHIN);
    copy((Side){b}, home, (Triple){4, 3, 2}, DOWN), show(back, 24);
    copy((Side){0, {4, 1, 0}, ramp, 128, 32, 3}, (Side){a, {2, 0, 0}}, (Triple){2, 1, 2}, UP), copy((Side){a}, home, (Triple){4, 3, 2}, DOWN), show(back, 24);
    copy(host, (Side){a}, (Triple){4, 3, 2}, ANY), copy((Side){0, {4, 0, 0}, ramp, 16, 0, 3}, (Side){a}, (Triple){2, 1, 1}, UP), copy((Side){0, {0, 1, 0}, ramp, 16, 0, 3}, (Side){a}, (Triple){2, 1, 2}, UP))
  PROBE(bad_volumes, a = counting(4, 3, 2, 0); cudaMalloc3DArray(&b, &U8, (Triple){4, 3, 2}, 0);
    copy(host, (Side){a}, (Triple){5, 1, 1}, UP), copy(host, (Side){a, {1}}, (Triple){4, 1, 1}, UP), copy(host, (Side){a}, (Triple){4, 3, 3}, UP), copy(host, (Side){a}, (Triple){4, 4, 1}, UP);
    copy(host, (Side){a, .memory = device}, (Triple){1, 1, 1}, UP), copy(host, (Side){0}, (Triple){1, 1, 1}, UP), copy((Side){a}, (Side){b}, (Triple){1, 1, 1}, WITHIN);
    copy(host, (Side){a}, (Triple){1, 1, 1}, DOWN), copy(host, (Side){a}, (Triple){1, 1, 0}, UP), copy((Side){.memory = ramp, .pitch = 8, .rows = 3}, (Side){a}, (Triple){4, 2, 1}, UP))
  PROBE(driver_copies, a = counting(8, 0, 0, 0), b = counting(4, 3, 0, 0); say(cuMemcpyHtoA_v2(a, 4, ramp + 50, 8)), say(cuMemcpyDtoA_v2(a, 16, device + 400, 4));
    say(cuMemcpyAtoA_v2(a, 24, counting(8, 0, 0, 0), 4, 8)), say(cuMemcpyAtoH_v2(back, a, 0, 32)), show(back, 8), say(cuMemcpyAtoD_v2(device, a, 4, 8));
    say(cuMemcpyHtoA_v2(a, 4, ramp, 32)), say(cuMemcpyHtoA_v2(a, 2, ramp, 4)), say(cuMemcpyHtoA_v2(0, 0, ramp, 4)), say(cuMemcpyHtoA_v2(b, 0, ramp, 16)), say(cuMemcpyHtoA_v2(b, 0, ramp, 32));
    say(cuMemcpy2D_v2(&(DriverCopy){{0, 1, 1, ramp, .pitch = 80}, {4, 1, 3, .array = b}, 8, 2})), fetched(b, 12);
    say(cuMemcpy2D_v2(&(DriverCopy){{0, 0, 1, ramp, .pitch = 80}, {12, 0, 3, .array = b}, 8, 2})), say(cuMemcpy2D_v2(&(DriverCopy){{0, 0, 1, ramp, .pitch = 80}, {0, 0, 3}, 8, 2})))
  PROBE(mipmaps, Sampler sampler = {.normalized = 1, .linear_levels = 1, .most = 9, .exact = 1};
    say(cudaMallocMipmappedArray(&a, &F32, (Triple){8, 3, 2}, 99, LAYERED)), say(cudaGetMipmappedArrayLevel(&b, a, 3)), describe(b), say(cudaGetMipmappedArrayLevel(&b, a, 4));
    say(cudaMallocMipmappedArray(&a, &F32, (Triple){8}, 0, 0)), say(cudaGetMipmappedArrayLevel(&b, a, 0)), say(cudaGetMipmappedArrayLevel(&b, 0, 0)), say(cuMipmappedArrayCreate(&a, &(Shape){{8}, 32, 1}, 0));
    cudaMallocMipmappedArray(&a, &F32, (Triple){4, 4}, 3, SURFACE);
    for (int level = 0; level < 3; level++) cudaGetMipmappedArrayLevel(&b, a, level), cudaMemcpyToArray(b, 0, 0, ramp + 64 * level, 64 >> 2 * level, UP);
    void *again = 0; cudaGetMipmappedArrayLevel(&again, a, 2), say(again == b);
    texture((Resource){MIPMAP, a}, sampler), TEX("level.2d.v4.f32.f32", "{0.9, 0.1}], 1.25"), texture((Resource){ARRAY, b}, plain), TEX("2d.v4.f32.f32", "{0.0, 0.0}]");
    view(a, MIPMAP, (View){0x16, {4, 4}, {1, 2}}, sampler), TEX("level.2d.v4.f32.f32", "{0.9, 0.1}], 0.0"), say(cudaFreeMipmappedArray(a)))
  PROBE(level_freed, cudaMallocMipmappedArray(&a, &F32, (Triple){4, 4}, 3, 0), cudaGetMipmappedArrayLevel(&b, a, 1), say(cudaFreeArray(b)))
  PROBE(samplers, a = counting(4, 3, 0, 0);
    texture((Resource){ARRAY, a}, (Sampler){{CLAMP, CLAMP}, 1}), TEX("2d.v4.f32.f32", "{1.6, 1.25}]");
    texture((Resource){ARRAY, a}, (Sampler){{WRAP, MIRROR}, .normalized = 1}), TEX("2d.v4.f32.f32", "{1.3, 1.1}]");
    texture((Resource){ARRAY, a}, (Sampler){{BORDER, BORDER}, .border = {7.5}}), TEX("2d.v4.f32.f32", "{-1.0, 1.0}]");
    cudaMallocArray(&b, &U8, 4, 0, 0), cudaMemcpyToArray(b, 0, 0, "\x33\x66\x99\xff", 4, UP);
    texture((Resource){ARRAY, b}, (Sampler){.to_float = 1}), TEX("1d.v4.f32.f32", "{1.0}]"), texture((Resource){ARRAY, b}, plain), run("tex.1d.v4.u32.f32 {x, y, z, w}, [t, {1.0}]; cvt.rn.f32.u32 x, x");
    cudaMallocArray(&b, &(Channels){8, 0, 0, 0, 5}, 4, 0, 0), cudaMemcpyToArray(b, 0, 0, "\x33\x66\x99\xff", 4, UP);
    texture((Resource){ARRAY, b}, (Sampler){.to_float = 1}), TEX("1d.v4.f32.f32", "{1.0}]"), texture((Resource){ARRAY, b}, plain), TEX("1d.v4.f32.f32", "{1.0}]"))
  PROBE(bad_samplers, a = counting(4, 3, 0, 0); Resource floats = {ARRAY, a}, bytes = {ARRAY}, ints = {ARRAY};
    cudaMallocArray(&bytes.at, &U8, 4, 4, 0), cudaMallocArray(&ints.at, &S32, 4, 4, 0);
    texture(bytes, (Sampler){.linear = 1}), texture(ints, (Sampler){.linear = 1}), texture(ints, (Sampler){.to_float = 1}), texture(floats, (Sampler){.to_float = 1});
    texture(floats, (Sampler){{4}}), texture(floats, (Sampler){.linear = 2}), texture(floats, (Sampler){.to_float = 2}), texture(floats, (Sampler){.srgb = 1});
    texture(floats, (Sampler){.anisotropy = 99}), texture(floats, (Sampler){.linear_levels = 2}), texture(bytes, (Sampler){.linear_levels = 1}), texture(floats, (Sampler){.seamless = 1});
    cudaMallocArray(&b, &(Channels){16, 0, 0, 0, FLOAT}, 4, 4, 0), texture((Resource){ARRAY, b}, (Sampler){.to_float = 1}), texture((Resource){ARRAY, b}, (Sampler){.linear = 1});
    texture((Resource){ARRAY}, plain), texture((Resource){4, a}, plain), texture((Resource){MIPMAP}, plain);
    say(cudaCreateTextureObject(0, &floats, &(Sampler){0}, 0)), say(cudaCreateTextureObject(&t, 0, &(Sampler){0}, 0)), say(cudaCreateTextureObject(&t, &floats, 0, 0)))
  PROBE(driver_samplers, DriverResource floats = {ARRAY, counting(4, 3, 0, 0)}, bytes = {ARRAY}, ints = {ARRAY};
    cudaMallocArray(&bytes.at, &U8, 4, 4, 0), cudaMallocArray(&ints.at, &S32, 4, 4, 0);
    say(cuTexObjectCreate(&t, &bytes, &(DriverSampler){.linear = 1, .flags = 1}, 0)), say(cuTexObjectCreate(&t, &ints, &(DriverSampler){.linear = 1}, 0));
    say(cuTexObjectCreate(&t, &floats, &(DriverSampler){.flags = 0x100}, 0)), say(cuTexObjectCreate(&t, &floats, &(DriverSampler){{4}}, 0));
    say(cuTexObjectCreate(&t, &(DriverResource){ARRAY, floats.at, .flags = 1}, &(DriverSampler){0}, 0));
    say(cuTexObjectCreate(&t, &(DriverResource){LINEAR, device, 32, 3, {48}}, &(DriverSampler){0}, 0));
    say(cuTexObjectCreate(&t, &(DriverResource){PITCHED, device, 32, 1, {4, 4, 32}}, &(DriverSampler){{1, 1}, 1, 2}, 0)), TEX("2d.v4.f32.f32", "{0.5, 0.5}]"), say(cuTexObjectDestroy(t)))
  PROBE(linear, texture((Resource){LINEAR, device + 512, F32, {40}}, plain), TEX("1d.v4.f32.s32", "{9}]"), TEX("1d.v4.f32.s32", "{10}]");
    texture((Resource){LINEAR, device + 4, F32, {40}}, plain), texture((Resource){LINEAR, device + 256, F32, {40}}, plain), texture((Resource){LINEAR, device, F32, {0}}, plain);
    texture((Resource){LINEAR, device, F32, {6}}, plain), texture((Resource){LINEAR, device, F32, {8192}}, plain), texture((Resource){LINEAR, device, F32, {1ULL << 31}}, plain);
    texture((Resource){LINEAR, 0, F32, {40}}, plain), texture((Resource){LINEAR, device, {0}, {40}}, plain), texture((Resource){LINEAR, (void *)4096, F32, {40}}, plain);
    texture((Resource){LINEAR, device, F32, {40}}, (Sampler){.linear = 1, .normalized = 1}), TEX("1d.v4.f32.s32", "{3}]"), texture((Resource){LINEAR, device, S32, {40}}, (Sampler){.linear = 1});
    cudaMallocHost(&b, 4096), memcpy(b, ramp, 64), texture((Resource){LINEAR, b, F32, {64}}, plain), TEX("1d.v4.f32.s32", "{5}]"))
  PROBE(pitched, texture((Resource){PITCHED, device, F32, {5, 3, 64}}, plain), TEX("2d.v4.f32.f32", "{9.0, 2.0}]");
    texture((Resource){PITCHED, device, F32, {5, 3, 20}}, plain), texture((Resource){PITCHED, device, F32, {9, 3, 32}}, plain), texture((Resource){PITCHED, device + 32, F32, {5, 3, 32}}, plain);
    texture((Resource){PITCHED, device, F32, {0, 3, 32}}, plain), texture((Resource){PITCHED, device, F32, {5, 0, 32}}, plain), texture((Resource){PITCHED, device, F32, {5, 999, 32}}, plain);
    texture((Resource){PITCHED, device, F32, {5, 65001, 32}}, plain), texture((Resource){PITCHED, device, F32, {5, 1, 1 << 21}}, plain))
  PROBE(views, a = counting(4, 3, 3, LAYERED); View got = {0};
    view(a, ARRAY, (View){0x16, {4, 3, 3}, {0}, {1, 2}}, plain), TEX("a2d.v4.f32.f32", "{0, 1.0, 0.0, 0.0}]"), say(cudaGetTextureObjectResourceViewDesc(&got, t)), words(&got, 12);
    view(a, ARRAY, (View){3, {4, 3, 3}, {0}, {0, 2}}, (Sampler){.to_float = 1}), run("tex.a2d.v4.f32.f32 {y, z, w, x}, [t, {0, 1.0, 0.0, 0.0}]");
    view(a, ARRAY, (View){0, {4, 3, 3}}, plain), view(a, ARRAY, (View){1, {4, 3, 3}}, plain), view(a, ARRAY, (View){0x16, {2, 3, 3}}, plain), view(a, ARRAY, (View){0x16, {4, 3, 3}, {0}, {1, 3}}, plain);
    view(a, ARRAY, (View){0x16, {4, 3, 3}, {0, 1}}, plain), view(a, ARRAY, (View){0x16, {4, 3, 3}, {0}, {2, 1}}, plain), view(a, ARRAY, (View){99, {4, 3, 3}}, plain);
    say(cudaCreateTextureObject(&t, &(Resource){LINEAR, device, F32, {40}}, &(Sampler){0}, &(View){0x16, {10}})))
  PROBE(descriptions, Resource resource = {0}; DriverResource driver = {0}; Sampler sampler = {0}; DriverSampler twin = {0}; View none;
    texture((Resource){PITCHED, device, U8, {5, 3, 64}}, (Sampler){{MIRROR, BORDER, CLAMP}, 1, 1, 1, {1, 0.5}, 1, 4, 1, 0.5, 1, 2, 1});
    say(cudaGetTextureObjectResourceDesc(&resource, t)), say(resource.type), say(resource.at == device), words(&resource.channels, 5), words(resource.size, 6);
    say(cuTexObjectGetResourceDesc(&driver, t)), words(&driver.format, 8), say(cudaGetTextureObjectTextureDesc(&sampler, t)), words(&sampler, 6), words(&sampler.normalized, 8);
    say(cuTexObjectGetTextureDesc(&twin, t)), words(&twin, 10), say(cudaGetTextureObjectResourceViewDesc(&none, t));
    texture((Resource){ARRAY, a = counting(4, 3, 0, 0)}, (Sampler){0}), cudaGetTextureObjectTextureDesc(&sampler, t), words(&sampler, 6), cuTexObjectGetTextureDesc(&twin, t), words(&twin, 7);
    cudaGetTextureObjectResourceDesc(&resource, t), say(resource.at == a), say(cudaDestroyTextureObject(t)), say(cudaDestroyTextureObject(t));
    say(cudaGetTextureObjectTextureDesc(&sampler, t)), say(cudaDestroyTextureObject(0)), say(cudaDestroySurfaceObject(0)), say(cuTexObjectDestroy(0)))
  PROBE(borders, cudaMallocArray(&b, &U8, 4, 0, 0), texture((Resource){ARRAY, b}, (Sampler){{BORDER}, .to_float = 1, .border = {0.2}}), TEX("1d.v4.f32.f32", "{-1.0}]");
    texture((Resource){ARRAY, b}, (Sampler){{BORDER}, .border = {0.2}}), run("tex.1d.v4.u32.f32 {x, y, z, w}, [t, {-1.0}]; cvt.rn.f32.u32 x, x"))
  PROBE(surfaces, Resource resource = {0}; surface(counting(4, 3, 0, 0)), surface(0), say(cudaCreateSurfaceObject(&t, &(Resource){LINEAR, device, F32, {40}}));
    surface(a = counting(4, 3, 0, SURFACE)), run("suld.b.2d.b32.trap x, [t, {8, 1}]"), run("sust.b.2d.b32.trap [t, {4, 2}], x"), fetched(a, 12);
    say(cudaGetSurfaceObjectResourceDesc(&resource, t)), say(resource.at == a), say(cudaDestroySurfaceObject(t)), say(cudaDestroySurfaceObject(t));
    surface(counting(2, 2, 6, SURFACE | CUBEMAP)), run("suld.b.a2d.b32.trap x, [t, {4, 4, 1, 1}]"))
  PROBE(load_beyond, surface(counting(4, 3, 0, SURFACE)), run("suld.b.2d.b32.trap x, [t, {16, 1}]"))
  PROBE(store_beyond, surface(counting(4, 3, 0, SURFACE)), run("sust.b.2d.b32.trap [t, {0, 3}], x"))
  PROBE(load_misaligned, surface(counting(4, 3, 0, SURFACE)), run("suld.b.2d.b32.trap x, [t, {6, 1}]"))
  PROBE(no_texture, TEX("2d.v4.f32.f32", "{0.0, 0.0}]"))
  PROBE(no_surface, run("suld.b.2d.b32.trap x, [t, {0, 0}]"))
  PROBE(freed_memory, cudaMalloc(&a, 64 << 20), texture((Resource){LINEAR, a, F32, {40}}, plain), cudaFree(a), TEX("1d.v4.f32.s32", "{0}]"))
}
