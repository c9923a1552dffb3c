// Adds up the first squares with a function and a variable from another file.
#include <cstdlib>

extern __device__ int calls;
__device__ int square(int);
__global__ void sum(int *total) { atomicAdd(total, square(threadIdx.x + 1)); }

int main(int, char **argv) {
  int n = atoi(argv[1]), *total, called = 0;
  cudaMallocManaged(&total, sizeof *total);
  sum<<<1, n>>>(total);
  if (cudaMemcpyFromSymbol(&called, calls, sizeof called)) return 2;
  return called != n || *total != n * (n + 1) * (2 * n + 1) / 6;
}
