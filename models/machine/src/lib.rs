//! The whole machine: topology, presets and physical faults.

mod chain;
mod condition;
mod config;
mod fault;
mod figures;
mod host_interface;
mod injection;
mod machine;
pub mod records;
mod report;
mod tunnel;
mod wiring;

pub use config::{ConfigError, Fidelity, LinkPreset, MachineConfig};
pub use egpusim_gpu::Model as GpuPreset;
pub use egpusim_pcie::PacketKind;
pub use egpusim_spec::host::OutOfHostMemory;
pub use egpusim_spec::parameter::{Basis, Parameter, Unit};
pub use fault::{ClearedBy, Direction, Fault, Place, Target};
pub use machine::Machine;
pub use report::{Counters, FaultId, Notice, Probe, Ticket, WatchId};
