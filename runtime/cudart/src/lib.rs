//! The parts of the CUDA Runtime API that have no twin in the Driver API: launches by a stub's
//! address, symbols and device properties. Also graphs, for both APIs.
#![allow(clippy::too_many_arguments, reason = "the signatures are NVIDIA's")]

mod function;
mod graph;
mod launch;
mod properties;
mod symbol;

use egpusim_cudadrv::require;
