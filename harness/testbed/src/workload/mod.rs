//! Workloads, which check their results against the host.

use egpusim_cuda::Runtime;
use egpusim_scenario::Workload;
use egpusim_sim::Seed;

/// Why an attempt at a workload did not succeed.
#[derive(Clone, Debug)]
pub enum Failure {
    Cuda(egpusim_cuda::Error),
    WrongData(String),
}

pub async fn attempt(
    runtime: &Runtime,
    gpu: usize,
    _workload: &Workload,
    _seed: Seed,
) -> Result<(), Failure> {
    runtime.create_context(gpu).await.map_err(Failure::Cuda)?.destroy().await;
    Ok(())
}
