// What the NCCL probes call.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *P;
typedef const void *C;
typedef struct { char bytes[128]; } Id;

int cudaMalloc(P *, size_t), cudaMemcpy(P, C, size_t, int), cudaMemset(P, int, size_t), cudaSetDevice(int), cudaGetDevice(int *);
int cudaStreamCreate(P *), cudaStreamSynchronize(P);
int ncclGetVersion(int *), ncclGetUniqueId(Id *), ncclCommInitAll(P *, int, const int *), ncclCommInitRank(P *, int, Id, int);
int ncclCommCount(P, int *), ncclCommCuDevice(P, int *), ncclCommUserRank(P, int *), ncclCommGetAsyncError(P, int *);
int ncclCommFinalize(P), ncclCommDestroy(P), ncclCommAbort(P), ncclGroupStart(void), ncclGroupEnd(void);
int ncclAllReduce(C, P, size_t, int, int, P, P), ncclReduce(C, P, size_t, int, int, int, P, P);
int ncclBroadcast(C, P, size_t, int, int, P, P), ncclBcast(P, size_t, int, int, P, P);
int ncclAllGather(C, P, size_t, int, P, P), ncclReduceScatter(C, P, size_t, int, int, P, P);
int ncclAlltoAll(C, P, size_t, int, P, P), ncclGather(C, P, size_t, int, int, P, P), ncclScatter(C, P, size_t, int, int, P, P);
int ncclSend(C, size_t, int, int, P, P), ncclRecv(P, size_t, int, int, P, P);
const char *ncclGetErrorString(int);

enum { INT8, UINT8, INT32, UINT32, INT64, UINT64, HALF, FLOAT, DOUBLE, BFLOAT };
enum { SUM, PRODUCT, MAX, MIN, AVERAGE };
enum { UPLOAD = 1, DOWNLOAD };
