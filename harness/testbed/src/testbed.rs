//! A scenario's machine, from power-on to the verdict.

use std::cell::{Cell, Ref, RefMut};
use std::rc::Rc;

use egpusim_driver::{Platform, State};
use egpusim_machine::{Fault, Machine};
use egpusim_scenario::{Effect, Invariant, Scenario, ScheduledFault, Trigger, Workload};
use egpusim_sim::{Kind, Level, Seed, Span, Time, Trace};

use crate::host::{Host, HostPort};
use crate::invariants::violate;
use crate::job::{Caller, Phase};
use crate::{Bounds, Report, Shipped, Subject};

/// Marks a fault that is not in the scenario. The detail is its `[[fault]]` table.
pub const INJECTED: Kind = Kind::new("testbed", "injected", Level::Wire, &[]);
/// Marks the end of the run proper. Only the last checks follow.
pub const CONCLUDED: Kind = Kind::new("testbed", "concluded", Level::Wire, &[]);

/// A run is cut off this long after its last fault, on top of the time that its workload names.
const OVERTIME: Span = Span::secs(3600);
/// What a GPU that is connected at the end must still be able to do.
const LAST_CHECK: Workload = Workload::VectorAdd { bytes: 256, repeat: 1 };
/// Long enough for two samples of the invariants.
const LEAK_WAIT: Span = Span::millis(500);

/// Runs a scenario on our own driver.
pub fn run(scenario: &Scenario) -> Report {
    let testbed = Testbed::new(scenario, Trace::default());
    let subject = Shipped::new(testbed.platform(), scenario.policy);
    testbed.run(Rc::new(subject))
}

/// Simulated hardware with a fault schedule and checkers, for any driver to run on.
pub struct Testbed {
    host: Rc<Host>,
    scenario: Scenario,
    bounds: Bounds,
}

/// A call made no progress for longer than the policy allows, and was cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a call made no progress for longer than the policy allows")]
pub struct Stalled;

impl Testbed {
    /// Powers the machine on. Attach observers to `trace` first.
    pub fn new(scenario: &Scenario, trace: Trace) -> Self {
        let host = Rc::new(Host::new(scenario, trace));
        Self { host, scenario: scenario.clone(), bounds: Bounds::new(&scenario.policy) }
    }

    /// What a driver runs on. Timed faults count from its first note that a GPU is connected.
    pub fn platform(&self) -> Rc<dyn Platform> {
        self.host.clone()
    }

    pub fn trace(&self) -> &Trace {
        &self.host.trace
    }

    pub fn machine(&self) -> Ref<'_, Machine> {
        self.host.machine.borrow()
    }

    /// For tampering that no fault describes. A trace does not record it.
    pub fn machine_mut(&self) -> RefMut<'_, Machine> {
        self.host.machine.borrow_mut()
    }

    pub fn now(&self) -> Time {
        self.host.time()
    }

    /// [`Self::now`], for those who cannot hold the testbed.
    pub fn clock(&self) -> impl Fn() -> Time + use<> {
        let host = self.host.clone();
        move || host.time()
    }

    /// When the schedule next applies or lifts a fault.
    pub fn next_fault_time(&self) -> Option<Time> {
        self.host.injector.borrow().next_time()
    }

    /// When the hardware, a timer, a fault or a checker next has something to do.
    pub fn next_time(&self) -> Time {
        let machine = self.machine();
        let hardware =
            if machine.has_notice() { Some(machine.now()) } else { machine.next_event_time() };
        hardware.unwrap_or(Time::NEVER).min(self.host.next_due())
    }

    /// Applies a fault now.
    pub fn inject(&self, gpu: u8, effect: Effect) {
        let trigger = Trigger { moment: None, delay: Span::ZERO };
        let table = ScheduledFault { gpu: 0, trigger: trigger.clone(), effect }.to_toml();
        self.host.trace.for_unit(gpu).wire(self.now(), &INJECTED, &[], table.as_bytes());
        let fault = ScheduledFault { gpu, trigger, effect };
        self.host.injector.borrow_mut().add(fault, &mut self.host.machine.borrow_mut());
        self.host.changed.notify();
    }

    /// Ends the scenario's fault of this index now, if it is in force.
    pub fn lift(&self, index: usize) {
        let id = self.host.injector.borrow().faults.get(index).and_then(|planned| planned.id);
        let mut machine = self.host.machine.borrow_mut();
        if let Some(id) = id.filter(|&id| machine.is_active(id)) {
            machine.heal(id);
        }
    }

    /// Runs the tasks that are ready, without moving time.
    pub fn run_tasks(&self) {
        self.host.run_tasks();
    }

    /// Moves time to the next thing that software must see, but not past `limit`, and runs the
    /// tasks that this wakes. Call [`Self::run_tasks`] first if a task has been spawned.
    pub fn step(&self, limit: Time) {
        self.host.advance(limit);
        self.host.run_tasks();
    }

    pub fn run_for(&self, span: Span) {
        let end = self.now() + span;
        self.run_until(end, || self.now() >= end);
    }

    /// Runs the machine until `call` returns.
    pub fn block_on<T: 'static>(
        &self,
        call: impl Future<Output = T> + 'static,
    ) -> Result<T, Stalled> {
        let (result, done) = (Rc::new(Cell::new(None)), Rc::new(Cell::new(false)));
        let (slot, flag, start) = (result.clone(), done.clone(), self.now());
        self.host.executor.spawn(Box::pin(async move {
            slot.set(Some(call.await));
            flag.set(true);
        }));
        self.run_until(Time::NEVER, || {
            done.get() || self.now() - self.last_activity().max(start) > self.bounds.settle
        });
        result.take().ok_or(Stalled)
    }

    /// Whether a call that began at `start` has waited longer than the policy allows on a machine
    /// that gets nowhere. That breaks the liveness invariant.
    pub fn check_stall(&self, start: Time) -> bool {
        let waited = self.now() - self.last_activity().max(start);
        if waited > self.bounds.settle {
            violate(&self.host.trace, self.now(), Invariant::Liveness, &Stalled.to_string());
        }
        waited > self.bounds.settle || self.host.halted.get()
    }

    /// Whether a fault is due by the clock, or one has come and the driver is not yet stable.
    pub fn faults_are_pending(&self) -> bool {
        let has_come = self.host.injector.borrow().faults.iter().any(|it| it.id.is_some());
        self.next_fault_time().is_some() || (has_come && !self.is_settled())
    }

    /// A number that grows whenever [`Self::report`] would have more to say.
    pub fn news(&self) -> usize {
        let injector = self.host.injector.borrow();
        let fired = injector.faults.iter().filter(|planned| planned.fired_at.is_some());
        fired.count() + self.host.history.borrow().timeline.len()
    }

    /// The verdict if the run ended now.
    pub fn report(&self) -> Report {
        let mut report = Report::take(&self.host, self.scenario.seed);
        report.judge(&self.scenario.expect);
        report
    }

    /// Runs the scenario's workload on every GPU, and judges the result.
    pub fn run(self, subject: Rc<dyn Subject>) -> Report {
        let seed = Seed(self.scenario.seed).child("workload");
        for caller in self.callers(&subject) {
            let seed = seed.nth(caller.gpu.into());
            let workload = crate::workload::with_reference(&self.scenario, seed);
            self.host.executor.spawn(Box::pin(caller.connect_and_work(workload, seed)));
        }
        self.settle();
        self.conclude(Some(subject))
    }

    /// Runs until the workloads rest, every timed fault has expired and the driver is stable.
    pub fn settle(&self) {
        let planned = match self.scenario.workload {
            Workload::Idle { duration } | Workload::Burn { duration, .. } => duration,
            _ => Span::ZERO,
        };
        let start = self.now();
        let overdue = || {
            let injector = self.host.injector.borrow();
            // A throttled GPU takes several times as long over a burn.
            let limit =
                injector.last_change.max(start) + planned * 16 + self.bounds.settle + OVERTIME;
            injector.next_time().is_none() && self.now() > limit
        };
        self.run_until(Time::NEVER, || self.is_settled() || overdue());
        for (gpu, port) in (0..).zip(&self.host.ports) {
            self.check_ending(gpu, port);
        }
    }

    /// Takes the outcome as it stands. If there is a driver to ask, then heals the hardware, checks
    /// that each connected GPU is really usable, and disconnects it to look for leaks.
    pub fn conclude(self, subject: Option<Rc<dyn Subject>>) -> Report {
        self.host.trace.wire(self.now(), &CONCLUDED, &[], &[]);
        let mut report = Report::take(&self.host, self.scenario.seed);
        if let Some(subject) = subject {
            let usable =
                |gpu: u8| self.host.ports[usize::from(gpu)].story.borrow().state.is_usable();
            self.host.injector.borrow_mut().stand_down(&mut self.host.machine.borrow_mut(), usable);
            let callers: Vec<_> =
                self.callers(&subject).filter(|caller| usable(caller.gpu)).collect();
            callers.into_iter().for_each(|caller| self.wind_down(caller));
            self.run_for(LEAK_WAIT);
            report.violations.clone_from(&self.host.history.borrow().violations);
        }
        report.judge(&self.scenario.expect);
        report
    }

    fn wind_down(&self, caller: Caller) {
        let port = &self.host.ports[usize::from(caller.gpu)];
        let trace = self.host.trace.for_unit(caller.gpu);
        if port.job.borrow().phase != Phase::Resting {
            return;
        }
        port.job.borrow_mut().failure = None;
        let (worker, seed) = (caller.clone(), Seed(self.scenario.seed).child("last check"));
        _ = self.block_on(async move { worker.work(&LAST_CHECK, seed).await });
        let failure = port.job.borrow().failure.clone();
        if let Some(failure) = failure.filter(|_| port.story.borrow().state.is_usable()) {
            let detail = format!("the GPU is said to be connected, but cannot work: {failure}");
            violate(&trace, self.now(), Invariant::Convergence, &detail);
        }
        let drain = self.scenario.policy.safe_disconnect_timeout().into();
        _ = self.block_on(async move {
            caller.call(drain, caller.subject.disconnect(caller.gpu)).await
        });
        let state = port.story.borrow().state;
        if state != State::Disconnected {
            violate(
                &trace,
                self.now(),
                Invariant::Leaks,
                &format!("a disconnect left the driver {state}"),
            );
        }
    }

    fn check_ending(&self, gpu: u8, port: &HostPort) {
        let (story, mut job) = (port.story.borrow(), port.job.borrow_mut());
        if job.phase != Phase::Resting {
            job.failure = Some(format!("it was still running after {}", self.now()));
            job.ended_at = self.now();
        }
        let detail = match (story.state, story.error) {
            (State::Disconnected | State::Error, None) if !story.states.is_empty() => {
                "the driver gave up without naming a cause".to_owned()
            }
            _ if job.phase == Phase::Resting
                && !self.is_stable(gpu, port)
                && !self.host.halted.get() =>
            {
                format!("the driver is still changing state after {}", self.now())
            }
            _ => return,
        };
        violate(&self.host.trace.for_unit(gpu), self.now(), Invariant::Convergence, &detail);
    }

    fn callers(&self, subject: &Rc<dyn Subject>) -> impl Iterator<Item = Caller> {
        (0..self.scenario.machine.gpus).map(|gpu| Caller {
            host: self.host.clone(),
            subject: subject.clone(),
            gpu,
        })
    }

    fn run_until(&self, limit: Time, done: impl Fn() -> bool) {
        self.run_tasks();
        while !done() && !self.host.halted.get() {
            self.step(limit);
        }
    }

    fn is_settled(&self) -> bool {
        let at_rest = |(gpu, port): (u8, &Rc<HostPort>)| match port.job.borrow().phase {
            Phase::Resting => self.is_stable(gpu, port),
            Phase::Calling { .. } => false,
            Phase::CutOff => true,
        };
        (0..).zip(&self.host.ports).all(at_rest) && self.next_fault_time().is_none()
    }

    fn is_stable(&self, gpu: u8, port: &HostPort) -> bool {
        let (story, injector) = (port.story.borrow(), self.host.injector.borrow());
        let quiet_for = self.now() - story.changed_at.max(injector.last_change);
        if quiet_for < self.bounds.stable || !story.is_at_rest() {
            return false;
        }
        // A fault that has latched may take the driver longer than one time-out to notice.
        let latched = |fault| {
            use Fault::{EccError, GpuHang, GspTimeout, MmuFault, OffBus};
            matches!(fault, GpuHang(_) | GspTimeout(_) | MmuFault(_) | EccError(_) | OffBus(_))
        };
        let unnoticed =
            story.state.is_usable() && injector.any_active(gpu, &self.machine(), latched);
        !unnoticed || quiet_for > self.bounds.notice
    }

    /// When any GPU, driver or fault last got anywhere.
    fn last_activity(&self) -> Time {
        let watch = self.host.watch.borrow();
        let of_gpu = |(index, port): (usize, &Rc<HostPort>)| {
            let story = port.story.borrow();
            // A driver that goes round and round its states is getting nowhere.
            let moved_at = if story.is_at_rest() { story.changed_at } else { story.left_rest_at };
            watch.progressed_at(index).max(story.last_work_at).max(moved_at)
        };
        self.host
            .ports
            .iter()
            .enumerate()
            .map(of_gpu)
            .fold(self.host.injector.borrow().last_change, Time::max)
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        self.host.executor.clear();
        // The history holds the trace that holds it.
        self.host.history.borrow_mut().pauses = None;
    }
}
