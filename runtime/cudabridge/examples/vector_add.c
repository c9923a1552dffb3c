/* Loads a PTX kernel, runs it on a million floats, and times it. */
#include <cudabridge.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT (1 << 20)
#define TRY(call)                                                       \
    do {                                                                \
        cbError_t error = (call);                                       \
        if (error != cbSuccess) {                                       \
            fprintf(stderr, "%s: %s\n", #call, cbGetErrorString(error)); \
            exit(1);                                                    \
        }                                                               \
    } while (0)

static const char PTX[] =
    ".version 8.0\n.target sm_80\n.address_size 64\n"
    ".visible .entry add(.param .u64 values, .param .f32 amount) {\n"
    "  .reg .b32 %block, %size, %i; .reg .b64 %at; .reg .f32 %x, %y;\n"
    "  mov.u32 %block, %ctaid.x; mov.u32 %size, %ntid.x; mov.u32 %i, %tid.x;\n"
    "  mad.lo.u32 %i, %block, %size, %i;\n"
    "  ld.param.u64 %at, [values]; mad.wide.u32 %at, %i, 4, %at;\n"
    "  ld.param.f32 %y, [amount]; ld.global.f32 %x, [%at];\n"
    "  add.f32 %x, %x, %y; st.global.f32 [%at], %x;\n"
    "}\n";

int main(void) {
    static float values[COUNT];
    dim3 grid = {COUNT / 256, 1, 1}, block = {256, 1, 1};
    float amount = 0.5f, ms;
    void *on_device, *arguments[2];
    cbDeviceProp device;
    cbModule_t module;
    cbFunction_t add;
    cbEvent_t start, end;
    int i, wrong = 0;

    TRY(cbInit());
    TRY(cbGetDeviceProperties(&device, 0));
    TRY(cbModuleLoadData(&module, PTX));
    TRY(cbModuleGetFunction(&add, module, "add"));
    TRY(cbEventCreate(&start));
    TRY(cbEventCreate(&end));
    for (i = 0; i < COUNT; i++) values[i] = (float)i;
    TRY(cbMalloc(&on_device, sizeof values));
    TRY(cbMemcpy(on_device, values, sizeof values, CB_MEMCPY_HOST_TO_DEVICE));

    arguments[0] = &on_device;
    arguments[1] = &amount;
    TRY(cbEventRecord(start, NULL));
    TRY(cbLaunchKernel(add, grid, block, arguments, 0, NULL));
    TRY(cbEventRecord(end, NULL));
    TRY(cbMemcpy(values, on_device, sizeof values, CB_MEMCPY_DEVICE_TO_HOST));
    TRY(cbEventElapsedTime(&ms, start, end));
    TRY(cbShutdown());

    for (i = 0; i < COUNT; i++) wrong += values[i] != (float)i + amount;
    printf("%s: %d sums, %d wrong, in %.4f ms\n", device.name, COUNT, wrong, ms);
    return wrong != 0;
}
