//! The times that kernels took in a trace of an earlier timing model. A replay gives them those
//! again, so that all else can still be compared to the picosecond.

use std::collections::BTreeMap;

use egpusim_sim::{Span, Time};
use egpusim_sm::{Slice, Status};

/// By when each started.
pub type RecordedKernels = BTreeMap<Time, RecordedKernel>;

/// What a `kernel` record says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordedKernel {
    pub end: Time,
    pub busy: Span,
    pub bound: String,
}

impl RecordedKernel {
    /// How long a slice lasts, out of what is left. The last one makes up the rest.
    pub(crate) fn take_slice(&mut self, slice: &Slice, now: Time) -> Span {
        let duration = match slice.status {
            Status::Finished if slice.host_requests.is_empty() => self.end.max(now) - now,
            Status::Finished => self.busy,
            _ => Span::picos(slice.duration_ps).min(self.busy / 2),
        };
        self.busy = self.busy - duration.min(self.busy);
        duration
    }
}
