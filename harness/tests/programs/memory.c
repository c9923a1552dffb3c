// Pools, mappings, capture modes and graphs' objects, with no toolkit. The first argument names what it does.
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef void *Handle;
int cudaMalloc(void **, size_t), cudaMemcpy(void *, const void *, size_t, int), cudaDeviceSynchronize(void);
int cudaMallocAsync(void **, size_t, Handle), cudaFreeAsync(void *, Handle), cudaStreamCreate(Handle *);
int cudaDeviceGetMemPool(Handle *, int), cudaMemPoolTrimTo(Handle, size_t), cudaStreamQuery(Handle);
int cudaMemPoolGetAttribute(Handle, int, size_t *), cudaMemPoolSetAttribute(Handle, int, size_t *);
int cuMemAddressReserve(char **, size_t, size_t, void *, size_t), cuMemUnmap(void *, size_t);
int cuMemCreate(Handle *, size_t, const int *, size_t), cuMemMap(void *, size_t, size_t, Handle, size_t);
int cuMemSetAccess(void *, size_t, const int *, size_t), cudaLaunchHostFunc(Handle, void *, void *);
int cudaStreamBeginCapture(Handle, int), cudaStreamEndCapture(Handle, Handle *), cudaGraphDestroy(Handle);
int cudaUserObjectCreate(Handle *, void *, void *, int, int), cudaGraphRetainUserObject(Handle, Handle, int, int);
int cudaGraphInstantiate(Handle *, Handle, size_t), cudaGraphExecDestroy(Handle);
int cudaMemsetAsync(void *, int, size_t, Handle), cudaGraphGetRootNodes(Handle, Handle *, size_t *);
int cudaGraphMemsetNodeGetParams(Handle, size_t[5]), cudaGraphDebugDotPrint(Handle, const char *, int);
int cudaMallocManaged(char **, size_t, int), cuMemAdvise(void *, size_t, int, int);
int cudaMemRangeGetAttribute(int *, size_t, int, void *, size_t);

enum { MIB = 1 << 20, PAGE = 2 * MIB, EITHER_WAY = 4, THRESHOLD = 4, RESERVED = 5, READ_MOSTLY = 1 };

static void say(long number) { printf("%ld ", number); }

static long reserved_mib(Handle pool) {
  size_t bytes;
  cudaMemPoolGetAttribute(pool, RESERVED, &bytes);
  return bytes / MIB;
}

static void *allocate(void *unused) {
  say(cudaMalloc(&unused, 4));
  return 0;
}

static void *synchronize(void *unused) { return (void *)(size_t)cudaDeviceSynchronize(); }

int main(int argc, char **argv) {
  void *first, *second;
  char *range;
  int value = 5;
  size_t one = 1, all = -1, parameters[5];
  Handle pool, stream, graph, executable, object;
  pthread_t thread;
  sem_t signal;
  sem_init(&signal, 0, 0);
  cudaStreamCreate(&stream);
  cudaDeviceGetMemPool(&pool, 0);
#define ACT(name) if (!strcmp(argv[1], name))
  ACT("pool") for (int keeps = 0; keeps < 2; keeps++) {
    if (keeps) cudaMemPoolSetAttribute(pool, THRESHOLD, &all);
    cudaMallocAsync(&first, 8 * MIB, stream), cudaFreeAsync(first, stream);
    cudaMallocAsync(&second, 8 * MIB, stream), cudaFreeAsync(second, stream);
    cudaDeviceSynchronize();
    say(first == second), say(reserved_mib(pool));
    cudaMemPoolTrimTo(pool, 0);
    say(reserved_mib(pool));
  }
  ACT("remap") {
    const int on_gpu[8] = {1, 0, 1, 0}, read_and_write[] = {1, 0, 3};
    cuMemAddressReserve(&range, 2 * PAGE, 0, 0, 0), cuMemCreate(&object, PAGE, on_gpu, 0);
    cuMemMap(range, PAGE, 0, object, 0), cuMemSetAccess(range, PAGE, read_and_write, 1);
    cudaMemcpy(range, &value, 4, EITHER_WAY), cuMemUnmap(range, PAGE);
    cuMemMap(range + PAGE, PAGE, 0, object, 0), cuMemSetAccess(range + PAGE, PAGE, read_and_write, 1);
    value = 0;
    say(cudaMemcpy(&value, range, 4, EITHER_WAY)), say(cudaMemcpy(&value, range + PAGE, 4, EITHER_WAY)), say(value);
  }
  ACT("advise") {
    cudaMallocManaged(&range, 2 * PAGE, 1), cuMemAdvise(range, PAGE, READ_MOSTLY, 0);
    for (int pages = 1; pages < 3; pages++) cudaMemRangeGetAttribute(&value, 4, READ_MOSTLY, range, pages * PAGE), say(value);
  }
  ACT("capture-modes") for (int mode = 0; mode < 3; mode++) {
    cudaStreamBeginCapture(stream, mode);
    pthread_create(&thread, 0, allocate, 0), pthread_join(thread, 0), allocate(0);
    cudaStreamEndCapture(stream, &graph);
  }
  ACT("graph") {
    cudaMalloc(&first, 4), cudaStreamBeginCapture(stream, 0);
    cudaMemsetAsync(first, 7, 4, stream), cudaStreamEndCapture(stream, &graph);
    cudaGraphGetRootNodes(graph, &object, &one), cudaGraphMemsetNodeGetParams(object, parameters);
    say((int)parameters[2]), say(cudaGraphDebugDotPrint(graph, "graph.dot", 0));
    cudaUserObjectCreate(&object, &signal, sem_post, 1, 1), cudaGraphRetainUserObject(graph, object, 1, 1);
    cudaGraphInstantiate(&executable, graph, 0), cudaGraphDestroy(graph);
    say(sem_trywait(&signal));
    cudaGraphExecDestroy(executable);
    say(sem_wait(&signal));
  }
  ACT("held-host-function") {
    alarm(60);
    cudaLaunchHostFunc(stream, sem_wait, &signal);
    pthread_create(&thread, 0, synchronize, 0);
    usleep(300000);
    say(cudaStreamQuery(stream));
    sem_post(&signal), pthread_join(thread, 0);
  }
  return 0;
}
