//! One entry of a trace. Unlike a record it owns its kind, so a release can read kinds that it has
//! never heard of.

use std::fmt;
use std::rc::Rc;

use egpusim_machine::records::{pcie, usb4};
use egpusim_sim::{Kind, Level, Time};
use egpusim_spec::nvidia::regs::Architecture;
use serde_json::{Map, Value, json};

/// How many of an entry's bytes are printed, unless the alternate form asks for all.
const PRINTED_BYTES: usize = 24;
/// Fields with one of these in their names are printed in hexadecimal.
const HEXADECIMAL: [&str; 8] =
    ["address", "offset", "function", "window", "value", "crc", "digest", "unique-id"];

/// The kinds whose detail is a packet, in the order of their link types in pcapng.
pub(crate) const PACKETS: [Kind; 4] = [pcie::TLP, pcie::DLLP, usb4::TRANSPORT, usb4::CONTROL];

/// What an entry is for, from the most numerous to the gravest. The numbers are stored in files.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    clap::ValueEnum,
    strum::Display,
    strum::FromRepr,
)]
#[strum(serialize_all = "kebab-case")]
#[repr(u8)]
pub enum Class {
    /// Bytes on a link
    #[value(alias = "all")]
    Packet = 0,
    /// A measurement or a marker, which is no part of the run
    Sample = 1,
    /// Something that passed between the driver and its host
    Access = 2,
    /// Routine work, such as a doorbell or a finished copy
    Activity = 3,
    /// A fault, a change of state, or something else that is rare
    Notable = 4,
    /// Software did something that the hardware does not support
    Finding = 5,
    /// An invariant does not hold
    Violation = 6,
}

impl Class {
    fn of(kind: &Kind) -> Self {
        match kind.level {
            Level::Wire if kind.source == crate::access::SOURCE => Self::Access,
            Level::Wire if PACKETS.contains(kind) => Self::Packet,
            Level::Wire => Self::Sample,
            Level::Activity => Self::Activity,
            Level::Notable => Self::Notable,
            Level::Unmodelled | Level::Misuse => Self::Finding,
            Level::Violation => Self::Violation,
        }
    }

    /// Whether an entry's detail is data, rather than a sentence.
    pub fn holds_bytes(self) -> bool {
        matches!(self, Self::Packet | Self::Access)
    }
}

/// A kind of entry, as a trace declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryKind {
    pub source: String,
    pub name: String,
    pub class: Class,
    pub fields: Vec<String>,
    known: Option<Kind>,
}

impl EntryKind {
    pub fn new(source: String, name: String, class: Class, fields: Vec<String>) -> Self {
        let known = crate::records::known(&source, &name, &fields);
        Self { source, name, class, fields, known }
    }
}

impl From<&Kind> for EntryKind {
    fn from(kind: &Kind) -> Self {
        let fields = kind.fields.iter().map(|&field| field.into()).collect();
        Self::new(kind.source.into(), kind.name.into(), Class::of(kind), fields)
    }
}

impl fmt::Display for EntryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&printable(&format!("{}/{}", self.source, self.name)))
    }
}

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub time: Time,
    pub gpu: u8,
    pub kind: Rc<EntryKind>,
    /// One for each of the kind's fields.
    pub values: Vec<u64>,
    pub detail: Vec<u8>,
}

impl Entry {
    /// Its kind as a constant to match on, if this release has that record. An access has none.
    pub fn known(&self) -> Option<Kind> {
        self.kind.known
    }

    pub fn is(&self, kind: &Kind) -> bool {
        self.kind.known.as_ref() == Some(kind)
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, u64)> {
        self.kind.fields.iter().map(String::as_str).zip(self.values.iter().copied())
    }

    pub fn field(&self, name: &str) -> Option<u64> {
        self.fields().find_map(|(field, value)| (field == name).then_some(value))
    }

    /// The detail as a sentence. Empty if it is data.
    pub fn text(&self) -> String {
        let sentence = if self.kind.class.holds_bytes() { &[] } else { &self.detail[..] };
        String::from_utf8_lossy(sentence).into_owned()
    }

    /// Whether the two say the same. Sentences may be reworded.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.time, self.gpu, &self.values) == (other.time, other.gpu, &other.values)
            && (&self.kind.source, &self.kind.name) == (&other.kind.source, &other.kind.name)
            && (!self.kind.class.holds_bytes()
                || self.detail == other.detail
                || self.lacks_revision_of(other))
    }

    /// Whether both carry `BOOT_42`, which in the first stored traces had no revision. In a packet,
    /// the LCRC and the padding that follow it differ too.
    pub(crate) fn lacks_revision_of(&self, other: &Self) -> bool {
        let (old, new) = (&self.detail, &other.detail);
        let words = || {
            let start = old.iter().zip(new).position(|(old, new)| old != new)?.checked_sub(1)?;
            let word = |bytes: &[u8]| Some(u32::from_le_bytes(*bytes[start..].first_chunk()?));
            word(old).zip(word(new)).filter(|_| old.len() == new.len() && old.len() - start < 12)
        };
        words().is_some_and(|(old, new)| {
            Architecture::from_boot_42(old).is_some()
                && old & 0xf_ffff == 0
                && new == old | 0xa_1000
        })
    }

    /// As `trace show --json` prints it. Users' scripts depend on these keys.
    pub fn to_json(&self) -> Value {
        let values = Map::from_iter(self.fields().map(|(name, value)| (name.into(), value.into())));
        json!({
            "seconds": self.time.elapsed().as_secs_f64(),
            "picoseconds": self.time.as_picos(),
            "gpu": self.gpu,
            "source": self.kind.source,
            "name": self.kind.name,
            "level": self.kind.class.to_string(),
            "values": values,
            "text": self.packet_summary().unwrap_or_else(|| self.text()),
            "bytes": self.kind.class.holds_bytes().then(|| hex::encode(&self.detail)),
        })
    }

    fn described_fields(&self) -> String {
        let word = |(name, value): (&str, u64)| {
            if HEXADECIMAL.iter().any(|part| name.contains(part)) {
                format!("{name}={value:#x}")
            } else {
                format!("{name}={value}")
            }
        };
        Vec::from_iter(self.fields().map(word)).join(" ")
    }

    fn described_bytes(&self, limit: usize) -> String {
        match self.detail.len() {
            _ if !self.kind.class.holds_bytes() => String::new(),
            len if len <= limit => hex::encode(&self.detail),
            len => format!("{}… ({len} bytes)", hex::encode(&self.detail[..limit])),
        }
    }
}

/// One line: seconds to the picosecond, GPU, kind, sentence, values and bytes.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PICOS: u64 = 1_000_000_000_000;
        let (seconds, picos) = (self.time.as_picos() / PICOS, self.time.as_picos() % PICOS);
        let limit = if f.alternate() { usize::MAX } else { PRINTED_BYTES };
        let text = self.packet_summary().unwrap_or_else(|| self.text());
        let mut parts = vec![text, self.described_fields(), self.described_bytes(limit)];
        parts.retain(|part| !part.is_empty());
        let rest = printable(&parts.join("  "));
        let line = format!("{seconds:4}.{picos:012}  gpu{}  {:26}  {rest}", self.gpu, self.kind);
        f.write_str(line.trim_end())
    }
}

/// A trace may come from anyone, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
