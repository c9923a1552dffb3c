// NCCL with one rank: communicators, groups and bad arguments.
#include "ranks.h"

#define SAY(value) printf(" %d", (int)(value))
#define PROBE(name) printf("\n" name ":"), fflush(stdout)

static P comm, stream, from, to;

static void gave(int status) {
  int got[4];
  SAY(status), SAY(cudaStreamSynchronize(stream)), cudaMemcpy(got, to, sizeof got, DOWNLOAD), cudaMemset(to, 0, sizeof got);
  for (int i = 0; i < 4; i++) SAY(got[i]);
}

static void fresh(void) { ncclCommInitAll(&comm, 1, 0); }

int main(void) {
  int n;
  Id id;
  P two[2];
  printf("version: %d", ncclGetVersion(&n)), SAY(n / 10000), SAY(ncclGetVersion(0));
  for (int code = 0; code < 10; code++) printf("\nresult_%d: %s", code, ncclGetErrorString(code));
  PROBE("bad_lists"), SAY(ncclCommInitAll(0, 1, 0)), SAY(ncclCommInitAll(two, -1, 0));
  SAY(ncclCommInitAll(two, 1, (int[]){9})), SAY(ncclCommInitAll(two, 1, (int[]){-1})), SAY(ncclCommInitAll(two, 2, (int[]){0, 0}));
  PROBE("no_devices"), SAY(ncclCommInitAll(two, 0, 0));
  PROBE("id"), SAY(ncclGetUniqueId(0)), SAY(ncclGetUniqueId(&id));
  PROBE("bad_ranks"), SAY(ncclCommInitRank(two, 1, id, 1)), SAY(ncclCommInitRank(two, 0, id, 0)), SAY(ncclCommInitRank(two, 1, id, -1));
  PROBE("one_rank"), SAY(ncclCommInitRank(&comm, 1, id, 0)), SAY(ncclCommCount(comm, &n)), SAY(n), SAY(ncclCommCuDevice(comm, &n)), SAY(n);
  SAY(ncclCommUserRank(comm, &n)), SAY(n), SAY(ncclCommGetAsyncError(comm, &n)), SAY(n);
  PROBE("null_questions"), SAY(ncclCommCount(0, &n)), SAY(ncclCommCount(comm, 0)), SAY(ncclCommUserRank(0, &n)), SAY(ncclCommGetAsyncError(0, &n));
  cudaStreamCreate(&stream), cudaMalloc(&from, 64), cudaMalloc(&to, 64), cudaMemset(to, 0, 64);
  cudaMemcpy(from, (int[]){1, -2, 3, 4}, 16, UPLOAD);
  for (int op = 0; op < 5; op++) printf("\nall-reduce_%d:", op), gave(ncclAllReduce(from, to, 3, INT32, op, comm, stream));
  PROBE("reduce"), gave(ncclReduce(from, to, 3, INT32, SUM, 0, comm, stream));
  PROBE("broadcast"), gave(ncclBroadcast(from, to, 2, INT32, 0, comm, stream));
  PROBE("all-gather"), gave(ncclAllGather(from, to, 2, INT64, comm, stream));
  PROBE("reduce-scatter"), gave(ncclReduceScatter(from, to, 1, INT32, MAX, comm, stream));
  PROBE("nothing"), gave(ncclAllReduce(0, 0, 0, INT32, SUM, comm, stream));
  PROBE("to_itself"), ncclGroupStart(), SAY(ncclRecv(to, 2, INT32, 0, comm, stream)), SAY(ncclSend(from, 2, INT32, 0, comm, stream)), gave(ncclGroupEnd());
  PROBE("nested"), SAY(ncclGroupStart()), SAY(ncclGroupStart()), SAY(ncclAllReduce(from, to, 4, INT32, SUM, comm, stream)), gave(ncclGroupEnd()), gave(ncclGroupEnd());
  PROBE("no_group"), SAY(ncclGroupEnd());
  PROBE("bad_type"), SAY(ncclAllReduce(from, to, 1, 12, SUM, comm, stream)), SAY(ncclAllGather(from, to, 1, -1, comm, stream));
  PROBE("bad_operator"), SAY(ncclAllReduce(from, to, 1, INT32, 5, comm, stream)), SAY(ncclAllReduce(from, to, 1, INT32, -1, comm, stream));
  PROBE("bad_root"), SAY(ncclBroadcast(from, to, 1, INT32, 1, comm, stream)), SAY(ncclReduce(from, to, 1, INT32, SUM, -1, comm, stream));
  PROBE("bad_peer"), SAY(ncclSend(from, 1, INT32, 1, comm, stream)), SAY(ncclRecv(to, 1, INT32, -1, comm, stream));
  PROBE("null_communicator"), SAY(ncclAllReduce(from, to, 1, INT32, SUM, 0, stream));
  PROBE("after_mistakes"), gave(ncclAllReduce(from, to, 4, INT32, SUM, comm, stream)), SAY(ncclCommGetAsyncError(comm, &n)), SAY(n);
  PROBE("mistake_in_a_group"), ncclGroupStart(), SAY(ncclAllReduce(from, to, 4, INT32, SUM, comm, stream));
  SAY(ncclBroadcast(from, to, 1, INT32, 1, comm, stream)), gave(ncclGroupEnd());
  PROBE("ends"), SAY(ncclCommFinalize(comm)), SAY(ncclCommDestroy(comm)), SAY(ncclCommDestroy(0)), SAY(ncclCommAbort(0)), SAY(ncclCommFinalize(0));
  PROBE("abort"), fresh(), SAY(ncclCommAbort(comm));
  PROBE("one_GPU_twice"), ncclGetUniqueId(&id), ncclGroupStart(), SAY(ncclCommInitRank(two, 2, id, 0)), SAY(ncclCommInitRank(two + 1, 2, id, 1)), SAY(ncclGroupEnd());
  PROBE("unmatched_send"), fresh(), SAY(ncclSend(from, 2, INT32, 0, comm, stream));
  PROBE("null_buffer"), fresh(), SAY(ncclAllReduce(0, to, 1, INT32, SUM, comm, stream));
  // This leaves a group open in NVIDIA's library, so it comes last.
  PROBE("too_many_devices"), SAY(ncclCommInitAll(two, 2, 0));
  printf("\n");
}
