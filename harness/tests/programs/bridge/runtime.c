#include <sys/resource.h>

#include "cases.h"

CASE(the_structs_have_the_sizes_of_the_interface) {
    IS(sizeof(cbDeviceProp), 360);
    IS(sizeof(cbConnectionInfo), 40);
    IS(sizeof(EGPUSafetyPolicy), 40);
    IS(sizeof(EGPUHealthMetrics), 72);
    IS(sizeof(EGPUDeviceInfo), 596);
    IS(sizeof(CBLogConfig), 552);
    IS(sizeof(CBLogEntry), 2096);
    IS(sizeof(cudaDeviceProp), 1032);
}

CASE(calls_need_an_initialised_runtime_and_their_pointers) {
    void *memory;
    int number;
    cbConnectionInfo link, zeros = {0};
    IS(cbMalloc(&memory, 8), cbErrorInvalidDevice);
    IS(cbDeviceSynchronize(), cbErrorInvalidDevice);
    OK(cbGetConnectionInfo(&link));
    OK(memcmp(&link, &zeros, offsetof(cbConnectionInfo, linkUtilization)));
    IS(cbGetVersion(NULL), cbErrorInvalidValue);
    IS(cbPeekAtLastError(), cbErrorInvalidValue);
    IS(cbGetLastError(), cbErrorInvalidValue);
    OK(cbGetLastError());
    OK(cbGetVersion(&number));
    IS(number, CUDABRIDGE_VERSION);
    OK(cbGetDriverVersion(&number));
    IS(number, 12000);
    IS(cbIsInitialized(), 0);
    OK(cbGetDeviceCount(&number));
    CHECK(number == 1 && cbIsInitialized());
    IS(cbSetDevice(1), cbErrorInvalidDevice);
    OK(cbShutdown());
    OK(cbShutdown());
    CHECK(!cbIsInitialized() && cbPeekAtLastError() == cbSuccess);
    SAYS(cbGetErrorName(cbErrorEGPUNotSupported), "cbErrorEGPUNotSupported");
    SAYS(cbGetErrorString(cbErrorDeviceNotConnected), "eGPU device not connected");
    SAYS(cbGetErrorString((cbError_t)15), "unknown error");
}

CASE(every_interface_shows_the_same_device) {
    cbDeviceProp device;
    cudaDeviceProp cuda;
    EGPUDeviceInfo managed;
    cbConnectionInfo link;
    int is_active, megabits;
    OK(cbGetDeviceProperties(&device, 0));
    OK(cudaGetDeviceProperties(&cuda, 0));
    OK(egpu_safety_init(NULL));
    OK(egpu_get_device_info(&managed));
    SAYS(device.name, "NVIDIA GeForce RTX 4090 (Simulated)");
    SAYS(managed.name, device.name);
    SAYS(managed.serial, "SIM-0000-0000-0001");
    CHECK(managed.vendor_id == 0x10DE && managed.device_id == 0x2684 && managed.is_compatible);
    CHECK(device.major == 8 && device.minor == 9 && device.multiProcessorCount == 128);
    CHECK(device.clockRate == 2520000 && device.maxThreadsDim[2] == 64 && device.maxGridSize[1] == 65535);
    CHECK(cuda.totalGlobalMem == device.totalGlobalMem && cuda.clockRate == device.clockRate);
    CHECK(cuda.memoryBusWidth == 384 && cuda.l2CacheSize == device.l2CacheSize && cuda.managedMemory == 1);
    OK(cbGetConnectionInfo(&link));
    CHECK(link.isConnected && link.pcieGeneration == 3 && link.pcieLanes == 4);
    IS(link.connectionType, managed.conn_type);
    IS(link.upstreamBandwidth, 4294967296);
    OK(cbGetPCIeTunnelStatus(&is_active, &megabits));
    CHECK(is_active && megabits == 32000 && managed.max_bandwidth_mbps == 32000);
}

CASE(freed_memory_comes_back_zeroed_and_is_freed_only_once) {
    size_t before, during, after, total;
    char *keep, *memory, bytes[4096], zeros[4096] = {0};
    OK(cbInit());
    OK(cbMalloc((void **)&keep, 1));
    OK(cbMemGetInfo(&before, &total));
    OK(cbMalloc((void **)&memory, 8 << 20));
    OK(cbMemGetInfo(&during, &total));
    OK(cbFree(memory));
    OK(cbMemGetInfo(&after, &total));
    CHECK(during <= before - (8 << 20) && after == before);
    IS(cbFree(memory), cbErrorInvalidValue);
    for (int round = 0; round < 2; round++) {
        OK(cbMalloc((void **)&memory, 100));
        OK(cbMemcpy(bytes, memory, sizeof bytes, CB_MEMCPY_DEVICE_TO_HOST));
        OK(memcmp(bytes, zeros, sizeof bytes));
        OK(cbMemset(memory, 7, sizeof bytes));
        OK(cbFree(memory));
    }
    IS(cbMalloc((void **)&memory, 0), cbErrorInvalidValue);
    IS(cbMalloc((void **)&memory, total + 1), cbErrorOutOfMemory);
    IS(cbMalloc((void **)&memory, (size_t)-1), cbErrorOutOfMemory);
    OK(cbMallocHost((void **)&memory, 10));
    IS((size_t)memory % 4096, 0);
    OK(cbFree(memory));
    OK(cbFree(NULL));
}

CASE(zeroed_memory_costs_the_host_nothing_until_it_is_written) {
    const size_t bytes = (size_t)2 << 30;
    char *memory, last = 1;
    struct rusage before, after;
    OK(getrusage(RUSAGE_SELF, &before));
    OK(cbInit());
    for (int round = 0; round < 2; round++) {
        OK(cbMalloc((void **)&memory, bytes));
        OK(cbMemcpy(&last, memory + bytes - 1, 1, CB_MEMCPY_DEVICE_TO_HOST));
        IS(last, 0);
        OK(cbMemset(memory + bytes - 1, 7, 1));
        OK(cbFree(memory));
    }
    OK(getrusage(RUSAGE_SELF, &after));
    CHECK((size_t)(after.ru_maxrss - before.ru_maxrss) * 1024 < bytes / 2);
}

CASE(at_most_4096_allocations_live_until_shutdown_frees_them) {
    size_t before, after, total;
    void *memory;
    OK(cbInit());
    OK(cbMalloc(&memory, 1));
    OK(cbMemGetInfo(&before, &total));
    for (int made = 1; made < 4096; made++) OK(cbMalloc(&memory, 1));
    IS(cbMalloc(&memory, 1), cbErrorOutOfMemory);
    OK(cbShutdown());
    OK(cbInit());
    OK(cbMalloc(&memory, 1));
    OK(cbMemGetInfo(&after, &total));
    IS(after, before);
}

CASE(a_copy_finds_its_own_direction_and_refuses_a_bad_range) {
    char *first, *second, back[6] = "";
    OK(cbInit());
    OK(cbMalloc((void **)&first, 4096));
    OK(cbMalloc((void **)&second, 4096));
    OK(cbMemcpy(first, "hello", 6, CB_MEMCPY_DEFAULT));
    OK(cbMemcpy(second + 9, first, 6, CB_MEMCPY_DEFAULT));
    OK(cbMemcpy(back, second + 9, 6, CB_MEMCPY_DEFAULT));
    SAYS(back, "hello");
    IS(cbMemcpy(first + 4092, back, 6, CB_MEMCPY_HOST_TO_DEVICE), cbErrorInvalidValue);
    IS(cbMemcpy(back, (void *)0x1000, 6, CB_MEMCPY_DEVICE_TO_HOST), cbErrorInvalidValue);
    IS(cbMemcpy(first, back, 0, CB_MEMCPY_HOST_TO_DEVICE), cbErrorInvalidValue);
    IS(cbMemset(first, 0, 4097), cbErrorInvalidValue);
}

CASE(a_loaded_kernel_runs_and_events_time_it) {
    cbStream_t stream;
    cbEvent_t start, end;
    cbModule_t module;
    unsigned *word;
    float ms;
    OK(cbInit());
    cbFunction_t counter = load_counter();
    OK(cbMallocManaged((void **)&word, sizeof *word));
    OK(cbStreamCreate(&stream));
    OK(cbEventCreate(&start));
    OK(cbEventCreate(&end));
    IS(cbEventElapsedTime(&ms, start, end), cbErrorUnknown);
    OK(cbEventRecord(start, stream));
    OK(count(counter, word, stream));
    OK(cudaLaunchKernel(counter, (dim3){2, 1, 1}, (dim3){1, 1, 1}, (void *[]){&word}, 0, (cudaStream_t)stream));
    OK(cbEventRecord(end, stream));
    OK(cbStreamQuery(stream));
    IS(*word, 3);
    CHECK(cbEventElapsedTime(&ms, start, end) == cbSuccess && ms > 0);
    CHECK(cbEventElapsedTime(&ms, end, start) == cbSuccess && ms == 0);
    IS(cbLaunchKernel(counter, (dim3){0, 1, 1}, (dim3){1, 1, 1}, NULL, 0, NULL), cbErrorUnknown);
    IS(cbLaunchKernel(counter, (dim3){1, 1, 1}, (dim3){64, 32, 1}, NULL, 0, NULL), cbErrorUnknown);
    IS(count(&ms, word, NULL), cbErrorInvalidKernel);
    IS(cbModuleLoadData(&module, "no PTX at all"), cbErrorInvalidKernel);
    OK(count(counter, NULL, NULL));
    IS(cbDeviceSynchronize(), cbErrorLaunchFailure);
    OK(cbDeviceReset());
    OK(cbDeviceSynchronize());
}

static volatile int plugs, last_plug;

static void on_plug(int device, int connected) {
    last_plug = device * 10 + connected;
    plugs++;
}

CASE(a_pulled_cable_calls_back_and_loses_only_what_the_gpu_held) {
    char *old, *fresh, *pinned;
    OK(cbInit());
    OK(cbSetHotplugCallback(on_plug));
    OK(cbMalloc((void **)&old, 8));
    OK(cbMallocHost((void **)&pinned, 8));
    inject("link-drop", "for=800ms", NULL);
    IS(cbMemcpy(old, "x", 1, CB_MEMCPY_HOST_TO_DEVICE), cbErrorDeviceNotConnected);
    EVENTUALLY(plugs >= 1);
    OK(cbMalloc((void **)&fresh, 8));
    EVENTUALLY(plugs == 2);
    CHECK(last_plug == 1 && fresh != old);
    IS(cbMemcpy(pinned, old, 1, CB_MEMCPY_DEVICE_TO_HOST), cbErrorDeviceNotConnected);
    OK(cbMemset(fresh, 'y', 8));
    OK(cbMemcpy(pinned, fresh, 1, CB_MEMCPY_DEVICE_TO_HOST));
    IS(*pinned, 'y');
    OK(cbFree(old));
    IS(cbFree(old), cbErrorInvalidValue);
}

CASE(the_runtime_follows_the_safety_manager) {
    void *memory;
    size_t up, down;
    OK(egpu_safety_init(NULL));
    OK(egpu_connect(-1));
    OK(cbInit());
    OK(cbMalloc(&memory, 8));
    OK(egpu_safe_disconnect());
    IS(cbMalloc(&memory, 8), cbErrorDeviceNotConnected);
    CHECK(cbGetUSB4Bandwidth(&up, &down) == cbSuccess && up == 0 && down == 0);
    OK(egpu_connect(0));
    OK(cbMalloc(&memory, 8));
    OK(egpu_hard_reset());
    OK(cbMalloc(&memory, 8));
}

CASE(the_cuda_names_give_todays_error_numbers) {
    size_t up, down;
    int is_connected;
    OK(cudaBridgeInit());
    CHECK(cudaBridgeGetConnectionStatus(&is_connected) == cudaSuccess && is_connected);
    CHECK(cudaBridgeGetBandwidthInfo(&up, &down) == cudaSuccess && up > 0 && down == up);
    IS(cudaEventDestroy((cudaEvent_t)64), 400);
    IS(cudaSetDevice(3), 101);
    SAYS(cudaGetErrorName((cudaError_t)100), "cudaErrorNoDevice");
    SAYS(cudaGetErrorName((cudaError_t)999), "cudaErrorUnknown");
    OK(cudaBridgeShutdown());
}

/* Counts on the GPU until it has come through one fault, and says what happens. */
CASE(count_through_a_fault) {
    int faults = 0;
    OK(cbInit());
    for (;;) {
        unsigned *word, counted = 0, seen;
        cbFunction_t counter = load_counter();
        cbError_t error = cbMalloc((void **)&word, sizeof *word);
        while (!error && !(error = count(counter, word, NULL)) &&
               !(error = cbMemcpy(&seen, word, sizeof seen, CB_MEMCPY_DEVICE_TO_HOST))) {
            IS(seen, ++counted);
            if (counted == 3) puts("counting");
            if (counted == 3 && faults) return;
            usleep(5000);
        }
        puts(cbGetErrorName(error));
        faults++;
    }
}
