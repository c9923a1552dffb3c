//! Writes that queue in L2 because they go to few addresses. Speeds were measured on an H100.

use super::plan::AccessPlan;

/// Neighbouring addresses share a unit of L2 in runs of this length.
const UNIT_BYTES: u64 = 512;
/// The cycles that a unit takes to update a sector, and to store all of one or a part.
pub const UPDATE_CYCLES: f64 = 1.43;
pub const STORE_CYCLES: f64 = 1.2;
pub const PARTIAL_STORE_CYCLES: f64 = 3.5;
/// A floating-point sum must finish before the next one on its sector starts.
const FLOAT_UPDATE_CYCLES: f64 = 3.47;
/// Chance can bring fewer of the observed blocks to one address.
const LEAST_WITNESSES: f64 = 3.0;

/// What one warp was seen to ask of one sector.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    pub address: u64,
    pub block: u64,
    /// Its place in the plan's accesses.
    pub access: u32,
    pub count: f64,
}

/// The cycles of each unit, when so many in all are spread evenly over `bytes`.
pub fn spread(cycles: f64, bytes: f64) -> f64 {
    let units = bytes / UNIT_BYTES as f64;
    cycles / units.max((2.0 * units).clamp(1.0, 2.0))
}

/// The cycles of the busiest unit and sector, as far as several blocks bear them out. `updates` are in
/// order of address, and `scale` gives how many of the grid's each observed one stands for.
pub fn hottest(
    updates: &[Update],
    started: u64,
    accesses: &[AccessPlan],
    scale: impl Fn(u32) -> f64,
) -> [f64; 2] {
    let observed = witnesses(updates);
    let load = |updates: &[Update], cycles: &dyn Fn(&AccessPlan) -> f64| {
        let needed = LEAST_WITNESSES.min(observed.max(started.min(2) as f64));
        let seen = if updates.len() as f64 >= needed { witnesses(updates) } else { 0.0 };
        if seen < needed {
            return 0.0;
        }
        let each = updates
            .iter()
            .map(|it| it.count * scale(it.access) * cycles(&accesses[it.access as usize]));
        // The greatest of many counts is too great by chance.
        let doubt = 1.5 * ((1.0 - seen / observed) / seen).sqrt();
        each.sum::<f64>() * (1.0 - doubt)
    };
    let units = updates.chunk_by(|a, b| a.address / UNIT_BYTES == b.address / UNIT_BYTES);
    let sectors = updates.chunk_by(|a, b| a.address == b.address);
    let chained = |access: &AccessPlan| if access.is_float { FLOAT_UPDATE_CYCLES } else { 0.0 };
    let unit = units.map(|unit| load(unit, &|_| UPDATE_CYCLES)).fold(0.0, f64::max);
    [unit, sectors.map(|sector| load(sector, &chained)).fold(0.0, f64::max)]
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
