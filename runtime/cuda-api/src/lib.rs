//! The CUDA Driver API, and the Runtime API calls that are its twins.
//!
//! Each function is exported under the C names in its `#[entry]`. What is public here is for the
//! rest of the Runtime API, and for graphs.
#![allow(clippy::too_many_arguments, reason = "the signatures are NVIDIA's")]

mod advice;
mod attributes;
pub mod bridged;
mod capture_mode;
mod context;
mod copy;
mod copy_batch;
mod copy_calls;
mod copy_descriptors;
mod cudart;
mod device;
mod errors;
mod event;
mod fill;
mod function;
mod image;
mod jit;
mod launch;
mod library;
mod loader;
mod mapping;
mod memory;
mod module;
pub mod nvml;
mod occupancy;
mod pointer_info;
mod pool;
mod pool_memory;
pub mod registered;
mod registry;
mod stream;
mod stream_attributes;
mod stream_values;

pub use attributes::attribute;
pub use capture_mode::{begin_capture, end_capture};
pub use context::{context_on, live_context};
pub use copy::{Copy, Side, check_kind};
pub use copy_descriptors::{DriverCopy3D, RuntimeCopy3D};
pub use fill::Fill;
pub use function::{function, function_attribute};
pub use launch::{LaunchAttribute, pack_arguments, wants_cooperation};
pub use pool::PoolProperties;
pub use stream::HostFunction;

use egpusim_cuda::{Result, require};
use egpusim_ffi::{Library, Process, runtime_major};

/// For a call whose plain name CUDA 13's Runtime API gave to a later signature.
pub fn has_cuda_12_form(process: &Process) -> bool {
    process.library() == Library::Driver || runtime_major() < 13
}

/// Refuses flags outside `known`.
fn check_flags(flags: u32, known: u32) -> Result<()> {
    require(flags & !known == 0)
}
