//! The counters that a run reports, and that a scenario can put bounds on.

use strum::{Display, EnumMessage, EnumString, VariantArray};

/// A total over a run and all its GPUs. Each one's comment is its line in `egpusim list counters`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Display,
    EnumMessage,
    EnumString,
    VariantArray,
    serde::Serialize,
    serde::Deserialize,
)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Counter {
    /// Faults that touched something
    FaultsFired,
    /// Times that the workload was started
    Attempts,
    /// Recoveries that ended with a usable GPU
    Recoveries,
    /// Soft resets that the driver tried
    SoftResets,
    /// Hard resets that the driver tried
    HardResets,
    /// Reconnections that the driver tried
    Reconnects,
    /// Copies repeated because their checksums disagreed
    CopiesRepeated,
    /// Kernels and built-in commands launched
    Launches,
    /// TLPs sent, on every link and in both directions
    Tlps,
    /// TLPs sent again by a link layer
    Replays,
    /// Packets that arrived with a bad CRC
    CrcErrors,
    /// The highest temperature of any die, in whole °C
    PeakCelsius,
}
