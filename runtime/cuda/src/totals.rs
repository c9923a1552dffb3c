//! How much a program has asked of its GPUs. The core's own work, such as loading a module, is left out.

use egpusim_driver::Work;
use egpusim_driver::gpu::Command;

use crate::op::Action;

/// Counts since the runtime was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Kernels, library calls, copies and memsets.
    pub work_queued: u64,
    /// Kernels and library calls.
    pub launches_queued: u64,
    /// Those of them that ran to their end.
    pub launches_finished: u64,
}

impl Totals {
    pub(crate) fn with_queued(mut self, action: &Action) -> Self {
        let is_memset = matches!(action, Action::Command(Command::Fill { .. }));
        self.work_queued += u64::from(is_memset || action.work().is_some());
        self.launches_queued += u64::from(action.work() == Some(Work::Launch));
        self
    }

    pub(crate) fn with_finished(mut self, action: &Action) -> Self {
        self.launches_finished += u64::from(action.work() == Some(Work::Launch));
        self
    }
}
