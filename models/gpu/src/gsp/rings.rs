//! The GSP's end of the command and status queues.

use egpusim_sim::Span;
use egpusim_spec::host::{BusAddr, PAGE_BYTES};
use egpusim_spec::nvidia::queue::*;
use egpusim_spec::nvidia::regs::{Interrupts, VRAM_BAR};
use egpusim_spec::nvidia::rpc::{Alloc, Control, Function, Status};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use super::objects::parse;
use crate::exception::Exception;
use crate::task::Task;

/// Enough for most commands, so that one read fetches them.
const FIRST_READ_BYTES: usize = 512;
const MAX_PAGES: u32 = 4096;
/// More than any command of NVIDIA's has.
const MAX_COMMAND_BYTES: usize = 4 << 20;
/// tinygrad reads this far past a message's end, and prints it as part of a log line.
const TRAILING_ZEROS: usize = 32;
/// How often the GSP looks for room in a full status queue, unless it is rung.
const FULL_POLL: Span = Span::millis(10);

/// One queue: its header's page, then a page for each element.
#[derive(Clone, Debug)]
struct Ring {
    pages: Vec<BusAddr>,
    /// The GSP's own place in it.
    index: u32,
    /// The driver's place in it, when last read.
    driver_index: u32,
}

impl Ring {
    fn new(pages: &[BusAddr], offset: u64, elements: u32) -> Result<Self, Exception> {
        let rest = pages.get((offset / PAGE_BYTES) as usize..).unwrap_or_default();
        match rest.get(..=elements as usize) {
            Some(pages) if offset.is_multiple_of(PAGE_BYTES) && elements > MAX_ELEMENTS => {
                Ok(Self { pages: pages.to_vec(), index: 0, driver_index: 0 })
            }
            _ => Err(Exception::bad_command("a queue is too small, or lies outside its memory")),
        }
    }

    fn elements(&self) -> u32 {
        self.pages.len() as u32 - 1
    }

    fn header(&self) -> BusAddr {
        self.pages[0]
    }

    fn element(&self) -> BusAddr {
        self.pages[1 + self.index as usize]
    }

    fn step(&mut self) {
        self.index = (self.index + 1) % self.elements();
    }

    /// How many elements a writer can still fill.
    fn room(&self) -> u32 {
        (self.driver_index + self.elements() - self.index - 1) % self.elements()
    }
}

#[derive(Clone, Debug)]
pub struct Rings {
    commands: Ring,
    statuses: Ring,
    sent: u32,
    /// A command whose continuation records have not all come.
    unfinished: Option<Message>,
}

impl Rings {
    /// Follows the boot arguments to the queues, and writes the status queue's header.
    pub async fn open(task: &Task, regions: BusAddr) -> Result<Self, Exception> {
        let regions: [BootRegion; 128] = read(task, regions).await?;
        let region = regions.iter().find(|region| region.id == BootRegion::RM_ARGUMENTS);
        let region =
            region.ok_or_else(|| Exception::bad_command("no boot region is named RMARGS"))?;
        let arguments: QueueArguments = read(task, BusAddr(region.address.get())).await?;
        let table_bytes = 8 * arguments.page_count.get().clamp(1, MAX_PAGES) as usize;
        let table = task.read_host(BusAddr(arguments.base.get()), table_bytes).await?;
        let pages = <[U64]>::ref_from_bytes(&table).unwrap_or_default();
        let pages: Vec<_> = pages.iter().map(|page| BusAddr(page.get())).collect();

        let command_offset = arguments.command_queue_offset.get();
        let header_page = Ring::new(&pages, command_offset, MAX_ELEMENTS + 1)?.header();
        let header: QueueHeader = read(task, header_page).await?;
        let expected = QueueHeader::new(header.bytes.get());
        if (QueueHeader { write_index: 0.into(), flags: expected.flags, ..header }) != expected {
            return Err(Exception::bad_command("the command queue's header has an unknown layout"));
        }
        let elements = header.element_count.get();
        let commands = Ring::new(&pages, command_offset, elements)?;
        let statuses = Ring::new(&pages, arguments.status_queue_offset.get(), elements)?;
        task.write_host(statuses.header(), [expected.as_bytes(), &[0; 4]].concat()).await?;
        Ok(Self { commands, statuses, sent: 0, unfinished: None })
    }

    pub fn status_pages(&self) -> Vec<BusAddr> {
        self.statuses.pages.clone()
    }

    /// Reads the driver's place in both queues.
    pub async fn look_for_commands(&mut self, task: &Task) -> Result<(), Exception> {
        let words: [U32; 9] = read(task, self.commands.header()).await?;
        let [written, read] =
            [WRITE_INDEX_OFFSET, READ_INDEX_OFFSET].map(|offset| words[offset as usize / 4].get());
        if written.max(read) >= self.commands.elements() {
            return Err(Exception::bad_command("a queue's index is past its end"));
        }
        (self.commands.driver_index, self.statuses.driver_index) = (written, read);
        Ok(())
    }

    /// The next of the commands that have been seen, joined with its continuation records.
    pub async fn receive(&mut self, task: &Task) -> Result<Option<Message>, Exception> {
        while self.commands.index != self.commands.driver_index {
            let record = self.receive_record(task).await?;
            let is_full = record.body.len() == MAX_BODY_BYTES;
            let continues = record.function == Function::ContinuationRecord as u32;
            let command = match self.unfinished.take() {
                Some(mut command) if continues => {
                    command.body.extend(record.body);
                    command
                }
                Some(_) => return Err(Exception::bad_command("a long command is cut short")),
                None => record,
            };
            if !is_full || command.body.len() >= declared_bytes(&command).min(MAX_COMMAND_BYTES) {
                return Ok(Some(command));
            }
            self.unfinished = Some(command);
        }
        Ok(None)
    }

    async fn receive_record(&mut self, task: &Task) -> Result<Message, Exception> {
        let mut bytes = task.read_host(self.commands.element(), FIRST_READ_BYTES).await?;
        let total = Message::measure(&bytes).map_err(Exception::bad_command)?;
        self.read_on(task, &mut bytes, total).await?;
        let mut record = Message::decode(&bytes);
        // NVIDIA's driver leaves an allocation's parameters out of the length and the checksum.
        if let Ok(record) = &mut record
            && record.function == Function::Alloc as u32
            && record.body.len() == size_of::<Alloc>()
        {
            let end =
                (size_of::<MessageHeader>() + declared_bytes(record)).min(ELEMENT_BYTES as usize);
            self.read_on(task, &mut bytes, end).await?;
            record.body.extend(&bytes[total..end]);
        }
        self.commands.step();
        let read_index = self.commands.index.to_le_bytes().to_vec();
        task.write_host(self.statuses.header() + READ_INDEX_OFFSET, read_index).await?;
        record.map_err(Exception::bad_command)
    }

    /// Reads more of the record that starts with `bytes`, until it has `total`.
    async fn read_on(
        &mut self,
        task: &Task,
        bytes: &mut Vec<u8>,
        total: usize,
    ) -> Result<(), Exception> {
        while bytes.len() < total {
            let offset = bytes.len() % ELEMENT_BYTES as usize;
            if offset == 0 {
                self.commands.step();
            }
            let len = (total - bytes.len()).min(ELEMENT_BYTES as usize - offset);
            bytes.extend(task.read_host(self.commands.element() + offset as u64, len).await?);
        }
        Ok(())
    }

    /// Sends an event, which interrupts through the GSP's falcon too.
    pub async fn announce(
        &mut self,
        task: &Task,
        event: Function,
        body: &[u8],
    ) -> Result<(), Exception> {
        self.send(task, event as u32, Status::Ok, body).await?;
        task.with(|board| board.interrupt_for_event());
        Ok(())
    }

    pub async fn send(
        &mut self,
        task: &Task,
        function: u32,
        status: Status,
        body: &[u8],
    ) -> Result<(), Exception> {
        let (first, rest) = body.split_at(body.len().min(MAX_BODY_BYTES));
        self.send_record(task, function, status, first.to_vec()).await?;
        for part in rest.chunks(MAX_BODY_BYTES) {
            self.send_record(task, Function::ContinuationRecord as u32, status, part.to_vec())
                .await?;
        }
        Ok(())
    }

    async fn send_record(
        &mut self,
        task: &Task,
        function: u32,
        status: Status,
        body: Vec<u8>,
    ) -> Result<(), Exception> {
        let mut bytes =
            Message { sequence: self.sent, function, result: status as u32, body }.encode();
        self.sent = self.sent.wrapping_add(1);
        let elements = Message::elements(bytes.len());
        bytes.resize((bytes.len() + TRAILING_ZEROS).min((elements * ELEMENT_BYTES) as usize), 0);
        while self.statuses.room() < elements {
            self.look_for_commands(task).await?;
            if self.statuses.room() < elements {
                task.park(task.now() + FULL_POLL).await;
            }
        }
        for part in bytes.chunks(ELEMENT_BYTES as usize) {
            task.write_host(self.statuses.element(), part.to_vec()).await?;
            self.statuses.step();
        }
        let write_index = self.statuses.index.to_le_bytes().to_vec();
        task.write_host(self.statuses.header() + WRITE_INDEX_OFFSET, write_index).await?;
        task.with(|board| board.interrupt(Interrupts::GSP));
        Ok(())
    }
}

/// How long a command says that its body is. Only allocations and controls say.
fn declared_bytes(command: &Message) -> usize {
    let declared = match Function::from_repr(command.function) {
        Some(Function::Alloc) => parse::<Alloc>(&command.body)
            .map(|(head, _)| size_of::<Alloc>() + head.parameter_bytes.get() as usize),
        Some(Function::Control) => parse::<Control>(&command.body)
            .map(|(head, _)| size_of::<Control>() + head.parameter_bytes.get() as usize),
        _ => Ok(0),
    };
    declared.unwrap_or(0)
}

/// Reads a bus address, which for boot data may be the GPU's own BAR1.
async fn read<T: FromBytes>(task: &Task, address: BusAddr) -> Result<T, Exception> {
    let own = task.with(|board| {
        let (bar1, len) = (board.bars.get(&VRAM_BAR)?, size_of::<T>() as u64);
        let offset = bar1.contains(&address.0).then(|| address.0 - bar1.start)?;
        if board.taint.covers(offset..offset.saturating_add(len)) {
            board.taint.mislead(task.id);
        }
        board.vram.holds(offset, len).then(|| board.vram.read(offset, len as usize).to_vec())
    });
    let bytes = match own {
        Some(bytes) => bytes,
        None => task.read_host(address, size_of::<T>()).await?,
    };
    Ok(T::read_from_bytes(&bytes).expect("as many bytes were read as the type has"))
}
