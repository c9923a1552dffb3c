//! The software under test, as the testbed drives it.

use std::rc::Rc;

use egpusim_cuda::Runtime;
use egpusim_driver::{Driver, Gpu, Pending, Platform, Policy};
use egpusim_scenario::Workload;
use egpusim_sim::Seed;

use crate::workload::{self, Failure};

/// A driver, with whatever runs workloads on it. The testbed follows its state through the notes
/// that it writes to the platform's log.
pub trait Subject {
    /// Connects a GPU, or gives up.
    fn connect(&self, gpu: u8) -> Pending<()>;

    /// Runs a workload once, and checks its results.
    fn attempt(&self, gpu: u8, workload: &Workload, seed: Seed) -> Pending<Result<(), Setback>>;

    /// Disconnects a GPU in good order.
    fn disconnect(&self, gpu: u8) -> Pending<()>;
}

/// Why an attempt at a workload did not succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setback {
    /// The GPU was lost, so the next attempt must wait for another boot.
    Lost(String),
    /// A call failed on a GPU that may still be usable.
    Refused(String),
    /// A call reported success and gave wrong data.
    WrongData(String),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Cuda(error) if error.cause.is_some() => Self::Lost(error.to_string()),
            Failure::Host(cause) => Self::Refused(cause),
            Failure::Cuda(error) => Self::Refused(error.to_string()),
            Failure::WrongData(detail) => Self::WrongData(detail),
        }
    }
}

/// Our own driver and CUDA core.
#[derive(Clone)]
pub struct Shipped {
    pub driver: Driver,
    pub runtime: Runtime,
}

impl Shipped {
    pub fn new(platform: Rc<dyn Platform>, policy: Policy) -> Self {
        let driver = Driver::new(platform, policy);
        Self { runtime: Runtime::new(driver.clone(), egpusim_ptx::assemble), driver }
    }

    /// # Panics
    /// If the machine has no such GPU.
    pub fn gpu(&self, index: u8) -> Gpu {
        self.driver.gpu(index.into()).expect("the machine has that GPU").clone()
    }
}

// The results are in the log, where the testbed reads them for every driver alike.
impl Subject for Shipped {
    fn connect(&self, gpu: u8) -> Pending<()> {
        let gpu = self.gpu(gpu);
        Box::pin(async move { _ = gpu.connect().await })
    }

    fn attempt(&self, gpu: u8, workload: &Workload, seed: Seed) -> Pending<Result<(), Setback>> {
        // Each attempt is a program of its own. Within one, freeing pinned memory waits for every GPU.
        let runtime = Runtime::new(self.driver.clone(), egpusim_ptx::assemble);
        let workload = workload.clone();
        Box::pin(async move { Ok(workload::attempt(&runtime, gpu.into(), &workload, seed).await?) })
    }

    fn disconnect(&self, gpu: u8) -> Pending<()> {
        let gpu = self.gpu(gpu);
        Box::pin(async move { _ = gpu.disconnect().await })
    }
}
