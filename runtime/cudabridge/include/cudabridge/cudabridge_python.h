/* Arrays on the GPU, for bindings to other languages. Every operation is a kernel. */
#ifndef CUDABRIDGE_PYTHON_H
#define CUDABRIDGE_PYTHON_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum CBDtype {
    CB_DTYPE_FLOAT32 = 0,
    CB_DTYPE_FLOAT64 = 1,
    CB_DTYPE_INT32 = 2,
    CB_DTYPE_INT64 = 3,
    CB_DTYPE_UINT8 = 4,
    CB_DTYPE_UINT32 = 5,
    CB_DTYPE_INT8 = 6,
    CB_DTYPE_INT16 = 7,
    CB_DTYPE_FLOAT16 = 8,
    CB_DTYPE_BOOL = 9
} CBDtype;

#define CBPY_OP_ADD 0
#define CBPY_OP_SUB 1
#define CBPY_OP_MUL 2
#define CBPY_OP_DIV 3

#define CBPY_REDUCE_SUM 0
#define CBPY_REDUCE_MEAN 1
#define CBPY_REDUCE_MAX 2
#define CBPY_REDUCE_MIN 3

typedef struct CBPyArray {
    void *device_ptr;
    void *host_ptr; /* holds the elements only if is_synced */
    size_t size; /* bytes */
    size_t elem_count;
    int dtype;
    int ndim;
    size_t shape[8];
    int is_synced;
    uint32_t crc32;
} CBPyArray;

int cbpy_init(void);
void cbpy_shutdown(void);
const char *cbpy_device_name(void);
int cbpy_mem_info(size_t *free, size_t *total);
size_t cbpy_dtype_size(int dtype);

/* These give a new array, or null. An array has 1 to 8 dimensions. */
CBPyArray *cbpy_to_device(const void *host, size_t elem_count, int dtype, int ndim,
                          const size_t *shape);
CBPyArray *cbpy_add(const CBPyArray *a, const CBPyArray *b);
CBPyArray *cbpy_multiply(const CBPyArray *a, const CBPyArray *b);
CBPyArray *cbpy_matmul(const CBPyArray *a, const CBPyArray *b);
/* Division by zero gives an infinity or a NaN, as IEEE 754 says. */
CBPyArray *cbpy_scalar_op(const CBPyArray *arr, double scalar, int op);

/* Takes any type but int64, and works in doubles. A failure gives NaN. */
double cbpy_reduce(const CBPyArray *arr, int op);
int cbpy_from_device(const CBPyArray *arr, void *host);
void cbpy_free(CBPyArray *arr);

#ifdef __cplusplus
}
#endif

#endif
