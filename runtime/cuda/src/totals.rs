//! How much a program has asked of its GPUs. The core's own work, such as loading a module, is left out.

use egpusim_driver::Work;
use egpusim_driver::gpu::Command;

use crate::op::Action;

/// Counts since the runtime was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Kernels, library calls, copies and memsets.
    pub work_queued: u64,
    pub work_finished: u64,
    /// Kernels and library calls.
    pub launches_queued: u64,
    pub launches_finished: u64,
    /// A bit for each GPU that it has asked for a context on.
    pub used_gpus: u64,
}

impl Totals {
    pub(crate) fn with_queued(mut self, action: &Action) -> Self {
        self.work_queued += u64::from(is_work(action));
        self.launches_queued += u64::from(action.work() == Some(Work::Launch));
        self
    }

    pub(crate) fn with_finished(mut self, action: &Action) -> Self {
        self.work_finished += u64::from(is_work(action));
        self.launches_finished += u64::from(action.work() == Some(Work::Launch));
        self
    }
}

fn is_work(action: &Action) -> bool {
    matches!(action, Action::Command(Command::Fill { .. })) || action.work().is_some()
}
