//! Asking a node for its parameters, and a kernel node's attributes.

use std::any::Any;

use crate::{Copy, DriverCopy3D, Fill, HostFunction, RuntimeCopy3D, registered};
use egpusim_cuda::{Code, Error, Event, Kernel, Op, Result, Shape, Step};
use egpusim_ffi::{Address, EventObject, Handle, In, Library, Out, Process, entry};

use super::nodes::{HostParameters, KernelParameters};
use super::{NodeObject, Open, handle_of, object, step_of};
use crate::cudart::function;

const COOPERATIVE: u32 = 2;
const PRIORITY: u32 = 8;

/// A kernel node's priority, which is only remembered: it runs at that of the graph's stream.
#[derive(Clone, Copy)]
struct Priority(i32);

fn op_of(process: &Process, node: Handle) -> Result<Op> {
    let Step::Op(op, _) = step_of(process, node)? else { return Err(Code::InvalidValue.into()) };
    Ok(op)
}

fn note_of<T: Any + Clone>(process: &Process, node: Handle) -> Result<T> {
    op_of(process, node)?.note().cloned().ok_or(Code::InvalidValue.into())
}

/// The arguments that it points to last until the node is asked again, or destroyed.
#[entry(cuGraphKernelNodeGetParams, cuGraphKernelNodeGetParams_v2, cudaGraphKernelNodeGetParams)]
async fn get_kernel(process: &Process, node: Handle, out: Out<KernelParameters>) -> Result<()> {
    let op = op_of(process, node)?;
    let kernel = op.kernel().ok_or(Code::InvalidValue)?;
    let context = kernel.function.module().context().ok_or(Code::ContextIsDestroyed)?;
    let stub = registered::stub_of(process, &kernel.function)
        .filter(|_| process.library() == Library::Runtime);
    let handle =
        || Address::default() + function::handle_of(process, &context, kernel.function.clone()).0;
    let arguments = kernel.arguments.clone();
    let start = Address::default() + arguments.as_ptr() as u64;
    let parameters = kernel.function.info().parameters.iter();
    let pointers = Vec::from_iter(parameters.map(|parameter| start + parameter.offset.into()));
    let each = Address::default() + pointers.as_ptr() as u64;
    object::<NodeObject>(process, node)?.lent_arguments.replace((arguments, pointers));
    let (Shape { grid, block, shared_bytes }, extra) = (kernel.shape, Address::default());
    out.set(KernelParameters {
        function: stub.unwrap_or_else(handle),
        grid,
        block,
        shared_bytes,
        each,
        extra,
    })
}

#[entry(cuGraphKernelNodeGetAttribute, cudaGraphKernelNodeGetAttribute)]
async fn get_attribute(process: &Process, node: Handle, which: u32, out: Out<i32>) -> Result<()> {
    let op = op_of(process, node)?;
    let kernel = op.kernel().ok_or(Code::InvalidValue)?;
    match which {
        COOPERATIVE => out.set(kernel.cooperative.into()),
        PRIORITY => out.set(op.note().map_or(0, |&Priority(priority)| priority)),
        _ => Err(unknown_attribute(which)),
    }
}

#[entry(cuGraphKernelNodeSetAttribute, cudaGraphKernelNodeSetAttribute)]
async fn set_attribute(process: &Process, node: Handle, which: u32, value: In<i32>) -> Result<()> {
    let ((graph, id), op) = (Open::node(process, node)?, op_of(process, node)?);
    let mut kernel = Kernel::clone(op.kernel().ok_or(Code::InvalidValue)?);
    let mut priority = op.note().copied().unwrap_or(Priority(0));
    match which {
        COOPERATIVE => kernel.cooperative = value.get()? != 0,
        PRIORITY => priority = Priority(value.get()?),
        _ => return Err(unknown_attribute(which)),
    }
    let context = kernel.function.module().context().ok_or(Code::ContextIsDestroyed)?;
    graph.core().set_step(id, context.step(context.kernel_op(kernel)?.with_note(priority)))
}

fn unknown_attribute(which: u32) -> Error {
    Code::NotSupported.because(format!("a kernel node does not have the attribute {which}"))
}

#[entry(cuGraphMemcpyNodeGetParams)]
async fn get_driver_copy(process: &Process, node: Handle, out: Out<DriverCopy3D>) -> Result<()> {
    out.set(DriverCopy3D::of(note_of::<Copy>(process, node)?))
}

#[entry(cudaGraphMemcpyNodeGetParams)]
async fn get_runtime_copy(process: &Process, node: Handle, out: Out<RuntimeCopy3D>) -> Result<()> {
    out.set(RuntimeCopy3D::of(note_of(process, node)?, process))
}

#[entry(cuGraphMemsetNodeGetParams, cudaGraphMemsetNodeGetParams)]
async fn get_fill(process: &Process, node: Handle, out: Out<Fill>) -> Result<()> {
    out.set(note_of(process, node)?)
}

#[entry(cuGraphHostNodeGetParams, cudaGraphHostNodeGetParams)]
async fn get_host(process: &Process, node: Handle, out: Out<HostParameters>) -> Result<()> {
    let (function, data): (HostFunction, Address) = note_of(process, node)?;
    out.set(HostParameters { function, data })
}

#[entry(cuGraphChildGraphNodeGetGraph, cudaGraphChildGraphNodeGetGraph)]
async fn get_child(process: &Process, node: Handle, out: Out<Handle>) -> Result<()> {
    let Step::Graph(child) = step_of(process, node)? else { return Err(Code::InvalidValue.into()) };
    out.set(handle_of(process, &child))
}

fn give_event(process: &Process, event: &Event, out: Out<Handle>) -> Result<()> {
    out.set(process.handles.find(|it: &EventObject| it.event == *event).ok_or(Code::InvalidValue)?)
}

#[entry(cuGraphEventRecordNodeGetEvent, cudaGraphEventRecordNodeGetEvent)]
async fn get_recorded(process: &Process, node: Handle, out: Out<Handle>) -> Result<()> {
    let Step::Record(event) = step_of(process, node)? else {
        return Err(Code::InvalidValue.into());
    };
    give_event(process, &event, out)
}

#[entry(cuGraphEventWaitNodeGetEvent, cudaGraphEventWaitNodeGetEvent)]
async fn get_awaited(process: &Process, node: Handle, out: Out<Handle>) -> Result<()> {
    let Step::Wait(event) = step_of(process, node)? else { return Err(Code::InvalidValue.into()) };
    give_event(process, &event, out)
}
