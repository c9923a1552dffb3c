// NCCL with three ranks: every collective, type and operator. Each rank is a thread with a GPU of
// its own. With -DONE_GPU each is a process that NCCL takes for another host, which lets one real
// GPU give the answers.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ranks.h"

enum { RANKS = 3, COUNT = 7 };
static const int WIDTHS[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

static struct { pthread_barrier_t has_id; Id id; char said[RANKS][1 << 14]; } *shared;
static __thread P comm, stream, from, to;
static __thread FILE *out;
static __thread int rank;

// Integers are any bits, so they overflow. Floats are small, so every order of adding agrees.
static void fill(int type) {
  unsigned long long bits = rank + 1;
  char raw[RANKS * COUNT * 8];
  for (int i = 0; i < RANKS * COUNT; i++) {
    bits = bits * 6364136223846793005 + 1442695040888963407;
    float small = ((int)(bits >> 61) - 4) * 0.75f + 0.75f * (bits >> 61 > 3);
    union { unsigned long long bits; double d; float f; _Float16 h; short s[2]; } v = {bits ^ bits >> 32};
    if (type == DOUBLE) v.d = small; else if (type == HALF) v.h = small; else if (type > HALF) v.f = small;
    if (type == BFLOAT) v.s[0] = v.s[1];
    memcpy(raw + i * WIDTHS[type], &v, WIDTHS[type]);
  }
  cudaMemcpy(from, raw, sizeof raw, UPLOAD), cudaMemset(to, 0, sizeof raw);
}

static void gave(const char *name, int status, P buffer, int type, int count) {
  char raw[RANKS * COUNT * 8];
  fprintf(out, "%s%s %d %d: %d", type == HALF || type == BFLOAT ? "~" : "", name, type, rank, status ?: cudaStreamSynchronize(stream));
  cudaMemcpy(raw, buffer, sizeof raw, DOWNLOAD);
  for (int i = 0; i < count; i++) {
    union { unsigned long long bits; double d; float f; _Float16 h; } v = {0};
    memcpy(&v, raw + i * WIDTHS[type], WIDTHS[type]);
    if (type == BFLOAT) v.bits <<= 16;
    if (type < HALF) fprintf(out, " x%llx", v.bits);
    else fprintf(out, " %.5f", type == DOUBLE ? v.d : type == HALF ? (double)v.h : v.f);
  }
  fprintf(out, "\n"), fflush(out), fill(INT8);
}

static void collectives(void) {
  const char *operators[] = {"sum", "product", "max", "min", "average"};
  for (int type = 0; type <= BFLOAT; type++)
    for (int op = 0; op <= AVERAGE; op++)
      fill(type), gave(operators[op], ncclAllReduce(from, to, COUNT, type, op, comm, stream), to, type, rank == op % RANKS ? COUNT : 0);
  gave("in place", ncclAllReduce(from, from, 2, INT8, SUM, comm, stream), from, INT8, 3);
  gave("reduce", ncclReduce(from, rank == 1 ? to : 0, COUNT, INT8, MAX, 1, comm, stream), to, INT8, COUNT);
  gave("broadcast", ncclBroadcast(rank == 2 ? from : 0, to, COUNT, INT8, 2, comm, stream), to, INT8, COUNT);
  gave("bcast", ncclBcast(from, 3, INT8, 1, comm, stream), from, INT8, COUNT);
  gave("all-gather", ncclAllGather(from, to, 2, INT8, comm, stream), to, INT8, COUNT);
  gave("all-gather in place", ncclAllGather((char *)from + 2 * rank, from, 2, INT8, comm, stream), from, INT8, COUNT);
  gave("reduce-scatter", ncclReduceScatter(from, to, 4, INT8, SUM, comm, stream), to, INT8, COUNT);
  gave("all-to-all", ncclAlltoAll(from, to, 2, INT8, comm, stream), to, INT8, COUNT);
  gave("gather", ncclGather(from, to, 2, INT8, 1, comm, stream), to, INT8, COUNT);
  gave("scatter", ncclScatter(from, to, 2, INT8, 2, comm, stream), to, INT8, COUNT);
  ncclGroupStart();
  ncclRecv(to, COUNT, INT8, (rank + 2) % RANKS, comm, stream), ncclSend(from, COUNT, INT8, (rank + 1) % RANKS, comm, stream);
  gave("ring", ncclGroupEnd(), to, INT8, COUNT);
}

static void *take_part(void *number) {
  rank = (long)number, out = fmemopen(shared->said[rank], sizeof shared->said[rank], "w");
#ifdef ONE_GPU
  setenv("NCCL_HOSTID", (char[]){'a' + rank, 0}, 1);
#else
  cudaSetDevice(rank);
#endif
  if (!rank) ncclGetUniqueId(&shared->id);
  pthread_barrier_wait(&shared->has_id);
  cudaStreamCreate(&stream), cudaMalloc(&from, 256), cudaMalloc(&to, 256);
  fprintf(out, "rank %d joins: %d\n", rank, ncclCommInitRank(&comm, RANKS, shared->id, rank));
  collectives();
  fprintf(out, "rank %d leaves: %d\n", rank, ncclCommDestroy(comm)), fclose(out);
  return 0;
}

int main(void) {
  pthread_barrierattr_t between_processes;
  shared = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_init(&between_processes), pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->has_id, &between_processes, RANKS);
#ifdef ONE_GPU
  for (long r = 0; r < RANKS; r++) if (!fork()) alarm(30), take_part((P)r), _exit(0);
  while (wait(0) > 0) {}
#else
  pthread_t threads[RANKS];
  for (long r = 0; r < RANKS; r++) pthread_create(threads + r, 0, take_part, (P)r);
  for (int r = 0; r < RANKS; r++) pthread_join(threads[r], 0);
#endif
  for (int r = 0; r < RANKS; r++) fputs(shared->said[r], stdout);
}
