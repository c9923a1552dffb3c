//! Which warps of a grid are watched, and what was learned from them.

use super::atomics::Update;
use super::plan::Plan;
use super::site::Site;
use super::{Findings, Shape};

/// One warp in so many is watched, within these limits. Loops and atomics are worth a few more.
const WATCHED_ONE_IN: u64 = 256;
const MOST_WATCHED: u64 = 48;
const LEAST_WATCHED: u64 = 2;
const LEAST_WATCHED_WITH_LOOPS: u64 = 7;
const LEAST_WATCHED_WITH_ATOMICS: u64 = 16;
/// The most that are watched together in one block.
const LARGEST_CREW: u64 = 8;
const MOST_UPDATES: usize = 8192;

/// The first warp and the last show how far the grid's addresses reach. Between them, one warp is
/// picked from each run of blocks, and from one run a crew of neighbours.
#[derive(Debug)]
pub struct Picks {
    blocks: u64,
    warps: u32,
    /// A run has 2 to this power blocks.
    shift: u32,
    pub crew: u32,
    crew_run: u64,
    has_singles: bool,
    favours_first: bool,
}

impl Picks {
    pub fn new(shape: &Shape, plan: &Plan) -> Self {
        let all = shape.blocks.saturating_mul(shape.warps as u64);
        let least = match (plan.has_global_atomics, plan.loads_in_loop) {
            (true, _) => LEAST_WATCHED_WITH_ATOMICS,
            (_, true) => LEAST_WATCHED_WITH_LOOPS,
            _ => LEAST_WATCHED,
        };
        let between =
            (all / WATCHED_ONE_IN).clamp(least.min(all / 8), MOST_WATCHED).saturating_sub(2);
        let crew = (between * 4 / 5).min(LARGEST_CREW).min(shape.warps as u64);
        let crew = if plan.has_global_atomics { crew.min(between / 3) } else { crew };
        let runs = between - crew + 1;
        let shift = shape.blocks.div_ceil(runs).next_power_of_two().ilog2();
        Self {
            blocks: shape.blocks,
            warps: shape.warps as u32,
            shift,
            crew: crew as u32,
            crew_run: (shape.blocks >> shift) / 4,
            has_singles: between > 0,
            favours_first: plan.has_global_atomics,
        }
    }

    /// A bit for each watched warp of the block.
    #[inline]
    pub fn of(&self, serial: u64) -> u32 {
        let mut warps = u32::from(serial == 0);
        if serial + 1 == self.blocks {
            warps |= 1 << (self.warps - 1);
        }
        let run = serial >> self.shift;
        let start = run << self.shift;
        // The golden ratio avoids the edges of a grid, and any period in it.
        let hash = u64::from((run as u32 + 1).wrapping_mul(0x9e37_79b9));
        let length = (self.blocks - start).min(1 << self.shift);
        let pick = start + ((u128::from(hash) * u128::from(length)) >> 32) as u64;
        if serial == pick && self.has_singles {
            warps |= if run == self.crew_run && self.crew > 0 {
                (1 << self.crew) - 1
            } else {
                // A block's first warp often makes its only atomic.
                1 << if self.favours_first && run.is_multiple_of(2) {
                    0
                } else {
                    (hash >> 12) as u32 % self.warps
                }
            };
        }
        warps
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub sites: Vec<Site>,
    /// For each of the plan's accesses, its place among the sites, plus one.
    slots: Vec<u32>,
    pub updates: Vec<Update>,
}

impl Sample {
    pub fn add(&mut self, plan: &Plan, findings: Findings) {
        self.slots.resize(plan.accesses.len(), 0);
        for site in findings.sites {
            match &mut self.slots[site.access as usize] {
                slot @ 0 => {
                    self.sites.push(site);
                    *slot = self.sites.len() as u32;
                }
                slot => self.sites[*slot as usize - 1].merge(&site),
            }
        }
        if self.updates.len() < MOST_UPDATES {
            self.updates.extend(findings.updates);
        }
    }

    /// The place among the sites of one of the plan's accesses, if it has been seen.
    pub fn slot(&self, access: u32) -> Option<usize> {
        self.slots.get(access as usize)?.checked_sub(1).map(|slot| slot as usize)
    }
}
