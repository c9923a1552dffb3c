//! What the driver's users hold.

use std::rc::Rc;
use std::time::Duration;

use egpusim_spec::port::PortId;

use super::{Reply, Request, Supervisor};
use crate::gpu::Card;
use crate::link::{Enclosure, GpuFunction};
use crate::{Cause, Platform, Policy, Port, Rung, State};

/// The driver, with one supervised GPU for each of the host's ports.
#[derive(Clone)]
pub struct Driver {
    gpus: Rc<[Gpu]>,
}

/// One GPU, through all its resets and reconnections.
#[derive(Clone)]
pub struct Gpu(Rc<Supervisor>);

/// Where a GPU stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The safety manager's state.
    pub state: State,
    /// The root cause of the last failure, until a connect or a recovery succeeds.
    pub error: Option<Cause>,
    /// Whether a connect, a recovery or a disconnect is under way.
    pub busy: bool,
    /// How many times the GPU has become usable with its memory empty.
    pub boots: u32,
    /// When it last did so.
    pub booted_at: Duration,
}

/// What the heartbeat has measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Health {
    /// Replayed over sent TLPs in the last heartbeat.
    pub link_error_rate: f64,
    /// The die's temperature.
    pub celsius: f64,
    /// The board's draw.
    pub watts: f64,
    /// TLPs sent, in all.
    pub packets: u64,
    /// TLPs replayed, in all.
    pub retransmissions: u64,
    /// Errors that AER reported as corrected.
    pub errors_corrected: u64,
    /// Errors that AER reported as uncorrected.
    pub errors_uncorrected: u64,
    /// When the sensors last answered.
    pub last_heartbeat: Duration,
}

impl Driver {
    /// Starts a supervisor for each port. Nothing is connected until [`Gpu::connect`].
    pub fn new(platform: Rc<dyn Platform>, policy: Policy) -> Self {
        let port = |index| Port { platform: platform.clone(), id: PortId(index) };
        let gpus =
            (0..platform.port_count()).map(|index| Gpu(Supervisor::spawn(port(index), policy)));
        Self { gpus: gpus.collect() }
    }

    /// How many ports there are, connected or not.
    pub fn gpu_count(&self) -> usize {
        self.gpus.len()
    }

    /// The GPU on a port, if the host has that port.
    pub fn gpu(&self, index: usize) -> Option<&Gpu> {
        self.gpus.get(index)
    }
}

impl Gpu {
    /// Runs the six steps of connecting. Succeeds at once if the GPU is usable.
    pub async fn connect(&self) -> Result<(), Cause> {
        self.ask(Request::Connect).await
    }

    /// Lets work drain, unloads the GPU and removes the tunnel.
    pub async fn disconnect(&self) -> Result<(), Cause> {
        self.ask(Request::Disconnect).await
    }

    /// Removes the tunnel now, cutting short whatever the supervisor is doing.
    pub async fn force_disconnect(&self) -> Result<(), Cause> {
        self.ask(Request::ForceDisconnect).await
    }

    /// Climbs the ladder of recovery from `rung`. Whatever the GPU held is lost.
    pub async fn recover(&self, rung: Rung) -> Result<(), Cause> {
        self.ask(Request::Recover(rung)).await
    }

    /// The current boot, or why there is none.
    pub fn card(&self) -> Result<Rc<Card>, Cause> {
        self.0.usable_card()
    }

    /// Where it stands.
    pub fn status(&self) -> Status {
        self.0.status.get()
    }

    /// Waits for a status that `wanted` accepts.
    pub async fn until(&self, wanted: impl Fn(Status) -> bool) -> Status {
        self.0.changed.until(|| Some(self.status()).filter(|&status| wanted(status))).await
    }

    /// Waits until no connect, recovery or disconnect is under way, and gives the result.
    pub async fn settled(&self) -> Result<Rc<Card>, Cause> {
        self.until(|status| !status.busy && self.0.requests.borrow().is_empty()).await;
        self.card()
    }

    /// What the heartbeat has measured.
    pub fn health(&self) -> Health {
        self.0.health.get()
    }

    /// What was last found on the port.
    pub fn enclosure(&self) -> Option<Enclosure> {
        self.0.enclosure.borrow().clone()
    }

    /// The GPU's PCI function, while there is a way to it.
    pub fn function(&self) -> Option<GpuFunction> {
        self.0.function.get()
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        self.0.policy.get()
    }

    /// The port that it is on.
    pub fn port(&self) -> &Port {
        &self.0.port
    }

    async fn ask(&self, request: Request) -> Result<(), Cause> {
        let reply = Reply::default();
        self.0.requests.borrow_mut().push_back((request, reply.clone()));
        self.0.changed.notify();
        self.0.changed.until(|| reply.take()).await
    }
}
