//! The types of value that a key can have. Each reads, writes and describes itself.
//!
//! Every scalar is also read from text, so that a command line can set any key.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use egpusim_sim::Span;
use serde_json::{Value, json};
use strum::VariantArray;

use crate::spelling;
use crate::units::{self, SIZE, TIME};

/// The longest time that a scenario may name.
pub const LONGEST: Span = Span::secs(7 * 24 * 3600);

pub trait Codec<T> {
    fn read(&self, value: &Value) -> Result<T, String>;

    /// `Null` means that the key is left out.
    fn write(&self, value: &T) -> Value;

    fn schema(&self) -> Value;
}

/// A string, number or switch as text.
pub fn text(value: &Value, expected: &str) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Array(_) => Err(format!("expected {expected}, not a list")),
        Value::Object(_) => Err(format!("expected {expected}, not a table")),
        _ => Ok(value.to_string()),
    }
}

pub struct Text;

impl Codec<String> for Text {
    fn read(&self, value: &Value) -> Result<String, String> {
        text(value, "text")
    }

    fn write(&self, value: &String) -> Value {
        json!(value)
    }

    fn schema(&self) -> Value {
        json!({ "type": "string" })
    }
}

pub struct Switch;

impl Codec<bool> for Switch {
    fn read(&self, value: &Value) -> Result<bool, String> {
        match text(value, "true or false")?.trim().to_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            other => Err(format!("expected true or false (or 1 or 0), not `{other}`")),
        }
    }

    fn write(&self, value: &bool) -> Value {
        json!(value)
    }

    fn schema(&self) -> Value {
        json!({ "enum": [true, false, 1, 0] })
    }
}

/// A whole number within limits.
pub struct Whole<T>(pub RangeInclusive<T>);

impl<T: Copy + Into<i128> + TryFrom<i128>> Codec<T> for Whole<T> {
    fn read(&self, value: &Value) -> Result<T, String> {
        let (least, most) = ((*self.0.start()).into(), (*self.0.end()).into());
        let text = text(value, "a whole number")?;
        let digits = text.trim().trim_end_matches(".0").replace('_', "");
        let number = digits.parse().ok().filter(|number| (least..=most).contains(number));
        let expected = || format!("expected a whole number from {least} to {most}, not `{text}`");
        number.and_then(|number| T::try_from(number).ok()).ok_or_else(expected)
    }

    /// TOML's own integers end at `i64::MAX`.
    fn write(&self, value: &T) -> Value {
        let value: i128 = (*value).into();
        i64::try_from(value).map_or_else(|_| json!(value.to_string()), Value::from)
    }

    fn schema(&self) -> Value {
        let (least, most): (i128, i128) = ((*self.0.start()).into(), (*self.0.end()).into());
        let wide = i64::try_from(most).is_err();
        let types = if wide { json!(["integer", "string"]) } else { json!("integer") };
        json!({ "type": types, "minimum": least, "maximum": most })
    }
}

/// A number within limits, which may be followed by one of these units, each with its scale.
pub struct Real(pub RangeInclusive<f64>, pub &'static [(&'static str, f64)]);

pub const PERCENT: &[(&str, f64)] = &[("%", 0.01)];
pub const CELSIUS: &[(&str, f64)] = &[("°C", 1.0), ("C", 1.0)];
pub const WATTS: &[(&str, f64)] = &[("W", 1.0)];

impl Codec<f64> for Real {
    fn read(&self, value: &Value) -> Result<f64, String> {
        let Self(range, units) = self;
        let text = text(value, "a number")?;
        let (number, unit) = units::split(&text);
        // Case tells bits from bytes in a rate, and nothing anywhere else.
        let is_typed =
            |name: &str| name == unit || !unit.contains('/') && spelling::same(unit, name);
        let known = units.iter().find(|(name, _)| is_typed(name));
        let scale = if unit.is_empty() { Some(1.0) } else { known.map(|unit| unit.1) };
        match (number.parse::<f64>(), scale) {
            (Ok(number), Some(scale)) if range.contains(&(number * scale)) => Ok(number * scale),
            (Ok(_), None) if !units.is_empty() => {
                let names: Vec<_> = units.iter().map(|unit| unit.0.to_string()).collect();
                Err(spelling::unknown("unit", unit, &names))
            }
            _ => Err(format!(
                "expected a number from {} to {}, not `{text}`",
                range.start(),
                range.end()
            )),
        }
    }

    fn write(&self, value: &f64) -> Value {
        let is_whole = value.fract() == 0.0 && value.abs() < 1e15;
        let reads_back = |scale: f64| *value >= scale && value / scale * scale == *value;
        match self.1.iter().rfind(|(_, scale)| *scale > 1.0 && reads_back(*scale)) {
            Some((unit, scale)) => json!(format!("{} {unit}", value / scale)),
            None if is_whole => json!(*value as i64),
            None => json!(value),
        }
    }

    fn schema(&self) -> Value {
        let types = if self.1.is_empty() { json!("number") } else { json!(["number", "string"]) };
        json!({ "type": types, "minimum": self.0.start(), "maximum": self.0.end() })
    }
}

/// A length of time within limits.
pub struct Duration(pub RangeInclusive<Span>);

pub const ANY_TIME: Duration = Duration(Span::ZERO..=LONGEST);
pub const SOME_TIME: Duration = Duration(Span::picos(1)..=LONGEST);

impl Codec<Span> for Duration {
    fn read(&self, value: &Value) -> Result<Span, String> {
        let range = self.0.start().as_picos()..=self.0.end().as_picos();
        measured(&TIME, value, &range).map(Span::picos)
    }

    fn write(&self, value: &Span) -> Value {
        json!(TIME.format(value.as_picos()))
    }

    fn schema(&self) -> Value {
        json!({ "type": ["string", "integer"], "maximum": 0, "examples": [TIME.example] })
    }
}

/// A number of bytes within limits.
pub struct Size(pub RangeInclusive<u64>);

impl<T: Copy + Into<u64> + TryFrom<u64>> Codec<T> for Size {
    fn read(&self, value: &Value) -> Result<T, String> {
        T::try_from(measured(&SIZE, value, &self.0)?).map_err(|_| "the size is too large".into())
    }

    fn write(&self, value: &T) -> Value {
        json!(SIZE.format((*value).into()))
    }

    fn schema(&self) -> Value {
        json!({ "type": ["string", "integer"], "examples": [SIZE.example] })
    }
}

fn measured(
    measure: &units::Measure,
    value: &Value,
    range: &RangeInclusive<u64>,
) -> Result<u64, String> {
    let text = text(value, &format!("a value like \"{}\"", measure.example))?;
    match measure.parse(&text)? {
        amount if amount < *range.start() => {
            Err(format!("`{text}` is under the least, {}", measure.format(*range.start())))
        }
        amount if amount > *range.end() => {
            Err(format!("`{text}` is over the limit of {}", measure.format(*range.end())))
        }
        amount => Ok(amount),
    }
}

/// One variant of an enum, which messages call by this noun.
pub struct Choice<T: 'static>(pub &'static str, pub &'static [T]);

pub fn choice<T: VariantArray>(noun: &'static str) -> Choice<T> {
    Choice(noun, T::VARIANTS)
}

impl<T: Copy + Display> Codec<T> for Choice<T> {
    fn read(&self, value: &Value) -> Result<T, String> {
        spelling::choose(self.0, &text(value, "a name")?, self.1.iter().copied())
    }

    fn write(&self, value: &T) -> Value {
        json!(value.to_string())
    }

    fn schema(&self) -> Value {
        json!({ "enum": self.1.iter().map(T::to_string).collect::<Vec<_>>() })
    }
}

/// A value with a grammar of its own, and its schema.
pub struct Parsed(pub Value);

impl<T: FromStr<Err = String> + Display> Codec<T> for Parsed {
    fn read(&self, value: &Value) -> Result<T, String> {
        text(value, "text")?.parse()
    }

    fn write(&self, value: &T) -> Value {
        json!(value.to_string())
    }

    fn schema(&self) -> Value {
        self.0.clone()
    }
}

pub struct Optional<C>(pub C);

impl<T, C: Codec<T>> Codec<Option<T>> for Optional<C> {
    fn read(&self, value: &Value) -> Result<Option<T>, String> {
        self.0.read(value).map(Some)
    }

    fn write(&self, value: &Option<T>) -> Value {
        value.as_ref().map_or(Value::Null, |value| self.0.write(value))
    }

    fn schema(&self) -> Value {
        self.0.schema()
    }
}

/// A list. A lone value is a list of one.
pub struct List<C>(pub C);

impl<T, C: Codec<T>> Codec<Vec<T>> for List<C> {
    fn read(&self, value: &Value) -> Result<Vec<T>, String> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().map(|item| self.0.read(item)).collect()
    }

    fn write(&self, values: &Vec<T>) -> Value {
        values.iter().map(|value| self.0.write(value)).collect()
    }

    fn schema(&self) -> Value {
        json!({ "anyOf": [{ "type": "array", "items": self.0.schema() }, self.0.schema()] })
    }
}
