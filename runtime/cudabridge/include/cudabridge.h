/* CudaBridge's runtime: devices, memory, streams, events and kernels. Link with -lcudabridge.
 *
 * A null output pointer gives cbErrorInvalidValue. A call that needs a device gives
 * cbErrorInvalidDevice before cbInit, and cbErrorDeviceNotConnected while the eGPU is away. */
#ifndef CUDABRIDGE_H
#define CUDABRIDGE_H

#include <stddef.h>
#include <stdint.h>

#define CUDABRIDGE_VERSION_MAJOR 1
#define CUDABRIDGE_VERSION_MINOR 0
#define CUDABRIDGE_VERSION_PATCH 0
#define CUDABRIDGE_VERSION \
    (CUDABRIDGE_VERSION_MAJOR * 10000 + CUDABRIDGE_VERSION_MINOR * 100 + CUDABRIDGE_VERSION_PATCH)

#ifdef __cplusplus
extern "C" {
#endif

typedef enum cbError {
    cbSuccess = 0,
    cbErrorInvalidValue = 1,
    cbErrorOutOfMemory = 2,
    cbErrorNotInitialized = 3,
    cbErrorNoDevice = 4,
    cbErrorInvalidDevice = 5,
    cbErrorDeviceNotConnected = 6,
    cbErrorDriverNotFound = 7,
    cbErrorTimeout = 8,
    cbErrorLaunchFailure = 9,
    cbErrorInvalidKernel = 10,
    cbErrorInvalidConfiguration = 11,
    cbErrorEGPUNotSupported = 12,
    cbErrorUSB4NotAvailable = 13,
    cbErrorBandwidthInsufficient = 14,
    cbErrorUnknown = 999
} cbError_t;

typedef enum cbMemcpyKind {
    CB_MEMCPY_HOST_TO_HOST = 0,
    CB_MEMCPY_HOST_TO_DEVICE = 1,
    CB_MEMCPY_DEVICE_TO_HOST = 2,
    CB_MEMCPY_DEVICE_TO_DEVICE = 3,
    CB_MEMCPY_DEFAULT = 4 /* the pointers say which way */
} cbMemcpyKind;

typedef struct cbDeviceProp {
    char name[256];
    size_t totalGlobalMem;
    size_t sharedMemPerBlock;
    int regsPerBlock;
    int warpSize;
    int maxThreadsPerBlock;
    int maxThreadsDim[3];
    int maxGridSize[3];
    int clockRate; /* kHz */
    int major;
    int minor;
    int multiProcessorCount;
    int memoryClockRate; /* kHz */
    int memoryBusWidth;  /* bits */
    int l2CacheSize;
    int maxThreadsPerMultiProcessor;
    int computeMode;
    int concurrentKernels;
    int asyncEngineCount;
    int unifiedAddressing;
    int managedMemory;
} cbDeviceProp;

typedef struct cbConnectionInfo {
    int isConnected;
    int connectionType;         /* 0 USB4, 1 Thunderbolt 3, 2 Thunderbolt 4, 3 plain PCIe */
    size_t upstreamBandwidth;   /* bytes a second */
    size_t downstreamBandwidth; /* bytes a second */
    int pcieGeneration;
    int pcieLanes;
    float linkUtilization; /* 0 to 1 */
} cbConnectionInfo;

typedef struct cbStream_st *cbStream_t; /* null is the default stream */
typedef struct cbEvent_st *cbEvent_t;
typedef struct cbModule_st *cbModule_t;
typedef const void *cbFunction_t;

/* The second guard is that of NVIDIA's own definition. */
#if !defined(__DIM3_DEFINED__) && !defined(__VECTOR_TYPES_H__)
#define __DIM3_DEFINED__
typedef struct dim3 {
    unsigned int x, y, z;
} dim3;
#endif

/* Both can be repeated. Shutting down frees device memory, and clears the last error and the
 * hot-plug callback. */
cbError_t cbInit(void);
cbError_t cbShutdown(void);
int cbIsInitialized(void);
cbError_t cbGetVersion(int *version);
cbError_t cbGetDriverVersion(int *version);

/* These four call cbInit themselves. */
cbError_t cbGetDeviceCount(int *count);
cbError_t cbGetDevice(int *device);
cbError_t cbSetDevice(int device);
cbError_t cbGetDeviceProperties(cbDeviceProp *prop, int device);

cbError_t cbDeviceSynchronize(void);
/* Ends all that the program has on the current device, pinned memory included. */
cbError_t cbDeviceReset(void);

/* Zero-filled, rounded up to 4 KiB, and not addressable by the host. At most 4096 can be live. */
cbError_t cbMalloc(void **devPtr, size_t size);
cbError_t cbMallocManaged(void **devPtr, size_t size);
cbError_t cbMallocHost(void **ptr, size_t size);
/* Takes device, managed and pinned pointers, and null. */
cbError_t cbFree(void *devPtr);
cbError_t cbFreeHost(void *ptr);
cbError_t cbMemGetInfo(size_t *free, size_t *total);
cbError_t cbMemcpy(void *dst, const void *src, size_t count, cbMemcpyKind kind);
cbError_t cbMemcpyAsync(void *dst, const void *src, size_t count, cbMemcpyKind kind,
                        cbStream_t stream);
/* At most 1 GiB. */
cbError_t cbMemset(void *devPtr, int value, size_t count);

cbError_t cbStreamCreate(cbStream_t *pStream);
cbError_t cbStreamDestroy(cbStream_t stream);
/* Null waits for the whole device. */
cbError_t cbStreamSynchronize(cbStream_t stream);
/* No error means "not ready", so this waits for the stream too. */
cbError_t cbStreamQuery(cbStream_t stream);

cbError_t cbEventCreate(cbEvent_t *event);
cbError_t cbEventDestroy(cbEvent_t event);
cbError_t cbEventRecord(cbEvent_t event, cbStream_t stream);
cbError_t cbEventSynchronize(cbEvent_t event);
/* Waits for both events. It gives 0 ms if end came first. */
cbError_t cbEventElapsedTime(float *ms, cbEvent_t start, cbEvent_t end);

/* Kernels come from PTX: a file, or text that ends in NUL. */
cbError_t cbModuleLoad(cbModule_t *module, const char *path);
cbError_t cbModuleLoadData(cbModule_t *module, const void *ptx);
cbError_t cbModuleGetFunction(cbFunction_t *func, cbModule_t module, const char *name);
cbError_t cbModuleUnload(cbModule_t module);
/* func is a cbFunction_t, and args has a pointer to each argument. */
cbError_t cbLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                         size_t sharedMem, cbStream_t stream);

/* The process has one last error. Getting it clears it, and peeking does not. */
cbError_t cbGetLastError(void);
cbError_t cbPeekAtLastError(void);
const char *cbGetErrorName(cbError_t error);
const char *cbGetErrorString(cbError_t error);

/* All three give zeros while the eGPU is not connected. */
cbError_t cbGetConnectionInfo(cbConnectionInfo *info);
cbError_t cbGetUSB4Bandwidth(size_t *upBw, size_t *downBw);
cbError_t cbGetPCIeTunnelStatus(int *isActive, int *bandwidth /* Mbps */);
/* Called, on any thread, when a device becomes usable or stops being so. */
cbError_t cbSetHotplugCallback(void (*callback)(int device, int connected));

#ifdef __cplusplus
}
#endif

#ifdef CUDABRIDGE_COMPAT_MODE
#define cudaSuccess cbSuccess
#define cudaError_t cbError_t
#define cudaGetDeviceCount cbGetDeviceCount
#define cudaGetDevice cbGetDevice
#define cudaSetDevice cbSetDevice
#define cudaGetDeviceProperties cbGetDeviceProperties
#define cudaDeviceSynchronize cbDeviceSynchronize
#define cudaDeviceReset cbDeviceReset
#define cudaMalloc cbMalloc
#define cudaFree cbFree
#define cudaMemcpy cbMemcpy
#define cudaMemcpyAsync cbMemcpyAsync
#define cudaMemset cbMemset
#define cudaMallocHost cbMallocHost
#define cudaFreeHost cbFreeHost
#define cudaMemGetInfo cbMemGetInfo
#define cudaStreamCreate cbStreamCreate
#define cudaStreamDestroy cbStreamDestroy
#define cudaStreamSynchronize cbStreamSynchronize
#define cudaEventCreate cbEventCreate
#define cudaEventDestroy cbEventDestroy
#define cudaEventRecord cbEventRecord
#define cudaEventSynchronize cbEventSynchronize
#define cudaEventElapsedTime cbEventElapsedTime
#define cudaGetLastError cbGetLastError
#define cudaPeekAtLastError cbPeekAtLastError
#define cudaGetErrorName cbGetErrorName
#define cudaGetErrorString cbGetErrorString
/* The flags may be left out, and are dropped if they are not. */
#define cudaMallocManaged(...) CUDABRIDGE_MALLOC_MANAGED(__VA_ARGS__, 0)
#define CUDABRIDGE_MALLOC_MANAGED(devPtr, size, ...) cbMallocManaged((void **)(devPtr), size)
#define cudaMemcpyHostToHost CB_MEMCPY_HOST_TO_HOST
#define cudaMemcpyHostToDevice CB_MEMCPY_HOST_TO_DEVICE
#define cudaMemcpyDeviceToHost CB_MEMCPY_DEVICE_TO_HOST
#define cudaMemcpyDeviceToDevice CB_MEMCPY_DEVICE_TO_DEVICE
#endif

#endif
