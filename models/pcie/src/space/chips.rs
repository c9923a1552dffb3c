//! The ids and capability chains of real parts, as owners' `lspci` dumps show them.
//!
//! Capabilities with no behaviour here are a header and zeros. The link counters are our own.

use egpusim_sim::Trace;
use egpusim_spec::pcie::capability::{extended, id};
use egpusim_spec::pcie::express::{DeviceCapabilities2, SlotCapabilities};
use egpusim_spec::pcie::header::{self, BarFlags, CLASS_BRIDGE, CLASS_USB4};
use egpusim_spec::usb4::host_interface::{BAR_BYTES, config};

use super::layout::{Layout, Port};
use super::{Role, Space};
use crate::{HostInterfaceSettings, Settings, Speed, SwitchChip};

const INTEL: u16 = 0x8086;
/// Past every real capability of the bridges.
const LINK_COUNTERS: u16 = 0xf00;
/// From 50 µs to 210 ms.
const SHORT_TIMEOUTS: DeviceCapabilities2 =
    DeviceCapabilities2::TIMEOUT_RANGE_A.union(DeviceCapabilities2::TIMEOUT_RANGE_B);
/// INTA, and the line that the firmware wrote. Nothing is wired to it, but drivers refuse line 0.
const INTERRUPT_PIN: u8 = 1;
const INTERRUPT_LINE: u8 = 11;

impl Space {
    /// The Thunderbolt 4 root port of a Meteor Lake host. A plain slot's root port is given the
    /// same chains under the id of that host's graphics port.
    pub fn root_port(settings: &Settings, is_tunnelled: bool, trace: &Trace) -> Self {
        let (device, speed, slot) = if is_tunnelled {
            (0x7ec4, Speed::TUNNEL, SlotCapabilities::HOT_PLUG | SlotCapabilities::SURPRISE)
        } else {
            (0x7ecc, settings.slot, SlotCapabilities::HOT_PLUG)
        };
        let port = Port { speed, max_payload: settings.max_payload, slot: Some(slot) };
        let mut layout = Layout::new(Role::Root, (INTEL, device), CLASS_BRIDGE, 0, trace);
        layout.bridge().siblings(settings.is_multi_function).express(0x40, &port).root();
        layout.timeouts(SHORT_TIMEOUTS | DeviceCapabilities2::TIMEOUT_RANGE_C).msi(0x80);
        layout.capability(0x90, id::SUBSYSTEM).fixed(0x94, INTEL).power(0xa0);
        layout.aer(0x100, 1).extended(0x220, extended::ACCESS_CONTROL, 1);
        layout.extended(0x150, extended::PRECISION_TIME, 1).link_counters(LINK_COUNTERS);
        layout.dpc(0xa00);
        Self { bdf: settings.root_port, ..layout.finish() }
    }

    /// Intel's USB4 host interface, a conventional function, without its MSI-X.
    pub fn host_interface(own: &HostInterfaceSettings, has_siblings: bool, trace: &Trace) -> Self {
        let mut layout = Layout::new(Role::HostInterface, own.ids, CLASS_USB4, 0, trace);
        layout.siblings(has_siblings).bar(0, BarFlags::WIDE, BAR_BYTES);
        layout.power(0x80).wakes().msi(0x88).fixed(config::FIRMWARE, config::FIRMWARE_READY);
        for offset in config::SETTINGS {
            layout.writable(offset, u32::MAX);
        }
        let mut space = Self { bdf: own.bdf, ..layout.finish() };
        for (index, half) in (0..).zip(own.registers.0.to_le_bytes().chunks(4)) {
            space.write(header::bar(index), half);
        }
        space
    }

    /// The upstream port of an enclosure's switch, or the port of its slot.
    pub fn switch_port(settings: &Settings, role: Role, trace: &Trace) -> Self {
        let (speed, slot) = match role {
            Role::Upstream => (Speed::TUNNEL, None),
            _ => (settings.slot, Some(SlotCapabilities::HOT_PLUG)),
        };
        let port = Port { speed, max_payload: settings.max_payload, slot };
        let device = match settings.switch {
            SwitchChip::AlpineRidge => 0x15da,
            SwitchChip::BarlowRidge => 0x5786,
        };
        let mut layout = Layout::new(role, (INTEL, device), CLASS_BRIDGE, 0, trace);
        layout.bridge().power(0x80).msi(0x88);
        layout.capability(0xac, id::SUBSYSTEM).fixed(0xb0, INTEL).express(0xc0, &port);
        match settings.switch {
            SwitchChip::AlpineRidge => {
                layout.extended(0x100, extended::SERIAL_NUMBER, 1).aer(0x200, 1);
                layout.virtual_channel(0x300).extended(0x400, extended::POWER_BUDGET, 1);
                layout.vendor(0x500, 0x1234, 0xd8);
                if role == Role::Upstream {
                    layout.extended(0x600, extended::LATENCY_TOLERANCE, 1);
                }
                layout.extended(0x700, extended::SECONDARY_PCIE, 1);
            }
            SwitchChip::BarlowRidge => {
                layout.aer(0x100, 2).extended(0x130, extended::SERIAL_NUMBER, 1);
                layout.virtual_channel(0x140).extended(0x160, extended::POWER_BUDGET, 1);
                layout.extended(0x170, extended::DATA_LINK_FEATURE, 1);
                layout.vendor(0x500, 0x1234, 0x100).vendor(0x600, 0x8086, 0x4c);
            }
        }
        layout.link_counters(LINK_COUNTERS);
        layout.finish()
    }

    /// An RTX 3090's function 0, without its I/O BAR and its ROM.
    pub fn device(settings: &Settings, trace: &Trace) -> Self {
        let device = &settings.device;
        let port =
            Port { speed: device.speed, max_payload: settings.max_payload.max(256), slot: None };
        let (ids, window) =
            ((device.vendor_id, device.device_id), BarFlags::WIDE | BarFlags::PREFETCHABLE);
        let mut layout = Layout::new(Role::Device, ids, device.class, device.revision, trace);
        layout
            .fixed(header::SUBSYSTEM, device.vendor_id)
            .fixed(header::SUBSYSTEM + 2, device.subsystem_id);
        layout.bar(0, BarFlags::empty(), device.bar0_bytes);
        layout.bar(1, window, device.bar1_bytes).bar(3, window, device.bar3_bytes);
        layout.fixed(header::INTERRUPT_LINE, INTERRUPT_LINE);
        layout.fixed(header::INTERRUPT_PIN, INTERRUPT_PIN);
        layout.power(0x60).msi(0x68).express(0x78, &port).timeouts(SHORT_TIMEOUTS);
        layout.capability(0xb4, id::VENDOR).fixed(0xb6, 0x14_u8);
        layout.virtual_channel(0x100).extended(0x250, extended::LATENCY_TOLERANCE, 1);
        layout.extended(0x258, extended::L1_SUBSTATES, 1).extended(
            0x128,
            extended::POWER_BUDGET,
            1,
        );
        layout.aer(0x420, 2).vendor(0x600, 1, 0x24).extended(0x900, extended::SECONDARY_PCIE, 1);
        layout.resizable_bar(0xbb0, device).extended(0xc1c, extended::PHYSICAL_16GT, 1);
        layout.extended(0xd00, extended::LANE_MARGINING, 1);
        layout.extended(0xe00, extended::DATA_LINK_FEATURE, 1);
        layout.finish()
    }
}
