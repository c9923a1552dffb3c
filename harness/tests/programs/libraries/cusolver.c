// cuSOLVER's dense API. cusolver.expected is what NVIDIA's library printed.
#include "operands.h"

#define MATRIX void *, int
#define WIDE_MATRIX int, void *, i64
#define BUFFERS void *, size_t, void *, size_t, int *
// Declares a function's four types, and an array of them that `T` picks from.
#define FOUR(real, complex, ...) \
  int cusolverDnS##real(Handle, __VA_ARGS__), cusolverDnD##real(Handle, __VA_ARGS__); \
  int cusolverDnC##complex(Handle, __VA_ARGS__), cusolverDnZ##complex(Handle, __VA_ARGS__); \
  static int (*real[])(Handle, __VA_ARGS__) = {cusolverDnS##real,    cusolverDnD##real,   0, 0, \
                                               cusolverDnC##complex, cusolverDnZ##complex};
#define SAME(name, ...) FOUR(name, name, __VA_ARGS__)
SAME(getrf, int, int, MATRIX, void *, void *, int *)
SAME(getrf_bufferSize, int, int, MATRIX, int *)
SAME(getrs, int, int, int, MATRIX, void *, MATRIX, int *)
SAME(potrf, int, int, MATRIX, void *, int, int *)
SAME(potrf_bufferSize, int, int, MATRIX, int *)
SAME(potri, int, int, MATRIX, void *, int, int *)
SAME(potrs, int, int, int, MATRIX, MATRIX, int *)
SAME(potrfBatched, int, int, MATRIX, int *, int)
SAME(potrsBatched, int, int, int, MATRIX, MATRIX, int *, int)
SAME(geqrf, int, int, MATRIX, void *, void *, int, int *)
SAME(geqrf_bufferSize, int, int, MATRIX, int *)
FOUR(orgqr, ungqr, int, int, int, MATRIX, void *, void *, int, int *)
FOUR(ormqr, unmqr, int, int, int, int, int, MATRIX, void *, MATRIX, void *, int, int *)
SAME(gesvd, char, char, int, int, MATRIX, void *, MATRIX, MATRIX, void *, int, void *, int *)
SAME(gesvd_bufferSize, int, int, int *)
SAME(gesvdj, int, int, int, int, MATRIX, void *, MATRIX, MATRIX, void *, int, int *, Handle)
SAME(gesvdjBatched, int, int, int, MATRIX, void *, MATRIX, MATRIX, void *, int, int *, Handle, int)
FOUR(syevd, heevd, int, int, int, MATRIX, void *, void *, int, int *)
FOUR(syevd_bufferSize, heevd_bufferSize, int, int, int, MATRIX, void *, int *)
FOUR(syevj, heevj, int, int, int, MATRIX, void *, void *, int, int *, Handle)
FOUR(syevjBatched, heevjBatched, int, int, int, MATRIX, void *, void *, int, int *, Handle, int)
int cusolverDnCreate(Handle *), cusolverDnDestroy(Handle), cusolverGetVersion(int *),
    cusolverGetProperty(int, int *);
int cusolverDnSetStream(Handle, Handle), cusolverDnGetStream(Handle, Handle *);
int cusolverDnSetDeterministicMode(Handle, int), cusolverDnGetDeterministicMode(Handle, int *);
int cusolverDnCreateParams(Handle *), cusolverDnDestroyParams(Handle),
    cusolverDnSetAdvOptions(Handle, int, int);
int cusolverDnCreateSyevjInfo(Handle *), cusolverDnDestroySyevjInfo(Handle),
    cusolverDnXsyevjSetTolerance(Handle, double);
int cusolverDnCreateGesvdjInfo(Handle *), cusolverDnDestroyGesvdjInfo(Handle),
    cusolverDnXgesvdjSetMaxSweeps(Handle, int);
int cusolverDnXgetrf(Handle, Handle, i64, i64, WIDE_MATRIX, void *, int, BUFFERS);
int cusolverDnXgetrf_bufferSize(Handle, Handle, i64, i64, WIDE_MATRIX, int, size_t *, size_t *);
int cusolverDnXgetrs(Handle, Handle, int, i64, i64, WIDE_MATRIX, void *, WIDE_MATRIX, int *);
int cusolverDnXpotrf(Handle, Handle, int, i64, WIDE_MATRIX, int, BUFFERS);
int cusolverDnXpotrs(Handle, Handle, int, i64, i64, WIDE_MATRIX, WIDE_MATRIX, int *);
int cusolverDnXgeqrf(Handle, Handle, i64, i64, WIDE_MATRIX, int, void *, int, BUFFERS);
int cusolverDnXsyevd(Handle, Handle, int, int, i64, WIDE_MATRIX, int, void *, int, BUFFERS);
int cusolverDnXsyevBatched(Handle, Handle, int, int, i64, WIDE_MATRIX, int, void *, int, BUFFERS,
                           i64);
int cusolverDnXgesvd(Handle, Handle, char, char, i64, i64, WIDE_MATRIX, int, void *, WIDE_MATRIX,
                     WIDE_MATRIX, int, BUFFERS);

enum { LD = 5, ALL = 2 * LD * LD, WORK = 1 << 20 };
#define WORKSPACE work, 16 * WORK, host_work, sizeof host_work, info
// The status, then `info` after a slash.
#define DO(call) \
  (cudaMemcpy(info, (int[]){77, 77}, 8, 1), SAY(call), printf("/%.0f", *download(I32, 1, info)))

static Handle h, params, syevj_info, gesvdj_info;
static void *work, *a, *b, *s, *u, *vt;
static char host_work[WORK];
static int *info, T;

static void fresh(void) {
  a = filled(T, ALL, 1), b = filled(T, ALL, 2), s = filled(T, LD * 2, 3), u = filled(T, ALL, 4),
  vt = filled(T, ALL, 5);
}

// Either triangle is that of a positive definite matrix, unless `corner` spoils it.
static void *definite(double corner) {
  double values[2 * ALL];
  for (int at = 0; at < 2 * ALL; at++) values[at] = mixed(at, 1);
  for (int i = 0; i < 4; i++) values[i * (LD + 1) * parts(T)] = i == 2 ? corner : 15 + i;
  for (int i = 0; i < 4 && parts(T) == 2; i++) values[i * (LD + 1) * 2 + 1] = 0;
  return upload(T, ALL, values);
}

// A vector's phase is free, so only the sizes of its elements count.
static void sizes(int rows, int columns, void *matrix) {
  double *values = download(T, ALL, matrix), sum = 0;
  for (int at = 0; at < rows * columns; at++) {
    double *value = values + (at / rows * LD + at % rows) * parts(T);
    sum += hypot(value[0], parts(T) == 2 ? value[1] : 0) * sin(at + 1);
  }
  number(sum);
}

static void lu(void) {
  EACH(shape, 43, 34, 44) {
    line("%d getrf %lld", T, shape), fresh();
    DO(getrf[T](h, shape / 10, shape % 10, a, LD, work, s, info)), show(I32, 3, s),
        digest(T, ALL, a);
  }
  EACH(op, 0, 1, 2) DO(getrs[T](h, op, 4, 2, a, LD, s, b, LD, info)), digest(T, ALL, b);
  line("%d no pivoting", T), fresh(), a = definite(9);
  DO(getrf[T](h, 4, 4, a, LD, work, 0, info)), digest(T, ALL, a);
  DO(getrs[T](h, 0, 4, 2, a, LD, 0, b, LD, info)), digest(T, ALL, b);
  line("%d Xgetrf", T), fresh();
  DO(cusolverDnXgetrf(h, params, 4, 4, T, a, LD, s, T, WORKSPACE)), show(I64, 4, s);
  DO(cusolverDnXgetrs(h, params, 1, 4, 2, T, a, LD, s, T, b, LD, info)), digest(T, ALL, b);
}

static void cholesky(void) {
  EACH(upper, 0, 1) {
    line("%d potrf %lld", T, upper), fresh(), a = definite(9);
    DO(potrf[T](h, upper, 4, a, LD, work, WORK, info)), digest(T, ALL, a);
    DO(potrs[T](h, upper, 4, 2, a, LD, b, LD, info)), digest(T, ALL, b);
    DO(potri[T](h, upper, 4, a, LD, work, WORK, info)), digest(T, ALL, a);
    DO(potrf[T](h, upper, 4, definite(-1), LD, work, WORK, info));
    line("%d Xpotrf %lld", T, upper), fresh(), a = definite(9);
    DO(cusolverDnXpotrf(h, params, upper, 4, T, a, LD, T, WORKSPACE));
    DO(cusolverDnXpotrs(h, params, upper, 4, 2, T, a, LD, T, b, LD, info)), digest(T, ALL, b);
    line("%d potrfBatched %lld", T, upper), fresh();
    void *matrices = upload(I64, 3, NUMBERS((i64)definite(9), (i64)definite(20), (i64)definite(0)));
    DO(potrfBatched[T](h, upper, 4, matrices, LD, info, 3)), show(I32, 3, info);
    DO(potrsBatched[T](h, upper, 4, 1, matrices, LD, upload(I64, 2, NUMBERS((i64)b, (i64)u)), LD,
                       info, 2));
    digest(T, ALL, b), digest(T, ALL, u);
  }
}

static void qr(void) {
  EACH(shape, 34, 44, 43) {
    line("%d geqrf %lld", T, shape), fresh();
    DO(geqrf[T](h, shape / 10, shape % 10, a, LD, s, work, WORK, info)), show(T, 4, s),
        digest(T, ALL, a);
  }
  line("%d ormqr", T);
  EACH(right, 0, 1)
    EACH(op, 0, parts(T))
      DO(ormqr[T](h, right, op, right ? 2 : 4, right ? 4 : 2, 3, a, LD, s, b, LD, work, WORK,
                  info)),
          digest(T, ALL, b);
  DO(ormqr[T](h, 0, 3 - parts(T), 4, 2, 3, a, LD, s, b, LD, work, WORK, info));
  line("%d orgqr", T), DO(orgqr[T](h, 4, 4, 3, a, LD, s, work, WORK, info)), digest(T, ALL, a);
  line("%d Xgeqrf", T), fresh(),
      DO(cusolverDnXgeqrf(h, params, 4, 3, T, a, LD, T, s, T, WORKSPACE)), digest(T, ALL, a);
}

static void svd(void) {
  for (const char *job = "AASSNNONSONA"; *job; job += 2) {
    line("%d gesvd %.2s", T, job), fresh();
    DO(gesvd[T](h, job[0], job[1], 4, 3, a, LD, s, u, LD, vt, LD, work, WORK, 0, info));
    show(part_of(T), 4, s), sizes(5, 5, u), sizes(5, 5, vt);
    if (job[0] == 'O' || job[1] == 'O') sizes(3, 3, a);
  }
  line("%d Xgesvd", T), fresh();
  DO(cusolverDnXgesvd(h, params, 'S', 'A', 4, 3, T, a, LD, part_of(T), s, T, u, LD, T, vt, LD, T,
                      WORKSPACE));
  show(part_of(T), 3, s), sizes(5, 5, u), sizes(5, 5, vt);
  EACH(shape, 43, 34)
    EACH(thin, 0, 1) {
      line("%d gesvdj %lld %lld", T, shape, thin), fresh();
      DO(gesvdj[T](h, 1, thin, shape / 10, shape % 10, a, LD, s, u, LD, vt, LD, work, WORK, info,
                   gesvdj_info));
      show(part_of(T), 3, s), sizes(5, 5, u), sizes(5, 5, vt);
    }
  line("%d gesvdjBatched", T), fresh();
  DO(gesvdjBatched[T](h, 1, 3, 2, a, LD, s, u, LD, vt, LD, work, WORK, info, gesvdj_info, 2));
  show(I32, 2, info), show(part_of(T), 4, s), sizes(5, 8, u), sizes(5, 8, vt);
}

static void eigenvalues(void) {
  EACH(upper, 0, 1) {
    line("%d syevd %lld", T, upper), fresh(), a = definite(-2);
    DO(syevd[T](h, 1, upper, 4, a, LD, s, work, WORK, info)), show(part_of(T), 4, s),
        sizes(5, 5, a);
    DO(syevd[T](h, 0, upper, 3, definite(1), LD, s, work, WORK, info)), show(part_of(T), 3, s);
  }
  line("%d syevj", T), a = definite(3);
  DO(syevj[T](h, 1, 0, 4, a, LD, s, work, WORK, info, syevj_info)), show(part_of(T), 4, s),
      sizes(5, 5, a);
  line("%d Xsyevd", T), a = definite(3);
  DO(cusolverDnXsyevd(h, params, 1, 1, 4, T, a, LD, part_of(T), s, T, WORKSPACE)),
      show(part_of(T), 4, s), sizes(5, 5, a);
  if (parts(T) == 2) return;
  line("%d syevjBatched", T), fresh();
  DO(syevjBatched[T](h, 1, 0, 3, a, LD, s, work, WORK, info, syevj_info, 2)), show(I32, 2, info),
      show(T, 6, s), sizes(5, 7, a);
  line("%d XsyevBatched", T), fresh();
  DO(cusolverDnXsyevBatched(h, params, 1, 1, 3, T, a, LD, T, s, T, WORKSPACE, 2)), show(T, 6, s),
      sizes(5, 7, a);
}

static void values(void) {
  EACH(type, R32, R64, C32, C64) T = type, lu(), cholesky(), qr(), svd(), eigenvalues();
  T = R64;
  line("singular"), a = upload(T, 9, NUMBERS(1, 2, 4, 2, 4, 8, 1, 3, 2));
  DO(getrf[T](h, 3, 3, a, 3, work, s, info)), show(I32, 3, s), show(T, 9, a);
  line("zero pivot"), DO(getrf[T](h, 2, 2, upload(T, 4, NUMBERS(0, 1, 1, 0)), 2, work, 0, info));
  line("already triangular"), a = upload(T, 9, NUMBERS(2, 0, 0, 1, 0, 0, 1, 3, -2));
  DO(geqrf[T](h, 3, 3, a, 3, s, work, WORK, info)), show(T, 3, s), show(T, 9, a);
  line("not a number"), DO(potrf[T](h, 0, 4, definite(NAN), LD, work, WORK, info));
}

static void bad_arguments(void) {
  T = R64, fresh();
  int size = 0;
  size_t bytes = 0;
  void *pivots = upload(I32, 4, NUMBERS(1, 2, 3, 4)),
       *list = upload(I64, 2, NUMBERS((i64)definite(9), (i64)definite(9)));
#define BAD(name, call, ...) \
  EACH(bad, -1, 0, 2) { \
    line(name " with %lld", bad); \
    SPOIL(bad, (a = definite(9), DO(call)), __VA_ARGS__); \
  }
  // NVIDIA's getrf does not check its sizes, and faults on the GPU if one is negative.
  BAD("getrf", getrf[T](h, 4, 4, a, v[0], work, s, info), LD)
  BAD("getrs", getrs[T](h, v[0], v[1], v[2], a, v[3], pivots, b, v[4], info), 0, 4, 2, LD, LD)
  BAD("potrf", potrf[T](h, v[0], v[1], a, v[2], work, v[3], info), 0, 4, LD, WORK)
  BAD("potri", potri[T](h, v[0], v[1], a, v[2], work, v[3], info), 0, 4, LD, WORK)
  BAD("potrs", potrs[T](h, v[0], v[1], v[2], a, v[3], b, v[4], info), 0, 4, 2, LD, LD)
  BAD("potrfBatched", potrfBatched[T](h, v[0], 1, list, v[1], info, v[2]), 0, LD, 2)
  BAD("potrsBatched", potrsBatched[T](h, v[0], v[1], v[2], list, v[3], list, v[4], info, v[5]), 0,
      4, 1, LD, LD, 2)
  BAD("geqrf", geqrf[T](h, v[0], v[1], a, v[2], s, work, v[3], info), 4, 3, LD, WORK)
  BAD("orgqr", orgqr[T](h, v[0], v[1], v[2], a, v[3], s, work, v[4], info), 4, 3, 3, LD, WORK)
  BAD("ormqr", ormqr[T](h, v[0], v[1], v[2], v[3], v[4], a, v[5], s, b, v[6], work, v[7], info), 0,
      0, 4, 2, 3, LD, LD, WORK)
  BAD("gesvd",
      gesvd[T](h, v[0], v[1], v[2], v[3], a, v[4], s, u, v[5], vt, v[6], work, v[7], 0, info), 'A',
      'A', 4, 3, LD, LD, LD, WORK)
  BAD("gesvdj",
      gesvdj[T](h, v[0], 0, v[1], v[2], a, v[3], s, u, v[4], vt, v[5], work, v[6], info,
                gesvdj_info),
      1, 4, 3, LD, LD, LD, WORK)
  BAD("syevd", syevd[T](h, v[0], v[1], v[2], a, v[3], s, work, v[4], info), 1, 0, 4, LD, WORK)
  BAD("syevj", syevj[T](h, v[0], v[1], v[2], a, v[3], s, work, v[4], info, syevj_info), 1, 0, 4, LD,
      WORK)
  BAD("syevjBatched", syevjBatched[T](h, 1, 0, v[0], a, LD, s, work, WORK, info, syevj_info, v[1]),
      3, 2)
  BAD("Xgetrf", cusolverDnXgetrf(h, params, 4, 4, v[0], a, v[1], s, v[2], WORKSPACE), T, LD, T)
  BAD("Xgetrs", cusolverDnXgetrs(h, params, v[0], v[1], v[2], T, a, v[3], 0, v[4], b, v[5], info),
      0, 4, 2, LD, T, LD)
  BAD("Xpotrf", cusolverDnXpotrf(h, params, v[0], v[1], T, a, v[2], v[3], WORKSPACE), 0, 4, LD, T)
  BAD("Xpotrs", cusolverDnXpotrs(h, params, v[0], v[1], v[2], T, a, v[3], T, b, v[4], info), 0, 4,
      2, LD, LD)
  BAD("Xgeqrf", cusolverDnXgeqrf(h, params, v[0], v[1], T, a, v[2], v[3], s, T, WORKSPACE), 4, 3,
      LD, T)
  BAD("Xsyevd", cusolverDnXsyevd(h, params, v[0], v[1], v[2], T, a, v[3], v[4], s, T, WORKSPACE), 1,
      0, 4, LD, T)
  BAD("Xgesvd",
      cusolverDnXgesvd(h, params, v[0], v[1], v[2], v[3], T, a, v[4], T, s, T, u, v[5], T, vt, v[6],
                       T, WORKSPACE),
      'A', 'A', 4, 3, LD, LD, LD)
  line("gesvd jobs");
  for (const char *job = "OOaaNN"; *job; job += 2)
    DO(gesvd[T](h, job[0], job[1], 4, 3, a, LD, s, u, LD, vt, LD, work, WORK, 0, info));
  DO(gesvd[T](h, 'N', 'N', 4, 3, a, LD, s, 0, 1, 0, 1, work, WORK, 0, info));
  DO(gesvdj[T](h, 0, 0, 4, 3, a, LD, s, 0, 1, 0, 1, work, WORK, info, gesvdj_info));
  EACH(bad, -1, 0, 2) {
    line("workspaces with %lld", bad);
    SPOIL(bad, SAY(getrf_bufferSize[T](h, v[0], v[1], a, v[2], &size)), 4, 4, LD);
    SPOIL(bad, SAY(potrf_bufferSize[T](h, v[0], v[1], a, v[2], &size)), 0, 4, LD);
    SPOIL(bad, SAY(geqrf_bufferSize[T](h, v[0], v[1], a, v[2], &size)), 4, 4, LD);
    SPOIL(bad, SAY(gesvd_bufferSize[T](h, v[0], v[1], &size)), 4, 3);
    SPOIL(bad, SAY(syevd_bufferSize[T](h, v[0], v[1], v[2], a, v[3], s, &size)), 1, 0, 4, LD);
    SPOIL(bad,
          SAY(cusolverDnXgetrf_bufferSize(h, params, v[0], v[1], v[2], a, v[3], T, &bytes, &bytes)),
          4, 4, T, LD);
  }
  line("no params"), DO(cusolverDnXgetrf(h, 0, 4, 4, T, definite(9), LD, s, T, WORKSPACE));
  line("no handle"), DO(getrf[T](0, 4, 4, a, LD, work, s, info)),
      SAY(getrf_bufferSize[T](0, 4, 4, a, LD, &size));
}

static void handles(void) {
  int value = 0;
  Handle stream = new_stream(), got;
  line("version"), SAY(cusolverGetVersion(&value)), SAY(value);
  EACH(property, 0, 1, 2, 3) SAY(cusolverGetProperty(property, &value)), SAY(value);
  line("modes");
  EACH(mode, 2, 7, 1)
    SAY(cusolverDnGetDeterministicMode(h, &value)), SAY(value),
        SAY(cusolverDnSetDeterministicMode(h, mode));
  SAY(cusolverDnSetAdvOptions(params, 0, 1)), SAY(cusolverDnXsyevjSetTolerance(syevj_info, 1e-9));
  SAY(cusolverDnXgesvdjSetMaxSweeps(gesvdj_info, 50));
  line("in a graph"), T = R64, a = definite(9);
  SAY(cusolverDnSetStream(h, stream)), SAY(cusolverDnGetStream(h, &got)), SAY(got == stream);
  cudaStreamBeginCapture(stream, 0), SAY(potrf[T](h, 0, 4, a, LD, work, WORK, info));
  end_capture_and_launch(stream, 1), digest(T, ALL, a);
  line("destroyed"), SAY(cusolverDnDestroyParams(params)),
      SAY(cusolverDnDestroySyevjInfo(syevj_info));
  SAY(cusolverDnDestroyGesvdjInfo(gesvdj_info)), SAY(cusolverDnDestroy(h));
  line("nothing to destroy"), SAY(cusolverDnDestroyParams(0)), SAY(cusolverDnDestroySyevjInfo(0));
}

int main(int argc, char **argv) {
  cusolverDnCreate(&h), cusolverDnCreateParams(&params);
  cusolverDnCreateSyevjInfo(&syevj_info), cusolverDnCreateGesvdjInfo(&gesvdj_info);
  work = room(16 * WORK), info = room(64);
  PART(values);
  PART(bad_arguments);
  PART(handles);
  puts("");
}
