//! Starting and stopping, versions, and finding devices.

use std::cell::Cell;
use std::rc::Rc;

use egpusim_cuda::{CUDA_VERSION, DRIVER_VERSION};
use egpusim_driver::gpu::Card;
use egpusim_ffi::{Failure, Handle, Hint, Lookup, Out, Process, Status as _, Text, entry};

use crate::nvml::{Result, Status};

/// How many `nvmlInit`s have had no `nvmlShutdown`.
#[derive(Default)]
struct Users(Cell<u32>);

/// What an `nvmlDevice_t` stands for.
struct Index(usize);

/// A device that is there, on its present boot.
pub struct Device {
    pub index: usize,
    pub card: Rc<Card>,
}

impl Lookup for Device {
    type Error = Failure<Status>;

    fn look_up(process: &Rc<Process>, handle: Handle) -> Result<Rc<Self>> {
        let index = index_of(process, handle)?;
        Ok(Self { index, card: process.runtime().card(index)? }.into())
    }
}

pub fn check_started(process: &Process) -> Result {
    Status::Uninitialized.unless(process.extension::<Users>().0.get() > 0)
}

/// A device's index.
pub fn index_of(process: &Process, device: Handle) -> Result<usize> {
    check_started(process)?;
    Ok(process.handles.get::<Index>(device)?.0)
}

/// Writes text, but never part of it.
pub fn give_text(out: Out<u8>, capacity: u32, text: &str) -> Result {
    let out = out.required()?;
    Status::InsufficientSize.unless(text.len() < capacity as usize)?;
    Ok(out.set_text(text, capacity as usize)?)
}

fn give_device(process: &Process, out: Out<Handle>, index: usize) -> Result {
    process.runtime().card(index)?;
    let known = process.handles.find(|device: &Index| device.0 == index);
    Ok(out.set(known.unwrap_or_else(|| process.handles.insert(Index(index))))?)
}

/// The flags only excuse failures that cannot happen here.
#[entry(nvmlInitWithFlags)]
#[entry(nvmlInit, nvmlInit_v2; _flags = Hint::default())]
fn start(process: &Process, _flags: Hint<u32>) -> Result {
    process.extension::<Users>().0.update(|users| users + 1);
    Ok(())
}

#[entry(nvmlShutdown)]
fn stop(process: &Process) -> Result {
    check_started(process)?;
    process.extension::<Users>().0.update(|users| users - 1);
    Ok(())
}

#[entry(nvmlSystemGetDriverVersion)]
fn driver_version(process: &Process, version: Out<u8>, capacity: u32) -> Result {
    check_started(process)?;
    give_text(version, capacity, DRIVER_VERSION)
}

#[entry(nvmlSystemGetNVMLVersion)]
fn library_version(version: Out<u8>, capacity: u32) -> Result {
    give_text(version, capacity, &format!("{}.{DRIVER_VERSION}", CUDA_VERSION / 1000))
}

#[entry(nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2)]
fn cuda_version(version: Out<i32>) -> Result {
    Ok(version.set(CUDA_VERSION)?)
}

/// A GPU that has been lost still counts. One that was refused from the start does not, unless a
/// later one was connected.
#[entry(nvmlDeviceGetCount, nvmlDeviceGetCount_v2)]
fn count(process: &Process, count: Out<u32>) -> Result {
    check_started(process)?;
    let last = (0..process.runtime().device_count()).rfind(|&index| process.info(index).is_ok());
    Ok(count.set(last.map_or(0, |index| index as u32 + 1))?)
}

#[entry(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2)]
fn by_index(process: &Process, index: u32, device: Out<Handle>) -> Result {
    check_started(process)?;
    Status::InvalidArgument.unless((index as usize) < process.runtime().device_count())?;
    give_device(process, device, index as usize)
}

#[entry(nvmlDeviceGetHandleByUUID)]
fn by_uuid(process: &Process, uuid: Text, device: Out<Handle>) -> Result {
    check_started(process)?;
    let uuid = uuid.get()?;
    let has_it = |&index: &usize| process.info(index).is_ok_and(|info| info.uuid_text() == uuid);
    let index = (0..process.runtime().device_count()).find(has_it);
    give_device(process, device, index.ok_or(Status::NotFound)?)
}

#[entry(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2)]
fn by_bus_id(process: &Process, id: Text, device: Out<Handle>) -> Result {
    check_started(process)?;
    give_device(process, device, process.device_at(&id.get()?).ok_or(Status::NotFound)?)
}
