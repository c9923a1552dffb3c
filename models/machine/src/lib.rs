//! The whole machine: topology, presets and physical faults.

mod chain;
mod condition;
mod config;
mod delivery;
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
pub use egpusim_gpu::{Model as GpuPreset, RecordedKernel};
pub use egpusim_pcie::{Configuration, Hop, PacketKind, Reset};
pub use egpusim_spec::host::OutOfHostMemory;
pub use egpusim_spec::parameter::{Basis, Parameter, Unit};
pub use egpusim_usb4::Routing;
pub use fault::{ClearedBy, Delivery, Direction, Fault, Place, Target};
pub use machine::Machine;
pub use report::{Counters, FaultId, Notice, Probe, Ticket, WatchId};
