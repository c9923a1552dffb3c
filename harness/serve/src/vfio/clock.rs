//! The guest's time, which the machine follows.
//!
//! vfio-user carries no time. A guest's clock is the wall's, less any time that it was stopped for.

use egpusim_sim::Time;
use egpusim_testbed::WallClock;

#[derive(Clone, Copy)]
pub enum GuestClock {
    Running(WallClock),
    Stopped(Time),
}

impl GuestClock {
    pub fn starting_at(time: Time) -> Self {
        Self::Running(WallClock::starting_at(time))
    }

    pub fn now(&self) -> Time {
        match *self {
            Self::Running(clock) => clock.now(),
            Self::Stopped(time) => time,
        }
    }

    pub fn set_running(&mut self, is_running: bool) {
        *self = if is_running { Self::starting_at(self.now()) } else { Self::Stopped(self.now()) };
    }
}
