//! Simulated time in whole picoseconds. Sums saturate at about 213 days.

use std::fmt;
use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::time::Duration;

/// An instant, counted from power-on.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Time(u64);

/// A length of time.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Span(u64);

impl Time {
    /// Power-on.
    pub const ZERO: Self = Self(0);
    /// Later than any event.
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub const fn from_picos(picos: u64) -> Self {
        Self(picos)
    }

    #[inline]
    pub const fn as_picos(self) -> u64 {
        self.0
    }

    /// The time since power-on.
    #[inline]
    pub const fn elapsed(self) -> Span {
        Span(self.0)
    }
}

impl Span {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    #[inline]
    pub const fn picos(picos: u64) -> Self {
        Self(picos)
    }

    #[inline]
    pub const fn nanos(nanos: u64) -> Self {
        Self(nanos.saturating_mul(1_000))
    }

    #[inline]
    pub const fn micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1_000_000))
    }

    #[inline]
    pub const fn millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000_000_000))
    }

    #[inline]
    pub const fn secs(secs: u64) -> Self {
        Self(secs.saturating_mul(1_000_000_000_000))
    }

    /// Rounds to a picosecond. Negative values and NaN give zero.
    #[inline]
    pub fn from_secs_f64(secs: f64) -> Self {
        Self((secs * 1e12).round() as u64)
    }

    #[inline]
    pub const fn as_picos(self) -> u64 {
        self.0
    }

    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0 / 1_000
    }

    #[inline]
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e12
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self::nanos(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_nanos(span.as_nanos())
    }
}

macro_rules! saturating {
    ($trait:ident::$method:ident($left:ty, $right:ty) -> $output:ident, $operation:ident) => {
        impl $trait<$right> for $left {
            type Output = $output;

            #[inline]
            fn $method(self, other: $right) -> $output {
                $output(self.0.$operation(other.0))
            }
        }
    };
}

saturating!(Add::add(Time, Span) -> Time, saturating_add);
saturating!(Add::add(Span, Span) -> Span, saturating_add);
saturating!(Sub::sub(Time, Time) -> Span, saturating_sub);
saturating!(Sub::sub(Time, Span) -> Time, saturating_sub);
saturating!(Sub::sub(Span, Span) -> Span, saturating_sub);

impl AddAssign<Span> for Time {
    #[inline]
    fn add_assign(&mut self, span: Span) {
        *self = *self + span;
    }
}

impl AddAssign for Span {
    #[inline]
    fn add_assign(&mut self, span: Span) {
        *self = *self + span;
    }
}

impl Mul<u64> for Span {
    type Output = Self;

    #[inline]
    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<u64> for Span {
    type Output = Self;

    #[inline]
    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

/// Three decimals at most, in the largest unit that gives a whole part: `1.5 ms`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(f64, &str); 4] = [(1e12, "s"), (1e9, "ms"), (1e6, "µs"), (1e3, "ns")];
        let picos = self.0 as f64;
        let smallest = if self.0 == 0 { UNITS[0] } else { (1.0, "ps") };
        let (scale, unit) =
            UNITS.into_iter().find(|&(scale, _)| picos >= scale).unwrap_or(smallest);
        f.pad(&format!("{} {unit}", (picos / scale * 1e3).round() / 1e3))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.elapsed().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_print_in_the_nearest_unit() {
        let printed =
            [Span::ZERO, Span::picos(7), Span::nanos(1_500), Span::millis(800), Span::secs(61)];
        assert_eq!(
            printed.map(|span| span.to_string()),
            ["0 s", "7 ps", "1.5 µs", "800 ms", "61 s"]
        );
    }

    #[test]
    fn arithmetic_saturates() {
        assert_eq!(Time::from_picos(5) + Span::from(Duration::MAX), Time::NEVER);
        assert_eq!(Time::ZERO - Time::from_picos(5), Span::ZERO);
    }
}
