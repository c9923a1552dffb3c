//! The device ROM: a header with the unique id and a CRC-32C, then entries of length, type and value.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::CRC32C;

/// What a device router's ROM says of the product.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drom {
    pub unique_id: u64,
    /// The maker's and the product's numbers, which need not be the router's. Zero if not given.
    pub ids: (u16, u16),
    pub vendor: String,
    pub name: String,
    /// What the enclosure can give a card. Zero means that it does not say.
    pub supply_watts: u16,
}

/// The two forms of a DROM. The value is its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum DromLayout {
    /// The unique id has a CRC-8, and the ids follow the header.
    Thunderbolt3 = 1,
    /// The ids are in an entry.
    Usb4 = 3,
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
    /// Of the unique id. Reserved in USB4.
    id_crc: u8,
    unique_id: U64,
    /// Of everything after it.
    crc: U32,
    version: u8,
    /// Of everything after the CRC, in the low twelve bits.
    length: U16,
}

const CHECKED_FROM: usize = 13;
/// Thunderbolt 3's two ids and two revisions.
const HEAD_IDS_BYTES: usize = 6;
const VENDOR_ENTRY: u8 = 1;
const NAME_ENTRY: u8 = 2;
/// The USB version and the two ids, then revisions and a test id that ours leave zero.
const PRODUCT_ENTRY: u8 = 9;
const USB4_BCD: u16 = 0x0400;
/// Ours, in the range left to vendors.
const SUPPLY_ENTRY: u8 = 0x30;
const MAX_TEXT_BYTES: usize = 252;

/// Polynomial 0x07 from 0xff.
const ID_CRC: crc::Algorithm<u8> = crc::Algorithm { init: 0xff, check: 0xfb, ..crc::CRC_8_SMBUS };

impl Drom {
    /// How much must be read to learn the whole length.
    pub const HEAD_BYTES: usize = size_of::<Head>();

    /// The length of the DROM that starts with `bytes`.
    pub fn total_bytes(bytes: &[u8]) -> Result<usize, DromError> {
        let (head, _) = Head::ref_from_prefix(bytes).map_err(|_| DromError::Truncated)?;
        Ok(Self::HEAD_BYTES.max(CHECKED_FROM + usize::from(head.length.get() & 0xfff)))
    }

    /// Names too long for an entry are cut.
    pub fn encode(&self, layout: DromLayout) -> Vec<u8> {
        let text = |text: &str| {
            [&text.as_bytes()[..text.floor_char_boundary(MAX_TEXT_BYTES)], &[0]].concat()
        };
        let mut entries = vec![
            (VENDOR_ENTRY, text(&self.vendor)),
            (NAME_ENTRY, text(&self.name)),
            (SUPPLY_ENTRY, self.supply_watts.to_le_bytes().into()),
        ];
        let ids = [self.ids.0, self.ids.1].map(u16::to_le_bytes).concat();
        let mut bytes = vec![0; Self::HEAD_BYTES];
        let mut id_crc = 0;
        match layout {
            DromLayout::Thunderbolt3 => {
                id_crc = crc::Crc::<u8>::new(&ID_CRC).checksum(&self.unique_id.to_le_bytes());
                bytes.extend(ids);
                bytes.resize(Self::HEAD_BYTES + HEAD_IDS_BYTES, 0);
            }
            DromLayout::Usb4 => {
                entries
                    .push((PRODUCT_ENTRY, [&USB4_BCD.to_le_bytes(), &ids[..], &[0; 7]].concat()));
            }
        }
        for (kind, value) in entries {
            bytes.extend([value.len() as u8 + 2, kind]);
            bytes.extend(value);
        }
        let mut head = Head {
            id_crc,
            unique_id: self.unique_id.into(),
            crc: 0.into(),
            version: layout as u8,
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
        let ids = |[a, b, c, d]: [u8; 4]| (u16::from_le_bytes([a, b]), u16::from_le_bytes([c, d]));
        let (vendor, name) = Default::default();
        let mut drom = Self { unique_id, ids: (0, 0), vendor, name, supply_watts: 0 };
        if head.version == DromLayout::Thunderbolt3 as u8 {
            let (&[numbers @ .., _, _], rest) =
                entries.split_first_chunk::<HEAD_IDS_BYTES>().ok_or(DromError::Truncated)?;
            (drom.ids, entries) = (ids(numbers), rest);
        }
        while let Some(&len) = entries.first() {
            let Some(([_, kind, value @ ..], rest)) = entries.split_at_checked(len.into()) else {
                return Err(DromError::Truncated);
            };
            match (*kind, value) {
                (VENDOR_ENTRY, _) => drom.vendor = text(value),
                (NAME_ENTRY, _) => drom.name = text(value),
                (PRODUCT_ENTRY, &[_, _, a, b, c, d, ..]) => drom.ids = ids([a, b, c, d]),
                (SUPPLY_ENTRY, &[low, high]) => drom.supply_watts = u16::from_le_bytes([low, high]),
                _ => {}
            }
            entries = rest;
        }
        Ok(drom)
    }
}
