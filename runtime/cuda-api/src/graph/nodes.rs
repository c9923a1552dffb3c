//! Each kind of node: adding one, and changing it in a graph or in an executable.

use egpusim_cuda::{Code, Context, Event, Op, Result, Shape, Step};
use egpusim_ffi::{Address, EventObject, Handle, In, Out, Process, Void, c_struct, entry};

use super::executable::ExecutableObject;
use super::{GraphObject, Node, NodeObject, Open, object};
use crate::groups::{List, Part};
use crate::kernel::function_in;
use crate::kernel::launch;
use crate::memcpy::symbol;
use crate::{Copy, DriverCopy3D, Fill, HostFunction, RuntimeCopy3D, host_op, live_context};

/// `cudaKernelNodeParams` or `CUDA_KERNEL_NODE_PARAMS`.
#[c_struct]
pub struct KernelParameters<P> {
    pub function: Address,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub each: P,
    pub extra: P,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`, in which a kernel may stand for the function.
#[c_struct]
pub struct WiderKernelParameters<P> {
    pub basics: KernelParameters<P>,
    pub kernel: Address,
    pub context: Handle,
}

/// The caller's list of a kernel's arguments.
type Arguments<'a> = In<'a, Void<'a>>;

/// `cudaHostNodeParams` or `CUDA_HOST_NODE_PARAMS`.
#[c_struct]
pub struct HostParameters {
    pub function: HostFunction,
    pub data: Address,
}

/// Exports the calls for one kind of node, whose trailing arguments `$step` turns into a [`Step`].
macro_rules! node_calls {
    ($step:ident($($name:ident: $kind:ty),*); add $add:tt; $(set $set:tt;)? exec $exec:tt) => {
        const _: () = {
            #[entry $add]
            async fn add(
                out: Out<Handle>, graph: &Open, after: List<Handle>, $($name: $kind),*
            ) -> Result {
                graph.add(out, $step(&graph.process, $($name),*).await?, &graph.ids(after)?)
            }

            #[entry $exec]
            async fn set_in(
                process: &Process, it: &ExecutableObject, node: &NodeObject, $($name: $kind),*
            ) -> Result {
                it.executable.set_step(node.id, $step(process, $($name),*).await?)
            }
        };
        node_calls!(@set [$($set)?] $step($($name: $kind),*));
    };
    (@set [] $($rest:tt)*) => {};
    (@set [$set:tt] $step:ident($($name:ident: $kind:ty),*)) => {
        const _: () = {
            #[entry $set]
            async fn set(process: &Process, node: &Node, $($name: $kind),*) -> Result {
                node.set_step($step(process, $($name),*).await?)
            }
        };
    };
}

#[entry(cuGraphAddEmptyNode, cudaGraphAddEmptyNode)]
fn add_empty(out: Out<Handle>, graph: &Open, after: List<Handle>) -> Result {
    graph.add(out, Step::Op(Op::nothing(), None), &graph.ids(after)?)
}

async fn kernel_in(
    process: &Process,
    context: Context,
    it: KernelParameters<Arguments<'_>>,
) -> Result<Step> {
    let shape = Shape { grid: it.grid, block: it.block, shared_bytes: it.shared_bytes };
    let function = function_in(process, &context, Handle(it.function.0)).await?;
    // A function of another GPU's context runs there.
    let context = function.module().context().ok_or(Code::ContextIsDestroyed)?;
    let function = function_in(process, &context, Handle(it.function.0)).await?;
    let kernel = launch::describe(process, function, shape, [it.each, it.extra])?;
    Ok(context.step(Op::launch(&context, kernel)?))
}

pub async fn kernel(
    process: &Process,
    parameters: In<'_, KernelParameters<Arguments<'_>>>,
) -> Result<Step> {
    kernel_in(process, process.context().await?, parameters.get()?).await
}

node_calls!(kernel(parameters: In<KernelParameters<Arguments<'_>>>);
    add (cuGraphAddKernelNode, cudaGraphAddKernelNode);
    set (cuGraphKernelNodeSetParams, cudaGraphKernelNodeSetParams);
    exec (cuGraphExecKernelNodeSetParams, cudaGraphExecKernelNodeSetParams)
);

pub async fn wider_kernel(
    process: &Process,
    parameters: In<'_, WiderKernelParameters<Arguments<'_>>>,
) -> Result<Step> {
    let WiderKernelParameters { basics, kernel, context: named } = parameters.get()?;
    let (function, named) =
        if basics.function.is_null() { (kernel, named) } else { (basics.function, Handle::NULL) };
    let context = live_context(process, named).await?;
    kernel_in(process, context, KernelParameters { function, ..basics }).await
}

node_calls!(wider_kernel(parameters: In<WiderKernelParameters<Arguments<'_>>>);
    add (cuGraphAddKernelNode_v2);
    set (cuGraphKernelNodeSetParams_v2);
    exec (cuGraphExecKernelNodeSetParams_v2)
);

async fn copy_in(process: &Process, named: Handle, copy: Copy<'_>) -> Result<Step> {
    let context = live_context(process, named).await?;
    Ok(context.step(copy.op(process, &context)?))
}

pub async fn driver_copy(
    process: &Process,
    copy: In<'_, DriverCopy3D<'_>>,
    named: Handle,
) -> Result<Step> {
    copy_in(process, named, copy.get()?.copy(process)?).await
}

node_calls!(driver_copy(copy: In<DriverCopy3D<'_>>, named: Handle);
    add (cuGraphAddMemcpyNode);
    set (cuGraphMemcpyNodeSetParams; named = Handle::NULL);
    exec (cuGraphExecMemcpyNodeSetParams)
);

pub async fn runtime_copy(process: &Process, copy: In<'_, RuntimeCopy3D<'_>>) -> Result<Step> {
    copy_in(process, Handle::NULL, copy.get()?.copy(process)?).await
}

node_calls!(runtime_copy(copy: In<RuntimeCopy3D<'_>>);
    add (cudaGraphAddMemcpyNode);
    set (cudaGraphMemcpyNodeSetParams);
    exec (cudaGraphExecMemcpyNodeSetParams)
);

async fn line_copy(process: &Process, ends: [Void<'_>; 2], bytes: u64, kind: u32) -> Result<Step> {
    let copy = Copy::line(ends[0], ends[1], bytes).of_kind(process, kind)?;
    copy_in(process, Handle::NULL, copy).await
}

node_calls!(line_copy(ends: [Void; 2], bytes: u64, kind: u32);
    add (cudaGraphAddMemcpyNode1D);
    set (cudaGraphMemcpyNodeSetParams1D);
    exec (cudaGraphExecMemcpyNodeSetParams1D)
);

async fn symbol_write(process: &Process, to: Address, from: Void<'_>, part: Part) -> Result<Step> {
    copy_in(process, Handle::NULL, symbol::write(process, to, from, part).await?).await
}

node_calls!(symbol_write(to: Address, from: Void, part: Part);
    add (cudaGraphAddMemcpyNodeToSymbol);
    set (cudaGraphMemcpyNodeSetParamsToSymbol);
    exec (cudaGraphExecMemcpyNodeSetParamsToSymbol)
);

async fn symbol_read(process: &Process, to: Void<'_>, from: Address, part: Part) -> Result<Step> {
    copy_in(process, Handle::NULL, symbol::read(process, to, from, part).await?).await
}

node_calls!(symbol_read(to: Void, from: Address, part: Part);
    add (cudaGraphAddMemcpyNodeFromSymbol);
    set (cudaGraphMemcpyNodeSetParamsFromSymbol);
    exec (cudaGraphExecMemcpyNodeSetParamsFromSymbol)
);

pub async fn fill(process: &Process, parameters: In<'_, Fill>, named: Handle) -> Result<Step> {
    let context = live_context(process, named).await?;
    Ok(context.step(parameters.get()?.op(process, &context)?))
}

node_calls!(fill(parameters: In<Fill>, named: Handle);
    add (cuGraphAddMemsetNode);
    set (cuGraphMemsetNodeSetParams; named = Handle::NULL);
    exec (cuGraphExecMemsetNodeSetParams)
);

node_calls!(fill(parameters: In<Fill>, named: Handle);
    add (cudaGraphAddMemsetNode; named = Handle::NULL);
    set (cudaGraphMemsetNodeSetParams; named = Handle::NULL);
    exec (cudaGraphExecMemsetNodeSetParams; named = Handle::NULL)
);

pub async fn host(process: &Process, parameters: In<'_, HostParameters>) -> Result<Step> {
    let HostParameters { function, data } = parameters.get()?;
    Ok(Step::Op(host_op(process, function, data)?, None))
}

node_calls!(host(parameters: In<HostParameters>);
    add (cuGraphAddHostNode, cudaGraphAddHostNode);
    set (cuGraphHostNodeSetParams, cudaGraphHostNodeSetParams);
    exec (cuGraphExecHostNodeSetParams, cudaGraphExecHostNodeSetParams)
);

pub async fn child(process: &Process, child: Handle) -> Result<Step> {
    Ok(Step::Graph(object::<GraphObject>(process, child)?.graph.clone()))
}

node_calls!(child(inner: Handle);
    add (cuGraphAddChildGraphNode, cudaGraphAddChildGraphNode);
    exec (cuGraphExecChildGraphNodeSetParams, cudaGraphExecChildGraphNodeSetParams)
);

fn event_of(process: &Process, event: Handle) -> Result<Event> {
    Ok(object::<EventObject>(process, event)?.event.clone())
}

pub async fn record(process: &Process, event: Handle) -> Result<Step> {
    event_of(process, event).map(Step::Record)
}

node_calls!(record(event: Handle);
    add (cuGraphAddEventRecordNode, cudaGraphAddEventRecordNode);
    set (cuGraphEventRecordNodeSetEvent, cudaGraphEventRecordNodeSetEvent);
    exec (cuGraphExecEventRecordNodeSetEvent, cudaGraphExecEventRecordNodeSetEvent)
);

pub async fn wait(process: &Process, event: Handle) -> Result<Step> {
    event_of(process, event).map(Step::Wait)
}

node_calls!(wait(event: Handle);
    add (cuGraphAddEventWaitNode, cudaGraphAddEventWaitNode);
    set (cuGraphEventWaitNodeSetEvent, cudaGraphEventWaitNodeSetEvent);
    exec (cuGraphExecEventWaitNodeSetEvent, cudaGraphExecEventWaitNodeSetEvent)
);
