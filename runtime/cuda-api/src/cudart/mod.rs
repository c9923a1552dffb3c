//! The parts of the CUDA Runtime API that have no twin in the Driver API: launches by a stub's
//! address, symbols and device properties. Also graphs, for both APIs.

mod function;
mod graph;
mod launch;
mod properties;
mod symbol;

use crate::require;
