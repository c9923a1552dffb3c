//! The device ROM: a header with the unique id and a CRC-32C, then entries of length, type and value.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::CRC32C;

/// What a device router's ROM says of the product.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drom {
    pub unique_id: u64,
    pub vendor: String,
    pub name: String,
    /// What the enclosure can give a card. Zero means that it does not say.
    pub supply_watts: u16,
}

/// Why some bytes are not a DROM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DromError {
    #[error("it is shorter than it says")]
    Truncated,
    #[error("its CRC is wrong")]
    Crc,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Head {
    reserved: u8,
    unique_id: U64,
    /// Of everything after it.
    crc: U32,
    version: u8,
    /// Of everything after the CRC, in the low twelve bits.
    length: U16,
}

const CHECKED_FROM: usize = 13;
const USB4_VERSION: u8 = 3;
const VENDOR_ENTRY: u8 = 1;
const NAME_ENTRY: u8 = 2;
/// Ours, in the range left to vendors.
const SUPPLY_ENTRY: u8 = 0x30;
const MAX_TEXT_BYTES: usize = 252;

impl Drom {
    /// How much must be read to learn the whole length.
    pub const HEAD_BYTES: usize = size_of::<Head>();

    /// The length of the DROM that starts with `bytes`.
    pub fn total_bytes(bytes: &[u8]) -> Result<usize, DromError> {
        let (head, _) = Head::ref_from_prefix(bytes).map_err(|_| DromError::Truncated)?;
        Ok(Self::HEAD_BYTES.max(CHECKED_FROM + usize::from(head.length.get() & 0xfff)))
    }

    /// Names too long for an entry are cut.
    pub fn encode(&self) -> Vec<u8> {
        let text = |text: &str| {
            [&text.as_bytes()[..text.floor_char_boundary(MAX_TEXT_BYTES)], &[0]].concat()
        };
        let entries = [
            (VENDOR_ENTRY, text(&self.vendor)),
            (NAME_ENTRY, text(&self.name)),
            (SUPPLY_ENTRY, self.supply_watts.to_le_bytes().into()),
        ];
        let mut bytes = vec![0; Self::HEAD_BYTES];
        for (kind, value) in entries {
            bytes.extend([value.len() as u8 + 2, kind]);
            bytes.extend(value);
        }
        let mut head = Head {
            reserved: 0,
            unique_id: self.unique_id.into(),
            crc: 0.into(),
            version: USB4_VERSION,
            length: ((bytes.len() - CHECKED_FROM) as u16).into(),
        };
        bytes[..Self::HEAD_BYTES].copy_from_slice(head.as_bytes());
        head.crc = CRC32C.checksum(&bytes[CHECKED_FROM..]).into();
        bytes[..Self::HEAD_BYTES].copy_from_slice(head.as_bytes());
        bytes
    }

    /// Unknown entries, and bytes past the end, are skipped.
    pub fn decode(bytes: &[u8]) -> Result<Self, DromError> {
        let bytes = bytes.get(..Self::total_bytes(bytes)?).ok_or(DromError::Truncated)?;
        let (head, mut entries) = Head::ref_from_prefix(bytes).map_err(|_| DromError::Truncated)?;
        if CRC32C.checksum(&bytes[CHECKED_FROM..]) != head.crc.get() {
            return Err(DromError::Crc);
        }
        let text = |value| String::from_utf8_lossy(value).trim_end_matches('\0').to_owned();
        let unique_id = head.unique_id.get();
        let mut drom =
            Self { unique_id, vendor: String::new(), name: String::new(), supply_watts: 0 };
        while let Some(&len) = entries.first() {
            let Some(([_, kind, value @ ..], rest)) = entries.split_at_checked(len.into()) else {
                return Err(DromError::Truncated);
            };
            match (*kind, value) {
                (VENDOR_ENTRY, _) => drom.vendor = text(value),
                (NAME_ENTRY, _) => drom.name = text(value),
                (SUPPLY_ENTRY, &[low, high]) => drom.supply_watts = u16::from_le_bytes([low, high]),
                _ => {}
            }
            entries = rest;
        }
        Ok(drom)
    }
}
