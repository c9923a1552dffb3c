//! Who hears of a program's calls.

use std::time::Duration;

use egpusim_driver::{Driver, Note};
use egpusim_ffi::{EntryPoint, log};

/// Tells the host's log, where a fault may be waiting for the call.
pub fn announce(driver: &Driver, entry: &EntryPoint) {
    let name = entry.source_name().0.trim_start_matches('_');
    for gpu in driver.gpus() {
        gpu.port().note(Note::Call(name));
    }
}

/// Writes the line of `egpusim exec --verbose`.
pub fn print(now: Duration, entry: &EntryPoint, failure: Option<&str>) {
    let (seconds, result) = (now.as_secs_f64(), failure.unwrap_or("done"));
    log::always(&format!("{seconds:12.6} s  {}: {result}", entry.name));
}
