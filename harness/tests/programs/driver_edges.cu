// What the CUDA driver answers at its edges. driver_edges.expected is this program's output on an
// H200 with driver 580. Each probe runs in a process of its own, and prints one line.
#include <cuda.h>
#include <cuda_runtime.h>
#include <initializer_list>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SAY(value) printf(" %lld", (long long)(value))
#define BARE(name, ...)                                                     \
  if (argc < 2 || !strcmp(argv[1], #name)) {                                \
    fflush(stdout);                                                         \
    if (!fork()) {                                                          \
      printf(#name ":");                                                    \
      CUcontext c = 0, other = 0; CUmodule m = 0; CUfunction f = 0;         \
      CUdeviceptr d = 0, e = 0; CUstream s = 0; size_t size = 0;            \
      int n = 0, h[64] = {0}; void *p = 0, *arguments[] = {&d, &n};         \
      __VA_ARGS__;                                                          \
      printf("\n"); fflush(stdout); _exit(0);                               \
    }                                                                       \
    int status; wait(&status);                                              \
    if (status) printf(#name ": crashed\n");                                \
  }
#define PROBE(name, ...) \
  BARE(name, cuInit(0); cuCtxCreate(&c, 0, 0, 0); cuMemAlloc(&d, 256); cuMemsetD8(d, 0, 256); __VA_ARGS__)
#define HEAD ".version 7.5\n.target sm_75\n.address_size 64\n"

static const char *ADD = HEAD ".visible .global .u32 seven = 7;\n"
  ".visible .entry add(.param .u64 to, .param .u32 n) { .reg .u64 a; .reg .u32 v;"
  " ld.param.u64 a, [to]; ld.param.u32 v, [n]; red.global.add.u32 [a], v; ret; }\n";
static const char *CALLER = HEAD ".extern .func (.param .u32 r) nine();\n"
  ".visible .entry call(.param .u64 to) { .reg .u64 a; .reg .u32 v; .param .u32 r;"
  " call (r), nine, (); ld.param.u32 v, [r]; ld.param.u64 a, [to]; st.global.u32 [a], v; ret; }\n";
static const char *CALLEE = HEAD ".visible .func (.param .u32 r) nine() { st.param.u32 [r], 9; ret; }\n";

static int first(CUdeviceptr d) { int v = -1; cuMemcpyDtoH(&v, d, 4); return v; }
static CUfunction load_add(CUmodule *m) { CUfunction f; cuModuleLoadData(m, ADD); cuModuleGetFunction(&f, *m, "add"); return f; }
static CUresult launch(CUfunction f, void **each, void **extra = 0, CUstream s = 0) { return cuLaunchKernel(f, 1, 1, 1, 1, 1, 1, 0, s, each, extra); }
static CUresult link(CUlinkState state, const char *ptx) { return cuLinkAddData(state, CU_JIT_INPUT_PTX, (void *)ptx, strlen(ptx) + 1, 0, 0, 0, 0); }

int main(int argc, char **argv) {
  BARE(before_init, SAY(cuDriverGetVersion(&n)); SAY(cuDeviceGetCount(&n)); SAY(cuMemAlloc(&d, 4)); SAY(cuCtxGetCurrent(&c)); SAY(cuInit(1)); SAY(cuDeviceGetCount(&n)); SAY(cuInit(0)); SAY(cuDeviceGet(&n, 1)));
  BARE(no_context, cuInit(0); SAY(cuCtxGetCurrent(&c)); SAY(c == 0); SAY(cuMemAlloc(&d, 4)); SAY(cuCtxSynchronize()); SAY(cuCtxGetDevice(&n)); SAY(cuCtxPopCurrent(&c)); SAY(cuModuleLoadData(&m, ADD)); SAY(cuStreamSynchronize(0)); SAY(cuMemFree(0)); SAY(cuCtxSetCurrent(0)); SAY(cuCtxPushCurrent(0)); SAY(cuCtxDestroy(0)));
  BARE(primary_context, unsigned flags; cuInit(0); SAY(cuDevicePrimaryCtxRelease(0)); cuDevicePrimaryCtxGetState(0, &flags, &n); SAY(n); cuDevicePrimaryCtxRetain(&c, 0); cuDevicePrimaryCtxRetain(&other, 0); SAY(c == other); cuCtxGetCurrent(&other); SAY(other == 0); cuCtxSetCurrent(c); SAY(cuCtxDestroy(c)); cuDevicePrimaryCtxRelease(0); SAY(cuMemAlloc(&d, 4)); cuDevicePrimaryCtxRelease(0); cuDevicePrimaryCtxGetState(0, &flags, &n); SAY(n); SAY(cuMemAlloc(&d, 4)); cuDevicePrimaryCtxRetain(&other, 0); SAY(c == other); SAY(cuMemAlloc(&d, 4)));
  BARE(runtime_shares_the_primary, cudaMalloc(&p, 4); SAY(cuCtxGetCurrent(&c)); cuDevicePrimaryCtxRetain(&other, 0); SAY(c == other); SAY(cuMemsetD32((CUdeviceptr)p, 8, 1)); cudaMemcpy(&n, p, 4, cudaMemcpyDeviceToHost); SAY(n); SAY(cuMemFree((CUdeviceptr)p)); cuMemAlloc(&d, 0); SAY(cudaGetLastError()));
  PROBE(runtime_adopts_the_current, cudaMalloc(&p, 4); cuPointerGetAttribute(&other, CU_POINTER_ATTRIBUTE_CONTEXT, (CUdeviceptr)p); SAY(other == c); cudaSetDevice(0); cuCtxGetCurrent(&other); SAY(other == c));
  PROBE(context_stack, CUcontext top; unsigned v; cuCtxCreate(&other, 0, CU_CTX_SCHED_BLOCKING_SYNC, 0); cuCtxGetFlags(&v); SAY(v); cuCtxGetApiVersion(other, &v); SAY(v); cuCtxPopCurrent(&top); SAY(top == other); cuCtxGetCurrent(&top); SAY(top == c); cuCtxPushCurrent(other); cuCtxDestroy(other); cuCtxGetCurrent(&top); SAY(top == c); SAY(cuCtxCreate(&other, 0, 1 << 20, 0)); SAY(cuCtxCreate(&other, 0, 0, 5)));
  PROBE(two_contexts, f = load_add(&m); cuStreamCreate(&s, 0); cuMemsetD32(d, 3, 1); cuCtxSynchronize(); cuCtxCreate(&other, 0, 0, 0); SAY(first(d)); cuMemAlloc(&e, 4); SAY(cuMemcpyDtoD(e, d, 4)); SAY(first(e)); SAY(launch(f, arguments)); SAY(launch(f, arguments, 0, s)); SAY(cuStreamSynchronize(s)); SAY(cuMemFree(d)));
  PROBE(allocation_edges, SAY(cuMemAlloc(&e, 0)); SAY(cuMemAlloc(&e, 1ull << 42)); SAY(cuMemFree(0)); SAY(cuMemFree(d + 4)); SAY(cuMemAllocHost(&p, 0)); SAY(cuMemAllocManaged(&e, 0, 1)); SAY(cuMemAllocPitch(&e, &size, 10, 2, 3)); SAY(cuMemAllocPitch(&e, &size, 10, 2, 4)); SAY(size); SAY(cuMemAllocAsync(&e, 0, 0)));
  PROBE(address_range, SAY(cuMemGetAddressRange(&e, &size, d + 100)); SAY(e == d); SAY(size); SAY(cuMemGetAddressRange(&e, &size, (CUdeviceptr)h)));
  PROBE(pointer_attributes, SAY(cuPointerGetAttribute(&n, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, d)); SAY(n); SAY(cuPointerGetAttribute(&p, CU_POINTER_ATTRIBUTE_HOST_POINTER, d)); SAY(cuPointerGetAttribute(&n, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)h)); cuMemAllocManaged(&e, 4, 1); cuPointerGetAttribute(&n, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, e); SAY(n); for (int which : {6, 8, 13}) { n = -1; cuPointerGetAttribute(&n, (CUpointer_attribute)which, d); SAY(n); } CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE; p = &n; SAY(cuPointerGetAttributes(1, &which, &p, (CUdeviceptr)h)); SAY(n));
  PROBE(memsets, SAY(cuMemsetD16(d, 0x0102, 2)); SAY(first(d)); SAY(cuMemsetD16(d + 1, 1, 1)); SAY(cuMemsetD32(d + 2, 1, 1)); SAY(cuMemsetD32(d, 1, 65)); SAY(cuMemsetD2D32(d, 16, 5, 1, 2)); SAY(first(d + 16)); SAY(cuMemsetD2D32(d, 6, 5, 1, 2)); SAY(cuStreamWriteValue32(0, d, 11, 0)); SAY(first(d)));
  PROBE(copies, h[0] = 4; SAY(cuMemcpyHtoD(d, h, 257)); SAY(cuMemcpyHtoD((CUdeviceptr)(h + 1), h, 4)); SAY(cuMemcpyDtoH(h + 1, (CUdeviceptr)h, 4)); SAY(cuMemcpyDtoD(d, (CUdeviceptr)h, 4)); SAY(cuMemcpy(d, (CUdeviceptr)h, 4)); SAY(first(d)); SAY(cuMemcpyHtoD(d, 0, 4)); SAY(cuMemcpyHtoD(0, 0, 0)));
  PROBE(copy_2d, for (n = 0; n < 64; n++) h[n] = n; CUDA_MEMCPY2D x = {}; x.srcMemoryType = CU_MEMORYTYPE_HOST; x.srcHost = h; x.srcPitch = 32; x.srcXInBytes = 4; x.srcY = 1; x.dstMemoryType = CU_MEMORYTYPE_DEVICE; x.dstDevice = d; x.dstPitch = 16; x.WidthInBytes = 8; x.Height = 2; SAY(cuMemcpy2D(&x)); SAY(first(d + 20)); x.dstPitch = 4; SAY(cuMemcpy2D(&x)); x.dstPitch = 0; SAY(cuMemcpy2D(&x)); x.dstMemoryType = (CUmemorytype)0; SAY(cuMemcpy2D(&x)));
  PROBE(bad_modules, SAY(cuModuleLoadData(&m, "not ptx")); SAY(cuModuleLoadData(&m, "")); SAY(cuModuleLoadData(&m, 0)); SAY(cuModuleLoadData(&m, HEAD ".entry k( {")); SAY(cuModuleLoadData(&m, HEAD ".entry k() { frob; }")); SAY(cuModuleLoadData(&m, CALLER)); SAY(cuModuleLoadData(&m, HEAD)); SAY(cuModuleLoad(&m, "no-such-file")); SAY(cuModuleUnload(0)); SAY(cuCtxSynchronize()));
  PROBE(error_log, char log[512] = ""; CUjit_option keys[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES}; void *values[] = {log, (void *)sizeof log}; SAY(cuModuleLoadDataEx(&m, HEAD ".entry k( {", 2, keys, values)); SAY(strstr(log, "line 4") != 0); SAY((size_t)values[1] == strlen(log)));
  PROBE(module_contents, CUfunction again; unsigned count; const char *name; f = load_add(&m); cuModuleGetFunction(&again, m, "add"); SAY(again == f); SAY(cuModuleGetFunction(&again, m, "sub")); SAY(cuModuleGetGlobal(&e, &size, m, "seven")); SAY(size); SAY(first(e)); SAY(cuModuleGetGlobal(&e, 0, m, "eight")); SAY(cuModuleGetGlobal(0, 0, m, "seven")); cuModuleGetFunctionCount(&count, m); SAY(count); cuFuncGetName(&name, f); printf(" %s", name); size_t offset; cuFuncGetParamInfo(f, 1, &offset, &size); SAY(offset); SAY(size); SAY(cuFuncGetParamInfo(f, 2, &offset, &size)); cuFuncGetAttribute(&n, CU_FUNC_ATTRIBUTE_PTX_VERSION, f); SAY(n));
  PROBE(launch_arguments, f = load_add(&m); struct { CUdeviceptr to; int n; } packed = {d, 5}; size = 12; void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END}; SAY(launch(f, 0, extra)); SAY(first(d)); SAY(launch(f, arguments, extra)); SAY(launch(f, 0)); SAY(launch(0, arguments)); size = 16; SAY(launch(f, 0, extra)); size = 8; SAY(launch(f, 0, extra)); SAY(cuLaunchKernel(f, 1, 1, 1, 2000, 1, 1, 0, 0, arguments, 0)); SAY(cuLaunchKernel(f, 0, 1, 1, 1, 1, 1, 0, 0, arguments, 0)));
  PROBE(linking, CUlinkState state; cuLinkCreate(0, 0, 0, &state); SAY(link(state, CALLER)); SAY(link(state, CALLEE)); SAY(cuLinkComplete(state, &p, &size)); SAY(cuModuleLoadData(&m, p)); cuLinkDestroy(state); cuModuleGetFunction(&f, m, "call"); launch(f, arguments); SAY(first(d)); cuLinkCreate(0, 0, 0, &state); SAY(link(state, HEAD ".entry k( {")));
  PROBE(libraries, CUlibrary library; CUkernel k; SAY(cuLibraryLoadData(&library, ADD, 0, 0, 0, 0, 0, 0)); SAY(cuLibraryGetKernel(&k, library, "sub")); cuLibraryGetKernel(&k, library, "add"); n = 2; SAY(launch((CUfunction)k, arguments)); SAY(cuKernelGetFunction(&f, k)); launch(f, arguments); SAY(first(d)); cuCtxCreate(&other, 0, 0, 0); cuLibraryGetGlobal(&e, 0, library, "seven"); SAY(first(e)); SAY(cuLibraryUnload(library)));
  PROBE(fault_ends_the_context, f = load_add(&m); d = 0; launch(f, arguments); SAY(cuCtxSynchronize()); SAY(cuMemAlloc(&e, 4)); SAY(cuModuleLoadData(&m, ADD)); SAY(cuCtxGetDevice(&n)); SAY(cuCtxDestroy(c)));
  BARE(entry_points, CUdriverProcAddressQueryResult how; SAY(cuGetProcAddress("cuMemAlloc", &p, 12000, 0, &how)); SAY(p == (void *)cuMemAlloc); SAY(how); SAY(cuGetProcAddress("cuNothing", &p, 12000, 0, &how)); SAY(p == 0); SAY(how); cuGetProcAddress("cuMemAlloc_v2", &p, 12000, 0, &how); SAY(how); cuGetProcAddress("cuCtxCreate", &p, 11000, 0, &how); SAY(p == (void *)cuCtxCreate); cuGetProcAddress("cuCtxCreate", &p, 13000, 0, &how); SAY(p == (void *)cuCtxCreate); cuGetProcAddress("cuLaunchKernel", &p, 13000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, &how); SAY(p == (void *)cuLaunchKernel); SAY(cuGetProcAddress("cuInit", &p, 99000, 0, &how)));
  BARE(error_text, const char *name, *text; for (int code : {0, 1, 2, 3, 4, 9, 46, 100, 101, 200, 201, 209, 214, 218, 301, 400, 500, 600, 700, 702, 709, 719, 801, 999}) { name = text = 0; n = cuGetErrorName((CUresult)code, &name); cuGetErrorString((CUresult)code, &text); printf(" %d|%s|%s;", n, name ? name : "-", text ? text : "-"); });
}
