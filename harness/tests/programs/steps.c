// A CUDA program that takes the steps that its arguments name, careful or careless.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int cudaMalloc(void **, size_t), cudaMallocManaged(void **, size_t, unsigned);
int cudaMemcpy(void *, const void *, size_t, int), cudaMemset(void *, int, size_t);
int cudaEventCreate(void **), cudaEventRecord(void *, void *), cudaSetDevice(int);
int cudaEventElapsedTime(float *, void *, void *), cudaDeviceSynchronize(void), cudaGetDeviceCount(int *);
int cuModuleLoadData(void **, const void *), cuModuleGetFunction(void **, void *, const char *);
int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **);

enum { DEFAULT_DIRECTION = 4, ATTACH_GLOBAL = 1 };

static const char *PTX =
    ".version 7.5\n.target sm_75\n.address_size 64\n"
    ".extern .func cudaLaunchDevice();\n"
    ".entry add(.param .u64 to) { .reg .u64 a; ld.param.u64 a, [to]; red.add.u32 [a], 1; }\n"
    ".entry nest(.param .u64 to) { call cudaLaunchDevice; }\n";

static void launch(const char *name, void *argument) {
  void *module, *kernel, *arguments[] = {&argument};
  if (!cuModuleLoadData(&module, PTX) && !cuModuleGetFunction(&kernel, module, name))
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0);
}

int main(int argc, char **argv) {
  int *counter = 0, value = 0;
  void *start, *end;
  float milliseconds = 0;
  for (int i = 1; i < argc; i++) {
#define STEP(name) if (!strcmp(argv[i], name))
    STEP("look") cudaGetDeviceCount(&value);
    STEP("allocate") cudaMalloc((void **)&counter, 4), cudaMemset(counter, 0, 4);
    STEP("share") cudaMallocManaged((void **)&counter, 4, ATTACH_GLOBAL);
    STEP("set") *counter = 41;
    STEP("add") launch("add", counter);
    STEP("crash") launch("add", 0);
    STEP("nest") launch("nest", counter);
    STEP("wait") cudaDeviceSynchronize();
    STEP("check") if (cudaDeviceSynchronize()) return 3;
    STEP("nap") usleep(300000);
    STEP("print") cudaMemcpy(&value, counter, 4, DEFAULT_DIRECTION), printf("%d\n", value);
    STEP("load") launch("missing", counter);
    STEP("gpu0") cudaSetDevice(0);
    STEP("gpu1") cudaSetDevice(1);
    STEP("start") cudaEventCreate(&start), cudaEventCreate(&end), cudaEventRecord(start, 0);
    STEP("stop") cudaEventRecord(end, 0), cudaDeviceSynchronize(), cudaEventElapsedTime(&milliseconds, start, end);
    STEP("time") printf("%f ms\n", milliseconds);
    STEP("pid") printf("process %d\n", getpid()), fflush(stdout);
    STEP("fail") return 4;
    STEP("vanish") fflush(stdout), _exit(0);
  }
}
