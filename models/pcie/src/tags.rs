//! A requester's outstanding requests, and their completion time-out.

use egpusim_sim::Time;

/// Eight-bit tags. Ten-bit requests are switched off on the hardware that we model.
pub(crate) const TAGS: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct Tags<T> {
    /// Each with the time at which it is given up.
    slots: Vec<Option<(Time, T)>>,
    /// Tags are used in turn, so that a late completion does not meet a new request.
    next: usize,
    outstanding: usize,
    /// No later than the first time-out.
    check_at: Time,
}

impl<T> Tags<T> {
    pub fn new() -> Self {
        let slots = std::iter::repeat_with(|| None).take(TAGS).collect();
        Self { slots, next: 0, outstanding: 0, check_at: Time::NEVER }
    }

    #[inline]
    pub fn outstanding(&self) -> usize {
        self.outstanding
    }

    #[inline]
    pub fn deadline(&self) -> Time {
        self.check_at
    }

    /// Gives a request one of the first `space` tags, until `due`. Fewer than `space` must be outstanding.
    pub fn open(&mut self, due: Time, space: usize, request: T) -> u32 {
        let mut turn = (self.next..space).chain(0..space);
        let tag = turn.find(|&tag| self.slots[tag].is_none()).expect("a tag is free");
        self.slots[tag] = Some((due, request));
        self.check_at = self.check_at.min(due);
        self.next = tag + 1;
        self.outstanding += 1;
        tag as u32
    }

    #[inline]
    pub fn get_mut(&mut self, tag: u32) -> Option<&mut T> {
        self.slots.get_mut(tag as usize)?.as_mut().map(|(_, request)| request)
    }

    pub fn close(&mut self, tag: u32) -> Option<T> {
        let (_, request) = self.slots.get_mut(tag as usize)?.take()?;
        self.outstanding -= 1;
        if self.outstanding == 0 {
            self.check_at = Time::NEVER;
        }
        Some(request)
    }

    /// Gives up the requests whose time has run out by `now`.
    pub fn expire(&mut self, now: Time) -> Vec<T> {
        if self.outstanding == 0 {
            return Vec::new();
        }
        let due = self.slots.iter_mut().filter_map(|slot| slot.take_if(|(due, _)| *due <= now));
        let expired: Vec<_> = due.map(|(_, request)| request).collect();
        self.outstanding -= expired.len();
        self.check_at =
            self.slots.iter().flatten().map(|&(due, _)| due).min().unwrap_or(Time::NEVER);
        expired
    }
}
