//! Launching a kernel by the address of its stub, which is what `<<<...>>>` comes down to.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use egpusim_cuda::{Code, Kernel, Op, Result, Shape};
use egpusim_ffi::{Address, Handle, In, Out, Process, Void, c_struct, entry, last_error};

use super::function_in;
use crate::{LaunchAttribute, wants_cooperation};

/// `dim3`.
#[c_struct]
pub struct Dim3 {
    /// x, y and z.
    pub sides: [u32; 3],
}

/// What stands between the chevrons.
#[c_struct]
struct Configuration {
    grid: Dim3,
    block: Dim3,
    shared_bytes: u64,
    stream: Handle,
}

/// `cudaLaunchConfig_t`.
#[c_struct]
struct ExtendedConfiguration<'a> {
    basics: Configuration,
    attributes: In<'a, LaunchAttribute>,
    attribute_count: u32,
}

thread_local! {
    /// A stack, for a kernel's arguments may launch kernels. Exit handlers may too, so it is never dropped.
    static CONFIGURATIONS: ManuallyDrop<RefCell<Vec<Configuration>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

#[entry(cudaLaunchKernel(false), __cudaLaunchKernel(false), cudaLaunchKernel_cuda12(false), _ptsz)]
#[entry(cudaLaunchCooperativeKernel(true), cudaLaunchCooperativeKernel_cuda12(true), _ptsz)]
async fn launch(
    process: &Process,
    cooperative: bool,
    name: Address,
    [grid, block]: [Dim3; 2],
    each: In<Void>,
    shared_bytes: u64,
    stream: Handle,
) -> Result {
    let (context, stream) = process.stream(stream).await?;
    let shared_bytes = shared_bytes.try_into().unwrap_or(u32::MAX);
    let shape = Shape { grid: grid.sides, block: block.sides, shared_bytes };
    if !shape.is_possible() && process.is_cuda_12() {
        return Err(Code::InvalidConfiguration.into());
    }
    let function = function_in(process, &context, Handle(name.0)).await?;
    let kernel = super::launch::describe(process, function, shape, [each, In::NULL])?;
    let op = Op::launch(&context, Kernel { cooperative, ..kernel })?;
    context.enqueue(&stream, op).await.map(drop)
}

#[entry(__cudaPushCallConfiguration)]
fn push(grid: Dim3, block: Dim3, shared_bytes: u64, stream: Handle) -> Result {
    CONFIGURATIONS
        .with(|stack| stack.borrow_mut().push(Configuration { grid, block, shared_bytes, stream }));
    Ok(())
}

#[entry(__cudaPopCallConfiguration)]
fn pop([grid, block]: [Out<Dim3>; 2], shared_bytes: Out<u64>, stream: Out<Handle>) -> Result {
    let top =
        CONFIGURATIONS.with(|stack| stack.borrow_mut().pop()).ok_or(Code::MissingConfiguration)?;
    last_error::drop_next_status();
    grid.set(top.grid)?;
    block.set(top.block)?;
    shared_bytes.set(top.shared_bytes)?;
    stream.set(top.stream)
}

#[entry(cudaLaunchKernelExC, cudaLaunchKernelExC_cuda12, _ptsz)]
async fn launch_configured(
    process: &Process,
    configuration: In<ExtendedConfiguration<'_>>,
    name: Address,
    each: In<Void>,
) -> Result {
    let ExtendedConfiguration { basics, attributes, attribute_count } = configuration.get()?;
    let Configuration { grid, block, shared_bytes, stream } = basics;
    let cooperative = wants_cooperation(attributes, attribute_count)?;
    launch(process, cooperative, name, [grid, block], each, shared_bytes, stream).await
}
