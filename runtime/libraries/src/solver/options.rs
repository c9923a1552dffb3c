//! The objects that choose among NVIDIA's algorithms and tune its Jacobi iterations.
//!
//! There is one algorithm here for each task. It makes no Jacobi sweeps, always converges to the
//! working precision and always sorts, which satisfies any of these settings.

use egpusim_ffi::Status as _;
use egpusim_ffi::{Handle, Out, Process, entry};

use super::{Result, Status, session};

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

#[entry(
    cusolverDnSetAdvOptions,
    cusolverDnXsyevjSetTolerance,
    cusolverDnXsyevjSetMaxSweeps,
    cusolverDnXsyevjSetSortEig,
    cusolverDnXgesvdjSetTolerance,
    cusolverDnXgesvdjSetMaxSweeps,
    cusolverDnXgesvdjSetSortEig
)]
async fn set(process: &Process, handle: Handle) -> Result {
    Ok(process.handles.get::<Options>(handle).map(drop)?)
}

#[entry(cusolverDnXsyevjGetSweeps, cusolverDnXgesvdjGetSweeps)]
async fn sweeps(process: &Process, handle: Handle, options: Handle, sweeps: Out<i32>) -> Result {
    session(process, handle)?;
    process.handles.get::<Options>(options)?;
    Ok(sweeps.set(0)?)
}

/// The norm of what the iteration has left off the diagonal.
#[entry(cusolverDnXsyevjGetResidual, cusolverDnXgesvdjGetResidual)]
async fn residual(process: &Process, handle: Handle, options: Handle, norm: Out<f64>) -> Result {
    session(process, handle)?;
    process.handles.get::<Options>(options)?;
    Ok(norm.set(0.0)?)
}
