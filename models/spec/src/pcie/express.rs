//! The PCI Express capability, version 2: device, link, slot and root registers.

use std::ops::RangeInclusive;

use bitflags::bitflags;

/// The version is bits 3:0, and the [`PortType`] bits 7:4.
pub const CAPABILITIES: u16 = 0x02;
pub const DEVICE_CAPABILITIES: u16 = 0x04;
pub const DEVICE_CONTROL: u16 = 0x08;
pub const DEVICE_STATUS: u16 = 0x0a;
pub const LINK_CAPABILITIES: u16 = 0x0c;
pub const LINK_CONTROL: u16 = 0x10;
pub const LINK_STATUS: u16 = 0x12;
pub const SLOT_CAPABILITIES: u16 = 0x14;
pub const SLOT_CONTROL: u16 = 0x18;
pub const SLOT_STATUS: u16 = 0x1a;
pub const ROOT_CONTROL: u16 = 0x1c;
pub const ROOT_CAPABILITIES: u16 = 0x1e;
pub const DEVICE_CAPABILITIES_2: u16 = 0x24;
pub const DEVICE_CONTROL_2: u16 = 0x28;
pub const LINK_CAPABILITIES_2: u16 = 0x2c;
/// Bits 3:0 are the generation that the next training aims for.
pub const LINK_CONTROL_2: u16 = 0x30;

/// In [`CAPABILITIES`].
pub const SLOT_IMPLEMENTED: u16 = 1 << 8;
/// In [`ROOT_CAPABILITIES`].
pub const HAS_RETRY_VISIBILITY: u16 = 1 << 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum PortType {
    Endpoint = 0,
    LegacyEndpoint = 1,
    RootPort = 4,
    UpstreamPort = 5,
    DownstreamPort = 6,
}

impl PortType {
    /// Reads the type from [`CAPABILITIES`].
    pub const fn of(capabilities: u16) -> Option<Self> {
        Self::from_repr((capabilities >> 4) as u8 & 0xf)
    }
}

/// The three-bit code of a payload or read-request size from 128 to 4096 bytes.
pub const fn size_code(bytes: u32) -> u16 {
    (bytes / 128).ilog2() as u16
}

/// The size that a three-bit code stands for. The two reserved codes give the largest.
const fn size_bytes(code: u32) -> u32 {
    128 << if code & 7 > 5 { 5 } else { code & 7 }
}

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct DeviceCapabilities: u32 {
        const MAX_PAYLOAD = 0x7;
        const EXTENDED_TAGS = 1 << 5;
        const ROLE_BASED_ERRORS = 1 << 15;
        const FUNCTION_LEVEL_RESET = 1 << 28;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct DeviceControl: u16 {
        const REPORT_CORRECTABLE = 1 << 0;
        const REPORT_NON_FATAL = 1 << 1;
        const REPORT_FATAL = 1 << 2;
        const REPORT_UNSUPPORTED = 1 << 3;
        const RELAXED_ORDERING = 1 << 4;
        const MAX_PAYLOAD = 0x7 << 5;
        /// Without it a requester has 32 tags.
        const EXTENDED_TAGS = 1 << 8;
        const NO_SNOOP = 1 << 11;
        const MAX_READ_REQUEST = 0x7 << 12;
        const FUNCTION_LEVEL_RESET = 1 << 15;
    }

    /// Writing 1 clears an error bit.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct DeviceStatus: u16 {
        const CORRECTABLE = 1 << 0;
        const NON_FATAL = 1 << 1;
        const FATAL = 1 << 2;
        const UNSUPPORTED = 1 << 3;
        const TRANSACTIONS_PENDING = 1 << 5;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct LinkCapabilities: u32 {
        const GENERATION = 0xf;
        const WIDTH = 0x3f << 4;
        const SURPRISE_DOWN_REPORTING = 1 << 19;
        const ACTIVE_REPORTING = 1 << 20;
        const ASPM_OPTIONALITY = 1 << 22;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct LinkControl: u16 {
        const ASPM = 0x3;
        /// Keeps the link below a port down. What is below comes back from a fundamental reset.
        const DISABLE = 1 << 4;
        const RETRAIN = 1 << 5;
        const COMMON_CLOCK = 1 << 6;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct LinkStatus: u16 {
        const GENERATION = 0xf;
        const WIDTH = 0x3f << 4;
        const TRAINING = 1 << 11;
        const SLOT_CLOCK = 1 << 12;
        /// The data link layer is up. Only root and downstream ports report it.
        const ACTIVE = 1 << 13;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SlotCapabilities: u32 {
        const SURPRISE = 1 << 5;
        const HOT_PLUG = 1 << 6;
        const NO_COMMAND_COMPLETED = 1 << 18;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SlotControl: u16 {
        const PRESENCE_CHANGED = 1 << 3;
        const HOT_PLUG_INTERRUPT = 1 << 5;
        const LINK_CHANGED = 1 << 12;
    }

    /// Writing 1 clears a change bit. The port interrupts when the first enabled one is set.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SlotStatus: u16 {
        const PRESENCE_CHANGED = 1 << 3;
        const PRESENT = 1 << 6;
        const LINK_CHANGED = 1 << 8;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RootControl: u16 {
        const PME_INTERRUPT = 1 << 3;
        /// Software sees that a function is not ready, by the vendor id that it reads.
        const RETRY_VISIBILITY = 1 << 4;
    }

    /// The completion time-outs that a requester can be set to.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct DeviceCapabilities2: u32 {
        const TIMEOUT_RANGE_A = 1 << 0;
        const TIMEOUT_RANGE_B = 1 << 1;
        const TIMEOUT_RANGE_C = 1 << 2;
        const TIMEOUT_RANGE_D = 1 << 3;
        const TIMEOUT_DISABLE = 1 << 4;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct DeviceControl2: u16 {
        /// Zero is the default range, 50 µs to 50 ms.
        const TIMEOUT_RANGE = 0xf;
        const TIMEOUT_DISABLE = 1 << 4;
    }
}

impl DeviceCapabilities {
    pub const fn max_payload(self) -> u32 {
        size_bytes(self.bits())
    }
}

impl DeviceControl {
    /// All four kinds of error message.
    pub const REPORT_ALL: Self = Self::from_bits_retain(0xf);

    pub const fn max_payload(self) -> u32 {
        size_bytes(self.bits() as u32 >> 5)
    }

    pub const fn max_read_request(self) -> u32 {
        size_bytes(self.bits() as u32 >> 12)
    }

    pub const fn with_max_payload(self, bytes: u32) -> Self {
        Self::from_bits_retain(self.difference(Self::MAX_PAYLOAD).bits() | size_code(bytes) << 5)
    }

    pub const fn with_max_read_request(self, bytes: u32) -> Self {
        let others = self.difference(Self::MAX_READ_REQUEST);
        Self::from_bits_retain(others.bits() | size_code(bytes) << 12)
    }
}

impl DeviceControl2 {
    /// The time-out that is asked for, in microseconds. `None` for the default, a reserved code, or
    /// a range that the function does not have.
    pub fn timeout_micros(self, has: DeviceCapabilities2) -> Option<RangeInclusive<u64>> {
        use DeviceCapabilities2 as Has;
        let (range, micros) = match (self & Self::TIMEOUT_RANGE).bits() {
            1 => (Has::TIMEOUT_RANGE_A, 50..=100),
            2 => (Has::TIMEOUT_RANGE_A, 1_000..=10_000),
            5 => (Has::TIMEOUT_RANGE_B, 16_000..=55_000),
            6 => (Has::TIMEOUT_RANGE_B, 65_000..=210_000),
            9 => (Has::TIMEOUT_RANGE_C, 260_000..=900_000),
            10 => (Has::TIMEOUT_RANGE_C, 1_000_000..=3_500_000),
            13 => (Has::TIMEOUT_RANGE_D, 4_000_000..=13_000_000),
            14 => (Has::TIMEOUT_RANGE_D, 17_000_000..=64_000_000),
            _ => return None,
        };
        has.contains(range).then_some(micros)
    }
}

impl LinkCapabilities {
    /// 1 is 2.5 GT/s, and 5 is 32 GT/s.
    pub const fn generation(self) -> u8 {
        self.bits() as u8 & 0xf
    }

    pub const fn width(self) -> u8 {
        (self.bits() >> 4) as u8 & 0x3f
    }
}

impl LinkStatus {
    /// 1 is 2.5 GT/s, and 5 is 32 GT/s. A tunnel reports 1 whatever it carries.
    pub const fn generation(self) -> u8 {
        self.bits() as u8 & 0xf
    }

    pub const fn width(self) -> u8 {
        (self.bits() >> 4) as u8 & 0x3f
    }
}
