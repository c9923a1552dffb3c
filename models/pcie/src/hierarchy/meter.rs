//! Measures the steady rate at which packets deliver bytes.

use egpusim_sim::Time;

/// Fits a line to time against bytes. Packets come in bunches, as credits and tags return, and a
/// fit is hurt far less by that than the slope between two points is.
#[derive(Clone, Debug)]
pub(super) struct Meter {
    origin: Time,
    /// The totals of delivered bytes between which it measures.
    start: u64,
    end: u64,
    last: u64,
    samples: f64,
    bytes: f64,
    picos: f64,
    bytes_squared: f64,
    bytes_by_picos: f64,
}

impl Meter {
    pub fn new(now: Time, start: u64, window: u64) -> Self {
        let [samples, bytes, picos, bytes_squared, bytes_by_picos] = [0.0; 5];
        let (end, last) = (start + window, start);
        Self { origin: now, start, end, last, samples, bytes, picos, bytes_squared, bytes_by_picos }
    }

    /// Takes the total delivered so far. Gives picoseconds a byte, once the window is over.
    #[inline]
    pub fn sample(&mut self, now: Time, delivered: u64) -> Option<f64> {
        if delivered <= self.last {
            return None;
        }
        self.last = delivered;
        let (bytes, picos) =
            ((delivered - self.start) as f64, (now - self.origin).as_picos() as f64);
        self.samples += 1.0;
        self.bytes += bytes;
        self.picos += picos;
        self.bytes_squared += bytes * bytes;
        self.bytes_by_picos += bytes * picos;
        (delivered >= self.end).then(|| {
            (self.samples * self.bytes_by_picos - self.bytes * self.picos)
                / (self.samples * self.bytes_squared - self.bytes * self.bytes)
        })
    }
}
