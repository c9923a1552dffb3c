//! Times and sizes as people type them.

use crate::spelling;

/// A kind of quantity, counted in whole numbers of its smallest unit.
pub struct Measure {
    noun: &'static str,
    pub example: &'static str,
    zero: &'static str,
    /// The units that are written, from the smallest.
    units: &'static [(&'static str, u64)],
    /// Further units that are read.
    others: &'static [(&'static str, u64)],
}

const MILLISECOND: u64 = 1_000_000_000;
const SECOND: u64 = 1_000 * MILLISECOND;

/// In picoseconds.
pub const TIME: Measure = Measure {
    noun: "time",
    example: "2 ms",
    zero: "0 s",
    units: &[
        ("ps", 1),
        ("ns", 1_000),
        ("us", 1_000_000),
        ("ms", MILLISECOND),
        ("s", SECOND),
        ("h", 3600 * SECOND),
    ],
    others: &[
        ("nanosecond", 1_000),
        ("\u{b5}s", 1_000_000),
        ("\u{3bc}s", 1_000_000),
        ("usec", 1_000_000),
        ("microsecond", 1_000_000),
        ("msec", MILLISECOND),
        ("millisecond", MILLISECOND),
        ("sec", SECOND),
        ("second", SECOND),
        ("m", 60 * SECOND),
        ("min", 60 * SECOND),
        ("minute", 60 * SECOND),
        ("hour", 3600 * SECOND),
    ],
};

/// In bytes.
pub const SIZE: Measure = Measure {
    noun: "size",
    example: "16 MiB",
    zero: "0 B",
    units: &[("B", 1), ("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40)],
    others: &[
        ("byte", 1),
        ("kB", 1_000),
        ("MB", 1_000_000),
        ("GB", 1_000_000_000),
        ("TB", 1_000_000_000_000),
        ("K", 1 << 10),
        ("M", 1 << 20),
        ("G", 1 << 30),
    ],
};

/// Splits `1.5 GiB` into its number, without underscores, and its unit.
pub fn split(text: &str) -> (String, &str) {
    let text = text.trim();
    let is_numeric = |(index, c): &(usize, char)| match c {
        'e' | 'E' => text[index + 1..].starts_with(|c: char| c.is_ascii_digit() || c == '-'),
        _ => c.is_ascii_digit() || "._+-,".contains(*c),
    };
    let end = text.char_indices().find(|item| !is_numeric(item)).map_or(text.len(), |item| item.0);
    (text[..end].replace('_', ""), text[end..].trim())
}

impl Measure {
    /// Values past `u64::MAX` saturate, for the caller's limit to refuse.
    pub fn parse(&self, text: &str) -> Result<u64, String> {
        let Self { noun, example, .. } = self;
        let (number, unit) = split(text);
        if number.contains(',') {
            return Err(format!(
                "`{text}` has a comma; write decimals with a point, and no groups"
            ));
        }
        let Ok(value) = number.parse::<f64>() else {
            return Err(format!("`{text}` is not a {noun}; write one like \"{example}\""));
        };
        if value < 0.0 {
            return Err(format!("a {noun} cannot be negative"));
        }
        let scale = match unit {
            "" if value == 0.0 || self.units[0].0 == "B" => 1,
            "" => {
                let unit = split(example).1;
                return Err(format!("`{number}` needs a unit; did you mean \"{number} {unit}\"?"));
            }
            _ => self.scale(unit).ok_or_else(|| self.wrong_unit(unit))?,
        };
        let exact = number.parse::<u64>().map(|whole| whole.saturating_mul(scale));
        Ok(exact.unwrap_or((value * scale as f64).round() as u64))
    }

    /// In the largest unit that keeps it exact.
    pub fn format(&self, value: u64) -> String {
        let fits = |(_, scale): &&(&str, u64)| value > 0 && value.is_multiple_of(*scale);
        match self.units.iter().rfind(fits) {
            Some((unit, scale)) => format!("{} {unit}", value / scale),
            None => self.zero.into(),
        }
    }

    fn scale(&self, typed: &str) -> Option<u64> {
        let singular =
            typed.strip_suffix('s').filter(|word| word.len() > 2 && !word.ends_with('B'));
        let is_typed = |name: &str| name.eq_ignore_ascii_case(singular.unwrap_or(typed));
        self.units.iter().chain(self.others).find(|(name, _)| is_typed(name)).map(|unit| unit.1)
    }

    fn wrong_unit(&self, unit: &str) -> String {
        let Self { noun, example, .. } = self;
        if let Some(other) = [TIME, SIZE].iter().find(|other| other.scale(unit).is_some()) {
            let other = other.noun;
            return format!("`{unit}` is a unit of {other}; expected a {noun}, like \"{example}\"");
        }
        let plain = self.others.iter().filter(|(name, _)| name.len() > 1 && name.is_ascii());
        let names: Vec<_> = self.units.iter().chain(plain).map(|unit| unit.0.to_string()).collect();
        spelling::unknown(&format!("unit of {noun}"), unit, &names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_read_as_people_type_them() {
        for text in ["2ms", "2 ms", "2\u{a0}MS", "2000 µs", "2_000 μs", "0.002 seconds", "2e-3s"]
        {
            assert_eq!(TIME.parse(text), Ok(2 * MILLISECOND), "{text}");
        }
        for text in ["1.5 GiB", "1536mib", "1.5G", "1610612736", "1610612736 bytes"] {
            assert_eq!(SIZE.parse(text), Ok(3 << 29), "{text}");
        }
        assert_eq!(SIZE.parse("2 MB"), Ok(2_000_000));
    }

    #[test]
    fn a_wrong_unit_gets_a_suggestion() {
        let error = |measure: Measure, text| measure.parse(text).unwrap_err();
        assert_eq!(error(TIME, "2 mss"), "unknown unit of time `mss`; did you mean `ms`?");
        assert_eq!(error(SIZE, "2 MiBs"), "unknown unit of size `MiBs`; did you mean `MiB`?");
        assert_eq!(error(TIME, "2 MiB"), "`MiB` is a unit of size; expected a time, like \"2 ms\"");
        assert_eq!(error(TIME, "2"), "`2` needs a unit; did you mean \"2 ms\"?");
        assert!(error(TIME, "1,5 s").contains("comma"));
        assert!(error(TIME, "-1 s").contains("negative"));
    }
}
