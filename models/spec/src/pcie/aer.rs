//! Advanced error reporting. Writing 1 clears a status bit.

use bitflags::bitflags;

pub const UNCORRECTABLE_STATUS: u16 = 0x04;
pub const UNCORRECTABLE_MASK: u16 = 0x08;
/// A set bit makes that error fatal.
pub const UNCORRECTABLE_SEVERITY: u16 = 0x0c;
pub const CORRECTABLE_STATUS: u16 = 0x10;
pub const CORRECTABLE_MASK: u16 = 0x14;
/// Bits 4:0 give the bit number of the first uncorrectable error.
pub const CONTROL: u16 = 0x18;
/// Four words: the header of the TLP behind the first error, each read as a big-endian number.
pub const HEADER_LOG: u16 = 0x1c;
pub const ROOT_COMMAND: u16 = 0x2c;
pub const ROOT_STATUS: u16 = 0x30;
/// Who sent the first correctable message in 15:0, and the first uncorrectable one in 31:16.
pub const ERROR_SOURCE: u16 = 0x34;

/// In [`CONTROL`].
pub const FIRST_ERROR_MASK: u32 = 0x1f;

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Uncorrectable: u32 {
        const DATA_LINK_PROTOCOL = 1 << 4;
        const SURPRISE_DOWN = 1 << 5;
        const POISONED_TLP = 1 << 12;
        const FLOW_CONTROL_PROTOCOL = 1 << 13;
        const COMPLETION_TIMEOUT = 1 << 14;
        const COMPLETER_ABORT = 1 << 15;
        const UNEXPECTED_COMPLETION = 1 << 16;
        const RECEIVER_OVERFLOW = 1 << 17;
        const MALFORMED_TLP = 1 << 18;
        const ECRC = 1 << 19;
        const UNSUPPORTED_REQUEST = 1 << 20;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Correctable: u32 {
        const RECEIVER_ERROR = 1 << 0;
        const BAD_TLP = 1 << 6;
        const BAD_DLLP = 1 << 7;
        const REPLAY_ROLLOVER = 1 << 8;
        const REPLAY_TIMEOUT = 1 << 12;
        const ADVISORY_NON_FATAL = 1 << 13;
    }

    /// Which messages make the root port interrupt.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RootCommand: u32 {
        const CORRECTABLE = 1 << 0;
        const NON_FATAL = 1 << 1;
        const FATAL = 1 << 2;
    }

    /// The root port interrupts when the first enabled bit is set, and not again until all
    /// enabled bits have been cleared.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RootStatus: u32 {
        const CORRECTABLE = 1 << 0;
        const MULTIPLE_CORRECTABLE = 1 << 1;
        const UNCORRECTABLE = 1 << 2;
        const MULTIPLE_UNCORRECTABLE = 1 << 3;
        const FIRST_FATAL = 1 << 4;
        const NON_FATAL = 1 << 5;
        const FATAL = 1 << 6;
    }
}

impl Uncorrectable {
    /// The errors that are fatal after a reset.
    pub const DEFAULT_FATAL: Self = Self::DATA_LINK_PROTOCOL
        .union(Self::SURPRISE_DOWN)
        .union(Self::FLOW_CONTROL_PROTOCOL)
        .union(Self::RECEIVER_OVERFLOW)
        .union(Self::MALFORMED_TLP);
}
