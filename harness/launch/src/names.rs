//! The names of NVIDIA's libraries that ours is offered under. The build script reads this too.

/// Each library, with its version in CUDA 12 and in CUDA 13.
pub const LIBRARIES: [(&str, [u32; 2]); 11] = [
    ("libcuda.so", [1, 1]),
    ("libnvidia-ml.so", [1, 1]),
    ("libcudart.so", [12, 13]),
    ("libcublas.so", [12, 13]),
    ("libcublasLt.so", [12, 13]),
    ("libcudnn.so", [9, 9]),
    ("libcufft.so", [11, 12]),
    ("libcurand.so", [10, 10]),
    ("libcusolver.so", [11, 12]),
    ("libcusparse.so", [12, 12]),
    ("libnccl.so", [2, 2]),
];

/// The calls that CUDA 13 changed without renaming them. The library has CUDA 12's form of each as
/// `NAME_cuda12`, and a program that asks for `NAME` at the version of this file gets that.
#[allow(dead_code, reason = "the build script reads it")]
pub const CUDA_12_FORMS: [(&str, &str); 3] = [
    (
        "libcudart.so.12",
        "cudaGetDeviceProperties cudaGetDriverEntryPoint cudaGetDriverEntryPoint_ptsz
        cudaGraphAddDependencies cudaGraphAddNode cudaGraphGetEdges cudaGraphNodeGetDependencies
        cudaGraphNodeGetDependentNodes cudaGraphRemoveDependencies cudaLaunchCooperativeKernel
        cudaLaunchCooperativeKernel_ptsz cudaLaunchKernel cudaLaunchKernel_ptsz cudaLaunchKernelExC
        cudaLaunchKernelExC_ptsz cudaMemAdvise cudaMemPrefetchAsync cudaMemPrefetchAsync_ptsz
        cudaMemcpyBatchAsync cudaMemcpyBatchAsync_ptsz cudaRuntimeGetVersion
        cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_ptsz cudaStreamUpdateCaptureDependencies
        cudaStreamUpdateCaptureDependencies_ptsz",
    ),
    ("libcublas.so.12", "cublasGetProperty cublasGetVersion_v2"),
    ("libcublasLt.so.12", "cublasLtGetProperty cublasLtGetVersion"),
];
