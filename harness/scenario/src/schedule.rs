//! Faults as data: a trigger and an effect.

use egpusim_machine::{Fault, LinkPreset, MachineConfig};
use egpusim_sim::Span;

use crate::Moment;

/// One `[[fault]]` of a scenario.
#[derive(Clone, Debug, PartialEq)]
pub struct ScheduledFault {
    /// Whose chain of hardware it hits, and whose moments it waits for.
    pub gpu: u8,
    pub trigger: Trigger,
    pub effect: Effect,
}

/// Why a fault or a key does not apply to a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    #[error("`{0}` applies only to a Thunderbolt link, and `{1}` is plain PCIe")]
    NoTunnel(&'static str, LinkPreset),
    #[error("gpu: GPUs count from 0, and [machine] has gpus = {0}")]
    NoSuchGpu(u8),
}

impl ScheduledFault {
    /// The one check of a fault against a machine, whether a file or a person names it.
    pub fn validate(&self, machine: &MachineConfig) -> Result<(), Misfit> {
        if self.effect.needs_thunderbolt() && !machine.link.is_tunnelled() {
            return Err(Misfit::NoTunnel(self.effect.kind().name, machine.link));
        }
        if self.gpu >= machine.gpus { Err(Misfit::NoSuchGpu(machine.gpus)) } else { Ok(()) }
    }
}

/// When a fault starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trigger {
    /// What `delay` counts from. `None` is the workload's start.
    pub moment: Option<Moment>,
    pub delay: Span,
}

/// What happens to the hardware.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// `fault` is applied, and lifted after `duration`. Counted and latched faults have none, and
    /// any other without one lasts for good.
    Apply { fault: Fault, duration: Option<Span> },
    /// The cable is out for the first half of each of `count` periods.
    Flap { count: u32, period: Span },
}
