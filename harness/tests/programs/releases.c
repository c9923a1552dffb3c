/* Built once for CUDA 12 and once for 13, each as a library, and then as a program that has both. */
#include <dlfcn.h>
#include <stdio.h>

typedef void *Handle;

#if RELEASE == 12
int cudaGraphGetEdges(Handle, Handle *, Handle *, size_t *);
#define EDGES(graph, count) cudaGraphGetEdges(graph, 0, 0, count)
#define REPORT report_12
#elif RELEASE == 13
int cudaGraphGetEdges(Handle, Handle *, Handle *, void *, size_t *);
#define EDGES(graph, count) cudaGraphGetEdges(graph, 0, 0, 0, count)
#define REPORT report_13
#endif

#ifdef RELEASE
int cudaRuntimeGetVersion(int *), cudaGraphCreate(Handle *, unsigned);
int cudaGraphAddEmptyNode(Handle *, Handle, Handle *, size_t);

void REPORT(void) {
    Handle graph, first, second;
    int version = 0;
    size_t edges = 0;
    cudaRuntimeGetVersion(&version), cudaGraphCreate(&graph, 0);
    cudaGraphAddEmptyNode(&first, graph, 0, 0), cudaGraphAddEmptyNode(&second, graph, &first, 1);
    int status = EDGES(graph, &edges);
    printf("%d %d %zu\n", version, status, edges);
}
#else
/* Each argument is a library to open for all to see, in that order. */
int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        Handle library = dlopen(argv[i], RTLD_NOW | RTLD_GLOBAL);
        if (!library) return puts(dlerror());
        void (*report)(void) = dlsym(library, "report_12") ?: dlsym(library, "report_13");
        int (*get_version)(int *) = dlsym(library, "cudaRuntimeGetVersion"), version = 0;
        if (report) report();
        else get_version(&version), printf("%d\n", version);
    }
}
#endif
