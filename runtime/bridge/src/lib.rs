//! CudaBridge's C interfaces.
