//! One machine's part of a campaign.

use std::fmt;
use std::str::FromStr;

/// Part K of N. It takes every Nth run, and learns only from its own.
///
/// Schedulers count from 0 or from 1, so both work: part 0 is part N.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    part: u64,
    parts: u64,
}

impl Shard {
    /// The numbers of its runs, counted from 1, in a campaign of `total` runs.
    pub(crate) fn runs(self, total: u64) -> impl Iterator<Item = u64> {
        (self.part..=total).step_by(self.parts as usize)
    }

    /// How many runs that is.
    pub(crate) fn share(self, total: u64) -> u64 {
        total.checked_sub(self.part).map_or(0, |rest| rest / self.parts + 1)
    }

    /// The other parts of the campaign that `shards` belong to.
    pub(crate) fn missing(shards: &[Self]) -> impl Iterator<Item = Self> {
        let parts = shards.first().map_or(0, |shard| shard.parts);
        (1..=parts).map(move |part| Self { part, parts }).filter(|shard| !shards.contains(shard))
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.parts != other.parts || self.part == other.part
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self { part: 1, parts: 1 }
    }
}

/// Text that names no shard.
#[derive(Debug, thiserror::Error)]
#[error("a shard is K/N, with K from 1 to N, as in 3/8")]
pub struct BadShard;

impl FromStr for Shard {
    type Err = BadShard;

    fn from_str(text: &str) -> Result<Self, BadShard> {
        let number = |digits: &str| digits.trim().parse::<u32>().ok().map(u64::from);
        match text.split_once('/').map(|(part, parts)| (number(part), number(parts))) {
            Some((Some(part), Some(parts @ 1..))) if part <= parts => {
                Ok(Self { part: if part == 0 { parts } else { part }, parts })
            }
            _ => Err(BadShard),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.part, self.parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_share_out_every_run_once_whether_counted_from_0_or_1() {
        for parts in [["0/3", "1/3", "2/3"], ["1/3", "2/3", "3/3"]] {
            let shards = parts.map(|part| part.parse::<Shard>().unwrap());
            let mut runs: Vec<_> = shards.iter().flat_map(|shard| shard.runs(10)).collect();
            runs.sort();
            assert_eq!(runs, Vec::from_iter(1..=10));
            assert_eq!(shards.iter().map(|shard| shard.share(10)).sum::<u64>(), 10);
        }
    }

    #[test]
    fn a_part_beyond_the_last_is_refused() {
        for text in ["4/3", "1/0", "3", "a/b"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
