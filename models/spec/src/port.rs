//! What the host's firmware and interrupt controller tell a driver about one port.

use std::fmt;
use std::ops::{Range, RangeInclusive};

use crate::host::BusAddr;

/// One of the host's ports. Each leads to one GPU, and has its own root port, IOMMU domain and
/// USB4 host router.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId(pub u8);

/// Bus, device and function, packed as in a TLP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bdf(pub u16);

impl Bdf {
    /// Packs the three numbers.
    pub const fn new(bus: u8, device: u8, function: u8) -> Self {
        Self((bus as u16) << 8 | (device as u16 & 0x1f) << 3 | function as u16 & 7)
    }

    /// The bus number.
    pub const fn bus(self) -> u8 {
        (self.0 >> 8) as u8
    }

    /// The device number.
    pub const fn device(self) -> u8 {
        (self.0 >> 3) as u8 & 0x1f
    }

    /// The function number.
    pub const fn function(self) -> u8 {
        self.0 as u8 & 7
    }
}

impl fmt::Display for Bdf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02x}:{:02x}.{}", self.bus(), self.device(), self.function())
    }
}

/// Where a function aims its MSI for the data word to come back as [`HostEvent::Interrupt`].
pub const MSI_ADDRESS: BusAddr = BusAddr(MSI_WINDOW.start);

/// A word written to any of these addresses is an interrupt. On x86 the address names a CPU.
pub const MSI_WINDOW: Range<u64> = 0xfee0_0000..0xfef0_0000;

/// The firmware's description of a port.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortInfo {
    /// The root port's own address.
    pub root_port: Bdf,
    /// The bus numbers that may be given out below it.
    pub buses: RangeInclusive<u8>,
    /// Bus addresses under 4 GiB that may be given to BARs.
    pub low_window: Range<u64>,
    /// Bus addresses for 64-bit prefetchable BARs.
    pub high_window: Range<u64>,
    /// The port's Thunderbolt security level, or `None` for plain PCIe.
    pub thunderbolt: Option<SecurityLevel>,
    /// The USB4 host interface, whose rings carry the routers' control packets. `None` for plain
    /// PCIe, and where the operating system keeps it for itself.
    pub host_interface: Option<Bdf>,
}

impl PortInfo {
    /// Describes a port that offers no host interface.
    pub fn new(
        root_port: Bdf,
        buses: RangeInclusive<u8>,
        low_window: Range<u64>,
        high_window: Range<u64>,
        thunderbolt: Option<SecurityLevel>,
    ) -> Self {
        Self { root_port, buses, low_window, high_window, thunderbolt, host_interface: None }
    }
}

/// What a Thunderbolt host allows before it tunnels PCIe, under Linux's names.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum SecurityLevel {
    /// Every device gets a tunnel.
    None,
    /// The device's owner must approve it.
    #[default]
    User,
    /// As `User`, and the device must answer a challenge with its stored key.
    Secure,
    /// DisplayPort and USB only.
    DpOnly,
    /// USB and DisplayPort to the first dock only.
    UsbOnly,
    /// PCIe tunnelling is switched off.
    NoPcie,
}

/// The owner's approval of a Thunderbolt device, as the operating system stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Approval {
    /// The key that the device was enrolled with, for [`SecurityLevel::Secure`].
    pub key: [u8; 32],
}

/// Something that reaches the CPU unasked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostEvent {
    /// An MSI to [`MSI_ADDRESS`], with its data word.
    Interrupt(u32),
    /// An MSI to any other address of the interrupt controller.
    Message {
        /// From 0xfee00000 to 0xfeefffff.
        address: BusAddr,
        /// Its data word.
        data: u32,
    },
    /// A control packet from a router, with its CRC. While a driver runs the host interface's
    /// receive ring, packets go there instead.
    Control {
        /// The transport header's protocol-defined field.
        pdf: u8,
        /// The packet.
        bytes: Vec<u8>,
    },
    /// The IOMMU stopped an access. A run of them is reported once.
    IommuFault {
        /// The address that the device used.
        address: BusAddr,
        /// Whether it was writing.
        write: bool,
    },
    /// The system has woken, and what hangs on the port may have lost power.
    Resumed,
}

impl HostEvent {
    /// The interrupt that a device's write of one word is, if it is one.
    pub fn of_write(address: BusAddr, data: u32) -> Option<Self> {
        match address {
            MSI_ADDRESS => Some(Self::Interrupt(data)),
            _ => MSI_WINDOW.contains(&address.0).then_some(Self::Message { address, data }),
        }
    }
}

/// The host has no more pages that it can pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the host cannot pin any more memory")]
pub struct PinLimit;
