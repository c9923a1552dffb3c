//! CUDA's math and communication libraries, under their usual names.
//!
//! A call checks its arguments as NVIDIA's library does, and queues a routine on its handle's
//! stream. The GPU does the arithmetic.

mod blas;
mod dnn;
mod nccl;
mod queue;
mod status;
