//! Wire formats and register maps, with no state.
//!
//! This is the only model crate that the software under test may depend on.

pub mod host;

pub mod nvidia;

pub mod parameter;

pub mod pcie;

pub mod port;

pub mod program;

pub mod routines;

pub mod texture;

pub mod usb4;
