//! The event queue. Events leave in order of time, then of insertion, so there are no ties.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::Time;

/// Pending events of type `E`.
#[derive(Clone, Debug)]
pub struct EventQueue<E> {
    heap: BinaryHeap<Entry<E>>,
    inserted: u64,
}

#[derive(Clone, Debug)]
struct Entry<E> {
    time: Time,
    sequence: u64,
    event: E,
}

impl<E> EventQueue<E> {
    pub fn new() -> Self {
        Self { heap: BinaryHeap::new(), inserted: 0 }
    }

    #[inline]
    pub fn schedule(&mut self, time: Time, event: E) {
        self.heap.push(Entry { time, sequence: self.inserted, event });
        self.inserted += 1;
    }

    /// When the next event is due.
    #[inline]
    pub fn next_time(&self) -> Option<Time> {
        self.heap.peek().map(|entry| entry.time)
    }

    /// Takes the next event, if it is due by `limit`.
    #[inline]
    pub fn pop_due(&mut self, limit: Time) -> Option<(Time, E)> {
        if self.next_time()? > limit {
            return None;
        }
        self.heap.pop().map(|entry| (entry.time, entry.event))
    }

    /// Cancels the events that `keep` rejects.
    pub fn retain(&mut self, mut keep: impl FnMut(&E) -> bool) {
        self.heap.retain(|entry| keep(&entry.event));
    }

    pub fn len(&self) -> usize {
        self.heap.len()
    }

    pub fn is_empty(&self) -> bool {
        self.heap.is_empty()
    }
}

impl<E> Default for EventQueue<E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E> Entry<E> {
    /// One wide comparison compiles to no branch, where a pair of them would.
    #[inline]
    fn key(&self) -> u128 {
        u128::from(self.time.as_picos()) << 64 | u128::from(self.sequence)
    }
}

/// Reversed, because the heap puts its greatest entry first.
impl<E> Ord for Entry<E> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.key().cmp(&self.key())
    }
}

impl<E> PartialOrd for Entry<E> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }

    #[inline]
    fn le(&self, other: &Self) -> bool {
        other.key() <= self.key()
    }
}

impl<E> PartialEq for Entry<E> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl<E> Eq for Entry<E> {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn events_leave_by_time_then_by_insertion(times in prop::collection::vec(0u64..20, 0..200)) {
            let mut expected: Vec<_> = times.into_iter().map(Time::from_picos).zip(0..).collect();
            let mut queue = EventQueue::new();
            for &(time, index) in expected.iter() { queue.schedule(time, index); }
            expected.sort();
            let popped: Vec<(Time, u32)> = std::iter::from_fn(|| queue.pop_due(Time::NEVER)).collect();
            prop_assert_eq!(popped, expected);
        }
    }

    #[test]
    fn an_event_waits_until_it_is_due() {
        let mut queue = EventQueue::new();
        queue.schedule(Time::from_picos(10), ());
        assert_eq!(queue.pop_due(Time::from_picos(9)), None);
        assert_eq!(queue.pop_due(Time::from_picos(10)), Some((Time::from_picos(10), ())));
    }
}
