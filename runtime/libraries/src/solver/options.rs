//! The objects that choose among NVIDIA's algorithms and tune its Jacobi iterations.
//!
//! There is one algorithm here for each task. It always converges to the working precision and
//! always sorts, which satisfies any of these settings. It makes no Jacobi sweeps, so the calls that
//! ask how those went are refused.

use egpusim_ffi::{Handle, Hint, Out, Process, Status as _, entry};

use super::{Result, Status};

struct Options;

#[entry(cusolverDnCreateParams, cusolverDnCreateSyevjInfo, cusolverDnCreateGesvdjInfo)]
async fn create(process: &Process, handle: Out<Handle>) -> Result {
    Ok(handle.required()?.set(process.handles.insert(Options))?)
}

#[entry(cusolverDnDestroyParams, cusolverDnDestroySyevjInfo, cusolverDnDestroyGesvdjInfo)]
async fn destroy(process: &Process, handle: Handle) -> Result {
    let is_gone = handle == Handle::NULL || process.handles.remove::<Options>(handle).is_ok();
    Status::NotInitialized.unless(is_gone)
}

#[entry(cusolverDnSetAdvOptions)]
async fn set_algorithm(
    process: &Process,
    handle: Handle,
    _task: Hint<u32>,
    _algorithm: Hint<u32>,
) -> Result {
    check(process, handle)
}

#[entry(cusolverDnXsyevjSetTolerance, cusolverDnXgesvdjSetTolerance)]
async fn set_tolerance(process: &Process, handle: Handle, _tolerance: Hint<f64>) -> Result {
    check(process, handle)
}

#[entry(
    cusolverDnXsyevjSetMaxSweeps,
    cusolverDnXsyevjSetSortEig,
    cusolverDnXgesvdjSetMaxSweeps,
    cusolverDnXgesvdjSetSortEig
)]
async fn set_number(process: &Process, handle: Handle, _value: Hint<i32>) -> Result {
    check(process, handle)
}

fn check(process: &Process, handle: Handle) -> Result {
    Ok(process.handles.get::<Options>(handle).map(drop)?)
}

egpusim_ffi::unsupported! {
    Status::NotSupported;
    cusolverDnXgesvdjGetResidual cusolverDnXgesvdjGetSweeps cusolverDnXsyevjGetResidual
    cusolverDnXsyevjGetSweeps
}
