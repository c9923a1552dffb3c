//! A first-fit allocator of addresses.

use std::collections::BTreeMap;
use std::ops::Range;

/// The free parts of a range of addresses.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    /// From start to end. No two touch.
    free: BTreeMap<u64, u64>,
    free_bytes: u64,
}

impl Ranges {
    /// All of `range` is free.
    pub fn new(range: Range<u64>) -> Self {
        let mut ranges = Self::default();
        ranges.give_back(range);
        ranges
    }

    /// How much is free, in all.
    pub fn free_bytes(&self) -> u64 {
        self.free_bytes
    }

    /// Takes the lowest stretch of `bytes` that starts on a multiple of `alignment`.
    pub fn take(&mut self, bytes: u64, alignment: u64) -> Option<Range<u64>> {
        let (hole, taken) = self.free.iter().find_map(|(&start, &end)| {
            let first = start.checked_next_multiple_of(alignment)?;
            let taken = first..first.checked_add(bytes)?;
            (taken.end <= end).then_some((start..end, taken))
        })?;
        self.free.remove(&hole.start);
        self.free_bytes -= hole.end - hole.start;
        self.give_back(hole.start..taken.start);
        self.give_back(taken.end..hole.end);
        Some(taken)
    }

    /// Takes `bytes` in as many pieces as it needs, lowest first.
    pub fn take_pieces(&mut self, bytes: u64) -> Option<Vec<Range<u64>>> {
        let mut left = (bytes <= self.free_bytes).then_some(bytes)?;
        let mut pieces = Vec::new();
        while left > 0 {
            let (start, end) = self.free.first_key_value()?;
            let size = left.min(end - start);
            pieces.push(self.take(size, 1)?);
            left -= size;
        }
        Some(pieces)
    }

    /// Frees what was taken.
    pub fn give_back(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        self.free_bytes += range.end - range.start;
        let end = self.free.remove(&range.end).unwrap_or(range.end);
        let before = self.free.range(..range.start).next_back();
        let joined = before.filter(|&(_, &end)| end == range.start).map(|(&start, _)| start);
        self.free.insert(joined.unwrap_or(range.start), end);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn pieces_fill_the_holes() {
        let mut ranges = Ranges::new(0..10);
        let first = ranges.take(2, 1).unwrap();
        ranges.take(3, 1).unwrap();
        ranges.give_back(first);
        assert_eq!(ranges.take_pieces(8), None);
        assert_eq!(ranges.take_pieces(4), Some(vec![0..2, 5..7]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn stretches_never_overlap_and_join_up_again(
            steps in prop::collection::vec((1..300u64, 0..6u32, any::<bool>()), 1..60),
        ) {
            let mut ranges = Ranges::new(7..4103);
            let mut held: Vec<Range<u64>> = Vec::new();
            for (bytes, shift, free_one) in steps {
                if let Some(new) = ranges.take(bytes, 1 << shift) {
                    prop_assert_eq!((new.start % (1 << shift), new.end - new.start), (0, bytes));
                    prop_assert!(held.iter().all(|old| old.end <= new.start || new.end <= old.start));
                    held.push(new);
                }
                if free_one && !held.is_empty() {
                    ranges.give_back(held.swap_remove(bytes as usize % held.len()));
                }
            }
            for range in held { ranges.give_back(range); }
            prop_assert_eq!(ranges.take(4096, 1), Some(7..4103));
        }
    }
}
