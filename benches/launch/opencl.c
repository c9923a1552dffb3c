// What cuda.c does, on PoCL.
#define CL_TARGET_OPENCL_VERSION 120
#include "clock.h"
#include <CL/cl.h>

static const char *SOURCE = "kernel void store(global int *to) { *to = 42; } kernel void empty() {}";

int main(int argc, char **argv) {
  cl_platform_id platform;
  cl_device_id device;
  size_t one = 1;
  int result = 0, launches = atoi(argv[1]);
  CHECK(clGetPlatformIDs(1, &platform, 0));
  CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, 0));
  cl_context context = clCreateContext(0, 1, &device, 0, 0, 0);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, 0);
  cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, 0, 0);
  CHECK(clBuildProgram(program, 1, &device, 0, 0, 0));
  cl_kernel store = clCreateKernel(program, "store", 0), empty = clCreateKernel(program, "empty", 0);
  cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 4, 0, 0);
  CHECK(clSetKernelArg(store, 0, sizeof buffer, &buffer));
  CHECK(clEnqueueNDRangeKernel(queue, store, 1, 0, &one, &one, 0, 0, 0));
  CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, &result, 0, 0, 0));
  CHECK(result != 42);
  TIME(launches, CHECK(clEnqueueNDRangeKernel(queue, empty, 1, 0, &one, &one, 0, 0, 0)); CHECK(clFinish(queue)));
}
