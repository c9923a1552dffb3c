/* What the cuBLAS and cuBLASLt probes share: operands on the GPU, and printing them. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cudaMalloc(), cudaMemcpy(), cudaDeviceSynchronize(), cudaStreamCreate();

enum { F32 = 0, F64 = 1, F16 = 2, C32 = 4, C64 = 5, BF16 = 14 };
enum { N, T, H };
enum { COUNT = 512 };

static size_t part_bytes(int type) { return type == F64 || type == C64 ? 8 : type == F16 || type == BF16 ? 2 : 4; }

static void *on_gpu(const void *values, size_t bytes) {
    void *pointer;
    cudaMalloc(&pointer, bytes);
    cudaMemcpy(pointer, values, bytes, 1);
    return pointer;
}

/* Eighths from -1.375 to 1.375, which every type holds exactly. */
static void *operand(int type, int seed) {
    char bytes[COUNT * 8];
    for (int i = 0; i < COUNT; i++) {
        double wide = ((i * 7 + i / 5 + seed * 11) % 23 - 11) / 8.0;
        float single = wide;
        _Float16 half = wide;
        void *from = type == F16 ? (void *)&half : type == BF16 ? (char *)&single + 2 : part_bytes(type) == 8 ? (void *)&wide : &single;
        memcpy(bytes + i * part_bytes(type), from, part_bytes(type));
    }
    return on_gpu(bytes, sizeof bytes);
}

static void show_host(const char *name, int status, int type, const void *values, int parts) {
    printf("%s %d", name, status);
    for (int i = 0; i < parts; i++) {
        uint32_t bits = ((const uint16_t *)values)[i] << 16;
        float brain;
        memcpy(&brain, &bits, 4);
        printf(" %.7e", type == F16 ? (double)((const _Float16 *)values)[i] : type == BF16 ? brain : part_bytes(type) == 8 ? ((const double *)values)[i] : ((const float *)values)[i]);
    }
    printf("\n");
}

static void show(const char *name, int status, int type, const void *pointer, int parts) {
    double values[COUNT];
    int error = cudaMemcpy(values, pointer, parts * part_bytes(type), 2);
    show_host(name, error ? -error : status, type, values, parts);
}

#define STATUS(name, call) printf("%s %d\n", name, call)
