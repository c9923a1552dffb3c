/* cudabridge_python.h */
#include <cudabridge/cudabridge_python.h>
#include <math.h>

#include "cases.h"

#define HOLDS(array, type, ...)                       \
    do {                                              \
        type expected[] = {__VA_ARGS__}, actual[8];   \
        CBPyArray *result = array;                    \
        CHECK(result);                                \
        IS(result->size, sizeof expected);            \
        OK(cbpy_from_device(result, actual));         \
        OK(memcmp(actual, expected, sizeof expected)); \
    } while (0)

static CBPyArray *matrix(const void *elements, int dtype, size_t rows, size_t columns) {
    return cbpy_to_device(elements, rows * columns, dtype, 2, (size_t[]){rows, columns});
}

CASE(an_array_describes_itself_and_comes_back) {
    IS(sizeof(CBPyArray), 112);
    CHECK(!matrix("123456789", CB_DTYPE_UINT8, 3, 3));
    OK(cbpy_init());
    SAYS(cbpy_device_name(), "NVIDIA GeForce RTX 4090 (Simulated)");
    CBPyArray *digits = matrix("123456789", CB_DTYPE_UINT8, 3, 3);
    CHECK(digits->elem_count == 9 && digits->ndim == 2 && digits->shape[1] == 3 && digits->is_synced);
    IS(digits->crc32, 0xCBF43926);
    OK(memcmp(digits->host_ptr, "123456789", 9));
    size_t sizes[] = {4, 8, 4, 8, 1, 4, 1, 2, 2, 1, 0};
    for (int dtype = 0; dtype <= 10; dtype++) IS(cbpy_dtype_size(dtype), sizes[dtype]);

    /* It is the GPU's copy that is read, not the host's. */
    CBPyArray *word = matrix((int[]){7}, CB_DTYPE_INT32, 1, 1);
    OK(cbMemset(word->device_ptr, 0xff, 4));
    HOLDS(word, int, -1);
}

CASE(arithmetic_on_arrays_runs_as_kernels) {
    OK(cbpy_init());
    CBPyArray *a = matrix((float[]){1, 2, 3, 4, 5, 6}, CB_DTYPE_FLOAT32, 2, 3);
    CBPyArray *b = matrix((float[]){1, 0, -1}, CB_DTYPE_FLOAT32, 3, 1);
    CBPyArray *reals = matrix((double[]){1, -3}, CB_DTYPE_FLOAT64, 1, 2);
    CBPyArray *whole = matrix((int[]){-3, 1 << 16}, CB_DTYPE_INT32, 1, 2);
    HOLDS(cbpy_add(a, a), float, 2, 4, 6, 8, 10, 12);
    HOLDS(cbpy_multiply(whole, whole), int, 9, 0);
    HOLDS(cbpy_matmul(a, b), float, -2, -2);
    HOLDS(cbpy_scalar_op(b, 0.5, CBPY_OP_SUB), float, 0.5, -0.5, -1.5);
    HOLDS(cbpy_scalar_op(reals, 4, CBPY_OP_DIV), double, 0.25, -0.75);
    HOLDS(cbpy_scalar_op(reals, 0, CBPY_OP_DIV), double, INFINITY, -INFINITY);
    CHECK(isnan(cbpy_reduce(cbpy_scalar_op(b, 0, CBPY_OP_DIV), CBPY_REDUCE_MAX)));
    double reduced[] = {21, 3.5, 6, 1};
    for (int op = 0; op < 4; op++) CHECK(cbpy_reduce(a, op) == reduced[op]);
    CHECK(cbpy_reduce(whole, CBPY_REDUCE_SUM) == 65533 && cbpy_reduce(whole, CBPY_REDUCE_MIN) == -3);
    CHECK(isnan(cbpy_reduce(a, 4)) && isnan(cbpy_reduce(NULL, CBPY_REDUCE_SUM)));
    CHECK(isnan(cbpy_reduce(matrix((int64_t[]){1}, CB_DTYPE_INT64, 1, 1), CBPY_REDUCE_SUM)));
    CBPyArray *unread = cbpy_add(a, a);
    CHECK(!unread->is_synced && isnan(*(float *)unread->host_ptr));

    static float ramp[5000];
    for (int i = 0; i < 5000; i++) ramp[i] = i;
    CHECK(cbpy_reduce(matrix(ramp, CB_DTYPE_FLOAT32, 50, 100), CBPY_REDUCE_MEAN) == 2499.5);

    CHECK(!cbpy_add(a, b) && !cbpy_add(reals, whole) && !cbpy_add(a, NULL) && !cbpy_matmul(a, a));
    CHECK(!cbpy_scalar_op(whole, 1, CBPY_OP_ADD) && !cbpy_scalar_op(a, 1, 4));
    CHECK(!matrix(NULL, CB_DTYPE_FLOAT32, 1, 1) && !matrix(ramp, 10, 1, 1));
    CHECK(!cbpy_to_device(ramp, 2, 0, 1, (size_t[]){3}) && !cbpy_to_device(ramp, 1, 0, -1, NULL));
}

CASE(arrays_give_their_memory_back_and_are_lost_with_the_gpu) {
    static float zeros[1 << 20];
    size_t before, now, total;
    OK(cbpy_init());
    CBPyArray *small = matrix((float[]){2}, CB_DTYPE_FLOAT32, 1, 1);
    OK(cbpy_mem_info(&before, &total));
    CBPyArray *large = matrix(zeros, CB_DTYPE_FLOAT32, 1024, 1024);
    OK(cbpy_mem_info(&now, &total));
    IS(before - now, sizeof zeros);
    cbpy_free(large);
    cbpy_free(large);
    OK(cbpy_mem_info(&now, &total));
    IS(now, before);

    inject("link-drop", "for=800ms", NULL);
    CHECK(isnan(cbpy_reduce(small, CBPY_REDUCE_SUM)));
    CBPyArray *again = matrix((float[]){3}, CB_DTYPE_FLOAT32, 1, 1);
    HOLDS(cbpy_add(again, again), float, 6);
    CHECK(!cbpy_add(again, small));

    cbpy_shutdown();
    OK(cbpy_init());
    IS(cbpy_from_device(again, zeros), -1);
    cbpy_free(again);
}
