//! A bus that alters some of what passes through it. Changing a real driver's traffic reaches
//! far deeper than making traffic up.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use arbitrary::{Result, Unstructured};
use egpusim_driver::Pending;
use egpusim_spec::nvidia::queue::Message;
use egpusim_spec::port::{HostEvent, PortId};
use egpusim_testbed::bus::{Bus, Reply, Request};

use crate::fuzz::packets::seal_control;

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
    /// Semaphores, and the GSP's replies and events.
    MemoryReply,
    Event,
}

/// Writes `bytes` somewhere in the items of one kind of traffic whose numbers are in `items`.
pub struct Edit {
    traffic: Traffic,
    items: Range<u32>,
    offset: usize,
    bytes: Vec<u8>,
}

impl Edit {
    /// An edit to one of `kinds`, each of which comes with about how many items a run has.
    pub fn draw(input: &mut Unstructured<'_>, kinds: &[(Traffic, u32)]) -> Result<Self> {
        let &(traffic, usual) = input.choose(kinds)?;
        let first = input.int_in_range(0..=usual)?;
        let items = first..first + input.choose(&[1, 1, 1, 1, 2, 16, 1 << 30])?;
        let (offset, len) =
            (input.arbitrary::<u16>()?.into(), *input.choose(&[1, 1, 2, 4, 8, 32])?);
        Ok(Self { traffic, items, offset, bytes: input.bytes(len)?.into() })
    }

    fn apply(&self, data: &mut [u8]) {
        let start = self.offset.checked_rem(data.len()).unwrap_or_default();
        data[start..].iter_mut().zip(&self.bytes).for_each(|(old, new)| *old = *new);
    }
}

#[derive(Default)]
pub struct Edits {
    edits: Vec<Edit>,
    seen: [Cell<u32>; Traffic::Event as usize + 1],
}

impl Edits {
    pub fn draw(input: &mut Unstructured<'_>, kinds: &[(Traffic, u32)], most: usize) -> Self {
        let edits = std::iter::from_fn(|| Edit::draw(input, kinds).ok()).take(most).collect();
        Self { edits, ..Self::default() }
    }

    /// Counts an item, and says whether it was changed.
    fn apply(&self, traffic: Traffic, data: &mut [u8]) -> bool {
        let seen = &self.seen[traffic as usize];
        let number = seen.replace(seen.get() + 1);
        let due =
            self.edits.iter().filter(|it| it.traffic == traffic && it.items.contains(&number));
        due.map(|edit| edit.apply(data)).count() > 0
    }

    /// As [`Self::apply`], but a whole RPC message keeps a right checksum.
    fn apply_to_memory(&self, traffic: Traffic, data: &mut [u8]) {
        let Ok(mut message) = Message::decode(data) else {
            self.apply(traffic, data);
            return;
        };
        let mut words = [message.function, message.result].map(u32::to_le_bytes).concat();
        words.append(&mut message.body);
        self.apply(traffic, &mut words);
        message.body = words.split_off(8);
        [message.function, message.result] =
            [0, 1].map(|index| u32::from_le_bytes(words.as_chunks().0[index]));
        data.iter_mut().zip(message.encode()).for_each(|(old, new)| *old = new);
    }

    fn apply_to_event(&self, event: HostEvent) -> HostEvent {
        match event {
            HostEvent::Interrupt(data) => {
                let mut bytes = data.to_le_bytes();
                self.apply(Traffic::Event, &mut bytes);
                HostEvent::Interrupt(u32::from_le_bytes(bytes))
            }
            HostEvent::Control { pdf, bytes } => {
                let mut body = [&[pdf], &bytes[..bytes.len().saturating_sub(4)]].concat();
                match self.apply(Traffic::Event, &mut body) {
                    true => HostEvent::Control { pdf: body.remove(0), bytes: seal_control(body) },
                    false => HostEvent::Control { pdf, bytes },
                }
            }
            other => other,
        }
    }
}

pub struct Meddler {
    pub inner: Rc<dyn Bus>,
    pub edits: Rc<Edits>,
}

impl Meddler {
    fn later<T: 'static>(
        &self,
        reply: Pending<T>,
        alter: impl FnOnce(&Edits, T) -> T + 'static,
    ) -> Pending<T> {
        let edits = self.edits.clone();
        Box::pin(async move { alter(&edits, reply.await) })
    }
}

impl Bus for Meddler {
    fn request(&self, port: PortId, mut request: Request<'_>) -> Reply {
        let reply = match request {
            Request::MmioWrite { address, data } => {
                let traffic = if data.len() > 4 { Traffic::LongWrite } else { Traffic::ShortWrite };
                let data = &mut data.to_vec();
                self.edits.apply(traffic, data);
                self.inner.request(port, Request::MmioWrite { address, data })
            }
            Request::DmaWrite { address, data } => {
                let data = &mut data.to_vec();
                self.edits.apply_to_memory(Traffic::MemoryWrite, data);
                self.inner.request(port, Request::DmaWrite { address, data })
            }
            _ => self.inner.request(port, request.reborrow()),
        };
        let traffic = match request {
            Request::ConfigRead { .. } => Some(Traffic::ConfigReply),
            Request::MmioRead { .. } => Some(Traffic::RegisterReply),
            Request::DmaRead { data, .. } => {
                self.edits.apply_to_memory(Traffic::MemoryReply, data);
                None
            }
            _ => None,
        };
        match (reply, traffic) {
            (Reply::Completion(data), Some(traffic)) => {
                Reply::Completion(self.later(data, move |edits, mut data| {
                    edits.apply(traffic, &mut data);
                    data
                }))
            }
            (Reply::Event(event), _) => Reply::Event(self.later(event, Edits::apply_to_event)),
            (reply, _) => reply,
        }
    }
}
