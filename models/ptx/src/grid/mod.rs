//! A running launch.

use std::sync::Arc;

use crate::{Chip, Clocks, HostRequest, KernelFault, Launch, LaunchError, Memory, Program};

/// A launch in progress. Drop it to stop it.
#[derive(Debug)]
pub struct Grid {
    profile: KernelProfile,
}

/// What one call of [`Grid::run`] did.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    /// How long it takes on the simulated GPU. Let that pass before acting on `status`.
    pub duration_ps: u64,
    /// How hard the chip worked meanwhile, from 0 to 1.
    pub activity: f64,
    /// Warp instructions retired.
    pub instructions: u64,
    /// To be sent in this order, before the next slice and before the kernel counts as done.
    pub host_requests: Vec<HostRequest>,
    /// What comes next.
    pub status: Status,
}

/// Where a grid stands after a slice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// Run it again.
    Running,
    /// Nothing can move until a read completes.
    WaitingForHost,
    /// Every thread has exited.
    Finished,
    /// It has stopped for good.
    Faulted(Box<KernelFault>),
}

/// A kernel's time so far, and what bounded it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelProfile {
    /// The kernel's name.
    pub kernel: String,
    /// The sum of its slices.
    pub duration_ps: u64,
    /// Warp instructions retired.
    pub instructions: u64,
    /// The resource that took longest.
    pub bound: Bound,
}

/// What can bound a kernel's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Bound {
    /// The schedulers' rate of issuing instructions.
    Issue,
    /// Chains of dependent instructions, with too few warps to hide them.
    Latency,
}

impl Grid {
    /// Checks the launch and prepares it. Nothing runs yet.
    pub fn new(_program: &Arc<Program>, launch: Launch, _chip: &Chip) -> Result<Self, LaunchError> {
        Err(LaunchError::NoSuchKernel(launch.kernel_index))
    }

    /// Runs the next slice. `now_ps` is the simulated time, for `%clock` and `%globaltimer`.
    pub fn run(&mut self, _memory: &mut dyn Memory, _clocks: Clocks, _now_ps: u64) -> Slice {
        unreachable!("no grid can be made yet")
    }

    /// Delivers all the bytes of a [`HostRequest::Read`].
    pub fn complete_read(&mut self, _id: u64, _data: &[u8]) {}

    /// Forgets every translation.
    pub fn flush_tlb(&mut self) {}

    /// The time so far, and what bounded it.
    pub fn profile(&self) -> KernelProfile {
        self.profile.clone()
    }
}
