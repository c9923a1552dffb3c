//! Follows the damage that injected faults do, so that software is not blamed for what comes of it.
//!
//! Nothing here changes what the GPU does. It only decides whether a finding or a kernel's crash is
//! recorded, and which transfers `dma-safety` excuses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::task::TaskId;

/// How far damage may have spread. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spread {
    #[default]
    Nowhere,
    /// What kernels read, and so whether they crash.
    Data,
    /// What channels are told to do.
    Commands,
    /// What the driver believes of the boot, its objects and VRAM.
    Driver,
    /// Which register an access reaches.
    Bars,
}

#[derive(Clone, Debug, Default)]
pub struct Taint {
    spread: Spread,
    /// The starts and ends of the parts of VRAM that do not hold what software put there.
    vram: BTreeMap<u64, u64>,
    /// The tasks that have taken an address or a command from damaged data.
    misled: BTreeSet<TaskId>,
    /// Whether the GSP's mailboxes hold another address than software wrote.
    pub are_mailboxes_wrong: bool,
    pub is_next_write_corrupt: bool,
    /// Whether the CPU has been given all ones for a read.
    pub has_read_failed: bool,
}

impl Taint {
    pub fn reaches(&self, level: Spread) -> bool {
        self.spread >= level
    }

    pub fn spread_to(&mut self, level: Spread) {
        self.spread = self.spread.max(level);
    }

    /// What outlasts a function level reset: software puts the BARs back as it believes they were.
    pub fn after_function_reset(&self) -> Self {
        let spread = if self.reaches(Spread::Bars) { Spread::Bars } else { Spread::Nowhere };
        Self { spread, ..Self::default() }
    }

    pub fn mislead(&mut self, task: TaskId) {
        self.misled.insert(task);
        self.spread_to(if task == TaskId::Gsp { Spread::Driver } else { Spread::Commands });
    }

    pub fn is_misled(&self, task: TaskId) -> bool {
        self.misled.contains(&task) || self.reaches(Spread::Bars)
    }

    pub fn forget(&mut self, task: TaskId) {
        self.misled.remove(&task);
    }

    /// Whether a write to a BAR has a wrong bit, or looks made from the answer to a failed read.
    pub fn spoils_write(&mut self, data: &[u8]) -> bool {
        let is_ones = |word: &[u8; 4]| u32::from_le_bytes(*word).count_ones() >= 24;
        std::mem::take(&mut self.is_next_write_corrupt)
            || self.has_read_failed && data.as_chunks().0.iter().any(is_ones)
    }

    pub fn covers(&self, range: Range<u64>) -> bool {
        self.vram.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start)
    }

    /// Notes a write to VRAM. A sound one repairs what was damaged there.
    #[inline]
    pub fn write(&mut self, range: Range<u64>, is_damaged: bool) {
        let mut limit = range.end;
        while let Some((&start, &end)) = self.vram.range(..limit).next_back()
            && end > range.start
        {
            self.vram.remove(&start);
            let remains = [(start, range.start), (range.end, end)];
            self.vram.extend(remains.into_iter().filter(|(start, end)| start < end));
            limit = start;
        }
        if is_damaged && !range.is_empty() {
            self.vram.insert(range.start, range.end);
        }
    }

    /// Notes that an engine reads VRAM in a way that is not followed byte by byte.
    pub fn compute(&mut self) {
        if !self.vram.is_empty() {
            self.spread_to(Spread::Data);
        }
    }
}
