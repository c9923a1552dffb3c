//! How one warp's access falls on banks, sectors and cache lines.

use std::ops::Range;

use crate::ir::{LANES, Lanes, lanes_of};

pub const SECTOR_BYTES: u64 = 32;
pub const LINE_BYTES: u64 = 128;
const BANKS: usize = 32;
pub const BANK_BYTES: u64 = 4;

/// The addresses of the active lanes, in ascending order.
pub struct Pattern {
    addresses: Lanes,
    count: usize,
    /// For each lane.
    pub bytes: u64,
    /// The lanes have one address, or consecutive ones, so that their order needs no search.
    pub is_dense: bool,
    /// They came in ascending order.
    pub is_ordered: bool,
    /// Lanes that read the same address as a near neighbour get two words a cycle, not one.
    is_paired: bool,
}

/// The part of an access that lies in one cache line.
pub struct Request {
    pub line: u64,
    /// A bit for each sector that it touches.
    pub sectors: u8,
    /// How many of those it covers less than half of.
    pub partial: u32,
}

impl Pattern {
    /// `mask` has at least one lane.
    pub fn new(lanes: &Lanes, mask: u32, bytes: u32) -> Self {
        let (mut addresses, count, bytes) = (*lanes, mask.count_ones() as usize, u64::from(bytes));
        if mask & mask.wrapping_add(1) != 0 {
            for (address, lane) in addresses.iter_mut().zip(lanes_of(mask)) {
                *address = lanes[lane];
            }
        }
        let active = &mut addresses[..count];
        let step = if active[0] == active[count - 1] { 0 } else { bytes };
        let strays = |all, pair: &[u64]| all | (pair[1].wrapping_sub(pair[0]) ^ step);
        let is_dense = active.windows(2).fold(0, strays) == 0;
        let is_ordered = is_dense || active.is_sorted();
        if !is_ordered {
            active.sort_unstable();
        }
        let pairs_with = |distance: usize| {
            lanes_of(mask).all(|lane| {
                mask >> (lane ^ distance) & 1 == 0 || lanes[lane] == lanes[lane ^ distance]
            })
        };
        let is_paired = if is_dense { step == 0 } else { pairs_with(1) || pairs_with(2) };
        Self { addresses, count, bytes, is_dense, is_ordered, is_paired }
    }

    fn addresses(&self) -> &[u64] {
        &self.addresses[..self.count]
    }

    /// Makes each lane's access `times` as wide, if they are all aligned for that.
    pub fn widen(&mut self, times: u32) -> bool {
        let bytes = self.bytes * u64::from(times);
        let is_aligned = self.addresses().iter().fold(0, |all, address| all | address) % bytes == 0;
        if is_aligned {
            self.bytes = bytes;
        }
        is_aligned
    }

    pub fn span(&self) -> Range<u64> {
        self.addresses[0]..self.addresses[self.count - 1].saturating_add(self.bytes)
    }

    /// The ranges that the lanes cover. They may touch or overlap.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let runs = self.addresses().chunk_by(|a, b| b - a <= self.bytes);
        runs.map(|run| run[0]..run[run.len() - 1].saturating_add(self.bytes))
    }

    pub fn distinct(&self) -> u64 {
        match (self.is_dense, self.is_paired) {
            (true, true) => 1,
            (true, false) => self.count as u64,
            _ => self.addresses().chunk_by(|a, b| a == b).count() as u64,
        }
    }

    /// The most lanes that share an address.
    pub fn depth(&self) -> u32 {
        depth(self.addresses())
    }

    /// The cycles that it would take if no two lanes wanted the same bank.
    pub fn least_passes(&self) -> u32 {
        let lines = (self.distinct() * self.bytes).div_ceil(LINE_BYTES);
        lines.max(self.bytes.div_ceil(BANK_BYTES << u32::from(self.is_paired))) as u32
    }

    /// The cycles that the busiest bank takes. With `broadcast`, lanes share a word for free.
    pub fn passes(&self, broadcast: bool) -> u32 {
        if self.is_dense && broadcast {
            return self.least_passes();
        }
        // Accesses are aligned, so their first words collide as often as any others.
        let (mut banks, mut last) = ([0u8; BANKS], u64::MAX);
        for word in self.addresses().iter().map(|address| address / BANK_BYTES) {
            banks[word as usize % BANKS] += u8::from(!broadcast || word != last);
            last = word;
        }
        self.least_passes().max(banks.iter().copied().fold(0, u8::max).into())
    }

    /// Each sector, and the most lanes that share an address in it.
    pub fn sectors(&self) -> impl Iterator<Item = (u64, u32)> {
        let sectors = self.addresses().chunk_by(|a, b| a / SECTOR_BYTES == b / SECTOR_BYTES);
        sectors.map(|lanes| (lanes[0] / SECTOR_BYTES, depth(lanes)))
    }

    pub fn for_each_request(&self, mut visit: impl FnMut(Request)) {
        if self.is_dense {
            let Range { mut start, end } = self.span();
            while start < end {
                let stop = end.min((start | (LINE_BYTES - 1)).saturating_add(1));
                let [first, last] = [start, stop - 1].map(|at| at % LINE_BYTES / SECTOR_BYTES);
                let ends = [SECTOR_BYTES - start % SECTOR_BYTES, (stop - 1) % SECTOR_BYTES + 1];
                let ends = if first == last { &[stop - start][..] } else { &ends };
                let partial = ends.iter().filter(|&&bytes| bytes < SECTOR_BYTES / 2).count() as u32;
                let sectors = (2 << last) - (1 << first);
                visit(Request { line: start / LINE_BYTES, sectors, partial });
                start = stop;
            }
            return;
        }
        for lanes in self.addresses().chunk_by(|a, b| a / LINE_BYTES == b / LINE_BYTES) {
            let (mut covered, mut last) = ([0; 4], u64::MAX);
            for &address in lanes {
                let sector = (address % LINE_BYTES / SECTOR_BYTES) as usize;
                covered[sector] += if address == last { 0 } else { self.bytes };
                last = address;
            }
            let mut request = Request { line: lanes[0] / LINE_BYTES, sectors: 0, partial: 0 };
            for (sector, bytes) in covered.into_iter().enumerate() {
                request.sectors |= u8::from(bytes > 0) << sector;
                request.partial += u32::from(bytes > 0 && bytes < SECTOR_BYTES / 2);
            }
            visit(request);
        }
    }
}

/// The hardware interleaves the lanes' frames, so that each word of theirs makes one line.
pub fn interleaved(local: &Lanes) -> Lanes {
    let line = |lane: usize| (local[lane] / BANK_BYTES) as u32 as u64;
    std::array::from_fn(|lane| (line(lane) * LANES as u64 + lane as u64) * BANK_BYTES)
}

fn depth(sorted: &[u64]) -> u32 {
    sorted.chunk_by(|a, b| a == b).map(|same| same.len() as u32).fold(0, u32::max)
}
