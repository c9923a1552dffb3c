//! USB4: transport packets, control packets, configuration spaces, the DROM and the host interface.
//!
//! Layouts follow Linux's Thunderbolt driver and Intel's tbtools. What neither shows is marked as ours.

mod control;
mod drom;
pub mod host_interface;
pub mod registers;
mod transport;

pub use control::{Access, Body, ControlError, ControlPacket, Notification, Route, Space};
pub use drom::{Drom, DromError, DromLayout};
pub use transport::{FrameKind, Header, PreHeader, Received, hec};

/// Guards control packets and the DROM.
static CRC32C: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);

/// The signalling of a lane.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[strum(ascii_case_insensitive)]
pub enum Generation {
    Gen2,
    Gen3,
    Gen4,
}

impl Generation {
    /// As a lane adapter's speed fields hold it.
    pub const fn code(self) -> u32 {
        match self {
            Self::Gen2 => 8,
            Self::Gen3 => 4,
            Self::Gen4 => 2,
        }
    }

    pub fn from_code(code: u32) -> Option<Self> {
        [Self::Gen2, Self::Gen3, Self::Gen4].into_iter().find(|known| known.code() == code)
    }

    /// The nominal rate of one lane.
    pub const fn lane_megabits_per_second(self) -> u32 {
        match self {
            Self::Gen2 => 10_000,
            Self::Gen3 => 20_000,
            Self::Gen4 => 40_000,
        }
    }
}

/// What a device enrolled with `key` answers to a challenge: HMAC-SHA256, as in Thunderbolt 3.
pub fn challenge_response(key: &[u8; 32], challenge: &[u32; 8]) -> [u32; 8] {
    let mac = hmac_sha256::HMAC::mac(challenge.map(u32::to_le_bytes).as_flattened(), key);
    std::array::from_fn(|index| u32::from_le_bytes(mac.as_chunks().0[index]))
}
