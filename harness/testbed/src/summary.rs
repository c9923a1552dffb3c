//! A report as a person reads it.

use std::fmt;

use egpusim_machine::records::gpu;
use egpusim_scenario::Outcome;

use crate::records::{KERNEL_LINE, ROUTINE_KERNEL_LINE, STATE};
use crate::{Entry, Report};

/// How many lines of a long timeline are kept from each end.
const END_LINES: usize = 30;

impl Report {
    /// The outcome in a few words: `recovered from timeout by soft-reset`.
    pub fn verdict(&self) -> String {
        match (self.outcome, self.error, self.rung) {
            (Outcome::Recovered, Some(error), Some(rung)) => {
                format!("recovered from {error} by {rung}")
            }
            (Outcome::Recovered, Some(error), None) => format!("recovered from {error}"),
            (Outcome::Disconnected | Outcome::Refused, Some(error), _) => {
                format!("{} with {error}", self.outcome)
            }
            _ => self.outcome.to_string(),
        }
    }

    /// Whether anything happened that the timeline would explain.
    pub fn is_eventful(&self) -> bool {
        let has_xid = self.timeline.iter().any(|entry| entry.kind == gpu::XID);
        has_xid || !self.faults.is_empty() || !self.findings.is_empty() || self.error.is_some()
    }

    /// What follows the timeline: the outcome, and any notes and problems.
    pub fn conclusion(&self) -> String {
        let Self { simulated, seed, digest, .. } = self;
        let after = self.time_to_outcome.map(|span| format!(", {span} after the first fault"));
        let mut lines = vec![
            format!("Outcome: {}{}", self.verdict(), after.unwrap_or_default()),
            format!("Simulated {simulated} with seed {seed}; digest {digest}"),
        ];
        lines.extend(self.notes.iter().map(|note| format!("Note: {note}")));
        lines.extend(self.problems.iter().map(|problem| format!("Problem: {problem}")));
        lines.join("\n")
    }

    fn timeline_lines(&self) -> Vec<String> {
        let several_gpus = self.timeline.iter().any(|entry| entry.gpu > 0);
        let same = |a: &Entry, b: &Entry| (a.gpu, a.kind, &a.text) == (b.gpu, b.kind, &b.text);
        let line = |repeats: &[Entry]| repeats[0].line(several_gpus, repeats.len());
        self.timeline.chunk_by(same).map(line).collect()
    }
}

impl Entry {
    /// As a timeline has it, where it came this many times in a row.
    pub fn line(&self, names_gpu: bool, times: usize) -> String {
        let Self { time, gpu, kind, text } = self;
        let gpu = match *kind {
            _ if !names_gpu => String::new(),
            // One kernel has them all.
            KERNEL_LINE | ROUTINE_KERNEL_LINE => " ".repeat("gpu 0  ".len()),
            _ => format!("gpu {gpu}  "),
        };
        let (source, verb) = (kind.source, if *kind == STATE { "is now " } else { "" });
        let times = if times > 1 { format!(" ({times} times)") } else { String::new() };
        let seconds = time.elapsed().as_secs_f64();
        format!("{seconds:12.6} s  {gpu}{source:<9} {verb}{text}{times}")
    }
}

/// The timeline, the outcome and any problems. `{:#}` leaves no line of a long timeline out.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.timeline_lines();
        if lines.len() > 3 * END_LINES && !f.alternate() {
            let middle = END_LINES..lines.len() - END_LINES;
            let gap = format!("{:14}  ({} lines left out)", "", middle.len());
            lines.splice(middle, [gap]);
        }
        for line in lines {
            writeln!(f, "{line}")?;
        }
        write!(f, "\n{}", self.conclusion())
    }
}
