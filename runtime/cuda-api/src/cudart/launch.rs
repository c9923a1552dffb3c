//! Launching a kernel by the address of its stub, which is what `<<<...>>>` comes down to.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use crate::{LaunchAttribute, pack_arguments, registered, wants_cooperation};
use egpusim_cuda::{Code, Context, Kernel, Op, Result, Shape};
use egpusim_ffi::{Address, Handle, In, Out, Process, entry, runtime_major};

/// `dim3`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sides(pub [u32; 3]);

/// What stands between the chevrons.
#[derive(Clone, Copy)]
#[repr(C)]
struct Configuration {
    grid: Sides,
    block: Sides,
    shared_bytes: u64,
    stream: Handle,
}

/// `cudaLaunchConfig_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct ExtendedConfiguration {
    basics: Configuration,
    attributes: In<LaunchAttribute>,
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
    (each, extra): (In<Address>, In<Address>),
    cooperative: bool,
) -> Result<Op> {
    let function = registered::kernel(process, context, name).await?;
    let arguments = pack_arguments(&function, each, extra)?;
    context.kernel_op(Kernel { function, shape, arguments, cooperative })
}

async fn start(
    process: &Process,
    name: Address,
    Configuration { grid, block, shared_bytes, stream }: Configuration,
    each: In<Address>,
    cooperative: bool,
) -> Result<()> {
    let (context, stream) = process.stream(stream).await?;
    let shared_bytes = shared_bytes.try_into().unwrap_or(u32::MAX);
    let shape = Shape { grid: grid.0, block: block.0, shared_bytes };
    if !shape.is_possible() && runtime_major() < 13 {
        return Err(Code::InvalidConfiguration.into());
    }
    let arguments = (each, Address::default().input());
    let op = kernel_op(process, &context, (name, shape), arguments, cooperative).await?;
    context.enqueue(&stream, op).await.map(drop)
}

#[entry(__cudaPushCallConfiguration)]
fn push(grid: Sides, block: Sides, shared_bytes: u64, stream: Handle) -> Result<()> {
    CONFIGURATIONS
        .with(|stack| stack.borrow_mut().push(Configuration { grid, block, shared_bytes, stream }));
    Ok(())
}

#[entry(__cudaPopCallConfiguration)]
fn pop(
    grid: Out<Sides>,
    block: Out<Sides>,
    shared_bytes: Out<u64>,
    stream: Out<Handle>,
) -> Result<()> {
    let top =
        CONFIGURATIONS.with(|stack| stack.borrow_mut().pop()).ok_or(Code::MissingConfiguration)?;
    egpusim_ffi::last_error::drop_next_status();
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
            grid: Sides,
            block: Sides,
            each: In<Address>,
            shared_bytes: u64,
            stream: Handle,
        ) -> Result<()> {
            let configuration = Configuration { grid, block, shared_bytes, stream };
            start(process, name, configuration, each, $cooperative).await
        }
    };
}

launch_call!(
    launch(cudaLaunchKernel, cudaLaunchKernel_ptsz, __cudaLaunchKernel, __cudaLaunchKernel_ptsz),
    cooperative: false
);
launch_call!(
    launch_cooperative(cudaLaunchCooperativeKernel, cudaLaunchCooperativeKernel_ptsz),
    cooperative: true
);

#[entry(cudaLaunchKernelExC, cudaLaunchKernelExC_ptsz)]
async fn launch_configured(
    process: &Process,
    configuration: In<ExtendedConfiguration>,
    name: Address,
    each: In<Address>,
) -> Result<()> {
    let ExtendedConfiguration { basics, attributes, attribute_count } = configuration.get()?;
    start(process, name, basics, each, wants_cooperation(attributes, attribute_count)?).await
}
