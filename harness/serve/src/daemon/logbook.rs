//! Puts faults and the hardware's news in the log, and keeps the log's simulated clock.

use egpusim_sim::{Level, Observer, Record};
use egpusim_testbed::Entry;

/// Attach it to a machine's trace. The driver logs its own story.
pub struct Logbook;

impl Observer for Logbook {
    fn observe(&mut self, record: &Record<'_>) {
        egpusim_admin::log::set_time(record.time.elapsed().into());
        if record.kind.level < Level::Notable || record.kind.source == "driver" {
            return;
        }
        let Entry { gpu, source, name, level, text, .. } = record.into();
        match (level, source, name) {
            (_, "fault", "applied") => {
                tracing::warn!(target: "egpusim_serve::daemon::faults", gpu, "fault injected: {text}");
            }
            (_, "fault", _) => {
                tracing::info!(target: "egpusim_serve::daemon::faults", gpu, "{text}")
            }
            // Their bounds come from the first policy, which clients may have changed.
            (Level::Violation, _, "thermal" | "liveness" | "convergence") => {}
            (Level::Violation, ..) => {
                tracing::error!(target: "egpusim_serve::daemon::hardware", gpu, "{name} is broken: {text}");
            }
            (Level::Notable, "usb4", _) => tracing::info!(target: "usb4", gpu, "{text}"),
            (Level::Notable, "pcie", _) => tracing::debug!(target: "pcie", gpu, "{text}"),
            (Level::Notable, "gpu", _) => tracing::debug!(target: "driver", gpu, "{text}"),
            _ => tracing::info!(target: "egpusim_serve::daemon::hardware", gpu, "{source}: {text}"),
        }
    }
}
