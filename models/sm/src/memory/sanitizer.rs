//! The books behind the sanitizer's [`Checks`].

use std::ops::Range;

use egpusim_spec::program::Checks;

use super::Access;
use crate::FaultKind;
use crate::ir::LANES;

/// The memory that a kernel may touch, in ascending order.
#[derive(Debug, Default)]
pub struct Allocations(Vec<Range<u64>>);

impl Allocations {
    pub fn new(mut ranges: Vec<Range<u64>>) -> Self {
        ranges.sort_by_key(|range| (range.start, range.end));
        Self(ranges)
    }

    pub fn cover(&self, address: u64, bytes: u64) -> bool {
        let starting_before = &self.0[..self.0.partition_point(|range| range.start <= address)];
        starting_before.last().is_some_and(|range| bytes <= range.end.saturating_sub(address))
    }
}

/// Who touched a byte, and between which synchronisations.
#[derive(Clone, Copy, Debug)]
struct Touch {
    thread: usize,
    block_epoch: u32,
    warp_epoch: u32,
    line: u32,
    coherent: bool,
}

impl Touch {
    fn races_with(self, later: Self) -> bool {
        let same_warp = self.thread / LANES == later.thread / LANES;
        let ordered = self.thread == later.thread
            || self.block_epoch != later.block_epoch
            || same_warp && self.warp_epoch != later.warp_epoch;
        !(ordered || self.coherent && later.coherent)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct History {
    write: Option<Touch>,
    /// The last read, and the last by another thread.
    reads: [Option<Touch>; 2],
}

/// The history of each byte of one block's shared memory. Any barrier orders the whole block.
#[derive(Debug)]
pub struct SharedShadow {
    checks: Checks,
    bytes: Vec<History>,
    block_epoch: u32,
    warp_epochs: [u32; 32],
}

impl SharedShadow {
    pub fn new(checks: Checks, bytes: usize) -> Self {
        let bytes = vec![History::default(); bytes];
        Self { checks, bytes, block_epoch: 0, warp_epochs: [0; 32] }
    }

    pub fn synchronise_block(&mut self) {
        self.block_epoch = self.block_epoch.wrapping_add(1);
    }

    pub fn synchronise_warp(&mut self, warp: usize) {
        self.warp_epochs[warp] = self.warp_epochs[warp].wrapping_add(1);
    }

    pub fn touch(
        &mut self,
        range: Range<usize>,
        access: Access,
        (thread, line, coherent): (usize, u32, bool),
    ) -> Result<(), FaultKind> {
        let (block_epoch, warp_epoch) = (self.block_epoch, self.warp_epochs[thread / LANES]);
        let touch = Touch { thread, block_epoch, warp_epoch, line, coherent };
        for history in &mut self.bytes[range] {
            let reads = if access == Access::Write { history.reads } else { [None; 2] };
            let mut earlier = reads.into_iter().chain([history.write]).flatten();
            let rival = earlier.find(|old| old.races_with(touch));
            match (access, rival) {
                (_, Some(rival)) if self.checks.contains(Checks::RACES) => {
                    return Err(FaultKind::SharedRace { other_line: rival.line });
                }
                (Access::Read, _)
                    if history.write.is_none() && self.checks.contains(Checks::UNWRITTEN) =>
                {
                    return Err(FaultKind::UnwrittenRead);
                }
                (Access::Read, _) => {
                    let [last, other] = history.reads;
                    history.reads =
                        [Some(touch), last.filter(|last| last.thread != thread).or(other)];
                }
                (Access::Write, _) => history.write = Some(touch),
            }
        }
        Ok(())
    }
}
