//! The lanes: what the cable allows, what software wants, and the training in between.

use egpusim_sim::Time;
use egpusim_spec::usb4::Generation;
use egpusim_spec::usb4::registers::lane;

use crate::Config;

#[derive(Clone, Debug)]
pub struct Cable {
    pub plugged: bool,
    pub asleep: bool,
    pub lane_lost: bool,
    /// Software has switched the host's lane adapter off, or holds its port in reset.
    pub disabled: bool,
    /// Software has asked both routers for two lanes.
    pub bond_requested: bool,
    /// The lanes that carry packets.
    width: u8,
    /// When the training in progress adds a lane.
    trained_at: Time,
}

impl Cable {
    /// A cable that was in at power-on, and has trained.
    pub fn new(config: &Config) -> Self {
        let mut cable = Self {
            plugged: true,
            asleep: false,
            lane_lost: false,
            disabled: false,
            bond_requested: false,
            width: 0,
            trained_at: Time::NEVER,
        };
        cable.width = cable.target_width(config);
        cable
    }

    pub fn width(&self) -> u8 {
        self.width
    }

    #[inline]
    pub fn deadline(&self) -> Time {
        self.trained_at
    }

    /// Lanes are lost at once, and gained only by training.
    pub fn settle(&mut self, now: Time, config: &Config) {
        let target = self.target_width(config);
        if target <= self.width || self.trained_at <= now {
            self.width = target;
            self.trained_at = Time::NEVER;
        } else if self.trained_at == Time::NEVER {
            let from_cold = self.width == 0;
            self.trained_at =
                now + if from_cold { config.training_time } else { config.retraining_time };
        }
    }

    /// The state that the adapter of the first or the second lane shows.
    pub fn lane_state(&self, config: &Config, second: bool) -> u32 {
        if self.disabled {
            lane::STATE_DISABLED
        } else if self.lanes_with_signal(config) <= u8::from(second) {
            lane::STATE_UNPLUGGED
        } else if self.width == 0 {
            lane::STATE_TRAINING
        } else {
            lane::STATE_UP
        }
    }

    fn lanes_with_signal(&self, config: &Config) -> u8 {
        if !self.plugged || self.asleep || self.disabled {
            return 0;
        }
        config.lanes.clamp(1, 2) - u8::from(self.lane_lost)
    }

    /// Gen4 trains both lanes together. Older links start on one, and software bonds the other.
    fn target_width(&self, config: &Config) -> u8 {
        let bonds = self.bond_requested || config.generation == Generation::Gen4;
        self.lanes_with_signal(config).min(1 + u8::from(bonds))
    }
}
