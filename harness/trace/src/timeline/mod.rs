//! Reads entries as a picture: bars and curves in lanes. The report and the Perfetto export draw it.

mod lanes;

use std::collections::BTreeMap;

use egpusim_sim::{Span, Time};
use serde::Serialize;

use crate::Entry;

/// The parts of the picture, from top to bottom.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
pub enum Group {
    Faults,
    Link,
    Software,
    Engines,
    Queues,
    Throughput,
    Temperature,
    Power,
}

impl Group {
    /// Of the values on its curves.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Throughput => "GB/s",
            Self::Temperature => "°C",
            Self::Power => "W",
            _ => "",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub gpu: u8,
    pub group: Group,
    pub name: String,
}

/// What a bar's colour says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Off,
    Good,
    Busy,
    Warn,
    Bad,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bar {
    pub start: Time,
    pub end: Time,
    pub label: String,
    pub tone: Tone,
}

/// Something that a timeline is drawn on. Bars come in the order of their ends.
pub trait Canvas {
    fn bar(&mut self, lane: Lane, bar: Bar);
    fn point(&mut self, lane: Lane, time: Time, value: f64);
}

pub struct Timeline<C> {
    pub canvas: C,
    /// The latest time seen.
    pub end: Time,
    /// Bars that have yet to end. The number tells faults of one kind apart.
    open: BTreeMap<(Lane, u64), Bar>,
    /// Each GPU's last sample of DMA.
    traffic_until: BTreeMap<u8, Time>,
}

impl<C: Canvas> Timeline<C> {
    pub fn new(canvas: C) -> Self {
        Self { canvas, end: Time::ZERO, open: BTreeMap::new(), traffic_until: BTreeMap::new() }
    }

    pub fn draw(&mut self, entry: &Entry) {
        if !entry.kind.class.holds_bytes() {
            self.end = self.end.max(entry.time);
            self.draw_in_lane(entry);
        }
    }

    /// Ends whatever is still going on.
    pub fn finish(&mut self) {
        for ((lane, _), bar) in std::mem::take(&mut self.open) {
            self.canvas.bar(lane, Bar { end: self.end, ..bar });
        }
        for (gpu, time) in std::mem::take(&mut self.traffic_until) {
            self.throughput(gpu, time, [0.0; 2]);
        }
    }

    /// Starts a bar, which ends the one before it.
    fn begin(&mut self, key: (Lane, u64), time: Time, label: String, tone: Tone) {
        self.close(&key, time);
        self.open.insert(key, Bar { start: time, end: time, label, tone });
    }

    fn close(&mut self, key: &(Lane, u64), time: Time) {
        if let Some(((lane, _), bar)) = self.open.remove_entry(key) {
            self.canvas.bar(lane, Bar { end: time.max(bar.start), ..bar });
        }
    }

    fn traffic(&mut self, gpu: u8, end: Time, span: Span, bytes: [u64; 2]) {
        let (last, mut start) = (self.traffic_until.insert(gpu, end), end - span);
        match last {
            Some(last) if last < start => self.throughput(gpu, last, [0.0; 2]),
            Some(last) => start = last,
            None => self.throughput(gpu, Time::ZERO, [0.0; 2]),
        }
        let nanos = (span.as_picos() as f64 / 1e3).max(1.0);
        self.throughput(gpu, start, bytes.map(|bytes| bytes as f64 / nanos));
    }

    fn throughput(&mut self, gpu: u8, time: Time, rates: [f64; 2]) {
        for (name, rate) in ["to GPU", "to host"].into_iter().zip(rates) {
            self.canvas.point(
                Lane { gpu, group: Group::Throughput, name: name.into() },
                time,
                rate,
            );
        }
    }
}
