//! The parts of the CUDA Runtime API that have no twin in the Driver API: the fatbins that nvcc
//! registers, their kernels and symbols, and device properties. Also graphs, for both APIs.
#![allow(clippy::too_many_arguments, reason = "the signatures are NVIDIA's")]

mod function;
mod graph;
mod launch;
mod modules;
mod properties;
mod registry;
mod symbol;

use egpusim_cuda::{Code, Result};

/// Refuses an argument.
fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Code::InvalidValue.into()) }
}
