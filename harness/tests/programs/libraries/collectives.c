// Collectives of many pieces on every GPU, checked against plain loops. The first argument names
// what it does. It prints "right", or the first error of NCCL's or of CUDA's.
#include <pthread.h>
#include <unistd.h>

#include "ranks.h"

int cudaGetDeviceCount(int *), cudaEventCreate(P *), cudaEventRecord(P, P), cudaEventElapsedTime(float *, P, P);
int cudaStreamBeginCapture(P, int), cudaStreamEndCapture(P, P *), cudaGraphLaunch(P, P), cudaStreamQuery(P);
int cudaGraphInstantiateWithFlags(P *, P, long);

enum { MOST = 4, COUNT = 900001 };
static int gpus, sent[MOST][COUNT], got[COUNT], failure;
static P comms[MOST], streams[MOST], data[MOST];
static Id id;

#define EACH(rank) for (int rank = 0; rank < gpus && !cudaSetDevice(rank); rank++)

static void try(int status) { failure = failure ?: status; }

static void all_reduce(int rank, P stream) { try(ncclAllReduce(data[rank], data[rank], COUNT, INT32, SUM, comms[rank], stream)); }

static void all_reduce_everywhere(void) {
  ncclGroupStart();
  for (int rank = 0; rank < gpus; rank++) all_reduce(rank, streams[rank]);
  try(ncclGroupEnd());
}

// Checks the sum of every rank's data after `times` all-reduces.
static void check(int times) {
  int wrong = 0, factor = 1;
  while (--times) factor *= gpus;
  EACH(rank) {
    try(cudaStreamSynchronize(streams[rank])), try(cudaMemcpy(got, data[rank], sizeof got, DOWNLOAD));
    for (int i = 0; i < COUNT; i++) wrong += got[i] != factor * (sent[0][i] + sent[1][i] + sent[2][i] + sent[3][i]);
  }
  if (failure) printf("error %d\n", failure); else puts(wrong ? "wrong" : "right");
}

// Rank 0 dawdles, and each rank's second all-reduce is on another stream than its first.
static void *take_part(void *number) {
  long rank = (long)number;
  P first;
  cudaSetDevice(rank), cudaStreamCreate(&first), try(ncclCommInitRank(comms + rank, gpus, id, rank));
  if (!rank) usleep(300000);
  all_reduce(rank, first), all_reduce(rank, streams[rank]), try(cudaStreamSynchronize(streams[rank]));
  return 0;
}

static void threads(void) {
  pthread_t all[MOST];
  ncclGetUniqueId(&id);
  for (long rank = 0; rank < gpus; rank++) pthread_create(all + rank, 0, take_part, (P)rank);
  for (int rank = 0; rank < gpus; rank++) pthread_join(all[rank], 0);
  check(2);
}

static void timed(void) {
  P start, end;
  float milliseconds = 0;
  ncclGetUniqueId(&id), ncclGroupStart();
  EACH(rank) ncclCommInitRank(comms + rank, gpus, id, rank);
  try(ncclGroupEnd()), cudaSetDevice(0), cudaEventCreate(&start), cudaEventCreate(&end);
  cudaEventRecord(start, streams[0]), all_reduce_everywhere(), cudaEventRecord(end, streams[0]);
  check(1), cudaEventElapsedTime(&milliseconds, start, end), printf("%f\n", sizeof got / 1e6 / milliseconds);
}

static void graphs(void) {
  P graph, runnable[MOST];
  EACH(rank) cudaStreamBeginCapture(streams[rank], 2);
  all_reduce_everywhere();
  EACH(rank) try(cudaStreamEndCapture(streams[rank], &graph)), try(cudaGraphInstantiateWithFlags(runnable + rank, graph, 0));
  for (int i = 0; i < 3; i++) EACH(rank) try(cudaGraphLaunch(runnable[rank], streams[rank]));
  check(3);
}

// Only rank 0 comes, and gives up.
static void abandon(void) {
  int error;
  all_reduce(0, streams[0]), usleep(20000), printf("%d", cudaStreamQuery(streams[0]));
  printf(" %d", ncclCommAbort(comms[0])), printf(" %d", cudaStreamSynchronize(streams[0]));
  ncclCommGetAsyncError(comms[1], &error), all_reduce(1, streams[1]), printf(" %d %d\n", error, failure);
  comms[0] = 0;
}

static void disagree(void) {
  ncclSend(data[0], 2, INT32, 1, comms[0], streams[0]), ncclRecv(data[1], 3, INT32, 0, comms[1], streams[1]);
  check(1);
}

static void twice(void) { all_reduce_everywhere(), all_reduce_everywhere(), check(2); }

int main(int argc, char **argv) {
  cudaGetDeviceCount(&gpus);
  EACH(rank) {
    for (int i = 0; i < COUNT; i++) sent[rank][i] = rand() % 1000;
    cudaStreamCreate(streams + rank), cudaMalloc(data + rank, sizeof got), cudaMemcpy(data[rank], sent[rank], sizeof got, UPLOAD);
  }
#define ACT(name) if (!strcmp(argv[1], #name)) name();
  ACT(threads) ACT(timed)
  if (!comms[0]) try(ncclCommInitAll(comms, gpus, 0));
  ACT(twice) ACT(graphs) ACT(abandon) ACT(disagree)
  int status = 0;
  for (int rank = 0; rank < gpus; rank++) status |= ncclCommDestroy(comms[rank]);
  return status;
}
