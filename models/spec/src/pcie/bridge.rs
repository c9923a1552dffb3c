//! The type 1 header of root ports and switch ports.

use std::ops::Range;

use bitflags::bitflags;

/// The secondary and subordinate numbers are the next two bytes of the word.
pub const PRIMARY_BUS: u16 = 0x18;
pub const SECONDARY_BUS: u16 = 0x19;
pub const SUBORDINATE_BUS: u16 = 0x1a;
pub const IO_WINDOW: u16 = 0x1c;
/// Base and limit in one word: see [`window_word`].
pub const MEMORY_WINDOW: u16 = 0x20;
/// As [`MEMORY_WINDOW`], for the low halves of 64-bit addresses.
pub const PREFETCH_WINDOW: u16 = 0x24;
pub const PREFETCH_BASE_UPPER: u16 = 0x28;
pub const PREFETCH_LIMIT_UPPER: u16 = 0x2c;
pub const CONTROL: u16 = 0x3e;

/// Windows start and end on multiples of this.
pub const WINDOW_GRANULE: u64 = 1 << 20;
/// A base above its limit, which passes nothing.
pub const WINDOW_CLOSED: u32 = 0x0000_fff0;

/// The word that opens a window over `range`, which must not be empty.
pub const fn window_word(range: &Range<u64>) -> u32 {
    (range.start >> 16) as u32 & 0xfff0 | (range.end - 1) as u32 & 0xfff0_0000
}

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Control: u16 {
        const PARITY_RESPONSE = 1 << 0;
        /// Lets error messages through towards the root port.
        const SERR = 1 << 1;
        /// Holds everything below in hot reset while it is set.
        const SECONDARY_BUS_RESET = 1 << 6;
    }
}
