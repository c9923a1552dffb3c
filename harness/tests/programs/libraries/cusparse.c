// cuSPARSE. cusparse.expected is what NVIDIA's library printed.
#include "operands.h"

#define ARRAYS i64, i64, i64, void *, void *, void *
#define PRODUCT void *, Handle, Handle, void *, Handle, int, int, void *
int cusparseCreate(Handle *), cusparseDestroy(Handle), cusparseGetVersion(Handle, int *),
    cusparseGetProperty(int, int *);
int cusparseSetStream(Handle, Handle), cusparseGetStream(Handle, Handle *);
int cusparseSetPointerMode(Handle, int), cusparseGetPointerMode(Handle, int *);
const char *cusparseGetErrorName(int), *cusparseGetErrorString(int);
int cusparseCreateCsr(Handle *, ARRAYS, int, int, int, int),
    cusparseCreateCsc(Handle *, ARRAYS, int, int, int, int);
int cusparseCreateCoo(Handle *, ARRAYS, int, int, int), cusparseDestroySpMat(Handle);
int cusparseCsrGet(Handle, i64 *, i64 *, i64 *, void **, void **, void **, int *, int *, int *,
                   int *);
int cusparseCooGet(Handle, i64 *, i64 *, i64 *, void **, void **, void **, int *, int *, int *);
int cusparseCsrSetPointers(Handle, void *, void *, void *),
    cusparseCooSetPointers(Handle, void *, void *, void *);
int cusparseSpMatGetSize(Handle, i64 *, i64 *, i64 *), cusparseSpMatGetFormat(Handle, int *);
int cusparseSpMatGetIndexBase(Handle, int *), cusparseSpMatSetValues(Handle, void *);
int cusparseCsrSetStridedBatch(Handle, int, i64, i64), cusparseCooSetStridedBatch(Handle, int, i64);
int cusparseSpMatGetStridedBatch(Handle, int *), cusparseDnMatSetStridedBatch(Handle, int, i64);
int cusparseCreateDnVec(Handle *, i64, void *, int), cusparseDestroyDnVec(Handle);
int cusparseDnVecGet(Handle, i64 *, void **, int *), cusparseDnVecSetValues(Handle, void *);
int cusparseCreateDnMat(Handle *, i64, i64, i64, void *, int, int), cusparseDestroyDnMat(Handle);
int cusparseDnMatGet(Handle, i64 *, i64 *, i64 *, void **, int *, int *),
    cusparseDnMatGetStridedBatch(Handle, int *, i64 *);
int cusparseSpMV(Handle, int, PRODUCT), cusparseSpMV_bufferSize(Handle, int, PRODUCT),
    cusparseSpMV_preprocess(Handle, int, PRODUCT);
int cusparseSpMM(Handle, int, int, PRODUCT), cusparseSpMM_bufferSize(Handle, int, int, PRODUCT);
int cusparseXcoo2csr(Handle, void *, int, int, void *, int),
    cusparseXcsr2coo(Handle, void *, int, int, void *, int);
int cusparseCreateMatDescr(Handle *), cusparseDestroyMatDescr(Handle);
int cusparseSetMatType(Handle, int), cusparseSetMatFillMode(Handle, int),
    cusparseSetMatDiagType(Handle, int), cusparseSetMatIndexBase(Handle, int);
int cusparseGetMatType(Handle), cusparseGetMatFillMode(Handle), cusparseGetMatDiagType(Handle),
    cusparseGetMatIndexBase(Handle);

enum {
  CSR = 1,
  CSC,
  COO,
  NARROW = 2,
  WIDE,
  BY_COLUMN = 1,
  BY_ROW,
  ROWS = 4,
  COLUMNS = 3,
  ENTRIES = 6
};

static Handle handle;
static void *buffer, *result;
static double alpha[2], beta[2];
static size_t size;

static void *indices(int index, int base, int count, double *values) {
  for (int at = 0; at < count; at++) values[at] += base;
  return upload(index == WIDE ? I64 : I32, count, values);
}

// Its second row is empty. There are values and indices for a batch of two.
static Handle sparse(int format, int index, int base, int type) {
  Handle matrix = 0;
  void *values = filled(type, 2 * ENTRIES, 3);
  void *columns = indices(index, base, 12, NUMBERS(0, 2, 0, 1, 2, 1, 1, 2, 0, 1, 2, 0));
  if (format == CSR)
    cusparseCreateCsr(&matrix, ROWS, COLUMNS, ENTRIES,
                      indices(index, base, 10, NUMBERS(0, 2, 2, 5, 6, 0, 2, 5, 5, 6)), columns,
                      values, index, index, base, type);
  if (format == CSC)
    cusparseCreateCsc(&matrix, ROWS, COLUMNS, ENTRIES, indices(index, base, 4, NUMBERS(0, 2, 5, 6)),
                      columns, values, index, index, base, type);
  if (format == COO)
    cusparseCreateCoo(&matrix, ROWS, COLUMNS, ENTRIES,
                      indices(index, base, 12, NUMBERS(0, 0, 2, 2, 2, 3, 0, 0, 1, 1, 1, 3)),
                      columns, values, index, base, type);
  return matrix;
}

// The last dense operand that was made is the result.
static Handle vector(int length, int type) {
  Handle made = 0;
  cusparseCreateDnVec(&made, length, result = filled(type, 8, length), type);
  return made;
}

static Handle dense(int rows, int columns, int type, int order) {
  Handle made = 0;
  cusparseCreateDnMat(&made, rows, columns, 5, result = filled(type, 50, rows), type, order);
  return made;
}

static void factors(int type, double b) {
  put(type, alpha, 0, 1.5), put(type, alpha, 1, -.5), put(type, beta, 0, b),
      put(type, beta, 1, b / 2);
}

static void spmv(int op, Handle a, int in, int out, int compute, int algorithm) {
  Handle x = vector(op ? ROWS : COLUMNS, in), y = vector(op ? COLUMNS : ROWS, out);
  factors(compute, 2);
  int status = cusparseSpMV_bufferSize(handle, op, alpha, a, x, beta, y, compute, algorithm, &size);
  SAY(status ? status : cusparseSpMV(handle, op, alpha, a, x, beta, y, compute, algorithm, buffer));
  if (!status) digest(out, 8, result);
}

static void spmm(int op_a, int op_b, Handle a, int in, int out, int compute, int order_b,
                 int order_c, int algorithm) {
  int inner = op_a ? ROWS : COLUMNS;
  Handle b = op_b ? dense(2, inner, in, order_b) : dense(inner, 2, in, order_b);
  Handle c = dense(op_a ? COLUMNS : ROWS, 2, out, order_c);
  factors(compute, 2);
  int status =
      cusparseSpMM_bufferSize(handle, op_a, op_b, alpha, a, b, beta, c, compute, algorithm, &size);
  SAY(status ? status
             : cusparseSpMM(handle, op_a, op_b, alpha, a, b, beta, c, compute, algorithm, buffer));
  if (!status) digest(out, 25, result);
}

static void products(void) {
  EACH(format, CSR, CSC, COO) {
    EACH(type, R32, R64, C32, C64) {
      Handle a = sparse(format, type & 1 ? WIDE : NARROW, type >> 2, type);
      line("spmv %lld %lld", format, type);
      EACH(op, 0, 1, 2) spmv(op, a, type, type, type, 0);
      line("spmm %lld %lld", format, type);
      EACH(op_a, 0, 1, 2)
        EACH(op_b, 0, 1, 2) spmm(op_a, op_b, a, type, type, type, BY_COLUMN, BY_COLUMN, 0);
    }
    Handle a = sparse(format, NARROW, 1, R32);
    line("orders %lld", format);
    EACH(op, 0, 1)
      EACH(b, BY_COLUMN, BY_ROW)
        EACH(c, BY_COLUMN, BY_ROW) spmm(0, op, a, R32, R32, R32, b, c, 0);
    line("spmv algorithms %lld", format);
    EACH(algorithm, 1, 2, 3, 4, 5, 6, 99) spmv(0, a, R32, R32, R32, algorithm);
    line("spmm algorithms %lld", format);
    EACH(algorithm, 1, 2, 3, 4, 5, 6, 12, 13, 99)
      spmm(0, 0, a, R32, R32, R32, BY_COLUMN, BY_COLUMN, algorithm);
  }
  int mixes[][4] = {{R16, R16, R32, R32}, {R16, R16, R16, R32}, {RB16, RB16, R32, R32},
                    {R16, R16, R16, R16}, {R32, R64, R64, R64}, {R32, C32, C32, C32},
                    {R64, C64, C64, C64}, {R32, R32, R32, R64}, {R64, R32, R32, R32},
                    {R32, R32, R64, R64}, {R64, R64, R64, R32}, {R16, R32, R32, R32}};
  for (int *mix = *mixes; mix < mixes[12]; mix += 4) {
    Handle a = sparse(CSR, NARROW, 0, mix[0]);
    line("types %d %d %d %d", mix[0], mix[1], mix[2], mix[3]);
    spmv(0, a, mix[1], mix[2], mix[3], 0), spmm(0, 0, a, mix[1], mix[2], mix[3], BY_ROW, BY_ROW, 0);
  }
  factors(R32, 2);
  EACH(format, CSR, COO)
    EACH(batched, 7, 3, 2, 1, 0) {
      Handle a = sparse(format, NARROW, 0, R32), b = dense(COLUMNS, 2, R32, BY_ROW),
             c = dense(ROWS, 2, R32, BY_ROW);
      line("batch %lld %lld", format, batched);
      if (batched & 1)
        SAY(format == CSR ? cusparseCsrSetStridedBatch(a, 2, batched & 4 ? 5 : 0, 6)
                          : cusparseCooSetStridedBatch(a, 2, 6));
      else if (batched)
        SAY(format == CSR ? cusparseCsrSetStridedBatch(a, 2, 0, 0)
                          : cusparseCooSetStridedBatch(a, 2, 0));
      SAY(cusparseDnMatSetStridedBatch(b, 2, batched & 2 ? 20 : 0)),
          SAY(cusparseDnMatSetStridedBatch(c, 2, 25));
      SAY(cusparseSpMM(handle, 0, 0, alpha, a, b, beta, c, R32, format == CSR ? 6 : 5, buffer)),
          digest(R32, 50, result);
    }
  Handle a = sparse(CSR, NARROW, 0, R32), x = vector(COLUMNS, R32), y = vector(ROWS, R32), empty,
         got, stream = new_stream();
  line("beta zero"), factors(R32, 0),
      SAY(cusparseDnVecSetValues(y, result = upload(R32, 4, NUMBERS(NAN, NAN, 1, 2))));
  SAY(cusparseSpMV_preprocess(handle, 0, alpha, a, x, beta, y, R32, 0, buffer));
  SAY(cusparseSpMV(handle, 0, alpha, a, x, beta, y, R32, 0, buffer)), show(R32, 4, result);
  line("no entries"), factors(R32, 2);
  SAY(cusparseCreateCsr(&empty, ROWS, COLUMNS, 0, upload(I32, 5, NUMBERS(0, 0, 0, 0, 0)), 0, 0,
                        NARROW, NARROW, 0, R32));
  SAY(cusparseSpMV(handle, 0, alpha, empty, x, beta, y, R32, 0, room(999))), show(R32, 4, result);
  line("device factors in a graph");
  float *on_device = upload(R32, 2, NUMBERS(2, -1));
  SAY(cusparseSetPointerMode(handle, 1)), SAY(cusparseSetStream(handle, stream));
  SAY(cusparseGetStream(handle, &got)), SAY(got == stream), cudaStreamBeginCapture(stream, 0);
  SAY(cusparseSpMV(handle, 0, on_device, a, x, on_device + 1, y, R32, 0, buffer));
  end_capture_and_launch(stream, 3), show(R32, 4, result), cusparseSetPointerMode(handle, 0);
  EACH(base, 0, 1) {
    void *offsets = filled(I32, 6, 0), *rows = filled(I32, 6, 0);
    line("conversions %lld", base);
    SAY(cusparseXcoo2csr(handle, indices(NARROW, base, 6, NUMBERS(1, 1, 3, 3, 3, 3)), 6, 5, offsets,
                         base)),
        show(I32, 6, offsets);
    SAY(cusparseXcsr2coo(handle, offsets, 6, 5, rows, base)), show(I32, 6, rows);
    SAY(cusparseXcoo2csr(handle, 0, 0, 5, offsets, base)), show(I32, 6, offsets);
  }
}

static void descriptors(void) {
  Handle made, a = sparse(CSR, WIDE, 1, R64), coo = sparse(COO, NARROW, 0, C32);
  i64 n[3] = {0}, p = (i64)buffer;
  int e[4] = {0};
  void *got[3];
  line("version"), SAY(cusparseGetVersion(handle, e)), SAY(*e);
  EACH(property, 0, 1, 2, 3) SAY(cusparseGetProperty(property, e)), SAY(*e);
  for (int status = 0; status < 13; status++)
    line("status %d", status),
        printf(" %s, %s", cusparseGetErrorName(status), cusparseGetErrorString(status));
  line("pointer mode"), SAY(cusparseSetPointerMode(handle, 2)),
      SAY(cusparseGetPointerMode(handle, e)), SAY(*e);
  line("csr"), SAY(cusparseCsrSetPointers(a, buffer, buffer, buffer));
  SAY(cusparseCsrGet(a, n, n + 1, n + 2, got, got + 1, got + 2, e, e + 1, e + 2, e + 3));
  EACH(value, n[0], n[1], n[2], got[2] == buffer, e[0], e[1], e[2], e[3]) SAY(value);
  line("coo"), SAY(cusparseCooGet(coo, n, n + 1, n + 2, got, got + 1, got + 2, e, e + 1, e + 2));
  SAY(cusparseSpMatGetFormat(coo, e + 3));
  EACH(value, n[0], n[1], n[2], e[0], e[1], e[2], e[3]) SAY(value);
  SAY(cusparseSpMatGetStridedBatch(coo, e)), SAY(*e), SAY(cusparseSpMatGetIndexBase(a, e)), SAY(*e);
  line("wrong format"), SAY(cusparseCooGet(a, n, n, n, got, got, got, e, e, e));
  SAY(cusparseCooSetPointers(a, buffer, buffer, buffer)),
      SAY(cusparseCsrSetStridedBatch(coo, 2, 5, 6));
  line("dense"), SAY(cusparseDnVecGet(vector(3, C64), n, got, e)), SAY(*n), SAY(*e);
  made = dense(2, 3, R16, BY_ROW), SAY(cusparseDnMatGet(made, n, n + 1, n + 2, got, e, e + 1));
  EACH(value, n[0], n[1], n[2], *got == result, e[0], e[1]) SAY(value);
  SAY(cusparseDnMatGetStridedBatch(made, e, n)), SAY(*e), SAY(*n);
  line("batches");
  EACH(bad, 0, -1, 1) {
    SPOIL(bad, SAY(cusparseDnMatSetStridedBatch(made, v[0], v[1])), 2, 20);
    SPOIL(bad, SAY(cusparseCsrSetStridedBatch(a, v[0], v[1], v[2])), 2, 5, 6);
    SPOIL(bad, SAY(cusparseCooSetStridedBatch(coo, v[0], v[1])), 2, 6);
  }
  line("destroyed"), SAY(cusparseDestroyDnMat(made)), SAY(cusparseDestroySpMat(coo)),
      SAY(cusparseDestroyDnVec(vector(1, R32)));
  EACH(bad, -1, 0, 1, 99) {
    line("csr with %lld", bad);
    SPOIL(bad,
          SAY(cusparseCreateCsr(&made, v[0], v[1], v[2], buffer, buffer, buffer, v[3], v[4], v[5],
                                v[6])),
          4, 3, 6, NARROW, NARROW, 0, R32);
    line("coo with %lld", bad);
    SPOIL(bad,
          SAY(cusparseCreateCoo(&made, v[0], v[1], v[2], buffer, buffer, buffer, v[3], v[4], v[5])),
          4, 3, 6, NARROW, 0, R32);
    line("dense with %lld", bad);
    SPOIL(bad, SAY(cusparseCreateDnVec(&made, v[0], buffer, v[1])), 4, R32);
    SPOIL(bad, SAY(cusparseCreateDnMat(&made, v[0], v[1], v[2], buffer, v[3], v[4])), 4, 3, 4, R32,
          BY_COLUMN);
  }
  line("index types");
  SPOIL(WIDE, SAY(cusparseCreateCsr(&made, 4, 3, 6, buffer, buffer, buffer, v[0], v[1], 0, R32)),
        NARROW, NARROW);
  SPOIL(
      1LL << 32,
      SAY(cusparseCreateCsr(&made, v[0], v[1], 6, buffer, buffer, buffer, NARROW, NARROW, 0, R32)),
      4, 3);
  line("no arrays");
  SPOIL(0,
        SAY(cusparseCreateCsr(&made, 4, 3, 6, (void *)v[0], (void *)v[1], (void *)v[2], NARROW,
                              NARROW, 0, R32)),
        p, p, p);
  SPOIL(0,
        SAY(cusparseCreateCoo(&made, 4, 3, 6, (void *)v[0], (void *)v[1], (void *)v[2], NARROW, 0,
                              R32)),
        p, p, p);
  SAY(cusparseCreateDnVec(&made, 4, 0, R32)),
      SAY(cusparseCreateDnMat(&made, 4, 3, 4, 0, R32, BY_ROW));
  SAY(cusparseDnVecSetValues(vector(3, R32), 0)), SAY(cusparseSpMatSetValues(a, 0)),
      SAY(cusparseCsrSetPointers(a, 0, 0, 0));
  line("no descriptor"), SAY(cusparseDestroySpMat(0)), SAY(cusparseDestroyDnVec(0)),
      SAY(cusparseDestroyDnMat(0));
  SAY(cusparseSpMatGetSize(0, n, n, n)), SAY(cusparseSpMatGetSize(a, 0, n, n)),
      SAY(cusparseCreateDnVec(0, 4, buffer, R32));
  line("no handle"), SAY(cusparseCreate(0)), SAY(cusparseDestroy(0)), SAY(cusparseSetStream(0, 0)),
      SAY(cusparseGetVersion(0, e));
  line("old descriptor"), SAY(cusparseCreateMatDescr(&made));
  EACH(value, 1, 3, 4) {
    SAY(cusparseGetMatType(made)), SAY(cusparseGetMatFillMode(made)),
        SAY(cusparseGetMatDiagType(made)), SAY(cusparseGetMatIndexBase(made));
    SAY(cusparseSetMatType(made, value)), SAY(cusparseSetMatFillMode(made, value));
    SAY(cusparseSetMatDiagType(made, value)), SAY(cusparseSetMatIndexBase(made, value));
  }
  SAY(cusparseDestroyMatDescr(made)), SAY(cusparseDestroyMatDescr(0)),
      SAY(cusparseSetMatType(0, 0));
}

static void bad_products(void) {
  Handle a = sparse(CSR, NARROW, 0, R32), x = vector(COLUMNS, R32), y = vector(ROWS, R32);
  Handle b = dense(COLUMNS, 2, R32, BY_ROW), c = dense(ROWS, 2, R32, BY_ROW);
  line("spmv sizes");
  SPOIL(5,
        SAY(cusparseSpMV(handle, v[0], alpha, a, vector(v[1], R32), beta, vector(v[2], R32), R32, 0,
                         buffer)),
        0, COLUMNS, ROWS);
  SAY(cusparseSpMV(handle, 1, alpha, a, x, beta, y, R32, 0, buffer)),
      SAY(cusparseSpMV(handle, 0, alpha, a, x, beta, y, 99, 0, buffer));
  line("spmm sizes");
  SPOIL(5,
        SAY(cusparseSpMM(handle, v[0], v[1], alpha, a, dense(v[2], v[3], R32, BY_ROW), beta,
                         dense(v[4], 2, R32, BY_ROW), R32, 0, buffer)),
        0, 0, COLUMNS, 2, ROWS);
  line("conversions");
  SPOIL(-1, SAY(cusparseXcoo2csr(handle, buffer, v[0], v[1], buffer, v[2])), 6, 4, 0);
  SPOIL(-1, SAY(cusparseXcsr2coo(handle, buffer, v[0], v[1], buffer, v[2])), 6, 4, 0);
#define P(at) (void *)v[at]
  line("spmv nulls");
  SPOIL(0, SAY(cusparseSpMV_bufferSize(P(0), 0, P(1), P(2), P(3), P(4), P(5), R32, 0, P(6))),
        (i64)handle, (i64)alpha, (i64)a, (i64)x, (i64)beta, (i64)y, (i64)&size);
  line("spmm nulls");
  SPOIL(0, SAY(cusparseSpMM(P(0), 0, 0, P(1), P(2), P(3), P(4), P(5), R32, 0, buffer)), (i64)handle,
        (i64)alpha, (i64)a, (i64)b, (i64)beta, (i64)c);
}

int main(int argc, char **argv) {
  cusparseCreate(&handle), buffer = room(1 << 20);
  PART(products);
  PART(descriptors);
  PART(bad_products);
  puts("");
  return cusparseDestroy(handle);
}
