/* Products that each depend on the last, then operands on the host and nowhere. */
#include "blas_probe.h"

int cublasCreate_v2(), cublasSgemm_v2(), cublasSasum_v2(), cublasSscal_v2(), cublasStbmv_v2(), cudaMallocManaged();

int main(void) {
    void *handle, *a = operand(F32, 1), *sum = operand(F32, 2);
    float half = 0.5f, total = 0, *managed;
    cublasCreate_v2(&handle);
    for (int step = 0; step < 6; step++) cublasSgemm_v2(handle, N, T, 16, 16, 16, &half, a, 16, a, 16, &half, sum, 16);
    int status = cublasSasum_v2(handle, 256, sum, 1, &total);
    printf("sum %d %a\n", status, total);
    if (status) return 0;

    cudaMallocManaged(&managed, sizeof(float), 1);
    *managed = 8;
    cublasSscal_v2(handle, 1, &half, managed, 1);
    status = cudaDeviceSynchronize();
    printf("managed %d %.1f\n", status, *managed);
    STATUS("unsupported", cublasStbmv_v2(handle));
    cublasSscal_v2(handle, 1, &half, &total, 1);
    STATUS("wild", cudaDeviceSynchronize());
}
