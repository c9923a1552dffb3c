//! The program's own objects, which live as long as it, a graph or a launch refers to them.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::thread;

use egpusim_cuda::{Code, Result, require};
use egpusim_ffi::{Address, Handle, Out, Process, entry};

use super::Open;
use crate::HostFunction;
use crate::nvidia::*;

/// Runs the program's destructor when it is dropped, on a thread outside the machine.
struct Life(Option<Box<dyn FnOnce() + Send>>);

/// What a user object's handle stands for.
struct UserObject {
    life: Weak<Life>,
    references: Cell<i64>,
    /// Present while the program has references.
    held: RefCell<Option<Rc<Life>>>,
}

impl egpusim_ffi::Object for UserObject {
    const UNKNOWN: Code = Code::InvalidValue;
}

impl Drop for Life {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.take().map(|destroy| thread::Builder::new().spawn(destroy))
        {
            egpusim_ffi::log::always(&format!("cannot run a user object's destructor: {error}"));
        }
    }
}

impl UserObject {
    fn life(&self) -> Result<Rc<Life>> {
        self.life.upgrade().ok_or(Code::InvalidValue.into())
    }

    fn change(&self, by: i64) -> Result {
        let (life, references) = (self.life()?, self.references.get() + by);
        require(references >= 0)?;
        self.references.set(references);
        self.held.replace((references > 0).then_some(life));
        Ok(())
    }
}

fn checked(count: u32) -> Result<i64> {
    require((1..=i32::MAX as u32).contains(&count)).map(|()| count.into())
}

#[entry(cuUserObjectCreate, cudaUserObjectCreate)]
fn create(
    process: &Process,
    out: Out<Handle>,
    data: Address,
    destroy: HostFunction,
    count: u32,
    flags: u32,
) -> Result {
    let (out, references) = (out.required()?, checked(count)?.into());
    require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)?;
    let destroy = destroy.ok_or(Code::InvalidValue)?;
    let held = Rc::new(Life(Some(Box::new(move || destroy(data)))));
    let life = Rc::downgrade(&held);
    out.set(process.handles.insert(UserObject { life, references, held: Some(held).into() }))
}

#[entry(cuUserObjectRetain(1), cudaUserObjectRetain(1))]
#[entry(cuUserObjectRelease(-1), cudaUserObjectRelease(-1))]
fn change(object: &UserObject, sign: i64, count: u32) -> Result {
    object.change(sign * checked(count)?)
}

#[entry(cuGraphRetainUserObject, cudaGraphRetainUserObject)]
fn retain_in(graph: &Open, object: &UserObject, count: u32, flags: u32) -> Result {
    let (life, count) = (object.life()?, checked(count)?);
    require(flags <= CU_GRAPH_USER_OBJECT_MOVE)?;
    object.change(if flags == CU_GRAPH_USER_OBJECT_MOVE { -count } else { 0 })?;
    graph.core().keep(life, count)
}

#[entry(cuGraphReleaseUserObject, cudaGraphReleaseUserObject)]
fn release_in(graph: &Open, object: &UserObject, count: u32) -> Result {
    graph.core().keep(object.life()?, -checked(count)?)
}
