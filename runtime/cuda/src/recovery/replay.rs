//! Rebuilding a context's memory on a new boot.

use std::rc::Rc;

use egpusim_driver::gpu::{Area, Card, Channel, Direction, Extent, HostArea, Space, Transfer};

use super::Keeper;
use super::journal::Entry;
use crate::pump::read_rows;
use crate::{Code, Context, Result};

/// Work that takes this much longer than it did is waiting for something that ran beside it.
const SLOWDOWN_LIMIT: u32 = 16;

impl Context {
    /// A new address space that holds what the old one did when its last work finished.
    pub(super) async fn rebuild(&self, keeper: &Keeper, card: &Rc<Card>) -> Result<Space> {
        let space = card.clone().create_space().await?;
        let channel = space.channel().await?;
        let mut entries = restoration(keeper);
        entries.extend(keeper.journal.borrow().entries.iter().cloned());
        for entry in entries {
            self.replay(&space, &channel, entry).await?;
        }
        self.map_pinned_regions(&space)?;
        Ok(space)
    }

    async fn replay(&self, space: &Space, channel: &Channel, entry: Entry) -> Result<()> {
        match entry {
            Entry::Allocate(block) => space.allocate(block).await?,
            Entry::Free(start) => space.free(start),
            Entry::Upload(transfer) => channel.transfer(&transfer).await?,
            Entry::Command(command, took) => {
                let fence = channel.submit(&command).await?;
                // A hung GPU is the safety manager's to find first.
                let limit = took * SLOWDOWN_LIMIT + 2 * self.0.gpu.policy().heartbeat_timeout();
                let done = self.0.gpu.port().within(limit, fence.wait()).await;
                done.ok_or_else(|| Code::Unknown.because("a replayed kernel does not end"))??;
            }
            Entry::Seen { device, extent, checksum } => {
                let pages = read_rows(channel, device, extent).await?;
                if crc32fast::hash(&pages.bytes()) != checksum {
                    return Err(
                        Code::Unknown.because("the replay differs from what the program saw")
                    );
                }
            }
        }
        Ok(())
    }
}

/// The checkpoint, as the entries that would make it.
fn restoration(keeper: &Keeper) -> Vec<Entry> {
    let journal = keeper.journal.borrow();
    let blocks = journal.blocks.iter().map(|(&start, &end)| Entry::Allocate(start..end));
    let contents = journal.contents.iter().map(|(&address, pages)| {
        Entry::Upload(Transfer {
            direction: Direction::Upload,
            host: HostArea::Pageable { pages: pages.clone(), offset: 0, pitch: 0 },
            device: Area { address, pitch: 0 },
            extent: Extent::line(pages.len() as u64),
        })
    });
    blocks.chain(contents).collect()
}
