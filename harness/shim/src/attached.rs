//! The machine that is up, which another process hosts.

use std::cell::{Cell, RefCell};
use std::os::fd::RawFd;
use std::time::Duration;

use egpusim_cuda::{Error, Options, Runtime};
use egpusim_ffi::{Ending, EntryPoint, Machine, Trouble, log};
use egpusim_scenario::Expect;
use egpusim_serve::daemon::Attached;
use egpusim_serve::session::{Ledger, Tally};
use egpusim_sim::{Kind, Time};
use egpusim_testbed::records::{KERNEL_CRASH, KERNEL_REFUSED};
use egpusim_testbed::verdict::{self, ReportedCrashes};
use egpusim_testbed::{Entry, Findings, Report};

use crate::calls;

/// How long a call that waits keeps the program's other threads from making theirs.
const LONGEST_WAIT: Duration = Duration::from_millis(1);

struct Remote {
    machine: Attached,
    runtime: Runtime,
    logs_calls: bool,
    /// Where `egpusim exec --attach` learns what became of the program's work.
    ledger: Option<Ledger>,
    findings: RefCell<Findings>,
    news_filed: Cell<usize>,
}

impl Remote {
    fn add_finding(&self, kind: Kind, gpu: usize, text: String) {
        let time = Time::ZERO + self.now().into();
        self.findings.borrow_mut().add(Entry { time, gpu: gpu as u8, kind, text });
    }

    /// The hardware is shared, so the verdict is on what this program's own driver has heard.
    fn keep_records(&self) {
        for crash in self.runtime.take_crashes() {
            self.add_finding(KERNEL_CRASH, crash.crashed_on.unwrap_or(0), crash.detail);
        }
        let (Some(ledger), findings) = (&self.ledger, self.findings.borrow()) else { return };
        ledger.post(&Tally::default().with(self.runtime.totals()));
        if self.news_filed.replace(findings.news()) != findings.news() {
            let mut report = Report { findings: findings.0.clone(), ..Report::default() };
            verdict::judge(&mut report, &Expect::default(), ReportedCrashes::AreNoted);
            if let Err(why) = ledger.file(report, None) {
                ledger.note_failure(&why.to_string());
            }
        }
    }
}

/// Waits first for any connect or recovery that is under way.
pub fn start(
    machine: Attached,
    options: Options,
    logs_calls: bool,
    ledger: Option<Ledger>,
) -> Box<dyn Machine> {
    for gpu in machine.driver().gpus() {
        _ = machine.block_on(gpu.settled());
    }
    Box::new(Remote {
        runtime: machine.runtime_in_reserved_addresses(options),
        machine,
        logs_calls,
        ledger,
        findings: RefCell::default(),
        news_filed: Cell::new(0),
    })
}

impl Machine for Remote {
    fn runtime(&self) -> Runtime {
        self.runtime.clone()
    }

    fn now(&self) -> Duration {
        self.machine.now()
    }

    fn run_tasks(&self) {
        self.machine.run_tasks();
    }

    fn step(&self, _limit: Duration) {
        self.machine.wait(LONGEST_WAIT);
        self.machine.run_tasks();
    }

    fn socket(&self) -> Option<RawFd> {
        Some(self.machine.socket())
    }

    fn rest(&self) -> Option<Box<dyn FnOnce() + Send>> {
        self.machine.rest()
    }

    fn inject(&self, gpu: u8, kind: &str, settings: &[String]) -> Result<(), Trouble> {
        Ok(self.machine.inject(gpu, kind, settings)?)
    }

    fn expects_change(&self) -> bool {
        true
    }

    /// A call may wait behind any amount of other clients' work. The driver there finds a hang.
    fn has_stalled(&self, _since: Duration) -> bool {
        false
    }

    fn call_started(&self, entry: &EntryPoint) {
        calls::announce(self.runtime.driver(), entry);
        self.machine.run_tasks();
    }

    fn call_ended(&self, entry: &EntryPoint, failure: Option<&str>) {
        self.keep_records();
        if self.logs_calls {
            calls::print(self.now(), entry, failure);
        }
        if failure.is_some() && !self.machine.is_alive() {
            let line = "the machine that this program was attached to has stopped";
            log::once(line, line);
        }
    }

    fn reported(&self, error: &Error) {
        if let Some(gpu) = error.crashed_on {
            self.keep_records();
            self.findings.borrow_mut().report_crashes(gpu as u8);
            self.keep_records();
        }
    }

    fn refused(&self, what: &str, is_declined: bool) {
        self.add_finding(KERNEL_REFUSED, 0, what.into());
        self.findings.borrow_mut().report_refusal(is_declined);
        self.keep_records();
    }

    /// No run on a shared machine repeats.
    fn lose_determinism(&self, _why: &'static str) {}

    fn tidy(&self) {
        self.keep_records();
    }

    fn exiting(&self) {
        self.machine.run_tasks();
        self.keep_records();
    }

    fn keeps_records(&self) -> bool {
        false
    }

    /// The machine frees what a client held when its socket closes.
    fn finish(&self, ending: &Ending) {
        if let (Some(ledger), Ending::Failure(why)) = (&self.ledger, ending) {
            ledger.note_failure(why);
        }
    }
}
