//! NVIDIA's management library. Every reading crosses the link when it is asked for.
//!
//! It shows the calling process's own machine. Settings cannot be changed through it.

mod events;
mod identity;
mod readings;
mod status;
mod system;

use status::Result;
pub use status::Status;
