// A CUDA program that needs no toolkit to build. Its first argument names what it does.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int cudaMalloc(void **, size_t), cudaMallocHost(void **, size_t), cudaMemset(void *, int, size_t);
int cudaMemcpy(void *, const void *, size_t, int), cudaDeviceReset(void), cudaGetLastError(void);
int cudaStreamQuery(void *), cudaLaunchHostFunc(void *, void (*)(void *), void *);
int cudaDeviceSynchronize(void), cudaGetDeviceCount(int *), cudaGraphicsMapResources(void);
int cuModuleLoadData(void **, const void *), cuModuleGetFunction(void **, void *, const char *);
int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **);
int cuGetExportTable(void **, void *), nvmlInit_v2(void), nvmlDeviceGetHandleByIndex_v2(int, void **);
int nvmlDeviceGetTemperature(void *, int, int *), nvmlDeviceGetMemoryInfo(void *, size_t[3]);
int nvmlEventSetCreate(void **), nvmlDeviceRegisterEvents(void *, size_t, void *);
int nvmlEventSetWait_v2(void *, size_t[4], int);

enum { DOWNLOAD = 2, NOT_READY = 600 };

static const char *PTX =
    ".version 7.5\n.target sm_75\n.address_size 64\n"
    ".entry _Z5countPi(.param .u64 to) { .reg .u64 a; ld.param.u64 a, [to]; red.add.u32 [a], 1; }\n"
    ".entry spin(.param .u64 on) { .reg .u64 a; .reg .u32 v; .reg .pred p; ld.param.u64 a, [on];\n"
    "  again: ld.volatile.u32 v, [a]; setp.eq.u32 p, v, 0; @p bra again; }\n";

static int launch(const char *name, volatile void *argument) {
  void *module, *kernel, *arguments[] = {&argument};
  return cuModuleLoadData(&module, PTX) ?: cuModuleGetFunction(&kernel, module, name)
      ?: cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0);
}

// Counts to three on the GPU, and gives the first error.
static int count(int *total) {
  void *counter;
  int error = cudaMalloc(&counter, 4) ?: cudaMemset(counter, 0, 4);
  for (int i = 0; i < 3; i++) error = error ?: launch("_Z5countPi", counter);
  return error ?: cudaMemcpy(total, counter, 4, DOWNLOAD);
}

static void *count_aloud(void *unused) {
  int total = 0, error = count(&total);
  printf(error ? "error %d\n" : "counted %d\n", error ?: total);
  return (void *)(size_t)error;
}

static void raise_flag(void *flag) { *(volatile int *)flag = 1; }

static volatile int *pinned_flag(void) {
  void *flag;
  cudaMallocHost(&flag, 4);
  return flag;
}

static void watch(void) {
  void *gpu, *events, *memory;
  size_t before[3], after[3], event[4];
  int celsius, error;
  nvmlInit_v2();
  nvmlDeviceGetHandleByIndex_v2(0, &gpu);
  nvmlEventSetCreate(&events);
  nvmlDeviceRegisterEvents(gpu, 8, events);
  nvmlDeviceGetMemoryInfo(gpu, before);
  cudaMalloc(&memory, 64 << 20);
  nvmlDeviceGetMemoryInfo(gpu, after);
  printf("%zu MiB more\n", (after[2] - before[2]) / (64 << 20) * 64);
  error = nvmlEventSetWait_v2(events, event, 2000);
  printf("wait %d, Xid %zu, ", error, error ? 0 : event[2]);
  printf("temperature %d\n", nvmlDeviceGetTemperature(gpu, 0, &celsius));
}

int main(int argc, char **argv) {
  int total = 0;
  void *memory;
  setvbuf(stdout, 0, _IOLBF, 0);
#define ACT(name) if (!strcmp(argv[1], name))
  ACT("count") return count_aloud(0) ? 3 : 0;
  ACT("fill") return cudaMalloc(&memory, 2ul << 30) ?: cudaMemset(memory, 1, 2ul << 30) ?: cudaDeviceSynchronize();
  ACT("look") printf("%d GPUs\n", cudaGetDeviceCount(&total) ? 0 : total);
  ACT("watch") watch();
  ACT("retry") while (count_aloud(0)) usleep(20000), cudaDeviceReset();
  ACT("fork") {
    count_aloud(0);
    if (!fork()) _exit(!!count_aloud(0));
    wait(0);
  }
  ACT("threads") {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, count_aloud, 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
  }
  ACT("poll") {
    cudaMalloc(&memory, 64 << 20);
    cudaMemset(memory, 0, 64 << 20);
    while (cudaStreamQuery(0) == NOT_READY) total++;
    printf("%d polls\n", total);
  }
  ACT("wait-without-calls") {
    volatile int *flag = pinned_flag();
    cudaLaunchHostFunc(0, raise_flag, (void *)flag);
    while (!*flag) usleep(5000);
    launch("_Z5countPi", flag);
    while (*flag != 2) {}
    puts("saw both");
  }
  ACT("hang") {
    launch("spin", pinned_flag());
    printf("%d\n", getpid());
    cudaDeviceSynchronize();
  }
  ACT("careless") {
    void *first, *second;
    if (cudaMalloc(&first, 4)) return 1;
    if (cudaMalloc(&second, 4)) abort();
  }
  ACT("refused") {
    void *module;
    cudaMalloc(&memory, 4);
    printf("%d ", cudaGraphicsMapResources());
    printf("%d ", cudaGetLastError());
    printf("%d ", cuModuleLoadData(&module, "\177ELF"));
    printf("%d\n", cuGetExportTable(&memory, &memory));
  }
  return 0;
}
