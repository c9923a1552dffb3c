//! Writes that queue in L2 because they go to few addresses. Speeds were measured on an H100.

use super::plan::{AccessPlan, Retry};

/// Neighbouring addresses share a unit of L2 in runs of this length.
const UNIT_BYTES: u64 = 512;
/// The cycles that a unit takes to update a sector, and to store all of one or a part.
pub const UPDATE_CYCLES: f64 = 1.43;
pub const STORE_CYCLES: f64 = 1.2;
pub const PARTIAL_STORE_CYCLES: f64 = 3.5;
/// A floating-point sum must finish before the next one on its sector starts.
const FLOAT_UPDATE_CYCLES: f64 = 3.47;
/// Guessed from round trips: from one successful swap to the next, and from one lock's holder.
const RETRY_CYCLES: f64 = 500.0;
const LOCK_CYCLES: f64 = 2500.0;
/// Guessed: the share of the resident warps whose failing attempts come between those.
const FAILING_SHARE: f64 = 0.5;
/// Chance can bring fewer of the observed blocks to one address.
const LEAST_WITNESSES: f64 = 3.0;

/// What one warp was seen to ask of one sector.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    pub address: u64,
    pub block: u64,
    /// Its place in the plan's accesses.
    pub access: u32,
    /// The updates that it made in turn, and how many of the warp's executions it stands for.
    pub count: f64,
    pub weight: f64,
}

/// The observed atomics of a grid.
pub struct Updates<'a> {
    /// In order of address.
    pub all: &'a [Update],
    pub accesses: &'a [AccessPlan],
    /// For an access: how many of the grid's executions each observed one stands for, and how many
    /// warps are resident for each observed one.
    pub scale: &'a dyn Fn(u32) -> (f64, f64),
    /// Thread blocks so far.
    pub started: u64,
}

impl Updates<'_> {
    /// The cycles of the busiest unit and sector, as far as several blocks bear them out.
    pub fn hottest(&self) -> [f64; 2] {
        let observed = witnesses(self.all);
        let needed = LEAST_WITNESSES.min(observed.max(self.started.min(2) as f64));
        let greatest = |bytes: u64, cycles: fn(&Self, &[Update]) -> f64| {
            let groups = self.all.chunk_by(|a, b| a.address / bytes == b.address / bytes);
            let groups = groups.filter(|group| group.len() as f64 >= needed);
            let seen = groups.map(|group| (group, witnesses(group))).filter(|it| it.1 >= needed);
            // The greatest of many counts is too great by chance.
            let trust = |seen: f64| 1.0 - 1.5 * ((1.0 - seen / observed) / seen).sqrt();
            seen.map(|(group, seen)| cycles(self, group) * trust(seen)).fold(0.0, f64::max)
        };
        [greatest(UNIT_BYTES, Self::unit_cycles), greatest(1, Self::sector_cycles)]
    }

    fn executions(&self, update: &Update) -> f64 {
        update.weight * (self.scale)(update.access).0
    }

    fn unit_cycles(&self, updates: &[Update]) -> f64 {
        updates.iter().map(|it| it.count * self.executions(it)).sum::<f64>() * UPDATE_CYCLES
    }

    /// Our blocks run in turn, so each attempt here succeeds for one lane. On a GPU, all the other
    /// warps' attempts fail meanwhile.
    fn sector_cycles(&self, updates: &[Update]) -> f64 {
        let (mut cycles, mut successes, mut lanes, mut rivals) = (0.0, 0.0, 0.0, 0.0);
        for it in updates {
            let (access, executions) = (&self.accesses[it.access as usize], self.executions(it));
            let Some(retry) = access.retry else {
                cycles += f64::from(access.is_float) * it.count * executions * FLOAT_UPDATE_CYCLES;
                continue;
            };
            cycles += executions * if retry == Retry::Lock { LOCK_CYCLES } else { RETRY_CYCLES };
            (successes, lanes) = (successes + executions, lanes + executions * it.count);
            rivals += it.weight * (self.scale)(it.access).1;
        }
        cycles + lanes * rivals.min(successes) * FAILING_SHARE * UPDATE_CYCLES
    }
}

/// Whether later blocks have later addresses, as when each sums a row. `updates` are in order of
/// address. The blocks that run together then use only a part of the array.
pub fn move_with_blocks(updates: &[Update]) -> bool {
    let pairs = updates.windows(2).filter(|pair| pair[0].address != pair[1].address);
    let changes = pairs.filter(|pair| pair[0].block != pair[1].block);
    let (all, rising) = changes.fold((0, 0), |(all, rising), pair| {
        (all + 1, rising + u32::from(pair[0].block < pair[1].block))
    });
    all >= 5 && rising == all
}

/// The cycles of each unit, when so many in all are spread evenly over `bytes`.
pub fn spread(cycles: f64, bytes: f64) -> f64 {
    let units = bytes / UNIT_BYTES as f64;
    cycles / units.max((2.0 * units).clamp(1.0, 2.0))
}

/// About how many blocks made these updates. Few are observed, so their hashes seldom meet.
fn witnesses(updates: &[Update]) -> f64 {
    let mut seen = [0u64; 4];
    for update in updates {
        let hash = update.block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
        seen[hash as usize / 64] |= 1 << (hash % 64);
    }
    seen.iter().map(|bits| bits.count_ones()).sum::<u32>().into()
}
