//! A channel in another process. Commands go without waiting, and pageable memory through staging.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use egpusim_driver::gpu::{
    ChannelInterface, Command, Direction, Error, Extent, Fence, FenceInterface, HostArea,
    SpaceInterface, Transfer,
};
use egpusim_driver::task::Call;
use egpusim_spec::host::{HostPages, SharedMemory};

use super::link::{Object, Promise};
use super::memory::{STAGE_BYTES, Segment};
use super::space::RemoteSpace;
use crate::daemon::protocol::{HostEnd, Job, Request};

/// So that the machine moves one piece while the client copies another.
const PIECES_IN_FLIGHT: usize = 2;

pub struct RemoteChannel {
    pub object: Object,
    pub space: RemoteSpace,
}

struct RemoteFence {
    promise: Promise,
    _space: RemoteSpace,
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

    async fn move_staged(&self, transfer: &Transfer, rows: Rows<'_>) -> Result<(), Error> {
        let (direction, link) = (transfer.direction, &self.object.link);
        let (mut pieces, mut in_flight) = (transfer.extent.pieces(STAGE_BYTES), VecDeque::new());
        loop {
            for (row, column, extent) in pieces.by_ref().take(PIECES_IN_FLIGHT - in_flight.len()) {
                let (stage, rows) = (Segment::take_stage(link)?, rows.at(row, column));
                if direction == Direction::Upload {
                    rows.pack(extent, &stage);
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
            let promise = self.post(Job::Submit(command.clone()));
            Ok(Box::new(RemoteFence { promise, _space: self.space.clone() }) as Fence)
        })
    }

    fn transfer<'a>(&'a self, transfer: &'a Transfer) -> Call<'a, Result<(), Error>> {
        Box::pin(async {
            self.space.check()?;
            match transfer.host {
                _ if transfer.extent.is_empty() => Ok(()),
                HostArea::Mapped(area) => {
                    let Transfer { direction, device, extent, .. } = *transfer;
                    let host = HostEnd::Mapped(area);
                    self.post(Job::Transfer { direction, host, device, extent }).wait().await
                }
                HostArea::Pageable { ref pages, offset, pitch } => {
                    self.move_staged(transfer, Rows { pages, offset, pitch }).await
                }
            }
        })
    }
}

impl FenceInterface for RemoteFence {
    fn outcome(&self) -> Option<Result<Duration, Error>> {
        self.promise.get()
    }

    fn wait(&self) -> Call<'_, Result<Duration, Error>> {
        Box::pin(self.promise.wait())
    }
}

impl Rows<'_> {
    fn at(self, row: u64, column: u64) -> Self {
        Self { offset: self.offset + (row * self.pitch + column) as usize, ..self }
    }

    /// Where each row lies in the pages, and where it starts when they are packed.
    fn places(self, extent: Extent) -> impl Iterator<Item = (Range<usize>, usize)> {
        let span = move |start: usize| start..start + extent.width as usize;
        (0..extent.rows)
            .map(move |row| (span(self.at(row, 0).offset), (row * extent.width) as usize))
    }

    fn pack(self, extent: Extent, stage: &Segment) {
        for (row, place) in self.places(extent) {
            stage.write(place, &self.pages.part(row));
        }
    }

    fn unpack(self, extent: Extent, stage: &Segment) {
        for (row, place) in self.places(extent) {
            self.pages.fill_with(row, |bytes| stage.read(place, bytes));
        }
    }
}
