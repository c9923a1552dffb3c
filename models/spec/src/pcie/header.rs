//! The first 64 bytes of every function's configuration space.

use bitflags::bitflags;

/// The size of a function's configuration space.
pub const SPACE_BYTES: usize = 4096;

/// The device id is the upper half of the word.
pub const VENDOR_ID: u16 = 0x00;
pub const DEVICE_ID: u16 = 0x02;
pub const COMMAND: u16 = 0x04;
pub const STATUS: u16 = 0x06;
/// The class code is the upper three bytes of the word.
pub const REVISION: u16 = 0x08;
pub const CACHE_LINE_SIZE: u16 = 0x0c;
pub const HEADER_TYPE: u16 = 0x0e;
pub const SUBSYSTEM: u16 = 0x2c;
pub const CAPABILITY_POINTER: u16 = 0x34;
pub const INTERRUPT_LINE: u16 = 0x3c;
pub const INTERRUPT_PIN: u16 = 0x3d;

/// In [`HEADER_TYPE`].
pub const TYPE_BRIDGE: u8 = 0x01;
/// In [`HEADER_TYPE`].
pub const MULTI_FUNCTION: u8 = 0x80;

pub const CLASS_BRIDGE: u32 = 0x06_04_00;
pub const CLASS_VGA: u32 = 0x03_00_00;
pub const CLASS_3D: u32 = 0x03_02_00;
pub const CLASS_AUDIO: u32 = 0x04_03_00;
pub const CLASS_USB4: u32 = 0x0c_03_40;

/// What a read of [`VENDOR_ID`] gives while the function is still starting after a reset.
pub const VENDOR_NOT_READY: u16 = 0x0001;

/// How many base address registers an endpoint has.
pub const BARS: u8 = 6;

/// The offset of a base address register. A 64-bit one also takes the next index.
pub const fn bar(index: u8) -> u16 {
    0x10 + 4 * index as u16
}

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Command: u16 {
        const IO_SPACE = 1 << 0;
        const MEMORY_SPACE = 1 << 1;
        /// On a bridge, lets requests through towards the host.
        const BUS_MASTER = 1 << 2;
        const PARITY_RESPONSE = 1 << 6;
        const SERR = 1 << 8;
        const INTX_DISABLE = 1 << 10;
    }

    /// Writing 1 clears an error bit.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Status: u16 {
        const CAPABILITY_LIST = 1 << 4;
        const RECEIVED_MASTER_ABORT = 1 << 13;
        const SIGNALLED_SYSTEM_ERROR = 1 << 14;
        const DETECTED_PARITY_ERROR = 1 << 15;
    }

    /// The low four bits of a base address register.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct BarFlags: u32 {
        const IO = 1 << 0;
        const WIDE = 1 << 2;
        const PREFETCHABLE = 1 << 3;
    }
}
