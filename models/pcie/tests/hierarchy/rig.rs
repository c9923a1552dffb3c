//! A host that has enumerated a switch and an endpoint, and can wait for answers.

use std::cell::RefCell;
use std::rc::Rc;

use egpusim_pcie::{
    Access, Damage, DmaError, Hierarchy, Identity, Request, Settings, Side, Signal,
};
use egpusim_pcie::{Speed, SwitchChip, Transfer, TransferId, Trap};
use egpusim_sim::{Level, Observer, Record, Seed, Span, Time, Trace};
use egpusim_spec::host::{BusAddr, HostPages};
use egpusim_spec::pcie::aer::{self, Uncorrectable};
use egpusim_spec::pcie::express::{self, DeviceControl};
use egpusim_spec::pcie::{bridge, header, msi};
use egpusim_spec::port::{Bdf, HostEvent, MSI_ADDRESS};

use crate::parts::{Engine, Pipe};

/// A function, with where its Express, MSI and AER capabilities are.
#[derive(Clone, Copy)]
pub struct Port {
    pub bdf: Bdf,
    pub express: u16,
    pub msi: u16,
    pub aer: u16,
}

pub const ROOT: Port = Port { bdf: Bdf::new(0, 7, 0), express: 0x40, msi: 0x80, aer: 0x100 };
pub const UPSTREAM: Port = Port { bdf: Bdf::new(1, 0, 0), express: 0xc0, msi: 0x88, aer: 0x100 };
pub const SLOT: Port = Port { bdf: Bdf::new(2, 0, 0), ..UPSTREAM };
pub const GPU: Port = Port { bdf: Bdf::new(3, 0, 0), express: 0x78, msi: 0x68, aer: 0x420 };
pub const BAR0: BusAddr = BusAddr(0x8000_0000);
pub const KIB: usize = 1024;

pub fn settings() -> Settings {
    Settings {
        root_port: ROOT.bdf,
        host_interface: None,
        is_multi_function: false,
        switch: SwitchChip::BarlowRidge,
        device: Identity {
            vendor_id: 0x10de,
            device_id: 0x2204,
            subsystem_id: 1,
            revision: 0xa1,
            class: header::CLASS_VGA,
            speed: Speed { generation: 4, lanes: 16 },
            bar0_bytes: 16 << 20,
            bar1_bytes: 256 << 20,
            largest_bar1_bytes: 32 << 30,
            bar3_bytes: 32 << 20,
        },
        slot: Speed { generation: 3, lanes: 4 },
        max_payload: 128,
        completion_size: 128,
        tags: 32,
        credits: [64, 32, 127],
        replay_buffer: 64 * KIB,
        link_latency: Span::nanos(300),
        ack_latency: Span::nanos(300),
        memory_latency: Span::nanos(300),
        host_latency: Span::nanos(100),
        interrupt_latency: Span::nanos(300),
        completion_timeout: Span::millis(20),
        training_time: Span::millis(1),
        retraining_time: Span::micros(20),
        ready_time: Span::millis(10),
        bursts: false,
    }
}

#[derive(Default)]
struct Violations(Vec<String>);

impl Observer for Violations {
    fn observe(&mut self, record: &Record<'_>) {
        if record.kind.level == Level::Violation {
            self.0.push(format!(
                "{}: {}",
                record.kind.name,
                String::from_utf8_lossy(record.detail)
            ));
        }
    }
}

/// Bytes that differ from one place to the next, so that a misplaced one shows.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len as u32).map(|index| (index.wrapping_mul(2654435761) >> 24) as u8).collect()
}

/// A transfer that has been started, with the host's end of it.
pub struct Copy {
    pub id: TransferId,
    pub address: BusAddr,
    pages: HostPages,
    skew: usize,
    is_upload: bool,
}

/// A test fails if it ends with a violation that it has not taken.
pub struct Rig {
    pub pcie: Hierarchy<Engine, Pipe>,
    pub now: Time,
    pub events: Vec<HostEvent>,
    answer: Option<Vec<u8>>,
    transfers: u64,
    violations: Rc<RefCell<Violations>>,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(settings())
    }

    pub fn with(settings: Settings) -> Self {
        let (trace, violations) = (Trace::default(), Rc::<RefCell<Violations>>::default());
        trace.attach(violations.clone());
        let control = DeviceControl::REPORT_ALL | DeviceControl::EXTENDED_TAGS;
        let control = control.with_max_payload(settings.max_payload).with_max_read_request(512);
        let pcie =
            Hierarchy::new(settings, Engine::default(), Some(Pipe::default()), Seed(1), trace);
        let mut rig = Self {
            pcie,
            now: Time::ZERO,
            events: Vec::new(),
            answer: None,
            transfers: 0,
            violations,
        };
        rig.pcie.set_attached(rig.now, true);
        rig.run_for(Span::millis(5));
        for (bus, port) in (0..).zip([ROOT, UPSTREAM, SLOT, GPU]) {
            if port.bdf == GPU.bdf {
                rig.set(port, header::bar(0), BAR0.0 as u32);
            } else {
                rig.set(port, bridge::PRIMARY_BUS, u32::from_le_bytes([bus, bus + 1, 3, 0]));
                rig.set(
                    port,
                    bridge::MEMORY_WINDOW,
                    bridge::window_word(&(BAR0.0..BAR0.0 + (32 << 20))),
                );
                rig.set_16(port, bridge::CONTROL, bridge::Control::SERR.bits());
            }
            rig.set_16(
                port,
                header::COMMAND,
                (header::Command::MEMORY_SPACE | header::Command::BUS_MASTER).bits(),
            );
            rig.set_16(port, port.express + express::DEVICE_CONTROL, control.bits());
            rig.set(port, port.msi + msi::ADDRESS_LOW, MSI_ADDRESS.0 as u32);
            rig.set_16(port, port.msi + msi::DATA, bus.into());
            rig.set_16(port, port.msi + msi::CONTROL, msi::Control::ENABLE.bits());
        }
        rig.set(ROOT, ROOT.aer + aer::ROOT_COMMAND, aer::RootCommand::all().bits());
        rig
    }

    fn step(&mut self) {
        assert_ne!(self.pcie.deadline(), Time::NEVER, "what is waited for cannot happen");
        self.now = self.now.max(self.pcie.deadline());
        self.pcie.step(self.now);
        while let Some(signal) = self.pcie.take_signal(self.now) {
            match signal {
                Signal::Answer { data, .. } => self.answer = Some(data),
                Signal::Event(event) => self.events.push(event),
            }
        }
    }

    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        while !is_done(self) {
            self.step();
        }
    }

    pub fn run_for(&mut self, span: Span) {
        let end = self.now + span;
        self.run_until(|rig| rig.pcie.deadline() > end);
        self.now = end;
    }

    fn ask(&mut self, access: Access<'_>) -> Vec<u8> {
        self.pcie.submit(self.now, access);
        self.run_until(|rig| rig.answer.is_some());
        self.answer.take().unwrap()
    }

    pub fn get(&mut self, port: Port, offset: u16) -> u32 {
        let word = self.ask(Access::ConfigRead { ticket: 0, function: port.bdf, offset });
        u32::from_le_bytes(word.try_into().unwrap()) >> (offset % 4 * 8)
    }

    pub fn set(&mut self, port: Port, offset: u16, value: u32) {
        self.ask(Access::ConfigWrite {
            ticket: 0,
            function: port.bdf,
            offset,
            data: &value.to_le_bytes(),
        });
    }

    pub fn set_16(&mut self, port: Port, offset: u16, value: u16) {
        self.ask(Access::ConfigWrite {
            ticket: 0,
            function: port.bdf,
            offset,
            data: &value.to_le_bytes(),
        });
    }

    pub fn read(&mut self, address: BusAddr, len: usize) -> Vec<u8> {
        self.ask(Access::MemoryRead { ticket: 0, address, len })
    }

    pub fn write(&mut self, address: BusAddr, data: &[u8]) {
        self.pcie.submit(self.now, Access::MemoryWrite { address, data });
    }

    pub fn uncorrectable(&mut self, port: Port) -> Uncorrectable {
        Uncorrectable::from_bits_retain(self.get(port, port.aer + aer::UNCORRECTABLE_STATUS))
    }

    pub fn arm(&mut self, damage: Damage, towards: Side, count: u32) {
        self.pcie.arm(self.now, Trap { id: 0, damage, towards: Some(towards), count });
    }

    pub fn request(&mut self, request: Request) {
        self.pcie.change_function(self.now, |engine| engine.requests.push(request));
    }

    /// Starts to move [`pattern`], from `skew` bytes into a page of the host.
    pub fn start(&mut self, is_upload: bool, skew: usize, len: usize) -> Copy {
        self.transfers += 1;
        let (id, pages) = (TransferId(self.transfers), HostPages::zeroed(skew + len));
        if is_upload {
            pages.bytes_mut()[skew..].copy_from_slice(&pattern(len));
        } else {
            self.pcie.change_function(self.now, |engine| engine.buffers.insert(id, pattern(len)));
        }
        let address = self.pcie.memory_mut().map(&pages, 0..skew + len).unwrap();
        let transfer = Transfer {
            id,
            address: address + skew as u64,
            len: len as u64,
            is_payload: true,
            is_misled: false,
        };
        self.request(if is_upload { Request::Read(transfer) } else { Request::Write(transfer) });
        Copy { id, address, pages, skew, is_upload }
    }

    /// Waits for a copy, flushes it with a read, and gives what has arrived.
    pub fn finish(&mut self, copy: &Copy) -> Result<Vec<u8>, DmaError> {
        self.run_until(|rig| rig.pcie.function().results.contains_key(&copy.id));
        self.read(BAR0, 4);
        self.pcie.function().results[&copy.id].map(|()| self.arrived(copy))
    }

    pub fn arrived(&self, copy: &Copy) -> Vec<u8> {
        if copy.is_upload {
            self.pcie.function().buffers.get(&copy.id).cloned().unwrap_or_default()
        } else {
            copy.pages.bytes()[copy.skew..].to_vec()
        }
    }

    pub fn copy(&mut self, is_upload: bool, len: usize) -> Result<Vec<u8>, DmaError> {
        let copy = self.start(is_upload, 0, len);
        self.finish(&copy)
    }

    /// The GB/s of a copy that arrives whole.
    pub fn rate(&mut self, is_upload: bool, len: usize) -> f64 {
        let start = self.now;
        assert!(self.copy(is_upload, len) == Ok(pattern(len)));
        len as f64 / (self.now - start).as_secs_f64() / 1e9
    }

    pub fn take_violations(&mut self) -> String {
        std::mem::take(&mut self.violations.borrow_mut().0).join("\n")
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.take_violations(), "");
        }
    }
}
