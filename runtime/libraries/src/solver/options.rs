//! The objects that choose among NVIDIA's algorithms and tune its Jacobi iterations.
//!
//! There is one algorithm here for each task. It always converges to the working precision and
//! always sorts, which satisfies any of these settings. It makes no Jacobi sweeps, so the calls that
//! ask how those went are refused.

use egpusim_ffi::{Handle, Hint, Out, Process, Status as _, entry};

use super::{Result, Status};

struct Options;

impl egpusim_ffi::Object for Options {}

#[entry(cusolverDnCreateParams, cusolverDnCreateSyevjInfo, cusolverDnCreateGesvdjInfo)]
fn create(process: &Process, handle: Out<Handle>) -> Result {
    Ok(handle.required()?.set(process.handles.insert(Options))?)
}

#[entry(cusolverDnDestroyParams, cusolverDnDestroySyevjInfo, cusolverDnDestroyGesvdjInfo)]
fn destroy(process: &Process, handle: Handle) -> Result {
    let is_gone = handle == Handle::NULL || process.handles.remove::<Options>(handle).is_ok();
    Status::NotInitialized.unless(is_gone)
}

#[entry(cusolverDnSetAdvOptions)]
fn set_algorithm(_: &Options, _task: Hint<u32>, _algorithm: Hint<u32>) -> Result {
    Ok(())
}

#[entry(cusolverDnXsyevjSetTolerance, cusolverDnXgesvdjSetTolerance)]
fn set_tolerance(_: &Options, _tolerance: Hint<f64>) -> Result {
    Ok(())
}

#[entry(cusolverDnXsyevjSetMaxSweeps, cusolverDnXsyevjSetSortEig)]
#[entry(cusolverDnXgesvdjSetMaxSweeps, cusolverDnXgesvdjSetSortEig)]
fn set_number(_: &Options, _value: Hint<i32>) -> Result {
    Ok(())
}
