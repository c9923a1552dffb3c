/* Cases for CudaBridge's C interfaces. Each runs in a process of its own, named by argv[1]. */
#include <cuda/cuda_runtime.h>
#include <cudabridge.h>
#include <cudabridge/cb_log.h>
#include <cudabridge/egpu_safety.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CASE(name) void name(void)
#define IS(actual, expected) is((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define OK(call) IS(call, 0)
#define CHECK(condition) IS(!!(condition), 1)
#define SAYS(text, expected) CHECK(strcmp(text, expected) == 0)
/* Waits for the library's own thread, for a minute at most. */
#define EVENTUALLY(condition)                                                  \
    do {                                                                       \
        for (int tries = 0; tries < 30000 && !(condition); tries++) usleep(2000); \
        CHECK(condition);                                                      \
    } while (0)

void is(long long actual, long long expected, const char *what, const char *file, int line);
/* Applies a fault, with up to two KEY=VALUE settings. */
void inject(const char *kind, const char *first, const char *second);
void pass_seconds(double seconds);
/* A kernel that adds 1 to the word that its argument points at. */
cbFunction_t load_counter(void);
cbError_t count(cbFunction_t counter, void *word, cbStream_t stream);
