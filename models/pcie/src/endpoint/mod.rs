//! An endpoint's transaction layer, around the device behind it.

mod dma;

pub(crate) use dma::{Dma, Job, MISLED, Way, request_size};
use egpusim_sim::{Span, Time, Trace};
use egpusim_spec::pcie::aer::Uncorrectable;
use egpusim_spec::pcie::header::Command;
use egpusim_spec::pcie::tlp::{Header, Kind, Status, Tlp};
use egpusim_spec::pcie::transaction::pieces;

use crate::link::Outlet;
use crate::space::{BARS, Space};
use crate::{DmaError, Function, Request, Reset, Settings};

#[derive(Debug)]
pub(crate) struct Endpoint<F> {
    pub space: Space,
    pub function: F,
    pub dma: Dma,
    pub timeouts: u64,
    /// Whether software has started a function level reset, which the hierarchy must carry out.
    pub wants_reset: bool,
    function_due: Time,
    /// Until when configuration requests must be retried.
    ready_at: Time,
    ready_time: Span,
    requests: Vec<Request>,
    read_buffer: Vec<u8>,
}

impl<F: Function> Endpoint<F> {
    pub fn new(function: F, settings: &Settings, trace: &Trace) -> Self {
        Self {
            space: Space::device(settings, trace),
            function_due: function.deadline().unwrap_or(Time::NEVER),
            function,
            dma: Dma::new(settings.tags.into(), settings.completion_timeout),
            timeouts: 0,
            wants_reset: false,
            ready_at: Time::ZERO,
            ready_time: settings.ready_time,
            requests: Vec::new(),
            read_buffer: Vec::new(),
        }
    }

    pub fn fork(&self, function: F, trace: &Trace) -> Self {
        Self {
            space: self.space.fork(trace),
            function,
            dma: self.dma.clone(),
            requests: self.requests.clone(),
            read_buffer: Vec::new(),
            ..*self
        }
    }

    /// When [`Self::advance`] has work.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.function_due.min(self.dma.deadline())
    }

    pub fn advance(&mut self, out: &mut Outlet<'_>) {
        if self.dma.deadline() <= out.now {
            let failed = self.dma.expire(out.now);
            if failed > 0 {
                self.timeouts += failed;
                self.report(Uncorrectable::COMPLETION_TIMEOUT, None, out);
            }
        }
        if self.function_due <= out.now {
            self.function.advance(out.now, &mut self.requests);
        }
        self.serve_function(out);
    }

    /// Sends the DMA requests that the link has room for. True if that ended a transfer.
    #[inline]
    pub fn issue(&mut self, out: &mut Outlet<'_>) -> bool {
        for way in [Way::Read, Way::Write] {
            if self.dma.can_issue(way, &self.space, out) {
                self.dma.issue(way, &self.space, &mut self.function, out);
            }
        }
        let has_ended = !self.dma.ended.is_empty();
        if has_ended {
            self.serve_function(out);
        }
        has_ended
    }

    /// Starts what the device has asked for, and tells it of what has ended, until neither is left.
    pub fn serve_function(&mut self, out: &mut Outlet<'_>) {
        loop {
            let is_master = self.space.allows(Command::BUS_MASTER);
            for request in self.requests.drain(..) {
                match request {
                    Request::Read(transfer) if is_master => {
                        self.dma.start(Way::Read, transfer, &self.space)
                    }
                    Request::Write(transfer) if is_master => {
                        self.dma.start(Way::Write, transfer, &self.space)
                    }
                    Request::Read(transfer) | Request::Write(transfer) => {
                        self.dma.ended.push_back((transfer.id, Err(DmaError::Disabled)));
                    }
                    Request::Cancel(id) => self.dma.cancel(id),
                    Request::Interrupt => out.interrupt(&self.space),
                }
            }
            let Some((id, result)) = self.dma.ended.pop_front() else { break };
            self.function.finished(out.now, id, result, &mut self.requests);
        }
        self.function_due = self.function.deadline().map_or(Time::NEVER, |due| due.max(out.now));
    }

    /// Takes a well-formed TLP from above.
    #[inline]
    pub fn take(&mut self, tlp: &Tlp<'_>, out: &mut Outlet<'_>) {
        let header = &tlp.header;
        if header.is_poisoned() {
            self.report(Uncorrectable::POISONED_TLP, Some(header), out);
        }
        match tlp.kind {
            Kind::Cpl | Kind::CplD => {
                if !self.dma.complete(out.now, tlp, &mut self.function) {
                    self.report(Uncorrectable::UNEXPECTED_COMPLETION, Some(header), out);
                }
                if self.dma.ended.is_empty() {
                    return;
                }
            }
            _ if header.is_poisoned() => out.refuse(header, self.space.bdf),
            Kind::CfgRd0 | Kind::CfgWr0 => self.configure(tlp, out),
            // Scanning the buses kept for hot-plug is no more an error than scanning functions.
            Kind::CfgRd1 | Kind::CfgWr1 => out.refuse(header, self.space.bdf),
            Kind::MRd32 | Kind::MRd64 | Kind::MWr32 | Kind::MWr64 => self.access(tlp, out),
            _ => self.refuse(header, out),
        }
        self.serve_function(out);
    }

    fn configure(&mut self, request: &Tlp<'_>, out: &mut Outlet<'_>) {
        let header = &request.header;
        if header.target().function() != 0 {
            return out.refuse(header, self.space.bdf);
        }
        if out.now < self.ready_at {
            return out.send(&header.reply(self.space.bdf, Status::Retry), &[]);
        }
        self.with_space(|space| out.configure(request, space));
    }

    /// Lets software at configuration space, and acts on what it has changed.
    fn with_space(&mut self, access: impl FnOnce(&mut Space)) {
        let before = BARS.map(|index| self.space.bar(index));
        self.space.show_pending(self.dma.outstanding_reads() > 0);
        access(&mut self.space);
        for (index, before) in BARS.into_iter().zip(before) {
            if self.space.bar(index) != before {
                self.function.bar_moved(index, self.space.bar(index));
            }
        }
        self.wants_reset |= self.space.take_function_reset();
        if !self.space.allows(Command::BUS_MASTER) {
            self.dma.disable();
        }
    }

    fn access(&mut self, request: &Tlp<'_>, out: &mut Outlet<'_>) {
        let (header, address) = (&request.header, request.header.data_address());
        let Some((bar, offset)) = self.space.decode(address) else {
            return self.refuse(header, out);
        };
        let is_one_word = offset % 4 + header.data_len() as u64 <= 4;
        if is_one_word && let Some(register) = self.function.mirrored(bar, offset) {
            if header.has_data() {
                return self.with_space(|space| space.write(register, request.data()));
            }
            let (word, len) = (self.space.read(register).to_le_bytes(), header.data_len());
            return out.send(&header.reply_with_data(self.space.bdf, 0, len), &word[..len]);
        }
        if header.has_data() {
            return self.function.write(out.now, bar, offset, request.data(), &mut self.requests);
        }
        let bytes = &mut self.read_buffer;
        bytes.clear();
        bytes.resize(header.data_len(), 0);
        self.function.read(out.now, bar, offset, bytes, &mut self.requests);
        for (offset, len) in pieces(address, bytes.len(), self.space.max_payload()) {
            out.send(&header.reply_with_data(self.space.bdf, offset, len), &bytes[offset..][..len]);
        }
    }

    fn refuse(&mut self, request: &Header, out: &mut Outlet<'_>) {
        out.refuse(request, self.space.bdf);
        self.report(Uncorrectable::UNSUPPORTED_REQUEST, Some(request), out);
    }

    fn report(&mut self, error: Uncorrectable, header: Option<&Header>, out: &mut Outlet<'_>) {
        out.report(self.space.bdf, self.space.log_uncorrectable(out.now, error, header));
    }

    /// The link is gone, and with it the configuration. The device itself is not reset.
    pub fn link_down(&mut self) {
        self.dma.disable();
        self.dma.free_tags();
        self.space.reset(Reset::Hot);
    }

    pub fn reset(&mut self, now: Time, reset: Reset) {
        self.dma.disable();
        self.dma.ended.clear();
        self.requests.clear();
        self.space.reset(reset);
        self.ready_at = now + self.ready_time;
        self.function.reset(now, reset);
        self.function_due = self.function.deadline().unwrap_or(Time::NEVER);
    }
}
