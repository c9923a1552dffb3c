//! A GPU, host memory, and a link that moves one byte a nanosecond for each transfer.

use std::cell::RefCell;
use std::rc::Rc;

use egpusim_gpu::{Config, Fault, Gpu};
use egpusim_pcie::{DmaError, Function, Harm, Request, Reset};
use egpusim_sim::{EventQueue, Kind, Level, Observer, Record, Seed, Span, Time, Trace};
use egpusim_spec::nvidia::regs::{REGISTER_BAR, SENSORS, VRAM_BAR};
use egpusim_spec::nvidia::sensors::Sensors;
use zerocopy::FromBytes;

pub const HOST_BYTES: usize = 8 << 20;

/// The sentences of findings and notable records.
#[derive(Default)]
struct Log(Vec<(Kind, String)>);

impl Observer for Log {
    fn observe(&mut self, record: &Record<'_>) {
        self.0.push((*record.kind, String::from_utf8_lossy(record.detail).into_owned()));
    }
}

pub struct Bench {
    pub gpu: Gpu,
    pub now: Time,
    /// At bus address 0.
    pub host: Vec<u8>,
    pub interrupts: u32,
    pub trace: Trace,
    /// The transfers that the GPU has started on the word of damaged data.
    pub misled: u32,
    link: EventQueue<Request>,
    log: Rc<RefCell<Log>>,
}

impl Bench {
    pub fn new(config: &Config) -> Self {
        let (trace, log) = (Trace::default(), Rc::<RefCell<Log>>::default());
        trace.attach(log.clone());
        let (gpu, host) = (Gpu::new(config, Seed(1), trace.clone()), vec![0; HOST_BYTES]);
        Self {
            gpu,
            now: Time::ZERO,
            host,
            interrupts: 0,
            trace,
            misled: 0,
            link: EventQueue::new(),
            log,
        }
    }

    pub fn fork(&self) -> Option<Self> {
        let (trace, host, link) = (self.trace.fork(), self.host.clone(), self.link.clone());
        Some(Self { gpu: self.gpu.fork(&trace)?, host, trace, link, log: Rc::default(), ..*self })
    }

    /// The names of the findings since the last call.
    pub fn take_findings(&self) -> Vec<&'static str> {
        let lines = std::mem::take(&mut self.log.borrow_mut().0).into_iter();
        lines.filter(|line| line.0.level.is_finding()).map(|line| line.0.name).collect()
    }

    pub fn sentences(&self, kind: Kind) -> Vec<String> {
        let log = self.log.borrow();
        log.0.iter().filter(|line| line.0 == kind).map(|line| line.1.clone()).collect()
    }

    /// A write as it arrives with a wrong bit.
    pub fn write_corrupt(&mut self, bar: u8, offset: u64, data: &[u8]) {
        self.gpu.harmed(Harm::CorruptWrite);
        self.write(bar, offset, data);
    }

    pub fn said(&self, level: Level) -> Vec<String> {
        let log = self.log.borrow();
        log.0.iter().filter(|line| line.0.level == level).map(|line| line.1.clone()).collect()
    }

    pub fn read(&mut self, bar: u8, offset: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        self.call(|gpu, now, out| gpu.read(now, bar, offset, &mut data, out));
        data
    }

    pub fn write(&mut self, bar: u8, offset: u64, data: &[u8]) {
        self.call(|gpu, now, out| gpu.write(now, bar, offset, data, out));
    }

    pub fn register(&mut self, offset: u64) -> u32 {
        u32::read_from_bytes(&self.read(REGISTER_BAR, offset, 4)).unwrap()
    }

    pub fn set_register(&mut self, offset: u64, value: u32) {
        self.write(REGISTER_BAR, offset, &value.to_le_bytes());
    }

    pub fn vram_word(&mut self, address: u64) -> u64 {
        u64::read_from_bytes(&self.read(VRAM_BAR, address, 8)).unwrap()
    }

    pub fn sensors(&mut self) -> Sensors {
        Sensors::read_from_bytes(&self.read(REGISTER_BAR, SENSORS, size_of::<Sensors>())).unwrap()
    }

    pub fn host_word(&self, address: u64) -> u32 {
        u32::read_from_prefix(&self.host[address as usize..]).unwrap().0
    }

    pub fn put_host(&mut self, address: u64, data: &[u8]) {
        self.host[address as usize..][..data.len()].copy_from_slice(data);
    }

    pub fn set_fault(&mut self, fault: Fault, on: bool) {
        self.gpu.set_fault(self.now, fault, on);
    }

    pub fn reset(&mut self, reset: Reset) {
        self.link.retain(|_| false);
        self.gpu.reset(self.now, reset);
    }

    pub fn is_quiet(&self) -> bool {
        self.link.is_empty() && self.gpu.deadline().is_none()
    }

    pub fn run_for(&mut self, span: Span) {
        self.run_until(span, |_| false);
    }

    /// How long it took for `done` to hold, if it did within `limit`.
    pub fn run_until(&mut self, limit: Span, done: impl Fn(&Self) -> bool) -> Option<Span> {
        let (start, end) = (self.now, self.now + limit);
        while !done(self) {
            let next = self.link.next_time().into_iter().chain(self.gpu.deadline()).min();
            let Some(next) = next.filter(|&next| next <= end) else {
                self.now = end;
                return None;
            };
            self.now = self.now.max(next);
            match self.link.pop_due(self.now) {
                Some((_, request)) => self.complete(request),
                None => self.call(Gpu::advance),
            }
        }
        Some(self.now - start)
    }

    fn call(&mut self, act: impl FnOnce(&mut Gpu, Time, &mut Vec<Request>)) {
        let mut requests = Vec::new();
        act(&mut self.gpu, self.now, &mut requests);
        for request in requests {
            match request {
                Request::Read(transfer) | Request::Write(transfer) => {
                    self.misled += u32::from(transfer.is_misled);
                    self.link.schedule(self.now + Span::nanos(500 + transfer.len), request);
                }
                Request::Cancel(id) => self.link.retain(
                    |other| !matches!(other, Request::Read(it) | Request::Write(it) if it.id == id),
                ),
                Request::Interrupt => self.interrupts += 1,
            }
        }
    }

    fn complete(&mut self, request: Request) {
        let (Request::Read(transfer) | Request::Write(transfer)) = request else { return };
        let start = (transfer.address.0 as usize).min(HOST_BYTES);
        let memory = self.host[start..].get_mut(..transfer.len as usize).ok_or(DmaError::Refused);
        let result = memory.map(|memory| {
            for (offset, part) in (0..).step_by(256).zip(memory.chunks_mut(256)) {
                match request {
                    Request::Read(_) => self.gpu.accept(transfer.id, offset, part),
                    _ => part.copy_from_slice(self.gpu.supply(transfer.id, offset, part.len())),
                }
            }
        });
        self.call(|gpu, now, out| gpu.finished(now, transfer.id, result, out));
    }
}
