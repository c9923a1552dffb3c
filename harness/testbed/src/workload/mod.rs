//! Workloads: small CUDA programs that check their results against the host.

mod built_in;
mod data;
mod user_kernel;

use egpusim_cuda::{Context, Runtime};
use egpusim_scenario::Workload;
pub(crate) use user_kernel::with_reference;

use crate::{Attempt, AttemptError};

/// Says why no run of this workload could succeed, so that it is refused as bad input.
pub fn check(workload: &Workload) -> Result<(), String> {
    match workload {
        Workload::Outside => Err("there is nothing to run; add [workload] with a `kind`".into()),
        Workload::Ptx(kernel) => user_kernel::check_kernel(kernel),
        _ => Ok(()),
    }
}

/// What the timeline says of an attempt that ends with no error.
pub(crate) fn ending(workload: &Workload) -> &'static str {
    match workload {
        Workload::Idle { .. } => "finishes",
        Workload::Ptx(kernel) => user_kernel::ending(kernel),
        _ => "finishes with the right result",
    }
}

/// Names the results that are compared with nothing.
pub(crate) fn unchecked(workload: &Workload) -> Option<String> {
    let Workload::Ptx(kernel) = workload else { return None };
    user_kernel::unchecked(kernel)
}

/// Runs a workload once, in a context of its own, and frees all that it took.
pub(crate) async fn attempt(runtime: &Runtime, attempt: &Attempt) -> Result<(), AttemptError> {
    let Attempt { gpu, ref workload, seed, ref witness } = *attempt;
    let work = async |context: &Context| match *workload {
        Workload::Copy { bytes, direction, memory, repeat } => {
            built_in::copy(context, bytes as usize, direction, memory, repeat, attempt).await
        }
        Workload::VectorAdd { bytes, repeat } => {
            built_in::vector_add(context, bytes as usize / 4, repeat, seed, witness).await
        }
        Workload::Matmul { bytes, depth } => {
            built_in::matmul(context, (bytes as usize / 4).isqrt(), depth as usize, seed).await
        }
        Workload::Streams { bytes, streams } => {
            built_in::streams(context, bytes as usize / 4, streams as usize, seed).await
        }
        Workload::Burn { duration, intensity } => {
            built_in::burn(context, duration.into(), intensity, seed).await
        }
        Workload::Ptx(ref kernel) => user_kernel::run(context, kernel, seed).await,
        _ => Err(AttemptError::Refused("a program outside the testbed must do this work".into())),
    };
    if let Workload::Idle { duration } = *workload {
        runtime.sleep(duration.into()).await;
        return Ok(());
    }
    let context = runtime.create_context(gpu.into()).await?;
    let result = work(&context).await;
    context.destroy().await;
    result
}
