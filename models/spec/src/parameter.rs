//! The named figures that a preset is made of, each with where it came from.

use std::ops::RangeInclusive;

/// One figure of a machine, which a scenario may override by its key.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// In snake_case, such as `max_payload`.
    pub key: &'static str,
    pub unit: Unit,
    /// In the base unit: bytes, seconds, hertz and so on.
    pub value: f64,
    pub basis: Basis,
    /// What the figure is and where it came from, in a few words.
    pub source: &'static str,
    /// The values that the models accept.
    pub range: RangeInclusive<f64>,
}

/// What a [`Parameter`] measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Unit {
    /// A whole number.
    Count,
    /// A plain real number.
    Ratio,
    /// A whole number of bytes.
    Bytes,
    BytesPerSecond,
    BitsPerSecond,
    Seconds,
    Hertz,
    Watts,
    Celsius,
}

/// How far a [`Parameter`] can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Basis {
    /// Given by a standard, a maker or a driver's source.
    Specified,
    /// Read from real hardware.
    Measured,
    /// Chosen by us, or fitted to a measurement of something else.
    Guessed,
    /// Set by the user.
    Overridden,
}
