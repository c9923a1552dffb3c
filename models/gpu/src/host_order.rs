//! Keeps the accesses of all running kernels to host memory in one order, that of their slices.
//!
//! A slice's requests go out only after those of every earlier slice, so a read finds all earlier
//! writes. A grid with atomics under way also hears of the later ones. Together these make atomics
//! and fences hold across kernels, as the GPU's L2 cache does.

use std::collections::{BTreeMap, VecDeque};

use egpusim_sm::{Grid, HostRequest};

use crate::task::TaskId;

#[derive(Clone, Debug, Default)]
pub struct HostOrder {
    line: VecDeque<TaskId>,
    /// For each grid that snoops, what others have written since its last slice.
    unheard: BTreeMap<TaskId, Vec<(u64, Vec<u8>)>>,
}

impl HostOrder {
    pub fn before_slice(&mut self, task: TaskId, grid: &mut Grid) {
        for (bus_address, data) in self.unheard.remove(&task).unwrap_or_default() {
            grid.snoop(bus_address, &data);
        }
    }

    pub fn after_slice(&mut self, task: TaskId, grid: &Grid, requests: &[HostRequest]) {
        for unheard in self.unheard.values_mut() {
            for request in requests {
                if let HostRequest::Write { bus_address, data } = request {
                    unheard.push((*bus_address, data.clone()));
                }
            }
        }
        if grid.wants_to_snoop() {
            self.unheard.insert(task, Vec::new());
        }
        if !requests.is_empty() {
            self.line.push_back(task);
        }
    }

    pub fn may_send(&self, task: TaskId) -> bool {
        self.line.front() == Some(&task)
    }

    /// Takes `task` out of the line. If it was first, says who may send now.
    pub fn leave_line(&mut self, task: TaskId) -> Option<TaskId> {
        let was_first = self.may_send(task);
        self.line.retain(|&other| other != task);
        self.line.front().copied().filter(|_| was_first)
    }

    pub fn end_grid(&mut self, task: TaskId) {
        self.unheard.remove(&task);
    }
}
