//! `egpu_safety.h`: the program's view of the driver's safety manager, one device at a time.

mod checks;
mod policy;
mod readings;

use std::ffi::CStr;
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};

use egpusim_driver::{Cause, Gpu, Policy, Rung, State};
use egpusim_ffi::{Address, In, Process, Text, entry, with_machine};
use parking_lot::Mutex;
use policy::SafetyPolicy;
use strum::VariantArray;

use crate::machine::{act, visit};
use crate::notices::{self, EventCallback};
use crate::value::Succeeded;
use crate::{runtime, watcher};

static MANAGER: Mutex<Option<Manager>> = Mutex::new(None);

/// The process that has the manager of a shared machine. Its forked children do not.
static POLICY_OWNER: AtomicU32 = AtomicU32::new(0);

/// What lasts from `egpu_safety_init` to `egpu_safety_shutdown`.
#[derive(Clone, Copy)]
struct Manager {
    device: usize,
    /// The policy to go back to, if the program has set its own.
    policy_before: Option<Policy>,
    /// Whether other programs may be counting on a connection that was already there.
    found_in_use: bool,
    is_monitoring: bool,
    /// The driver's count of uncorrected errors at the last link reset.
    forgiven_errors: u64,
}

fn manager() -> Option<Manager> {
    *MANAGER.lock()
}

fn update(change: impl FnOnce(&mut Manager)) {
    MANAGER.lock().as_mut().map(change);
}

pub(crate) fn managed_device() -> Option<usize> {
    manager().map(|manager| manager.device)
}

pub(crate) fn is_monitoring() -> bool {
    manager().is_some_and(|manager| manager.is_monitoring)
}

pub(crate) fn error_number(error: Option<Cause>) -> u32 {
    error.map_or(0, |cause| cause as u32)
}

/// Reads something of the managed GPU. `None` before `egpu_safety_init`.
fn look<T: Send>(read: impl AsyncFnOnce(&Gpu) -> T) -> Option<T> {
    let device = managed_device()?;
    visit(async |process| Some(read(process.runtime().gpu(device).ok()?).await))?
}

/// Asks something of the managed GPU, and gives an `EGPUError` once the callbacks have run.
fn ask(request: impl AsyncFnOnce(&Gpu) -> Result<(), Cause>) -> u32 {
    let result = managed_device().and_then(|device| {
        act(async |process| {
            let result = request(process.runtime().gpu(device).ok()?).await;
            runtime::accept_loss(process, device);
            Some(result)
        })?
    });
    error_number(result.unwrap_or(Err(Cause::DeviceNotFound)).err())
}

fn set_policy(process: &Process, policy: Policy) {
    for gpu in process.runtime().driver().gpus() {
        gpu.set_policy(policy);
    }
}

#[entry(egpu_safety_init)]
fn init(policy: In<SafetyPolicy>) -> Succeeded {
    let wanted = policy.get().ok();
    let started = visit(async |process| {
        let gpu = process.runtime().driver().gpu(0)?;
        let before = gpu.policy();
        if let Some(wanted) = wanted {
            set_policy(process, wanted.over(before)?);
        }
        Some((wanted.map(|_| before), gpu.status().state.is_usable()))
    });
    let Some((policy_before, is_usable)) = started.flatten() else { return Succeeded(false) };
    let is_shared = with_machine(|machine| machine.socket().is_some()).unwrap_or(false);
    MANAGER.lock().get_or_insert(Manager {
        device: 0,
        policy_before,
        found_in_use: is_usable && is_shared,
        is_monitoring: is_usable,
        forgiven_errors: 0,
    });
    update(|manager| manager.policy_before = manager.policy_before.or(policy_before));
    if is_shared && POLICY_OWNER.swap(process::id(), Ordering::AcqRel) == 0 {
        egpusim_ffi::on_exit(restore_policy_at_exit);
    }
    watcher::start();
    Succeeded(true)
}

/// A shared machine outlasts a program that forgets `egpu_safety_shutdown`.
extern "C" fn restore_policy_at_exit() {
    if POLICY_OWNER.load(Ordering::Acquire) == process::id() {
        restore_policy();
    }
}

fn restore_policy() {
    if let Some(policy) = manager().and_then(|manager| manager.policy_before) {
        visit(async |process| set_policy(process, policy));
    }
}

#[entry(egpu_safety_shutdown)]
fn shutdown() {
    let Some(manager) = manager() else { return };
    if manager.found_in_use {
        start_monitoring();
    } else {
        safe_disconnect();
    }
    restore_policy();
    MANAGER.lock().take();
    notices::EVENT.lock().take();
}

#[entry(egpu_set_event_callback)]
fn set_event_callback(callback: Option<EventCallback>, data: Address) {
    notices::catch_up();
    *notices::EVENT.lock() = callback.map(|callback| (callback, data));
}

#[entry(egpu_connect)]
fn connect(index: i32) -> u32 {
    let choose =
        async |process: &Process| process.ordinal(if index == -1 { 0 } else { index }).ok();
    let Some(device) = manager().and_then(|_| visit(choose)?) else {
        return Cause::DeviceNotFound as u32;
    };
    update(|manager| (manager.device, manager.is_monitoring) = (device, true));
    ask(async |gpu| gpu.connect().await)
}

#[entry(egpu_safe_disconnect)]
fn safe_disconnect() -> u32 {
    disconnect(async |gpu| gpu.disconnect().await)
}

#[entry(egpu_force_disconnect)]
fn force_disconnect(reason: Text) -> u32 {
    disconnect(async |gpu| match reason.get() {
        Ok(reason) => gpu.force_disconnect_because(&reason).await,
        Err(_) => gpu.force_disconnect().await,
    })
}

/// Before `egpu_safety_init` there is nothing to disconnect, which is no error.
fn disconnect(request: impl AsyncFnOnce(&Gpu) -> Result<(), Cause>) -> u32 {
    update(|manager| manager.is_monitoring = false);
    manager().map_or(0, |_| ask(request))
}

/// A GPU that a failure has disconnected can be recovered. One that never failed cannot.
#[entry(egpu_try_recovery)]
fn try_recovery() -> u32 {
    ask(async |gpu| match gpu.status().error {
        Some(_) => gpu.recover(Rung::SoftReset).await,
        None => egpusim_admin::reset(gpu, Rung::SoftReset).await,
    })
}

#[entry(egpu_reset_link)]
fn reset_link() -> u32 {
    ask(async |gpu| {
        egpusim_admin::reset(gpu, Rung::SoftReset).await?;
        let errors = gpu.health().errors_uncorrected;
        update(|manager| manager.forgiven_errors = errors);
        Ok(())
    })
}

#[entry(egpu_hard_reset)]
fn hard_reset() -> u32 {
    ask(async |gpu| egpusim_admin::reset(gpu, Rung::HardReset).await)
}

#[entry(egpu_start_monitoring)]
fn start_monitoring() -> Succeeded {
    Succeeded(set_monitoring(true))
}

#[entry(egpu_stop_monitoring)]
fn stop_monitoring() {
    set_monitoring(false);
}

fn set_monitoring(on: bool) -> bool {
    update(|manager| manager.is_monitoring = on);
    look(async |gpu| gpu.set_monitoring(on).await) == Some(Ok(()))
}

#[entry(egpu_get_state)]
fn state() -> u32 {
    look(async |gpu| gpu.status().state).unwrap_or(State::Disconnected) as u32
}

#[entry(egpu_get_last_error)]
fn last_error() -> u32 {
    error_number(look(async |gpu| gpu.status().error).flatten())
}

#[entry(egpu_error_string)]
fn error_string(number: u32) -> &'static CStr {
    match Cause::VARIANTS.iter().copied().find(|&cause| cause as u32 == number) {
        None if number != 0 => c"Unknown error",
        error => egpusim_admin::error_text(error),
    }
}
