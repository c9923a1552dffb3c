//! The program's callbacks. Notices are queued on the machine, and delivered in order outside it,
//! so a callback may make any call.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_char;
use std::time::Duration;

use egpusim_admin::log::Entry;
use egpusim_driver::{Cause, Change, State};
use egpusim_ffi::{Address, Process};
use parking_lot::{Mutex, ReentrantMutex};

use crate::value::c_string;
use crate::{log, machine, safety, watcher};

/// How long a thread waits for another's callback, which may be waiting for it. That other thread
/// then delivers the rest.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) type EventCallback = extern "C" fn(u32, u32, *const c_char, Address);
pub(crate) type HotplugCallback = extern "C" fn(i32, i32);

pub(crate) static EVENT: Mutex<Option<(EventCallback, Address)>> = Mutex::new(None);
pub(crate) static HOTPLUG: Mutex<Option<HotplugCallback>> = Mutex::new(None);
static QUEUE: Mutex<VecDeque<Notice>> = Mutex::new(VecDeque::new());

pub(crate) enum Notice {
    Event(Change),
    Hotplug { ordinal: i32, is_usable: bool },
    Log(Entry),
}

/// For each device, the last change that was queued, and whether it left the device usable.
#[derive(Default)]
struct Seen(RefCell<BTreeMap<usize, (u64, bool)>>);

pub(crate) fn queue(notice: Notice) {
    QUEUE.lock().push_back(notice);
    watcher::wake();
}

/// Queues the changes since the last call.
pub(crate) fn collect(process: &Process) {
    let seen = process.extension::<Seen>();
    for (device, gpu) in process.runtime().driver().gpus().iter().enumerate() {
        let (mut seen, now) = (seen.0.borrow_mut(), gpu.status());
        let (number, was_usable) =
            seen.entry(device).or_insert((now.changes, now.state.is_usable()));
        for change in gpu.changes_after(*number) {
            let (ordinal, is_usable) = (process.ordinal_of(device), change.state.is_usable());
            *number = change.number;
            if safety::managed_device() == Some(device) && !closes_refusal(&change) {
                queue(Notice::Event(change));
            }
            if std::mem::replace(was_usable, is_usable) != is_usable && ordinal >= 0 {
                queue(Notice::Hotplug { ordinal, is_usable });
            }
        }
    }
}

/// The interface has no event for the move to Disconnected that ends these failed connects.
fn closes_refusal(change: &Change) -> bool {
    use Cause::{GpuInitFailed, IncompatibleDevice, TunnelFailed};
    change.state == State::Disconnected
        && matches!(change.error, Some(TunnelFailed | GpuInitFailed | IncompatibleDevice))
}

/// Whether the program has asked to hear of the machine's changes.
pub(crate) fn are_wanted() -> bool {
    safety::managed_device().is_some() || HOTPLUG.lock().is_some()
}

/// Tells the program all that has happened so far.
pub(crate) fn catch_up() {
    if are_wanted() {
        machine::visit(async |_| ());
    }
    deliver();
}

/// Runs the callbacks for all that is queued, unless this thread is already inside one.
pub(crate) fn deliver() {
    static DELIVERING: ReentrantMutex<()> = ReentrantMutex::new(());
    if DELIVERING.is_owned_by_current_thread() {
        return;
    }
    let Some(_turn) = DELIVERING.try_lock_for(PATIENCE) else { return };
    let next = || QUEUE.lock().pop_front();
    while let Some(notice) = next() {
        let (event, hotplug) = (*EVENT.lock(), *HOTPLUG.lock());
        match (notice, event, hotplug) {
            (Notice::Event(Change { state, error, text, .. }), Some((callback, data)), _) => {
                callback(state as u32, safety::error_number(error), c_string(&text).as_ptr(), data);
            }
            (Notice::Hotplug { ordinal, is_usable }, _, Some(callback)) => {
                callback(ordinal, is_usable.into());
            }
            (Notice::Log(entry), ..) => log::call_back(&entry),
            _ => {}
        }
    }
}
