//! The whole machine: topology, presets and physical faults.

mod config;
mod fault;
mod machine;
mod report;

pub use config::{ConfigError, Fidelity, GpuPreset, LinkPreset, MachineConfig};
pub use egpusim_spec::parameter::{Basis, Parameter, Unit};
pub use fault::{ClearedBy, Direction, Fault, Place, Target};
pub use machine::Machine;
pub use report::{Counters, FaultId, Notice, PacketKind, Probe, Ticket, WatchId};
