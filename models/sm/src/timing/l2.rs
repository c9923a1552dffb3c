//! What kernels leave in the caches for the next: ranges of virtual addresses in L2, and their own
//! code. Copies neither fill nor flush them.

use std::ops::Range;

use egpusim_ptx::store::Key;

const MAX_RANGES: usize = 64;
/// Data survives while less than the first share of the cache has passed since its last use, and
/// is gone after the second. Measured on an H100.
const SURVIVAL: Range<f64> = 0.63..0.9;
/// Guessed: the instruction caches still have a kernel after fewer than so many others.
const RECENT_KERNELS: usize = 3;

/// Addresses that a launch has used.
#[derive(Clone, Debug)]
pub struct Used {
    /// They are virtual.
    pub range: Range<u64>,
    /// Whether it wrote there.
    pub is_written: bool,
}

impl Used {
    fn bytes(&self) -> f64 {
        (self.range.end - self.range.start) as f64
    }
}

/// The shares of some data that L2 lacks, and that it has just as a kernel wrote them.
#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub cold: f64,
    pub written: f64,
}

/// The contents of a GPU's caches between launches. They start empty.
#[derive(Clone, Debug, Default)]
pub struct L2Contents {
    /// The latest first, each with the bytes that have passed through the cache since it came.
    ranges: Vec<(Used, f64)>,
    kernels: [Option<Key>; RECENT_KERNELS],
}

impl L2Contents {
    /// Takes in what a library call uses, and gives the share of that which had to be fetched.
    pub fn pass(&mut self, used: &[Used], l2_bytes: u64) -> f64 {
        let footprint = used.iter().map(Used::bytes).sum();
        let cold = |it: &Used| it.bytes() * self.find(&it.range, footprint, l2_bytes as f64).cold;
        let fetched = used.iter().map(cold).sum();
        self.add(None, used, footprint, fetched);
        fetched / f64::max(footprint, 1.0)
    }

    /// What a kernel finds of `wanted`, if it uses `footprint` bytes in all.
    pub(super) fn find(&self, wanted: &Range<u64>, footprint: f64, l2_bytes: f64) -> Found {
        let (mut cold, mut written) = (1.0, 0.0);
        for (Used { range, is_written }, age) in &self.ranges {
            let common = range.end.min(wanted.end).saturating_sub(range.start.max(wanted.start));
            if common > 0 {
                let kept = 1.0 - lost_share(age.max(footprint) / l2_bytes);
                let share = (kept * common as f64 / (wanted.end - wanted.start) as f64).min(cold);
                (cold, written) = (cold - share, written + f64::from(*is_written) * share);
            }
        }
        Found { cold, written }
    }

    pub(super) fn has_code(&self, kernel: Key) -> bool {
        self.kernels.contains(&Some(kernel))
    }

    /// A launch has used `footprint` bytes in these ranges, and `fetched` of them were not there.
    pub(super) fn add(&mut self, kernel: Option<Key>, used: &[Used], footprint: f64, fetched: f64) {
        let covers =
            |new: &Range<u64>, old: &Range<u64>| new.start <= old.start && old.end <= new.end;
        self.ranges.retain(|(old, _)| !used.iter().any(|new| covers(&new.range, &old.range)));
        for (_, age) in &mut self.ranges {
            *age += fetched;
        }
        self.ranges.splice(..0, used.iter().map(|it| (it.clone(), footprint)));
        self.ranges.truncate(MAX_RANGES);
        self.kernels.rotate_right(1);
        self.kernels[0] = kernel;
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
