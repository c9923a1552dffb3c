//! Copies over the link, with a CRC-32 taken at both ends.
//!
//! A transfer goes in pieces, two in flight, so the link stays busy while the CPU stages and checks,
//! and the CPU's pass finds its bytes in cache. The GPU never sees pageable memory.

use std::collections::VecDeque;
use std::ops::Range;

use crc32fast::Hasher;
use egpusim_spec::host::{BusAddr, HostPages};
use serde::{Deserialize, Serialize};

use super::ring::Buffer;
use super::{
    Area, Command, Error, Extent, Failure, LocalChannel, LocalFence, LocalSpace, PAGE_BYTES,
};
use crate::{Cause, Note};

const PIECE_BYTES: u64 = 1 << 20;
const PIECES_IN_FLIGHT: u64 = 2;
/// How often a piece is repeated before its damage counts as uncorrected.
const RETRIES: u32 = 3;

/// A copy between host memory and the GPU's.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub direction: Direction,
    pub host: HostArea,
    pub device: Area,
    pub extent: Extent,
}

/// Which way a transfer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    /// To the GPU.
    Upload,
    /// To the host.
    Download,
}

/// The host's end of a transfer.
#[derive(Clone, Debug)]
pub enum HostArea {
    /// Memory that is mapped in the address space.
    Mapped(Area),
    /// Memory that is not. A download writes only bytes that have passed their check.
    Pageable { pages: HostPages, offset: usize, pitch: u64 },
}

#[derive(Clone, Copy)]
struct Piece {
    row: u64,
    column: u64,
    extent: Extent,
    /// The host memory that the GPU reads or writes: the caller's, or a staging buffer.
    host: Area,
    bus_address: BusAddr,
}

/// A piece that the GPU has been given.
struct Sent {
    piece: Piece,
    fence: LocalFence,
    /// Of a checked upload, from before it left.
    host_checksum: Option<u32>,
}

/// One transfer under way.
struct Mover<'a> {
    channel: &'a LocalChannel,
    transfer: &'a Transfer,
    is_checked: bool,
}

impl Transfer {
    fn copy(&self, host: Area, device: Area, extent: Extent) -> Command {
        match self.direction {
            Direction::Upload => Command::Copy { to: device, from: host, extent },
            Direction::Download => Command::Copy { to: host, from: device, extent },
        }
    }
}

impl LocalSpace {
    /// A transfer as one command, if it needs neither staging nor a check.
    pub fn as_command(&self, transfer: &Transfer) -> Option<Command> {
        match transfer.host {
            HostArea::Mapped(host) if !self.card.policy.get().enable_data_integrity => {
                Some(transfer.copy(host, transfer.device, transfer.extent))
            }
            _ => None,
        }
    }
}

impl LocalChannel {
    /// Makes a transfer after the channel's other work, checked if the policy says so.
    pub async fn transfer(&self, transfer: &Transfer) -> Result<(), Error> {
        let is_checked = self.space.card.policy.get().enable_data_integrity;
        Mover { channel: self, transfer, is_checked }.run().await
    }

    pub(super) async fn checked_transfer(&self, transfer: &Transfer) -> Result<(), Error> {
        Mover { channel: self, transfer, is_checked: true }.run().await
    }

    /// The idle channel's staging buffer, grown for a transfer of `bytes` as far as the host lets it.
    fn staging(&self, bytes: u64) -> Result<Buffer, Error> {
        let mut wanted =
            bytes.clamp(PAGE_BYTES, PIECE_BYTES * PIECES_IN_FLIGHT).next_power_of_two();
        loop {
            if let Some(old) = self.ring.staging.get().filter(|old| old.bytes >= wanted) {
                return Ok(old);
            }
            match self.space.new_buffer(wanted) {
                Ok(new) => {
                    self.ring
                        .staging
                        .replace(Some(new))
                        .inspect(|&old| self.space.free_buffer(old));
                }
                Err(Error::OutOfPinned) if wanted > PAGE_BYTES => wanted /= 2,
                Err(error) => return Err(error),
            }
        }
    }
}

impl Mover<'_> {
    async fn run(&self) -> Result<(), Error> {
        self.channel.space.until(|| self.channel.ring.is_idle().then_some(())).await?;
        let mut in_flight = VecDeque::new();
        for piece in self.pieces()? {
            if in_flight.len() == PIECES_IN_FLIGHT as usize
                && let Some(oldest) = in_flight.pop_front()
            {
                self.finish(oldest).await?;
            }
            in_flight.push_back(self.send(piece).await?);
        }
        for sent in in_flight {
            self.finish(sent).await?;
        }
        Ok(())
    }

    fn pieces(&self) -> Result<impl Iterator<Item = Piece>, Error> {
        let Transfer { host, extent, .. } = self.transfer;
        let outside = Error::invalid("the transfer runs past its host memory");
        // Where the GPU finds the host's end, and how large a piece is if that is a staging buffer.
        let (start, bus_start, slot_bytes) = match *host {
            HostArea::Mapped(area) => {
                let span = extent.span(area.pitch);
                let bus = span.and_then(|span| self.channel.space.bus_address(area.address, span));
                (area, bus.ok_or(outside)?, None)
            }
            HostArea::Pageable { ref pages, offset, pitch } => {
                let end = extent.span(pitch).and_then(|span| span.checked_add(offset as u64));
                end.filter(|&end| end <= pages.len() as u64).ok_or(outside)?;
                let Buffer { address, bus_address, bytes } =
                    self.channel.staging(extent.bytes())?;
                let is_one_piece = extent.bytes() <= bytes.min(PIECE_BYTES);
                let slot_bytes = if is_one_piece { bytes } else { bytes / PIECES_IN_FLIGHT };
                (Area { address, pitch: 0 }, bus_address, Some(slot_bytes))
            }
        };
        let pieces = extent.pieces(slot_bytes.unwrap_or(PIECE_BYTES)).zip(0..);
        Ok(pieces.map(move |((row, column, extent), index)| {
            let host = slot_bytes.map_or(start.at(row, column), |slot_bytes| Area {
                address: start.address + index % PIECES_IN_FLIGHT * slot_bytes,
                pitch: extent.width,
            });
            let bus_address = bus_start + (host.address - start.address);
            Piece { row, column, extent, host, bus_address }
        }))
    }

    async fn send(&self, piece: Piece) -> Result<Sent, Error> {
        let (space, transfer) = (&self.channel.space, self.transfer);
        space.check()?;
        let mut host_checksum = None;
        if transfer.direction == Direction::Upload {
            let hardware = &space.card.hardware;
            if let HostArea::Pageable { pages, offset, pitch } = &transfer.host {
                for (bus_address, range) in piece.staged_rows(*offset, *pitch) {
                    hardware.write_host(bus_address, &pages.part(range));
                }
            } else {
                for (address, bytes) in piece.runs() {
                    hardware.publish_host(address, bytes);
                }
            }
            host_checksum = self.is_checked.then(|| self.checksum(piece));
        }
        let device = transfer.device.at(piece.row, piece.column);
        let command = transfer.copy(piece.host, device, piece.extent);
        let fence = self.channel.push(&command, self.is_checked).await?;
        Ok(Sent { piece, fence, host_checksum })
    }

    /// Waits for a piece, and repeats it until both ends agree.
    async fn finish(&self, mut sent: Sent) -> Result<(), Error> {
        let (card, piece) = (&self.channel.space.card, sent.piece);
        let mut retries = 0;
        loop {
            let gpu_checksum = sent.fence.until_complete().await?.checksum;
            self.channel.space.check()?;
            let host_checksum = || sent.host_checksum.unwrap_or_else(|| self.checksum(piece));
            if !self.is_checked || gpu_checksum == host_checksum() {
                break;
            }
            let mut counters = card.counters.get();
            if retries == RETRIES {
                counters.uncorrected_copies += 1;
                card.counters.set(counters);
                let detail =
                    format!("a transfer's checksums still disagree after {RETRIES} retries");
                return Err(card.give_up(Failure::new(Cause::DataCorruption, detail)).await);
            }
            retries += 1;
            counters.repeated_copies += 1;
            card.counters.set(counters);
            card.hardware.port.note(Note::CopyRepeated);
            sent = self.send(piece).await?;
        }
        card.count_copy(self.transfer.direction, piece.extent);
        if let (Direction::Download, HostArea::Pageable { pages, offset, pitch }) =
            (self.transfer.direction, &self.transfer.host)
        {
            for (bus_address, range) in piece.staged_rows(*offset, *pitch) {
                pages.fill_with(range, |row| card.hardware.read_host(bus_address, row));
            }
        }
        Ok(())
    }

    fn checksum(&self, piece: Piece) -> u32 {
        let hardware = &self.channel.space.card.hardware;
        let each = piece.runs().map(|(address, bytes)| {
            Hasher::new_with_initial_len(hardware.checksum_host(address, bytes), bytes)
        });
        let whole = each.reduce(|mut whole, next| {
            whole.combine(&next);
            whole
        });
        whole.map_or(0, Hasher::finalize)
    }
}

impl Piece {
    /// Its contiguous stretches of host memory, with their sizes.
    fn runs(self) -> impl Iterator<Item = (BusAddr, u64)> {
        let is_packed = self.host.pitch == self.extent.width;
        let Extent { width, rows } =
            if is_packed { Extent::line(self.extent.bytes()) } else { self.extent };
        (0..rows).map(move |row| (self.bus_address + row * self.host.pitch, width))
    }

    /// Where each row is staged, and where it lies in the caller's pages.
    fn staged_rows(
        self,
        offset: usize,
        pitch: u64,
    ) -> impl Iterator<Item = (BusAddr, Range<usize>)> {
        let Extent { width, rows } = self.extent;
        (0..rows).map(move |row| {
            let start = offset + ((self.row + row) * pitch + self.column) as usize;
            (self.bus_address + row * width, start..start + width as usize)
        })
    }
}
