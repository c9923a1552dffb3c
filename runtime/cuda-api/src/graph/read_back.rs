//! Asking a node for its parameters, and a kernel node's attributes.

use std::any::Any;

use egpusim_cuda::{Code, Error, Event, Kernel, Op, Result, Shape, Step};
use egpusim_ffi::{Address, EventObject, Handle, Library, Out, Process, Void, entry};

use super::nodes::{HostParameters, KernelParameters, WiderKernelParameters};
use super::{Node, handle_of};
use crate::nvidia::*;
use crate::{Copy, DriverCopy3D, Fill, HostFunction, RuntimeCopy3D, kernel, registered};

/// A kernel node's priority, which is only remembered: it runs at that of the graph's stream.
#[derive(Clone, Copy)]
struct Priority(i32);

fn op_of(node: &Node) -> Result<Op> {
    let Step::Op(op, _) = node.step()? else { return Err(Code::InvalidValue.into()) };
    Ok(op)
}

fn note_of<T: Any + Clone>(node: &Node) -> Result<T> {
    op_of(node)?.note().cloned().ok_or(Code::InvalidValue.into())
}

/// The arguments that it points to last until the node is asked again, or destroyed.
fn kernel_parameters(process: &Process, node: &Node) -> Result<KernelParameters<Address>> {
    let op = op_of(node)?;
    let Kernel { function, shape, arguments, .. } = op.kernel().ok_or(Code::InvalidValue)?.clone();
    let start = Address(arguments.as_ptr() as u64);
    let parameters = function.info().parameters.iter();
    let pointers = Vec::from_iter(parameters.map(|parameter| start + parameter.offset.into()));
    let each = Address(pointers.as_ptr() as u64);
    node.object.lent_arguments.replace((arguments, pointers));
    let function = match registered::stub_of(process, &function) {
        Some(stub) if process.library() == Library::Runtime => stub,
        _ => Address(kernel::handle_of(process, &function)?.0),
    };
    let Shape { grid, block, shared_bytes } = shape;
    Ok(KernelParameters { function, grid, block, shared_bytes, each, extra: Address::NULL })
}

#[entry(cuGraphKernelNodeGetParams, cudaGraphKernelNodeGetParams)]
fn get_kernel(process: &Process, node: &Node, out: Out<KernelParameters<Address>>) -> Result {
    out.set(kernel_parameters(process, node)?)
}

#[entry(cuGraphKernelNodeGetParams_v2)]
fn get_wider_kernel(
    process: &Process,
    node: &Node,
    out: Out<WiderKernelParameters<Address>>,
) -> Result {
    let basics = kernel_parameters(process, node)?;
    let context = op_of(node)?.kernel().and_then(|it| it.function.module().context());
    let context = process.handle_of(&context.ok_or(Code::ContextIsDestroyed)?);
    out.set(WiderKernelParameters { basics, kernel: Address::NULL, context })
}

#[entry(cuGraphKernelNodeGetAttribute, cudaGraphKernelNodeGetAttribute)]
fn get_attribute(node: &Node, which: u32, out: Void) -> Result {
    let op = op_of(node)?;
    let kernel = op.kernel().ok_or(Code::InvalidValue)?;
    let out = out.output::<i32>();
    match which {
        CU_LAUNCH_ATTRIBUTE_COOPERATIVE => out.set(kernel.cooperative.into()),
        CU_LAUNCH_ATTRIBUTE_PRIORITY => {
            out.set(op.note().map_or(0, |&Priority(priority)| priority))
        }
        _ => Err(unknown_attribute(which)),
    }
}

#[entry(cuGraphKernelNodeSetAttribute, cudaGraphKernelNodeSetAttribute)]
fn set_attribute(node: &Node, which: u32, value: Void) -> Result {
    let op = op_of(node)?;
    let mut kernel = Kernel::clone(op.kernel().ok_or(Code::InvalidValue)?);
    let mut priority = op.note().copied().unwrap_or(Priority(0));
    match which {
        CU_LAUNCH_ATTRIBUTE_COOPERATIVE => kernel.cooperative = value.input::<i32>().get()? != 0,
        CU_LAUNCH_ATTRIBUTE_PRIORITY => priority = Priority(value.input::<i32>().get()?),
        _ => return Err(unknown_attribute(which)),
    }
    let context = kernel.function.module().context().ok_or(Code::ContextIsDestroyed)?;
    node.set_step(context.step(Op::launch(&context, kernel)?.with_note(priority)))
}

fn unknown_attribute(which: u32) -> Error {
    Code::NotSupported.because(format!("a kernel node does not have the attribute {which}"))
}

#[entry(cuGraphMemcpyNodeGetParams)]
fn get_driver_copy(node: &Node, out: Out<DriverCopy3D<'_>>) -> Result {
    out.set(DriverCopy3D::of(note_of::<Copy>(node)?))
}

#[entry(cudaGraphMemcpyNodeGetParams)]
fn get_runtime_copy(process: &Process, node: &Node, out: Out<RuntimeCopy3D<'_>>) -> Result {
    out.set(RuntimeCopy3D::of(note_of::<Copy>(node)?, process))
}

#[entry(cuGraphMemsetNodeGetParams, cudaGraphMemsetNodeGetParams)]
fn get_fill(node: &Node, out: Out<Fill>) -> Result {
    out.set(note_of(node)?)
}

#[entry(cuGraphHostNodeGetParams, cudaGraphHostNodeGetParams)]
fn get_host(node: &Node, out: Out<HostParameters>) -> Result {
    let (function, data): (HostFunction, Address) = note_of(node)?;
    out.set(HostParameters { function, data })
}

#[entry(cuGraphChildGraphNodeGetGraph, cudaGraphChildGraphNodeGetGraph)]
fn get_child(process: &Process, node: &Node, out: Out<Handle>) -> Result {
    let Step::Graph(child) = node.step()? else { return Err(Code::InvalidValue.into()) };
    out.set(handle_of(process, &child))
}

fn give_event(process: &Process, event: &Event, out: Out<Handle>) -> Result {
    out.set(process.handles.find(|it: &EventObject| it.event == *event).ok_or(Code::InvalidValue)?)
}

#[entry(cuGraphEventRecordNodeGetEvent, cudaGraphEventRecordNodeGetEvent)]
fn get_recorded(process: &Process, node: &Node, out: Out<Handle>) -> Result {
    let Step::Record(event) = node.step()? else {
        return Err(Code::InvalidValue.into());
    };
    give_event(process, &event, out)
}

#[entry(cuGraphEventWaitNodeGetEvent, cudaGraphEventWaitNodeGetEvent)]
fn get_awaited(process: &Process, node: &Node, out: Out<Handle>) -> Result {
    let Step::Wait(event) = node.step()? else { return Err(Code::InvalidValue.into()) };
    give_event(process, &event, out)
}
