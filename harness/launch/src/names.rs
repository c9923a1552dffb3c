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
