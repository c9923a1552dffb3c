//! The root port: it turns the CPU's accesses into TLPs, and the device's TLPs into accesses to
//! host memory and interrupts.

mod host_interface;
mod memory;
mod requester;

use std::collections::VecDeque;

use egpusim_sim::{EventQueue, Span, Time, Trace};
use egpusim_spec::host::BusAddr;
use egpusim_spec::pcie::aer::Uncorrectable;
use egpusim_spec::pcie::dpc::Reason;
use egpusim_spec::pcie::express::RootControl;
use egpusim_spec::pcie::header::{Command, SPACE_BYTES};
use egpusim_spec::pcie::tlp::{Header, Kind, Message, Status, Tlp, field};
use egpusim_spec::pcie::transaction::pieces;
use egpusim_spec::port::{Bdf, HostEvent};
pub use host_interface::HostInterfaceBus;
use memory::Refusal;
pub use memory::{HostMemory, PageCopies};
use requester::{Part, Requester};

use crate::endpoint::MISLED;
use crate::link::Outlet;
use crate::space::Space;
use crate::{Settings, records};

/// Guessed: how long a CPU waits for a read that the root port never gives up. A real one then
/// takes a machine check.
const CPU_WATCHDOG: Span = Span::secs(10);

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
    /// The function beside it, which shares its way to memory and to the CPU.
    pub host_interface: Option<Space>,
    pub memory: HostMemory,
    pub signals: EventQueue<Signal>,
    /// While the system sleeps, nothing takes an interrupt.
    is_asleep: bool,
    pub bytes_written: u64,
    pub last_write: Time,
    pub timeouts: u64,
    /// Set when containment has been triggered, which the link must follow.
    pub has_contained: bool,
    default_timeout: Span,
    requester: Requester,
    /// The device's reads, each with when memory has its data.
    reads: VecDeque<(Time, Header)>,
    completion_size: u32,
    memory_latency: Span,
    host_latency: Span,
    interrupt_latency: Span,
    trace: Trace,
}

impl RootPort {
    pub fn new(settings: &Settings, is_tunnelled: bool, trace: &Trace) -> Self {
        Self {
            space: Space::root_port(settings, is_tunnelled, trace),
            host_interface: (settings.host_interface.as_ref())
                .map(|own| Space::host_interface(own, settings.is_multi_function, trace)),
            memory: HostMemory::new(trace.clone()),
            signals: EventQueue::new(),
            is_asleep: false,
            bytes_written: 0,
            last_write: Time::ZERO,
            timeouts: 0,
            has_contained: false,
            default_timeout: settings.completion_timeout,
            requester: Requester::new(settings.completion_timeout),
            reads: VecDeque::new(),
            completion_size: settings.completion_size,
            memory_latency: settings.memory_latency,
            host_latency: settings.host_latency,
            interrupt_latency: settings.interrupt_latency,
            trace: trace.clone(),
        }
    }

    pub fn fork(&self, copies: &mut PageCopies, trace: &Trace) -> Self {
        Self {
            space: self.space.fork(trace),
            host_interface: self.host_interface.as_ref().map(|space| space.fork(trace)),
            memory: self.memory.fork(copies, trace),
            signals: self.signals.clone(),
            requester: self.requester.clone(),
            reads: self.reads.clone(),
            trace: trace.clone(),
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

    pub fn backlog(&self) -> usize {
        self.requester.backlog()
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
        if exists && let Some(answer) = self.access_root_bus(now, function, offset, data) {
            return self.requester.answered.push((ticket, answer));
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

    /// The answer to an access that needs no link, if the function is on the root bus.
    fn access_root_bus(
        &mut self,
        now: Time,
        function: Bdf,
        offset: u16,
        data: Option<&[u8]>,
    ) -> Option<Vec<u8>> {
        let is_own = function == self.space.bdf;
        let space = if is_own {
            &mut self.space
        } else {
            self.host_interface.as_mut().filter(|space| space.bdf == function)?
        };
        match data {
            None => return Some(space.read(offset).to_le_bytes().into()),
            Some(data) if is_own => self.configure(now, offset, data),
            Some(data) => space.write(offset, data),
        }
        Some(Vec::new())
    }

    fn configure(&mut self, now: Time, offset: u16, data: &[u8]) {
        let sources = |space: &Space| {
            let reports = space.slot_is_interrupting() || space.root_is_interrupting();
            [reports, space.containment_is_interrupting()]
        };
        let (before, was_contained) = (sources(&self.space), self.space.is_contained());
        self.space.write(offset, data);
        if before.into_iter().zip(sources(&self.space)).any(|(was, is)| is && !was) {
            self.interrupt(now);
        }
        if was_contained && !self.space.is_contained() {
            self.space.record_release(now);
        }
        if self.space.take_software_trigger() {
            self.contain(now, Reason::Software, Bdf::default());
        }
        self.requester.timeout =
            self.space.completion_timeout(self.default_timeout).unwrap_or(CPU_WATCHDOG);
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
        if self.space.is_contained() {
            return;
        }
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
                let shows_retries =
                    self.space.root_control().contains(RootControl::RETRY_VISIBILITY);
                if !self.requester.complete(tlp, shows_retries) {
                    self.report(now, Uncorrectable::UNEXPECTED_COMPLETION, Some(header));
                }
                self.pass_answers(now);
            }
            Kind::Msg => {
                let message = Message::from_repr(header.get(field::MESSAGE_CODE));
                let reason = match message {
                    Some(Message::Fatal) => Some(Reason::FatalMessage),
                    Some(Message::NonFatal) => Some(Reason::NonFatalMessage),
                    _ => None,
                };
                // A message that triggers containment goes no further.
                let is_taken = reason.is_some_and(|it| self.contain(now, it, header.sender()));
                if !is_taken && self.space.forwards_errors() {
                    self.collect(now, header.sender(), message);
                }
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
        if let Ok(word) = data.try_into()
            && let Some(interrupt) = HostEvent::of_write(address, u32::from_le_bytes(word))
        {
            return self.signal(now, interrupt);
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
                self.report_timeout(now);
            }
            self.pass_answers(now);
        }
    }

    /// Waking is a power management event. Where software has asked to hear of those, the port's one
    /// interrupt also leads it to whatever else it has missed.
    pub fn set_asleep(&mut self, now: Time, is_asleep: bool) {
        let has_woken = std::mem::replace(&mut self.is_asleep, is_asleep) && !is_asleep;
        if has_woken && self.space.root_control().contains(RootControl::PME_INTERRUPT) {
            self.interrupt(now);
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

    fn report_timeout(&mut self, now: Time) {
        if self.space.completion_timeout(self.default_timeout).is_some() {
            return self.report(now, Uncorrectable::COMPLETION_TIMEOUT, None);
        }
        let text =
            "a read hangs the CPU, since the root port's completion time-out is switched off";
        self.trace.describe(now, &records::CPU_HANG, &[], text);
    }

    /// Logs an error of its own.
    pub fn report(&mut self, now: Time, error: Uncorrectable, header: Option<&Header>) {
        let message = self.space.log_uncorrectable(now, error, header);
        // A stray completion is only advisory: its requester will time out, and report that.
        let is_grave = error != Uncorrectable::UNEXPECTED_COMPLETION && !self.space.masks(error);
        if !(is_grave && self.contain(now, Reason::Uncorrectable, Bdf::default())) {
            self.collect(now, self.space.bdf, message);
        }
    }

    /// True if containment is triggered by this.
    fn contain(&mut self, now: Time, reason: Reason, source: Bdf) -> bool {
        let was_interrupting = self.space.containment_is_interrupting();
        let is_triggered = self.space.contain(now, reason, source);
        self.has_contained |= is_triggered;
        if !was_interrupting && self.space.containment_is_interrupting() {
            self.interrupt(now);
        }
        is_triggered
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
        if let Some(interrupt) = interrupt_of(&self.space) {
            self.signal(now, interrupt);
        }
    }

    fn signal(&mut self, now: Time, event: HostEvent) {
        if !self.is_asleep {
            self.signals.schedule(now + self.interrupt_latency, Signal::Event(event));
        }
    }
}

/// What the CPU gets when a function on the root bus sends its MSI.
fn interrupt_of(space: &Space) -> Option<HostEvent> {
    let (address, data) = space.msi()?;
    HostEvent::of_write(address, data)
}
