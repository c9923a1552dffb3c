/* cuBLAS: results and statuses. Each line is a name, a status and values. */
#include "blas_probe.h"

int cublasCreate_v2(), cublasDestroy_v2(), cublasSetPointerMode_v2(), cublasGetPointerMode_v2(), cublasSetMathMode(),
    cublasGetMathMode(), cublasSetStream_v2(), cublasGetStream_v2(), cublasSetWorkspace_v2(), cublasSetAtomicsMode(),
    cublasSetVector(), cublasGetVector(), cublasSetMatrix(), cublasGetMatrix(), cublasSaxpy_v2(), cublasZaxpy_v2(),
    cublasSaxpy_v2_64(), cublasAxpyEx(), cublasSscal_v2(), cublasCsscal_v2(), cublasCscal_v2(), cublasScalEx(),
    cublasDcopy_v2(), cublasSswap_v2(), cublasSdot_v2(), cublasCdotc_v2(), cublasZdotu_v2(), cublasDotEx(),
    cublasSnrm2_v2(), cublasDnrm2_v2(), cublasScnrm2_v2(), cublasNrm2Ex(), cublasSasum_v2(), cublasDzasum_v2(),
    cublasIsamax_v2(), cublasIsamin_v2(), cublasIcamax_v2(), cublasSrot_v2(), cublasCrot_v2(), cublasCsrot_v2(),
    cublasSrotg_v2(), cublasCrotg_v2(), cublasSrotm_v2(), cublasDrotmg_v2(), cublasSgemv_v2(), cublasCgemv_v2(),
    cublasSgemvStridedBatched(), cublasSger_v2(), cublasSgeam(), cublasSgemm_v2(), cublasDgemm_v2(), cublasZgemm_v2(),
    cublasHgemm(), cublasGemmEx(), cublasSgemmEx(), cublasSgemmBatched(), cublasSgemmStridedBatched(),
    cublasGemmStridedBatchedEx(), cublasGemmBatchedEx(), cublasDgetrfBatched();
const char *cublasGetStatusName(), *cublasGetStatusString();

static void *h, *x, *y, *a;
static float alpha[] = {1.5f, -0.5f}, beta[] = {-0.25f, 2}, zero[2], one[] = {1, 0}, r[8];
static double wide_alpha[] = {1.5, -0.5}, wide_beta[] = {-0.25, 2}, wide[8];
static _Float16 half_alpha = 1.5, half_beta = -0.25;

static void fresh(int type) { x = operand(type, 1), y = operand(type, 2), a = operand(type, 3); }
#define Y(name, type, parts, call) (fresh(type), show(name, call, type, y, parts))
#define R(name, type, result, parts, call) (fresh(type), r[0] = wide[0] = 9, show_host(name, call, type, result, parts))
#define INDEX(name, type, call) (fresh(type), i = -1, s = call, printf("%s %d %d\n", name, s, i))

static void level1(void) {
    int i, s;
    Y("axpy", F32, 8, cublasSaxpy_v2(h, 3, alpha, x, 1, y, 2));
    Y("axpy-backwards", F32, 6, cublasSaxpy_v2(h, 3, alpha, x, -2, y, 1));
    Y("axpy-both-backwards", F32, 6, cublasSaxpy_v2(h, 3, alpha, x, -1, y, -2));
    Y("axpy-one-x", F32, 4, cublasSaxpy_v2(h, 3, alpha, x, 0, y, 1));
    Y("axpy-negative-n", F32, 2, cublasSaxpy_v2(h, -1, alpha, x, 1, y, 1));
    Y("axpy-null-handle", F32, 2, cublasSaxpy_v2(NULL, 2, alpha, x, 1, y, 1));
    Y("axpy-64", F32, 4, cublasSaxpy_v2_64(h, 3L, alpha, x, -1L, y, 1L));
    Y("zaxpy", C64, 6, cublasZaxpy_v2(h, 2, wide_alpha, x, 2, y, 1));
    Y("axpy-half", F16, 4, cublasAxpyEx(h, 3, alpha, F32, x, F16, 1, y, F16, 1, F32));
    Y("axpy-mixed", F32, 2, cublasAxpyEx(h, 3, alpha, F32, x, F16, 1, y, F32, 1, F32));
    Y("scal", F32, 6, cublasSscal_v2(h, 3, alpha, y, 2));
    Y("scal-backwards", F32, 3, cublasSscal_v2(h, 3, alpha, y, -1));
    Y("csscal", C32, 4, cublasCsscal_v2(h, 2, alpha, y, 1));
    Y("cscal", C32, 4, cublasCscal_v2(h, 2, alpha, y, 1));
    Y("scal-brain", BF16, 4, cublasScalEx(h, 3, alpha, F32, y, BF16, 1, F32));
    Y("copy", F64, 6, cublasDcopy_v2(h, 3, x, -1, y, 2));
    Y("swap-y", F32, 6, cublasSswap_v2(h, 3, x, 2, y, -1));
    show("swap-x", 0, F32, x, 6);
    R("dot", F32, r, 1, cublasSdot_v2(h, 100, x, 2, y, -1, r));
    R("dot-empty", F32, r, 1, cublasSdot_v2(h, 0, x, 1, y, 1, r));
    R("dot-negative-n", F32, r, 1, cublasSdot_v2(h, -2, x, 1, y, 1, r));
    R("dotc", C32, r, 2, cublasCdotc_v2(h, 9, x, 1, y, 1, r));
    R("dotu", C64, wide, 2, cublasZdotu_v2(h, 9, x, 1, y, 1, wide));
    R("dot-half", F16, r, 1, cublasDotEx(h, 9, x, F16, 1, y, F16, 1, r, F16, F32));
    R("nrm2", F32, r, 1, cublasSnrm2_v2(h, 50, x, 3, r));
    R("nrm2-backwards", F32, r, 1, cublasSnrm2_v2(h, 5, x, -1, r));
    R("cnrm2", C32, r, 1, cublasScnrm2_v2(h, 7, x, 1, r));
    R("nrm2-half", F16, r, 1, cublasNrm2Ex(h, 7, x, F16, 1, r, F16, F32));
    R("nrm2-huge", F64, wide, 1, cublasDnrm2_v2(h, 2, on_gpu((double[]){3e200, 4e200}, 16), 1, wide));
    R("asum", F32, r, 1, cublasSasum_v2(h, 50, x, 2, r));
    R("asum-no-step", F32, r, 1, cublasSasum_v2(h, 5, x, 0, r));
    R("zasum", C64, wide, 1, cublasDzasum_v2(h, 5, x, 1, wide));
    INDEX("amax", F32, cublasIsamax_v2(h, 100, x, 1, &i));
    INDEX("amin", F32, cublasIsamin_v2(h, 100, y, 2, &i));
    INDEX("camax", C32, cublasIcamax_v2(h, 20, x, 1, &i));
    INDEX("amax-empty", F32, cublasIsamax_v2(h, 0, x, 1, &i));
    INDEX("amax-backwards", F32, cublasIsamax_v2(h, 4, x, -1, &i));
    Y("rot-y", F32, 4, cublasSrot_v2(h, 3, x, 1, y, 1, alpha, beta));
    show("rot-x", 0, F32, x, 4);
    Y("crot-y", C32, 4, cublasCrot_v2(h, 2, x, 1, y, 1, alpha, beta));
    show("crot-x", 0, C32, x, 4);
    Y("csrot", C32, 4, cublasCsrot_v2(h, 2, x, 1, y, 1, alpha, beta));
    for (int flag = -2; flag <= 1; flag++) {
        Y("rotm-y", F32, 3, cublasSrotm_v2(h, 3, x, 1, y, 1, (float[]){flag, 2, 3, 4, 5}));
        show("rotm-x", 0, F32, x, 3);
    }
    float pairs[][4] = {{3, 4}, {-4, 3}, {0, -2}, {0, 0}, {2, 0}};
    for (i = 0; i < 5; i++) show_host("rotg", cublasSrotg_v2(h, pairs[i], pairs[i] + 1, pairs[i] + 2, pairs[i] + 3), F32, pairs[i], 4);
    float both[][8] = {{1, 2, 3, -4}, {0, 0, 3, -4}};
    for (i = 0; i < 2; i++) show_host("crotg", cublasCrotg_v2(h, both[i], both[i] + 2, both[i] + 6, both[i] + 4), F32, both[i], 7);
    double fours[][9] = {{2, 3, 4, 1}, {2, 3, 1, 4}, {-1, 3, 1, 4}, {2, 3, 1, 0}, {1e-9, 2e9, 3, 1e-12}};
    for (i = 0; i < 5; i++) show_host("rotmg", cublasDrotmg_v2(h, fours[i], fours[i] + 1, fours[i] + 2, fours[i] + 3, fours[i] + 4), F64, fours[i], 9);
}

static void level2(void) {
    Y("gemv", F32, 6, cublasSgemv_v2(h, N, 3, 4, alpha, a, 5, x, 1, beta, y, 2));
    Y("gemv-t", F32, 5, cublasSgemv_v2(h, T, 3, 4, alpha, a, 3, x, -2, beta, y, -1));
    Y("gemv-h", C32, 6, cublasCgemv_v2(h, H, 2, 3, alpha, a, 2, x, 1, beta, y, 1));
    Y("gemv-no-columns", F32, 3, cublasSgemv_v2(h, N, 3, 0, alpha, a, 3, x, 1, beta, y, 1));
    Y("gemv-batched", F32, 8, cublasSgemvStridedBatched(h, N, 3, 2, alpha, a, 3, 6LL, x, 1, 2LL, beta, y, 1, 4LL, 2));
    STATUS("gemv-short-lda", cublasSgemv_v2(h, T, 3, 2, alpha, a, 2, x, 1, beta, y, 1));
    STATUS("gemv-no-step", cublasSgemv_v2(h, N, 3, 2, alpha, a, 3, x, 0, beta, y, 1));
    STATUS("gemv-negative", cublasSgemv_v2(h, N, -3, 2, alpha, a, 3, x, 1, beta, y, 1));
    Y("ger", F32, 8, cublasSger_v2(h, 3, 2, alpha, x, 1, a, -2, y, 4));
    Y("geam", F32, 8, cublasSgeam(h, T, N, 3, 2, alpha, x, 2, beta, a, 3, y, 4));
    Y("geam-no-b", F32, 6, cublasSgeam(h, T, N, 3, 2, one, x, 2, zero, NULL, 3, y, 3));
}

static void **thirds(char *base, int step) { return on_gpu((void *[]){base + 2 * step, base, base + step}, 24); }

static void level3(void) {
    for (int ta = N; ta <= T; ta++)
        for (int tb = N; tb <= T; tb++) Y("gemm", F32, 8, cublasSgemm_v2(h, ta, tb, 3, 2, 5, alpha, a, 6, x, 7, beta, y, 4));
    Y("dgemm", F64, 6, cublasDgemm_v2(h, N, H, 3, 2, 40, wide_alpha, a, 3, x, 2, wide_beta, y, 3));
    Y("zgemm", C64, 8, cublasZgemm_v2(h, H, T, 2, 2, 3, wide_alpha, a, 3, x, 2, wide_beta, y, 2));
    Y("~hgemm", F16, 6, cublasHgemm(h, N, N, 3, 2, 4, &half_alpha, a, 3, x, 4, &half_beta, y, 3));
    Y("gemm-no-depth", F32, 4, cublasSgemm_v2(h, N, N, 2, 2, 0, alpha, a, 2, x, 1, beta, y, 2));
    Y("gemm-no-rows", F32, 2, cublasSgemm_v2(h, N, N, 0, 2, 2, alpha, NULL, 1, NULL, 2, beta, NULL, 1));
    Y("gemm-zero-alpha", F32, 1, cublasSgemm_v2(h, N, N, 1, 1, 1, zero, on_gpu((float[]){NAN}, 4), 1, x, 1, beta, y, 1));
    void *unknown = on_gpu((float[]){NAN}, 4);
    show("gemm-zero-beta", cublasSgemm_v2(h, N, N, 1, 1, 1, alpha, a, 1, x, 1, zero, unknown, 1), F32, unknown, 1);
    STATUS("gemm-short-lda", cublasSgemm_v2(h, T, N, 2, 2, 3, alpha, a, 2, x, 3, beta, y, 2));
    STATUS("gemm-short-ldb", cublasSgemm_v2(h, N, N, 2, 2, 3, alpha, a, 2, x, 2, beta, y, 2));
    STATUS("gemm-short-ldc", cublasSgemm_v2(h, N, N, 2, 2, 3, alpha, a, 2, x, 3, beta, y, 1));
    STATUS("gemm-zero-ld", cublasSgemm_v2(h, N, N, 0, 0, 0, alpha, a, 0, x, 0, beta, y, 0));
    STATUS("gemm-negative", cublasSgemm_v2(h, N, N, 2, -2, 3, alpha, a, 2, x, 3, beta, y, 2));
    STATUS("gemm-bad-op", cublasSgemm_v2(h, 7, N, 2, 2, 2, alpha, a, 2, x, 2, beta, y, 2));
    STATUS("gemm-conjugate-op", cublasSgemm_v2(h, 3, N, 2, 2, 2, alpha, a, 2, x, 2, beta, y, 2));
    Y("batched", F32, 12, cublasSgemmBatched(h, N, T, 2, 2, 3, alpha, thirds(a, 24), 2, thirds(x, 40), 2, beta, thirds(y, 16), 2, 3));
    Y("batched-ex", F16, 12, cublasGemmBatchedEx(h, N, T, 2, 2, 3, alpha, thirds(a, 32), F16, 2, thirds(x, 16), F16, 2, beta, thirds(y, 16), F16, 2, 3, 68, -1));
    Y("strided", F32, 12, cublasSgemmStridedBatched(h, T, N, 2, 2, 3, alpha, a, 3, 0LL, x, 3, 7LL, beta, y, 2, 5LL, 2));
    Y("interleaved", F32, 8, cublasGemmStridedBatchedEx(h, N, N, 2, 2, 3, alpha, a, F32, 4, 2LL, x, F32, 3, 6LL, zero, y, F32, 4, 2LL, 2, 68, -1));
    STATUS("strided-negative", cublasSgemmStridedBatched(h, N, N, 2, 2, 2, alpha, a, 2, 4LL, x, 2, 4LL, beta, y, 2, 4LL, -1));
    STATUS("strided-none", cublasSgemmStridedBatched(h, N, N, 2, 2, 2, alpha, a, 2, 4LL, x, 2, 4LL, beta, y, 2, 4LL, 0));
    Y("sgemm-ex", F16, 4, cublasSgemmEx(h, N, N, 2, 2, 3, alpha, a, F16, 2, x, F16, 3, beta, y, F16, 2));
    STATUS("bad-algorithm", cublasGemmEx(h, N, N, 2, 2, 2, alpha, a, F32, 2, x, F32, 2, beta, y, F32, 2, 68, 500));
    STATUS("mixed-inputs", cublasGemmEx(h, N, N, 2, 2, 2, alpha, a, F16, 2, x, F32, 2, beta, y, F32, 2, 68, -1));
    int types[] = {F16, BF16, F32, F64, C32, C64}, computes[] = {64, 65, 68, 69, 70, 71, 74, 75, 77, 0, 1, 2, 55};
    for (int c = 0; c < 13; c++) {
        printf("types %d:", computes[c]);
        for (int in = 0; in < 6; in++)
            for (int out = 0; out < 6; out++)
                printf(" %d", cublasGemmEx(h, N, N, 2, 2, 2, wide_alpha, a, types[in], 2, x, types[in], 2, wide_beta, y, types[out], 2, computes[c], -1));
        printf("\n");
    }
    void *brain = operand(BF16, 4), *single = operand(F32, 5);
    show("brain-to-single", cublasGemmEx(h, T, N, 2, 2, 8, alpha, brain, BF16, 8, brain, BF16, 8, beta, single, F32, 2, 68, -1), F32, single, 4);
    fresh(F64);
    int *numbers = on_gpu((int[8]){0}, 32), got[8], s = cublasDgetrfBatched(h, 3, on_gpu((void *[]){y, on_gpu((double[12]){1, 2, 0, 0, 2, 4}, 96)}, 16), 4, numbers, numbers + 6, 2);
    show("getrf", s, F64, y, 12);
    cudaMemcpy(got, numbers, sizeof got, 2);
    printf("getrf-pivots %d %d %d %d %d %d %d %d\n", got[0], got[1], got[2], got[3], got[4], got[5], got[6], got[7]);
}

/* Multiplies by the identity, and prints what is left of each element's excess over 1, in units of 2^-13. */
static void rounding(const char *name, int compute) {
    static float values[128 * 128], identity[128 * 128];
    for (int i = 0; i < 128 * 128; i++) values[i] = 1 + i % 20 / 8192.0f, identity[i] = i % 129 == 0;
    void *out = on_gpu(values, sizeof values), *in = on_gpu(values, sizeof values), *unit = on_gpu(identity, sizeof identity);
    printf("%s %d", name, compute ? cublasGemmEx(h, N, N, 128, 128, 128, one, in, F32, 128, unit, F32, 128, zero, out, F32, 128, compute, -1)
                                  : cublasSgemm_v2(h, N, N, 128, 128, 128, one, in, 128, unit, 128, zero, out, 128));
    cudaMemcpy(values, out, sizeof values, 2);
    for (int i = 0; i < 20; i++) printf(" %d", (int)((values[i] - 1) * 8192));
    printf("\n");
}

static void modes(void) {
    int mode = -1;
    void *stream, *got = NULL;
    rounding("default-math", 0), rounding("fast-tf32", 77), rounding("fast-half", 74), rounding("fast-brain", 75);
    STATUS("set-tf32", cublasSetMathMode(h, 3));
    rounding("tf32-math", 0), rounding("tf32-math-ex", 68), rounding("tf32-math-pedantic", 69);
    cublasGetMathMode(h, &mode), STATUS("math-mode", mode);
    STATUS("bad-math", cublasSetMathMode(h, 7));
    STATUS("flagged-math", cublasSetMathMode(h, 16));
    STATUS("bad-pointer-mode", cublasSetPointerMode_v2(h, 2));
    STATUS("bad-atomics", cublasSetAtomicsMode(h, 2));
    STATUS("odd-workspace", cublasSetWorkspace_v2(h, (char *)x + 4, 256L));
    cudaStreamCreate(&stream), cublasSetStream_v2(h, stream), cublasGetStream_v2(h, &got);
    STATUS("same-stream", got == stream);
    Y("host-mode-device-result", F32, 1, cublasSdot_v2(h, 4, x, 1, a, 1, y));
    cublasSetPointerMode_v2(h, 1);
    Y("device-axpy", F32, 3, cublasSaxpy_v2(h, 3, a, x, 1, y, 1));
    Y("device-gemm", F32, 4, cublasSgemm_v2(h, N, N, 2, 2, 2, a, a, 2, x, 2, x, y, 2));
    Y("device-dot", F32, 2, cublasSdot_v2(h, 4, x, 1, a, 1, y));
    Y("device-empty-nrm2", F32, 2, cublasSnrm2_v2(h, 0, x, 1, y));
    Y("device-rotm", F32, 3, cublasSrotm_v2(h, 3, x, 1, y, 1, on_gpu((float[]){0, 2, 3, 4, 5}, 20)));
    Y("device-rotg", F32, 4, cublasSrotg_v2(h, y, (float *)y + 1, (float *)y + 2, (float *)y + 3));
}

static void copies(void) {
    float values[] = {1, 2, 3, 4, 5, 6, 7, 8};
    Y("set-vector", F32, 6, cublasSetVector(2, 4, values, 2, y, 3));
    Y("set-matrix", F32, 6, cublasSetMatrix(2, 2, 4, values, 4, y, 3));
    show_host("get-vector", cublasGetVector(3, 4, x, 1, values, 2), F32, values, 6);
    show_host("get-matrix", cublasGetMatrix(2, 2, 4, a, 5, values, 3), F32, values, 6);
    STATUS("set-no-step", cublasSetVector(2, 4, values, 0, y, 1));
    STATUS("set-no-size", cublasSetVector(2, 0, values, 1, y, 1));
    STATUS("set-negative", cublasSetVector(-2, 4, values, 1, y, 1));
    STATUS("set-negative-rows", cublasSetMatrix(-2, 2, 4, values, 4, y, 3));
    STATUS("set-short-ld", cublasSetMatrix(3, 2, 4, values, 2, y, 3));
    STATUS("set-null", cublasSetVector(2, 4, values, 1, NULL, 1));
}

int main(void) {
    STATUS("create", cublasCreate_v2(&h));
    level1(), level2(), level3(), modes(), copies();
    for (int s = 0; s <= 16; s++) printf("status %d %s: %s\n", s, cublasGetStatusName(s), cublasGetStatusString(s));
    STATUS("destroy", cublasDestroy_v2(h));
    STATUS("destroy-null", cublasDestroy_v2(NULL));
}
