//! The machine that is up, which another process hosts.

use std::os::fd::RawFd;
use std::time::Duration;

use egpusim_cuda::{Options, Runtime};
use egpusim_ffi::{Ending, EntryPoint, Machine, log};
use egpusim_serve::daemon::Attached;
use egpusim_serve::session::Ledger;

use crate::calls;

/// How long a call that waits keeps the program's other threads from making theirs.
const LONGEST_WAIT: Duration = Duration::from_millis(1);

struct Remote {
    machine: Attached,
    runtime: Runtime,
    logs_calls: bool,
    /// Where `egpusim exec --attach` learns of work that could not run.
    ledger: Option<Ledger>,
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

    fn inject(&self, gpu: u8, kind: &str, settings: &[String]) -> Result<(), String> {
        self.machine.inject(gpu, kind, settings)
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
        if self.logs_calls {
            calls::print(self.now(), entry, failure);
        }
        if failure.is_some() && !self.machine.is_alive() {
            let line = "the machine that this program was attached to has stopped";
            log::once(line, line);
        }
    }

    fn refused(&self, what: &str, is_declined: bool) {
        if let Some(ledger) = self.ledger.as_ref().filter(|_| !is_declined) {
            ledger.note_failure(&format!("a kernel was refused: {what}"));
        }
    }

    /// No run on a shared machine repeats.
    fn lose_determinism(&self, _why: &'static str) {}

    fn tidy(&self) {}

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
