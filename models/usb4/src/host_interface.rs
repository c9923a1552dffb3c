//! The host interface: the registers and rings by which software exchanges control packets with
//! the routers.
//!
//! It has ring 0 alone, since the others serve only for networking between hosts.

use std::collections::VecDeque;

use egpusim_sim::{Kind, Span, Time, Trace};
use egpusim_spec::host::BusAddr;
use egpusim_spec::usb4::host_interface::{self as regs, Descriptor, RingRegisters};
use egpusim_spec::usb4::registers::router::USB4_V2;

use crate::{Config, Side, records};

const RINGS: u32 = 1;
const TRANSMITTED: u32 = 1 << 0;
const RECEIVED: u32 = 1 << RINGS;
const OVERFLOWED: u32 = 1 << (2 * RINGS);
const VECTORS: usize = 16;
/// For each vector, the least time between two interrupts.
const THROTTLES: u64 = 0x3_8c00;
const THROTTLES_END: u64 = THROTTLES + 4 * VECTORS as u64;
/// Guessed: the packets that can wait in the routers' buffers for a free descriptor.
const WAITING_PACKETS: usize = 16;

/// What the interface reaches through its PCI function and its adapter.
pub trait Host {
    /// False if the function may not, or the IOMMU stops it.
    fn read(&mut self, address: BusAddr, data: &mut [u8]) -> bool;
    /// As [`Self::read`].
    fn write(&mut self, address: BusAddr, data: &[u8]) -> bool;
    fn interrupt(&mut self);
    /// Hands the host router a control packet.
    fn send(&mut self, pdf: u8, bytes: &[u8]);
    fn reset_router(&mut self);
}

#[derive(Clone, Debug)]
struct Ring {
    at: RingRegisters,
    address: [u32; 2],
    size: u32,
    control: u32,
    options: u32,
    software_index: u32,
    hardware_index: u32,
}

impl Ring {
    fn new(at: RingRegisters) -> Self {
        let (address, size, control, options, software_index, hardware_index) = Default::default();
        Self { at, address, size, control, options, software_index, hardware_index }
    }

    fn is_enabled(&self) -> bool {
        self.control & regs::ENABLE != 0
    }

    fn start(&self) -> BusAddr {
        BusAddr(u64::from(self.address[1]) << 32 | u64::from(self.address[0]))
    }

    fn len(&self) -> u32 {
        regs::DESCRIPTORS.get(self.size)
    }

    fn read(&self, offset: u64) -> Option<u32> {
        let at = &self.at;
        let indices = at.software_index.with(self.software_index)
            | at.hardware_index.with(self.hardware_index);
        let registers = [
            (at.address_low, self.address[0]),
            (at.address_high, self.address[1]),
            (at.indices, indices),
            (at.size, self.size),
            (at.control, self.control),
            (at.options, self.options),
        ];
        registers.into_iter().find_map(|(at, value)| (at == offset).then_some(value))
    }

    /// False if the register is not this ring's.
    fn write(&mut self, offset: u64, value: u32) -> bool {
        let at = self.at;
        match offset {
            _ if offset == at.address_low => self.address[0] = value,
            _ if offset == at.address_high => self.address[1] = value,
            _ if offset == at.indices => self.software_index = at.software_index.get(value),
            _ if offset == at.size => self.size = value,
            _ if offset == at.options => self.options = value,
            _ if offset == at.control => {
                if self.is_enabled() && value & regs::ENABLE == 0 {
                    (self.software_index, self.hardware_index) = (0, 0);
                }
                self.control = value;
            }
            _ => return false,
        }
        true
    }

    fn is_sound(&self) -> bool {
        self.software_index.max(self.hardware_index) < self.len()
    }

    /// Where the next descriptor is, if software has handed over any.
    fn next(&self) -> Option<BusAddr> {
        let has_work = self.is_enabled() && self.hardware_index != self.software_index;
        (has_work && self.is_sound())
            .then(|| self.start() + u64::from(self.hardware_index) * Descriptor::BYTES as u64)
    }

    /// Gives a descriptor back to software. True if it asks for an interrupt.
    fn finish(&mut self, place: BusAddr, descriptor: Descriptor, host: &mut impl Host) -> bool {
        self.hardware_index = (self.hardware_index + 1) % self.len();
        if descriptor.wants_status {
            host.write(
                place,
                &Descriptor { is_done: true, wants_status: false, ..descriptor }.encode(),
            );
        }
        descriptor.wants_interrupt
    }
}

fn fetch(place: BusAddr, host: &mut impl Host) -> Option<Descriptor> {
    let mut bytes = [0; Descriptor::BYTES];
    host.read(place, &mut bytes).then(|| Descriptor::decode(bytes))
}

#[derive(Clone, Debug)]
struct Interrupts {
    status: u32,
    enabled: u32,
    /// The bits that have had their interrupt, and get no other until they are cleared or masked.
    sent: u32,
    control: u32,
    /// Only stored. Linux 6.12 sets them all, and no interrupt is ever held back.
    throttles: [u32; VECTORS],
}

impl Interrupts {
    const RESET: Self =
        Self { status: 0, enabled: 0, sent: 0, control: 0, throttles: [0; VECTORS] };

    fn clear(&mut self, status: u32, enabled: u32) {
        self.status &= !status;
        self.enabled &= !enabled;
        self.sent &= self.status & self.enabled;
    }

    fn send(&mut self, host: &mut impl Host) {
        let new = self.status & self.enabled & !self.sent;
        if new != 0 {
            self.sent |= new;
            host.interrupt();
            if self.control & regs::CLEAR_ON_INTERRUPT != 0 {
                self.clear(new, 0);
            }
        }
    }
}

/// The registers of BAR0, and the engine that works through the rings.
#[derive(Clone, Debug)]
pub struct HostInterface {
    transmit: Ring,
    receive: Ring,
    interrupts: Interrupts,
    /// Packets from the routers, each with its PDF.
    waiting: VecDeque<(u8, Vec<u8>)>,
    is_resetting: bool,
    due: Time,
    is_version_2: bool,
    latency: Span,
    trace: Trace,
}

impl HostInterface {
    pub fn new(config: &Config, trace: Trace) -> Self {
        Self {
            transmit: Ring::new(regs::TRANSMIT),
            receive: Ring::new(regs::RECEIVE),
            interrupts: Interrupts::RESET,
            waiting: VecDeque::new(),
            is_resetting: false,
            due: Time::NEVER,
            is_version_2: config.version(Side::Host) >= USB4_V2,
            latency: config.ring_latency,
            trace,
        }
    }

    /// A copy that records to `trace`.
    pub fn fork(&self, trace: &Trace) -> Self {
        Self { trace: trace.clone(), ..self.clone() }
    }

    /// When [`Self::advance`] has work, or [`Time::NEVER`].
    #[inline]
    pub fn deadline(&self) -> Time {
        self.due
    }

    /// Whether software runs the receive ring, and so takes the routers' packets.
    pub fn is_listening(&self) -> bool {
        self.receive.is_enabled()
    }

    /// Where the rings that are running start.
    pub fn rings(&self) -> impl Iterator<Item = BusAddr> {
        [&self.transmit, &self.receive].into_iter().filter(|it| it.is_enabled()).map(Ring::start)
    }

    /// The CPU's read of BAR0.
    pub fn read(&mut self, now: Time, offset: u64, len: usize) -> Vec<u8> {
        if !self.is_whole_words(now, offset, len) {
            return vec![0xff; len];
        }
        let offsets = (offset..offset + len as u64).step_by(4);
        offsets.flat_map(|offset| self.read_word(now, offset).to_le_bytes()).collect()
    }

    /// The CPU's write to BAR0.
    pub fn write(&mut self, now: Time, offset: u64, data: &[u8]) {
        if self.is_whole_words(now, offset, data.len()) {
            for (offset, &word) in (offset..).step_by(4).zip(data.as_chunks().0) {
                self.write_word(now, offset, u32::from_le_bytes(word));
            }
            self.wake(now);
        }
    }

    /// Takes a packet from the host router.
    pub fn receive(&mut self, now: Time, pdf: u8, bytes: Vec<u8>) {
        if self.waiting.len() < WAITING_PACKETS {
            self.waiting.push_back((pdf, bytes));
        } else {
            self.interrupts.status |= OVERFLOWED;
        }
        self.wake(now);
    }

    /// Does all that the rings allow.
    pub fn advance(&mut self, now: Time, host: &mut impl Host) {
        self.due = Time::NEVER;
        if std::mem::take(&mut self.is_resetting) {
            (self.transmit, self.receive) = (Ring::new(regs::TRANSMIT), Ring::new(regs::RECEIVE));
            self.interrupts = Interrupts::RESET;
            host.reset_router();
        }
        if !self.is_listening() {
            self.waiting.clear();
        }
        while self.transmit_one(host).is_some() {}
        while self.receive_one(now, host).is_some() {}
        self.interrupts.send(host);
    }

    fn transmit_one(&mut self, host: &mut impl Host) -> Option<()> {
        let place = self.transmit.next()?;
        let descriptor = fetch(place, host)?;
        let mut packet = vec![0; descriptor.len.into()];
        if host.read(descriptor.buffer, &mut packet) {
            host.send(descriptor.pdf, &packet);
        }
        if self.transmit.finish(place, descriptor, host) {
            self.interrupts.status |= TRANSMITTED;
        }
        Some(())
    }

    fn receive_one(&mut self, now: Time, host: &mut impl Host) -> Option<()> {
        let place = self.receive.next()?;
        let (pdf, packet) = self.waiting.pop_front()?;
        if (1..packet.len() as u32).contains(&regs::BUFFER_BYTES.get(self.receive.size)) {
            self.report(now, &records::BAD_CONTROL, "has a packet too long for its ring's buffers");
        } else if let Some(descriptor) = fetch(place, host)
            && host.write(descriptor.buffer, &packet)
        {
            let filled = Descriptor { len: packet.len() as u16, pdf, ..descriptor };
            if self.receive.finish(place, filled, host) {
                self.interrupts.status |= RECEIVED;
            }
        }
        Some(())
    }

    fn wake(&mut self, now: Time) {
        self.due = self.due.min(now + self.latency);
    }

    fn read_word(&mut self, now: Time, offset: u64) -> u32 {
        match offset {
            regs::INTERRUPT_STATUS => {
                let status = self.interrupts.status;
                if self.interrupts.control & regs::KEEP_ON_READ == 0 {
                    self.interrupts.clear(status, 0);
                }
                status
            }
            regs::INTERRUPT_ENABLE => self.interrupts.enabled,
            regs::CONTROL => self.interrupts.control,
            regs::CAPABILITIES => {
                let version = if self.is_version_2 { USB4_V2 } else { 0 };
                regs::RINGS.with(RINGS) | regs::VERSION.with(version)
            }
            regs::RESET if self.is_version_2 => self.is_resetting.into(),
            regs::FIRMWARE_STATUS => 0,
            THROTTLES..THROTTLES_END => {
                self.interrupts.throttles[(offset - THROTTLES) as usize / 4]
            }
            _ => self.transmit.read(offset).or(self.receive.read(offset)).unwrap_or_else(|| {
                self.report_missing(now, offset);
                0
            }),
        }
    }

    fn write_word(&mut self, now: Time, offset: u64, value: u32) {
        match offset {
            regs::INTERRUPT_STATUS_CLEAR => self.interrupts.clear(value, 0),
            regs::INTERRUPT_ENABLE_CLEAR => self.interrupts.clear(0, value),
            regs::INTERRUPT_ENABLE => {
                self.interrupts.enabled = value;
                self.interrupts.clear(0, 0);
            }
            regs::CONTROL => self.interrupts.control = value,
            THROTTLES..THROTTLES_END => {
                self.interrupts.throttles[(offset - THROTTLES) as usize / 4] = value
            }
            regs::RESET if self.is_version_2 => {
                self.is_resetting |= value & regs::RESET_HOST_ROUTER != 0;
            }
            _ => self.write_ring(now, offset, value),
        }
    }

    fn write_ring(&mut self, now: Time, offset: u64, value: u32) {
        let ring = if self.transmit.write(offset, value) {
            &self.transmit
        } else if self.receive.write(offset, value) {
            &self.receive
        } else {
            return self.report_missing(now, offset);
        };
        if ring.is_enabled() && !ring.is_sound() {
            self.report(now, &records::BAD_CONTROL, "is given an index past the end of its ring");
        } else if ring.is_enabled() && offset == ring.at.control && value & regs::RAW == 0 {
            self.report(now, &records::UNSUPPORTED, "has only raw rings");
        }
    }

    fn is_whole_words(&self, now: Time, offset: u64, len: usize) -> bool {
        let is_whole = offset.is_multiple_of(4) && matches!(len, 4 | 8);
        if !is_whole {
            let what =
                format!("takes one or two aligned words, and not {len} bytes at {offset:#x}");
            self.report(now, &records::BAD_CONTROL, &what);
        }
        is_whole
    }

    fn report_missing(&self, now: Time, offset: u64) {
        self.report(now, &records::UNSUPPORTED, &format!("has no such register at {offset:#x}"));
    }

    fn report(&self, now: Time, kind: &'static Kind, what: &str) {
        self.trace.describe(now, kind, &[], &format!("the host interface {what}"));
    }
}
