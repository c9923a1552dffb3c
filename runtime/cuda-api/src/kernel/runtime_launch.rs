//! Launching a kernel by the address of its stub, which is what `<<<...>>>` comes down to.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use egpusim_cuda::{Code, Context, Kernel, Op, Result, Shape};
use egpusim_ffi::{Address, Handle, In, Out, Process, Void, c_struct, entry, last_error};

use super::function_in;
use crate::{LaunchAttribute, pack_arguments, wants_cooperation};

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

/// Describes a launch of the kernel that `name` stands for.
pub async fn kernel_op(
    process: &Process,
    context: &Context,
    (name, shape): (Address, Shape),
    (each, extra): (In<'_, Void<'_>>, In<'_, Void<'_>>),
    cooperative: bool,
) -> Result<Op> {
    let function = function_in(process, context, Handle(name.0)).await?;
    crate::texture::check_filtering(process, &function)?;
    let arguments = pack_arguments(&function, each, extra)?;
    Op::launch(context, Kernel { function, shape, arguments, cooperative })
}

async fn start(
    process: &Process,
    name: Address,
    Configuration { grid, block, shared_bytes, stream }: Configuration,
    each: In<'_, Void<'_>>,
    cooperative: bool,
) -> Result<()> {
    let (context, stream) = process.stream(stream).await?;
    let shared_bytes = shared_bytes.try_into().unwrap_or(u32::MAX);
    let shape = Shape { grid: grid.sides, block: block.sides, shared_bytes };
    if !shape.is_possible() && process.is_cuda_12() {
        return Err(Code::InvalidConfiguration.into());
    }
    let arguments = (each, In::NULL);
    let op = kernel_op(process, &context, (name, shape), arguments, cooperative).await?;
    context.enqueue(&stream, op).await.map(drop)
}

#[entry(__cudaPushCallConfiguration)]
fn push(grid: Dim3, block: Dim3, shared_bytes: u64, stream: Handle) -> Result<()> {
    CONFIGURATIONS
        .with(|stack| stack.borrow_mut().push(Configuration { grid, block, shared_bytes, stream }));
    Ok(())
}

#[entry(__cudaPopCallConfiguration)]
fn pop(
    grid: Out<Dim3>,
    block: Out<Dim3>,
    shared_bytes: Out<u64>,
    stream: Out<Handle>,
) -> Result<()> {
    let top =
        CONFIGURATIONS.with(|stack| stack.borrow_mut().pop()).ok_or(Code::MissingConfiguration)?;
    last_error::drop_next_status();
    grid.set(top.grid)?;
    block.set(top.block)?;
    shared_bytes.set(top.shared_bytes)?;
    stream.set(top.stream)
}

macro_rules! launch_call {
    ($function:ident $names:tt, cooperative: $cooperative:literal) => {
        #[entry $names]
        async fn $function(
            process: &Process,
            name: Address,
            grid: Dim3,
            block: Dim3,
            each: In<Void>,
            shared_bytes: u64,
            stream: Handle,
        ) -> Result<()> {
            let configuration = Configuration { grid, block, shared_bytes, stream };
            start(process, name, configuration, each, $cooperative).await
        }
    };
}

launch_call!(
    launch(cudaLaunchKernel, __cudaLaunchKernel, cudaLaunchKernel_cuda12, _ptsz),
    cooperative: false
);
launch_call!(
    launch_cooperative(cudaLaunchCooperativeKernel, cudaLaunchCooperativeKernel_cuda12, _ptsz),
    cooperative: true
);

#[entry(cudaLaunchKernelExC, cudaLaunchKernelExC_cuda12, _ptsz)]
async fn launch_configured(
    process: &Process,
    configuration: In<ExtendedConfiguration<'_>>,
    name: Address,
    each: In<Void>,
) -> Result<()> {
    let ExtendedConfiguration { basics, attributes, attribute_count } = configuration.get()?;
    start(process, name, basics, each, wants_cooperation(attributes, attribute_count)?).await
}
