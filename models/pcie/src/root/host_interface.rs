//! The PCI side of the USB4 host interface. It is inside the root complex, so nothing that it does
//! crosses a link.

use egpusim_sim::Time;
use egpusim_spec::host::BusAddr;
use egpusim_spec::pcie::header::Command;

use super::{HostMemory, Refusal, RootPort, Signal, interrupt_of};
use crate::space::Space;

/// What the host interface can do on the bus, at one instant.
pub struct HostInterfaceBus<'a> {
    pub(crate) root: &'a mut RootPort,
    pub(crate) now: Time,
}

impl HostInterfaceBus<'_> {
    /// Completes the CPU's read of its registers.
    pub fn answer(&mut self, ticket: u64, data: Vec<u8>) {
        self.root.requester.answered.push((ticket, data));
        self.root.pass_answers(self.now);
    }

    /// False if the function is no bus master, or the IOMMU stops it.
    pub fn read(&mut self, address: BusAddr, data: &mut [u8]) -> bool {
        let (now, len) = (self.now, data.len());
        self.access(address, false, |memory| {
            memory.read(now, address, len, false, |bytes| data.copy_from_slice(bytes))
        })
    }

    /// As [`Self::read`].
    pub fn write(&mut self, address: BusAddr, data: &[u8]) -> bool {
        let now = self.now;
        self.access(address, true, |memory| memory.write(now, address, data, false))
    }

    /// Unlike the root port's, its interrupt is taken while the system sleeps: it can wake the host.
    pub fn interrupt(&mut self) {
        if let Some(interrupt) = self.master().and_then(interrupt_of) {
            let due = self.now + self.root.interrupt_latency;
            self.root.signals.schedule(due, Signal::Event(interrupt));
        }
    }

    /// Sets its PME status, if software has put it to sleep.
    pub fn request_wake(&mut self) {
        if let Some(space) = &mut self.root.host_interface {
            space.request_wake();
        }
    }

    fn master(&self) -> Option<&Space> {
        self.root.host_interface.as_ref().filter(|space| space.allows(Command::BUS_MASTER))
    }

    fn access(
        &mut self,
        address: BusAddr,
        is_write: bool,
        access: impl FnOnce(&mut HostMemory) -> Result<(), Refusal>,
    ) -> bool {
        if self.master().is_none() {
            return false;
        }
        let outcome = self.root.memory.as_host_interface(access);
        if let Err(refusal) = outcome {
            self.root.report_refusal(self.now, refusal, address, is_write);
        }
        outcome.is_ok()
    }
}
