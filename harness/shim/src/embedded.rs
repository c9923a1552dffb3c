//! A machine inside the program's own process, set up as `egpusim exec` asked.

use std::cell::{Cell, Ref, RefCell};
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use egpusim_admin::Settings as Saved;
use egpusim_cuda::{Options, Runtime};
use egpusim_driver::Driver;
use egpusim_driver::gpu::Limits;
use egpusim_ffi::{Connect, Ending, EntryPoint, Machine, fatal, log};
use egpusim_launch::{Ledger, Settings, Tallier};
use egpusim_scenario::{Milestone, Scenario};
use egpusim_serve::daemon::Logbook;
use egpusim_sim::{Kind, Level, Time};
use egpusim_testbed::{Report, Shipped, Testbed};
use egpusim_trace::Recorder;

use crate::calls;
use crate::progress::Progress;

const EXITED: Kind = Kind::new("program", "exited", Level::Notable, &[]);

/// How much of a trace a program that dies without warning can lose.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

struct Embedded {
    scenario: Scenario,
    /// Gone once the run has been concluded.
    parts: RefCell<Option<(Testbed, Recorder)>>,
    software: Shipped,
    /// Where the parent reads of the run. There is none outside `egpusim exec`.
    ledger: Option<Ledger>,
    tallier: Rc<RefCell<Tallier>>,
    progress: Rc<RefCell<Progress>>,
    logs_calls: bool,
    awaits_calls: bool,
    /// The fault that lasts only until a call has failed.
    swept_fault: Option<usize>,
    unrepeatable: Cell<Option<&'static str>>,
    news_told: Cell<usize>,
    flushed_at: Cell<Instant>,
}

/// A `wanted` scenario takes the place of the one that `egpusim exec` gave.
pub fn start(
    mut options: Options,
    connect: Connect,
    wanted: Option<Scenario>,
) -> Result<Box<dyn Machine>, String> {
    let (settings, ledger) = match Ledger::open()? {
        Some((settings, ledger)) => (settings, Some(ledger)),
        None => (Settings::default(), None),
    };
    let Settings { scenario, outputs, logs_calls, .. } = settings;
    let sweeps_allocations = settings.sweeps_allocations && wanted.is_none();
    // A run that was described elsewhere must repeat, whatever the user has configured.
    let saved =
        if ledger.is_none() && wanted.is_none() { saved_settings() } else { Saved::default() };
    let mut scenario = wanted.unwrap_or(scenario);
    scenario.policy = saved.policy(scenario.policy);
    options.always_needs_free_vram = sweeps_allocations;

    let recorder = Recorder::create(&scenario, &outputs).map_err(|error| error.to_string())?;
    let trace = recorder.trace();
    let (tallier, progress) = (Rc::<RefCell<Tallier>>::default(), Rc::default());
    trace.attach(tallier.clone());
    trace.attach(Rc::<RefCell<Progress>>::clone(&progress));
    trace.attach(Rc::new(RefCell::new(Logbook)));
    let testbed = Testbed::new(&scenario, trace);
    let driver = Driver::new(recorder.platform(&testbed), scenario.policy);
    let runtime = Runtime::with_options(driver.clone(), egpusim_ptx::assemble, options);
    let software = Shipped { driver, runtime };
    if saved.limits() != Limits::default() {
        for gpu in software.driver.gpus() {
            let gpu = gpu.clone();
            // No card is there yet to refuse them.
            _ = testbed.block_on(async move { gpu.set_limits(saved.limits()).await });
        }
    }
    if connect == Connect::AtStart {
        egpusim_launch::connect_all(&testbed, &software);
    }

    let mut moments = scenario.faults.iter().flat_map(|fault| &fault.trigger.moment);
    let machine = Embedded {
        awaits_calls: moments.any(|moment| matches!(moment.milestone, Milestone::Call(_))),
        swept_fault: scenario.faults.len().checked_sub(1).filter(|_| sweeps_allocations),
        scenario,
        parts: RefCell::new(Some((testbed, recorder))),
        software,
        ledger,
        tallier,
        progress,
        logs_calls,
        unrepeatable: Cell::new(None),
        news_told: Cell::new(0),
        flushed_at: Cell::new(Instant::now()),
    };
    machine.keep_records();
    Ok(Box::new(machine))
}

fn saved_settings() -> Saved {
    Saved::load(&egpusim_admin::log::home()).unwrap_or_else(|why| {
        log::always(&format!("the settings are ignored: {why}"));
        Saved::default()
    })
}

impl Embedded {
    fn parts(&self) -> Ref<'_, (Testbed, Recorder)> {
        Ref::map(self.parts.borrow(), |parts| parts.as_ref().expect("the run is not over"))
    }

    fn testbed(&self) -> Ref<'_, Testbed> {
        Ref::map(self.parts(), |(testbed, _)| testbed)
    }

    /// Keeps the parent up to date, since a program can end at any time with no exit handler run.
    fn keep_records(&self) {
        let Some(ledger) = &self.ledger else { return };
        let (testbed, recorder) = &*self.parts();
        ledger.post(&self.tallier.borrow().tally(testbed.now()));
        if self.news_told.replace(testbed.news()) != testbed.news() {
            self.file(&testbed.report());
        }
        if self.flushed_at.get().elapsed() > FLUSH_INTERVAL {
            self.flushed_at.set(Instant::now());
            recorder.flush();
        }
    }

    fn file(&self, report: &Report) {
        let filed = self.ledger.as_ref().map(|ledger| ledger.file(report, self.unrepeatable.get()));
        if let Some(Err(why)) = filed {
            log::once(&why, &why);
        }
    }

    fn note_failure(&self, why: &str) {
        self.ledger.iter().for_each(|ledger| ledger.note_failure(why));
    }

    /// A trace that has run out of budget or disk ends the program, as a simulator error.
    fn check_trace(&self) {
        if self.parts().1.has_failed() {
            let why = self.conclude(false).err().unwrap_or_default();
            self.note_failure(&why);
            fatal(&why);
        }
    }

    fn conclude(&self, has_exited: bool) -> Result<(), String> {
        let Some((testbed, recorder)) = self.parts.take() else { return Ok(()) };
        let report = if has_exited && !self.scenario.faults.is_empty() {
            testbed.trace().describe(testbed.now(), &EXITED, &[], "exits");
            testbed.settle();
            testbed.conclude(Some(Rc::new(self.software.clone())))
        } else {
            testbed.conclude(None)
        };
        let recorded = recorder.finish(&report).map_err(|error| error.to_string());
        self.file(&report);
        recorded
    }
}

impl Machine for Embedded {
    fn runtime(&self) -> Runtime {
        self.software.runtime.clone()
    }

    fn now(&self) -> Duration {
        self.testbed().now().elapsed().into()
    }

    fn run_tasks(&self) {
        self.testbed().run_tasks();
    }

    fn step(&self, limit: Duration) {
        let testbed = self.testbed();
        self.tallier.borrow_mut().set_working(self.software.runtime.is_busy(), testbed.now());
        testbed.step(Time::ZERO + limit.into());
        self.tallier.borrow_mut().set_working(self.software.runtime.is_busy(), testbed.now());
    }

    fn socket(&self) -> Option<RawFd> {
        None
    }

    fn inject(&self, gpu: u8, kind: &str, settings: &[String]) -> Result<(), String> {
        egpusim_serve::daemon::inject(&self.testbed(), &self.scenario, gpu, kind, settings)
    }

    fn expects_change(&self) -> bool {
        self.testbed().faults_are_pending()
    }

    fn has_stalled(&self, since: Duration) -> bool {
        self.testbed().check_stall(Time::ZERO + since.into())
    }

    fn call_started(&self, entry: &EntryPoint) {
        if self.awaits_calls {
            calls::announce(&self.software.driver, entry);
        }
    }

    fn call_ended(&self, entry: &EntryPoint, failure: Option<&str>) {
        if let Some(index) = self.swept_fault.filter(|_| failure.is_some()) {
            self.testbed().lift(index);
        }
        if self.logs_calls {
            calls::print(self.now(), entry, failure);
        }
        self.keep_records();
        self.check_trace();
    }

    fn lose_determinism(&self, why: &'static str) {
        if self.unrepeatable.get().is_none() {
            self.unrepeatable.set(Some(why));
            self.news_told.set(0);
        }
    }

    fn tidy(&self) {
        self.progress.borrow_mut().report(self.testbed().now());
        self.keep_records();
        self.check_trace();
    }

    fn keeps_records(&self) -> bool {
        self.ledger.is_some()
    }

    fn finish(&self, ending: &Ending) {
        // Noted first, since the machine may be too broken to report on.
        if let Ending::Failure(why) = ending {
            self.note_failure(why);
        }
        self.keep_records();
        self.conclude(*ending == Ending::Exit).unwrap_or_else(|why| self.note_failure(&why));
    }
}
