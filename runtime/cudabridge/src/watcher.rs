//! The thread that tells a program of what happens between its calls.
//!
//! A machine inside the process stands still between calls. While the program has the safety
//! manager monitoring, this thread makes it keep up with the wall clock, so that heartbeats come.
//! Another process's machine keeps its own time, so there the thread sleeps until it has news.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use egpusim_ffi::{Process, spawn_thread, with_machine};
use parking_lot::Mutex;

use crate::{machine, notices, runtime, safety};

const TICK: Duration = Duration::from_millis(10);
/// Time that was lost to a longer delay than this is not made up.
const LONGEST_STEP: Duration = Duration::from_millis(250);
/// It runs the whole machine, and the program's callbacks.
const STACK_BYTES: usize = 8 << 20;

/// The wall clock and the machine's, after the last tick.
#[derive(Default)]
struct Clocks(Cell<Option<(Instant, Duration)>>);

/// Whether tasks on this machine wake the thread at each change.
#[derive(Default)]
struct IsListening(Cell<bool>);

/// Wakes the thread when it is dropped, as those tasks are with their machine.
struct Alarm;

static THREAD: Mutex<Option<Thread>> = Mutex::new(None);

/// Starts the thread, unless this process has it.
pub(crate) fn start() {
    static PROCESS: AtomicU32 = AtomicU32::new(0);
    if PROCESS.swap(std::process::id(), Ordering::AcqRel) == std::process::id() {
        return;
    }
    spawn_thread("egpusim-watcher", STACK_BYTES, || {
        *THREAD.lock() = Some(thread::current());
        loop {
            thread::sleep(TICK);
            let is_listening = notices::are_wanted()
                && machine::visit(keep_up).is_some()
                && with_machine(|machine| machine.socket().is_some()).unwrap_or(false)
                && machine::visit(listen).is_some();
            notices::deliver();
            if is_listening {
                thread::park();
            }
        }
    });
}

/// Tells the thread that there may be something to deliver.
pub(crate) fn wake() {
    if let Some(thread) = &*THREAD.lock() {
        thread.unpark();
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        wake();
    }
}

async fn listen(process: &Process) {
    if process.extension::<IsListening>().0.replace(true) {
        return;
    }
    for gpu in process.runtime().driver().gpus() {
        let (watched, mut seen) = (gpu.clone(), gpu.status().changes);
        gpu.port().spawn(Box::pin(async move {
            loop {
                let _alarm = Alarm;
                seen = watched.until(move |status| status.changes > seen).await.changes;
            }
        }));
    }
}

/// A program that is using the GPU moves time itself, and its timings must not be disturbed.
async fn keep_up(process: &Process) {
    let (clocks, core) = (process.extension::<Clocks>(), process.runtime());
    let Some(port) = core.driver().gpu(0).map(|gpu| gpu.port()) else { return };
    let is_idle = !runtime::take_activity(process) && !core.is_busy();
    let began = Instant::now();
    if let Some((wall, simulated)) = clocks.0.get().filter(|_| is_idle && safety::is_monitoring()) {
        let lag = (began - wall).saturating_sub(port.now().saturating_sub(simulated));
        port.sleep(lag.min(LONGEST_STEP)).await;
    }
    clocks.0.set(Some((began, port.now())));
}
