//! The driver's [`Platform`], on the simulated host.

use std::ops::Range;
use std::time::Duration;

use egpusim_driver::{Note, Pending, Platform};
use egpusim_sim::Span;
use egpusim_spec::host::{BusAddr, HostPages};
use egpusim_spec::port::{Approval, Bdf, HostEvent, PinLimit, PortId, PortInfo};

use crate::host::Host;

/// Reads of one address, with no sleep between them, that run at full speed.
const FREE_POLLS: u64 = 1000;
/// After those, each answer is held back by one more step, up to a limit. An endless poll then
/// reaches its time-out, or the liveness bound, in thousands of reads rather than millions.
const POLL_BACKOFF_STEP: Span = Span::micros(1);
const POLL_BACKOFF_LIMIT: Span = Span::millis(5);

impl Host {
    fn slow_if_polling<T: 'static>(&self, address: u64, answer: Pending<T>) -> Pending<T> {
        let (last, streak) = self.polled.get();
        let streak = if last == address { streak + 1 } else { 0 };
        self.polled.set((address, streak));
        if streak < FREE_POLLS {
            return answer;
        }
        let backoff =
            self.timer((POLL_BACKOFF_STEP * (streak - FREE_POLLS)).min(POLL_BACKOFF_LIMIT));
        Box::pin(async move {
            backoff.await;
            answer.await
        })
    }
}

impl Platform for Host {
    fn now(&self) -> Duration {
        self.count_step();
        self.time().elapsed().into()
    }

    fn sleep(&self, duration: Duration) -> Pending<()> {
        self.polled.take();
        self.timer(duration.into())
    }

    fn spawn(&self, task: Pending<()>) {
        self.executor.spawn(task);
    }

    fn port_count(&self) -> u8 {
        self.machine.borrow().port_count()
    }

    fn port_info(&self, port: PortId) -> PortInfo {
        self.machine.borrow().port_info(port)
    }

    fn approval(&self, port: PortId, unique_id: u64) -> Option<Approval> {
        self.machine.borrow().approval(port, unique_id)
    }

    fn config_read(&self, port: PortId, function: Bdf, offset: u16) -> Pending<u32> {
        let ticket = self.machine.borrow_mut().config_read(port, function, offset);
        let word = |data: Vec<u8>| data.try_into().map_or(u32::MAX, u32::from_le_bytes);
        let address = u64::from(function.0) << 12 | u64::from(offset);
        self.slow_if_polling(address, self.completions.open(ticket, word))
    }

    fn config_write(&self, port: PortId, function: Bdf, offset: u16, data: &[u8]) -> Pending<()> {
        let ticket = self.machine.borrow_mut().config_write(port, function, offset, data);
        self.completions.open(ticket, drop)
    }

    fn mmio_read(&self, port: PortId, address: BusAddr, len: usize) -> Pending<Vec<u8>> {
        let ticket = self.machine.borrow_mut().mmio_read(port, address, len);
        self.slow_if_polling(address.0, self.completions.open(ticket, |data| data))
    }

    fn mmio_write(&self, port: PortId, address: BusAddr, data: &[u8]) {
        self.count_step();
        self.machine.borrow_mut().mmio_write(port, address, data);
    }

    fn dma_map(
        &self,
        port: PortId,
        pages: &HostPages,
        range: Range<usize>,
    ) -> Result<BusAddr, PinLimit> {
        self.machine.borrow_mut().dma_map(port, pages, range)
    }

    fn dma_unmap(&self, port: PortId, address: BusAddr) {
        self.machine.borrow_mut().dma_unmap(port, address);
    }

    fn dma_read(&self, port: PortId, address: BusAddr, data: &mut [u8]) {
        self.count_step();
        self.machine.borrow().dma_read(port, address, data);
    }

    fn dma_write(&self, port: PortId, address: BusAddr, data: &[u8]) {
        self.machine.borrow_mut().dma_write(port, address, data);
    }

    fn dma_crc32(&self, port: PortId, address: BusAddr, len: usize) -> u32 {
        self.machine
            .borrow()
            .dma_slice(port, address, len)
            .map_or(0, |bytes| crc32fast::hash(&bytes))
    }

    /// The simulated caches are coherent, so only a recorder has anything to do here.
    fn dma_publish(&self, _port: PortId, _address: BusAddr, _len: usize) {}

    fn control_send(&self, port: PortId, pdf: u8, bytes: &[u8]) {
        self.machine.borrow_mut().control_send(port, pdf, bytes);
    }

    fn next_event(&self, port: PortId) -> Pending<HostEvent> {
        let Some(port) = self.ports.get(usize::from(port.0)).cloned() else {
            return Box::pin(std::future::pending());
        };
        Box::pin(
            async move { port.event_arrived.until(|| port.events.borrow_mut().pop_front()).await },
        )
    }

    fn note(&self, port: PortId, note: Note<'_>) {
        self.hear(port, note);
    }
}
