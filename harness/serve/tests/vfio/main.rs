//! The vfio-user server, as QEMU meets it.
#![cfg(target_os = "linux")]

mod bad_messages;
mod client;
mod guest;
