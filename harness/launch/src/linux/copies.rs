//! Dates the guest's copies by the hardware.
//!
//! A program says that it will copy long before its kernel has the pages ready, and by no steady
//! time. So the copy's moment is when an engine is next given one.

use std::cell::RefCell;
use std::rc::Rc;

use egpusim_driver::task::Signal;
use egpusim_driver::{Note, Port, Work};
use egpusim_machine::records::gpu::COPY_START;
use egpusim_sim::{Observer, Record, Trace};

/// Dropping it forgets any copy that is still to come.
pub struct Copies {
    shared: Rc<Shared>,
    trace: Trace,
}

#[derive(Default)]
struct Shared {
    /// With the trace to pause. That holds this in turn, so it is kept no longer than need be.
    announced: RefCell<Option<(Work, Trace)>>,
    begun: RefCell<Option<Work>>,
    has_begun: Signal,
}

struct Listener {
    gpu: u8,
    shared: Rc<Shared>,
}

impl Copies {
    pub fn watch(port: Port, trace: &Trace) -> Self {
        let shared = Rc::<Shared>::default();
        trace.attach(Rc::new(RefCell::new(Listener { gpu: port.id.0, shared: shared.clone() })));
        let (heard, platform) = (shared.clone(), port.platform.clone());
        platform.spawn(Box::pin(async move {
            loop {
                port.note(Note::Work(heard.has_begun.until(|| heard.begun.take()).await));
            }
        }));
        Self { shared, trace: trace.clone() }
    }

    /// The next copy is this work, or none.
    pub fn expect(&self, work: Option<Work>) {
        self.shared.announced.replace(work.map(|work| (work, self.trace.clone())));
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.expect(None);
    }
}

impl Observer for Listener {
    fn observe(&mut self, record: &Record<'_>) {
        if record.unit == self.gpu
            && *record.kind == COPY_START
            && let Some((work, trace)) = self.shared.announced.take()
        {
            self.shared.begun.replace(Some(work));
            self.shared.has_begun.notify();
            trace.request_pause();
        }
    }
}
