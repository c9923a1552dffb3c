//! Joins the USB4 host interface to its PCI function on one side, and to the host router on the other.

use egpusim_gpu::Gpu;
use egpusim_pcie::{Hierarchy, PacketKind};
use egpusim_sim::Time;
use egpusim_spec::host::BusAddr;
use egpusim_usb4::Host;

use crate::tunnel::Tunnel;

/// What is around a host interface, at one instant.
pub(crate) struct Surroundings<'a> {
    pub pcie: &'a mut Hierarchy<Gpu, Tunnel>,
    pub now: Time,
}

impl Host for Surroundings<'_> {
    fn read(&mut self, address: BusAddr, data: &mut [u8]) -> bool {
        self.pcie.host_interface(self.now).read(address, data)
    }

    fn write(&mut self, address: BusAddr, data: &[u8]) -> bool {
        self.pcie.host_interface(self.now).write(address, data)
    }

    fn interrupt(&mut self) {
        self.pcie.host_interface(self.now).interrupt();
    }

    fn send(&mut self, pdf: u8, bytes: &[u8]) {
        let now = self.now;
        self.pcie.count(PacketKind::ControlPacket);
        self.pcie.change_tunnel(now, |tunnel| tunnel.0.control_send(now, pdf, bytes));
    }

    fn reset_router(&mut self) {
        let now = self.now;
        self.pcie.change_tunnel(now, |tunnel| tunnel.0.reset_host_router(now));
    }
}
