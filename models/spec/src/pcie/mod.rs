//! PCI Express: configuration registers, and packets as bytes.
//!
//! A capability's registers are given as offsets from its header.

pub mod aer;
pub mod bridge;
pub mod capability;
pub mod dllp;
pub mod express;
pub mod header;
pub mod tlp;
pub mod transaction;

pub use capability::{dpc, link_counters, msi, power, resizable_bar};
