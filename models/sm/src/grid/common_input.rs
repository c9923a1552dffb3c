//! Memory that all the blocks of a grid read, and that some of them overwrite.
//!
//! That is a race, but programs get away with it on a GPU: the first blocks read together, and later
//! ones find the old values in their SM's L1. Here blocks run one after another. So the first two
//! stop short of their first store, and what both have read by then is [guarded](Guard). If any block
//! comes to write there, the grid goes on with a [`Race`]: each block sees its own writes to those
//! bytes, and the others' appear when the grid ends. No kernel without a race can tell, and one
//! that [listens](crate::ir::Kernel::listens) for other blocks is left alone.

use std::collections::BTreeMap;
use std::ops::Range;

use super::block::Block;
use crate::memory::region::Region;
use crate::memory::tlb::{Global, Tlb};
use crate::{Access, Location};

/// These bound what a race costs each block. Any part of the common input will do.
const MOST_RANGES: usize = 64;
const MOST_BYTES: u64 = 64 << 10;

/// The global addresses at which a store must wait, in order.
#[derive(Debug, Default)]
pub struct Guard(Vec<Range<u64>>);

/// Bytes of VRAM, by their offset.
pub type Writes = BTreeMap<u64, u8>;

#[derive(Debug)]
pub struct Race {
    /// Where each part of the common input lies in VRAM, and what it held when the slice began.
    parts: Vec<(u64, Vec<u8>)>,
    /// The size of the elements that are stored there. Two stores of one are never mixed.
    width: u64,
}

impl Guard {
    pub fn everything() -> Self {
        Self(vec![Range { start: 0, end: u64::MAX }])
    }

    /// What both of two observed blocks have read.
    pub fn read_by_both(blocks: &mut [Box<Block>; 2]) -> Self {
        let [first, second] = blocks.each_mut().map(|block| reads(block));
        let (mut common, mut room) = (Vec::new(), MOST_BYTES);
        for range in first {
            let after = &second[second.partition_point(|other| other.end <= range.start)..];
            for other in after.iter().take_while(|other| other.start < range.end) {
                let start = range.start.max(other.start);
                let bytes = (range.end.min(other.end) - start).min(room);
                if bytes == 0 || common.len() == MOST_RANGES {
                    return Self(common);
                }
                common.push(start..start + bytes);
                room -= bytes;
            }
        }
        Self(common)
    }

    /// The unguarded addresses around an access, unless that touches a guarded one.
    #[inline]
    pub fn gap(&self, address: u64, bytes: u64) -> Option<Range<u64>> {
        let next = self.0.partition_point(|range| range.end <= address);
        let start = next.checked_sub(1).map_or(0, |before| self.0[before].end);
        let end = self.0.get(next).map_or(u64::MAX, |after| after.start);
        (address.saturating_add(bytes) <= end).then_some(start..end)
    }

    /// Only the part in VRAM can be held back.
    pub fn into_race(self, global: &Global, width: u32) -> Race {
        let (mut tlb, mut parts) = (Tlb::new(0), Vec::<(u64, Vec<u8>)>::new());
        for address in self.0.into_iter().flatten() {
            let found = tlb.translate(global, None, (address, 1), Access::Read);
            let Ok(Location::Vram { offset }) = found else { continue };
            match parts.last_mut() {
                Some((start, bytes)) if *start + bytes.len() as u64 == offset => bytes.push(0),
                _ => parts.push((offset, vec![0])),
            }
        }
        Race { parts, width: width.into() }
    }
}

/// The global addresses that a block has loaded from, merged and in order.
fn reads(block: &mut Block) -> Vec<Range<u64>> {
    let trace = block.common.trace.as_mut();
    let mut ranges = trace.and_then(|trace| trace.reads.take()).unwrap_or_default();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

impl Race {
    /// Other work may have written the input since the last slice.
    pub fn begin_slice(&mut self, vram: Region) {
        for (start, bytes) in &mut self.parts {
            for (offset, byte) in (*start..).zip(bytes) {
                *byte = vram.load::<1>(offset) as u8;
            }
        }
    }

    /// Puts the input back as it was, and gives what had been changed.
    pub fn take_writes(&self, vram: Region) -> Writes {
        let mut writes = Writes::new();
        for (start, bytes) in &self.parts {
            for (offset, &old) in (*start..).zip(bytes) {
                if vram.load::<1>(offset) as u8 == old {
                    continue;
                }
                let first = offset - offset % self.width;
                for at in first.max(*start)..(first + self.width).min(start + bytes.len() as u64) {
                    writes.insert(at, vram.load::<1>(at) as u8);
                    vram.store::<1>(at, bytes[(at - start) as usize].into());
                }
            }
        }
        writes
    }
}

pub fn apply(writes: Writes, vram: Region) {
    for (offset, byte) in writes {
        vram.store::<1>(offset, byte.into());
    }
}
