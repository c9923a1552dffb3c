//! The RPC queues that the driver shares with the GSP.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::rc::Rc;

use egpusim_spec::host::{BusAddr, HostPages, PAGE_BYTES};
use egpusim_spec::nvidia::queue::{
    BootRegion, ELEMENT_BYTES, Message, MessageHeader, QueueArguments, QueueHeader,
    READ_INDEX_OFFSET, WRITE_INDEX_OFFSET,
};
use egpusim_spec::nvidia::regs;
use egpusim_spec::nvidia::rpc::Function;
use zerocopy::IntoBytes;

use super::hardware::Hardware;
use super::{Error, Failure};
use crate::Cause;

/// Half the usual size, which is still room for the longest message.
const QUEUE_BYTES: u32 = 0x2_0000;
const ELEMENTS: u32 = QUEUE_BYTES / ELEMENT_BYTES - 1;

// One mapping holds the shared memory (its page table and two queues), then the boot arguments.
const COMMAND_QUEUE: u64 = PAGE_BYTES;
const STATUS_QUEUE: u64 = COMMAND_QUEUE + QUEUE_BYTES as u64;
const SHARED_BYTES: u64 = STATUS_QUEUE + QUEUE_BYTES as u64;
const QUEUE_ARGUMENTS: u64 = SHARED_BYTES;
const BOOT_REGIONS: u64 = QUEUE_ARGUMENTS + PAGE_BYTES;

/// Functions from this number on are events.
const FIRST_EVENT: u32 = 0x1000;

/// Where the reply to one command will be put.
pub(super) type Reply = Rc<OnceCell<Message>>;

/// A command for the GSP.
pub(super) struct Request {
    pub function: Function,
    pub body: Vec<u8>,
}

pub(super) struct Gsp {
    base: BusAddr,
    write_index: u32,
    read_index: u32,
    sequence: u32,
    /// Commands for which the queue has had no room yet.
    backlog: VecDeque<Vec<u8>>,
    /// Replies come in the order of their commands.
    awaited: VecDeque<(Function, Reply)>,
}

impl Gsp {
    /// Lays the queues and the boot arguments out in host memory.
    pub fn new(hardware: &Hardware) -> Result<Self, Error> {
        let base = hardware.map(&HostPages::zeroed((BOOT_REGIONS + PAGE_BYTES) as usize))?;
        let page_count = SHARED_BYTES / PAGE_BYTES;
        let pages = (0..page_count).flat_map(|page| (base + page * PAGE_BYTES).0.to_le_bytes());
        hardware.write_host(base, &pages.collect::<Vec<u8>>());
        hardware.write_host(base + COMMAND_QUEUE, QueueHeader::new(QUEUE_BYTES).as_bytes());
        let arguments = QueueArguments {
            base: base.0.into(),
            page_count: (page_count as u32).into(),
            padding: 0.into(),
            command_queue_offset: COMMAND_QUEUE.into(),
            status_queue_offset: STATUS_QUEUE.into(),
        };
        hardware.write_host(base + QUEUE_ARGUMENTS, arguments.as_bytes());
        let region = BootRegion {
            id: BootRegion::RM_ARGUMENTS.into(),
            address: (base + QUEUE_ARGUMENTS).0.into(),
            bytes: PAGE_BYTES.into(),
            attributes: 0.into(),
        };
        hardware.write_host(base + BOOT_REGIONS, region.as_bytes());
        let (backlog, awaited) = Default::default();
        let mut gsp = Self { base, write_index: 0, read_index: 0, sequence: 0, backlog, awaited };
        for function in [Function::SetSystemInfo, Function::SetRegistry] {
            gsp.append(Request { function, body: vec![0; 8] });
        }
        gsp.write_backlog(hardware);
        Ok(gsp)
    }

    /// What goes in the GSP's mailboxes.
    pub fn boot_arguments(&self) -> BusAddr {
        self.base + BOOT_REGIONS
    }

    /// Sends commands behind one doorbell.
    pub fn send(&mut self, hardware: &Hardware, requests: Vec<Request>) -> Vec<Reply> {
        let mut replies = Vec::new();
        for request in requests {
            let reply = Reply::default();
            self.awaited.push_back((request.function, reply.clone()));
            replies.push(reply);
            self.append(request);
        }
        self.flush(hardware);
        replies
    }

    /// Hands replies to those who wait for them, and gives the events. `None` if nothing came.
    pub fn receive(&mut self, hardware: &Hardware) -> Result<Option<Vec<Message>>, Failure> {
        let written = self.read_word(hardware, STATUS_QUEUE + WRITE_INDEX_OFFSET);
        if written == self.read_index {
            return Ok(None);
        }
        let mut events = Vec::new();
        while self.read_index != written {
            let message = self.read_message(hardware, written)?;
            if message.function >= FIRST_EVENT {
                events.push(message);
                continue;
            }
            let awaited = self.awaited.pop_front();
            let (_, reply) = awaited
                .filter(|&(function, _)| function as u32 == message.function)
                .ok_or_else(|| damaged("a reply answers no command"))?;
            reply.get_or_init(|| message);
        }
        let own_index = self.base + COMMAND_QUEUE + READ_INDEX_OFFSET;
        hardware.write_host(own_index, &self.read_index.to_le_bytes());
        self.flush(hardware);
        Ok(Some(events))
    }

    fn append(&mut self, Request { function, body }: Request) {
        let message =
            Message { sequence: self.sequence, function: function as u32, result: 0, body };
        self.sequence = self.sequence.wrapping_add(1);
        self.backlog.push_back(message.encode());
    }

    fn flush(&mut self, hardware: &Hardware) {
        if self.write_backlog(hardware) {
            hardware.write(regs::RPC_DOORBELL, 0);
        }
    }

    /// Moves as many commands to the queue as fit, and says whether any did.
    fn write_backlog(&mut self, hardware: &Hardware) -> bool {
        if self.backlog.is_empty() {
            return false;
        }
        let read = self.read_word(hardware, STATUS_QUEUE + READ_INDEX_OFFSET) % ELEMENTS;
        let before = self.write_index;
        loop {
            let room = (read + ELEMENTS - self.write_index - 1) % ELEMENTS;
            let fits = |bytes: &mut Vec<u8>| Message::elements(bytes.len()) <= room;
            let Some(bytes) = self.backlog.pop_front_if(fits) else { break };
            for element in bytes.chunks(ELEMENT_BYTES as usize) {
                hardware.write_host(self.element(COMMAND_QUEUE, self.write_index), element);
                self.write_index = (self.write_index + 1) % ELEMENTS;
            }
        }
        let index = self.base + COMMAND_QUEUE + WRITE_INDEX_OFFSET;
        hardware.write_host(index, &self.write_index.to_le_bytes());
        self.write_index != before
    }

    fn read_message(&mut self, hardware: &Hardware, written: u32) -> Result<Message, Failure> {
        if written >= ELEMENTS {
            return Err(damaged(format_args!("its write index is {written}")));
        }
        let mut bytes = vec![0; size_of::<MessageHeader>()];
        hardware.read_host(self.element(STATUS_QUEUE, self.read_index), &mut bytes);
        bytes.resize(Message::measure(&bytes).map_err(damaged)?, 0);
        for element in bytes.chunks_mut(ELEMENT_BYTES as usize) {
            if self.read_index == written {
                return Err(damaged("a message runs past its write index"));
            }
            hardware.read_host(self.element(STATUS_QUEUE, self.read_index), element);
            self.read_index = (self.read_index + 1) % ELEMENTS;
        }
        Message::decode(&bytes).map_err(damaged)
    }

    fn element(&self, queue: u64, index: u32) -> BusAddr {
        self.base + queue + u64::from((index + 1) * ELEMENT_BYTES)
    }

    fn read_word(&self, hardware: &Hardware, offset: u64) -> u32 {
        let mut word = [0; 4];
        hardware.read_host(self.base + offset, &mut word);
        u32::from_le_bytes(word)
    }
}

fn damaged(how: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::DataCorruption, format!("the GSP's queue is damaged: {how}"))
}
