//! The time that a guest has really had, so that a slow or stopped host does not look like a hang.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;

use egpusim_sim::{Span, Time};

const SAMPLE_PERIOD: Span = Span::millis(100);
/// A longer gap between samples means that this process was stopped, or starved.
const LONGEST_SAMPLE: Span = Span::millis(500);
const MEMORY: Span = Span::secs(3600);

/// The guest's clock, less the time in which QEMU waited for a CPU.
pub struct Stopwatch {
    process: u32,
    sampled_at: Time,
    reading: Time,
    /// How long each thread had waited, in all, at the last sample.
    waits: BTreeMap<OsString, Span>,
    /// Recent readings, by the guest's time.
    readings: BTreeMap<Time, Time>,
}

impl Stopwatch {
    pub fn new(process: u32) -> Self {
        let (waits, readings) = (BTreeMap::new(), [Default::default()].into());
        Self { process, sampled_at: Time::ZERO, reading: Time::ZERO, waits, readings }
    }

    pub fn now(&self) -> Time {
        self.reading
    }

    /// How much the guest has really had of the last `span` of its own time.
    pub fn share_of_last(&self, span: Span) -> Span {
        let start = self.readings.iter().rev().find(|&(&at, _)| self.sampled_at - at >= span);
        self.reading - start.map_or(Time::ZERO, |(_, &reading)| reading)
    }

    pub fn follow(&mut self, guest_time: Time) {
        let elapsed = guest_time - self.sampled_at;
        if elapsed < SAMPLE_PERIOD {
            return;
        }
        let had = elapsed.min(LONGEST_SAMPLE) - self.longest_wait();
        self.reading += had;
        self.sampled_at = guest_time;
        self.readings.insert(guest_time, self.reading);
        if self.readings.keys().nth(1).is_some_and(|&second| guest_time - second > MEMORY) {
            self.readings.pop_first();
        }
    }

    /// The longest that any thread has waited to run since the last sample. A process that a signal
    /// or a debugger has stopped has waited throughout.
    fn longest_wait(&mut self) -> Span {
        let status = fs::read_to_string(format!("/proc/{}/stat", self.process)).unwrap_or_default();
        if status.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['T', 't'])) {
            return LONGEST_SAMPLE;
        }
        let mut longest = Span::ZERO;
        for thread in
            fs::read_dir(format!("/proc/{}/task", self.process)).into_iter().flatten().flatten()
        {
            let figures = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
            let nanos = figures.split(' ').nth(1).and_then(|it| it.parse().ok()).unwrap_or(0);
            let before = self.waits.insert(thread.file_name(), Span::nanos(nanos));
            longest = longest.max(Span::nanos(nanos) - before.unwrap_or_default());
        }
        longest
    }
}
