//! The root port: it turns the CPU's accesses into TLPs, and the device's TLPs into accesses to
//! host memory and interrupts.

mod memory;
mod requester;

use std::collections::VecDeque;

use egpusim_sim::{EventQueue, Span, Time, Trace};
use egpusim_spec::host::BusAddr;
use egpusim_spec::pcie::aer::Uncorrectable;
use egpusim_spec::pcie::header::{Command, SPACE_BYTES};
use egpusim_spec::pcie::tlp::{Header, Kind, Message, Status, Tlp, field};
use egpusim_spec::pcie::transaction::pieces;
use egpusim_spec::port::{Bdf, HostEvent, MSI_ADDRESS};
use memory::Refusal;
pub use memory::{HostMemory, PageCopies};
use requester::{Part, Requester};

use crate::Settings;
use crate::endpoint::MISLED;
use crate::link::Outlet;
use crate::space::Space;

/// Something that the CPU does. A read that fails gives all ones, and a write that fails is lost.
#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    /// Reads the word that holds `offset`.
    ConfigRead {
        ticket: u64,
        function: Bdf,
        offset: u16,
    },
    /// Writes what falls within the word that holds `offset`.
    ConfigWrite {
        ticket: u64,
        function: Bdf,
        offset: u16,
        data: &'a [u8],
    },
    MemoryRead {
        ticket: u64,
        address: BusAddr,
        len: usize,
    },
    MemoryWrite {
        address: BusAddr,
        data: &'a [u8],
    },
}

/// Something that reaches the CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    Answer { ticket: u64, data: Vec<u8> },
    Event(HostEvent),
}

#[derive(Debug)]
pub(crate) struct RootPort {
    pub space: Space,
    pub memory: HostMemory,
    pub signals: EventQueue<Signal>,
    /// While the system sleeps, nothing takes an interrupt.
    pub is_asleep: bool,
    pub bytes_written: u64,
    pub last_write: Time,
    pub timeouts: u64,
    requester: Requester,
    /// The device's reads, each with when memory has its data.
    reads: VecDeque<(Time, Header)>,
    completion_size: u32,
    memory_latency: Span,
    host_latency: Span,
    interrupt_latency: Span,
}

impl RootPort {
    pub fn new(settings: &Settings, is_tunnelled: bool, trace: &Trace) -> Self {
        Self {
            space: Space::root_port(settings, is_tunnelled, trace),
            memory: HostMemory::new(trace.clone()),
            signals: EventQueue::new(),
            is_asleep: false,
            bytes_written: 0,
            last_write: Time::ZERO,
            timeouts: 0,
            requester: Requester::new(settings.completion_timeout),
            reads: VecDeque::new(),
            completion_size: settings.completion_size,
            memory_latency: settings.memory_latency,
            host_latency: settings.host_latency,
            interrupt_latency: settings.interrupt_latency,
        }
    }

    pub fn fork(&self, copies: &mut PageCopies, trace: &Trace) -> Self {
        Self {
            space: self.space.fork(trace),
            memory: self.memory.fork(copies, trace),
            signals: self.signals.clone(),
            requester: self.requester.clone(),
            reads: self.reads.clone(),
            ..*self
        }
    }

    /// The CPU's request that awaits a completion with this tag.
    pub fn request_of(&mut self, tag: u32) -> Option<Header> {
        self.requester.request_of(tag)
    }

    /// When [`Self::advance`] has work.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.reads.front().map_or(Time::NEVER, |&(due, _)| due).min(self.requester.deadline())
    }

    #[inline]
    pub fn has_waiting(&self) -> bool {
        self.requester.has_waiting()
    }

    /// The payload of each completion of a long read.
    pub fn completion_size(&self) -> u32 {
        self.completion_size.min(self.space.max_payload())
    }

    pub fn submit(&mut self, now: Time, access: Access<'_>) {
        match access {
            Access::ConfigRead { ticket, function, offset } => {
                self.submit_config(now, ticket, function, offset & !3, None);
            }
            Access::ConfigWrite { ticket, function, offset, data } => {
                let data = &data[..data.len().min(usize::from(4 - offset % 4))];
                self.submit_config(now, ticket, function, offset, Some(data));
            }
            Access::MemoryRead { ticket, address, len } => {
                self.requester.expect(ticket, len);
                for (offset, len) in
                    pieces(address, len, self.space.device_control().max_read_request())
                {
                    let header = Header::memory_read(self.space.bdf, address + offset as u64, len);
                    self.submit_memory(
                        now,
                        Part { header, data: Vec::new(), place: Some((ticket, offset)) },
                    );
                }
                self.requester.settle(ticket);
            }
            Access::MemoryWrite { address, data } => {
                for (offset, len) in pieces(address, data.len(), self.space.max_payload()) {
                    let header = Header::memory_write(self.space.bdf, address + offset as u64, len);
                    self.submit_memory(
                        now,
                        Part { header, data: data[offset..][..len].into(), place: None },
                    );
                }
            }
        }
        self.pass_answers(now);
    }

    fn submit_memory(&mut self, now: Time, part: Part) {
        if self.space.link_is_active() && self.space.leads_to(part.header.address()) {
            self.requester.push(now, part);
        }
    }

    fn submit_config(
        &mut self,
        now: Time,
        ticket: u64,
        function: Bdf,
        offset: u16,
        data: Option<&[u8]>,
    ) {
        let exists = usize::from(offset) < SPACE_BYTES;
        if exists && function == self.space.bdf {
            return self.access_own_space(now, ticket, offset, data);
        }
        self.requester.expect(ticket, if data.is_some() { 0 } else { 4 });
        let is_next_bus = function.bus() == self.space.secondary_bus();
        let is_reachable = self.space.link_is_active()
            && self.space.leads_to_bus(function.bus())
            && (!is_next_bus || function.device() == 0);
        if exists && is_reachable && data != Some(&[]) {
            let kind = if data.is_some() { Kind::CfgWr1 } else { Kind::CfgRd1 };
            let header =
                Header::config(kind, self.space.bdf, function, offset, data.map_or(4, <[u8]>::len));
            let header = if is_next_bus { header.to_type_0() } else { header };
            self.requester.push(
                now,
                Part { header, data: data.unwrap_or_default().into(), place: Some((ticket, 0)) },
            );
        }
        self.requester.settle(ticket);
    }

    fn access_own_space(&mut self, now: Time, ticket: u64, offset: u16, data: Option<&[u8]>) {
        let is_interrupting =
            |space: &Space| space.slot_is_interrupting() || space.root_is_interrupting();
        let Some(data) = data else {
            return self
                .requester
                .answered
                .push((ticket, self.space.read(offset).to_le_bytes().into()));
        };
        let was_interrupting = is_interrupting(&self.space);
        self.space.write(offset, data);
        if !was_interrupting && is_interrupting(&self.space) {
            self.interrupt(now);
        }
        self.requester.answered.push((ticket, Vec::new()));
    }

    fn pass_answers(&mut self, now: Time) {
        for (ticket, data) in self.requester.answered.drain(..) {
            self.signals.schedule(now + self.host_latency, Signal::Answer { ticket, data });
        }
    }

    #[inline]
    pub fn issue(&mut self, out: &mut Outlet<'_>) {
        self.requester.issue(out);
    }

    /// Takes a well-formed TLP from below.
    #[inline]
    pub fn take(&mut self, tlp: &Tlp<'_>, out: &mut Outlet<'_>) {
        let (now, header) = (out.now, &tlp.header);
        if header.is_poisoned() {
            self.report(now, Uncorrectable::POISONED_TLP, Some(header));
        }
        let is_open = self.space.allows(Command::BUS_MASTER);
        match tlp.kind {
            Kind::MWr32 | Kind::MWr64 if header.is_poisoned() => {}
            Kind::MWr32 | Kind::MWr64 if is_open => self.write(
                now,
                header.data_address(),
                tlp.data(),
                header.attributes().contains(MISLED),
            ),
            Kind::MRd32 | Kind::MRd64 if is_open => {
                self.reads.push_back((now + self.memory_latency, *header))
            }
            Kind::Cpl | Kind::CplD => {
                if !self.requester.complete(tlp) {
                    self.report(now, Uncorrectable::UNEXPECTED_COMPLETION, Some(header));
                }
                self.pass_answers(now);
            }
            Kind::Msg => {
                let message = Message::from_repr(header.get(field::MESSAGE_CODE));
                self.collect(
                    now,
                    header.sender(),
                    message.filter(|_| self.space.forwards_errors()),
                );
            }
            _ => {
                out.refuse(header, self.space.bdf);
                self.report(now, Uncorrectable::UNSUPPORTED_REQUEST, Some(header));
            }
        }
    }

    /// A write from below, in a packet or in a burst.
    #[inline]
    pub fn write(&mut self, now: Time, address: BusAddr, data: &[u8], is_misled: bool) {
        if address == MSI_ADDRESS
            && let Some(&word) = data.first_chunk()
        {
            return self.signal(now, HostEvent::Interrupt(u32::from_le_bytes(word)));
        }
        match self.memory.write(now, address, data, is_misled) {
            Ok(()) => {
                (self.bytes_written, self.last_write) =
                    (self.bytes_written + data.len() as u64, now)
            }
            Err(refusal) => self.report_refusal(now, refusal, address, true),
        }
    }

    /// Answers the reads whose data has come from memory, and gives up its own that are overdue.
    pub fn advance(&mut self, out: &mut Outlet<'_>) {
        let (now, bdf, size) = (out.now, self.space.bdf, self.completion_size());
        while let Some((_, request)) = self.reads.pop_front_if(|(due, _)| *due <= now) {
            let (address, is_misled) =
                (request.data_address(), request.attributes().contains(MISLED));
            let read = self.memory.read(now, address, request.data_len(), is_misled, |bytes| {
                for (offset, len) in pieces(address, bytes.len(), size) {
                    out.send(&request.reply_with_data(bdf, offset, len), &bytes[offset..][..len]);
                }
            });
            if let Err(refusal) = read {
                out.send(&request.reply(bdf, Status::Unsupported), &[]);
                self.report_refusal(now, refusal, address, false);
            }
        }
        if self.requester.deadline() <= now {
            let expired = self.requester.expire(now);
            if expired > 0 {
                self.timeouts += expired as u64;
                self.report(now, Uncorrectable::COMPLETION_TIMEOUT, None);
            }
            self.pass_answers(now);
        }
    }

    pub fn link_down(&mut self, now: Time) {
        self.reads.clear();
        self.requester.link_down();
        self.pass_answers(now);
    }

    fn report_refusal(&mut self, now: Time, refusal: Refusal, address: BusAddr, write: bool) {
        if refusal.starts_a_run {
            self.signal(now, HostEvent::IommuFault { address, write });
        }
    }

    pub fn report(&mut self, now: Time, error: Uncorrectable, header: Option<&Header>) {
        let message = self.space.log_uncorrectable(now, error, header);
        self.collect(now, self.space.bdf, message);
    }

    /// Takes a message, from below or of its own. Only those that report errors mean anything.
    pub fn collect(&mut self, now: Time, sender: Bdf, message: Option<Message>) {
        if let Some(message @ (Message::Correctable | Message::NonFatal | Message::Fatal)) = message
            && self.space.collect(sender, message)
        {
            self.interrupt(now);
        }
    }

    pub fn interrupt(&mut self, now: Time) {
        if let Some((MSI_ADDRESS, data)) = self.space.msi() {
            self.signal(now, HostEvent::Interrupt(data));
        }
    }

    fn signal(&mut self, now: Time, event: HostEvent) {
        if !self.is_asleep {
            self.signals.schedule(now + self.interrupt_latency, Signal::Event(event));
        }
    }
}
