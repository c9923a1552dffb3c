//! A channel in another process. Commands go without waiting, and pageable memory through staging.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use egpusim_driver::gpu::{
    Area, ChannelInterface, Command, Direction, Error, Extent, Fence, FenceInterface, HostArea,
    SpaceInterface, Transfer,
};
use egpusim_driver::task::Call;
use egpusim_spec::host::HostPages;

use super::link::{Object, Promise};
use super::memory::{STAGE_BYTES, Segment};
use super::space::RemoteSpace;
use crate::daemon::protocol::{HostEnd, Job, Request};

/// So that the machine moves one piece while the client copies another.
const PIECES_IN_FLIGHT: usize = 2;
const EVERYWHERE: Range<u64> = 0..u64::MAX;

pub struct RemoteChannel {
    pub object: Object,
    pub space: RemoteSpace,
}

struct RemoteFence {
    space: RemoteSpace,
    promise: Promise,
    /// Whether the work may have written registered memory, and its owner is yet to see that.
    owes_writes: Cell<bool>,
}

/// Rows of the caller's pageable memory.
#[derive(Clone, Copy)]
struct Rows<'a> {
    pages: &'a HostPages,
    offset: usize,
    pitch: u64,
}

impl RemoteChannel {
    fn post(&self, job: Job) -> Promise {
        self.object.link.post(Request::Channel(self.object.id, job))
    }

    async fn move_mapped(&self, transfer: &Transfer, area: Area) -> Result<(), Error> {
        let Transfer { direction, device, extent, .. } = *transfer;
        let end = area.address.saturating_add(extent.span(area.pitch).unwrap_or(0));
        self.space.reconcile(area.address..end);
        let host = HostEnd::Mapped(area);
        self.post(Job::Transfer { direction, host, device, extent }).wait::<()>().await?;
        if direction == Direction::Download {
            self.space.reconcile(area.address..end);
        }
        Ok(())
    }

    async fn move_staged(&self, transfer: &Transfer, rows: Rows<'_>) -> Result<(), Error> {
        let (direction, link) = (transfer.direction, &self.object.link);
        let (mut pieces, mut in_flight) = (transfer.extent.pieces(STAGE_BYTES), VecDeque::new());
        loop {
            for (row, column, extent) in pieces.by_ref().take(PIECES_IN_FLIGHT - in_flight.len()) {
                let (mut stage, rows) = (Segment::take_stage(link)?, rows.at(row, column));
                if direction == Direction::Upload {
                    rows.pack(extent, &mut stage);
                }
                let (host, device) = (HostEnd::Staged(stage.id()), transfer.device.at(row, column));
                let done = self.post(Job::Transfer { direction, host, device, extent });
                in_flight.push_back((done, stage, rows, extent));
            }
            let Some((done, stage, rows, extent)) = in_flight.pop_front() else { return Ok(()) };
            done.wait::<()>().await?;
            if direction == Direction::Download {
                rows.unpack(extent, &stage);
            }
            // Only now is the machine known to be done with it.
            link.memory.return_stage(stage);
        }
    }
}

impl ChannelInterface for RemoteChannel {
    fn submit<'a>(&'a self, command: &'a Command) -> Call<'a, Result<Fence, Error>> {
        Box::pin(async {
            self.space.check()?;
            let reaches_host = matches!(command, Command::Launch(_) | Command::Routine(_));
            if reaches_host {
                self.space.reconcile(EVERYWHERE);
            }
            let (space, promise) = (self.space.clone(), self.post(Job::Submit(command.clone())));
            Ok(Box::new(RemoteFence { space, promise, owes_writes: reaches_host.into() }) as Fence)
        })
    }

    fn transfer<'a>(&'a self, transfer: &'a Transfer) -> Call<'a, Result<(), Error>> {
        Box::pin(async {
            self.space.check()?;
            match transfer.host {
                _ if transfer.extent.is_empty() => Ok(()),
                HostArea::Mapped(area) => self.move_mapped(transfer, area).await,
                HostArea::Pageable { ref pages, offset, pitch } => {
                    self.move_staged(transfer, Rows { pages, offset, pitch }).await
                }
            }
        })
    }
}

impl RemoteFence {
    fn settle(&self, outcome: Result<Duration, Error>) -> Result<Duration, Error> {
        if outcome.is_ok() && self.owes_writes.take() {
            self.space.reconcile(EVERYWHERE);
        }
        outcome
    }
}

impl FenceInterface for RemoteFence {
    fn outcome(&self) -> Option<Result<Duration, Error>> {
        self.promise.get().map(|outcome| self.settle(outcome))
    }

    fn wait(&self) -> Call<'_, Result<Duration, Error>> {
        Box::pin(async { self.settle(self.promise.wait().await) })
    }
}

impl Rows<'_> {
    fn at(self, row: u64, column: u64) -> Self {
        Self { offset: self.offset + (row * self.pitch + column) as usize, ..self }
    }

    /// Where each row lies in the pages, and where when they are packed.
    fn places(self, extent: Extent) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let span = move |start: usize| start..start + extent.width as usize;
        (0..extent.rows)
            .map(move |row| (span(self.at(row, 0).offset), span((row * extent.width) as usize)))
    }

    fn pack(self, extent: Extent, packed: &mut [u8]) {
        let bytes = self.pages.bytes();
        self.places(extent).for_each(|(row, place)| packed[place].copy_from_slice(&bytes[row]));
    }

    fn unpack(self, extent: Extent, packed: &[u8]) {
        let mut bytes = self.pages.bytes_mut();
        self.places(extent).for_each(|(row, place)| bytes[row].copy_from_slice(&packed[place]));
    }
}
