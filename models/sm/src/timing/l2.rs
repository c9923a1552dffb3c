//! What kernels leave in the L2 cache for the next, kept as ranges of virtual addresses.
//! Copies neither fill nor flush it.

use std::ops::Range;

const MAX_RANGES: usize = 64;
/// Data survives while less than the first share of the cache has passed since its last use, and
/// is gone after the second. Measured on an H100.
const SURVIVAL: Range<f64> = 0.63..0.9;

/// The contents of a GPU's L2 cache between launches. It starts empty.
#[derive(Clone, Debug, Default)]
pub struct L2Contents {
    /// The latest first, each with the bytes that have passed through the cache since it came.
    ranges: Vec<(Range<u64>, f64)>,
}

impl L2Contents {
    /// Takes in what a library call uses, and gives the share of that which had to be fetched.
    pub fn pass(&mut self, used: &[Range<u64>], l2_bytes: u64) -> f64 {
        let bytes = |range: &Range<u64>| (range.end - range.start) as f64;
        let footprint = used.iter().map(bytes).sum();
        let cold = |range| bytes(range) * (1.0 - self.share_of(range, footprint, l2_bytes as f64));
        let fetched = used.iter().map(cold).sum();
        self.add(used, footprint, fetched);
        fetched / f64::max(footprint, 1.0)
    }

    /// The share of `wanted` that a kernel finds, if it uses `footprint` bytes in all.
    pub(super) fn share_of(&self, wanted: &Range<u64>, footprint: f64, l2_bytes: f64) -> f64 {
        let found = self.ranges.iter().map(|(range, age)| {
            let common = range.end.min(wanted.end).saturating_sub(range.start.max(wanted.start));
            common as f64 * (1.0 - lost_share(age.max(footprint) / l2_bytes))
        });
        (found.sum::<f64>() / (wanted.end - wanted.start).max(1) as f64).min(1.0)
    }

    /// A kernel has used `footprint` bytes in these ranges, and `fetched` of them were not there.
    pub(super) fn add(&mut self, used: &[Range<u64>], footprint: f64, fetched: f64) {
        let is_replaced =
            |old: &Range<u64>| used.iter().any(|new| new.start <= old.start && old.end <= new.end);
        self.ranges.retain(|(range, _)| !is_replaced(range));
        for (_, age) in &mut self.ranges {
            *age += fetched;
        }
        self.ranges.splice(..0, used.iter().map(|range| (range.clone(), footprint)));
        self.ranges.truncate(MAX_RANGES);
    }
}

/// The share of some data that is gone once `passed` times the cache's size has come after it.
pub fn lost_share(passed: f64) -> f64 {
    ((passed - SURVIVAL.start) / (SURVIVAL.end - SURVIVAL.start)).clamp(0.0, 1.0)
}

/// The share of random accesses to `bytes` of data that miss.
pub fn random_miss_share(bytes: f64, l2_bytes: f64) -> f64 {
    (1.0 - SURVIVAL.start * l2_bytes / bytes.max(1.0)).max(0.0)
}
