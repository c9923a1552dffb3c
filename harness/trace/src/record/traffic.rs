//! Sums one GPU's DMA into samples of throughput.

use egpusim_sim::{Span, Time};

/// Each sample covers at least this long, and so does a pause that ends one.
const WINDOW: Span = Span::micros(200);

/// A stretch of DMA.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    start: Time,
    pub end: Time,
    bytes: [u64; 2],
}

impl Traffic {
    /// Counts a transfer. Gives the stretch before it, if that is complete.
    pub fn add(&mut self, time: Time, to_host: bool, bytes: u64) -> Option<Self> {
        let paused = time - self.end > WINDOW;
        let complete = paused || self.end - self.start >= WINDOW;
        let start = if paused { time } else { self.end };
        let fresh = Self { start, end: start, bytes: [0; 2] };
        let done = complete.then(|| std::mem::replace(self, fresh));
        self.end = self.end.max(time);
        self.bytes[usize::from(to_host)] += bytes;
        done.filter(Self::moved_anything)
    }

    pub fn moved_anything(&self) -> bool {
        self.bytes != [0; 2]
    }

    pub fn values(&self) -> [u64; 3] {
        [(self.end - self.start).max(WINDOW).as_picos(), self.bytes[0], self.bytes[1]]
    }
}
