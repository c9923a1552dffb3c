//! Everything on one of the host's ports: the routers and cable, the PCIe hierarchy and the GPU.

use std::collections::{BTreeSet, VecDeque};

use egpusim_gpu::Gpu;
use egpusim_pcie::{Access, Hierarchy, PageCopies, Signal};
use egpusim_sim::{Seed, Time, Trace};
use egpusim_spec::port::{Approval, HostEvent, PortId, PortInfo};
use egpusim_usb4::{self as usb4, Fabric, HostInterface};

use crate::condition::Condition;
use crate::delivery::{Deliveries, Parcel};
use crate::host_interface::Surroundings;
use crate::injection::Faults;
use crate::tunnel::Tunnel;
use crate::{Counters, MachineConfig, Notice, Probe, WatchId};

pub(crate) type Notices = VecDeque<(PortId, Notice)>;

pub(crate) struct Chain {
    pub port: PortId,
    pub pcie: Hierarchy<Gpu, Tunnel>,
    /// `None` for plain PCIe, and where the operating system keeps it.
    host_interface: Option<HostInterface>,
    /// The firmware's description, with no fault.
    pub info: PortInfo,
    /// The enclosure's unique id, and what its owner stored on approving it.
    pub enrolment: Option<(u64, Approval)>,
    pub faults: Faults,
    pub deliveries: Deliveries,
    /// What the faults have made of the hardware.
    pub condition: Condition,
    /// When [`Self::run`] next has work that cannot wait.
    pub deadline: Time,
    /// The same for all but the PCIe hierarchy.
    outer_deadline: Time,
    pub trace: Trace,
}

impl Chain {
    pub fn new(config: &MachineConfig, port: PortId, seed: Seed, trace: Trace) -> Self {
        let (figures, mut gpu) = (config.figures(), config.gpu_config());
        gpu.recorded_kernels = config.recorded_kernels.get(&port.0).cloned().unwrap_or_default();
        let info = figures.port_info(port, config.security);
        let settings = figures.pcie(&info, gpu.identity(), config);
        let usb4 = figures.usb4(port, config.security);
        let enrolment = usb4.as_ref().map(|usb4| (usb4.drom.unique_id, Approval { key: usb4.key }));
        let offered = usb4.as_ref().filter(|_| info.host_interface.is_some());
        let host_interface = offered.map(|usb4| HostInterface::new(usb4, trace.clone()));
        let tunnel = usb4.map(|usb4| Tunnel(Fabric::new(usb4, seed.child("usb4"), trace.clone())));
        let gpu = Gpu::new(&gpu, seed.child("gpu"), trace.clone());
        let mut pcie = Hierarchy::new(settings, gpu, tunnel, seed.child("pcie"), trace.clone());
        pcie.set_attached(Time::ZERO, enrolment.is_none());
        pcie.memory_mut().is_coherent = figures.coherent_dma != 0.0;
        Self {
            port,
            trace,
            pcie,
            host_interface,
            info,
            enrolment,
            faults: Faults::default(),
            deliveries: Deliveries::default(),
            condition: Condition::default(),
            deadline: Time::ZERO,
            outer_deadline: Time::ZERO,
        }
    }

    pub fn fork(&self, copies: &mut PageCopies, trace: Trace) -> Option<Self> {
        let gpu = self.pcie.function().fork(&trace)?;
        let tunnel = self.fabric().map(|fabric| Tunnel(fabric.fork(&trace)));
        Some(Self {
            pcie: self.pcie.fork(gpu, tunnel, copies, &trace),
            host_interface: self.host_interface.as_ref().map(|it| it.fork(&trace)),
            info: self.info.clone(),
            faults: self.faults.clone(),
            deliveries: self.deliveries.clone(),
            condition: self.condition.clone(),
            trace,
            ..*self
        })
    }

    #[inline]
    pub fn fabric(&self) -> Option<&Fabric> {
        self.pcie.tunnel().map(|tunnel| &tunnel.0)
    }

    /// Does what is due by `now`, and perhaps more of what is due before `end`. Gives the time.
    #[inline]
    pub fn run(&mut self, now: Time, end: Time, notices: &mut Notices) -> Time {
        // Any step may be the first that a fault touches.
        let end = if self.faults.has_unfired() { now } else { end.min(self.outer_deadline) };
        let now = self.pcie.run(now, end);
        if let Some(interface) = self.host_interface.as_mut().filter(|it| it.deadline() <= now) {
            interface.advance(now, &mut Surroundings { pcie: &mut self.pcie, now });
        }
        if self.deliveries.deadline() <= now {
            self.deliver_due(now, notices);
        }
        self.collect(now, notices);
        now
    }

    /// Passes an access of the CPU's to the host interface's registers, or else to the root port.
    pub fn submit(&mut self, now: Time, access: Access<'_>) {
        if let Access::MemoryRead { address, .. } | Access::MemoryWrite { address, .. } = access
            && let Some(offset) = self.pcie.host_interface_offset(address)
            && let Some(interface) = &mut self.host_interface
        {
            if let Access::MemoryRead { ticket, len, .. } = access {
                self.pcie.host_interface(now).answer(ticket, interface.read(now, offset, len));
            } else if let Access::MemoryWrite { data, .. } = access {
                interface.write(now, offset, data);
            }
        } else {
            if !self.deliveries.is_idle() {
                self.note_if_remote(access);
            }
            self.pcie.submit(now, access);
        }
    }

    fn note_if_remote(&mut self, access: Access<'_>) {
        let ticket = match access {
            Access::ConfigRead { ticket, function, .. }
            | Access::ConfigWrite { ticket, function, .. }
                if function.bus() != self.info.root_port.bus() =>
            {
                ticket
            }
            Access::MemoryRead { ticket, .. } => ticket,
            _ => return,
        };
        if self.pcie.links_are_up() {
            self.deliveries.note_remote(ticket);
        }
    }

    /// Follows up a step or a change from outside, and gathers what the harness must hear of.
    #[inline]
    pub fn collect(&mut self, now: Time, notices: &mut Notices) {
        if self.fabric().is_some_and(|fabric| fabric.deadline() <= now) {
            self.advance_fabric(now, notices);
        }
        let reset = self.pcie.take_reset();
        if !self.faults.is_empty() {
            self.follow_faults(now, reset, notices);
        }
        while let Some(signal) = self.pcie.take_signal(now) {
            let parcel = match signal {
                Signal::Answer { ticket, data } => Parcel::Answer { ticket, data },
                Signal::Event(event) => Parcel::Event(event),
            };
            self.pass(now, parcel, notices);
        }
        while let Some(watch) = self.pcie.take_reached() {
            notices.push_back((self.port, Notice::PacketReached(WatchId(watch))));
        }
        let fabric = self.fabric().map_or(Time::NEVER, Fabric::deadline);
        let interface = self.host_interface.as_ref().map_or(Time::NEVER, HostInterface::deadline);
        let deliveries = self.deliveries.deadline();
        self.outer_deadline = fabric.min(interface).min(deliveries);
        self.deadline = self.pcie.urgent_deadline().min(self.outer_deadline);
    }

    #[cold]
    fn advance_fabric(&mut self, now: Time, notices: &mut Notices) {
        while let Some(notice) = self.pcie.tunnel_mut().and_then(|tunnel| tunnel.0.advance(now)) {
            match notice {
                usb4::Notice::TunnelUp => self.pcie.set_attached(now, true),
                usb4::Notice::TunnelDown => self.pcie.set_attached(now, false),
                usb4::Notice::Wake => self.pcie.host_interface(now).request_wake(),
                usb4::Notice::Control { pdf, bytes } => {
                    self.pass(now, Parcel::Control { pdf, bytes }, notices);
                }
            }
        }
    }

    /// A router's packet goes to the driver that runs the rings, or else to the operating system.
    pub fn take_control(&mut self, now: Time, pdf: u8, bytes: Vec<u8>, notices: &mut Notices) {
        match &mut self.host_interface {
            Some(interface) if interface.is_listening() => interface.receive(now, pdf, bytes),
            _ => notices.push_back((self.port, Notice::Event(HostEvent::Control { pdf, bytes }))),
        }
    }

    /// The mappings that hold no running ring of the host interface's.
    fn gpu_mappings(&self) -> usize {
        let memory = self.pcie.memory();
        let rings = self.host_interface.iter().flat_map(HostInterface::rings);
        let of_rings = BTreeSet::from_iter(rings.filter_map(|ring| memory.mapping_of(ring)));
        memory.mapping_count() - of_rings.len()
    }

    pub fn probe(&self, now: Time) -> Probe {
        let gpu = self.pcie.function().probe(now);
        Probe {
            celsius: gpu.celsius,
            overheated: gpu.overheated,
            working: gpu.working,
            progress: gpu.progress,
            sensor_reachable: self.pcie.registers_are_reachable() && !self.condition.is_stalled,
            live_channels: gpu.live_channels,
            mappings: self.gpu_mappings(),
            tunnel_up: self.fabric().is_some_and(Fabric::tunnel_is_up),
            links_up: self.pcie.links_are_up(),
            last_dma: self.pcie.totals().last_dma,
        }
    }

    pub fn counters(&self) -> Counters {
        let totals = self.pcie.totals();
        Counters {
            packets: totals.packets,
            replays: totals.replays,
            naks: totals.naks,
            crc_errors: totals.crc_errors,
            completion_timeouts: totals.completion_timeouts,
            iommu_faults: totals.iommu_refusals,
            bytes_to_gpu: totals.bytes_read,
            bytes_to_host: totals.bytes_written,
            burst_bytes: totals.burst_bytes,
        }
    }
}
