//! CudaBridge's log: levels, categories, files and rotation.
