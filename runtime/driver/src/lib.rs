//! The eGPU driver and its safety manager.
//!
//! It is async Rust over [`Platform`], and cannot tell that the hardware is simulated.

pub mod gpu;

mod encoding;
mod link;

mod note;
mod platform;
mod policy;
mod safety;
mod state;

mod port;
pub mod task;

pub use link::{Bar, Enclosure, GpuFunction, Link, LinkError, LinkEvent, LinkKind, Packets};
pub use note::{ConnectStep, Note, Rung, Work};
pub use platform::{Pending, Platform};
pub use policy::Policy;
pub use port::{Port, PortInterface};
pub use safety::{Change, Driver, Gpu, GpuInterface, Health, Request, Status};
pub use state::{Cause, State};
