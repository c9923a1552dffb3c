//! NVIDIA's management library. Every reading crosses the link when it is asked for.
//!
//! It shows the calling process's own machine. Settings cannot be changed through it.

mod error;
mod events;
mod identity;
mod readings;
mod system;

pub use error::Error;
use error::Result;
