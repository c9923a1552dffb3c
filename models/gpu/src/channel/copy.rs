//! The copy engines. Block-linear layouts and remapped sources are left out.

use std::collections::VecDeque;

use crc32fast::Hasher;
use egpusim_pcie::TransferId;
use egpusim_sim::Span;
use egpusim_spec::host::BusAddr;
use egpusim_spec::nvidia::method::copy::*;
use egpusim_spec::nvidia::mmu::Location;
use egpusim_spec::nvidia::sensors::Engine;

use super::Channel;
use super::memory::Extent;
use crate::dma::{Order, Store};
use crate::exception::Exception;
use crate::records;

/// The most bytes, and the most transfers, that an engine has on the link at once.
const WINDOW_BYTES: u64 = 16 << 20;
const WINDOW_TRANSFERS: usize = 32;
/// The most that goes through the engine's own buffer at once.
const BUFFER_BYTES: u64 = 1 << 20;
/// Zeroing this much gives the pages back to the host. Less is likely to be written again soon.
const SPARSE_BYTES: u64 = 4 << 20;
/// The offset methods hold 49 bits.
const PHYSICAL_MASK: u64 = (1 << 49) - 1;
/// The flags that only order or flush, which a channel that does one thing at a time may ignore.
const HINTS: u32 = 1 << 5 | 1 << 11 | 1 << 25 | 1 << 26;

#[derive(Clone, Copy)]
enum Start {
    Virtual(u64),
    Physical(Location),
}

/// One end of a copy.
#[derive(Clone, Copy)]
struct Surface {
    start: Start,
    pitch: u64,
    is_written: bool,
}

/// Where a copy's bytes come from.
enum Source {
    Memory(Surface),
    /// One element, repeated.
    Pattern(Vec<u8>),
}

struct Plan {
    source: Source,
    destination: Surface,
    line_bytes: u64,
    lines: u64,
    wants_checksum: bool,
}

impl Plan {
    /// Whether it is a large fill with zeros, whose bytes need not be made.
    fn only_clears(&self) -> bool {
        let is_zero = matches!(&self.source, Source::Pattern(it) if it.iter().all(|&it| it == 0));
        is_zero && self.line_bytes >= SPARSE_BYTES && !self.wants_checksum
    }
}

/// A copy under way.
struct Flow {
    engine: Engine,
    /// Transfers on the link and their lengths, oldest first.
    window: VecDeque<(TransferId, u64)>,
    crc: Hasher,
}

impl Channel<'_> {
    pub(super) async fn copy_method(&mut self, method: u32, value: u32) -> Result<(), Exception> {
        match method {
            SET_SEMAPHORE_A..=SET_SEMAPHORE_PAYLOAD
            | SET_SRC_PHYS_MODE..=SET_DST_PHYS_MODE
            | OFFSET_IN_UPPER..=LINE_COUNT
            | SET_REMAP_CONST_A..=SET_REMAP_COMPONENTS => Ok(()),
            LAUNCH_DMA => match Launch::from_bits(value & !HINTS) {
                Some(flags) => self.launch_copy(flags).await,
                None => Err(self.unsupported(format!("a copy with flags {value:#x}"))),
            },
            _ => Err(self.unsupported(format!("copy method {method:#x}"))),
        }
    }

    async fn launch_copy(&self, flags: Launch) -> Result<(), Exception> {
        let mut crc = 0;
        if flags.intersects(Launch::PIPELINED | Launch::NON_PIPELINED) {
            crc = self.copy(&self.plan(flags)?).await?;
        }
        let address = self.wide_value(SUBCHANNEL, SET_SEMAPHORE_A, SET_SEMAPHORE_B);
        let checksum = if flags.contains(Launch::CHECKSUM) { u64::from(crc) << 32 } else { 0 };
        let payload = checksum | u64::from(self.value(SUBCHANNEL, SET_SEMAPHORE_PAYLOAD));
        if flags.contains(Launch::RELEASE_FOUR_WORDS) {
            self.release(address, payload, 16).await?;
        } else if flags.contains(Launch::RELEASE_ONE_WORD) {
            self.release(address, payload, 4).await?;
        }
        if flags.contains(Launch::INTERRUPT) {
            self.interrupt();
        }
        Ok(())
    }

    fn plan(&self, flags: Launch) -> Result<Plan, Exception> {
        let value = |method| u64::from(self.value(SUBCHANNEL, method));
        let (source, element_bytes, layouts) = if flags.contains(Launch::REMAP) {
            let element = self.fill_element()?;
            let element_bytes = element.len() as u64;
            (Source::Pattern(element), element_bytes, Launch::DESTINATION_PITCH)
        } else {
            let layouts = Launch::SOURCE_PITCH | Launch::DESTINATION_PITCH;
            (Source::Memory(self.surface(flags, false)?), 1, layouts)
        };
        if !flags.contains(layouts) {
            return Err(self.unsupported("a block-linear copy".into()));
        }
        Ok(Plan {
            source,
            destination: self.surface(flags, true)?,
            line_bytes: value(LINE_LENGTH_IN) * element_bytes,
            lines: if flags.contains(Launch::MULTI_LINE) { value(LINE_COUNT) } else { 1 },
            wants_checksum: flags.contains(Launch::CHECKSUM),
        })
    }

    fn surface(&self, flags: Launch, is_written: bool) -> Result<Surface, Exception> {
        let (upper, pitch, physical, mode) = if is_written {
            (OFFSET_OUT_UPPER, PITCH_OUT, Launch::DESTINATION_PHYSICAL, SET_DST_PHYS_MODE)
        } else {
            (OFFSET_IN_UPPER, PITCH_IN, Launch::SOURCE_PHYSICAL, SET_SRC_PHYS_MODE)
        };
        let address = self.wide_value(SUBCHANNEL, upper, upper + 4);
        let start = match self.value(SUBCHANNEL, mode) & 3 {
            _ if !flags.contains(physical) => Start::Virtual(address),
            0 => Start::Physical(Location::Vram(address & PHYSICAL_MASK)),
            1 | 2 => Start::Physical(Location::Host(BusAddr(address & PHYSICAL_MASK))),
            _ => return Err(self.unsupported("a copy to or from a peer GPU".into())),
        };
        Ok(Surface { start, pitch: self.value(SUBCHANNEL, pitch).into(), is_written })
    }

    /// As many of `len` bytes at a place in a surface as are contiguous.
    fn reach(
        &self,
        surface: Surface,
        line: u64,
        offset: u64,
        len: u64,
    ) -> Result<Extent, Exception> {
        let distance = (line * surface.pitch).saturating_add(offset);
        match surface.start {
            Start::Virtual(start) => {
                self.extent(start.saturating_add(distance), len, surface.is_written)
            }
            Start::Physical(start) => {
                self.physical_extent(start + (distance & PHYSICAL_MASK), len, surface.is_written)
            }
        }
    }

    fn fill_element(&self) -> Result<Vec<u8>, Exception> {
        let remap = self.value(SUBCHANNEL, SET_REMAP_COMPONENTS);
        let mut element = Vec::new();
        for component in 0..=remap >> 24 & 3 {
            let constant = match remap >> (4 * component) & 7 {
                FROM_CONST_A => self.value(SUBCHANNEL, SET_REMAP_CONST_A),
                FROM_CONST_B => self.value(SUBCHANNEL, SET_REMAP_CONST_B),
                _ => return Err(self.unsupported(format!("the remap {remap:#x}"))),
            };
            element.extend(&constant.to_le_bytes()[..=(remap >> 16 & 3) as usize]);
        }
        Ok(element)
    }

    /// Moves the bytes, and gives their CRC.
    async fn copy(&self, plan: &Plan) -> Result<u32, Exception> {
        if plan.line_bytes == 0 || plan.lines == 0 {
            return Ok(0);
        }
        let engine = self.engine_for(plan)?;
        self.use_engine(Some(engine));
        self.task.with(|board| board.trace.record(board.now, &records::COPY_START, &[]));
        let latency = self.task.with(|board| board.config.copy_latency);
        self.task.sleep(Span::from_secs_f64(latency)).await;
        self.take_turn(engine).await;
        let start = self.task.now();
        let mut flow = Flow { engine, window: VecDeque::new(), crc: Hasher::new() };
        for line in 0..plan.lines {
            let mut offset = 0;
            while offset < plan.line_bytes {
                offset += self.copy_piece(plan, &mut flow, line, offset).await?;
            }
        }
        self.drain(&mut flow, |_| true).await?;
        self.end_turn();
        self.use_engine(Some(Engine::Front));

        let (bytes, crc) = (plan.line_bytes.saturating_mul(plan.lines), flow.crc.finalize());
        let values = [self.token.into(), engine as u64, start.as_picos(), bytes, crc.into()];
        self.task
            .with(|board| board.trace.describe(board.now, &records::COPY, &values, engine.into()));
        Ok(crc)
    }

    fn engine_for(&self, plan: &Plan) -> Result<Engine, Exception> {
        let is_host = |surface| {
            self.reach(surface, 0, 0, 1).map(|extent| matches!(extent.location, Location::Host(_)))
        };
        Ok(match plan.source {
            Source::Memory(source) if is_host(source)? => Engine::Upload,
            _ if is_host(plan.destination)? => Engine::Download,
            _ => Engine::LocalCopy,
        })
    }

    /// Starts on as much of a line as is contiguous at both ends, and says how much that is.
    async fn copy_piece(
        &self,
        plan: &Plan,
        flow: &mut Flow,
        line: u64,
        offset: u64,
    ) -> Result<u64, Exception> {
        let wanted = (plan.line_bytes - offset).min(WINDOW_BYTES);
        let to = self.reach(plan.destination, line, offset, wanted)?;
        let from = match &plan.source {
            Source::Memory(source) => self.reach(*source, line, offset, to.len)?,
            Source::Pattern(element) => {
                let (len, phase) = (to.len.min(BUFFER_BYTES), offset as usize % element.len());
                match to.location {
                    Location::Vram(at) if plan.only_clears() => self.clear(flow, at, len).await?,
                    _ => {
                        let bytes = element.repeat(len as usize / element.len() + 2);
                        self.put(plan, flow, to.location, &bytes[phase..][..len as usize]).await?;
                    }
                }
                return Ok(len);
            }
        };
        let (to_host, address, vram) = match (from.location, to.location) {
            (Location::Host(address), Location::Vram(vram)) => (false, address, vram),
            (Location::Vram(vram), Location::Host(address)) => (true, address, vram),
            (Location::Vram(source), Location::Vram(destination)) => {
                self.drain(flow, |_| true).await?;
                let len = from.len.min(BUFFER_BYTES);
                self.copy_within_vram(plan, flow, source, destination, len).await;
                return Ok(len);
            }
            (Location::Host(_), Location::Host(_)) => {
                let bytes =
                    self.read_at(from.location, from.len.min(BUFFER_BYTES) as usize).await?;
                self.put(plan, flow, to.location, &bytes).await?;
                return Ok(bytes.len() as u64);
            }
        };
        let (len, store) = (from.len, Store::Vram(vram));
        self.send(flow, Order { to_host, address, len, store, engine: Some(flow.engine) }).await?;
        Ok(len)
    }

    /// Writes bytes from the engine's own buffer.
    async fn put(
        &self,
        plan: &Plan,
        flow: &mut Flow,
        to: Location,
        bytes: &[u8],
    ) -> Result<(), Exception> {
        if let Location::Host(address) = to {
            let order =
                Order { engine: Some(flow.engine), ..Order::write(address, bytes.to_vec()) };
            return self.send(flow, order).await;
        }
        self.drain(flow, |_| true).await?;
        self.use_memory(flow.engine, bytes.len() as u64).await;
        if plan.wants_checksum {
            flow.crc.update(bytes);
        }
        self.write_at(to, bytes).await
    }

    /// As [`Self::put`], for zeros in VRAM.
    async fn clear(&self, flow: &mut Flow, at: u64, len: u64) -> Result<(), Exception> {
        self.drain(flow, |_| true).await?;
        self.use_memory(flow.engine, len).await;
        self.task.with(|board| board.vram.clear(at as usize..(at + len) as usize));
        Ok(())
    }

    async fn copy_within_vram(&self, plan: &Plan, flow: &mut Flow, from: u64, to: u64, len: u64) {
        self.use_memory(flow.engine, 2 * len).await;
        self.task.with(|board| {
            if plan.wants_checksum {
                flow.crc.update(board.vram.read(from, len as usize));
            }
            board.vram.copy_within(from, to, len as usize);
            if board.taint.covers(from..from + len) {
                board.taint.write(to..to + len, true);
            }
        });
    }

    /// Takes the time that VRAM needs to read or write `bytes`.
    async fn use_memory(&self, engine: Engine, bytes: u64) {
        let span = self.task.with(|board| board.vram_time(bytes));
        self.task.sleep(span).await;
        self.count_vram_time(span, 1.0);
        self.advance(engine, bytes);
    }

    /// Starts a transfer when the window has room for it.
    async fn send(&self, flow: &mut Flow, order: Order) -> Result<(), Exception> {
        let len = order.len;
        self.drain(flow, |window| {
            let bytes: u64 = window.iter().map(|&(_, len)| len).sum();
            window.len() == WINDOW_TRANSFERS || bytes + len > WINDOW_BYTES
        })
        .await?;
        flow.window.push_back((self.task.start(order), len));
        Ok(())
    }

    /// Waits for the oldest transfers, as long as `is_too_full` says so.
    async fn drain(
        &self,
        flow: &mut Flow,
        is_too_full: impl Fn(&VecDeque<(TransferId, u64)>) -> bool,
    ) -> Result<(), Exception> {
        while is_too_full(&flow.window)
            && let Some((id, _)) = flow.window.pop_front()
        {
            flow.crc.combine(&self.task.collect(id).await?.crc);
        }
        Ok(())
    }
}
