//! The eGPU as one device: the card, its enclosure and the link to them.

use egpusim_driver::gpu::Info;
use egpusim_driver::{Cause, Change, Gpu, GpuFunction, LinkKind, State};

const NVIDIA: u16 = 0x10de;
/// What a PCIe slot must supply.
const LEAST_WATTS: i64 = 75;

/// The kinds of connection that the interface knows. Their numbers are those of C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Connection {
    /// Thunderbolt 5 is USB4's second version.
    #[strum(to_string = "USB4")]
    Usb4,
    #[strum(to_string = "Thunderbolt 3")]
    Thunderbolt3,
    #[strum(to_string = "Thunderbolt 4")]
    Thunderbolt4,
    /// A slot, or an OCuLink cable.
    Unknown,
}

/// A device that is usable, or that was refused as incompatible.
#[derive(Clone, Debug)]
pub struct Device {
    /// The card's, or the enclosure's if the card was never reached.
    pub name: String,
    pub vendor_id: u16,
    pub device_id: u16,
    pub serial: String,
    pub connection: Connection,
    /// The slower of the cable and the slot behind it.
    pub megabits_per_second: u32,
    /// The card's default limit, or the enclosure's supply if that is less.
    pub power_budget_watts: u32,
    /// Why it was refused.
    pub incompatibility: Option<String>,
    /// `None` if it was refused.
    pub card: Option<(Info, GpuFunction)>,
}

impl Device {
    /// What is on a port now.
    pub fn on(gpu: &Gpu) -> Option<Self> {
        let enclosure = gpu.enclosure()?;
        let number = format!("{:012}", enclosure.unique_id as u32);
        let mut device = Self {
            name: enclosure.name,
            vendor_id: 0,
            device_id: 0,
            serial: format!("SIM-{}-{}-{}", &number[..4], &number[4..8], &number[8..]),
            connection: match enclosure.kind {
                LinkKind::Usb4 | LinkKind::Thunderbolt5 => Connection::Usb4,
                LinkKind::Thunderbolt3 => Connection::Thunderbolt3,
                LinkKind::Thunderbolt4 => Connection::Thunderbolt4,
                LinkKind::Pcie => Connection::Unknown,
            },
            megabits_per_second: enclosure.megabits_per_second,
            power_budget_watts: enclosure.watts.unwrap_or(0),
            incompatibility: None,
            card: None,
        };
        match gpu.card() {
            Ok(card) => device.add_card(card.info(), gpu.function()?),
            Err(Cause::IncompatibleDevice) => device.incompatibility = refusal(gpu),
            Err(_) => return None,
        }
        Some(device)
    }

    fn add_card(&mut self, info: Info, function: GpuFunction) {
        let wanted = info.default_power_limit_milliwatts / 1000;
        let slot = lane_megatransfers(function.pcie_generation) * u32::from(function.pcie_lanes);
        self.name = display_name(&info);
        (self.vendor_id, self.device_id) = (function.vendor_id, function.device_id);
        self.megabits_per_second = self.megabits_per_second.min(slot);
        self.power_budget_watts = match self.power_budget_watts {
            0 => wanted,
            supply => supply.min(wanted),
        };
        self.card = Some((info, function));
    }
}

fn lane_megatransfers(generation: u8) -> u32 {
    match generation {
        ..=1 => 2500,
        2 => 5000,
        later => 1000 << later,
    }
}

/// What the driver saw when it last refused a device.
fn refusal(gpu: &Gpu) -> Option<String> {
    let is_refusal = |change: &Change| change.state == State::Error;
    gpu.changes_after(0).into_iter().rfind(is_refusal).map(|change| change.text)
}

/// A card's name, which here says that it is simulated.
pub fn display_name(card: &Info) -> String {
    format!("{} (Simulated)", card.name)
}

/// Why the driver would refuse such a device.
pub fn incompatibility(vendor_id: u16, watts: i64) -> Option<String> {
    if vendor_id != NVIDIA {
        Some(format!("vendor {vendor_id:#06x} is not NVIDIA"))
    } else {
        (watts < LEAST_WATTS)
            .then(|| format!("{watts} W is under the {LEAST_WATTS} W that a GPU needs"))
    }
}

/// What a data sheet says of a card, as far as it follows from what the card reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Design {
    pub architecture: &'static str,
    pub cores: u32,
    pub memory: &'static str,
    /// nvidia-smi's memory clock over the memory's own, which data sheets and the interface give.
    pub memory_clock_ratio: u32,
}

impl Design {
    pub fn of(card: &Info) -> Self {
        // Only stacked memory has so wide a bus, and plain GDDR6 stops at 18 Gb/s a pin.
        let (memory, memory_clock_ratio) = match (card.memory_bus_bits, card.memory_mhz) {
            (1024.., _) => ("HBM3", 1),
            (_, ..=9000) => ("GDDR6", 4),
            _ => ("GDDR6X", 8),
        };
        let architecture = if card.capability >= (8, 9) { "Ada Lovelace" } else { "Ampere" };
        Self { architecture, cores: card.multiprocessors * 128, memory, memory_clock_ratio }
    }

    /// The memory's own clock, from nvidia-smi's figure.
    pub fn own_memory_mhz(&self, reported_mhz: u32) -> u32 {
        (reported_mhz + self.memory_clock_ratio / 2) / self.memory_clock_ratio
    }
}
