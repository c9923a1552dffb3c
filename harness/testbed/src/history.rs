//! What the testbed keeps of the trace: a timeline, the violations, and the hardware's moments.

use egpusim_scenario::{Invariant, Milestone};
use egpusim_sim::{Level, Observer, Record, Time, Trace};

/// A run that flaps for an hour must not fill the memory.
const MOST_ENTRIES: usize = 10_000;

/// One line of a run's timeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub time: Time,
    pub gpu: u8,
    /// `fault`, `driver`, `workload`, `invariant`, or a part of the hardware.
    pub source: &'static str,
    pub name: &'static str,
    pub level: Level,
    pub text: String,
}

/// The first time that an invariant did not hold on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub invariant: Invariant,
    pub time: Time,
    pub gpu: u8,
    pub detail: String,
}

#[derive(Default)]
pub struct History {
    pub timeline: Vec<Entry>,
    pub violations: Vec<Violation>,
    /// Reached since the injector last looked.
    pub milestones: Vec<(u8, Milestone)>,
    /// Set while some fault waits for a doorbell, an RPC or a kernel, to stop the machine at each one.
    pub pauses: Option<Trace>,
}

impl History {
    fn note_milestone(&mut self, record: &Record<'_>) {
        let Some(trace) = &self.pauses else { return };
        let milestone = match record.kind.name {
            "doorbell" => Milestone::Doorbell,
            "rpc" => Milestone::Rpc,
            "kernel-start" => Milestone::Kernel(String::from_utf8_lossy(record.detail).into()),
            _ => return,
        };
        self.milestones.push((record.unit, milestone));
        trace.request_pause();
    }

    /// False if the invariant has already failed on this GPU.
    fn note_violation(&mut self, entry: &Entry) -> bool {
        let invariant = entry.name.parse().unwrap_or(Invariant::Protocol);
        let is_new =
            self.violations.iter().all(|old| (old.invariant, old.gpu) != (invariant, entry.gpu));
        if is_new {
            let detail = entry.text.clone();
            self.violations.push(Violation { invariant, time: entry.time, gpu: entry.gpu, detail });
        }
        is_new
    }
}

impl Observer for History {
    fn observe(&mut self, record: &Record<'_>) {
        match record.kind.level {
            Level::Wire => {}
            Level::Activity => self.note_milestone(record),
            level => {
                let entry = Entry::from(record);
                let wanted = level != Level::Violation || self.note_violation(&entry);
                if wanted && self.timeline.len() < MOST_ENTRIES {
                    self.timeline.push(entry);
                }
            }
        }
    }
}

impl From<&Record<'_>> for Entry {
    fn from(record: &Record<'_>) -> Self {
        let kind = record.kind;
        let text = match record.detail {
            [] => kind.name.to_owned(),
            sentence => String::from_utf8_lossy(sentence).into_owned(),
        };
        Self {
            time: record.time,
            gpu: record.unit,
            source: kind.source,
            name: kind.name,
            level: kind.level,
            text,
        }
    }
}
