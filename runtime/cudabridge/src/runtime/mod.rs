//! `cudabridge.h`, over the primary contexts that the CUDA APIs use.
//!
//! A lost GPU fails a call with the cause. Once the program has been told, and the GPU is back,
//! calls go on in a fresh context. The lost one is set aside and keeps its addresses, so an old
//! pointer gives an error and never reaches new memory.

mod arrays;
mod device;
mod error;
mod kernel;
mod link;
mod memory;
mod stream;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use egpusim_cuda::{self as cuda, Code, Context, DevicePtr};
use egpusim_ffi::{Out, Process, entry};
use error::{Number, Result};

use crate::machine::act;
use crate::notices;

const VERSION: i32 = 10_000;
const DRIVER_VERSION: i32 = 12_000;

static IS_INITIALISED: AtomicBool = AtomicBool::new(false);

/// What the interface keeps for a process.
#[derive(Default)]
struct Session {
    /// Those of `cbMalloc` and `cbMallocManaged`.
    allocations: RefCell<BTreeSet<DevicePtr>>,
    /// The contexts whose loss the program knows of.
    mourned: RefCell<BTreeSet<u64>>,
    was_active: Cell<bool>,
}

/// Whether the program has used a device since the last call.
pub(crate) fn take_activity(process: &Process) -> bool {
    process.extension::<Session>().was_active.take()
}

/// A program that has disconnected or reset a device itself needs no error to tell it so.
pub(crate) fn accept_loss(process: &Process, device: usize) {
    let context = process.slot(process.primary(device)).ok().and_then(|slot| slot.core());
    let session = process.extension::<Session>();
    session.mourned.borrow_mut().extend(context.filter(is_lost).map(|context| context.id()));
}

fn is_lost(context: &Context) -> bool {
    context.status().is_err_and(|error| error.cause.is_some())
}

fn check_initialised() -> Result {
    if IS_INITIALISED.load(Ordering::Acquire) {
        Ok(())
    } else {
        Err(Code::InvalidDevice.because("cbInit has not been called").into())
    }
}

/// Does `work` on the current device, after `cbInit`.
async fn on_device<T>(
    process: &Process,
    work: impl AsyncFnOnce(&Context) -> cuda::Result<T>,
) -> Result<T> {
    check_initialised()?;
    in_context(process, work).await
}

/// Does `work` that the interface allows before `cbInit`.
async fn in_context<T>(
    process: &Process,
    work: impl AsyncFnOnce(&Context) -> cuda::Result<T>,
) -> Result<T> {
    let (session, mut context) = (process.extension::<Session>(), process.context().await?);
    let is_mourned = session.mourned.borrow().contains(&context.id());
    if is_mourned && process.gpu(context.device()).settled().await.is_ok() {
        process.slot(process.primary(context.device()))?.set_aside(&context);
        context = process.context().await?;
    }
    let result = match context.status() {
        Ok(()) => work(&context).await,
        Err(error) => Err(error),
    };
    session.was_active.set(true);
    if result.is_err() && is_lost(&context) {
        session.mourned.borrow_mut().insert(context.id());
    }
    Ok(result?)
}

/// Connects the devices that have never been connected, but none that somebody has disconnected.
async fn initialise(process: &Process) -> Result {
    if IS_INITIALISED.load(Ordering::Acquire) {
        return Ok(());
    }
    let mut outcome = Err(Number::NoDevice.instead_of(Code::NoDevice.into()));
    for ordinal in 0..process.device_count() {
        let gpu = process.gpu(process.ordinal(ordinal as i32)?);
        let connected = if gpu.status().boots == 0 { gpu.connect().await } else { Ok(()) };
        outcome = outcome.or(connected.map_err(Number::refused));
    }
    outcome.inspect(|()| IS_INITIALISED.store(true, Ordering::Release))
}

#[entry(cbInit)]
fn init() -> Result {
    act(initialise).unwrap_or(Err(Number::NotInitialized.into()))
}

#[entry(cbShutdown)]
fn shutdown() -> Result {
    notices::HOTPLUG.lock().take();
    if IS_INITIALISED.swap(false, Ordering::AcqRel) {
        act(release);
    }
    error::take_last();
    Ok(())
}

/// Frees device memory, and ends any context that has failed. Pinned memory stays the program's.
async fn release(process: &Process) {
    for address in process.extension::<Session>().allocations.take() {
        if let Some(owner) = process.runtime().region(address).and_then(|region| region.context()) {
            // If it has failed, its memory goes with it below.
            _ = owner.free(address).await;
        }
    }
    for device in 0..process.runtime().device_count() {
        if let Ok(slot) = process.slot(process.primary(device))
            && slot.core().is_some_and(|context| context.status().is_err())
        {
            process.deactivate(&slot).await;
        }
    }
}

#[entry(cbIsInitialized)]
fn is_initialised() -> u32 {
    IS_INITIALISED.load(Ordering::Acquire).into()
}

#[entry(cbGetVersion)]
fn version(out: Out<i32>) -> Result {
    Ok(out.set(VERSION)?)
}

#[entry(cbGetDriverVersion)]
fn driver_version(out: Out<i32>) -> Result {
    Ok(out.set(DRIVER_VERSION)?)
}

/// For the calls that answer with the Runtime API's numbers.
fn core_error(failure: egpusim_ffi::Failure<Number>) -> cuda::Error {
    failure.error.unwrap_or(Code::CudartUnloading.into())
}

#[entry(cudaBridgeInit)]
fn init_for_cuda() -> cuda::Result {
    init().map_err(core_error)
}

/// Memory from `cudaMalloc` is not listed here, so all of it goes with its context.
#[entry(cudaBridgeShutdown)]
async fn shutdown_for_cuda(process: &Process) -> cuda::Result {
    IS_INITIALISED.store(false, Ordering::Release);
    for device in 0..process.runtime().device_count() {
        device::reset_device(process, device).await?;
    }
    Ok(())
}
