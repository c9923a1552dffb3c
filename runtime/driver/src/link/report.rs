//! What the link tells the rest of the driver.

use egpusim_spec::host::BusAddr;
use egpusim_spec::port::Bdf;
use serde::{Deserialize, Serialize};

use crate::{Cause, encoding};

/// Why a step on the link failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct LinkError {
    /// The safety manager's name for it.
    pub cause: Cause,
    /// A sentence for the log.
    pub message: String,
}

impl LinkError {
    pub(super) fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }
}

/// What joins the host to the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize)]
pub enum LinkKind {
    /// Thunderbolt 3.
    #[strum(to_string = "Thunderbolt 3")]
    Thunderbolt3,
    /// Thunderbolt 4.
    #[strum(to_string = "Thunderbolt 4")]
    Thunderbolt4,
    /// Thunderbolt 5.
    #[strum(to_string = "Thunderbolt 5")]
    Thunderbolt5,
    /// USB4 without Intel's controller.
    #[strum(to_string = "USB4")]
    Usb4,
    /// A slot or an OCuLink cable.
    #[strum(to_string = "PCIe")]
    Pcie,
}

/// What is plugged into a port, as far as can be told before there is a tunnel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enclosure {
    /// Its maker and model.
    pub name: String,
    /// Its unique id as text. Empty on a plain slot.
    pub serial: String,
    /// The id that approvals are stored under. Zero on a plain slot.
    pub unique_id: u64,
    /// What joins it to the host.
    pub kind: LinkKind,
    /// The link's nominal rate with every lane in use.
    pub megabits_per_second: u32,
    /// What its supply can deliver, if it says.
    pub watts: Option<u32>,
}

/// A window of bus addresses that a function decodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bar {
    /// Where it starts.
    #[serde(with = "encoding::BusAddress")]
    pub address: BusAddr,
    /// Its length in bytes.
    pub size: u64,
}

/// The GPU's PCI function, ready for use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuFunction {
    /// Its address.
    #[serde(with = "encoding::FunctionAddress")]
    pub bdf: Bdf,
    /// Its PCI vendor id.
    pub vendor_id: u16,
    /// Its PCI device id.
    pub device_id: u16,
    /// The registers.
    pub bar0: Bar,
    /// The window on VRAM: the largest that the host has room for.
    pub bar1: Bar,
    /// What the slot can deliver, if it says.
    pub slot_watts: Option<f64>,
    /// The PCIe generation of the slot's link.
    pub pcie_generation: u8,
    /// The lanes of the slot's link.
    pub pcie_lanes: u8,
}

/// TLPs that have crossed the host's own port since the host started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packets {
    /// Towards the GPU.
    pub sent: u64,
    /// From it.
    pub received: u64,
}

/// The link's condition, and what has happened on it since the last look.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Whether every PCIe link on the way to the GPU is up and the GPU's function answers.
    pub link_up: bool,
    /// The lanes in use: the cable's, or the slot's on a plain port. `None` if nothing would say.
    pub lanes: Option<u8>,
    /// TLPs sent on the link that replayed the largest share of them.
    pub tlps_sent: u64,
    /// TLPs replayed on that link.
    pub tlps_replayed: u64,
    /// AER's names for the errors that the hardware mended.
    pub corrected: Vec<&'static str>,
    /// AER's names for those that it did not.
    pub uncorrected: Vec<&'static str>,
    /// Whether one of those is fatal to the link.
    pub fatal: bool,
}

/// What a [`HostEvent`](egpusim_spec::port::HostEvent) means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkEvent {
    /// A Thunderbolt cable went in.
    Plugged,
    /// A Thunderbolt cable came out.
    Unplugged,
    /// The root port or the slot's port has news, such as an error or a change of link or of
    /// presence. It sends no more of that kind until `health` or `is_present` has looked.
    PortInterrupt,
    /// The GPU's MSI.
    GpuInterrupt,
    /// The IOMMU stopped an access.
    IommuFault {
        /// The address that the device used.
        address: BusAddr,
        /// Whether it was writing.
        write: bool,
    },
    /// The system has woken, and the tunnel may be gone.
    Resumed,
}
