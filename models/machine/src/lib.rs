//! The whole machine: topology, presets and physical faults.

mod fault;

pub use fault::{ClearedBy, Direction, Fault, Place, Target};
