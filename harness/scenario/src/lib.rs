//! The scenario file format: a machine, a workload, faults and what is expected, as plain data.

mod counter;
mod expect;
mod moment;
mod schedule;
mod spelling;
mod workload;

use egpusim_driver::Policy;
use egpusim_machine::MachineConfig;

pub use counter::Counter;
pub use expect::{Bound, Expect, Invariant, Outcome};
pub use moment::{Milestone, Moment};
pub use schedule::{Effect, ScheduledFault, Trigger};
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
