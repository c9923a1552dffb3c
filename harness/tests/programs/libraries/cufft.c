// cuFFT. cufft.expected is what NVIDIA's library printed.
#include "operands.h"

#define LAYOUT(T) T *n, T *inembed, T istride, T idist, T *onembed, T ostride, T odist
int cufftCreate(int *), cufftDestroy(int), cufftSetStream(int, Handle);
int cufftGetVersion(int *), cufftGetProperty(int, int *), cufftGetSize(int, size_t *);
int cufftSetAutoAllocation(int, int), cufftSetWorkArea(int, void *);
int cufftPlan1d(int *, int, int, int), cufftPlan2d(int *, int, int, int),
    cufftPlan3d(int *, int, int, int, int);
int cufftPlanMany(int *, int, LAYOUT(int), int, int),
    cufftEstimateMany(int, LAYOUT(int), int, int, size_t *);
int cufftMakePlan1d(int, int, int, int, size_t *), cufftGetSize1d(int, int, int, int, size_t *);
int cufftMakePlan2d(int, int, int, int, size_t *), cufftGetSize2d(int, int, int, int, size_t *);
int cufftMakePlan3d(int, int, int, int, int, size_t *),
    cufftGetSize3d(int, int, int, int, int, size_t *);
int cufftMakePlanMany(int, int, LAYOUT(int), int, int, size_t *);
int cufftMakePlanMany64(int, int, LAYOUT(i64), int, i64, size_t *);
int cufftEstimate1d(int, int, int, size_t *), cufftEstimate2d(int, int, int, size_t *);
int cufftXtMakePlanMany(int, int, i64 *, i64 *, i64, i64, int, i64 *, i64, i64, int, i64, size_t *,
                        int);
int cufftExecC2C(int, void *, void *, int), cufftExecR2C(int, void *, void *),
    cufftExecC2R(int, void *, void *);
int cufftExecZ2Z(int, void *, void *, int), cufftExecD2Z(int, void *, void *),
    cufftExecZ2D(int, void *, void *);
int cufftXtExec(int, void *, void *, int);

enum {
  C2C = 0x29,
  R2C = 0x2a,
  C2R = 0x2c,
  Z2Z = 0x69,
  D2Z = 0x6a,
  Z2D = 0x6c,
  C16 = 6,
  CB16 = 15,
  SPAN = 1200
};
#define INTS(...) ((int[]){__VA_ARGS__})

static int plan;
static size_t size;

static int execute(int type, void *in, void *out, int direction) {
  switch (type) {
    case C2C: return cufftExecC2C(plan, in, out, direction);
    case R2C: return cufftExecR2C(plan, in, out);
    case C2R: return cufftExecC2R(plan, in, out);
    case Z2Z: return cufftExecZ2Z(plan, in, out, direction);
    case D2Z: return cufftExecD2Z(plan, in, out);
    default: return cufftExecZ2D(plan, in, out);
  }
}

static int real_of(int type) { return type & 0x40 ? R64 : R32; }

// The digest covers the gaps too, which a transform must leave alone.
static void transform(int status, int type, int direction, int in_place) {
  void *in = filled(real_of(type), SPAN, 1), *out = in_place ? in : filled(real_of(type), SPAN, 2);
  SAY(status), SAY(execute(type, in, out, direction)), digest(real_of(type), SPAN, out);
  cufftDestroy(plan);
}

// Only the spectrum of real data has a defined inverse, so it is made first.
static void there_and_back(int type, int rank, int *n, int *reals, int *bins, int stride, int batch,
                           int in_place) {
  int real = real_of(type), rdist = reals ? 180 : 0, cdist = reals ? 90 : 0;
  void *data = filled(real, SPAN, 1), *spectrum = in_place ? data : filled(real, SPAN, 2);
  SAY(cufftPlanMany(&plan, rank, n, reals, stride, rdist, bins, stride, cdist, type, batch));
  SAY(execute(type, data, spectrum, 0)), digest(real, SPAN, spectrum), cufftDestroy(plan);
  SAY(cufftPlanMany(&plan, rank, n, bins, stride, cdist, reals, stride, rdist, type + 2, batch));
  SAY(execute(type + 2, spectrum, data, 0)), cufftDestroy(plan);
  in_place ? show(real, n[rank - 1], data) : digest(real, SPAN, data);
}

static void values(void) {
  void *in = filled(C32, 5, 0), *out = filled(C32, 5, 1);
  line("five points"), SAY(cufftPlan1d(&plan, 5, C2C, 1)), SAY(execute(C2C, in, out, -1));
  show(C32, 5, out), show(C32, 5, in);
  EACH(type, C2C, Z2Z)
    EACH(direction, -1, 1) {
      line("complex %llx %lld", type, direction);
      EACH(n, 1, 8, 131) transform(cufftPlan1d(&plan, n, type, 3), type, direction, n == 8);
      transform(cufftPlan2d(&plan, 6, 5, type), type, direction, 0);
      transform(cufftPlan3d(&plan, 3, 4, 7, type), type, direction, 1);
    }
  EACH(type, R2C, D2Z)
    EACH(in_place, 0, 1) {
      line("real %llx %lld", type, in_place);
      EACH(n, 1, 2, 7, 8) there_and_back(type, 1, INTS(n), 0, 0, 1, 3, in_place);
      there_and_back(type, 2, INTS(4, 6), 0, 0, 1, 2, in_place);
      there_and_back(type, 2, INTS(4, 1), 0, 0, 1, 2, in_place);
      there_and_back(type, 3, INTS(3, 4, 5), 0, 0, 1, 2, in_place);
      there_and_back(type, 2, INTS(4, 6), INTS(4, 10), INTS(4, 5), 1, 2, in_place);
      line("real plans %llx %lld", type, in_place);
      transform(cufftPlan1d(&plan, 6, type, 3), type, 0, in_place);
      transform(cufftPlan2d(&plan, 3, 6, type), type, 0, in_place);
      transform(cufftPlan3d(&plan, 2, 3, 5, type), type, 0, in_place);
    }
  line("real strides"), there_and_back(R2C, 2, INTS(3, 5), INTS(3, 7), INTS(3, 4), 2, 2, 0);
  line("not a real spectrum");
  EACH(n, 7, 8) transform(cufftPlan1d(&plan, n, C2R, 2), C2R, 0, 0);
  transform(cufftPlan2d(&plan, 4, 6, Z2D), Z2D, 0, 0);
}

static void layouts(void) {
  line("columns"),
      transform(cufftPlanMany(&plan, 1, INTS(6), INTS(6), 4, 1, INTS(6), 4, 1, C2C, 4), C2C, -1, 1);
  line("transposing"),
      transform(cufftPlanMany(&plan, 1, INTS(6), INTS(0), 4, 1, INTS(0), 1, 6, C2C, 4), C2C, -1, 0);
  line("overlapping"),
      transform(cufftPlanMany(&plan, 1, INTS(8), INTS(8), 1, 2, INTS(5), 1, 5, R2C, 4), R2C, -1, 0);
  line("embedded");
  transform(
      cufftPlanMany(&plan, 3, INTS(2, 3, 4), INTS(2, 4, 5), 2, 90, INTS(9, 3, 6), 3, 120, Z2Z, 2),
      Z2Z, 1, 0);
  line("no embedding"),
      transform(cufftPlanMany(&plan, 1, INTS(6), 0, 2, 20, 0, 3, 30, C2C, 2), C2C, -1, 0);
  line("no input embedding"),
      transform(cufftPlanMany(&plan, 1, INTS(6), 0, 2, 20, INTS(6), 3, 30, C2C, 2), C2C, -1, 0);
  line("no output embedding"),
      transform(cufftPlanMany(&plan, 1, INTS(6), INTS(6), 2, 20, 0, 3, 30, C2C, 2), C2C, -1, 0);
  line("no distance"),
      transform(cufftPlanMany(&plan, 1, INTS(6), INTS(6), 1, 0, INTS(6), 1, 0, C2C, 1), C2C, -1, 0);
  line("no input distance"),
      SAY(cufftPlanMany(&plan, 2, INTS(2, 3), INTS(2, 3), 1, 0, INTS(2, 3), 1, 6, C2C, 1));
  line("flat"), transform(cufftPlan2d(&plan, 8, 0, C2C), C2C, -1, 0);
  line("64-bit"), cufftCreate(&plan);
  transform(cufftMakePlanMany64(plan, 2, (i64[]){3, 4}, (i64[]){3, 5}, 1, 20, (i64[]){3, 4}, 2, 30,
                                C2C, 2, &size),
            C2C, -1, 0);
  EACH(types, C32 << 8 | C32, R32 << 8 | C32, R64 << 8 | C64, C16 << 8 | C16, R16 << 8 | C16,
       CB16 << 8 | CB16) {
    int from = types >> 8, to = types & 255,
        real = to == C16    ? R16
               : to == CB16 ? RB16
                            : part_of(to);
    void *in = filled(real, 16, 0), *out = filled(real, 16, 1);
    line("extended %d %d", from, to), cufftCreate(&plan);
    SAY(cufftXtMakePlanMany(plan, 1, (i64[]){4}, 0, 1, 0, from, 0, 1, 0, to, 2, &size, to));
    SAY(cufftXtExec(plan, in, out, -1)), show(real, 16, out);
  }
}

static void plans(void) {
  int value = 0;
  char *data = filled(C32, 64, 0), *out = filled(C32, 64, 1);
  line("version"), SAY(cufftGetVersion(&value)), SAY(value);
  EACH(property, 0, 1, 2, 3) SAY(cufftGetProperty(property, &value)), SAY(value);
  EACH(bad, 0, -1) {
    line("1d with %lld", bad);
    SPOIL(bad, SAY(cufftPlan1d(&plan, v[0], v[1], v[2])), 8, C2C, 2);
    SPOIL(bad, SAY(cufftEstimate1d(v[0], v[1], v[2], &size)), 8, C2C, 2);
    SPOIL(bad, (cufftCreate(&plan), SAY(cufftGetSize1d(plan, v[0], v[1], v[2], &size))), 8, C2C, 2);
    SPOIL(bad, (cufftCreate(&plan), SAY(cufftMakePlan1d(plan, v[0], v[1], v[2], &size))), 8, C2C,
          2);
    line("2d and 3d with %lld", bad);
    SPOIL(bad, SAY(cufftPlan2d(&plan, v[0], v[1], v[2])), 8, 8, C2C);
    SPOIL(bad, SAY(cufftEstimate2d(v[0], v[1], v[2], &size)), 8, 8, C2C);
    SPOIL(bad, SAY(cufftPlan3d(&plan, v[0], v[1], v[2], v[3])), 8, 8, 8, C2C);
    line("many with %lld", bad);
    SPOIL(bad,
          SAY(cufftPlanMany(&plan, v[0], INTS(4, v[1]), INTS(v[2], v[3]), v[4], v[5], INTS(4, v[6]),
                            v[7], v[8], v[9], v[10])),
          2, 4, 4, 4, 1, 16, 4, 1, 16, C2C, 2);
    SPOIL(bad, SAY(cufftPlanMany(&plan, 1, INTS(4), 0, v[0], v[1], 0, v[2], v[3], C2C, 2)), 1, 4, 1,
          4);
  }
  line("four dimensions"), SAY(cufftPlanMany(&plan, 4, INTS(2, 2, 2, 2), 0, 1, 0, 0, 1, 0, C2C, 1));
  line("narrow embedding");
  EACH(type, C2C, R2C, C2R)
    EACH(width, 4, 5) {
      SAY(cufftPlanMany(&plan, 2, INTS(4, 8), INTS(4, width), 1, 99, INTS(4, 8), 1, 99, type, 1));
      SAY(cufftPlanMany(&plan, 2, INTS(4, 8), INTS(4, 8), 1, 99, INTS(4, width), 1, 99, type, 1));
    }
  line("extended types");
  EACH(types, R32 << 16 | R32 << 8 | C32, C32 << 16 | C64 << 8 | C32, C32 << 16 | C32 << 8 | C64,
       R32 << 16 | C32 << 8 | R32, C32 << 16 | R32 << 8 | C32, I32 << 16 | C32 << 8 | C32,
       C16 << 16 | C16 << 8 | C16) {
    cufftCreate(&plan);
    SAY(cufftXtMakePlanMany(plan, 1, (i64[]){6}, 0, 1, 0, types >> 16, 0, 1, 0, types >> 8 & 255, 1,
                            &size, types & 255));
  }
  line("before it is made"), cufftCreate(&plan);
  SAY(execute(C2C, data, data, -1)), SAY(cufftSetStream(plan, 0)), SAY(cufftGetSize(plan, &size));
  SAY(cufftSetWorkArea(plan, out)), SAY(cufftGetSize2d(plan, 4, 4, C2C, &size));
  line("made twice"), SAY(cufftMakePlan2d(plan, 4, 4, C2C, &size)),
      SAY(cufftMakePlan3d(plan, 2, 2, 2, C2C, &size));
  SAY(cufftGetSize(plan, &size)), SAY(cufftGetSize3d(plan, 2, 2, 2, C2C, &size)),
      SAY(cufftSetAutoAllocation(plan, 0));
  line("own work area"), cufftCreate(&plan), SAY(cufftSetAutoAllocation(plan, 0));
  SAY(cufftMakePlan1d(plan, 8, C2C, 1, &size)), SAY(cufftSetWorkArea(plan, room(size)));
  SAY(execute(C2C, data, out, -1)), show(C32, 2, out), SAY(cufftSetWorkArea(plan, 0));
  line("directions");
  EACH(direction, 0, 2, -2)
    SAY(execute(C2C, data, out, direction)), SAY(cufftXtExec(plan, data, out, direction));
  line("in a graph");
  Handle stream = new_stream();
  SAY(cufftSetStream(plan, stream)), cudaStreamBeginCapture(stream, 0),
      SAY(execute(C2C, data, data, 1));
  end_capture_and_launch(stream, 2), show(C32, 2, data);
  line("destroyed"), SAY(cufftDestroy(plan));
  EACH(gone, plan, 0, -1, 12345) {
    plan = gone;
    SAY(execute(C2C, data, data, -1)), SAY(cufftSetStream(plan, 0)), SAY(cufftGetSize(plan, &size));
    SAY(cufftMakePlan1d(plan, 8, C2C, 1, &size)), SAY(cufftGetSize1d(plan, 8, C2C, 1, &size)),
        SAY(cufftDestroy(plan));
  }
  line("no place"), SAY(cufftCreate(0)), SAY(cufftPlan1d(0, 8, C2C, 1)), SAY(cufftGetVersion(0)),
      SAY(cufftGetProperty(0, 0));
  SAY(cufftPlanMany(&plan, 1, 0, 0, 1, 0, 0, 1, 0, C2C, 1)), SAY(cufftEstimate1d(8, C2C, 1, 0));
  cufftCreate(&plan), SAY(cufftMakePlan1d(plan, 8, C2C, 1, 0)), SAY(cufftGetSize(plan, 0));
  EACH(made, C2C, R2C, C2R, Z2Z, D2Z, Z2D) {
    line("plan %llx run as another", made), cufftPlan1d(&plan, 8, made, 1);
    EACH(type, C2C, R2C, C2R, Z2Z, D2Z, Z2D) SAY(execute(type, data, out, -1));
    EACH(direction, 0, 1) SAY(cufftXtExec(plan, data, out, direction));
  }
  EACH(type, R2C, C2R, C2C) {
    line("misaligned %llx", type), cufftPlan1d(&plan, 8, type, 1);
    SAY(execute(type, data + 4, out, -1)), SAY(execute(type, data, out + 4, -1)),
        SAY(cudaDeviceSynchronize());
  }
}

static void no_data(void) {
  line("no data"), cufftPlan1d(&plan, 8, C2C, 1), SAY(execute(C2C, 0, room(64), -1));
  SAY(cudaDeviceSynchronize()), SAY(execute(C2C, 0, 0, -1));
}

int main(int argc, char **argv) {
  PART(values);
  PART(layouts);
  PART(plans);
  PART(no_data);
  puts("");
}
