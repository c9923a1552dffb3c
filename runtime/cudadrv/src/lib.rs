//! The CUDA Driver API, and the Runtime API calls that are its twins.
//!
//! Each function is exported under the C names in its `#[entry]`. What is public here is for the
//! rest of the Runtime API, and for graphs.
#![allow(clippy::too_many_arguments, reason = "the signatures are NVIDIA's")]

mod attributes;
mod capture_mode;
mod context;
mod copy;
mod copy_calls;
mod copy_descriptors;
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
mod memory;
mod module;
mod occupancy;
mod pointer_info;
mod pool;
mod stream;

pub use attributes::attribute;
pub use capture_mode::{GLOBAL_CAPTURE, RELAXED_CAPTURE};
pub use copy::{Copy, Side, check_kind};
pub use copy_descriptors::{DriverCopy3D, RuntimeCopy3D};
pub use function::{
    function, function_attribute, function_name, function_parameter, set_function_attribute,
};
pub use launch::{LaunchAttribute, pack_arguments, wants_cooperation};
pub use occupancy::{available_shared_bytes, blocks_per_multiprocessor};
pub use stream::HostFunction;

use egpusim_cuda::{Code, Result};

/// Refuses flags outside `known`.
fn check_flags(flags: u32, known: u32) -> Result<()> {
    require(flags & !known == 0)
}

/// Refuses an argument.
fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Code::InvalidValue.into()) }
}
