//! Starting up, versions, and finding entry points by name.

use egpusim_cuda::{CUDA_VERSION, Code, Result};
use egpusim_ffi::{Address, EntryPoint, Library, Out, Process, Text, entry, runtime_major};

use crate::{check_flags, require};

const PER_THREAD_STREAM_FLAG: u64 = 2;
const FOUND: u32 = 0;
const NOT_FOUND: u32 = 1;

/// These ask for the private tables too, and work as well without them.
const COMPILERS: [&str; 2] = ["libnvrtc", "libnvJitLink"];

/// The release that brought a later signature of a call. Those not listed are older than
/// `cuGetProcAddress` itself.
const INTRODUCED: &[(&str, i32)] = &[
    ("cuCtxCreate_v3", 11_040),
    ("cuCtxCreate_v4", 12_050),
    ("cuCtxGetDevice_v2", 13_000),
    ("cuCtxSynchronize_v2", 13_000),
    ("cuGetProcAddress_v2", 12_000),
    ("cuGraphAddDependencies_v2", 12_030),
    ("cuGraphAddKernelNode_v2", 12_000),
    ("cuGraphAddNode_v2", 12_030),
    ("cuGraphExecKernelNodeSetParams_v2", 12_000),
    ("cuGraphExecUpdate_v2", 12_000),
    ("cuGraphGetEdges_v2", 12_030),
    ("cuGraphKernelNodeGetParams_v2", 12_000),
    ("cuGraphKernelNodeSetParams_v2", 12_000),
    ("cuGraphNodeGetDependencies_v2", 12_030),
    ("cuGraphNodeGetDependentNodes_v2", 12_030),
    ("cuGraphRemoveDependencies_v2", 12_030),
    ("cuMemAdvise_v2", 12_020),
    ("cuMemPrefetchAsync_v2", 12_020),
    ("cuMemcpyBatchAsync_v2", 13_000),
    ("cuStreamGetCaptureInfo_v3", 12_030),
    ("cuStreamGetCtx_v2", 12_050),
    ("cuStreamUpdateCaptureDependencies_v2", 12_030),
];

#[entry(cuInit)]
async fn initialise(process: &Process, flags: u32) -> Result<()> {
    check_flags(flags, 0)?;
    process.initialise()
}

#[entry(cuDriverGetVersion, cudaDriverGetVersion)]
fn driver_version(version: Out<i32>) -> Result<()> {
    version.set(CUDA_VERSION)
}

#[entry(cudaRuntimeGetVersion)]
fn runtime_version(version: Out<i32>) -> Result<()> {
    version.set(if runtime_major() == 12 { 12_090 } else { CUDA_VERSION })
}

/// NVIDIA's own runtime asks for these first, to check that the driver under it is NVIDIA's.
#[entry(cuGetExportTable, cudaGetExportTable)]
fn private_table(table: Out<u64>, _id: Address) -> Result<()> {
    table.set_if_wanted(0);
    let caller = egpusim_ffi::log::calling_object().unwrap_or_else(|| "the program".into());
    if COMPILERS.iter().any(|compiler| caller.contains(compiler)) {
        return Err(Code::NotSupported.into());
    }
    Err(Code::NotSupported.refusal(format!(
        "{caller} uses NVIDIA's own CUDA runtime, which runs only on NVIDIA's driver; it is \
         linked statically or has an RPATH to that, so rebuild it with `egpusim nvcc`, or with \
         `-cudart shared` and no RPATH"
    )))
}

/// No profiler is attached, and then NVIDIA's do nothing either.
#[entry(cuProfilerStart, cuProfilerStop, cudaProfilerStart, cudaProfilerStop)]
async fn mark_profile(process: &Process) -> Result<()> {
    process.context().await?.call().await
}

#[entry(cuGetProcAddress)]
fn find_or_fail(name: Text, address: Out<*const ()>, version: i32, flags: u64) -> Result<()> {
    let found = look_up(&name.get()?, version, flags)?;
    address.set(found.unwrap_or(std::ptr::null()))?;
    found.map(drop).ok_or(Code::SymbolNotFound.into())
}

#[entry(
    cuGetProcAddress_v2,
    cudaGetDriverEntryPointByVersion,
    cudaGetDriverEntryPointByVersion_ptsz
)]
fn find(
    name: Text,
    address: Out<*const ()>,
    version: i32,
    flags: u64,
    how: Out<u32>,
) -> Result<()> {
    let found = look_up(&name.get()?, version, flags)?;
    how.set_if_wanted(if found.is_some() { FOUND } else { NOT_FOUND });
    address.set(found.unwrap_or(std::ptr::null()))
}

#[entry(cudaGetDriverEntryPoint, cudaGetDriverEntryPoint_ptsz)]
fn find_for_cuda_12(name: Text, address: Out<*const ()>, flags: u64, how: Out<u32>) -> Result<()> {
    find(name, address, 12_000, flags, how)
}

/// The newest signature of `name` that a program written for `version` knows.
fn look_up(name: &str, version: i32, flags: u64) -> Result<Option<*const ()>> {
    require(flags <= PER_THREAD_STREAM_FLAG && version / 1000 <= CUDA_VERSION / 1000)?;
    let per_thread = flags == PER_THREAD_STREAM_FLAG;
    let is_known = |entry: &EntryPoint| {
        INTRODUCED.iter().all(|&(newer, since)| !entry.name.starts_with(newer) || since <= version)
    };
    let best = EntryPoint::all()
        .filter(|entry| entry.library == Library::Driver && entry.source_name().0 == name)
        .filter(|entry| is_known(entry) && (per_thread || !entry.per_thread))
        .max_by_key(|entry| (entry.source_name().1, entry.per_thread));
    Ok(best.map(|entry| entry.address))
}
