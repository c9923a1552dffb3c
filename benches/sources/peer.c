// Runs one kernel as a C loop or through OpenCL, for the benchmark.
//
//   peer c|OPENCL_SOURCE NAME N GRID_X GRID_Y BLOCK_X BLOCK_Y BYTES
//
// It reads BYTES of input and writes BYTES of output from one run. Then, for each 64-bit count
// that it reads, it makes that many runs and writes their wall and CPU time in nanoseconds.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <dlfcn.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static float *in, *out;
static int n;
static size_t bytes, global[2], local[2];
static void (*loop)(const float *, float *, int, int);
static cl_command_queue queue;
static cl_kernel kernel;

static void check(cl_int status, const char *what) {
  if (status) errx(1, "%s failed with %d", what, status);
}

static void prepare_opencl(const char *source, const char *name) {
  cl_platform_id platform;
  cl_device_id device;
  check(clGetPlatformIDs(1, &platform, NULL), "finding an OpenCL platform");
  check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL), "finding a CPU device");
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  check(clBuildProgram(program, 1, &device, "", NULL, NULL), "building the kernels");
  kernel = clCreateKernel(program, name, NULL);
  for (int i = 0; i < 2; i++) {
    cl_mem buffer = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, bytes, i ? out : in, NULL);
    check(clSetKernelArg(kernel, i, sizeof buffer, &buffer), "passing a buffer");
  }
  check(clSetKernelArg(kernel, 2, sizeof n, &n), "passing the size");
}

static void run(void) {
  if (loop) return loop(in, out, n, global[0] * global[1]);
  check(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global, local, 0, NULL, NULL), "the launch");
  check(clFinish(queue), "the kernel");
}

static uint64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

int main(int count, char **arguments) {
  if (count != 9) errx(2, "expected 8 arguments");
  n = atoi(arguments[3]), bytes = atol(arguments[8]);
  for (int axis = 0; axis < 2; axis++) {
    local[axis] = atoi(arguments[6 + axis]);
    global[axis] = local[axis] * atoi(arguments[4 + axis]);
  }
  in = aligned_alloc(4096, bytes), out = memset(aligned_alloc(4096, bytes), 0, bytes);
  if (!fread(in, bytes, 1, stdin)) errx(1, "the input is short");
  if (strcmp(arguments[1], "c")) prepare_opencl(arguments[1], arguments[2]);
  else if (!(loop = dlsym(dlopen(NULL, RTLD_NOW), arguments[2]))) errx(1, "there is no such loop");
  run();
  fwrite(out, bytes, 1, stdout);
  for (uint64_t runs; !fflush(stdout) && fread(&runs, sizeof runs, 1, stdin);) {
    uint64_t wall = now(CLOCK_MONOTONIC), cpu = now(CLOCK_PROCESS_CPUTIME_ID);
    while (runs--) run();
    uint64_t times[] = {now(CLOCK_MONOTONIC) - wall, now(CLOCK_PROCESS_CPUTIME_ID) - cpu};
    fwrite(times, sizeof times, 1, stdout);
  }
}
