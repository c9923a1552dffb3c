//! The record of a context's finished work, in the order in which it finished.
//!
//! That order is one in which the work could have run alone, for a stream waits for another only
//! through the host.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use egpusim_driver::gpu::{Area, Command, Direction, Extent, HostArea, Transfer};
use egpusim_spec::host::HostPages;

use super::{Activity, Keeper};
use crate::op::Action;
use crate::{ADDRESS_RANGE, Context, DevicePtr, RegionKind};

/// What an entry is counted as, besides its data.
const ENTRY_BYTES: u64 = 256;

#[derive(Clone)]
pub(super) enum Entry {
    Allocate(Range<u64>),
    Free(u64),
    /// With how long it took.
    Command(Command, Duration),
    /// With a copy of its bytes.
    Upload(Transfer),
    /// The program has seen this memory, so a replay must give the same bytes.
    Seen {
        device: Area,
        extent: Extent,
        checksum: u32,
    },
}

#[derive(Default)]
pub(super) struct Journal {
    /// The blocks of VRAM at the checkpoint, from start to end.
    pub blocks: BTreeMap<u64, u64>,
    /// What each allocation held then, if anything had written it.
    pub contents: BTreeMap<u64, HostPages>,
    pub entries: Vec<Entry>,
    pub entry_bytes: u64,
    /// How long the GPU has worked since the last checkpoint, or the last try at one.
    pub busy: Duration,
    /// The allocations that have been written since.
    pub dirty: BTreeSet<u64>,
    /// Whether a kernel has run, which may have written any of them.
    pub all_dirty: bool,
    /// The pinned allocations whose addresses the GPU has been told.
    exposed: BTreeSet<u64>,
    /// Why a replay could not be trusted, until the next checkpoint.
    pub doubt: Option<&'static str>,
}

impl Journal {
    pub fn kept_bytes(&self) -> u64 {
        self.entry_bytes + self.contents.values().map(|pages| pages.len() as u64).sum::<u64>()
    }

    /// Gives up on the work since the checkpoint, but still follows which blocks there are.
    pub fn forget(&mut self, why: &'static str) {
        self.doubt.get_or_insert(why);
        self.fold();
    }

    /// Drops the entries, and applies their allocations to the checkpoint.
    pub fn fold(&mut self) {
        self.entry_bytes = 0;
        for entry in self.entries.drain(..) {
            match entry {
                Entry::Allocate(block) => drop(self.blocks.insert(block.start, block.end)),
                Entry::Free(start) => drop(self.blocks.remove(&start)),
                _ => {}
            }
        }
    }

    fn push(&mut self, entry: Entry) {
        self.entry_bytes += entry.bytes();
        self.entries.push(entry);
    }
}

impl Entry {
    fn bytes(&self) -> u64 {
        let data = match self {
            Self::Command(Command::Launch(launch), _) => launch.arguments.len() as u64,
            Self::Upload(transfer) => transfer.extent.bytes(),
            _ => 0,
        };
        ENTRY_BYTES + data
    }
}

impl Context {
    /// Notes that the GPU is about to be given `action`.
    pub(crate) fn begin_activity(&self, action: &Action) -> Option<Activity> {
        let keeper = self.0.keeper.as_ref()?;
        let has_managed_data = match action {
            Action::Kernel(kernel) => {
                self.find_host_addresses(keeper, &kernel.arguments);
                kernel.function.has_managed_data()
            }
            Action::Command(Command::Routine(bytes)) => {
                // Its addresses are not aligned.
                bytes.windows(8).for_each(|word| self.find_host_addresses(keeper, word));
                false
            }
            _ => return Some(keeper.activity.clone()),
        };
        let mut journal = keeper.journal.borrow_mut();
        let regions = self.runtime().0.regions.borrow();
        journal.exposed.retain(|start| regions.get(start).is_some_and(|it| it.host.is_some()));
        if !journal.exposed.is_empty() || has_managed_data {
            journal.forget("a kernel may have used mapped or managed host memory");
        }
        Some(keeper.activity.clone())
    }

    pub(crate) fn log_allocation(&self, block: Range<u64>) {
        self.log(|_| Entry::Allocate(block));
    }

    pub(crate) fn log_free(&self, start: u64) {
        self.log(|_| Entry::Free(start));
    }

    /// Logs a command that ran from `since` until now.
    pub(crate) fn log_command(&self, command: Command, since: Duration) {
        self.log(|keeper| {
            match &command {
                Command::Copy { to, .. } | Command::Fill { to, .. } => self.mark_dirty(keeper, *to),
                Command::Launch(_) | Command::Routine(_) => {
                    keeper.journal.borrow_mut().all_dirty = true
                }
                _ => {}
            }
            Entry::Command(command, self.count_work(keeper, since))
        });
    }

    /// Logs a transfer that ran from `since` until now, while its host memory is still as it was.
    pub(crate) fn log_transfer(&self, transfer: &Transfer, since: Duration) {
        self.log(|keeper| {
            self.count_work(keeper, since);
            let Transfer { direction, device, extent, .. } = *transfer;
            if direction == Direction::Download {
                let mut hasher = crc32fast::Hasher::new();
                self.for_each_row(transfer, |row| hasher.update(row));
                return Entry::Seen { device, extent, checksum: hasher.finalize() };
            }
            let mut bytes = Vec::with_capacity(extent.bytes() as usize);
            self.for_each_row(transfer, |row| bytes.extend(row));
            self.mark_dirty(keeper, device);
            let to_next_word = (device.address.wrapping_neg() % 8) as usize;
            self.find_host_addresses(keeper, bytes.get(to_next_word..).unwrap_or_default());
            let pages = HostPages::new(bytes);
            let host = HostArea::Pageable { pages, offset: 0, pitch: extent.width };
            Entry::Upload(Transfer { host, ..*transfer })
        });
    }

    fn log(&self, entry: impl FnOnce(&Keeper) -> Entry) {
        if let Some(keeper) = &self.0.keeper {
            let entry = entry(keeper);
            keeper.journal.borrow_mut().push(entry);
        }
    }

    fn count_work(&self, keeper: &Keeper, since: Duration) -> Duration {
        let took = self.now() - since;
        keeper.journal.borrow_mut().busy += took;
        keeper.fruitless_attempts.set(0);
        took
    }

    fn mark_dirty(&self, keeper: &Keeper, area: Area) {
        let region = self.runtime().region(DevicePtr(area.address));
        let mut journal = keeper.journal.borrow_mut();
        // A write may run on from one mapping into the next.
        journal.all_dirty |= region.as_ref().is_some_and(|it| it.kind == RegionKind::Mapped);
        journal.dirty.extend(region.map(|region| region.address.0));
    }

    /// A kernel learns a host address only from its arguments or from an upload.
    fn find_host_addresses(&self, keeper: &Keeper, bytes: &[u8]) {
        let words = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let addresses = words.filter(|word| ADDRESS_RANGE.contains(word));
        let regions = addresses.filter_map(|address| self.runtime().region(DevicePtr(address)));
        let on_host = regions.filter(|region| region.host.is_some());
        keeper.journal.borrow_mut().exposed.extend(on_host.map(|region| region.address.0));
    }

    fn for_each_row(&self, transfer: &Transfer, mut take: impl FnMut(&[u8])) {
        let (pages, offset, pitch) = match &transfer.host {
            HostArea::Pageable { pages, offset, pitch } => (pages.clone(), *offset, *pitch),
            HostArea::Mapped(Area { address, pitch }) => {
                let Some(region) = self.runtime().region(DevicePtr(*address)) else { return };
                let Some(pages) = region.host else { return };
                (pages, (address - region.address.0) as usize, *pitch)
            }
        };
        let (bytes, Extent { width, rows }) = (pages.bytes(), transfer.extent);
        for start in (0..rows).map(|row| offset + (row * pitch) as usize) {
            take(bytes.get(start..start + width as usize).unwrap_or_default());
        }
    }
}
