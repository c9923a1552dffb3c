// A client of a shared machine, which needs no toolkit to build. Its first argument names what it does.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cudaMalloc(void **, size_t), cudaMallocHost(void **, size_t), cudaFree(void *), cudaFreeHost(void *);
int cudaMallocManaged(void **, size_t, int), cudaMemcpy(void *, const void *, size_t, int);
int cudaMemcpy2D(void *, size_t, const void *, size_t, size_t, size_t, int);
int cudaHostRegister(void *, size_t, int), cudaHostUnregister(void *);
int cudaHostGetDevicePointer(void **, void *, int), cudaDeviceReset(void), cudaDeviceSynchronize(void);
int cudaGetDeviceCount(int *), cuModuleLoadData(void **, const void *), cuModuleUnload(void *);
int cuModuleGetFunction(void **, void *, const char *);
int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **);
int nvmlInit_v2(void), nvmlDeviceGetHandleByIndex_v2(int, void **);
int nvmlDeviceGetComputeRunningProcesses_v3(void *, int *, void *);
const char *egpusimReplaceMachine(const char *), *egpusimSleep(double);
const char *egpusimInject(unsigned, const char *, const char *const *, size_t);
double egpusimTime(void);
int egpusimIsAttached(void), cbInit(void), cbSetHotplugCallback(void (*)(int, int));

enum { ANY_WAY = 4, WORDS = 4096, BYTES = 4 * WORDS };

static const char *PTX =
    ".version 7.5\n.target sm_75\n.address_size 64\n"
    ".entry bump(.param .u64 to) { .reg .u64 a; .reg .u32 i, b, v; ld.param.u64 a, [to];\n"
    "  mov.u32 i, %tid.x; mov.u32 b, %ctaid.x; mad.lo.u32 i, b, 256, i; mad.wide.u32 a, i, 4, a;\n"
    "  ld.u32 v, [a]; add.u32 v, v, 1; st.u32 [a], v; }\n"
    ".entry spin(.param .u64 on) { .reg .u64 a; .reg .u32 v, n; .reg .pred p; ld.param.u64 a, [on];\n"
    "  mov.u32 n, 0; again: add.u32 n, n, 1; st.volatile.u32 [a+4], n; ld.volatile.u32 v, [a];\n"
    "  setp.eq.u32 p, v, 0; @p bra again; }\n";

static int launch(const char *name, void *words) {
  void *module, *kernel, *arguments[] = {&words};
  return cuModuleLoadData(&module, PTX) ?: cuModuleGetFunction(&kernel, module, name)
      ?: cuLaunchKernel(kernel, WORDS / 256, 1, 1, 256, 1, 1, 0, 0, arguments, 0);
}

static int failed(const char *why) { return why ? puts(why), 1 : 0; }

static void fill(unsigned *words, size_t count, unsigned first) {
  for (size_t i = 0; i < count; i++) words[i] = first + i;
}

// Wrong data ends the program, whatever else has gone wrong.
static int expect(const unsigned *words, size_t count, unsigned first) {
  for (size_t i = 0; i < count; i++)
    if (words[i] != first + i) printf("word %zu is wrong\n", i), exit(9);
  return 0;
}

// Every client uses the same addresses, and data of its own.
static int round_trip(void) {
  static unsigned sent[WORDS], rounds;
  unsigned first = getpid() * 4099 + rounds++;
  void *device, *pinned;
  fill(sent, WORDS, first);
  return cudaMalloc(&device, BYTES) ?: cudaMallocHost(&pinned, BYTES)
      ?: cudaMemcpy(device, sent, BYTES, ANY_WAY) ?: launch("bump", device)
      ?: cudaMemcpy(pinned, device, BYTES, ANY_WAY) ?: expect(pinned, WORDS, first + 1)
      ?: cudaFree(device) ?: cudaFreeHost(pinned);
}

static int has_input(int millis) { return poll(&(struct pollfd){0, POLLIN}, 1, millis); }

// Works until its input closes, and answers each byte of it after one more good round.
static int work(void) {
  for (char asked;;) {
    int is_asked = has_input(20);
    if (is_asked && read(0, &asked, 1) != 1) return 0;
    while (round_trip()) usleep(50000), cudaDeviceReset();
    if (is_asked) puts("right");
  }
}

static int bump_in_place(unsigned *own, void *on_device) {
  fill(own, WORDS, 7);
  int error = launch("bump", on_device) ?: cudaDeviceSynchronize() ?: expect(own, WORDS, 8);
  fill(own, WORDS, 70);
  return error ?: launch("bump", on_device) ?: launch("bump", on_device) ?: cudaDeviceSynchronize()
      ?: expect(own, WORDS, 72);
}

static int use_every_kind_of_memory(void) {
  enum { LARGE = 9 << 20, ROW = 3 << 10, ROWS = 2000 };
  unsigned *own = (unsigned *)malloc(BYTES + 4) + 1, *large = malloc(LARGE), *back = calloc(LARGE, 1);
  void *device, *pinned, *managed, *alias;
  fill(large, LARGE / 4, 5);
  int error = cudaMalloc(&device, LARGE) ?: cudaMemcpy(device, large, LARGE, ANY_WAY)
      ?: cudaMemcpy(back, device, LARGE, ANY_WAY) ?: expect(back, LARGE / 4, 5)
      ?: cudaMemcpy2D(back, 4096, device, ROW, ROW, ROWS, ANY_WAY);
  for (int row = 0; row < ROWS && !error; row++) expect(back + row * 1024, ROW / 4, 5 + row * ROW / 4);
  return error ?: cudaMallocHost(&pinned, BYTES) ?: bump_in_place(pinned, pinned)
      ?: cudaMallocManaged(&managed, BYTES, 1) ?: bump_in_place(managed, managed)
      ?: cudaHostRegister(own, BYTES, 0) ?: cudaHostGetDevicePointer(&alias, own, 0)
      ?: bump_in_place(own, alias) ?: cudaMemcpy(own, device, BYTES, ANY_WAY) ?: expect(own, WORDS, 5)
      ?: (fill(own, WORDS, 9), cudaMemcpy(device, own, BYTES, ANY_WAY)) ?: cudaHostUnregister(own)
      ?: cudaMemcpy(back, device, BYTES, ANY_WAY) ?: expect(back, WORDS, 9);
}

// Runs a kernel that never ends, beside a forked child that outlives it.
static int spin(void) {
  static unsigned zero;
  void *device, *pinned;
  int error = cudaMalloc(&device, 64 << 20) ?: cudaMallocHost(&pinned, BYTES)
      ?: cudaMemcpy(device, &zero, 4, ANY_WAY) ?: launch("spin", device);
  if (!fork()) has_input(-1), _exit(0);
  puts("spinning");
  return error ?: cudaDeviceSynchronize();
}

static int outlive_a_pulled_cable(void) {
  static unsigned words[WORDS];
  void *device;
  fill(words, WORDS, 1);
  return cudaMalloc(&device, BYTES) ?: cudaMemcpy(device, words, BYTES, ANY_WAY) ?: launch("bump", device)
      ?: failed(egpusimInject(0, "link-drop", &(const char *){"for=50ms"}, 1)) ?: launch("bump", device)
      ?: cudaMemcpy(words, device, BYTES, ANY_WAY) ?: expect(words, WORDS, 3);
}

static void announce(int device, int is_connected) { printf("GPU %d: %d\n", device, is_connected); }

// Makes no call while it waits for its input to close.
static int await_news(void) {
  int error = cbInit() ?: cbSetHotplugCallback(announce);
  puts("waiting");
  has_input(-1);
  return error;
}

static int list_users(void) {
  struct { unsigned pid; size_t bytes, instances; } users[8];
  int count = 8;
  void *gpu;
  int error = nvmlInit_v2() ?: nvmlDeviceGetHandleByIndex_v2(0, &gpu)
      ?: nvmlDeviceGetComputeRunningProcesses_v3(gpu, &count, users);
  for (int i = 0; i < count && !error; i++) printf("%u has %zu MiB\n", users[i].pid, users[i].bytes >> 26 << 6);
  return error;
}

static int describe(void) {
  int gpus = 0, error = cudaGetDeviceCount(&gpus) ?: round_trip();
  printf("attached %d, GPUs %d\n", egpusimIsAttached(), gpus);
  return error;
}

static int replace(void) {
  int error = describe();
  puts(egpusimReplaceMachine("[machine]\nlink = 'tb9'") ?: "taken");
  error = error ?: failed(egpusimReplaceMachine("[machine]\ngpus = 2")) ?: describe();
  double before = egpusimTime();
  puts(egpusimInject(2, "link-drop", 0, 0) ?: "taken");
  error = error ?: failed(egpusimInject(0, "link-drop", 0, 0)) ?: failed(egpusimSleep(100));
  printf("%.0f s later: error %d\n", egpusimTime() - before, round_trip());
  return error ?: failed(egpusimReplaceMachine(0)) ?: describe();
}

int main(int argc, char **argv) {
  int error = -1;
  setvbuf(stdout, 0, _IOLBF, 0);
#define ACT(name) if (!strcmp(argv[1], #name)) error = name();
  ACT(work) ACT(use_every_kind_of_memory) ACT(spin) ACT(outlive_a_pulled_cable)
  ACT(list_users) ACT(describe) ACT(replace) ACT(await_news)
  if (error) printf("error %d\n", error);
  return !!error;
}
