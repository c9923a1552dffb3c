//! The die's temperature: one heat capacity, cooled through a conductance that the fan sets.
//!
//! Between changes of power or fan it follows an exponential, so it is never stepped. The fan's
//! controller is ideal: slowest below the target, fastest above, and whatever holds it on it.

use egpusim_sim::{Span, Time};

use crate::Config;

/// Guessed: the slowest that the controller runs the fan.
const SLOWEST_FAN: f64 = 0.3;
/// Guessed: how far above the air an idle card settles with its fan still.
const STILL_IDLE_RISE: f64 = 40.0;
/// Guessed: how far above the air the highest power limit settles with the fan at its fastest.
const FULL_FAN_RISE: f64 = 50.0;
/// The rise that [`Config::heating_time`] is stated for.
const HEATING_RISE: f64 = 60.0;
/// Temperatures this close are the same, so that rounding cannot hide a crossing.
pub const TOLERANCE: f64 = 1e-6;

/// What heats and cools the die.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conditions {
    pub watts: f64,
    /// From 0 to 1, where the controller has no say.
    pub fixed_fan: Option<f64>,
    pub held_celsius: Option<f64>,
}

/// The temperature's course from one instant on, until it crosses the fan's target.
#[derive(Clone, Copy, Debug)]
pub struct Course {
    since: Time,
    start: f64,
    settles_at: f64,
    time_constant_secs: f64,
    /// From 0 to 1.
    pub fan: f64,
}

impl Course {
    /// A card that has been idle for long.
    pub fn settled(config: &Config) -> Self {
        let idle = Conditions { watts: config.idle_power, fixed_fan: None, held_celsius: None };
        let course = Self::new(config, Time::ZERO, config.ambient_temperature, idle);
        Self { start: course.settles_at, ..course }
    }

    pub fn new(config: &Config, since: Time, celsius: f64, conditions: Conditions) -> Self {
        let start = conditions.held_celsius.unwrap_or(celsius);
        // Conductances are in watts a degree.
        let still = config.idle_power / STILL_IDLE_RISE;
        let fan_adds = (config.max_power_limit / FULL_FAN_RISE - still).max(still);
        let target_rise = (config.target_temperature - config.ambient_temperature).max(1.0);
        let fan = conditions.fixed_fan.unwrap_or(match start - config.target_temperature {
            excess if excess < -TOLERANCE => SLOWEST_FAN,
            excess if excess > TOLERANCE => 1.0,
            _ => ((conditions.watts / target_rise - still) / fan_adds).clamp(SLOWEST_FAN, 1.0),
        });
        let conductance = still + fan * fan_adds;
        let joules_a_degree = config.power_limit * config.heating_time / HEATING_RISE;
        let balance = config.ambient_temperature + conditions.watts / conductance;
        Self {
            since,
            start,
            settles_at: conditions.held_celsius.unwrap_or(balance),
            time_constant_secs: joules_a_degree / conductance,
            fan,
        }
    }

    pub fn celsius(&self, now: Time) -> f64 {
        let decay = (-(now - self.since).as_secs_f64() / self.time_constant_secs).exp();
        self.settles_at + (self.start - self.settles_at) * decay
    }

    /// When the die gets to `celsius` from elsewhere, if it ever does.
    pub fn reaches(&self, celsius: f64) -> Option<Time> {
        let (gone, left) = (celsius - self.start, self.settles_at - celsius);
        let is_ahead = gone * left > 0.0 && gone.abs() > TOLERANCE && left.abs() > TOLERANCE;
        is_ahead.then(|| {
            let secs = self.time_constant_secs * (gone / left).ln_1p();
            self.since + Span::from_secs_f64(secs) + Span::picos(1)
        })
    }
}
