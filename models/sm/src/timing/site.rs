//! What each load, store and atomic instruction was seen to ask of the memory system.

use std::ops::Range;

use crate::ir::Space;

/// Declares sums that can be added up, field by field.
macro_rules! sums {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name { $($(#[$doc])* pub $field: f64,)* }

        impl $name {
            pub fn add(&mut self, other: &Self, times: f64) {
                $(self.$field += other.$field * times;)*
            }
        }
    };
}
pub(super) use sums;

sums! {
    /// What executions cost whatever the caches hold.
    Footprint {
        executions,
        /// Cycles of the load-store unit, and those of them that a better layout would save.
        passes,
        conflicts,
        /// Rounds of a loop that stands in for an atomic.
        rounds,
        lines,
        sectors,
        /// Sectors that are covered less than half.
        partial,
        /// Bytes that the lanes cover.
        bytes,
        /// Executions whose lanes go to many lines in no order.
        scattered,
        /// How often an atomic unit has to update a sector.
        updates,
    }
}

sums! {
    /// What a warp's first executions found in L1.
    Reuse {
        executions,
        /// Those that wait for L2, perhaps because another warp has just asked.
        waits,
        sectors,
        /// What the block touches for the first time.
        new_sectors,
        new_bursts,
        new_lines,
        /// Sectors that a store finds waiting from one of the warp's last few.
        merged,
        /// Sectors that it touched so long ago that L1 has dropped them, and that L2 has too.
        evicted,
        lost,
    }
}

sums! {
    /// Later executions that go over the same addresses again, in an outer loop.
    Repeats {
        /// These and all others.
        executions,
        /// The warps that made them.
        warps,
        repeated,
        evicted,
        lost,
    }
}

#[derive(Clone, Debug)]
pub struct Site {
    /// Its place in the plan's accesses.
    pub access: u32,
    /// Where it went the first time.
    pub space: Space,
    pub footprint: Footprint,
    pub reuse: Reuse,
    pub repeats: Repeats,
    /// From its lowest address to its highest.
    pub span: Range<u64>,
    /// The first and last blocks that were seen to execute it, and whether their spans differed.
    pub blocks: (u64, u64),
    pub moves: bool,
}

impl Site {
    pub fn new(access: u32, space: Space, span: Range<u64>, serial: u64) -> Self {
        let (footprint, reuse, repeats) = Default::default();
        let blocks = (serial, serial);
        Self { access, space, footprint, reuse, repeats, span, blocks, moves: false }
    }

    pub fn cover(&mut self, span: &Range<u64>) {
        self.span = self.span.start.min(span.start)..self.span.end.max(span.end);
    }

    pub fn merge(&mut self, other: &Self) {
        if other.space != self.space {
            return;
        }
        self.footprint.add(&other.footprint, 1.0);
        self.reuse.add(&other.reuse, 1.0);
        self.repeats.add(&other.repeats, 1.0);
        self.moves |= other.span.start >= self.span.end || other.span.end <= self.span.start;
        self.cover(&other.span);
        self.blocks = (self.blocks.0.min(other.blocks.0), self.blocks.1.max(other.blocks.1));
    }
}
