//! The simulated computer: the machine, the tasks that run on its CPU, and the loop that moves both.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use egpusim_driver::task::Signal;
use egpusim_driver::{Note, Pending};
use egpusim_machine::{Machine, Notice, Ticket};
use egpusim_scenario::{Invariant, Milestone, Scenario};
use egpusim_sim::{Seed, Span, Time, Trace};
use egpusim_spec::port::{HostEvent, PortId};

use crate::executor::Executor;
use crate::history::History;
use crate::injector::Injector;
use crate::invariants::{self, Watch};
use crate::job::Job;
use crate::story::Story;
use crate::waits::Waits;

/// Software that takes this many steps at one instant is waiting for time that cannot pass.
const MOST_STEPS_AT_AN_INSTANT: u32 = 20_000_000;

pub struct Host {
    pub machine: RefCell<Machine>,
    pub trace: Trace,
    pub executor: Executor,
    pub injector: RefCell<Injector>,
    pub history: Rc<RefCell<History>>,
    pub watch: RefCell<Watch>,
    pub ports: Vec<Rc<HostPort>>,
    pub completions: Waits<Ticket, Vec<u8>>,
    /// Notified when a driver logs a state, and when a fault starts or ends.
    pub changed: Signal,
    /// The last address read, and how many times in a row with no sleep between.
    pub polled: Cell<(u64, u64)>,
    /// Set once software that never yields has been cut off. Nothing runs after that.
    pub halted: Cell<bool>,
    timers: Waits<(Time, u64), ()>,
    timers_set: Cell<u64>,
    steps_at_this_instant: Cell<u32>,
}

/// What the host keeps for each port.
#[derive(Default)]
pub struct HostPort {
    pub events: RefCell<VecDeque<HostEvent>>,
    pub event_arrived: Signal,
    pub story: RefCell<Story>,
    pub job: RefCell<Job>,
}

/// Unwinds out of a task that never yields.
struct CutOff;

impl Host {
    pub fn new(scenario: &Scenario, trace: Trace) -> Self {
        let gpus = scenario.machine.gpus;
        let injector = Injector::new(&scenario.faults, gpus, &trace);
        let pauses = injector.awaits_hardware().then(|| trace.clone());
        let history = Rc::new(RefCell::new(History { pauses, ..History::default() }));
        trace.attach(history.clone());
        let host = Self {
            machine: RefCell::new(Machine::new(&scenario.machine, Seed(scenario.seed), &trace)),
            trace,
            executor: Executor::default(),
            injector: RefCell::new(injector),
            history,
            watch: RefCell::new(Watch::new(&scenario.policy, gpus)),
            ports: (0..gpus).map(|_| Rc::default()).collect(),
            completions: Waits::default(),
            changed: Signal::default(),
            polled: Cell::default(),
            halted: Cell::default(),
            timers: Waits::default(),
            timers_set: Cell::default(),
            steps_at_this_instant: Cell::default(),
        };
        (0..gpus).for_each(|gpu| host.reach(gpu, &Milestone::PowerOn));
        host
    }

    pub fn time(&self) -> Time {
        self.machine.borrow().now()
    }

    pub fn timer(&self, span: Span) -> Pending<()> {
        let sequence = self.timers_set.replace(self.timers_set.get() + 1);
        self.timers.open((self.time() + span, sequence), |()| ())
    }

    pub fn hear(&self, port: PortId, note: Note<'_>) {
        let Some(host_port) = self.ports.get(usize::from(port.0)) else { return };
        let trace = self.trace.for_unit(port.0);
        let milestones = host_port.story.borrow_mut().hear(self.time(), note, &trace);
        if let Note::State(state, _) = note {
            self.injector.borrow_mut().driver_states[usize::from(port.0)] = state;
            self.changed.notify();
        }
        milestones.iter().for_each(|milestone| self.reach(port.0, milestone));
    }

    /// Counts a step of software, and cuts the software off if it has taken too many.
    pub fn count_step(&self) {
        let steps = self.steps_at_this_instant.get() + 1;
        self.steps_at_this_instant.set(steps);
        if steps == MOST_STEPS_AT_AN_INSTANT {
            panic::resume_unwind(Box::new(CutOff));
        }
    }

    /// Runs tasks until all of them wait.
    pub fn run_tasks(&self) {
        let run = || {
            while !self.halted.get() && self.executor.poll_next() {
                self.count_step();
            }
        };
        match panic::catch_unwind(AssertUnwindSafe(run)) {
            Ok(()) => {}
            Err(payload) if payload.is::<CutOff>() => {
                self.halted.set(true);
                let detail = "a task polls without end and never lets time pass";
                invariants::violate(&self.trace, self.time(), Invariant::Liveness, detail);
            }
            Err(payload) => panic::resume_unwind(payload),
        }
    }

    /// When a timer, a fault or a checker is next due.
    pub fn next_due(&self) -> Time {
        let timer = self.timers.first_key().map(|(time, _)| time);
        let due = [timer, self.injector.borrow().next_time()];
        due.into_iter().flatten().fold(self.watch.borrow().next_sample, Time::min)
    }

    /// Moves time on to the next thing that software or a checker must see, but not past `limit`.
    pub fn advance(&self, limit: Time) {
        let before = self.time();
        let end = limit.min(self.next_due()).max(before);
        self.machine.borrow_mut().advance(end);
        let now = self.time();
        if now > before {
            self.steps_at_this_instant.set(0);
        }
        self.move_faults_on(now);
        while let Some(key) = self.timers.first_key().filter(|&(time, _)| time <= now) {
            self.timers.answer(key, ());
        }
        if now >= self.watch.borrow().next_sample {
            self.watch.borrow_mut().sample(self);
        }
    }

    fn move_faults_on(&self, now: Time) {
        self.deliver_notices();
        let milestones = std::mem::take(&mut self.history.borrow_mut().milestones);
        for (gpu, milestone) in &milestones {
            self.reach(*gpu, milestone);
        }
        if self.injector.borrow().next_time().is_some_and(|time| time <= now) {
            self.injector.borrow_mut().run_due(&mut self.machine.borrow_mut());
            self.deliver_notices();
            self.changed.notify();
        }
        self.injector.borrow_mut().record_endings(&self.machine.borrow());
    }

    fn deliver_notices(&self) {
        let mut machine = self.machine.borrow_mut();
        while let Some((port, notice)) = machine.take_notice() {
            match notice {
                Notice::Completed { ticket, data } => self.completions.answer(ticket, data),
                Notice::Event(event) => {
                    let port = &self.ports[usize::from(port.0)];
                    port.events.borrow_mut().push_back(event);
                    port.event_arrived.notify();
                }
                Notice::FaultFired(id) => self.injector.borrow_mut().fired(id, machine.now()),
                Notice::PacketReached(watch) => {
                    self.injector.borrow_mut().packet_reached(watch, &mut machine)
                }
            }
        }
    }

    fn reach(&self, gpu: u8, milestone: &Milestone) {
        self.injector.borrow_mut().reach(gpu, milestone, &mut self.machine.borrow_mut());
    }
}
