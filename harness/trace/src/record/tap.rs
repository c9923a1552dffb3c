//! Wrappers that log what passes above and below the software under test.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use egpusim_driver::{Note, Pending, Platform};
use egpusim_scenario::Workload;
use egpusim_sim::{Seed, Time};
use egpusim_spec::host::{BusAddr, HostPages};
use egpusim_spec::port::{Approval, Bdf, HostEvent, PinLimit, PortId, PortInfo};
use egpusim_testbed::{Setback, Subject};

use super::{Log, Sink};
use crate::access::{Access, fingerprint};

/// A log, and the clock that dates its accesses. The platform's own counts only nanoseconds.
pub struct Tap<S> {
    log: Rc<RefCell<Log<S>>>,
    clock: Box<dyn Fn() -> Time>,
}

impl<S: Sink + 'static> Tap<S> {
    pub fn new(log: Rc<RefCell<Log<S>>>, clock: impl Fn() -> Time + 'static) -> Rc<Self> {
        Rc::new(Self { log, clock: Box::new(clock) })
    }

    pub fn platform(self: &Rc<Self>, inner: Rc<dyn Platform>) -> Rc<dyn Platform> {
        let wanted = self.log.borrow().wants_accesses();
        if wanted { Rc::new(Tapped { inner, tap: self.clone() }) } else { inner }
    }

    pub fn subject(self: &Rc<Self>, inner: Rc<dyn Subject>) -> Rc<dyn Subject> {
        Rc::new(Tapped { inner, tap: self.clone() })
    }

    fn put(&self, port: PortId, access: Access<'_>) {
        self.log.borrow_mut().access((self.clock)(), port, &access);
    }

    /// Logs an access that will be answered, and gives its ticket.
    fn ask<'a>(&self, port: PortId, access: impl FnOnce(u64) -> Access<'a>) -> u64 {
        let ticket = self.log.borrow_mut().next_ticket();
        self.put(port, access(ticket));
        ticket
    }

    /// Logs a result at the moment when its caller takes it.
    fn after<T: 'static>(
        self: &Rc<Self>,
        pending: Pending<T>,
        log: impl FnOnce(&Self, &T) + 'static,
    ) -> Pending<T> {
        let tap = self.clone();
        Box::pin(async move {
            let result = pending.await;
            log(&tap, &result);
            result
        })
    }
}

struct Tapped<T: ?Sized, S> {
    inner: Rc<T>,
    tap: Rc<Tap<S>>,
}

impl<S: Sink + 'static> Platform for Tapped<dyn Platform, S> {
    fn now(&self) -> Duration {
        self.inner.now()
    }

    fn sleep(&self, duration: Duration) -> Pending<()> {
        self.inner.sleep(duration)
    }

    fn spawn(&self, task: Pending<()>) {
        self.inner.spawn(task);
    }

    fn port_count(&self) -> u8 {
        self.inner.port_count()
    }

    fn port_info(&self, port: PortId) -> PortInfo {
        let info = self.inner.port_info(port);
        self.tap.put(port, Access::PortInfo(info.clone()));
        info
    }

    fn approval(&self, port: PortId, unique_id: u64) -> Option<Approval> {
        let approval = self.inner.approval(port, unique_id);
        self.tap.put(port, Access::Approval { unique_id, approval });
        approval
    }

    fn config_read(&self, port: PortId, function: Bdf, offset: u16) -> Pending<u32> {
        let ticket = self.tap.ask(port, |ticket| Access::ConfigRead { ticket, function, offset });
        self.tap.after(self.inner.config_read(port, function, offset), move |tap, word| {
            tap.put(port, Access::Answer { ticket, data: &word.to_le_bytes() });
        })
    }

    fn config_write(&self, port: PortId, function: Bdf, offset: u16, data: &[u8]) -> Pending<()> {
        let ticket =
            self.tap.ask(port, |ticket| Access::ConfigWrite { ticket, function, offset, data });
        self.tap.after(self.inner.config_write(port, function, offset, data), move |tap, ()| {
            tap.put(port, Access::Answer { ticket, data: &[] });
        })
    }

    fn mmio_read(&self, port: PortId, address: BusAddr, len: usize) -> Pending<Vec<u8>> {
        let ticket = self.tap.ask(port, |ticket| Access::MmioRead { ticket, address, len });
        self.tap.after(self.inner.mmio_read(port, address, len), move |tap, data| {
            tap.put(port, Access::Answer { ticket, data });
        })
    }

    fn mmio_write(&self, port: PortId, address: BusAddr, data: &[u8]) {
        self.tap.put(port, Access::MmioWrite { address, data });
        self.inner.mmio_write(port, address, data);
    }

    fn dma_map(
        &self,
        port: PortId,
        pages: &HostPages,
        range: Range<usize>,
    ) -> Result<BusAddr, PinLimit> {
        let (mapped, len) = (self.inner.dma_map(port, pages, range.clone()), range.len());
        self.tap.put(port, Access::Map { len, address: mapped.ok() });
        let (address, mut log) = (mapped?, self.tap.log.borrow_mut());
        log.follow(port, address, pages.clone(), range);
        log.publish((self.tap.clock)(), port, address, len);
        Ok(address)
    }

    fn dma_unmap(&self, port: PortId, address: BusAddr) {
        self.tap.put(port, Access::Unmap { address });
        self.inner.dma_unmap(port, address);
    }

    fn dma_read(&self, port: PortId, address: BusAddr, data: &mut [u8]) {
        self.inner.dma_read(port, address, data);
        self.tap.put(port, Access::CpuRead { address, len: data.len(), value: fingerprint(data) });
    }

    fn dma_write(&self, port: PortId, address: BusAddr, data: &[u8]) {
        self.tap.put(port, Access::CpuWrite { address, data });
        self.inner.dma_write(port, address, data);
    }

    fn dma_crc32(&self, port: PortId, address: BusAddr, len: usize) -> u32 {
        let crc = self.inner.dma_crc32(port, address, len);
        self.tap.put(port, Access::Checksum { address, len, crc });
        crc
    }

    fn dma_publish(&self, port: PortId, address: BusAddr, len: usize) {
        self.tap.log.borrow_mut().publish((self.tap.clock)(), port, address, len);
        self.inner.dma_publish(port, address, len);
    }

    fn control_send(&self, port: PortId, pdf: u8, bytes: &[u8]) {
        self.tap.put(port, Access::ControlSend { pdf, bytes });
        self.inner.control_send(port, pdf, bytes);
    }

    fn next_event(&self, port: PortId) -> Pending<HostEvent> {
        self.tap.after(self.inner.next_event(port), move |tap, event| {
            tap.put(port, Access::Event(event.clone()));
        })
    }

    fn note(&self, port: PortId, note: Note<'_>) {
        self.tap.put(port, Access::Note(note));
        self.inner.note(port, note);
    }
}

impl<S: Sink + 'static> Tapped<dyn Subject, S> {
    fn call<T: 'static>(
        &self,
        gpu: u8,
        access: Access<'_>,
        start: impl FnOnce() -> Pending<T>,
        succeeded: fn(&T) -> bool,
    ) -> Pending<T> {
        self.tap.put(PortId(gpu), access);
        self.tap.after(start(), move |tap, result| {
            tap.put(PortId(gpu), Access::Returned { succeeded: succeeded(result) });
        })
    }
}

impl<S: Sink + 'static> Subject for Tapped<dyn Subject, S> {
    fn connect(&self, gpu: u8) -> Pending<()> {
        self.call(gpu, Access::Connect, || self.inner.connect(gpu), |()| true)
    }

    fn attempt(&self, gpu: u8, workload: &Workload, seed: Seed) -> Pending<Result<(), Setback>> {
        let start = || self.inner.attempt(gpu, workload, seed);
        self.call(gpu, Access::Attempt(seed), start, Result::is_ok)
    }

    fn disconnect(&self, gpu: u8) -> Pending<()> {
        self.call(gpu, Access::Disconnect, || self.inner.disconnect(gpu), |()| true)
    }
}
