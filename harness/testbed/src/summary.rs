//! A report as a person reads it.

use std::fmt;

use egpusim_machine::records::gpu;
use egpusim_scenario::Outcome;

use crate::records::STATE;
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

    fn timeline_lines(&self) -> Vec<String> {
        let several_gpus = self.timeline.iter().any(|entry| entry.gpu > 0);
        let same = |a: &Entry, b: &Entry| (a.gpu, a.kind, &a.text) == (b.gpu, b.kind, &b.text);
        let line = |repeats: &[Entry]| {
            let Entry { time, gpu, kind, text } = &repeats[0];
            let gpu = if several_gpus { format!("gpu {gpu}  ") } else { String::new() };
            let (source, verb) = (kind.source, if *kind == STATE { "is now " } else { "" });
            let times = match repeats.len() {
                1 => String::new(),
                count => format!(" ({count} times)"),
            };
            let seconds = time.elapsed().as_secs_f64();
            format!("{seconds:12.6} s  {gpu}{source:<9} {verb}{text}{times}")
        };
        self.timeline.chunk_by(same).map(line).collect()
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
        write!(f, "\nOutcome: {}", self.verdict())?;
        if let Some(span) = self.time_to_outcome {
            write!(f, ", {span} after the first fault")?;
        }
        write!(
            f,
            "\nSimulated {} with seed {}; digest {}",
            self.simulated, self.seed, self.digest
        )?;
        for note in &self.notes {
            write!(f, "\nNote: {note}")?;
        }
        for problem in &self.problems {
            write!(f, "\nProblem: {problem}")?;
        }
        Ok(())
    }
}
