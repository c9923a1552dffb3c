//! The physical parameters of one hierarchy.

use egpusim_sim::Span;
use egpusim_spec::host::BusAddr;
use egpusim_spec::port::Bdf;

/// A link's signalling and width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Speed {
    /// From 1 (2.5 GT/s) to 5 (32 GT/s).
    pub generation: u8,
    pub lanes: u8,
}

impl Speed {
    /// What both ends of a tunnel report, whatever it carries.
    pub(crate) const TUNNEL: Self = Self { generation: 1, lanes: 4 };

    /// What two ends agree on.
    pub(crate) fn common(self, other: Self) -> Self {
        Self {
            generation: self.generation.min(other.generation),
            lanes: self.lanes.min(other.lanes),
        }
    }

    /// As the link capabilities and status registers hold it.
    pub(crate) fn register_bits(self) -> u32 {
        u32::from(self.generation) | u32::from(self.lanes) << 4
    }

    pub(crate) fn gigatransfers(self) -> f64 {
        match self.generation {
            ..=1 => 2.5,
            2 => 5.0,
            generation => f64::from(1 << generation),
        }
    }

    /// What is left after the coding and the clock compensation's ordered sets.
    pub fn bytes_per_second(self) -> f64 {
        let share = match self.generation {
            ..=2 => 8.0 / 10.0 * (1534.0 / 1538.0),
            _ => 128.0 / 130.0 * (370.0 / 371.0),
        };
        self.gigatransfers() * 1e9 * share * f64::from(self.lanes) / 8.0
    }
}

/// The family of an enclosure's switch, which decides its ids and capability chains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwitchChip {
    AlpineRidge,
    BarlowRidge,
}

/// What an endpoint's configuration space says of the device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub vendor_id: u16,
    pub device_id: u16,
    pub subsystem_id: u16,
    pub revision: u8,
    pub class: u32,
    pub speed: Speed,
    pub bar0_bytes: u64,
    /// The size after a reset.
    pub bar1_bytes: u64,
    /// The most that BAR1 can be resized to.
    pub largest_bar1_bytes: u64,
    pub bar3_bytes: u64,
}

/// The PCI function of a USB4 host interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostInterfaceSettings {
    pub bdf: Bdf,
    pub ids: (u16, u16),
    /// Where the firmware has put BAR0.
    pub registers: BusAddr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub root_port: Bdf,
    pub host_interface: Option<HostInterfaceSettings>,
    /// Whether the host has other ports, whose functions belong to the same devices as these.
    pub is_multi_function: bool,
    pub switch: SwitchChip,
    pub device: Identity,
    /// The most that the device's slot offers.
    pub slot: Speed,
    /// The largest payload that the bridges support.
    pub max_payload: u32,
    /// The most that the host returns in one completion.
    pub completion_size: u32,
    /// How many reads the device can have outstanding, up to 256.
    pub tags: u16,
    /// How many TLPs of each class a receiver has room for, up to 127. The root port and the
    /// endpoint take completions without limit, as they must.
    pub credits: [u8; 3],
    /// The bytes that a transmitter can keep until they are acknowledged.
    pub replay_buffer: usize,
    /// One way over the slot's link, with the logic at both of its ends.
    pub link_latency: Span,
    /// How long a receiver gathers TLPs for one Ack and one credit update.
    pub ack_latency: Span,
    /// From a read reaching the root port to its data being there.
    pub memory_latency: Span,
    /// From the CPU to the root port and back.
    pub host_latency: Span,
    /// From an MSI reaching the root port to its handler running.
    pub interrupt_latency: Span,
    /// Until software chooses a range.
    pub completion_timeout: Span,
    /// From both ends being there to the first packet.
    pub training_time: Span,
    /// How long a live link is silent while it trains again.
    pub retraining_time: Span,
    /// How long the device asks for configuration requests to be retried after a reset.
    pub ready_time: Span,
    /// Whether quiet stretches of DMA may move in bursts.
    pub bursts: bool,
}
