//! How one warp's access falls on banks, sectors and cache lines.

use smallvec::SmallVec;

use crate::ir::{LANES, Lanes, lanes_of};

pub const SECTOR_BYTES: u64 = 32;
pub const LINE_BYTES: u64 = 128;
const BANKS: usize = 32;
const BANK_BYTES: u64 = 4;

/// The addresses of the active lanes, in ascending order.
pub struct Pattern {
    addresses: SmallVec<[u64; LANES]>,
    /// For each lane.
    pub bytes: u64,
    /// Lanes that read the same address as a near neighbour get two words a cycle, not one.
    is_paired: bool,
}

/// The part of an access that lies in one cache line.
pub struct Request {
    pub line: u64,
    /// A bit for each sector that it touches.
    pub sectors: u8,
    /// How many of those it covers only in part.
    pub partial: u32,
    /// The most lanes that share one address.
    pub depth: u32,
}

impl Pattern {
    pub fn new(lanes: &Lanes, mask: u32, bytes: u32) -> Self {
        let mut addresses: SmallVec<_> = lanes_of(mask).map(|lane| lanes[lane]).collect();
        addresses.sort_unstable();
        let pairs_with = |distance: usize| {
            lanes_of(mask).all(|lane| {
                mask >> (lane ^ distance) & 1 == 0 || lanes[lane] == lanes[lane ^ distance]
            })
        };
        Self { addresses, bytes: bytes.into(), is_paired: pairs_with(1) || pairs_with(2) }
    }

    pub fn is_aligned(&self, bytes: u64) -> bool {
        self.addresses.iter().all(|address| address % bytes == 0)
    }

    pub fn span(&self) -> std::ops::Range<u64> {
        let ends = self.addresses.first().zip(self.addresses.last());
        ends.map_or(0..0, |(&first, last)| first..last.saturating_add(self.bytes))
    }

    /// The cycles that it would take if no two lanes wanted the same bank.
    pub fn least_passes(&self) -> u32 {
        let words = self.addresses.chunk_by(|a, b| a == b).count() as u64 * self.bytes / BANK_BYTES;
        words
            .div_ceil(BANKS as u64)
            .max(self.bytes.div_ceil(BANK_BYTES << u32::from(self.is_paired))) as u32
    }

    /// The cycles that the busiest bank takes. With `broadcast`, lanes share a word for free.
    pub fn passes(&self, broadcast: bool) -> u32 {
        let mut banks = [0; BANKS];
        for lanes in self.addresses.chunk_by(|a, b| broadcast && a / BANK_BYTES == b / BANK_BYTES) {
            for word in 0..self.bytes.div_ceil(BANK_BYTES) {
                banks[(lanes[0] / BANK_BYTES + word) as usize % BANKS] += 1;
            }
        }
        banks.into_iter().fold(self.least_passes(), u32::max)
    }

    pub fn requests(&self) -> impl Iterator<Item = Request> {
        self.addresses.chunk_by(|a, b| a / LINE_BYTES == b / LINE_BYTES).map(|lanes| {
            let mut request =
                Request { line: lanes[0] / LINE_BYTES, sectors: 0, partial: 0, depth: 0 };
            for sector in lanes.chunk_by(|a, b| a / SECTOR_BYTES == b / SECTOR_BYTES) {
                let sharers = || sector.chunk_by(|a, b| a == b).map(|same| same.len() as u32);
                request.sectors |= 1 << (sector[0] % LINE_BYTES / SECTOR_BYTES);
                request.partial += u32::from(sharers().count() as u64 * self.bytes < SECTOR_BYTES);
                request.depth = sharers().fold(request.depth, u32::max);
            }
            request
        })
    }
}
