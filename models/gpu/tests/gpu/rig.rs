//! The least driver that boots the GPU and feeds its channels.
//!
//! Every address space maps the first 8 MiB of VRAM at [`VRAM`] and all host memory at [`HOST`].

use std::ops::{Deref, DerefMut};

use egpusim_gpu::{Config, Model};
use egpusim_sim::Span;
use egpusim_spec::host::BusAddr;
use egpusim_spec::nvidia::control::Command;
use egpusim_spec::nvidia::fault::{ChannelFault, FaultKind};
use egpusim_spec::nvidia::fifo::{Addressing, GpEntry, MethodHeader, USERD_GP_PUT};
use egpusim_spec::nvidia::info::StaticInfo;
use egpusim_spec::nvidia::method::{compute, copy, host};
use egpusim_spec::nvidia::mmu::{Entry, LEVELS, Location};
use egpusim_spec::nvidia::queue::*;
use egpusim_spec::nvidia::regs::*;
use egpusim_spec::nvidia::rpc::*;
use egpusim_spec::nvidia::{falcon, fifo};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::bench::{Bench, HOST_BYTES};

pub const VRAM: u64 = 1 << 32;
pub const HOST: u64 = VRAM + (1 << 28);
/// From here on, both memories are the tests' own.
pub const DATA: u64 = 1 << 20;
pub const CLIENT: u32 = 1;
pub const DEVICE: u32 = 2;

const BOOT_REGIONS: u64 = 0;
const ARGUMENTS: u64 = 0x1000;
const SHARED: u64 = 0x2000;
const COMMANDS: u64 = SHARED + 0x1000;
const STATUSES: u64 = COMMANDS + QUEUE_BYTES as u64;
const ELEMENTS: u32 = QUEUE_BYTES / ELEMENT_BYTES - 1;
pub const TABLES: u64 = 0x1000;
const RING_ENTRIES: u32 = 4;

pub struct Rig {
    bench: Bench,
    sent: u32,
    received: u32,
    handles: u32,
    pub events: Vec<Message>,
}

/// Its ring, USERD and pushbuffers share 64 KiB of VRAM.
#[derive(Clone)]
pub struct Channel {
    pub handle: u32,
    pub token: u32,
    pub memory: u64,
    put: u32,
}

impl Deref for Rig {
    type Target = Bench;

    fn deref(&self) -> &Bench {
        &self.bench
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Bench {
        &mut self.bench
    }
}

impl Rig {
    pub fn cold(config: &Config) -> Self {
        Self { bench: Bench::new(config), sent: 0, received: 0, handles: DEVICE, events: vec![] }
    }

    pub fn fork(&self) -> Option<Self> {
        Some(Self { bench: self.bench.fork()?, events: vec![], ..*self })
    }

    pub fn booted() -> Self {
        Self::booted_with(&Config::preset(Model::Rtx4090))
    }

    pub fn booted_with(config: &Config) -> Self {
        let mut rig = Self::cold(config);
        rig.run_falcon(falcon::GSP);
        assert_eq!(rig.start_gsp(), 0);
        rig.await_message(Function::InitDone).expect("the GSP starts");
        rig.alloc_as(0, CLIENT, Class::Root as u32, &[]);
        rig.alloc_as(CLIENT, DEVICE, Class::Device as u32, &[]);
        rig.map_memory();
        rig
    }

    pub fn run_falcon(&mut self, base: u64) {
        self.set_register(base + falcon::CPUCTL, falcon::START);
        self.run_for(Span::millis(2));
        assert_eq!(self.register(base + falcon::CPUCTL), falcon::HALTED);
    }

    /// Lays out the queues and runs the booter, whose result it gives.
    pub fn start_gsp(&mut self) -> u32 {
        let pages: Vec<u64> = (SHARED..STATUSES + u64::from(QUEUE_BYTES)).step_by(4096).collect();
        let arguments = [SHARED, pages.len() as u64, COMMANDS - SHARED, STATUSES - SHARED];
        self.put_host(BOOT_REGIONS, [BootRegion::RM_ARGUMENTS, ARGUMENTS].as_bytes());
        self.put_host(ARGUMENTS, arguments.as_bytes());
        self.put_host(SHARED, pages.as_bytes());
        self.put_host(COMMANDS, QueueHeader::new(QUEUE_BYTES).as_bytes());
        self.set_register(falcon::GSP + falcon::RISCV_BCR_CTRL, falcon::SELECT_RISCV);
        self.set_register(falcon::GSP + falcon::MAILBOX0, BOOT_REGIONS as u32);
        self.run_falcon(falcon::SEC2);
        self.register(falcon::SEC2 + falcon::MAILBOX0)
    }

    pub fn send_raw(&mut self, bytes: &[u8]) {
        for part in bytes.chunks(ELEMENT_BYTES as usize) {
            let element = COMMANDS + u64::from((1 + self.sent) * ELEMENT_BYTES);
            self.put_host(element, part);
            self.sent = (self.sent + 1) % ELEMENTS;
        }
        self.bench.put_host(COMMANDS + WRITE_INDEX_OFFSET, self.sent.as_bytes());
        self.set_register(RPC_DOORBELL, 0);
    }

    /// The next message of a function, within 100 ms. Others go to `events`.
    pub fn await_message(&mut self, function: Function) -> Option<Message> {
        self.await_number(function as u32)
    }

    pub fn await_number(&mut self, function: u32) -> Option<Message> {
        loop {
            let received = self.received;
            let has_news =
                |bench: &Bench| bench.host_word(STATUSES + WRITE_INDEX_OFFSET) != received;
            self.run_until(Span::millis(100), has_news)?;
            let ring =
                &self.host[STATUSES as usize..][ELEMENT_BYTES as usize..QUEUE_BYTES as usize];
            let (wrapped, rest) = ring.split_at((received * ELEMENT_BYTES) as usize);
            let bytes = [rest, wrapped].concat();
            let message = Message::decode(&bytes).unwrap();
            self.received =
                (received + Message::elements(Message::measure(&bytes).unwrap())) % ELEMENTS;
            self.bench.put_host(COMMANDS + READ_INDEX_OFFSET, self.received.as_bytes());
            if message.function == function {
                return Some(message);
            }
            self.events.push(message);
        }
    }

    pub fn call(&mut self, function: u32, body: Vec<u8>) -> Option<Message> {
        self.send_raw(&Message { sequence: 0, function, result: 0, body }.encode());
        self.await_number(function)
    }

    pub fn alloc_as(&mut self, parent: u32, object: u32, class: u32, parameters: &[u8]) -> Status {
        let head = [CLIENT, parent, object, class, 0, parameters.len() as u32, 0, 0];
        let reply = self.call(Function::Alloc as u32, [head.as_bytes(), parameters].concat());
        Status::from_repr(reply.unwrap().result).unwrap()
    }

    pub fn alloc(&mut self, class: Class, parameters: &[u8]) -> u32 {
        self.handles += 1;
        assert_eq!(self.alloc_as(DEVICE, self.handles, class as u32, parameters), Status::Ok);
        self.handles
    }

    pub fn free(&mut self, object: u32) {
        let reply = self.call(Function::Free as u32, [CLIENT, 0, object, 0].as_bytes().to_vec());
        assert_eq!(reply.unwrap().result, 0);
    }

    /// The parameters that come back, if the command succeeds.
    pub fn control(&mut self, object: u32, command: Command, parameters: &[u8]) -> Option<Vec<u8>> {
        let head = [CLIENT, object, command as u32, 0, parameters.len() as u32, 0];
        let mut reply =
            self.call(Function::Control as u32, [head.as_bytes(), parameters].concat())?;
        (reply.result == 0).then(|| reply.body.split_off(size_of::<Control>()))
    }

    pub fn static_info(&mut self) -> StaticInfo {
        let reply = self.call(Function::GetStaticInfo as u32, vec![0; size_of::<StaticInfo>()]);
        StaticInfo::read_from_bytes(&reply.unwrap().body).unwrap()
    }

    fn map_memory(&mut self) {
        for (table, level) in (TABLES..).step_by(4096).zip(&LEVELS[..3]) {
            let entry = Entry::Table(table + 4096).encode();
            self.write(VRAM_BAR, table + level.table_offset(VRAM), entry.as_bytes());
        }
        for offset in (0..HOST_BYTES as u64).step_by(2 << 20) {
            self.map(VRAM + offset, Location::Vram(offset));
            self.map(HOST + offset, Location::Host(BusAddr(offset)));
        }
    }

    /// Where the entry of the 2 MiB page at `address` is in VRAM.
    pub fn entry_of(address: u64) -> u64 {
        TABLES + 3 * 4096 + LEVELS[3].page_offset(address)
    }

    /// Maps a 2 MiB page, without telling the TLB.
    pub fn map(&mut self, address: u64, location: Location) {
        let entry = Entry::Page { location, read_only: false }.encode();
        self.write(VRAM_BAR, Self::entry_of(address), entry.as_bytes());
    }

    pub fn space(&mut self) -> u32 {
        let space = self.alloc(Class::VaSpace, &[]);
        let mut body = SetPageDirectory::new_zeroed();
        (body.client, body.va_space, body.root) = (CLIENT.into(), space.into(), TABLES.into());
        self.call(Function::SetPageDirectory as u32, body.as_bytes().to_vec()).unwrap();
        space
    }

    pub fn channel_in(&mut self, space: u32) -> Channel {
        self.channel_with(space, |_| {})
    }

    pub fn channel_with(&mut self, space: u32, edit: impl Fn(&mut ChannelParameters)) -> Channel {
        let memory = u64::from(self.handles) << 16;
        let mut parameters = ChannelParameters::new_zeroed();
        parameters.ring_address.set(VRAM + memory + fifo::USERD_BYTES);
        parameters.ring_entries.set(RING_ENTRIES);
        parameters.va_space.set(space);
        parameters.userd.base.set(memory);
        parameters.userd.address_space.set(MemoryDescriptor::VRAM);
        edit(&mut parameters);
        let handle = self.alloc(Class::Channel, parameters.as_bytes());
        let token = self.control(handle, Command::WorkSubmitToken, &[0; 4]).unwrap();
        Channel { handle, token: u32::read_from_bytes(&token).unwrap(), memory, put: 0 }
    }

    /// A channel in an address space of its own.
    pub fn channel(&mut self) -> Channel {
        let space = self.space();
        self.channel_in(space)
    }

    pub fn submit(&mut self, channel: &mut Channel, commands: &[Vec<u32>]) {
        let (words, slot) = (commands.concat(), u64::from(channel.put));
        let pushbuffer = channel.memory + 0x2000 * (1 + slot);
        let entry = GpEntry { address: VRAM + pushbuffer, words: words.len() as u32 }.encode();
        channel.put = (channel.put + 1) % RING_ENTRIES;
        self.write(VRAM_BAR, pushbuffer, words.as_bytes());
        self.write(VRAM_BAR, channel.memory + fifo::USERD_BYTES + 8 * slot, entry.as_bytes());
        self.write(VRAM_BAR, channel.memory + USERD_GP_PUT, channel.put.as_bytes());
        self.set_register(DOORBELL, channel.token);
    }

    /// How long until the host's word at `address` is 1, within a minute.
    pub fn wait(&mut self, address: u64) -> Option<Span> {
        self.run_until(Span::secs(60), |bench| bench.host_word(address) == 1)
    }

    /// The next fault event, and its sentence.
    pub fn fault(&mut self) -> (FaultKind, ChannelFault, String) {
        let message = self.await_message(Function::ChannelFault).expect("a fault is reported");
        let (fault, text) = ChannelFault::read_from_prefix(&message.body).unwrap();
        (
            FaultKind::from_repr(fault.kind.get()).unwrap(),
            fault,
            str::from_utf8(text).unwrap().into(),
        )
    }
}

pub fn methods(subchannel: u32, method: u32, values: &[u32]) -> Vec<u32> {
    let count = values.len() as u32;
    let header = MethodHeader { addressing: Addressing::Incrementing, subchannel, method, count };
    [&[header.encode()], values].concat()
}

fn semaphore(address: u64, operation: host::Operation) -> Vec<u32> {
    methods(0, host::SEM_ADDR_LO, &[address as u32, (address >> 32) as u32, 1, 0, operation as u32])
}

/// Writes 1 at `address`.
pub fn release(address: u64) -> Vec<u32> {
    semaphore(address, host::Operation::Release)
}

/// Waits for 1 at `address`.
pub fn acquire(address: u64) -> Vec<u32> {
    semaphore(address, host::Operation::AcquireCircular)
}

pub fn copy_with(to: u64, from: u64, len: u32, flags: copy::Launch) -> Vec<u32> {
    let addresses = [(from >> 32) as u32, from as u32, (to >> 32) as u32, to as u32];
    let launch =
        methods(copy::SUBCHANNEL, copy::LAUNCH_DMA, &[(copy::Launch::COPY | flags).bits()]);
    let length = methods(copy::SUBCHANNEL, copy::LINE_LENGTH_IN, &[len]);
    [methods(copy::SUBCHANNEL, copy::OFFSET_IN_UPPER, &addresses), length, launch].concat()
}

pub fn copy(to: u64, from: u64, len: u32) -> Vec<u32> {
    copy_with(to, from, len, copy::Launch::empty())
}

/// Full load, for this long at a 4090's boost clock.
pub fn burn(span: Span) -> Vec<u32> {
    let cycles = span.as_nanos() * 2520 / 1000;
    let data = |word| methods(compute::SUBCHANNEL, compute::BUILT_IN_DATA, &[word]);
    let launch =
        methods(compute::SUBCHANNEL, compute::BUILT_IN_LAUNCH, &[compute::BuiltIn::Burn as u32]);
    [data(cycles as u32), data((cycles >> 32) as u32), data(100), launch].concat()
}
