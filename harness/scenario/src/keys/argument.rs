//! The keys of `[[workload.arg]]`: one argument of a user's kernel.

use std::fmt;
use std::path::PathBuf;

use serde_json::{Value, json};
use strum::VariantArray;

use super::workload::LARGEST_BUFFER;
use super::{Key, key};
use crate::codec::{self, Codec, Optional, Size, Whole};
use crate::{Argument, Buffer, Contents, DataFile, Element, Folder, spelling};

/// An argument as the file spells it. It displays as the value of its `type` key.
#[derive(Default)]
pub struct ArgumentForm {
    /// `None` is a buffer.
    scalar: Option<Element>,
    bits: u64,
    size: Option<u64>,
    fill: Option<Contents>,
    input: Option<DataFile>,
    expected: Option<DataFile>,
    output: Option<PathBuf>,
}

impl ArgumentForm {
    /// One of each type, with every key at its default.
    pub fn blanks() -> Vec<Self> {
        let types = [None].into_iter().chain(Element::VARIANTS.iter().copied().map(Some));
        types.map(|scalar| Self { scalar, ..Self::default() }).collect()
    }

    pub fn keys<'a>(&'a mut self, folder: Folder<'a>) -> Vec<Key<'a>> {
        let Self { scalar, bits, size, fill, input, expected, output } = self;
        match scalar {
            Some(element) => vec![key("value", bits, *element, "The number")],
            None => vec![
                key("size", size, Optional(Size(1..=LARGEST_BUFFER)), "By default, its file's"),
                key("fill", fill, Optional(Fill), "Generated contents, in place of `input`"),
                key("input", input, Optional(folder), "A file of its contents"),
                key("expected", expected, Optional(folder), "A file of what it must end as"),
                key("output", output, Optional(folder), "A file to save it to afterwards"),
            ],
        }
    }

    pub fn finish(self) -> Result<Argument, String> {
        let Self { scalar, bits, size, fill, input, expected, output } = self;
        if let Some(element) = scalar {
            return Ok(Argument::Scalar { element, bits });
        }
        let length = |file: &Option<DataFile>| file.as_ref().map(|file| file.bytes.len() as u64);
        let files = length(&input).max(length(&expected));
        let bytes = size.or(files).filter(|bytes| *bytes > 0);
        let bytes = bytes.ok_or("a buffer needs a `size`, or a file that is not empty")?;
        if let Some(more) = files.filter(|files| *files > bytes) {
            return Err(format!("the buffer has {bytes} bytes, but its file has {more}"));
        }
        if let Some(less) = length(&expected).filter(|expected| *expected < bytes) {
            return Err(format!("the buffer has {bytes} bytes, but `expected` has only {less}"));
        }
        let contents = match (fill, input) {
            (Some(_), Some(_)) => return Err("a buffer takes `fill` or `input`, not both".into()),
            (None, Some(file)) => Contents::File(file),
            (fill, None) => fill.unwrap_or(Contents::Zeros),
        };
        Ok(Argument::Buffer(Buffer { bytes, contents, expected, output }))
    }
}

impl From<&Argument> for ArgumentForm {
    fn from(argument: &Argument) -> Self {
        match argument.clone() {
            Argument::Scalar { element, bits } => {
                Self { scalar: Some(element), bits, ..Self::default() }
            }
            Argument::Buffer(Buffer { bytes, contents, expected, output }) => {
                let (fill, input) = match contents {
                    Contents::Zeros => (None, None),
                    Contents::File(file) => (None, Some(file)),
                    generated => (Some(generated), None),
                };
                Self { scalar: None, bits: 0, size: Some(bytes), fill, input, expected, output }
            }
        }
    }
}

impl fmt::Display for ArgumentForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scalar {
            Some(element) => element.fmt(f),
            None => f.pad("buffer"),
        }
    }
}

impl Element {
    /// The values of an integer type, and `None` for a float.
    fn integers(self) -> Option<Whole<i128>> {
        let bits = 8 * self.bytes();
        match self {
            Self::F32 | Self::F64 => None,
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some(Whole(0..=(1 << bits) - 1)),
            _ => Some(Whole(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1)),
        }
    }
}

/// A number of this type, as its bits.
impl Codec<u64> for Element {
    fn read(&self, value: &Value) -> Result<u64, String> {
        if let Some(integers) = self.integers() {
            return Ok(integers.read(value)? as u64 & u64::MAX >> (64 - 8 * self.bytes()));
        }
        let text = codec::text(value, "a number")?;
        let bits = match self {
            Self::F32 => text.parse().map(|number: f32| number.to_bits().into()),
            _ => text.parse().map(f64::to_bits),
        };
        bits.map_err(|_| format!("expected a number, not `{text}`"))
    }

    fn write(&self, &bits: &u64) -> Value {
        if let Some(integers) = self.integers() {
            let is_negative = i128::from(bits) > *integers.0.end();
            let wrap = if is_negative { 1 << (8 * self.bytes()) } else { 0 };
            return integers.write(&(i128::from(bits) - wrap));
        }
        let number = match self {
            Self::F32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        };
        if number.is_finite() { json!(number) } else { json!(number.to_string()) }
    }

    fn schema(&self) -> Value {
        self.integers().map_or(json!({ "type": ["number", "string"] }), |whole| whole.schema())
    }
}

struct Fill;

impl Fill {
    fn all() -> Vec<(String, Contents)> {
        let typed = Element::VARIANTS.iter().flat_map(|&element| {
            let random = (format!("random-{element}"), Contents::Random(element));
            [random, (format!("sequence-{element}"), Contents::Sequence(element))]
        });
        [("zeros".to_string(), Contents::Zeros)].into_iter().chain(typed).collect()
    }

    fn names() -> Vec<String> {
        Self::all().into_iter().map(|(name, _)| name).collect()
    }
}

impl Codec<Contents> for Fill {
    fn read(&self, value: &Value) -> Result<Contents, String> {
        let word = codec::text(value, "a name")?;
        let found = Self::all().into_iter().find(|(name, _)| spelling::same(&word, name));
        found.map(|fill| fill.1).ok_or_else(|| spelling::unknown("fill", &word, &Self::names()))
    }

    fn write(&self, contents: &Contents) -> Value {
        json!(Self::all().into_iter().find(|fill| fill.1 == *contents).map(|fill| fill.0))
    }

    fn schema(&self) -> Value {
        json!({ "enum": Self::names() })
    }
}
