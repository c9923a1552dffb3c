//! Workloads: small CUDA programs that check their results against the host.

mod built_in;
mod data;
mod user_kernel;

use egpusim_cuda::{Context, Runtime};
use egpusim_scenario::Workload;
use egpusim_sim::Seed;

pub(crate) use user_kernel::with_reference;

/// Why an attempt at a workload did not succeed.
#[derive(Clone, Debug)]
pub enum Failure {
    Cuda(egpusim_cuda::Error),
    /// Every call reported success, and yet the result is wrong.
    WrongData(String),
    /// Something on the host is at fault, so another attempt would not help.
    Host(String),
}

impl From<egpusim_cuda::Error> for Failure {
    fn from(error: egpusim_cuda::Error) -> Self {
        Self::Cuda(error)
    }
}

/// Says why no run of this workload could succeed, so that it is refused as bad input.
pub fn check(workload: &Workload) -> Result<(), String> {
    match workload {
        Workload::Outside => Err("there is nothing to run; add [workload] with a `kind`".into()),
        Workload::Ptx(kernel) => user_kernel::check_kernel(kernel),
        _ => Ok(()),
    }
}

/// Runs a workload once, in a context of its own, and frees all that it took.
pub async fn attempt(
    runtime: &Runtime,
    gpu: usize,
    workload: &Workload,
    seed: Seed,
) -> Result<(), Failure> {
    let work = async |context: &Context| match *workload {
        Workload::Copy { bytes, direction, memory, repeat } => {
            built_in::copy(context, bytes as usize, direction, memory, repeat, seed).await
        }
        Workload::VectorAdd { bytes, repeat } => {
            built_in::vector_add(context, bytes as usize / 4, repeat, seed).await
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
        _ => Err(Failure::Host("a program outside the testbed must do this work".into())),
    };
    if let Workload::Idle { duration } = *workload {
        runtime.sleep(duration.into()).await;
        return Ok(());
    }
    let context = runtime.create_context(gpu).await?;
    let result = work(&context).await;
    context.destroy().await;
    result
}
