//! Each kind of node: adding one, and changing it in a graph or in an executable.

use egpusim_cuda::{Code, Context, Event, Op, Result, Shape, Step};
use egpusim_ffi::{Address, EventObject, Handle, In, Out, Process, Void, c_struct, entry};

use super::executable::ExecutableObject;
use super::{NodeObject, Open, object};
use crate::kernel::{function_in, runtime_launch};
use crate::memcpy::symbol::Part;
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
    ($step:ident($($name:ident: $kind:ty),*); add $add:tt; $(set $set:tt;)? exec $set_in_executable:tt) => {
        node_calls!(@add $add $step($($name: $kind),*));
        node_calls!(@set [$($set)?] $step($($name: $kind),*));
        const _: () = {
            #[entry $set_in_executable]
            async fn set(process: &Process, executable: Handle, node: Handle, $($name: $kind),*) -> Result<()> {
                let step = $step(process, $($name),*).await?;
                let id = object::<NodeObject>(process, node)?.id;
                object::<ExecutableObject>(process, executable)?.executable.set_step(id, step)
            }
        };
    };
    (@add $names:tt $step:ident($($name:ident: $kind:ty),*)) => {
        const _: () = {
            #[entry $names]
            async fn add(
                process: &Process,
                out: Out<Handle>,
                graph: Handle,
                after: In<Handle>,
                after_count: usize,
                $($name: $kind),*
            ) -> Result<()> {
                let graph = Open::graph(process, graph)?;
                let step = $step(process, $($name),*).await?;
                graph.add(out, step, &graph.ids(after, after_count)?)
            }
        };
    };
    (@set [] $($rest:tt)*) => {};
    (@set [$names:tt] $step:ident($($name:ident: $kind:ty),*)) => {
        const _: () = {
            #[entry $names]
            async fn set(process: &Process, node: Handle, $($name: $kind),*) -> Result<()> {
                let (graph, id) = Open::node(process, node)?;
                graph.core().set_step(id, $step(process, $($name),*).await?)
            }
        };
    };
}

pub async fn empty(_process: &Process) -> Result<Step> {
    Ok(Step::Op(Op::nothing(), None))
}

node_calls!(@add (cuGraphAddEmptyNode, cudaGraphAddEmptyNode) empty());

async fn kernel_in(
    process: &Process,
    context: Context,
    it: KernelParameters<Arguments<'_>>,
) -> Result<Step> {
    let shape = Shape { grid: it.grid, block: it.block, shared_bytes: it.shared_bytes };
    let function = function_in(process, &context, Handle(it.function.0)).await?;
    // A function of another GPU's context runs there.
    let context = function.module().context().ok_or(Code::ContextIsDestroyed)?;
    let arguments = (it.each, it.extra);
    Ok(context.step(
        runtime_launch::kernel_op(process, &context, (it.function, shape), arguments, false)
            .await?,
    ))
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
    kernel_in(process, live_context(process, named).await?, KernelParameters { function, ..basics })
        .await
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
    exec (cuGraphExecMemcpyNodeSetParams)
);

async fn current_driver_copy(process: &Process, copy: In<'_, DriverCopy3D<'_>>) -> Result<Step> {
    driver_copy(process, copy, Handle::NULL).await
}

node_calls!(@set [(cuGraphMemcpyNodeSetParams)] current_driver_copy(copy: In<DriverCopy3D<'_>>));

pub async fn runtime_copy(process: &Process, copy: In<'_, RuntimeCopy3D<'_>>) -> Result<Step> {
    copy_in(process, Handle::NULL, copy.get()?.copy(process)?).await
}

node_calls!(runtime_copy(copy: In<RuntimeCopy3D<'_>>);
    add (cudaGraphAddMemcpyNode);
    set (cudaGraphMemcpyNodeSetParams);
    exec (cudaGraphExecMemcpyNodeSetParams)
);

async fn line_copy(
    process: &Process,
    to: Void<'_>,
    from: Void<'_>,
    bytes: u64,
    kind: u32,
) -> Result<Step> {
    copy_in(process, Handle::NULL, Copy::line(to, from, bytes).of_kind(process, kind)?).await
}

node_calls!(line_copy(to: Void, from: Void, bytes: u64, kind: u32);
    add (cudaGraphAddMemcpyNode1D);
    set (cudaGraphMemcpyNodeSetParams1D);
    exec (cudaGraphExecMemcpyNodeSetParams1D)
);

async fn symbol_write(
    process: &Process,
    symbol: Address,
    from: Void<'_>,
    bytes: u64,
    offset: u64,
    kind: u32,
) -> Result<Step> {
    let copy = Part { symbol, bytes, offset, kind }.copy_from(process, from).await?;
    copy_in(process, Handle::NULL, copy).await
}

node_calls!(symbol_write(symbol: Address, from: Void, bytes: u64, offset: u64, kind: u32);
    add (cudaGraphAddMemcpyNodeToSymbol);
    set (cudaGraphMemcpyNodeSetParamsToSymbol);
    exec (cudaGraphExecMemcpyNodeSetParamsToSymbol)
);

async fn symbol_read(
    process: &Process,
    to: Void<'_>,
    symbol: Address,
    bytes: u64,
    offset: u64,
    kind: u32,
) -> Result<Step> {
    let copy = Part { symbol, bytes, offset, kind }.copy_to(process, to).await?;
    copy_in(process, Handle::NULL, copy).await
}

node_calls!(symbol_read(to: Void, symbol: Address, bytes: u64, offset: u64, kind: u32);
    add (cudaGraphAddMemcpyNodeFromSymbol);
    set (cudaGraphMemcpyNodeSetParamsFromSymbol);
    exec (cudaGraphExecMemcpyNodeSetParamsFromSymbol)
);

pub async fn fill_in(process: &Process, parameters: In<'_, Fill>, named: Handle) -> Result<Step> {
    let context = live_context(process, named).await?;
    Ok(context.step(parameters.get()?.op(process, &context)?))
}

node_calls!(fill_in(parameters: In<Fill>, named: Handle);
    add (cuGraphAddMemsetNode);
    exec (cuGraphExecMemsetNodeSetParams)
);

pub async fn fill(process: &Process, parameters: In<'_, Fill>) -> Result<Step> {
    fill_in(process, parameters, Handle::NULL).await
}

node_calls!(fill(parameters: In<Fill>);
    add (cudaGraphAddMemsetNode);
    set (cuGraphMemsetNodeSetParams, cudaGraphMemsetNodeSetParams);
    exec (cudaGraphExecMemsetNodeSetParams)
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
    Ok(Step::Graph(Open::graph(process, child)?.core().clone()))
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
