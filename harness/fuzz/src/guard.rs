//! Abandons a run that has become dear for a fair reason.
//!
//! An altered kernel may rightly run for ever, and an altered copy move all of a memory. That is
//! slow to simulate, and shows nothing.

use std::cell::{Cell, OnceCell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use egpusim_machine::PacketKind;
use egpusim_machine::records::gpu;
use egpusim_machine::records::pcie::NOT_MAPPED;
use egpusim_scenario::findings::DRIVER_BUG;
use egpusim_sim::{Kind, Observer, Record, Span, Time, Trace};
use egpusim_spec::port::PortId;
use egpusim_testbed::Rig;
use egpusim_testbed::records::{CUSTOM, LIVENESS};

const LONGEST_KERNEL: Span = Span::micros(20);
const MOST_RECORDS: u64 = 50_000;
const MOST_TLPS: u64 = 500_000;
const MOST_STEPS: u32 = 200_000;

struct Abandoned;

pub(crate) fn abandon() -> ! {
    panic::resume_unwind(Box::new(Abandoned))
}

/// False if it was abandoned.
pub fn unless_abandoned(run: impl FnOnce()) -> bool {
    match panic::catch_unwind(AssertUnwindSafe(run)) {
        Err(payload) if !payload.is::<Abandoned>() => panic::resume_unwind(payload),
        result => result.is_ok(),
    }
}

/// Whether a record of this kind fails an input, whatever its moves were.
pub fn is_inexcusable(kind: &Kind) -> bool {
    matches!(*kind, LIVENESS | CUSTOM | NOT_MAPPED | DRIVER_BUG)
}

/// What the watcher has seen so far.
#[derive(Default)]
struct Seen {
    kernel_started_at: Cell<Option<Time>>,
    failure: OnceCell<String>,
}

impl Seen {
    /// A run that has failed already does not get away so.
    fn abandon_if(&self, is_dear: bool) {
        match self.failure.get() {
            _ if !is_dear => {}
            Some(failure) => panic!("{failure}"),
            None => abandon(),
        }
    }
}

/// Watches a rig until it is dropped.
#[must_use]
pub struct Guard(Rc<RefCell<Watcher>>);

struct Watcher {
    trace: Option<Trace>,
    records: u64,
    seen: Rc<Seen>,
}

impl Guard {
    pub fn new(rig: &Rig) -> Self {
        let (seen, tasks, trace) =
            (Rc::new(Seen::default()), rig.tasks(), Some(rig.trace().clone()));
        let watcher = Rc::new(RefCell::new(Watcher { trace, records: 0, seen: seen.clone() }));
        rig.trace().attach(watcher.clone());
        let tlps = |machine: &egpusim_machine::Machine| {
            machine.counters(PortId(0)).packets(PacketKind::Tlp)
        };
        let (most_tlps, mut timed, mut steps) = (tlps(&rig.machine()) + MOST_TLPS, None, 0u32);
        rig.add_invariant(Box::new(move |machine, _, _| {
            steps += 1;
            seen.abandon_if(
                steps > MOST_STEPS || steps.is_multiple_of(16) && tlps(machine) > most_tlps,
            );
            if let Some(start) = seen.kernel_started_at.get() {
                seen.abandon_if(machine.now() - start >= LONGEST_KERNEL);
                // The timer ends the machine's next step.
                if timed.replace(start) != Some(start) {
                    tasks.spawn(tasks.sleep(LONGEST_KERNEL.into()));
                }
            }
            Ok(())
        }));
        Self(watcher)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // The watcher holds the trace that holds it.
        self.0.borrow_mut().trace = None;
    }
}

impl Observer for Watcher {
    fn observe(&mut self, record: &Record<'_>) {
        let Some(trace) = self.trace.as_ref().filter(|_| !std::thread::panicking()) else { return };
        self.records += 1;
        if is_inexcusable(record.kind) {
            self.seen.failure.get_or_init(|| String::from_utf8_lossy(record.detail).into());
        }
        self.seen.abandon_if(self.records > MOST_RECORDS);
        match *record.kind {
            gpu::KERNEL_START => {
                self.seen.kernel_started_at.set(Some(record.time));
                trace.request_pause();
            }
            gpu::KERNEL | gpu::XID | gpu::RESET => self.seen.kernel_started_at.set(None),
            _ => {}
        }
    }
}
