//! The host interface: a PCI function whose BAR0 runs rings of descriptors in host memory.
//!
//! Software fills descriptors and moves its index past them. The interface works through them up
//! to that index, and marks each as done. Ring 0 carries control packets.

use super::registers::Field;
use crate::host::BusAddr;

pub const BAR_BYTES: u64 = 256 << 10;
/// The longest control packet.
pub const PACKET_BYTES: usize = 256;

/// Where one direction's ring 0 has its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingRegisters {
    pub address_low: u64,
    pub address_high: u64,
    pub indices: u64,
    pub software_index: Field,
    pub hardware_index: Field,
    /// [`DESCRIPTORS`], and for receiving [`BUFFER_BYTES`].
    pub size: u64,
    /// [`ENABLE`] and [`RAW`].
    pub control: u64,
    /// Time slots for transmitting, and masks of PDFs for receiving. A raw ring uses neither.
    pub options: u64,
}

const LOW_HALF: Field = Field::bits(15, 0);
const HIGH_HALF: Field = Field::bits(31, 16);

impl RingRegisters {
    const fn at(ring: u64, control: u64, [software_index, hardware_index]: [Field; 2]) -> Self {
        Self {
            address_low: ring,
            address_high: ring + 4,
            indices: ring + 8,
            software_index,
            hardware_index,
            size: ring + 12,
            control,
            options: control + 4,
        }
    }
}

pub const TRANSMIT: RingRegisters = RingRegisters::at(0, 0x1_9800, [HIGH_HALF, LOW_HALF]);
pub const RECEIVE: RingRegisters = RingRegisters::at(0x8000, 0x2_9800, [LOW_HALF, HIGH_HALF]);

pub const DESCRIPTORS: Field = LOW_HALF;
/// Zero means 4096.
pub const BUFFER_BYTES: Field = Field::bits(27, 16);
/// Each descriptor is one transport packet.
pub const RAW: u32 = 1 << 30;
pub const ENABLE: u32 = 1 << 31;

/// A bit for each transmit ring, then each receive ring, then each receive ring's overflow.
/// A read clears it.
pub const INTERRUPT_STATUS: u64 = 0x3_7800;
pub const INTERRUPT_STATUS_CLEAR: u64 = 0x3_7808;
pub const INTERRUPT_ENABLE: u64 = 0x3_8200;
pub const INTERRUPT_ENABLE_CLEAR: u64 = 0x3_8208;

pub const CAPABILITIES: u64 = 0x3_9640;
pub const RINGS: Field = Field::bits(9, 0);
/// As in a router's space from USB4 version 2 on, and zero before.
pub const VERSION: Field = Field::bits(23, 16);

pub const CONTROL: u64 = 0x3_9864;
/// Sending an interrupt clears its status.
pub const CLEAR_ON_INTERRUPT: u32 = 1 << 2;
/// A read of the status leaves it.
pub const KEEP_ON_READ: u32 = 1 << 17;

/// From USB4 version 2 on.
pub const RESET: u64 = 0x3_9898;
pub const RESET_HOST_ROUTER: u32 = 1 << 0;

/// Zero where no firmware manages the connections.
pub const FIRMWARE_STATUS: u64 = 0x3_9944;

/// Intel's words in the function's configuration space.
pub mod config {
    pub const FIRMWARE: u16 = 0xc8;
    pub const FIRMWARE_READY: u32 = 1 << 31;
    /// Software's limit on latency, and its request for power.
    pub const SETTINGS: [u16; 2] = [0xe0, 0xfc];
}

/// One entry of a ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Descriptor {
    pub buffer: BusAddr,
    /// Of the packet, twelve bits. For receiving, the interface fills in this and the PDF.
    pub len: u16,
    pub pdf: u8,
    pub is_done: bool,
    /// Whether the interface must write the descriptor back when it is done.
    pub wants_status: bool,
    pub wants_interrupt: bool,
}

impl Descriptor {
    pub const BYTES: usize = 16;
    const LEN: Field = Field::bits(11, 0);
    const PDF: Field = Field::bits(15, 12);
    const DONE: Field = Field::bits(21, 21);
    const WANTS_STATUS: Field = Field::bits(22, 22);
    const WANTS_INTERRUPT: Field = Field::bits(23, 23);

    pub fn encode(self) -> [u8; Self::BYTES] {
        let word = Self::LEN.with(self.len.into())
            | Self::PDF.with(self.pdf.into())
            | Self::DONE.with(self.is_done.into())
            | Self::WANTS_STATUS.with(self.wants_status.into())
            | Self::WANTS_INTERRUPT.with(self.wants_interrupt.into());
        (u128::from(word) << 64 | u128::from(self.buffer.0)).to_le_bytes()
    }

    pub fn decode(bytes: [u8; Self::BYTES]) -> Self {
        let all = u128::from_le_bytes(bytes);
        let word = (all >> 64) as u32;
        Self {
            buffer: BusAddr(all as u64),
            len: Self::LEN.get(word) as u16,
            pdf: Self::PDF.get(word) as u8,
            is_done: Self::DONE.get(word) == 1,
            wants_status: Self::WANTS_STATUS.get(word) == 1,
            wants_interrupt: Self::WANTS_INTERRUPT.get(word) == 1,
        }
    }
}
