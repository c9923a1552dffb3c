//! The rules by which simulated time passes.

use std::time::Instant;

use egpusim_sim::{Span, Time};

use crate::Rig;

/// How far [`Rig::run_paced`] lets time go.
#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// As fast as the host can compute, up to this time. Such a run repeats exactly.
    Virtual(Time),
    /// Up to a reading of the [`WallClock`], in steps of at most `stride`, so that each is soon over.
    Wall { level: Time, stride: Span },
    /// Until the hardware has nothing due within `horizon`, but not past `end`.
    UntilRest { horizon: Span, end: Time },
}

/// Simulated time that is level with the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct WallClock {
    started: Instant,
    origin: Time,
}

impl WallClock {
    pub fn starting_at(origin: Time) -> Self {
        Self { started: Instant::now(), origin }
    }

    pub fn now(&self) -> Time {
        self.origin + Span::from(self.started.elapsed())
    }
}

impl Pace {
    /// The limit of the next step, or none once time has gone as far as it may.
    pub(crate) fn next_limit(&self, rig: &Rig) -> Option<Time> {
        let now = rig.now();
        match *self {
            Self::Virtual(end) => (now < end).then_some(end),
            Self::Wall { level, stride } => {
                (now < level || rig.next_time() <= now).then(|| level.min(now + stride))
            }
            Self::UntilRest { horizon, end } => {
                rig.machine().next_event_time().filter(|&next| next <= end.min(now + horizon))
            }
        }
    }
}
