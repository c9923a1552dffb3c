#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define CHECK(call) if (call) fprintf(stderr, "failed: %s\n", #call), exit(1)

static double seconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

// Prints the wall and CPU seconds of one round, after one round to warm up.
#define TIME(rounds, ...)                                                                   \
  if (rounds) {                                                                             \
    __VA_ARGS__;                                                                            \
    double wall = seconds(CLOCK_MONOTONIC), cpu = seconds(CLOCK_PROCESS_CPUTIME_ID);        \
    for (int round = 0; round < rounds; round++) { __VA_ARGS__; }                           \
    wall = seconds(CLOCK_MONOTONIC) - wall, cpu = seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu;  \
    printf("%g %g\n", wall / rounds, cpu / rounds);                                         \
  }
