__device__ int calls;
__device__ int square(int x) { return atomicAdd(&calls, 1), x * x; }
