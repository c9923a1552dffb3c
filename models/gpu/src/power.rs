//! The board's governor: clocks, power, the fan, and the protections against heat and a weak supply.
//!
//! Power above idle goes with the load and the square of the core clock. It is independent of the
//! driver, and of every reset but for the driver's limits.

use egpusim_sim::{Span, Time, Trace};
use egpusim_sm::Clocks;
use egpusim_spec::nvidia::control::Limits;
use egpusim_spec::nvidia::sensors::Throttle;
use zerocopy::FromZeros;

use crate::thermal::{Conditions, Course, TOLERANCE};
use crate::{Config, records};

/// Measured on a 3060 and a 4090.
pub const IDLE_CLOCKS: Clocks = Clocks { core_mhz: 210, memory_mhz: 405 };
/// Guessed: how far the die must cool for a slowdown to end.
const SLOWDOWN_HYSTERESIS: f64 = 3.0;
/// Guessed: how far the die must cool for the card to start again.
const SHUTDOWN_HYSTERESIS: f64 = 10.0;
/// Guessed: how long too much heat or too little power lasts before the card switches off.
const TRIP_DELAY: Span = Span::millis(5);

/// How quickly an averaged power reading follows the draw. NVML's is the mean of the last second.
const METER_TIME: Span = Span::millis(250);

/// The draw, averaged. While the host computes for the GPU nobody can read its sensors, so a
/// reading of the instant would mostly find it between two pieces of work.
#[derive(Clone, Copy, Debug)]
pub struct Meter {
    pub time: Time,
    pub watts: f64,
}

impl Meter {
    /// The reading at `now`, after a steady draw of `watts` since the last.
    pub fn after(self, now: Time, watts: f64) -> Self {
        let kept = (-(now - self.time).as_secs_f64() / METER_TIME.as_secs_f64()).exp();
        Self { time: now, watts: watts + (self.watts - watts) * kept }
    }
}

/// What faults do to the card's surroundings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Surroundings {
    pub fan_is_dead: bool,
    pub held_celsius: Option<f64>,
    pub supply_watts: Option<f64>,
}

/// What the rest of the GPU must act on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    pub alarm: bool,
    pub switched_off: bool,
}

#[derive(Clone, Debug)]
pub struct Governor {
    config: Config,
    pub trace: Trace,
    pub limits: Limits,
    pub surroundings: Surroundings,
    /// From 0 to 1, or beyond for a burn that asks for more than the card's rating.
    pub load: f64,
    pub course: Course,
    pub watts: f64,
    /// What the next piece of work runs at.
    pub clocks: Clocks,
    pub throttle: Throttle,
    pub supply_alarm: bool,
    slowed: bool,
    trips_at: Option<Time>,
    /// Switched off, and still too hot or too short of power to start.
    pub is_off: bool,
    pub deadline: Option<Time>,
}

impl Governor {
    pub fn new(config: &Config, trace: Trace) -> Self {
        let mut governor = Self {
            config: config.clone(),
            trace,
            limits: Limits::new_zeroed(),
            surroundings: Surroundings::default(),
            load: 0.0,
            course: Course::settled(config),
            watts: config.idle_power,
            clocks: IDLE_CLOCKS,
            throttle: Throttle::empty(),
            supply_alarm: false,
            slowed: false,
            trips_at: None,
            is_off: false,
            deadline: None,
        };
        governor.update(Time::ZERO);
        governor
    }

    pub fn power_limit(&self) -> f64 {
        let set = f64::from(self.limits.power_milliwatts.get()) / 1e3;
        if set > 0.0 { set } else { self.config.power_limit }
    }

    /// Starts afresh from `now`, after any input has changed or at the deadline.
    pub fn update(&mut self, now: Time) -> Changes {
        let celsius = self.surroundings.held_celsius.unwrap_or_else(|| self.course.celsius(now));
        let alarm = self.watch_heat(now, celsius) | self.watch_supply(now);
        self.choose_clocks();
        let switched_off = self.protect(now, celsius);
        if self.is_off {
            self.watts = 0.0;
        }
        self.plan(now, celsius);
        self.sample(now);
        Changes { alarm, switched_off }
    }

    pub fn sample(&self, now: Time) {
        if self.trace.wants_wire() {
            let values =
                [self.course.celsius(now) * 1e3, self.watts * 1e3, self.clocks.core_mhz.into()];
            self.trace.wire(now, &records::SAMPLE, &values.map(|value| value as u64), &[]);
        }
    }

    fn slowdown_threshold(&self) -> f64 {
        self.config.slowdown_temperature - if self.slowed { SLOWDOWN_HYSTERESIS } else { 0.0 }
    }

    fn shutdown_threshold(&self) -> f64 {
        self.config.shutdown_temperature - if self.is_off { SHUTDOWN_HYSTERESIS } else { 0.0 }
    }

    /// Whether a slowdown has just begun.
    fn watch_heat(&mut self, now: Time, celsius: f64) -> bool {
        let slowed = is_past(celsius, self.slowdown_threshold(), self.slowed);
        if std::mem::replace(&mut self.slowed, slowed) == slowed {
            return false;
        }
        let action = if slowed { "halves its clock" } else { "ends its slowdown" };
        let text = format!("the GPU {action} at {celsius:.0} °C");
        self.trace.describe(now, &records::SLOWDOWN, &[slowed.into()], &text);
        slowed
    }

    /// Whether the supply alarm has just gone off.
    fn watch_supply(&mut self, now: Time) -> bool {
        let (supply, limit) = (self.supply(), self.power_limit());
        let weak = supply < limit;
        if std::mem::replace(&mut self.supply_alarm, weak) == weak {
            return false;
        }
        let text = if weak {
            format!("the GPU's supply gives {supply:.0} W of the {limit:.0} W it may need")
        } else {
            "the GPU's supply is strong enough again".into()
        };
        self.trace.describe(now, &records::SUPPLY_ALARM, &[weak.into()], &text);
        weak
    }

    fn supply(&self) -> f64 {
        self.surroundings.supply_watts.unwrap_or(f64::INFINITY)
    }

    fn choose_clocks(&mut self) {
        let config = &self.config;
        let or_default = |mhz: u32, hertz| if mhz > 0 { f64::from(mhz) * 1e6 } else { hertz };
        let mut clock = or_default(self.limits.clock_mhz.get(), config.boost_clock);
        self.throttle = Throttle::empty();
        self.throttle.set(Throttle::CLOCK_SETTING, clock < config.boost_clock);
        if self.slowed {
            clock /= 2.0;
            self.throttle |= Throttle::THERMAL_SLOWDOWN;
        }
        let at_boost = (config.power_limit - config.idle_power).max(0.0) * self.load;
        let draw = |clock: f64| config.idle_power + at_boost * (clock / config.boost_clock).powi(2);
        let cap = self.power_limit().min(self.supply());
        if at_boost > 0.0 && draw(clock) > cap + TOLERANCE {
            let fits = config.boost_clock * ((cap - config.idle_power).max(0.0) / at_boost).sqrt();
            clock = clock.min(fits.max(config.base_clock / 2.0));
            self.throttle |=
                if self.supply_alarm { Throttle::POWER_BRAKE } else { Throttle::POWER_CAP };
        }
        self.watts = draw(clock);
        let memory = or_default(self.limits.memory_clock_mhz.get(), config.memory_clock);
        self.clocks = Clocks { core_mhz: (clock / 1e6) as u32, memory_mhz: (memory / 1e6) as u32 };
    }

    /// Whether the card has just switched itself off.
    fn protect(&mut self, now: Time, celsius: f64) -> bool {
        let too_hot = is_past(celsius, self.shutdown_threshold(), self.is_off);
        if !too_hot && self.watts <= self.supply() + TOLERANCE {
            (self.trips_at, self.is_off) = (None, false);
            return false;
        }
        if self.is_off || now < *self.trips_at.get_or_insert(now + TRIP_DELAY) {
            return false;
        }
        (self.trips_at, self.is_off) = (None, true);
        let text = if too_hot {
            format!("the GPU switches itself off at {celsius:.0} °C")
        } else {
            format!("the GPU browns out, needing {:.0} W", self.watts)
        };
        self.trace.describe(now, &records::SHUTDOWN, &[], &text);
        true
    }

    fn plan(&mut self, now: Time, celsius: f64) {
        let Surroundings { fan_is_dead, held_celsius, .. } = self.surroundings;
        let fixed_fan = match self.limits.fan_percent.get() {
            _ if fan_is_dead => Some(0.0),
            0 => None,
            percent => Some(f64::from(percent) / 100.0),
        };
        let conditions = Conditions { watts: self.watts, fixed_fan, held_celsius };
        self.course = Course::new(&self.config, now, celsius, conditions);
        let thresholds =
            [self.config.target_temperature, self.slowdown_threshold(), self.shutdown_threshold()];
        let crossings = thresholds.into_iter().filter_map(|celsius| self.course.reaches(celsius));
        self.deadline = crossings.chain(self.trips_at).filter(|&time| time < Time::NEVER).min();
    }
}

/// Whether the die is on the hot side of `threshold`. Touching it counts as crossing it.
fn is_past(celsius: f64, threshold: f64, was_past: bool) -> bool {
    celsius >= threshold + if was_past { TOLERANCE } else { -TOLERANCE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_that_is_read_only_between_bursts_still_shows_them() {
        let mut meter = Meter { time: Time::ZERO, watts: 30.0 };
        for watts in [430.0, 30.0].repeat(1000) {
            meter = meter.after(meter.time + Span::millis(1), watts);
        }
        assert!((meter.watts - 230.0).abs() < 2.0, "{meter:?}");
    }
}
