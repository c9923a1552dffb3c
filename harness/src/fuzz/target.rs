//! A whole machine, on which our driver connects and does a little work, again and again.

use std::cell::RefCell;
use std::rc::Rc;

use egpusim_driver::Gpu;
use egpusim_machine::records::{gpu, pcie};
use egpusim_scenario::Workload;
use egpusim_sim::{Observer, Record, Seed, Span, Time, Trace};
use egpusim_testbed::records::LIVENESS;
use egpusim_testbed::{Attempt, Rig, Subject, Witness};

use crate::fuzz::meddler::{Edits, Meddler};
use crate::fuzz::readers::parse;

/// Small, because a command to fill all of a memory is a fair one.
pub const SMALL_MACHINE: &str = "machine = { vram = '256 MiB', pinnable_memory = '64 MiB' }\n";
const WORKLOAD: Workload = Workload::VectorAdd { bytes: 1024, repeat: 1 };
/// An altered kernel may rightly run for ever, which is slow to simulate and shows nothing.
const LONGEST_KERNEL: Span = Span::micros(20);
/// The same goes for an altered copy, or a storm of packets.
const MOST_RECORDS: u64 = 200_000;

pub struct Target {
    pub rig: Rig,
    pub gpu: Gpu,
    pub watcher: Rc<RefCell<Watcher>>,
}

impl Target {
    /// Without `has_rings` the operating system keeps the host interface, so that all the driver's
    /// writes are for the GPU.
    pub fn new(edits: Edits, attempts: u32, has_rings: bool) -> Self {
        let mut scenario = parse(SMALL_MACHINE).expect("it is valid");
        scenario.machine.set("host_interface", u8::from(has_rings).into()).expect("it is valid");
        let watcher = Rc::new(RefCell::new(Watcher::default()));
        let builder = Rig::builder(&scenario).with_wire_records().observe(watcher.clone());
        let rig =
            builder.filter(|inner, _| Rc::new(Meddler { inner, edits: Rc::new(edits) })).power_on();
        watcher.borrow_mut().trace = Some(rig.trace().clone());
        let subject = rig.software().clone();
        let gpu = subject.gpu(0);
        rig.platform().spawn(Box::pin(async move {
            for attempt in 0..attempts {
                subject.connect(0).await;
                let (seed, witness) = (Seed(attempt.into()), Witness::default());
                _ = subject.attempt(Attempt { gpu: 0, workload: WORKLOAD, seed, witness }).await;
            }
        }));
        Self { rig, gpu, watcher }
    }

    /// Runs for `span`, or until `done`. False if the run has become too dear to go on with.
    pub fn run(&self, span: Span, done: impl Fn() -> bool) -> bool {
        let end = self.rig.now() + span;
        self.rig.run_tasks();
        while self.rig.now() < end && !done() {
            let deadline = self.watcher.borrow().deadline();
            if self.rig.now() >= deadline {
                return false;
            }
            self.rig.step(end.min(deadline));
        }
        assert_eq!(self.watcher.borrow().endless_poll, None);
        true
    }

    /// Runs until the GPU has just been connected.
    pub fn connect(&self) -> bool {
        let is_usable = || self.gpu.status().state.is_usable();
        self.run(Span::secs(1), is_usable) && is_usable()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        // The watcher holds the trace that holds it.
        self.watcher.borrow_mut().trace = None;
    }
}

#[derive(Default)]
pub struct Watcher {
    trace: Option<Trace>,
    records: u64,
    kernel_started_at: Option<Time>,
    endless_poll: Option<String>,
    /// The last TLP to cross the tunnel, in its frame: to the GPU, and to the host.
    pub last_frames: [Vec<u8>; 2],
}

impl Watcher {
    fn deadline(&self) -> Time {
        match self.kernel_started_at {
            _ if self.records > MOST_RECORDS => Time::ZERO,
            Some(start) => start + LONGEST_KERNEL,
            None => Time::NEVER,
        }
    }
}

impl Observer for Watcher {
    fn observe(&mut self, record: &Record<'_>) {
        self.records += 1;
        match (*record.kind, record.values) {
            (gpu::KERNEL_START, _) => self.kernel_started_at = Some(record.time),
            (gpu::KERNEL | gpu::XID | gpu::RESET, _) => self.kernel_started_at = None,
            (LIVENESS, _) => {
                self.endless_poll = Some(String::from_utf8_lossy(record.detail).into())
            }
            (pcie::TLP, &[0, to_host]) => {
                record.detail.clone_into(&mut self.last_frames[to_host as usize])
            }
            _ => {}
        }
        if *record.kind == gpu::KERNEL_START || self.records > MOST_RECORDS {
            self.trace.iter().for_each(Trace::request_pause);
        }
    }
}
