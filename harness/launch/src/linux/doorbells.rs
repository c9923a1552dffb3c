//! Dates the guest's copies by the hardware.
//!
//! A program says that it will copy long before its kernel has the pages ready, and by no steady
//! time. So the copy's moment is the next doorbell, and a fault a millisecond later is in mid-copy.

use std::cell::RefCell;
use std::rc::Rc;

use egpusim_driver::task::Signal;
use egpusim_driver::{Note, Port, Work};
use egpusim_machine::records::gpu::DOORBELL;
use egpusim_sim::{Observer, Record, Trace};

/// Dropping it forgets any copy that is still to come.
pub struct Doorbells {
    shared: Rc<Shared>,
    trace: Trace,
}

#[derive(Default)]
struct Shared {
    /// With the trace to pause. That holds this in turn, so it is kept no longer than need be.
    announced: RefCell<Option<(Work, Trace)>>,
    begun: RefCell<Option<Work>>,
    rung: Signal,
}

struct Listener {
    gpu: u8,
    shared: Rc<Shared>,
}

impl Doorbells {
    pub fn watch(port: Port, trace: &Trace) -> Self {
        let shared = Rc::<Shared>::default();
        trace.attach(Rc::new(RefCell::new(Listener { gpu: port.id.0, shared: shared.clone() })));
        let (heard, platform) = (shared.clone(), port.platform.clone());
        platform.spawn(Box::pin(async move {
            loop {
                port.note(Note::Work(heard.rung.until(|| heard.begun.take()).await));
            }
        }));
        Self { shared, trace: trace.clone() }
    }

    /// The next doorbell begins this work, or none.
    pub fn expect(&self, work: Option<Work>) {
        self.shared.announced.replace(work.map(|work| (work, self.trace.clone())));
    }
}

impl Drop for Doorbells {
    fn drop(&mut self) {
        self.expect(None);
    }
}

impl Observer for Listener {
    fn observe(&mut self, record: &Record<'_>) {
        if record.unit == self.gpu
            && *record.kind == DOORBELL
            && let Some((work, trace)) = self.shared.announced.take()
        {
            self.shared.begun.replace(Some(work));
            self.shared.rung.notify();
            trace.request_pause();
        }
    }
}
