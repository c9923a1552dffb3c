//! Kernels for arithmetic on arrays, written as PTX.
