//! The scenario file format: a machine, a workload, faults and what is expected, as plain data.

mod codec;
mod counter;
mod document;
mod error;
mod expect;
mod files;
mod keys;
mod moment;
mod read;
mod schedule;
mod schema;
mod settings;
pub mod spelling;
mod units;
mod workload;
mod write;

use egpusim_driver::Policy;
use egpusim_machine::MachineConfig;

pub use counter::Counter;
pub use error::Error;
pub use expect::{Bound, Expect, Invariant, Outcome};
pub use files::{Folder, explain};
pub use keys::{FAULTS, Key, Kind, Lifetime, WORKLOADS, effect_keys, figure_keys, workload_keys};
pub use moment::{Milestone, Moment};
pub use schedule::{Effect, ScheduledFault, Trigger};
pub use schema::schema;
pub use settings::{parse_effect, parse_size, parse_time, set_machine, set_policy};
pub use workload::{
    Argument, Buffer, Command, Contents, CopyDirection, DataFile, Element, HostMemory, Kernel,
    Workload,
};

/// Everything that decides a run.
#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    pub description: String,
    pub seed: u64,
    pub machine: MachineConfig,
    pub policy: Policy,
    pub workload: Workload,
    pub faults: Vec<ScheduledFault>,
    pub expect: Expect,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            description: String::new(),
            seed: 1,
            machine: MachineConfig::default(),
            policy: Policy::default(),
            workload: Workload::Outside,
            faults: Vec::new(),
            expect: Expect::default(),
        }
    }
}
