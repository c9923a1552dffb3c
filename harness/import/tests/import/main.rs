//! Logs in, scenarios out. Every log here is made up, in the words that real kernels use.

mod causes;
mod devices;
mod forms;
mod round_trip;
mod telemetry;

use std::path::Path;

use egpusim_import::{Import, Options, import};
use egpusim_scenario::{Folder, Scenario};

fn imported(log: impl AsRef<[u8]>) -> Import {
    import(log.as_ref(), Options::default()).unwrap_or_else(|error| panic!("{error}"))
}

/// The scenario as a user gets it: printed, and read back.
fn reread(import: &Import) -> Scenario {
    let (text, path) = (import.to_toml(true), Path::new("imported.toml"));
    Scenario::parse(&text, path, Folder::on_disk(path))
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// Each fault as `link-drop (for 3 s) at 2 ms`, or nothing if the log has no eGPU fault.
fn faults(log: impl AsRef<[u8]>) -> Vec<String> {
    let Ok(import) = import(log.as_ref(), Options::default()) else { return Vec::new() };
    let scenario = reread(&import);
    assert_eq!(&scenario, import.scenario());
    let describe = |fault: &egpusim_scenario::ScheduledFault| match &fault.trigger.moment {
        Some(moment) => format!("{} on {moment}", fault.effect),
        None => format!("{} at {}", fault.effect, fault.trigger.delay),
    };
    scenario.faults.iter().map(describe).collect()
}

/// A dmesg of these messages, at these seconds.
fn dmesg(lines: &[(f64, &str)]) -> String {
    lines.iter().map(|(seconds, message)| format!("[{seconds:12.6}] {message}\n")).collect()
}

const ROUTER_GONE: &str = "thunderbolt 0-1: device disconnected";
const LINK_DOWN: &str = "pcieport 0000:00:07.0: pciehp: Slot(3): Link Down";
const CARD_PRESENT: &str = "pcieport 0000:00:07.0: pciehp: Slot(3): Card present";
const XID_79: &str =
    "NVRM: Xid (PCI:0000:06:00): 79, pid=77, name=secret job, GPU has fallen off the bus.";
const XID_154: &str =
    "NVRM: Xid (PCI:0000:06:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (PF FLR)";
const XID_31: &str = "NVRM: Xid (PCI:0000:06:00): 31, Ch 00000008, intr 00000000. MMU Fault";
