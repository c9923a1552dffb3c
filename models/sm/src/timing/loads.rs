//! How the work is spread over a grid's blocks, and over the warps in each.

/// The loads of at most so many blocks are kept, the last of the grid.
const MOST_KEPT: u64 = 1 << 15;
/// Blocks count as even if none has more than this many times the mean.
const EVEN: f64 = 1.08;

/// The instructions that one block has retired since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// Its place in the grid.
    pub serial: u64,
    /// Those of all its warps, and of the one that has retired most.
    pub total: u64,
    pub slowest: u64,
}

/// Sums and maxima, which do not depend on the order of the blocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// The sum over blocks of their slowest warps' instructions.
    pub slowest: u64,
    /// The block with the most instructions, and the one with the slowest warp.
    pub heaviest: Load,
    pub longest: Load,
}

impl Totals {
    #[inline]
    pub fn add(&mut self, load: Load) {
        self.slowest += load.slowest;
        if (load.total, load.serial) > (self.heaviest.total, self.heaviest.serial) {
            self.heaviest = load;
        }
        if (load.slowest, load.serial) > (self.longest.slowest, self.longest.serial) {
            self.longest = load;
        }
    }

    pub fn is_even(&self, instructions: u64, blocks: u64) -> bool {
        let is_near = |most: u64, sum: u64| most as f64 * blocks as f64 <= EVEN * sum as f64;
        is_near(self.heaviest.total, instructions) && is_near(self.longest.slowest, self.slowest)
    }
}

/// The blocks that have finished.
#[derive(Debug)]
pub struct Loads {
    pub totals: Totals,
    /// The total and the slowest warp of each block from `first` on.
    pub kept: Vec<[f32; 2]>,
    first: u64,
}

impl Loads {
    pub fn new(blocks: u64) -> Self {
        let kept = vec![[0.0; 2]; blocks.min(MOST_KEPT) as usize];
        Self { totals: Totals::default(), kept, first: blocks.saturating_sub(MOST_KEPT) }
    }

    #[inline]
    pub fn add(&mut self, load: Load) {
        self.totals.add(load);
        if let Some(index) = load.serial.checked_sub(self.first) {
            self.kept[index as usize] = [load.total as f32, load.slowest as f32];
        }
    }
}
