//! CUDA's math and communication libraries, under their usual names.
//!
//! A call checks its arguments as NVIDIA's library does, and queues a routine on its handle's
//! stream. The GPU does the arithmetic.

mod blas;
mod dnn;
mod fft;
mod nccl;
mod queue;
mod rand;
mod solver;
mod sparse;
mod status;
mod version;

pub use rand::generate_on_host_with;
