//! Starting and stopping, versions, and finding devices.

use std::cell::Cell;
use std::rc::Rc;

use egpusim_cuda::{CUDA_VERSION, DRIVER_VERSION};
use egpusim_driver::gpu::Card;
use egpusim_ffi::{Handle, Hint, Out, Process, Text, entry};

use crate::nvml::{Result, Status};

/// How many `nvmlInit`s have had no `nvmlShutdown`.
#[derive(Default)]
struct Users(Cell<u32>);

/// What an `nvmlDevice_t` stands for.
struct Device(usize);

pub fn check_started(process: &Process) -> Result<()> {
    if process.extension::<Users>().0.get() > 0 {
        Ok(())
    } else {
        Err(Status::Uninitialized.into())
    }
}

/// A device's index.
pub fn index_of(process: &Process, device: Handle) -> Result<usize> {
    check_started(process)?;
    Ok(process.handles.get::<Device>(device)?.0)
}

/// A device's present boot.
pub fn card_of(process: &Process, device: Handle) -> Result<Rc<Card>> {
    Ok(process.runtime().card(index_of(process, device)?)?)
}

/// Writes text, but never part of it.
pub fn give_text(out: Out<u8>, capacity: u32, text: &str) -> Result<()> {
    let out = out.required()?;
    if text.len() >= capacity as usize {
        return Err(Status::InsufficientSize.into());
    }
    Ok(out.set_text(text, capacity as usize)?)
}

fn give_device(process: &Process, out: Out<Handle>, index: usize) -> Result<()> {
    process.runtime().card(index)?;
    let known = process.handles.find(|device: &Device| device.0 == index);
    Ok(out.set(known.unwrap_or_else(|| process.handles.insert(Device(index))))?)
}

/// The flags only excuse failures that cannot happen here.
#[entry(nvmlInitWithFlags)]
async fn start_with_flags(process: &Process, _flags: Hint<u32>) -> Result<()> {
    start(process).await
}

#[entry(nvmlInit, nvmlInit_v2)]
async fn start(process: &Process) -> Result<()> {
    process.extension::<Users>().0.update(|users| users + 1);
    Ok(())
}

#[entry(nvmlShutdown)]
async fn stop(process: &Process) -> Result<()> {
    check_started(process)?;
    process.extension::<Users>().0.update(|users| users - 1);
    Ok(())
}

#[entry(nvmlSystemGetDriverVersion)]
async fn driver_version(process: &Process, version: Out<u8>, capacity: u32) -> Result<()> {
    check_started(process)?;
    give_text(version, capacity, DRIVER_VERSION)
}

#[entry(nvmlSystemGetNVMLVersion)]
fn library_version(version: Out<u8>, capacity: u32) -> Result<()> {
    give_text(version, capacity, &format!("{}.{DRIVER_VERSION}", CUDA_VERSION / 1000))
}

#[entry(nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2)]
fn cuda_version(version: Out<i32>) -> Result<()> {
    Ok(version.set(CUDA_VERSION)?)
}

/// A GPU that has been lost still counts. One that was refused from the start does not, unless a
/// later one was connected.
#[entry(nvmlDeviceGetCount, nvmlDeviceGetCount_v2)]
async fn count(process: &Process, count: Out<u32>) -> Result<()> {
    check_started(process)?;
    let last = (0..process.runtime().device_count()).rfind(|&index| process.info(index).is_ok());
    Ok(count.set(last.map_or(0, |index| index as u32 + 1))?)
}

#[entry(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2)]
async fn by_index(process: &Process, index: u32, device: Out<Handle>) -> Result<()> {
    check_started(process)?;
    if index as usize >= process.runtime().device_count() {
        return Err(Status::InvalidArgument.into());
    }
    give_device(process, device, index as usize)
}

#[entry(nvmlDeviceGetHandleByUUID)]
async fn by_uuid(process: &Process, uuid: Text, device: Out<Handle>) -> Result<()> {
    check_started(process)?;
    let uuid = uuid.get()?;
    let has_it = |&index: &usize| process.info(index).is_ok_and(|info| info.uuid_text() == uuid);
    let index = (0..process.runtime().device_count()).find(has_it);
    give_device(process, device, index.ok_or(Status::NotFound)?)
}

#[entry(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2)]
async fn by_bus_id(process: &Process, id: Text, device: Out<Handle>) -> Result<()> {
    check_started(process)?;
    give_device(process, device, process.device_at(&id.get()?).ok_or(Status::NotFound)?)
}
