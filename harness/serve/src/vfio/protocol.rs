//! The messages of vfio-user 0.1, by its specification. Integers are in the host's byte order.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most data in one message, which is the protocol's default.
pub const MOST_DATA_BYTES: usize = 1 << 20;

/// BARs are the regions from 0 to 5.
pub const CONFIG_REGION: u32 = 7;
pub const REGIONS: u32 = 9;
pub const MSI_X_INTERRUPTS: u32 = 2;
pub const ERROR_INTERRUPTS: u32 = 3;
pub const KINDS_OF_INTERRUPT: u32 = 5;

pub const DEVICE_CAN_RESET: u32 = 1;
pub const DEVICE_IS_PCI: u32 = 2;
pub const REGION_IS_READ_WRITE: u32 = 3;
pub const INTERRUPT_TAKES_EVENTFD: u32 = 1;
pub const MAP_IS_WRITABLE: u32 = 2;
pub const UNMAP_ALL: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u16)]
pub enum Command {
    Version = 1,
    DmaMap = 2,
    DmaUnmap = 3,
    DeviceGetInfo = 4,
    DeviceGetRegionInfo = 5,
    DeviceGetIrqInfo = 7,
    DeviceSetIrqs = 8,
    RegionRead = 9,
    RegionWrite = 10,
    DmaWrite = 12,
    DeviceReset = 13,
}

bitflags! {
    #[derive(Clone, Copy)]
    pub struct Flags: u32 {
        const REPLY = 1;
        const NO_REPLY = 1 << 4;
        const ERROR = 1 << 5;
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub id: u16,
    pub command: u16,
    /// Of the whole message.
    pub size: u32,
    pub flags: u32,
    pub errno: u32,
}

/// JSON with the sender's limits follows.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Version {
    pub major: u16,
    pub minor: u16,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct DmaMap {
    _argsz: u32,
    pub flags: u32,
    /// In the file that comes with the message.
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DmaUnmap {
    pub argsz: u32,
    pub flags: u32,
    pub address: u64,
    pub size: u64,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DeviceInfo {
    pub argsz: u32,
    pub flags: u32,
    pub regions: u32,
    pub kinds_of_interrupt: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RegionInfo {
    pub argsz: u32,
    pub flags: u32,
    pub index: u32,
    pub capability_offset: u32,
    pub size: u64,
    pub offset: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IrqInfo {
    pub argsz: u32,
    pub flags: u32,
    pub index: u32,
    pub count: u32,
}

/// The data follows, in a write and in the reply to a read.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RegionAccess {
    pub offset: u64,
    pub region: u32,
    pub count: u32,
}

/// The data follows. QEMU before 11.1 takes `count` for 32 bits.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DmaAccess {
    pub address: u64,
    pub count: u64,
}

impl Header {
    pub fn flags(&self) -> Flags {
        Flags::from_bits_retain(self.flags)
    }
}
