//! Faults as data: a trigger and an effect.

use egpusim_machine::Fault;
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
