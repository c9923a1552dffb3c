//! Lays out a configuration space: the header, then capabilities in the order of their chains.

use egpusim_sim::{Time, Trace};
use egpusim_spec::pcie::aer::{self, Correctable, RootCommand, RootStatus, Uncorrectable};
use egpusim_spec::pcie::capability::{extended, id};
use egpusim_spec::pcie::express::{self, DeviceCapabilities, DeviceControl, LinkCapabilities};
use egpusim_spec::pcie::express::{DeviceCapabilities2, DeviceControl2, RootControl};
use egpusim_spec::pcie::express::{LinkControl, LinkStatus, PortType, SlotCapabilities};
use egpusim_spec::pcie::express::{SlotControl, SlotStatus};
use egpusim_spec::pcie::header::{self, BarFlags, Command, SPACE_BYTES, Status};
use egpusim_spec::pcie::{bridge, dpc, link_counters, msi, power, resizable_bar};
use egpusim_spec::port::Bdf;

use super::bars::size_code;
use super::{Offsets, Role, Space, Word};
use crate::{Identity, Speed};

/// Measured on an RTX 3090.
const SMALLEST_BAR1_BYTES: u64 = 64 << 20;

/// What an Express capability says.
pub(super) struct Port {
    pub speed: Speed,
    pub max_payload: u32,
    /// For a port with a slot below it.
    pub slot: Option<SlotCapabilities>,
}

pub(super) struct Layout {
    space: Space,
    /// Where the pointer to the next capability goes.
    last_link: u16,
    last_extended: Option<u16>,
}

impl Layout {
    pub fn new(role: Role, ids: (u16, u16), class: u32, revision: u8, trace: &Trace) -> Self {
        let space = Space {
            role,
            bdf: Bdf::default(),
            words: vec![Word::default(); SPACE_BYTES / 4],
            at: Offsets::default(),
            errors_routine_until: Time::ZERO,
            is_msi_misled: false,
            trace: trace.clone(),
        };
        let mut layout = Self { space, last_link: header::CAPABILITY_POINTER, last_extended: None };
        layout.fixed(header::VENDOR_ID, ids.0).fixed(header::DEVICE_ID, ids.1);
        layout.fixed(header::REVISION, class << 8 | u32::from(revision));
        layout.writable(header::COMMAND, Command::all().bits());
        layout.fixed(header::STATUS, Status::CAPABILITY_LIST.bits());
        layout.writable(header::CACHE_LINE_SIZE, 0xff_u8).writable(header::INTERRUPT_LINE, 0xff_u8);
        layout
    }

    pub fn finish(self) -> Space {
        self.space
    }

    fn word(&mut self, offset: u16, bits: impl Into<u32>) -> (&mut Word, u32) {
        (&mut self.space.words[usize::from(offset / 4)], bits.into() << (offset % 4 * 8))
    }

    /// Bits that are set after a reset.
    pub fn fixed(&mut self, offset: u16, bits: impl Into<u32>) -> &mut Self {
        let (word, bits) = self.word(offset, bits);
        word.initial |= bits;
        word.value |= bits;
        self
    }

    pub fn writable(&mut self, offset: u16, bits: impl Into<u32>) -> &mut Self {
        let (word, bits) = self.word(offset, bits);
        word.writable |= bits;
        self
    }

    fn clearable(&mut self, offset: u16, bits: impl Into<u32>) -> &mut Self {
        let (word, bits) = self.word(offset, bits);
        word.clearable |= bits;
        self
    }

    pub fn bridge(&mut self) -> &mut Self {
        self.fixed(header::HEADER_TYPE, header::TYPE_BRIDGE)
            .writable(bridge::PRIMARY_BUS, 0xff_ffff_u32);
        self.fixed(bridge::IO_WINDOW, 0x00f0_u16).writable(bridge::IO_WINDOW, 0xf0f0_u16);
        for window in [bridge::MEMORY_WINDOW, bridge::PREFETCH_WINDOW] {
            self.fixed(window, bridge::WINDOW_CLOSED).writable(window, 0xfff0_fff0_u32);
        }
        // The low bit of each half says that the window takes 64-bit addresses.
        self.fixed(bridge::PREFETCH_WINDOW, 0x0001_0001_u32);
        self.writable(bridge::PREFETCH_BASE_UPPER, u32::MAX)
            .writable(bridge::PREFETCH_LIMIT_UPPER, u32::MAX);
        self.writable(bridge::CONTROL, bridge::Control::all().bits())
    }

    /// Says whether the device has other functions.
    pub fn siblings(&mut self, has_any: bool) -> &mut Self {
        self.fixed(header::HEADER_TYPE, if has_any { header::MULTI_FUNCTION } else { 0 })
    }

    pub fn bar(&mut self, index: u8, flags: BarFlags, bytes: u64) -> &mut Self {
        self.fixed(header::bar(index), flags.bits());
        self.space.size_bar(index, bytes);
        self
    }

    pub fn capability(&mut self, at: u16, id: u8) -> &mut Self {
        let link = std::mem::replace(&mut self.last_link, at + 1);
        self.fixed(link, at).fixed(at, id)
    }

    pub fn extended(&mut self, at: u16, id: u16, version: u16) -> &mut Self {
        if let Some(last) = self.last_extended.replace(at) {
            self.fixed(last, u32::from(at) << 20);
        }
        self.fixed(at, id).fixed(at + 2, version)
    }

    pub fn power(&mut self, at: u16) -> &mut Self {
        self.space.at.power = at;
        self.capability(at, id::POWER).fixed(at + power::CAPABILITIES, 3_u16);
        self.fixed(at + power::CONTROL, power::NO_SOFT_RESET)
            .writable(at + power::CONTROL, power::STATE_MASK)
    }

    /// Lets a function with power management ask to be woken from D3hot.
    pub fn wakes(&mut self) -> &mut Self {
        let at = self.space.at.power;
        self.fixed(at + power::CAPABILITIES, power::PME_FROM_D3_HOT);
        self.writable(at + power::CONTROL, power::PME_ENABLE);
        self.clearable(at + power::CONTROL, power::PME_STATUS)
    }

    pub fn msi(&mut self, at: u16) -> &mut Self {
        self.space.at.msi = at;
        self.capability(at, id::MSI).fixed(at + msi::CONTROL, msi::Control::WIDE.bits());
        self.writable(at + msi::CONTROL, msi::Control::ENABLE.bits())
            .writable(at + msi::DATA, u16::MAX);
        self.writable(at + msi::ADDRESS_LOW, !3_u32).writable(at + msi::ADDRESS_HIGH, u32::MAX)
    }

    pub fn express(&mut self, at: u16, port: &Port) -> &mut Self {
        self.space.at.express = at;
        let port_type = match self.space.role {
            Role::Root => PortType::RootPort,
            Role::Upstream => PortType::UpstreamPort,
            Role::Downstream => PortType::DownstreamPort,
            Role::Device | Role::HostInterface => PortType::LegacyEndpoint,
        };
        self.capability(at, id::EXPRESS)
            .fixed(at + express::CAPABILITIES, 2 | (port_type as u16) << 4);
        self.express_device(at, port.max_payload);

        let speed = port.speed.register_bits();
        self.fixed(
            at + express::LINK_CAPABILITIES,
            speed | LinkCapabilities::ASPM_OPTIONALITY.bits(),
        );
        self.writable(
            at + express::LINK_CONTROL,
            (LinkControl::ASPM | LinkControl::COMMON_CLOCK).bits(),
        );
        self.fixed(at + express::LINK_STATUS, speed | u32::from(LinkStatus::SLOT_CLOCK.bits()));
        self.fixed(at + express::LINK_CAPABILITIES_2, (2_u32 << port.speed.generation) - 2);
        self.fixed(at + express::LINK_CONTROL_2, port.speed.generation);
        self.writable(at + express::LINK_CONTROL_2, 0xf_u8);
        if let Some(slot) = port.slot {
            self.express_slot(at, slot);
        }
        self
    }

    fn express_device(&mut self, at: u16, max_payload: u32) {
        let mut capabilities =
            DeviceCapabilities::ROLE_BASED_ERRORS | DeviceCapabilities::EXTENDED_TAGS;
        let mut initial = DeviceControl::RELAXED_ORDERING.with_max_read_request(512);
        let mut writable = DeviceControl::all() - DeviceControl::FUNCTION_LEVEL_RESET;
        if self.space.role == Role::Device {
            capabilities |= DeviceCapabilities::FUNCTION_LEVEL_RESET;
            initial |= DeviceControl::EXTENDED_TAGS | DeviceControl::NO_SNOOP;
            // Relaxed ordering stays on: it is how a fault knows a copy's data from commands.
            writable = DeviceControl::all() - DeviceControl::RELAXED_ORDERING;
        }
        self.fixed(at + express::DEVICE_CAPABILITIES, capabilities.bits());
        self.fixed(at + express::DEVICE_CAPABILITIES, express::size_code(max_payload));
        self.fixed(at + express::DEVICE_CONTROL, initial.bits());
        self.writable(at + express::DEVICE_CONTROL, writable.bits());
        self.clearable(at + express::DEVICE_STATUS, 0xf_u8);
    }

    /// For a function that makes requests of its own.
    pub fn timeouts(&mut self, ranges: DeviceCapabilities2) -> &mut Self {
        let (at, has) = (self.space.at.express, ranges | DeviceCapabilities2::TIMEOUT_DISABLE);
        self.fixed(at + express::DEVICE_CAPABILITIES_2, has.bits());
        self.writable(at + express::DEVICE_CONTROL_2, DeviceControl2::all().bits())
    }

    /// The firmware has switched the visibility of retries on.
    pub fn root(&mut self) -> &mut Self {
        let at = self.space.at.express;
        self.fixed(at + express::ROOT_CAPABILITIES, express::HAS_RETRY_VISIBILITY);
        self.fixed(at + express::ROOT_CONTROL, RootControl::RETRY_VISIBILITY.bits());
        self.writable(at + express::ROOT_CONTROL, RootControl::all().bits())
    }

    fn express_slot(&mut self, at: u16, slot: SlotCapabilities) {
        let reporting =
            LinkCapabilities::ACTIVE_REPORTING | LinkCapabilities::SURPRISE_DOWN_REPORTING;
        self.fixed(at + express::CAPABILITIES, express::SLOT_IMPLEMENTED);
        self.fixed(at + express::LINK_CAPABILITIES, reporting.bits());
        self.writable(
            at + express::LINK_CONTROL,
            (LinkControl::DISABLE | LinkControl::RETRAIN).bits(),
        );
        self.fixed(
            at + express::SLOT_CAPABILITIES,
            (slot | SlotCapabilities::NO_COMMAND_COMPLETED).bits(),
        );
        self.writable(at + express::SLOT_CONTROL, SlotControl::all().bits());
        self.clearable(at + express::SLOT_STATUS, (SlotStatus::all() - SlotStatus::PRESENT).bits());
    }

    pub fn aer(&mut self, at: u16, version: u16) -> &mut Self {
        self.space.at.aer = at;
        let (uncorrectable, correctable) = (Uncorrectable::all().bits(), Correctable::all().bits());
        self.extended(at, extended::AER, version);
        self.clearable(at + aer::UNCORRECTABLE_STATUS, uncorrectable);
        self.writable(at + aer::UNCORRECTABLE_MASK, uncorrectable);
        self.writable(at + aer::UNCORRECTABLE_SEVERITY, uncorrectable);
        self.fixed(at + aer::UNCORRECTABLE_SEVERITY, Uncorrectable::DEFAULT_FATAL.bits());
        self.clearable(at + aer::CORRECTABLE_STATUS, correctable);
        self.writable(at + aer::CORRECTABLE_MASK, correctable);
        self.fixed(at + aer::CORRECTABLE_MASK, Correctable::ADVISORY_NON_FATAL.bits());
        for offset in (aer::UNCORRECTABLE_STATUS..aer::ROOT_COMMAND).step_by(4) {
            self.word(at + offset, 0_u8).0.sticky = u32::MAX;
        }
        if self.space.role == Role::Root {
            self.writable(at + aer::ROOT_COMMAND, RootCommand::all().bits());
            self.clearable(at + aer::ROOT_STATUS, RootStatus::all().bits());
        }
        self
    }

    pub fn dpc(&mut self, at: u16) -> &mut Self {
        self.space.at.dpc = at;
        self.extended(at, extended::DPC, 1)
            .fixed(at + dpc::CAPABILITIES, dpc::HAS_SOFTWARE_TRIGGER);
        self.writable(at + dpc::CONTROL, dpc::Control::all().bits());
        self.clearable(at + dpc::STATUS, dpc::Status::all().bits())
    }

    /// Virtual channel 0 alone, enabled for every traffic class.
    pub fn virtual_channel(&mut self, at: u16) -> &mut Self {
        self.extended(at, extended::VIRTUAL_CHANNEL, 1).fixed(at + 0x14, 0x8000_00ff_u32)
    }

    pub fn vendor(&mut self, at: u16, own_id: u16, length: u16) -> &mut Self {
        let header = u32::from(length) << 20 | 1 << 16 | u32::from(own_id);
        self.extended(at, extended::VENDOR, 1).fixed(at + extended::VENDOR_HEADER, header)
    }

    pub fn link_counters(&mut self, at: u16) -> &mut Self {
        self.space.at.counters = at;
        self.vendor(at, link_counters::VENDOR_CAPABILITY_ID, link_counters::LENGTH)
    }

    /// An entry for each BAR. Only BAR1, the first, has a choice of sizes.
    pub fn resizable_bar(&mut self, at: u16, device: &Identity) -> &mut Self {
        self.space.at.resizable_bar = at;
        let smallest = SMALLEST_BAR1_BYTES.min(device.bar1_bytes);
        let entries = [
            (1, device.bar1_bytes, smallest, device.largest_bar1_bytes.max(device.bar1_bytes)),
            (0, device.bar0_bytes, device.bar0_bytes, device.bar0_bytes),
            (3, device.bar3_bytes, device.bar3_bytes, device.bar3_bytes),
        ];
        self.extended(at, extended::RESIZABLE_BAR, 1);
        for (entry, (index, bytes, smallest, largest)) in (0..).zip(entries) {
            let codes = (2_u32 << size_code(largest)) - (1 << size_code(smallest));
            self.fixed(at + resizable_bar::sizes(entry), codes << resizable_bar::SIZES_SHIFT);
            self.fixed(
                at + resizable_bar::control(entry),
                index | size_code(bytes) << resizable_bar::SIZE_SHIFT,
            );
        }
        let first = at + resizable_bar::control(0);
        self.fixed(first, (entries.len() as u32) << resizable_bar::COUNT_SHIFT);
        self.writable(first, resizable_bar::SIZE_MASK)
    }
}
