//! The eGPU driver and its safety manager.
//!
//! It is async Rust over [`Platform`], and cannot tell that the hardware is simulated.

pub mod gpu;

mod link;

mod note;
mod platform;
mod policy;
mod safety;
mod state;

mod port;
pub mod task;

pub use link::{Bar, Enclosure, GpuFunction, Link, LinkError, LinkEvent, LinkKind};
pub use note::{ConnectStep, Note, Rung, Work};
pub use platform::{Pending, Platform};
pub use policy::Policy;
pub use port::Port;
pub use safety::{Driver, Gpu, Health, Status};
pub use state::{Cause, State};
