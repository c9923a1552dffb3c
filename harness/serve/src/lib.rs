//! Offers a machine to other processes.
//!
//! The [`daemon`] shares our driver, the [`bus`] server gives the bare hardware to a driver of
//! theirs, and the [`vfio`] server gives it to a virtual machine; [`control`] reaches any of them.
//! In a [`session`], each process has a machine of its own.

pub mod bus;
pub mod control;
pub mod daemon;
pub mod firmware;
pub mod session;
mod shared;
pub mod vfio;
mod wire;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};

/// A flag that the first Ctrl-C or SIGTERM sets. A second one ends the process at once.
pub fn interruption() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}
