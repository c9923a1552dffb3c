// Launches a kernel that stores one word and reads it back; then times empty launches, each waited for.
#include "clock.h"

int cuInit(int), cuCtxCreate_v2(void **, int, int), cuCtxSynchronize(void);
int cuMemAlloc_v2(void **, size_t), cuMemcpyDtoH_v2(void *, void *, size_t);
int cuModuleLoadData(void **, const char *), cuModuleGetFunction(void **, void *, const char *);
int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **);

static const char *SOURCE =
    ".version 7.5\n.target sm_75\n.address_size 64\n"
    ".entry store(.param .u64 to) { .reg .u64 a; ld.param.u64 a, [to]; st.global.u32 [a], 42; }\n"
    ".entry empty() { ret; }\n";

int main(int argc, char **argv) {
  void *context, *module, *store, *empty, *buffer, *arguments[] = {&buffer};
  int result = 0, launches = atoi(argv[1]);
  CHECK(cuInit(0));
  CHECK(cuCtxCreate_v2(&context, 0, 0));
  CHECK(cuModuleLoadData(&module, SOURCE));
  CHECK(cuModuleGetFunction(&store, module, "store"));
  CHECK(cuModuleGetFunction(&empty, module, "empty"));
  CHECK(cuMemAlloc_v2(&buffer, 4));
  CHECK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0));
  CHECK(cuMemcpyDtoH_v2(&result, buffer, 4));
  CHECK(result != 42);
  TIME(launches, CHECK(cuLaunchKernel(empty, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)); CHECK(cuCtxSynchronize()));
}
