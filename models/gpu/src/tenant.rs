//! Another user of the card, which holds part of VRAM.

use std::ops::Range;

use crate::vram::{PIECE_BYTES, Vram};

#[derive(Clone, Debug, Default)]
pub struct Tenant {
    /// All that it holds, counting the holes between a driver's allocations.
    pub bytes: u64,
    stretch: Range<u64>,
}

/// The VRAM that a driver has said it uses, which it gives out from the bottom up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub bytes: u64,
    /// The most that it has been, which no allocation lies above.
    pub peak: u64,
}

impl Tenant {
    /// Takes the longest stretch below `limit` that is neither claimed nor written, but for its
    /// first `leave_bytes`.
    pub fn arrive(vram: &Vram, limit: u64, claim: Claim, leave_bytes: u64) -> Self {
        let free = vram.longest_unwritten(claim.peak..limit);
        let start = free.start.saturating_add(leave_bytes).min(free.end);
        Self {
            bytes: vram.size().saturating_sub(claim.bytes).saturating_sub(leave_bytes),
            stretch: start.next_multiple_of(PIECE_BYTES as u64)..free.end,
        }
    }

    /// What engines may not touch. It gives way to a claim that crossed its arrival.
    pub fn stretch(&self, claim: Claim) -> Range<u64> {
        self.stretch.start.max(claim.peak).min(self.stretch.end)..self.stretch.end
    }
}
