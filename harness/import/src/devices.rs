//! What one boot's log tells of the machine, and so which lines are about the eGPU.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use egpusim_machine::{GpuPreset, LinkPreset};
use egpusim_spec::port::Bdf;

const NVIDIA: u16 = 0x10de;
const INTEL: u16 = 0x8086;
const ASMEDIA: u16 = 0x1b21;
const MOST_ROUTERS: usize = 256;

/// What is known of one PCI function.
#[derive(Clone, Debug, Default)]
pub struct Device {
    pub ids: Option<(u16, u16)>,
    pub is_display: bool,
    /// NVIDIA's driver has spoken of it.
    pub is_nvidia: bool,
    pub is_port: bool,
    /// A driver that is neither a GPU's nor a port's has spoken of it.
    pub has_other_driver: bool,
    /// Its bandwidth is limited by the 2.5 GT/s that tunnels report.
    pub is_tunnelled: bool,
    pub buses: Option<RangeInclusive<u8>>,
    /// The last function whose error it passed on.
    pub reported_for: Option<Bdf>,
}

/// Whose a line is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The GPU on this bus, or a port on the way to it.
    Gpu(u8),
    /// Nothing says, so an excerpt is taken at its word.
    Unplaced,
    /// Probably another device, unless the GPU failed at the same time.
    Doubtful,
    Other,
}

#[derive(Debug, Default)]
pub struct Devices {
    functions: BTreeMap<Bdf, Device>,
    /// Whether each router that gave its name sounds like a GPU's enclosure.
    routers: BTreeMap<(u8, u64), bool>,
    /// The log has the boot's own scan of the bus, so what it does not list is not there.
    pub is_complete: bool,
    /// Presets that the log names outright, as a simulated run's does.
    pub named: Option<(LinkPreset, GpuPreset)>,
}

impl Devices {
    pub fn function(&mut self, bdf: Bdf) -> &mut Device {
        self.functions.entry(bdf).or_default()
    }

    pub fn is_port(&self, bdf: Bdf) -> bool {
        self.functions.get(&bdf).is_some_and(|device| device.is_port)
    }

    pub fn name_router(&mut self, router: (u8, u64), name: &str) {
        const ENCLOSURES: [&str; 9] =
            ["gpu", "gfx", "rtx", "core", "box", "node", "graphics", "ut3g", "ut4g"];
        const OTHERS: [&str; 6] = ["dock", "hub", "ssd", "nvme", "display", "monitor"];
        let name = name.to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if (has(&ENCLOSURES) || has(&OTHERS)) && self.routers.len() < MOST_ROUTERS {
            self.routers.insert(router, has(&ENCLOSURES));
        }
    }

    pub fn owner_of_router(&self, router: (u8, u64)) -> Owner {
        match self.routers.get(&router) {
            Some(true) => Owner::Unplaced,
            None if !self.is_complete => Owner::Unplaced,
            _ => Owner::Doubtful,
        }
    }

    /// The buses of the eGPUs. Where the log shows one to be external, built-in GPUs are left out.
    pub fn gpu_buses(&self) -> BTreeSet<u8> {
        let is_gpu = |device: &Device| device.is_display || device.is_nvidia;
        let gpus = || self.functions.iter().filter(|(bdf, device)| bdf.bus() > 0 && is_gpu(device));
        let external =
            gpus().filter(|(bdf, device)| device.is_tunnelled || self.is_enclosed(**bdf));
        let buses: BTreeSet<_> = external.map(|(bdf, _)| bdf.bus()).collect();
        if !buses.is_empty() {
            return buses;
        }
        let is_nvidia =
            |device: &Device| device.is_nvidia || matches!(device.ids, Some((NVIDIA, _)));
        gpus().filter(|(_, device)| is_nvidia(device)).map(|(bdf, _)| bdf.bus()).collect()
    }

    fn is_enclosed(&self, gpu: Bdf) -> bool {
        self.ports_above(gpu.bus()).any(|port| port.ids.and_then(link_of_bridge).is_some())
    }

    fn ports_above(&self, bus: u8) -> impl Iterator<Item = &Device> {
        self.functions.values().filter(move |port| port.leads_to(bus))
    }

    pub fn owner_of_function(&self, bdf: Bdf, gpu_buses: &BTreeSet<u8>) -> Owner {
        let unknown = Device::default();
        let device = self.functions.get(&bdf).unwrap_or(&unknown);
        if let Some(&bus) = gpu_buses.iter().find(|&&bus| bus == bdf.bus() || device.leads_to(bus))
        {
            return Owner::Gpu(bus);
        }
        if self.is_complete || device.has_other_driver {
            return Owner::Other;
        }
        if !device.is_port {
            let is_other_make = device.ids.is_some_and(|(vendor, _)| vendor != NVIDIA);
            let is_other = bdf.bus() == 0 || !gpu_buses.is_empty() || is_other_make;
            return if is_other { Owner::Other } else { Owner::Unplaced };
        }
        // Buses are numbered downwards, so a port above a GPU is on a lower one.
        let may_lead_to_gpu =
            gpu_buses.last().is_none_or(|&bus| bdf.bus() < bus && device.buses.is_none());
        let source = device.reported_for.and_then(|source| self.functions.get(&source));
        if !may_lead_to_gpu || source.is_some_and(|source| source.has_other_driver) {
            return Owner::Other;
        }
        match device.ids {
            Some(ids) if link_of_bridge(ids).is_none() => Owner::Doubtful,
            _ => Owner::Unplaced,
        }
    }

    /// Whether errors that this function receives crossed the enclosure's slot, not the cable.
    pub fn is_on_slot(&self, bdf: Bdf, gpu_buses: &BTreeSet<u8>) -> bool {
        let leads_only_there = |buses: &RangeInclusive<u8>| gpu_buses.contains(buses.start());
        let buses = self.functions.get(&bdf).and_then(|port| port.buses.as_ref());
        gpu_buses.contains(&bdf.bus()) || buses.is_some_and(leads_only_there)
    }

    /// The presets nearest to the hardware in the log.
    pub fn presets(&self, gpu_buses: &BTreeSet<u8>) -> (LinkPreset, GpuPreset) {
        let on_the_way = |(bdf, device): &(&Bdf, &Device)| {
            self.owner_of_function(**bdf, gpu_buses) != Owner::Other && device.ids.is_some()
        };
        let ids = || self.functions.iter().filter(on_the_way).filter_map(|(_, device)| device.ids);
        // The link is as old as its oldest part.
        let link = ids().filter_map(link_of_bridge).min_by_key(|&link| link as u8);
        let gpu = ids().find_map(|ids| match ids {
            (NVIDIA, 0x2487 | 0x2503 | 0x2504) => Some(GpuPreset::Rtx3060),
            (NVIDIA, 0x2204) => Some(GpuPreset::Rtx3090),
            _ => None,
        });
        self.named.unwrap_or((link.unwrap_or_default(), gpu.unwrap_or_default()))
    }
}

impl Device {
    fn leads_to(&self, bus: u8) -> bool {
        self.buses.as_ref().is_some_and(|buses| buses.contains(&bus))
            || self.reported_for.is_some_and(|source| source.bus() == bus)
    }
}

/// The link that a Thunderbolt or USB4 bridge belongs to, by its ids in pci.ids.
fn link_of_bridge(ids: (u16, u16)) -> Option<LinkPreset> {
    match ids {
        // Alpine Ridge and Titan Ridge.
        (INTEL, 0x1576 | 0x1578 | 0x15c0 | 0x15d3 | 0x15da | 0x15e7 | 0x15ea | 0x15ef) => {
            Some(LinkPreset::Tb3)
        }
        // Maple Ridge, Goshen Ridge, and the root ports of Tiger, Alder and Meteor Lake.
        (INTEL, 0x1136 | 0x0b26 | 0x9a23..=0x9a2f | 0x463f | 0x466e | 0x7ec4..=0x7ec7) => {
            Some(LinkPreset::Tb4)
        }
        (ASMEDIA, 0x2461 | 0x2463) => Some(LinkPreset::Usb4),
        // Barlow Ridge.
        (INTEL, 0x5780 | 0x5786) => Some(LinkPreset::Tb5),
        _ => None,
    }
}
