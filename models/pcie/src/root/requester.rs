//! The CPU's accesses, on their way to becoming TLPs and back to being answers.

use std::collections::{BTreeMap, VecDeque};

use egpusim_sim::{Span, Time};
use egpusim_spec::pcie::dllp::Class;
use egpusim_spec::pcie::header::{VENDOR_ID, VENDOR_NOT_READY};
use egpusim_spec::pcie::tlp::{Header, Status, Tlp};

use crate::link::Outlet;
use crate::tags::{TAGS, Tags};

/// One TLP's share of an access.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub header: Header,
    pub data: Vec<u8>,
    /// The access's ticket, and where in its answer this part's bytes go. A posted write has none.
    pub place: Option<(u64, usize)>,
}

#[derive(Clone, Debug)]
struct Answer {
    data: Vec<u8>,
    parts_left: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Requester {
    waiting: VecDeque<Part>,
    /// When the waiting reads are given up, if none has been sent by then.
    stuck_at: Time,
    tags: Tags<Part>,
    answers: BTreeMap<u64, Answer>,
    /// For the requests that are made from now on.
    pub timeout: Span,
    /// Tickets with their bytes, for the root port to pass on.
    pub answered: Vec<(u64, Vec<u8>)>,
}

impl Requester {
    pub fn new(timeout: Span) -> Self {
        Self {
            waiting: VecDeque::new(),
            stuck_at: Time::NEVER,
            tags: Tags::new(),
            answers: BTreeMap::new(),
            timeout,
            answered: Vec::new(),
        }
    }

    #[inline]
    pub fn deadline(&self) -> Time {
        self.stuck_at.min(self.tags.deadline())
    }

    #[inline]
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn backlog(&self) -> usize {
        self.waiting.len()
    }

    /// Starts an answer of `len` bytes, which are all ones until a completion brings them.
    pub fn expect(&mut self, ticket: u64, len: usize) {
        self.answers.insert(ticket, Answer { data: vec![0xff; len], parts_left: 1 });
    }

    pub fn push(&mut self, now: Time, part: Part) {
        if let Some(answer) = part.place.and_then(|(ticket, _)| self.answers.get_mut(&ticket)) {
            answer.parts_left += 1;
        }
        self.waiting.push_back(part);
        self.stuck_at = self.stuck_at.min(now + self.timeout);
    }

    /// Ends one part of an answer. The call that follows the last `push` ends `expect`'s own.
    pub fn settle(&mut self, ticket: u64) {
        let Some(answer) = self.answers.get_mut(&ticket) else { return };
        answer.parts_left -= 1;
        if answer.parts_left == 0 {
            self.answered.extend(self.answers.remove(&ticket).map(|answer| (ticket, answer.data)));
        }
    }

    /// Sends waiting parts, in order, while the link has room and tags are free.
    pub fn issue(&mut self, out: &mut Outlet<'_>) {
        while let Some(part) = self.waiting.pop_front_if(|part| {
            let class = part.header.class();
            out.has_room(class) && (class == Class::Posted || self.tags.outstanding() < TAGS)
        }) {
            if part.place.is_none() {
                out.send(&part.header, &part.data);
            } else {
                let Part { header, data, place } = part;
                let due = out.now + self.timeout;
                let tag = self.tags.open(due, TAGS, Part { header, data: Vec::new(), place });
                out.request(&header.with_tag(tag), &data, due);
            }
            self.stuck_at = if self.has_waiting() { out.now + self.timeout } else { Time::NEVER };
        }
    }

    pub fn request_of(&mut self, tag: u32) -> Option<Header> {
        self.tags.get_mut(tag).map(|part| part.header)
    }

    /// Takes a completion. False if no request awaits it.
    pub fn complete(&mut self, completion: &Tlp<'_>, shows_retries: bool) -> bool {
        let header = &completion.header;
        let Some(&mut Part { header: request, place: Some((ticket, start)), .. }) =
            self.tags.get_mut(header.tag())
        else {
            return false;
        };
        let is_probe =
            request.kind().is_some_and(|kind| kind.is_config()) && request.register() == VENDOR_ID;
        let not_ready = VENDOR_NOT_READY.to_le_bytes();
        let (offset, data) = match header.status() {
            Status::Success if header.is_poisoned() => (0, &[][..]),
            Status::Success => {
                (request.data_len().saturating_sub(header.byte_count()), completion.data())
            }
            Status::Retry if is_probe && shows_retries => (0, &not_ready[..]),
            _ => (0, &[][..]),
        };
        let answer = self.answers.get_mut(&ticket).map(|answer| &mut answer.data);
        if let Some(bytes) =
            answer.and_then(|bytes| bytes.get_mut(start + offset..start + offset + data.len()))
        {
            bytes.copy_from_slice(data);
        }
        if header.ends_request() {
            self.tags.close(header.tag());
            self.settle(ticket);
        }
        true
    }

    /// Gives up the requests that have waited too long, and counts them.
    pub fn expire(&mut self, now: Time) -> usize {
        let mut expired = self.tags.expire(now);
        if self.stuck_at <= now {
            self.stuck_at = Time::NEVER;
            let (reads, writes): (Vec<_>, Vec<_>) =
                self.waiting.drain(..).partition(|part| part.place.is_some());
            self.waiting = writes.into();
            expired.extend(reads);
        }
        for (ticket, _) in expired.iter().filter_map(|part| part.place) {
            self.settle(ticket);
        }
        expired.len()
    }

    /// With the link down every read ends at once, and every write is lost.
    pub fn link_down(&mut self) {
        self.expire(Time::NEVER);
        self.waiting.clear();
    }
}
