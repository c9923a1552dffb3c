/* Arguments that are easy to drop. Each must take effect or be refused. It needs two GPUs, prints
   the checks that fail, and ends with the number that it made. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *Handle;
typedef unsigned long long u64;

/* A call by its name, with the types that its arguments have. */
#define CALL(name, ...) ((int (*)())dlsym(RTLD_DEFAULT, #name))(__VA_ARGS__)
#define IS(value, wanted) check(__LINE__, #value, (long long)(value), (long long)(wanted))

enum { INVALID_VALUE = 1, INVALID_PTX = 218, NOT_SUPPORTED = 801 };

static int checks;

static void check(int line, const char *text, long long value, long long wanted) {
    if (value != wanted) printf("line %d: %s is %lld, not %lld\n", line, text, value, wanted);
    checks++;
}

static const char *PTX = ".version 8.0\n.target sm_86\n.address_size 64\n"
                         ".const .align 4 .b8 table[400];\n.visible .const .b8 letters[3] = {1};\n"
                         ".global .u32 other;\n.entry nothing() { ret; }";

static void *symbol(const char *name) { return dlsym(RTLD_DEFAULT, name); }

static void entry_points(void) {
    void *found;
    int how;
    CALL(cudaGetDriverEntryPoint_ptsz, "cuStreamQuery", &found, 0ULL, &how);
    IS(found, symbol("cuStreamQuery_ptsz"));
    CALL(cudaGetDriverEntryPointByVersion_ptsz, "cuStreamQuery", &found, 12000, 1ULL, &how);
    IS(found, symbol("cuStreamQuery"));
    CALL(cudaGetDriverEntryPoint_cuda12, "cuGraphGetEdges", &found, 0ULL, &how);
    IS(found, symbol("cuGraphGetEdges_v2"));
    CALL(cuGetProcAddress_v2, "cuCtxCreate", &found, 12000, 0ULL, &how);
    IS(found, symbol("cuCtxCreate_v3"));
    CALL(cuGetProcAddress_v2, "cuGraphAddNode", &found, 13000, 0ULL, &how);
    IS(found, symbol("cuGraphAddNode_v2"));
    IS(CALL(cuGetProcAddress_v2, "cuMemGetMemPool", &found, 12000, 0ULL, &how), 0);
    IS(found, 0), IS(how, 2);
    IS(CALL(cuGetProcAddress_v2, "cuInit", &found, 13010, 0ULL, &how), INVALID_VALUE);
}

static void kernels(void) {
    enum { CONST_BYTES = 2, DYNAMIC_SHARED = 8, CARVEOUT = 9 };
    Handle library, kernel, function, context;
    int value;
    IS(CALL(cuLibraryLoadData, &library, PTX, NULL, NULL, 0, (int[]){7}, NULL, 1), INVALID_VALUE);
    CALL(cuLibraryLoadData, &library, PTX, NULL, NULL, 0, NULL, NULL, 0);
    CALL(cuLibraryGetKernel, &kernel, library, "nothing");
    IS(CALL(cuKernelSetAttribute, DYNAMIC_SHARED, 70000, kernel, 1), 0);
    CALL(cuKernelGetAttribute, &value, DYNAMIC_SHARED, kernel, 0), IS(value, 48 << 10);
    CALL(cuKernelGetAttribute, &value, DYNAMIC_SHARED, kernel, 1), IS(value, 70000);

    CALL(cuCtxCreate_v2, &context, 0, 1), CALL(cuKernelGetFunction, &function, kernel);
    CALL(cuFuncGetAttribute, &value, DYNAMIC_SHARED, function), IS(value, 70000);
    CALL(cuFuncGetAttribute, &value, CONST_BYTES, function), IS(value, 403);
    CALL(cuFuncSetAttribute, function, CARVEOUT, 33);
    CALL(cuFuncGetAttribute, &value, CARVEOUT, function), IS(value, 33);
    IS(CALL(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, &value, function, 32, 0L, 2),
       INVALID_VALUE);
    CALL(cuCtxDestroy_v2, context);
}

static void link_log(void) {
    Handle linker;
    char log[200] = "", broken[] = ".version 8.0\n.entry k( {";
    int options[] = {5, 6};
    void *values[] = {log, (void *)sizeof log};
    CALL(cuLinkCreate_v2, 0, NULL, NULL, &linker);
    IS(CALL(cuLinkAddData_v2, linker, 1, broken, sizeof broken, "k", 2, options, values), INVALID_PTX);
    IS(strstr(log, "line ") != NULL, 1);
}

static void graphs(void) {
    Handle graph, nodes[2];
    char programmatic[8] = {1, 0, 1}, text[999] = "";
    struct { void *to; size_t pitch; unsigned value, size; size_t width, height; } fill = {0, 0, 77, 1, 8, 1};
    CALL(cudaMalloc, &fill.to, 8L), CALL(cudaGraphCreate, &graph, 0);
    for (int i = 0; i < 2; i++) CALL(cudaGraphAddMemsetNode, nodes + i, graph, NULL, 0L, &fill);
    IS(CALL(cudaGraphAddDependencies, graph, nodes, nodes + 1, programmatic, 1L), NOT_SUPPORTED);
    for (int verbose = 0; verbose < 2; verbose++) {
        CALL(cudaGraphDebugDotPrint, graph, "graph.dot", verbose);
        fread(text, 1, sizeof text - 1, fopen("graph.dot", "r"));
        IS(strstr(text, "77") != NULL, verbose);
    }
}

static void devices(void) {
    void *page = aligned_alloc(4096, 4096);
    IS(CALL(cudaHostRegister, page, 4096L, 4), INVALID_VALUE);
    IS(CALL(cudaHostRegister, page, 4096L, 8), NOT_SUPPORTED);

    int properties[252], pci[17], value;
    CALL(cudaGetDeviceProperties, properties, 0), CALL(cudaDeviceGetAttribute, &value, 139, 0);
    IS(properties[760 / 4], -1), IS(properties[768 / 4], -1), IS(properties[772 / 4], value);

    Handle device;
    u64 count;
    CALL(nvmlInit_v2), CALL(nvmlDeviceGetHandleByIndex_v2, 0, &device);
    CALL(nvmlDeviceGetPciInfo_v3, device, pci), IS(pci[8], properties[776 / 4]), IS(pci[8] & 0xffff, 0x10de);
    IS(CALL(nvmlDeviceGetTotalEccErrors, device, 1, 0, &count), 3);
    CALL(nvmlDeviceGetBrand, device, &value), IS(value, 14); /* An H100 is no GeForce. */
}

static void anisotropy(void) {
    const char *ptx = ".version 8.0\n.target sm_86\n.address_size 64\n"
                      ".entry sample(.param .u64 p) { .reg .u64 t; .reg .f32 f<5>;\n"
                      "ld.param.u64 t, [p]; mov.f32 f4, 0.5;\n"
                      "tex.grad.2d.v4.f32.f32 {f0, f1, f2, f3}, [t, {f4, f4}], {f4, f4}, {f4, f4}; ret; }";
    Handle module, kernel;
    struct { int kind; Handle array; char rest[128]; } resource = {0};
    CALL(cudaMallocArray, &resource.array, (int[]){32, 0, 0, 0, 2}, 8L, 8L, 0);
    CALL(cuModuleLoadData, &module, ptx), CALL(cuModuleGetFunction, &kernel, module, "sample");
    for (int most = 1; most <= 2; most++) {
        u64 texture;
        CALL(cudaCreateTextureObject, &texture, &resource, (int[18]){[11] = most}, NULL);
        IS(CALL(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&texture}, NULL),
           most > 1 ? NOT_SUPPORTED : 0);
    }
}

static void cublas(void) {
    enum { R_32F = 0, R_64F = 1, R_16F = 2, FILL_MODE = 6, EPILOGUE = 7, AUX = 11, AUX_LD = 12, AUX_TYPE = 22 };
    Handle handle, product, layout;
    float *gpu, host[3] = {3}, one = 1, zero = 0;
    u64 leading = 8;
    CALL(cublasCreate_v2, &handle), CALL(cudaMalloc, &gpu, 256L), CALL(cudaMemcpy, gpu, host, 12L, 1);
    IS(CALL(cublasDotEx, handle, 1, gpu, R_32F, 1, gpu, R_32F, 1, host, R_32F, R_64F), 15);

    float *kept = gpu + 2;
    CALL(cublasLtMatmulDescCreate, &product, 68, R_32F);
    CALL(cublasLtMatrixLayoutCreate, &layout, R_32F, 1L, 1L, 1L);
    CALL(cublasLtMatmulDescSetAttribute, product, EPILOGUE, &(int){160}, 4L);
    CALL(cublasLtMatmulDescSetAttribute, product, AUX, &kept, 8L);
    CALL(cublasLtMatmulDescSetAttribute, product, AUX_LD, &leading, 8L);
    CALL(cublasLtMatmulDescSetAttribute, product, AUX_TYPE, &(int){R_16F}, 4L);
#define MATMUL CALL(cublasLtMatmul, handle, product, &one, gpu, layout, gpu, layout, &zero, gpu + 1, layout, gpu + 1, layout, NULL, NULL, 0L, NULL)
    IS(MATMUL, 0);
    _Float16 square;
    CALL(cudaMemcpy, &square, kept, 2L, 2), IS(square, 9);
    CALL(cublasLtMatmulDescSetAttribute, product, FILL_MODE, &(int){0}, 4L);
    IS(MATMUL, 15);
}

static void other_libraries(void) {
    Handle handle, jacobi, generator;
    int sweeps;
    CALL(cusolverDnCreate, &handle), CALL(cusolverDnCreateSyevjInfo, &jacobi);
    IS(CALL(cusolverDnXsyevjGetSweeps, handle, jacobi, &sweeps), 9);
    IS(CALL(curandCreateGenerator, &generator, 142), 103);
    CALL(curandCreateGenerator, &generator, 101);
    IS(CALL(curandSetGeneratorOrdering, generator, 102), 103);
    IS(CALL(curandSetGeneratorOrdering, generator, 104), 103);
}

int main(void) {
    CALL(cudaFree, NULL);
    entry_points(), kernels(), link_log(), graphs(), devices(), anisotropy();
    cublas(), other_libraries();
    printf("%d checks\n", checks);
}
