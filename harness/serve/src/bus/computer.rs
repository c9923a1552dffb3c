//! The simulated computer, and the rule by which its time passes.
//!
//! An outside driver's time-outs are on the wall clock, so how often it polls depends on the load
//! of the real machine. Here a read is answered only when the hardware has come to rest, and then
//! further polls change nothing. So runs repeat, and a slow kernel does not look like a hang.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use egpusim_driver::Port;
use egpusim_sim::Span;
use egpusim_spec::port::PortId;
use egpusim_testbed::{Pace, Rig};

use crate::bus::slot::Slot;

/// Hardware is at rest if nothing is due this soon. It is longer than the GSP takes to boot.
const HORIZON: Span = Span::millis(50);
/// Hardware that never rests, such as a kernel that waits for the driver, gets this long a read.
const LONGEST_WAIT: Span = Span::secs(1);

pub struct Computer {
    pub rig: Rig,
    pub slots: Vec<Rc<Slot>>,
    /// Set from outside, to stop even in the middle of a request.
    pub interrupted: Arc<AtomicBool>,
}

impl Computer {
    /// Connects each GPU that can be.
    pub fn new(rig: Rig, interrupted: Arc<AtomicBool>) -> Self {
        let platform = rig.platform();
        let port = |index| Port { platform: platform.clone(), id: PortId(index) };
        let slots = (0..platform.port_count()).map(|index| Slot::start(port(index))).collect();
        let computer = Self { rig, slots, interrupted };
        computer.for_each_slot(async |slot| slot.rescan().await);
        computer
    }

    pub fn slot(&self, device: u32) -> Result<&Rc<Slot>, String> {
        self.slots.get(device as usize).ok_or_else(|| format!("there is no device {device}"))
    }

    pub fn for_each_slot(&self, act: impl AsyncFn(&Slot) + 'static) {
        let slots = self.slots.clone();
        // Every step on a link has its own time-out, so this cannot stall.
        _ = self.rig.block_on(async move {
            for slot in slots {
                act(&slot).await;
            }
        });
    }

    pub fn wait<T: 'static>(&self, answer: impl Future<Output = T> + 'static) -> Result<T, String> {
        self.rig.block_on(answer).map_err(|error| error.to_string())
    }

    pub fn come_to_rest(&self) {
        let pace = Pace::UntilRest { horizon: HORIZON, end: self.rig.now() + LONGEST_WAIT };
        self.rig.run_paced(pace, || self.is_interrupted());
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}
