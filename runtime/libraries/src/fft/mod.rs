//! cuFFT, on one GPU and without callbacks. Its transforms need no work area.

mod planning;
mod shape;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use egpusim_ffi::{Address, Failure, Handle, Out, Process, Status as _, entry};
use egpusim_spec::routines::Routine;
use shape::{FORWARD, INVERSE, Shape};

use crate::queue::Queue;
use crate::status::statuses;
use crate::version::Version;

const VERSION: Version = Version([12, 0, 0]);
const NULL_PLAN: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    InvalidPlan = 1,
    AllocFailed = 2,
    InvalidType = 3,
    InvalidValue = 4,
    InternalError = 5,
    ExecFailed = 6,
    InvalidSize = 8,
    NotSupported = 16,
}

type Result<T = ()> = std::result::Result<T, Failure<Status>>;

statuses! {
    not_supported: NotSupported;
    InvalidValue => InvalidValue,
    MemoryAllocation => AllocFailed,
    NoDevice => InternalError;
    otherwise: ExecFailed;
}

struct Plan {
    queue: Queue,
    shape: Cell<Option<Shape>>,
}

/// A plan's handle is a small integer, which is never reused.
#[derive(Default)]
struct Plans {
    by_number: RefCell<BTreeMap<i32, Rc<Plan>>>,
    made: Cell<i32>,
}

fn plan(process: &Process, number: i32) -> Result<Rc<Plan>> {
    let plan = process.extension::<Plans>().by_number.borrow().get(&number).cloned();
    Ok(plan.ok_or(Status::InvalidPlan)?)
}

async fn add_plan(process: &Process, handle: Out<'_, i32>, shape: Option<Shape>) -> Result {
    let (handle, queue) = (handle.required()?, Queue::open(process).await?);
    let plans = process.extension::<Plans>();
    let number = plans.made.get().checked_add(1).ok_or(Status::AllocFailed)?;
    plans.made.set(number);
    plans.by_number.borrow_mut().insert(number, Rc::new(Plan { queue, shape: Cell::new(shape) }));
    Ok(handle.set(number)?)
}

#[entry(cufftGetVersion)]
fn version(version: Out<i32>) -> Result {
    version.set_if_wanted(VERSION.number());
    Ok(())
}

#[entry(cufftGetProperty)]
fn property(property: u32, value: Out<i32>) -> Result {
    Ok(value.set(VERSION.property(property).ok_or(Status::InvalidType)?)?)
}

#[entry(cufftCreate)]
async fn create(process: &Process, handle: Out<i32>) -> Result {
    add_plan(process, handle, None).await
}

#[entry(cufftDestroy)]
fn destroy(process: &Process, number: i32) -> Result {
    let plan = process.extension::<Plans>().by_number.borrow_mut().remove(&number);
    Status::InvalidPlan.unless(plan.is_some() || number == NULL_PLAN)
}

#[entry(cufftSetStream)]
fn set_stream(process: &Process, number: i32, stream: Handle) -> Result {
    plan(process, number)?.queue.stream.set(stream);
    Ok(())
}

#[entry(cufftSetAutoAllocation, cufftSetWorkArea)]
fn set_work_area(process: &Process, number: i32) -> Result {
    plan(process, number).map(drop)
}

#[entry(cufftGetSize)]
fn work_size(process: &Process, number: i32, size: Out<usize>) -> Result {
    let size = size.required()?;
    plan(process, number)?.shape.get().ok_or(Status::InvalidPlan)?;
    Ok(size.set(0)?)
}

/// As in NVIDIA's library, the plan decides the types, and the call's name only the direction.
#[entry(cufftExecC2C, cufftExecZ2Z, cufftXtExec)]
async fn execute(process: &Process, number: i32, from: Address, to: Address, sign: i32) -> Result {
    let plan = plan(process, number)?;
    let fft = plan.shape.get().ok_or(Status::InvalidPlan)?.routine(from, to, sign)?;
    Ok(plan.queue.run(process, Routine::Fft(fft)).await?)
}

#[entry(cufftExecR2C, cufftExecD2Z)]
async fn from_real(process: &Process, number: i32, from: Address, to: Address) -> Result {
    execute(process, number, from, to, FORWARD).await
}

#[entry(cufftExecC2R, cufftExecZ2D)]
async fn to_real(process: &Process, number: i32, from: Address, to: Address) -> Result {
    execute(process, number, from, to, INVERSE).await
}
