//! Turns a machine's figures into the settings of its parts.

use egpusim_pcie::{HostInterfaceSettings, Identity, Settings, Speed, SwitchChip};
use egpusim_sim::Span;
use egpusim_spec::host::BusAddr;
use egpusim_spec::nvidia::regs;
use egpusim_spec::port::{Bdf, PortId, PortInfo, SecurityLevel};
use egpusim_spec::usb4::host_interface;
use egpusim_usb4::Generation;

use crate::figures::Figures;
use crate::{Fidelity, LinkPreset, MachineConfig};

/// Each port's share of the bus numbers, and of the two address windows.
const BUSES: u8 = 16;
const LOW_WINDOW_START: u64 = 0x8000_0000;
const LOW_WINDOW_BYTES: u64 = 128 << 20;
/// Above every address that the IOMMU gives out.
const HIGH_WINDOW_START: u64 = 2 << 40;
const HIGH_WINDOW_STRIDE: u64 = 256 << 30;
/// Above the last port's low window.
const HOST_INTERFACES_START: u64 = 0xc000_0000;
const HOST_INTERFACE_DEVICE: u8 = 0xd;

const INTEL: u16 = 0x8086;
const METEOR_LAKE_HOST: u16 = 0x7ec2;
const BARLOW_RIDGE_HOST: u16 = 0x5781;
const ALPINE_RIDGE: u16 = 0x15da;
const BARLOW_RIDGE_HUB: u16 = 0x5786;

impl Figures {
    pub fn port_info(&self, port: PortId, security: SecurityLevel) -> PortInfo {
        let low = LOW_WINDOW_START + u64::from(port.0) * LOW_WINDOW_BYTES;
        let high = HIGH_WINDOW_START + u64::from(port.0) * HIGH_WINDOW_STRIDE;
        let mut info = PortInfo::new(
            Bdf::new(0, if self.link.is_tunnelled() { 7 } else { 1 }, port.0),
            port.0 * BUSES + 1..=(port.0 + 1) * BUSES,
            low..low + LOW_WINDOW_BYTES,
            high..high + self.bar_window as u64,
            self.link.is_tunnelled().then_some(security),
        );
        info.host_interface =
            (self.host_interface != 0.0).then_some(Bdf::new(0, HOST_INTERFACE_DEVICE, port.0));
        info
    }

    /// Those of the host router, and of its interface's PCI function.
    fn host_ids(&self) -> (u16, u16) {
        (INTEL, if self.cable_generation > 3.0 { BARLOW_RIDGE_HOST } else { METEOR_LAKE_HOST })
    }

    pub fn pcie(
        &self,
        info: &PortInfo,
        gpu: egpusim_gpu::Identity,
        config: &MachineConfig,
    ) -> Settings {
        let span = Span::from_secs_f64;
        let credits = [self.posted_credits, self.non_posted_credits, self.completion_credits];
        Settings {
            root_port: info.root_port,
            host_interface: info.host_interface.map(|bdf| HostInterfaceSettings {
                bdf,
                ids: self.host_ids(),
                registers: BusAddr(HOST_INTERFACES_START)
                    + u64::from(bdf.function()) * host_interface::BAR_BYTES,
            }),
            is_multi_function: config.gpus > 1,
            switch: if self.link == LinkPreset::Tb3 {
                SwitchChip::AlpineRidge
            } else {
                SwitchChip::BarlowRidge
            },
            device: Identity {
                vendor_id: self.vendor_id as u16,
                device_id: gpu.device_id,
                subsystem_id: gpu.subsystem_id,
                revision: gpu.revision,
                class: gpu.class,
                speed: Speed { generation: gpu.generation, lanes: gpu.lanes },
                bar0_bytes: regs::REGISTER_BAR_BYTES,
                bar1_bytes: self.bar1 as u64,
                largest_bar1_bytes: gpu.largest_bar1_bytes,
                bar3_bytes: regs::INSTANCE_BAR_BYTES,
            },
            slot: Speed { generation: self.slot_generation as u8, lanes: self.slot_lanes as u8 },
            max_payload: self.max_payload as u32,
            completion_size: self.completion_size as u32,
            tags: self.tags as u16,
            credits: credits.map(|tlps| tlps as u8),
            replay_buffer: self.replay_buffer as usize,
            link_latency: span(self.link_latency),
            ack_latency: span(self.ack_latency),
            memory_latency: span(self.memory_latency),
            host_latency: span(self.host_latency),
            interrupt_latency: span(self.interrupt_latency),
            completion_timeout: span(self.completion_timeout),
            training_time: span(self.link_training_time),
            retraining_time: span(self.retraining_time),
            ready_time: span(self.ready_time),
            bursts: config.fidelity == Fidelity::Auto,
        }
    }

    /// `None` where there is no tunnel.
    pub fn usb4(&self, port: PortId, security: SecurityLevel) -> Option<egpusim_usb4::Config> {
        let tb3_mode = self.link == LinkPreset::Tb3;
        let mut config = egpusim_usb4::Config {
            generation: match self.cable_generation as u8 {
                2 => Generation::Gen2,
                3 => Generation::Gen3,
                _ => Generation::Gen4,
            },
            tb3_mode,
            lanes: self.cable_lanes as u8,
            fec: self.cable_fec != 0.0,
            tunnel_share: self.tunnel_share,
            lane_buffers: self.lane_buffers as u8,
            pcie_credits: self.tunnel_credits as u8,
            latency: Span::from_secs_f64(self.tunnel_latency),
            control_latency: Span::from_secs_f64(self.control_latency),
            ring_latency: Span::from_secs_f64(self.host_latency + 2.0 * self.memory_latency),
            training_time: Span::from_secs_f64(self.cable_training_time),
            retraining_time: Span::from_secs_f64(self.retraining_time),
            security,
            host_ids: self.host_ids(),
            device_ids: (INTEL, if tb3_mode { ALPINE_RIDGE } else { BARLOW_RIDGE_HUB }),
            ..Default::default()
        };
        config.host_drom.unique_id += u64::from(port.0);
        config.drom.unique_id += u64::from(port.0);
        config.drom.supply_watts = self.enclosure_power as _;
        self.link.is_tunnelled().then_some(config)
    }
}
