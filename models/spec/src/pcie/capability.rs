//! The two capability chains, and the small capabilities.

/// Ids in the first chain. A header is an id byte and a next-offset byte.
pub mod id {
    pub const POWER: u8 = 0x01;
    pub const MSI: u8 = 0x05;
    pub const VENDOR: u8 = 0x09;
    pub const SUBSYSTEM: u8 = 0x0d;
    pub const EXPRESS: u8 = 0x10;
}

/// Ids in the extended chain. A header is id 15:0, version 19:16 and next offset 31:20.
pub mod extended {
    /// Where the chain starts.
    pub const FIRST: u16 = 0x100;

    pub const AER: u16 = 0x01;
    pub const VIRTUAL_CHANNEL: u16 = 0x02;
    pub const SERIAL_NUMBER: u16 = 0x03;
    pub const POWER_BUDGET: u16 = 0x04;
    pub const VENDOR: u16 = 0x0b;
    pub const ACCESS_CONTROL: u16 = 0x0d;
    pub const RESIZABLE_BAR: u16 = 0x15;
    pub const LATENCY_TOLERANCE: u16 = 0x18;
    pub const SECONDARY_PCIE: u16 = 0x19;
    pub const DPC: u16 = 0x1d;
    pub const L1_SUBSTATES: u16 = 0x1e;
    pub const PRECISION_TIME: u16 = 0x1f;
    pub const DATA_LINK_FEATURE: u16 = 0x25;
    pub const PHYSICAL_16GT: u16 = 0x26;
    pub const LANE_MARGINING: u16 = 0x27;

    /// In a [`VENDOR`] capability: the vendor's own id 15:0, revision 19:16 and length 31:20.
    pub const VENDOR_HEADER: u16 = 0x04;
}

/// Power management.
pub mod power {
    pub const CAPABILITIES: u16 = 0x02;
    pub const CONTROL: u16 = 0x04;

    /// In [`CONTROL`].
    pub const STATE_MASK: u16 = 0b11;
    pub const D0: u16 = 0;
    /// The function answers only configuration requests.
    pub const D3_HOT: u16 = 3;
    /// In [`CONTROL`]: going back to D0 keeps the function's state.
    pub const NO_SOFT_RESET: u16 = 1 << 3;
    /// In [`CONTROL`].
    pub const PME_ENABLE: u16 = 1 << 8;
    /// In [`CONTROL`]: the function asks to be woken. Writing 1 clears it.
    pub const PME_STATUS: u16 = 1 << 15;
    /// In [`CAPABILITIES`].
    pub const PME_FROM_D3_HOT: u16 = 1 << 14;
}

/// Downstream port containment: after an error the port takes its link down, until software
/// clears [`dpc::Status::TRIGGERED`].
pub mod dpc {
    pub const CAPABILITIES: u16 = 0x04;
    pub const CONTROL: u16 = 0x06;
    pub const STATUS: u16 = 0x08;
    /// The sender of the message that triggered it.
    pub const SOURCE: u16 = 0x0a;

    /// In [`CAPABILITIES`].
    pub const HAS_SOFTWARE_TRIGGER: u16 = 1 << 7;
    /// In [`STATUS`]: a [`Reason`].
    pub const REASON_MASK: u16 = 0x66;

    /// The trigger reason with its extension, in place.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[repr(u16)]
    pub enum Reason {
        /// The port's own unmasked uncorrectable error, of either severity.
        Uncorrectable = 0x00,
        NonFatalMessage = 0x02,
        FatalMessage = 0x04,
        Software = 0x26,
    }

    bitflags::bitflags! {
        /// With either of the first two, the port's own errors and fatal messages trigger it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Control: u16 {
            const ON_FATAL = 1 << 0;
            const ON_NON_FATAL = 1 << 1;
            /// Refuses requests as unsupported, and not as aborted. Both read as all ones.
            const COMPLETION = 1 << 2;
            const INTERRUPT = 1 << 3;
            /// Reads as 0.
            const SOFTWARE_TRIGGER = 1 << 6;
        }

        /// Writing 1 clears a bit.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Status: u16 {
            const TRIGGERED = 1 << 0;
            const INTERRUPT = 1 << 3;
        }
    }
}

/// Message-signalled interrupts, in the 64-bit layout with one vector.
pub mod msi {
    pub const CONTROL: u16 = 0x02;
    pub const ADDRESS_LOW: u16 = 0x04;
    pub const ADDRESS_HIGH: u16 = 0x08;
    /// Sixteen bits.
    pub const DATA: u16 = 0x0c;

    bitflags::bitflags! {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Control: u16 {
            const ENABLE = 1 << 0;
            const WIDE = 1 << 7;
        }
    }
}

/// Resizable BARs. Size code `n` stands for `1 MiB << n`.
pub mod resizable_bar {
    /// An entry's sizes: bit `n + SIZES_SHIFT` is set if code `n` is supported.
    pub const fn sizes(entry: u8) -> u16 {
        0x04 + 8 * entry as u16
    }

    /// An entry's BAR index and size code. The first also holds the number of entries.
    pub const fn control(entry: u8) -> u16 {
        0x08 + 8 * entry as u16
    }

    pub const SIZES_SHIFT: u32 = 4;
    pub const INDEX_MASK: u32 = 0x7;
    pub const COUNT_SHIFT: u32 = 5;
    pub const COUNT_MASK: u32 = 0x7 << COUNT_SHIFT;
    pub const SIZE_SHIFT: u32 = 8;
    pub const SIZE_MASK: u32 = 0x3f << SIZE_SHIFT;

    pub const fn bytes(code: u32) -> u64 {
        1 << (20 + code)
    }
}

/// Invented: a vendor capability of every bridge port that counts the TLPs on its link.
///
/// The counters wrap at 32 bits and never clear, so take differences. [`BOTH_WAYS`] and
/// [`BOTH_WAYS_REPLAYED`] give a link's error rate in two reads.
pub mod link_counters {
    /// The id in [`super::extended::VENDOR_HEADER`].
    pub const VENDOR_CAPABILITY_ID: u16 = 0xe610;
    pub const LENGTH: u16 = 0x20;

    /// TLPs sent, not counting replays.
    pub const SENT: u16 = 0x08;
    /// TLPs accepted.
    pub const RECEIVED: u16 = 0x0c;
    /// TLPs sent again.
    pub const REPLAYED: u16 = 0x10;
    /// TLPs that the other end sent again.
    pub const PARTNER_REPLAYED: u16 = 0x14;
    /// [`SENT`] plus [`RECEIVED`].
    pub const BOTH_WAYS: u16 = 0x18;
    /// [`REPLAYED`] plus [`PARTNER_REPLAYED`].
    pub const BOTH_WAYS_REPLAYED: u16 = 0x1c;
}
