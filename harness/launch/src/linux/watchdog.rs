//! Tells a guest that is idle from one that is busy, and a busy one from one that hangs.
//!
//! No uevent says that a removal has begun. So once all has gone quiet, the kernel is surveyed for
//! tasks that are still at work on a device. Time here is the stopwatch's.

use egpusim_scenario::Linux;
use egpusim_sim::{Span, Time};

use super::agent::{Job, Orders};

/// With no uevent and no fault for this long, nothing more is on its way.
const QUIET: Span = Span::secs(2);
const SURVEY_PERIOD: Span = Span::secs(1);
/// An idle guest is asked too, in case it has frozen.
const IDLE_SURVEY_PERIOD: Span = Span::secs(10);
/// So many more bytes copied are progress. A driver that has lost its copy engine uses the CPU,
/// which takes seconds over them.
const PROGRESS_BYTES: u64 = 64 << 10;
/// A step that has copied this much is going in circles.
const MOST_BYTES_A_STEP: u64 = 4 * Linux::MOST_BYTES;

#[derive(Default)]
pub struct Watchdog {
    patience: Span,
    /// When a fault, a device or a job last came or went.
    changed_at: Time,
    /// When a call last began or moved data, and the bytes copied by then.
    progress: (Time, u64),
    /// The bytes that had been copied when the call began.
    copied_before: u64,
    asked_at: Time,
    is_asking: bool,
    /// Whether the last answer has only just come.
    is_fresh: bool,
    /// When the first of the surveys in a row that found a task was asked for, and that task.
    busy: Option<(Time, String)>,
    /// When the last survey that found none was asked for.
    idle_at: Option<Time>,
}

impl Watchdog {
    pub fn new(patience: Span) -> Self {
        Self { patience, ..Self::default() }
    }

    pub fn note_change(&mut self, now: Time) {
        self.changed_at = now;
    }

    /// The kernel has finished with some device, so whatever it does next is new work.
    pub fn note_uevent(&mut self, now: Time) {
        (self.changed_at, self.busy) = (now, None);
    }

    pub fn note_progress(&mut self, now: Time) {
        (self.progress.0, self.copied_before) = (now, self.progress.1);
    }

    /// Whether the kernel has just been found idle, and nothing has changed since. Asks it when that
    /// is due, which is sooner if the run `may_end`.
    pub fn is_idle(&mut self, now: Time, may_end: bool, orders: &mut Orders) -> bool {
        let quiet_from = self.changed_at + QUIET;
        let was_idle = self.idle_at.is_some_and(|at| at >= quiet_from);
        let is_idle = std::mem::take(&mut self.is_fresh) && was_idle;
        let period = if was_idle && !may_end { IDLE_SURVEY_PERIOD } else { SURVEY_PERIOD };
        if !self.is_asking && !is_idle && now >= quiet_from.max(self.asked_at + period) {
            (self.asked_at, self.is_asking) = (now, true);
            orders.start(Job::Survey, &["survey"]);
        }
        is_idle
    }

    /// Takes what a survey has found: nothing, or a task and perhaps its stack.
    pub fn take_survey(&mut self, task: String) {
        (self.is_asking, self.is_fresh) = (false, task.is_empty());
        match &mut self.busy {
            _ if task.is_empty() => (self.busy, self.idle_at) = (None, Some(self.asked_at)),
            Some((_, known)) if task.len() > known.len() => *known = task,
            Some(_) => {}
            None => (self.busy, self.idle_at) = (Some((self.asked_at, task)), None),
        }
    }

    /// What has gone on too long, if anything has. `call` names one that should return.
    pub fn hang(&mut self, now: Time, call: Option<&str>, copied: u64) -> Option<String> {
        if call.is_none() && self.busy.is_none() {
            (self.progress, self.copied_before) = ((now, copied), copied);
        }
        if (self.progress.1 + PROGRESS_BYTES..self.copied_before + MOST_BYTES_A_STEP)
            .contains(&copied)
        {
            self.progress = (now, copied);
        }
        let patience = self.patience;
        if let Some((since, task)) = &self.busy
            && now - self.progress.0.max(*since) > patience
        {
            return Some(format!(
                "after {patience}, the kernel is still at work on a device: {task}"
            ));
        }
        if self.is_asking && now - self.asked_at > patience {
            return Some(format!("the guest has not answered for {patience}"));
        }
        // A call that waits for a stuck removal is better explained by that.
        let call =
            call.filter(|_| now - self.progress.0 > patience + (QUIET + SURVEY_PERIOD) * 2)?;
        Some(format!("{call} has got nowhere for {patience}"))
    }
}
