//! The names that NVIDIA's libraries export and we do not implement, so that programs which
//! mention them still load. build.rs lists those of the table that no source file here names.

include!(concat!(env!("OUT_DIR"), "/unsupported.rs"));

// Its header comes with the profiler, so it is not in the table.
egpusim_ffi::unsupported! { egpusim_cuda::Code::NotSupported; cuProfilerInitialize }
