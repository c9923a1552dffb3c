/* cuBLASLt: results and statuses. Each line is a name, a status and values. */
#include "blas_probe.h"

int cublasLtCreate(), cublasLtDestroy(), cublasLtMatmul(), cublasLtMatmulDescCreate(), cublasLtMatmulDescSetAttribute(),
    cublasLtMatmulDescGetAttribute(), cublasLtMatmulDescDestroy(), cublasLtMatrixLayoutCreate(),
    cublasLtMatrixLayoutInit_internal(), cublasLtMatrixLayoutSetAttribute(), cublasLtMatrixLayoutGetAttribute(),
    cublasLtMatmulPreferenceCreate(), cublasLtMatmulPreferenceSetAttribute(), cublasLtMatmulAlgoGetHeuristic();

enum { POINTER_MODE = 2, TRANSA, TRANSB, EPILOGUE = 7, BIAS, AUX = 11, AUX_LD };
enum { ORDER = 1, BATCHES = 5, BATCH_OFFSET };

static void *h, *op, *a, *b, *c, *d, *la, *lb, *lc;
static float alpha = 0.5f, beta = -0.25f;

static void *layout(int type, long rows, long columns, long ld) {
    void *made = NULL;
    cublasLtMatrixLayoutCreate(&made, type, rows, columns, ld);
    return made;
}

static int set(int attribute, int value) { return cublasLtMatmulDescSetAttribute(op, attribute, &value, sizeof value); }
static int set_wide(int attribute, void *value) { return cublasLtMatmulDescSetAttribute(op, attribute, &value, sizeof value); }

/* An 8 x 16 matrix times a 16 x 8 one. */
static void fresh(int type) {
    a = operand(type, 1), b = operand(type, 2), c = operand(type, 3), d = operand(type, 4);
    la = layout(type, 8, 16, 8), lb = layout(type, 16, 8, 16), lc = layout(type, 8, 8, 8);
    cublasLtMatmulDescCreate(&op, 68, F32);
}

static int multiply(void *algorithm) { return cublasLtMatmul(h, op, &alpha, a, la, b, lb, &beta, c, lc, d, lc, algorithm, NULL, 0L, NULL); }

static void epilogues(void) {
    int types[] = {F32, F16, BF16}, kinds[] = {1, 2, 4, 6, 32, 36};
    for (int t = 0; t < 3; t++)
        for (int k = 0; k < 6; k++) {
            char name[32];
            fresh(types[t]), set(EPILOGUE, kinds[k]), set_wide(BIAS, operand(types[t], 5));
            sprintf(name, "%sepilogue-%d-%d", t || kinds[k] > 6 ? "~" : "", types[t], kinds[k]);
            show(name, multiply(NULL), types[t], d, 12);
        }
    void *before = operand(F32, 6);
    fresh(F32), set(EPILOGUE, 164), set_wide(BIAS, b), set_wide(AUX, before), set_wide(AUX_LD, (void *)16);
    show("~gelu-kept", multiply(NULL), F32, d, 4);
    show("gelu-input", 0, F32, before, 20);
    fresh(F32), set(EPILOGUE, 4);
    STATUS("no-bias", multiply(NULL));
    fresh(F32);
    STATUS("set-bad-epilogue", set(EPILOGUE, 3));
    STATUS("bad-epilogue", multiply(NULL));
}

static void layouts(void) {
    int row = 1, two = 2;
    fresh(F32), set(TRANSA, T), set(TRANSB, T), la = layout(F32, 16, 8, 20), lb = layout(F32, 8, 16, 12);
    show("transposed", multiply(NULL), F32, d, 12);
    fresh(F32), la = layout(F32, 8, 16, 16), lb = layout(F32, 16, 8, 8);
    void *all[] = {la, lb, lc};
    for (int i = 0; i < 3; i++) cublasLtMatrixLayoutSetAttribute(all[i], ORDER, &row, 4L);
    show("row-major", multiply(NULL), F32, d, 12);
    set(EPILOGUE, 4), set_wide(BIAS, b);
    STATUS("row-major-bias", multiply(NULL));
    fresh(F32);
    long offsets[] = {128, 0, 64};
    for (int i = 0; i < 3; i++) {
        void *it = (void *[]){la, lb, lc}[i];
        cublasLtMatrixLayoutSetAttribute(it, BATCHES, &two, 4L), cublasLtMatrixLayoutSetAttribute(it, BATCH_OFFSET, offsets + i, 8L);
    }
    show("batched", multiply(NULL), F32, (float *)d + 60, 8);
    lb = layout(F32, 16, 8, 16);
    STATUS("unequal-batches", multiply(NULL));
    fresh(F32), c = d;
    show("in-place", multiply(NULL), F32, d, 4);
    fresh(F32), set(POINTER_MODE, 1);
    show("device-factors", cublasLtMatmul(h, op, b, a, la, b, lb, a, c, lc, d, lc, NULL, NULL, 0L, NULL), F32, d, 4);
    fresh(F32);
    show("no-c", cublasLtMatmul(h, op, &alpha, a, la, b, lb, &(float){0}, NULL, lc, d, lc, NULL, NULL, 0L, NULL), F32, d, 4);
    uint64_t own[8];
    fresh(F32), la = own;
    STATUS("init", cublasLtMatrixLayoutInit_internal(own, sizeof own, F32, 8L, 16L, 8L));
    show("own-layout", multiply(NULL), F32, d, 4);
    fresh(F32), lb = layout(F32, 12, 8, 16);
    STATUS("unequal-depths", multiply(NULL));
    fresh(F32), la = layout(F32, 8, 16, 4);
    STATUS("short-ld", multiply(NULL));
    fresh(F32), la = layout(F16, 8, 16, 8);
    STATUS("mixed-inputs", multiply(NULL));
    fresh(F32), cublasLtMatmulDescCreate(&op, 68, F64);
    STATUS("wrong-scale", multiply(NULL));
    fresh(F32), la = NULL;
    STATUS("null-layout", multiply(NULL));
    fresh(F32), a = NULL;
    STATUS("null-a", multiply(NULL));
}

static void attributes(void) {
    long value = 0, written = 0;
    fresh(F32);
    for (int attribute = 0; attribute < 40; attribute++) {
        written = value = 0;
        int status = cublasLtMatmulDescGetAttribute(op, attribute, NULL, 0L, &written);
        if (!status) cublasLtMatmulDescGetAttribute(op, attribute, &value, written, NULL);
        printf("operation-%d %d %ld %ld\n", attribute, status, written, value);
    }
    for (int attribute = 0; attribute < 10; attribute++) {
        written = value = 0;
        int status = cublasLtMatrixLayoutGetAttribute(la, attribute, NULL, 0L, &written);
        if (!status) cublasLtMatrixLayoutGetAttribute(la, attribute, &value, written, NULL);
        printf("layout-%d %d %ld %ld\n", attribute, status, written, value);
    }
    STATUS("set-too-much", set_wide(TRANSA, NULL));
    STATUS("set-too-little", set(BIAS, 0));
    STATUS("set-unknown", set(99, 0));
    STATUS("get-too-much", cublasLtMatmulDescGetAttribute(op, TRANSA, &value, 8L, &written));
    STATUS("get-nothing", cublasLtMatmulDescGetAttribute(op, TRANSA, NULL, 0L, NULL));
    void *preference;
    uint64_t results[12];
    int count = -1;
    fresh(F32), cublasLtMatmulPreferenceCreate(&preference);
    STATUS("workspace", cublasLtMatmulPreferenceSetAttribute(preference, 1, &(long){0}, 8L));
    STATUS("heuristic", cublasLtMatmulAlgoGetHeuristic(h, op, la, lb, lc, lc, preference, 1, results, &count));
    printf("found %d %d %d\n", count, (int)results[8], (int)results[9]);
    show("chosen", multiply(results), F32, d, 4);
    STATUS("heuristic-none", cublasLtMatmulAlgoGetHeuristic(h, op, la, lb, lc, lc, preference, 0, results, &count));
    STATUS("heuristic-mixed", cublasLtMatmulAlgoGetHeuristic(h, op, layout(F16, 8, 16, 8), lb, lc, lc, preference, 1, results, &count));
    STATUS("destroy-operation", cublasLtMatmulDescDestroy(op));
    STATUS("destroy-no-operation", cublasLtMatmulDescDestroy(NULL));
}

int main(void) {
    STATUS("create", cublasLtCreate(&h));
    epilogues(), layouts(), attributes();
    STATUS("destroy", cublasLtDestroy(h));
}
