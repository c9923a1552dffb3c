//! CUDA's math and communication libraries, under their usual names.
//!
//! A call checks its arguments as NVIDIA's library does, and queues a routine on its handle's
//! stream. The GPU does the arithmetic.

#![allow(clippy::too_many_arguments, reason = "the signatures are NVIDIA's")]

mod blas;
mod dnn;
mod fft;
mod groups;
mod nccl;
mod queue;
mod rand;
mod solver;
mod sparse;
mod status;
mod unsupported;
mod version;

pub use rand::generate_on_host_with;
