//! A bus that alters some of what passes through it. Changing a real driver's traffic reaches
//! far deeper than making traffic up.

use std::cell::{Cell, RefCell};
use std::mem::offset_of;
use std::ops::Range;
use std::rc::Rc;

use egpusim_driver::Pending;
use egpusim_spec::host::BusAddr;
use egpusim_spec::nvidia::queue::{Message, MessageHeader};
use egpusim_spec::port::{HostEvent, PortId, PortInfo};
use egpusim_spec::usb4::host_interface::RECEIVE;
use egpusim_testbed::bus::{Bus, Reply, Request};

use crate::moves::{Fields, seal_control};

/// The kinds of traffic, which are counted apart so that the rare ones get their share.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    /// Register writes, and ring pointers.
    ShortWrite,
    /// Pushbuffers, QMDs, page tables and code.
    LongWrite,
    /// RPCs, and the GSP's boot arguments.
    MemoryWrite,
    ConfigReply,
    RegisterReply,
    /// Semaphores, the GSP's replies and events, and the host interface's rings.
    MemoryReply,
    /// Interrupts and control packets.
    Event,
    /// The words that a router's answer has read, by whichever way it comes.
    RouterWords,
}

/// The route and the access, which come before them.
const CONTROL_HEADER_BYTES: usize = 12;

/// The XOR of an RPC message's other words.
const RPC_CHECKSUM: Range<usize> =
    offset_of!(MessageHeader, checksum)..offset_of!(MessageHeader, sequence);

/// Changes some bytes in a stretch of the items of one kind of traffic.
struct Edit {
    traffic: Traffic,
    to_skip: u8,
    left: u32,
    offset: usize,
    flips: bool,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Edits {
    edits: RefCell<Vec<Edit>>,
    /// Whether anything has been changed that came from the host's own hardware, or went to it.
    has_hit_host: Cell<bool>,
}

impl Edits {
    pub fn arm(&self, traffic: Traffic, [to_skip, form, low, high, bytes @ ..]: Fields) {
        let left = [1, 1, 1, 1, 2, 4, 16, u32::MAX][usize::from(form & 7)];
        let len = [1, 1, 1, 2, 4, 4, 8, bytes.len()][usize::from(form >> 3 & 7)];
        let (offset, flips) = (usize::from(u16::from_le_bytes([low, high])), form >> 6 == 3);
        // Random bytes seldom bring a field to the edge of its range.
        let (offset, bytes) = match form >> 6 {
            1 => (offset & !3, vec![0; 4]),
            2 if form & 8 != 0 => (offset & !3, vec![0xff; 4]),
            _ => (offset, bytes[..len].into()),
        };
        self.edits.borrow_mut().push(Edit { traffic, to_skip, left, offset, flips, bytes });
    }

    pub fn are_spent(&self) -> bool {
        self.edits.borrow().is_empty()
    }

    /// Drops those that are left, and says whether any has hit the host's own hardware.
    pub fn stop(&self) -> bool {
        self.edits.take();
        self.has_hit_host.get()
    }

    /// Counts an item, and says whether it was changed.
    fn apply(&self, traffic: Traffic, is_hosts: bool, data: &mut [u8]) -> bool {
        let mut is_changed = false;
        self.edits.borrow_mut().retain_mut(|edit| {
            if edit.traffic == traffic && edit.to_skip > 0 {
                edit.to_skip -= 1;
            } else if edit.traffic == traffic {
                let start = edit.offset.checked_rem(data.len()).unwrap_or_default();
                for (old, &new) in data[start..].iter_mut().zip(&edit.bytes) {
                    *old = if edit.flips { *old ^ new } else { new };
                }
                (edit.left, is_changed) = (edit.left - 1, true);
            }
            edit.left > 0
        });
        self.has_hit_host.update(|has| has || is_changed && is_hosts);
        is_changed
    }

    /// As [`Self::apply`], to a control packet, which keeps a right CRC.
    fn apply_to_control(&self, traffic: Traffic, packet: &mut [u8]) {
        let Some((body, _)) = packet.split_last_chunk_mut::<4>() else { return };
        let is_hosts = body.get(7) == Some(&0);
        let words = body.get_mut(CONTROL_HEADER_BYTES..).filter(|words| !words.is_empty());
        let is_changed = words.is_some_and(|it| self.apply(Traffic::RouterWords, is_hosts, it));
        if self.apply(traffic, is_hosts, body) || is_changed {
            let sealed = seal_control(body.into());
            packet.copy_from_slice(&sealed);
        }
    }

    /// As [`Self::apply`], but a whole RPC message or control packet keeps a right checksum.
    fn apply_to_memory(&self, traffic: Traffic, is_hosts: bool, data: &mut [u8]) {
        let is_sealed = |(body, _): (&[u8], &[u8; 4])| seal_control(body.into()) == data;
        if is_hosts
            && traffic == Traffic::MemoryReply
            && data.split_last_chunk().is_some_and(is_sealed)
        {
            return self.apply_to_control(traffic, data);
        }
        let Ok(message) = Message::decode(data) else {
            self.apply(traffic, is_hosts, data);
            return;
        };
        let len = size_of::<MessageHeader>() + message.body.len();
        if self.apply(traffic, is_hosts, &mut data[RPC_CHECKSUM.end..len]) {
            // The checksum covers the length that the message now claims.
            let len = Message::measure(data).map_or(len, |claimed| claimed.min(data.len()));
            data[RPC_CHECKSUM].fill(0);
            for at in (0..len).filter(|at| !RPC_CHECKSUM.contains(at)) {
                data[RPC_CHECKSUM.start + at % 4] ^= data[at];
            }
        }
    }

    fn apply_to_event(&self, event: HostEvent) -> HostEvent {
        match event {
            HostEvent::Interrupt(data) => {
                let mut bytes = data.to_le_bytes();
                // It may be the root port's, which sends no more until it is served.
                self.apply(Traffic::Event, true, &mut bytes);
                HostEvent::Interrupt(u32::from_le_bytes(bytes))
            }
            HostEvent::Control { pdf, mut bytes } => {
                let mut pdf = [pdf];
                self.apply(Traffic::Event, bytes.get(7) == Some(&0), &mut pdf);
                self.apply_to_control(Traffic::Event, &mut bytes);
                HostEvent::Control { pdf: pdf[0], bytes }
            }
            other => other,
        }
    }
}

/// It leaves all but the first port alone.
pub struct Meddler {
    inner: Rc<dyn Bus>,
    edits: Rc<Edits>,
    info: PortInfo,
    /// The page of the host interface's rings, by the low word that it was last given.
    ring_page: Cell<Option<u32>>,
}

impl Meddler {
    pub fn new(inner: Rc<dyn Bus>, edits: Rc<Edits>) -> Self {
        let Reply::PortInfo(info) = inner.request(PortId(0), Request::PortInfo) else {
            unreachable!("a bus gives each request its own kind of reply");
        };
        Self { inner, edits, info, ring_page: Cell::default() }
    }

    fn is_host_interface(&self, BusAddr(address): BusAddr) -> bool {
        !self.info.low_window.contains(&address) && !self.info.high_window.contains(&address)
    }

    fn is_ring(&self, BusAddr(address): BusAddr) -> bool {
        self.ring_page.get() == Some(address as u32 >> 12)
    }

    fn later<T: 'static>(
        &self,
        reply: Pending<T>,
        alter: impl FnOnce(&Edits, T) -> T + 'static,
    ) -> Pending<T> {
        let edits = self.edits.clone();
        Box::pin(async move { alter(&edits, reply.await) })
    }

    fn pass_on(&self, port: PortId, request: Request<'_>) -> Reply {
        match request {
            Request::MmioWrite { address, data } if !self.edits.are_spent() => {
                let traffic = if data.len() > 4 { Traffic::LongWrite } else { Traffic::ShortWrite };
                let data = &mut data.to_vec();
                self.edits.apply(traffic, self.is_host_interface(address), data);
                self.inner.request(port, Request::MmioWrite { address, data })
            }
            Request::DmaWrite { address, data } if !self.edits.are_spent() => {
                let data = &mut data.to_vec();
                self.edits.apply_to_memory(Traffic::MemoryWrite, self.is_ring(address), data);
                self.inner.request(port, Request::DmaWrite { address, data })
            }
            _ => self.inner.request(port, request),
        }
    }
}

impl Bus for Meddler {
    fn request(&self, port: PortId, mut request: Request<'_>) -> Reply {
        if port != PortId(0) {
            return self.inner.request(port, request);
        }
        let reply = self.pass_on(port, request.reborrow());
        let awaited = match request {
            Request::MmioWrite { address, data: &[a, b, c, d] }
                if self.is_host_interface(address)
                    && address.0 & 0x3_ffff == RECEIVE.address_low =>
            {
                self.ring_page.set(Some(u32::from_le_bytes([a, b, c, d]) >> 12));
                None
            }
            _ if self.edits.are_spent() => None,
            Request::ConfigRead { function, .. } => {
                Some((Traffic::ConfigReply, function.bus() == self.info.root_port.bus()))
            }
            Request::MmioRead { address, .. } => {
                Some((Traffic::RegisterReply, self.is_host_interface(address)))
            }
            Request::DmaRead { address, data } => {
                self.edits.apply_to_memory(Traffic::MemoryReply, self.is_ring(address), data);
                None
            }
            _ => None,
        };
        match (reply, awaited) {
            (Reply::Completion(data), Some((traffic, is_hosts))) => {
                Reply::Completion(self.later(data, move |edits, mut data| {
                    edits.apply(traffic, is_hosts, &mut data);
                    data
                }))
            }
            (Reply::Event(event), _) => Reply::Event(self.later(event, Edits::apply_to_event)),
            (reply, _) => reply,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_rpc_message_can_lie_about_its_length_under_a_right_checksum() {
        let mut bytes = Message { sequence: 3, function: 4, result: 0, body: vec![7; 8] }.encode();
        let (edits, mut fields) = (Edits::default(), Fields::default());
        let length = offset_of!(MessageHeader, length);
        (fields[2], fields[4]) = ((length - RPC_CHECKSUM.end) as u8, bytes[length] - 4);
        edits.arm(Traffic::MemoryReply, fields);
        edits.apply_to_memory(Traffic::MemoryReply, false, &mut bytes);
        assert_eq!(Message::decode(&bytes).unwrap().body, [7; 4]);
    }
}
