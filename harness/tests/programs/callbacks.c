/* Queues callbacks and a host function behind a kernel, and prints what each was told.
   usage: callbacks sound|wild|exit */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef void *Handle;
int cudaMalloc(void **, size_t), cudaStreamCreate(Handle *), cudaStreamSynchronize(Handle);
int cudaStreamAddCallback(Handle, void (*)(Handle, int, void *), void *, unsigned);
int cudaLaunchHostFunc(Handle, void (*)(void *), void *);
int cuModuleLoadData(Handle *, const char *), cuModuleGetFunction(Handle *, Handle, const char *);
int cuLaunchKernel(Handle, int, int, int, int, int, int, int, Handle, void **, void **);

static const char *PTX = ".version 8.0\n.target sm_86\n.address_size 64\n"
                         ".entry store(.param .u64 to) { .reg .u64 to64;\n"
                         "ld.param.u64 to64, [to]; nanosleep.u32 500000;\n"
                         "st.global.u32 [to64], 1; ret; }";

static atomic_int calls;
static int exits_on_error;

static void callback(Handle stream, int status, void *name) {
    printf("%s %d\n", (char *)name, status);
    if (status && exits_on_error) exit(7);
    calls++;
}

static void host_function(void *unused) { puts("host function"); }

int main(int argc, char **argv) {
    Handle module, kernel, stream, other;
    void *good, *wild = (void *)8;
    exits_on_error = !strcmp(argv[1], "exit");
    cudaMalloc(&good, 4), cudaStreamCreate(&stream), cudaStreamCreate(&other);
    cuModuleLoadData(&module, PTX), cuModuleGetFunction(&kernel, module, "store");

    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&good}, 0);
    cudaStreamAddCallback(stream, callback, "before", 0);
    void **target = strcmp(argv[1], "sound") ? &wild : &good;
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){target}, 0);
    cudaStreamAddCallback(stream, callback, "first", 0);
    cudaLaunchHostFunc(stream, host_function, 0);
    cudaStreamAddCallback(stream, callback, "second", 0);

    /* They must come although the program makes no call. */
    for (int tries = 0; tries < 3000 && calls < 3; tries++) usleep(10000);
    printf("synchronize %d\n", cudaStreamSynchronize(stream));
    int queued = cudaStreamAddCallback(other, callback, "late", 0);
    cudaStreamSynchronize(other);
    printf("queued %d\n", queued);
}
