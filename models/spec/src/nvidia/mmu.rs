//! Page tables of MMU version 2. They lie in VRAM. Compression is left out.

use crate::host::BusAddr;

/// Virtual addresses have this many bits.
pub const ADDRESS_BITS: u32 = 49;
/// The size and alignment of every table.
pub const TABLE_BYTES: u64 = 4096;

/// One level of the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    /// The lowest address bit of the index.
    pub shift: u32,
    pub index_bits: u32,
    /// Where it is 16, the first half names a page or a table of [`BIG_PAGES`], and the second a
    /// table of 4 KiB pages.
    pub entry_bytes: u64,
    /// Whether an entry may be a page.
    pub has_pages: bool,
}

/// From the root down. Pages are 512 MiB, 2 MiB or 4 KiB.
pub const LEVELS: [Level; 5] = [
    Level { shift: 47, index_bits: 2, entry_bytes: 8, has_pages: false },
    Level { shift: 38, index_bits: 9, entry_bytes: 8, has_pages: false },
    Level { shift: 29, index_bits: 9, entry_bytes: 8, has_pages: true },
    Level { shift: 21, index_bits: 8, entry_bytes: 16, has_pages: true },
    Level { shift: 12, index_bits: 9, entry_bytes: 8, has_pages: true },
];

/// The tables of 64 KiB pages, which are looked at before those of 4 KiB pages.
pub const BIG_PAGES: Level = Level { shift: 16, index_bits: 5, entry_bytes: 8, has_pages: true };
/// In an invalid entry of [`BIG_PAGES`]: the 4 KiB pages under it are invalid too.
pub const HIDES_SMALL_PAGES: u64 = 1 << 5;

/// The table of [`BIG_PAGES`] that an entry's first half names. It is aligned to only 256 bytes.
pub const fn big_page_table(word: u64) -> Option<u64> {
    match Entry::decode(word) {
        Entry::Table(page) => Some(page | (word >> 4 & 0xf) << 8),
        _ => None,
    }
}

impl Level {
    /// How much of the address space one entry covers.
    pub const fn span(self) -> u64 {
        1 << self.shift
    }

    /// Where in its table the word lies that maps `address` as a page.
    pub const fn page_offset(self, address: u64) -> u64 {
        (address >> self.shift & ((1 << self.index_bits) - 1)) * self.entry_bytes
    }

    /// Where in its table the word lies that names the next table for `address`.
    pub const fn table_offset(self, address: u64) -> u64 {
        self.page_offset(address) + self.entry_bytes - 8
    }
}

/// A physical address. A page needs only 4 KiB alignment, whatever its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Vram(u64),
    Host(BusAddr),
}

impl std::ops::Add<u64> for Location {
    type Output = Self;

    fn add(self, offset: u64) -> Self {
        match self {
            Self::Vram(address) => Self::Vram(address.wrapping_add(offset)),
            Self::Host(address) => Self::Host(address + offset),
        }
    }
}

/// What a 64-bit word in a table means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Invalid,
    /// The VRAM address of the next table.
    Table(u64),
    Page {
        location: Location,
        read_only: bool,
    },
    /// A page of a peer GPU, or a table in host memory.
    UnsupportedAperture,
}

const IS_PAGE: u64 = 1;
const READ_ONLY: u64 = 1 << 6;
const ADDRESS_FIELD: u64 = (1 << 46) - 1;

impl Entry {
    /// The word to store.
    pub const fn encode(self) -> u64 {
        const fn word(address: u64, aperture: u64) -> u64 {
            (address >> 12 & ADDRESS_FIELD) << 8 | aperture << 1
        }
        match self {
            Self::Invalid => 0,
            Self::Table(address) => word(address, 1),
            Self::Page { location, read_only } => {
                let flags = if read_only { IS_PAGE | READ_ONLY } else { IS_PAGE };
                match location {
                    Location::Vram(address) => word(address, 0) | flags,
                    Location::Host(address) => word(address.0, 2) | flags,
                }
            }
            Self::UnsupportedAperture => word(0, 1) | IS_PAGE,
        }
    }

    /// Reads a word.
    pub const fn decode(word: u64) -> Self {
        let address = (word >> 8 & ADDRESS_FIELD) << 12;
        let read_only = word & READ_ONLY != 0;
        match (word & IS_PAGE != 0, word >> 1 & 3) {
            (false, 0) => Self::Invalid,
            (false, 1) => Self::Table(address),
            (true, 0) => Self::Page { location: Location::Vram(address), read_only },
            (true, 2 | 3) => Self::Page { location: Location::Host(BusAddr(address)), read_only },
            _ => Self::UnsupportedAperture,
        }
    }
}

/// NV_PFAULT_FAULT_TYPE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", prefix = "FAULT_")]
#[repr(u32)]
pub enum FaultType {
    Pde = 0,
    Pte = 2,
    VaLimitViolation = 3,
    UnboundInstBlock = 4,
    RoViolation = 6,
    UnsupportedAperture = 0xa,
    RegionViolation = 0xd,
}
