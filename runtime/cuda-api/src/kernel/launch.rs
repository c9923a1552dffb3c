//! Launching a kernel by its handle.

use egpusim_cuda::{Code, Function, Kernel, Op, Result, Shape, require};
use egpusim_ffi::{Handle, In, Process, Void, c_struct, entry};

use crate::function;
use crate::nvidia::*;

/// Attributes that change how fast a launch may be, never what it does.
const HINTS: &[u32] = &[
    CU_LAUNCH_ATTRIBUTE_IGNORE,
    CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
    CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
    CU_LAUNCH_ATTRIBUTE_PRIORITY,
    CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
    CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
    CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
];

/// `CUlaunchAttribute` or `cudaLaunchAttribute`.
#[c_struct]
pub struct LaunchAttribute {
    id: u32,
    _padding: u32,
    value: u32,
    _rest: [u32; 15],
}

/// `CUlaunchConfig`.
#[c_struct]
struct Configuration<'a> {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    attributes: In<'a, LaunchAttribute>,
    attribute_count: u32,
}

/// A kernel's arguments, from a pointer to each or from one buffer named in `extra`.
pub fn pack_arguments(function: &Function, each: In<Void>, extra: In<Void>) -> Result<Vec<u8>> {
    if extra.is_null() {
        let parameters = &function.info().parameters;
        let pointers = each.array(parameters.len())?;
        let values = pointers.iter().zip(parameters).map(|(at, it)| at.bytes(it.bytes as usize));
        return function.pack(&values.collect::<Result<Vec<_>>>()?);
    }
    require(each.is_null())?;
    let (mut buffer, mut len) = (Void::NULL, 0);
    for index in (0..).step_by(2) {
        match u32::try_from(extra.at(index)?.value()) {
            Ok(CU_LAUNCH_PARAM_END_AS_INT) => break,
            Ok(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) => buffer = extra.at(index + 1)?,
            Ok(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) => len = extra.at(index + 1)?.input().get()?,
            _ => return Err(Code::InvalidValue.into()),
        }
    }
    if len > function.argument_bytes() {
        return Err(Code::LaunchOutOfResources.because("there are more arguments than parameters"));
    }
    let mut arguments = buffer.bytes(len)?.to_vec();
    arguments.resize(function.argument_bytes(), 0);
    Ok(arguments)
}

/// Whether a launch's attributes make it cooperative. Those that cannot be honoured are refused.
pub fn wants_cooperation(attributes: In<LaunchAttribute>, count: u32) -> Result<bool> {
    attributes.array(count as usize)?.into_iter().try_fold(false, |wanted, it| match it.id {
        CU_LAUNCH_ATTRIBUTE_COOPERATIVE => Ok(it.value != 0),
        id if HINTS.contains(&id) => Ok(wanted),
        id => Err(Code::NotSupported.refusal(format!("the launch attribute {id} cannot be used"))),
    })
}

/// A launch that is not cooperative, with its arguments as [`pack_arguments`] takes them.
pub fn describe(
    process: &Process,
    function: Function,
    shape: Shape,
    [each, extra]: [In<Void>; 2],
) -> Result<Kernel> {
    crate::texture::check_filtering(process, &function)?;
    let arguments = pack_arguments(&function, each, extra)?;
    Ok(Kernel { function, shape, arguments, cooperative: false })
}

#[entry(cuLaunchKernel(false), _ptsz)]
#[entry(cuLaunchCooperativeKernel(true), _ptsz; extra = In::NULL)]
async fn launch(
    process: &Process,
    cooperative: bool,
    handle: Handle,
    (grid, block, shared_bytes): ([u32; 3], [u32; 3], u32),
    stream: Handle,
    each: In<Void>,
    extra: In<Void>,
) -> Result {
    let (context, stream) = process.stream(stream).await?;
    let (function, shape) = (function(process, handle).await?, Shape { grid, block, shared_bytes });
    let kernel = describe(process, function, shape, [each, extra])?;
    context
        .enqueue(&stream, Op::launch(&context, Kernel { cooperative, ..kernel })?)
        .await
        .map(drop)
}

#[entry(cuLaunchKernelEx, _ptsz)]
async fn launch_configured(
    process: &Process,
    configuration: In<Configuration<'_>>,
    function: Handle,
    each: In<Void>,
    extra: In<Void>,
) -> Result {
    let Configuration { grid, block, shared_bytes, stream, attributes, attribute_count } =
        configuration.get()?;
    let cooperative = wants_cooperation(attributes, attribute_count)?;
    launch(process, cooperative, function, (grid, block, shared_bytes), stream, each, extra).await
}
