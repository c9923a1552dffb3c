//! What changes while something outside keeps simulated time level with a real clock.

use std::collections::BTreeMap;

use crate::power::Meter;
use crate::task::TaskId;

#[derive(Clone, Debug)]
pub struct Pacing {
    pub meter: Meter,
    /// The tasks that have computed since the last charge.
    pub uncharged: Vec<TaskId>,
    /// The cycles for which each must still keep the SMs.
    pub owed: BTreeMap<TaskId, u64>,
}

impl Pacing {
    pub fn new(meter: Meter) -> Self {
        Self { meter, uncharged: Vec::new(), owed: BTreeMap::new() }
    }

    pub fn charge(&mut self, cycles: u64) {
        let count = self.uncharged.len() as u64;
        for task in self.uncharged.drain(..) {
            *self.owed.entry(task).or_default() += cycles / count;
        }
    }
}
