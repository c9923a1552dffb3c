//! Puts faults and the hardware's news in the log, and keeps the log's simulated clock.

use egpusim_machine::records::{gpu, pcie, usb4};
use egpusim_sim::{Level, Observer, Record};
use egpusim_testbed::Entry;
use egpusim_testbed::records::{
    CONVERGENCE, FAULT_APPLIED, FAULT_LIFTED, LIVENESS, STATE, THERMAL,
};

const FAULTS: &str = "egpusim_serve::daemon::faults";
const HARDWARE: &str = "egpusim_serve::daemon::hardware";

/// Attach it to a machine's trace. The driver logs its own story.
pub struct Logbook;

impl Observer for Logbook {
    fn observe(&mut self, record: &Record<'_>) {
        egpusim_admin::log::set_time(record.time.elapsed().into());
        if record.kind.level < Level::Notable || record.kind.source == STATE.source {
            return;
        }
        let Entry { gpu, kind, text, .. } = record.into();
        match kind {
            FAULT_APPLIED => tracing::warn!(target: FAULTS, gpu, "fault injected: {text}"),
            FAULT_LIFTED => tracing::info!(target: FAULTS, gpu, "{text}"),
            // Their bounds come from the first policy, which clients may have changed.
            THERMAL | LIVENESS | CONVERGENCE => {}
            _ if kind.level == Level::Violation => {
                tracing::error!(target: HARDWARE, gpu, "{} is broken: {text}", kind.name);
            }
            _ if kind.level.is_finding() => {
                tracing::warn!(target: HARDWARE, gpu, "{}: {text}", kind.name);
            }
            _ if kind.source == usb4::LANES_UP.source => {
                tracing::info!(target: "usb4", gpu, "{text}")
            }
            _ if kind.source == pcie::LINK_UP.source => {
                tracing::debug!(target: "pcie", gpu, "{text}")
            }
            _ if kind.source == gpu::XID.source => tracing::debug!(target: "driver", gpu, "{text}"),
            _ => tracing::info!(target: HARDWARE, gpu, "{}: {text}", kind.source),
        }
    }
}
