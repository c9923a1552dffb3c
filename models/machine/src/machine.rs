//! A host and the chains of hardware on its ports.
#![allow(unused_variables)]

use std::ops::Range;

use egpusim_sim::{Seed, Time, Trace};
use egpusim_spec::host::{BusAddr, HostPages};
use egpusim_spec::port::{Approval, Bdf, PinLimit, PortId, PortInfo};

use crate::{Counters, Fault, FaultId, MachineConfig, Notice, PacketKind, Probe, Ticket, WatchId};

/// A host with its GPUs. Time moves only in [`Self::advance`].
pub struct Machine {
    now: Time,
}

impl Machine {
    pub fn new(config: &MachineConfig, seed: Seed, trace: &Trace) -> Self {
        Self { now: Time::ZERO }
    }
    pub fn now(&self) -> Time {
        self.now
    }
    /// `None` when the hardware has nothing to do.
    pub fn next_event_time(&self) -> Option<Time> {
        None
    }
    /// Runs events up to `limit` and sets the clock to it, unless a notice or a pause comes first.
    pub fn advance(&mut self, limit: Time) {
        self.now = limit;
    }
    pub fn take_notice(&mut self) -> Option<(PortId, Notice)> {
        None
    }

    pub fn port_count(&self) -> u8 {
        1
    }
    pub fn port_info(&self, port: PortId) -> PortInfo {
        PortInfo::new(Bdf(0), 1..=1, 0..0, 0..0, None)
    }
    pub fn approval(&self, port: PortId, unique_id: u64) -> Option<Approval> {
        None
    }
    /// Every ticket is answered, whatever the hardware does.
    pub fn config_read(&mut self, port: PortId, function: Bdf, offset: u16) -> Ticket {
        Ticket(0)
    }
    pub fn config_write(
        &mut self,
        port: PortId,
        function: Bdf,
        offset: u16,
        data: &[u8],
    ) -> Ticket {
        Ticket(0)
    }
    pub fn mmio_read(&mut self, port: PortId, address: BusAddr, len: usize) -> Ticket {
        Ticket(0)
    }
    pub fn mmio_write(&mut self, port: PortId, address: BusAddr, data: &[u8]) {}
    pub fn control_send(&mut self, port: PortId, pdf: u8, bytes: &[u8]) {}

    pub fn dma_map(
        &mut self,
        port: PortId,
        pages: &HostPages,
        range: Range<usize>,
    ) -> Result<BusAddr, PinLimit> {
        Err(PinLimit)
    }
    pub fn dma_unmap(&mut self, port: PortId, address: BusAddr) {}
    /// The CPU's read of mapped memory. Outside a mapping it is a finding, and gives all ones.
    pub fn dma_read(&self, port: PortId, address: BusAddr, data: &mut [u8]) {}
    /// The CPU's write to mapped memory. Outside a mapping it is a finding, and is lost.
    pub fn dma_write(&mut self, port: PortId, address: BusAddr, data: &[u8]) {}
    /// Borrows mapped memory. Outside a mapping it is a finding.
    pub fn dma_slice(
        &self,
        port: PortId,
        address: BusAddr,
        len: usize,
    ) -> Option<std::cell::Ref<'_, [u8]>> {
        None
    }

    pub fn inject(&mut self, port: PortId, fault: Fault) -> FaultId {
        FaultId(0)
    }
    /// Ends a fault of any kind. Others of its kind stay.
    pub fn heal(&mut self, fault: FaultId) {}
    /// Whether a fault has not been healed, used up or cleared by a reset.
    pub fn is_active(&self, fault: FaultId) -> bool {
        false
    }
    /// Asks for a notice at the `nth` packet of a kind from now on, counted from 1.
    pub fn watch_packet(&mut self, port: PortId, kind: PacketKind, nth: u64) -> WatchId {
        WatchId(0)
    }

    pub fn probe(&self, port: PortId) -> Probe {
        Probe::default()
    }
    pub fn counters(&self, port: PortId) -> Counters {
        Counters::default()
    }
    /// The configuration space of each function that the host can reach.
    pub fn config_dump(&self, port: PortId) -> Vec<(Bdf, Vec<u8>)> {
        Vec::new()
    }
}
