// A CUDA program as C++, on the cb* functions.
#define CUDABRIDGE_COMPAT_MODE
#include <cudabridge.h>
#include <cudabridge/cb_log.h>
#include <cudabridge/cudabridge_python.h>
#include <cudabridge/egpu_safety.h>

int main() {
    dim3 grid = {7, 1, 1};
    unsigned *managed;
    void *device;
    bool failed = cudaSetDevice(0) || cudaMalloc(&device, 4) || cudaMallocManaged(&managed, 4, 1) ||
                  cudaMemcpy(device, &grid.x, 4, cudaMemcpyHostToDevice) ||
                  cudaMemcpy(managed, device, 4, cudaMemcpyDeviceToHost);
    return failed || *managed != 7 || cudaGetLastError() != cudaSuccess;
}
