//! One GPU's workload, started again after each loss as a careful application would.

use std::rc::Rc;

use egpusim_scenario::{Invariant, Workload};
use egpusim_sim::{Kind, Level, Seed, Span, Time};

use crate::host::{Host, HostPort};
use crate::invariants::violate;
use crate::{Setback, Subject};

const STARTED: Kind = Kind::new("workload", "started", Level::Notable, &["attempt"]);
const FINISHED: Kind = Kind::new("workload", "finished", Level::Notable, &[]);
const FAILED: Kind = Kind::new("workload", "failed", Level::Notable, &[]);

/// After failing this many times in a row, a workload waits for a fault to start or end.
const MOST_FUTILE_ATTEMPTS: u32 = 8;

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub phase: Phase,
    pub attempts: u64,
    /// Why the last attempt failed, unless a later one finished.
    pub failure: Option<String>,
    pub ended_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Finished, given up, or waiting for a GPU.
    #[default]
    Resting,
    /// Inside the software under test, which has no reason to wait once `due` has passed.
    Calling { due: Time },
    /// It broke a bound, and is waited for no longer.
    CutOff,
}

/// Runs calls of the software under test on one GPU.
#[derive(Clone)]
pub struct Caller {
    pub host: Rc<Host>,
    pub subject: Rc<dyn Subject>,
    pub gpu: u8,
}

impl Caller {
    /// Connects, then runs the workload until it finishes or nothing is left that could help it.
    pub async fn connect_and_work(self, workload: Workload, seed: Seed) {
        self.call(Span::ZERO, self.subject.connect(self.gpu)).await;
        self.work(&workload, seed).await;
    }

    pub async fn work(&self, workload: &Workload, seed: Seed) {
        let (mut spent_boot, mut futile_attempts, mut last_change_seen) = (0, 0, Time::ZERO);
        loop {
            let boot = self.boot_after(spent_boot).await;
            let change_before = self.host.injector.borrow().last_change;
            let result = self.attempt(workload, seed).await;
            if matches!(result, Ok(()) | Err(Setback::WrongData(_))) {
                return;
            }
            let last_change = self.host.injector.borrow().last_change;
            let faults_changed = last_change != change_before;
            let is_news = std::mem::replace(&mut last_change_seen, last_change) != last_change;
            futile_attempts = if is_news { 0 } else { futile_attempts + 1 };
            let faults_move_on = || self.host.injector.borrow().last_change != last_change;
            if matches!(result, Err(Setback::Lost(_))) {
                spent_boot = boot;
            }
            if futile_attempts >= MOST_FUTILE_ATTEMPTS {
                self.host.changed.until(|| faults_move_on().then_some(())).await;
            } else if spent_boot != boot && !faults_changed {
                // The GPU is as it was, so only a change in the hardware could help.
                let changed = || faults_move_on() || self.boots() != boot;
                self.host.changed.until(|| changed().then_some(())).await;
            }
        }
    }

    /// Makes a call under the eye of the liveness check. It may rest for `rest` of its own accord.
    pub async fn call<T>(&self, rest: Span, call: impl Future<Output = T>) -> T {
        self.set_phase(Phase::Calling { due: self.host.time() + rest });
        let result = call.await;
        self.set_phase(Phase::Resting);
        result
    }

    async fn attempt(&self, workload: &Workload, seed: Seed) -> Result<(), Setback> {
        let (trace, job) = (self.host.trace.for_unit(self.gpu), &self.port().job);
        job.borrow_mut().attempts += 1;
        let attempts = job.borrow().attempts;
        let text = if attempts == 1 { "starts" } else { "starts again" };
        trace.describe(self.host.time(), &STARTED, &[attempts], text);

        let rest = if let Workload::Idle { duration } = workload { *duration } else { Span::ZERO };
        let result = self.call(rest, self.subject.attempt(self.gpu, workload, seed)).await;

        let (now, mut job) = (self.host.time(), job.borrow_mut());
        job.failure = None;
        // An idle workload has no result for the outcome to wait for.
        if rest == Span::ZERO {
            job.ended_at = now;
        }
        match &result {
            Ok(()) => trace.describe(now, &FINISHED, &[], "finishes with the right result"),
            Err(Setback::WrongData(detail)) => violate(&trace, now, Invariant::Integrity, detail),
            Err(Setback::Lost(error) | Setback::Refused(error)) => {
                trace.describe(now, &FAILED, &[], &format!("fails: {error}"));
                job.failure = Some(error.clone());
            }
        }
        result
    }

    /// Waits until the GPU is usable on a later boot than `spent`.
    async fn boot_after(&self, spent: u32) -> u32 {
        let usable = || self.port().story.borrow().state.is_usable();
        self.host
            .changed
            .until(|| Some(self.boots()).filter(|&boot| boot > spent && usable()))
            .await
    }

    fn boots(&self) -> u32 {
        self.port().story.borrow().boots
    }

    fn set_phase(&self, phase: Phase) {
        let mut job = self.port().job.borrow_mut();
        if job.phase != Phase::CutOff {
            job.phase = phase;
        }
    }

    fn port(&self) -> &HostPort {
        &self.host.ports[usize::from(self.gpu)]
    }
}
