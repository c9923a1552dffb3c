//! What the driver's users hold. The driver may be in their process, or in another.

use std::rc::Rc;

use egpusim_spec::port::PortId;
use serde::{Deserialize, Serialize};

use super::{Change, Health, Status, Supervisor};
use crate::gpu::{self, Card, Limits};
use crate::link::{Enclosure, GpuFunction, Packets};
use crate::task::{Call, Signal};
use crate::{Cause, Platform, Policy, Port, PortInterface, Rung};

/// The driver, with one supervised GPU for each of the host's ports.
#[derive(Clone)]
pub struct Driver {
    gpus: Rc<[Gpu]>,
}

/// One GPU, through all its resets and reconnections.
pub type Gpu = Rc<dyn GpuInterface>;

/// What a caller can ask of a GPU's supervisor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Connect,
    Disconnect,
    /// With the caller's reason, if it gave one.
    ForceDisconnect(Option<String>),
    /// Climb the ladder, starting from this rung.
    Recover(Rung),
    /// Start or stop the heartbeat. A connect starts it.
    Monitor(bool),
    /// Start the heartbeat afresh, under the policy as it now stands.
    Review,
}

/// What a [`Gpu`] does.
pub trait GpuInterface {
    /// Has the supervisor do something, after what it has been asked already.
    fn ask(&self, request: Request) -> Call<'_, Result<(), Cause>>;

    /// The current boot, or why there is none.
    fn card(&self) -> Result<Rc<Card>, Cause>;

    /// Where it stands.
    fn status(&self) -> Status;

    /// Whether the supervisor has nothing under way and nothing asked of it.
    fn is_settled(&self) -> bool;

    /// Notified when [`Self::status`] or [`Self::is_settled`] may have changed.
    fn changed(&self) -> &Signal;

    /// The changes after the one of this number, as far back as [`Change::KEPT`].
    fn changes_after(&self, number: u64) -> Vec<Change>;

    /// What the heartbeat has measured.
    fn health(&self) -> Health;

    /// A fresh reading of the host's port.
    fn packets(&self) -> Call<'_, Packets>;

    /// What was last found on the port.
    fn enclosure(&self) -> Option<Enclosure>;

    /// The GPU's PCI function, while there is a way to it.
    fn function(&self) -> Option<GpuFunction>;

    /// The policy in force.
    fn policy(&self) -> Policy;

    /// Changes it at once, but for `kernel_timeout_ms`, which waits for the next boot.
    fn set_policy(&self, policy: Policy);

    /// What [`Self::set_limits`] last set.
    fn limits(&self) -> Limits;

    /// Sets clocks, power and the fan, for this boot and later ones. A usable GPU checks them.
    fn set_limits(&self, limits: Limits) -> Call<'_, Result<(), gpu::Error>>;

    /// The host, from the port that the GPU is on.
    fn port(&self) -> &(dyn PortInterface + 'static);
}

impl Driver {
    /// Starts a supervisor for each port. Nothing is connected until a GPU is asked to be.
    pub fn new(platform: Rc<dyn Platform>, policy: Policy) -> Self {
        let port = |index| Port { platform: platform.clone(), id: PortId(index) };
        (0..platform.port_count()).map(|id| Supervisor::spawn(port(id), policy) as Gpu).collect()
    }

    /// How many ports there are, connected or not.
    pub fn gpu_count(&self) -> usize {
        self.gpus.len()
    }

    /// The GPU on a port, if the host has that port.
    pub fn gpu(&self, index: usize) -> Option<&Gpu> {
        self.gpus.get(index)
    }

    /// The GPU on each port.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }
}

impl FromIterator<Gpu> for Driver {
    fn from_iter<I: IntoIterator<Item = Gpu>>(gpus: I) -> Self {
        Self { gpus: gpus.into_iter().collect() }
    }
}

impl dyn GpuInterface {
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
        self.ask(Request::ForceDisconnect(None)).await
    }

    /// The same, with `reason` as the text of the change.
    pub async fn force_disconnect_because(&self, reason: &str) -> Result<(), Cause> {
        self.ask(Request::ForceDisconnect(Some(reason.into()))).await
    }

    /// Climbs the ladder of recovery from `rung`. Whatever the GPU held is lost.
    pub async fn recover(&self, rung: Rung) -> Result<(), Cause> {
        self.ask(Request::Recover(rung)).await
    }

    /// Without the heartbeat only interrupts tell of a failure, and a hang or heat goes unseen.
    pub async fn set_monitoring(&self, on: bool) -> Result<(), Cause> {
        self.ask(Request::Monitor(on)).await
    }

    /// Waits for a status that `wanted` accepts.
    pub async fn until(&self, wanted: impl Fn(Status) -> bool) -> Status {
        self.changed().until(|| Some(self.status()).filter(|&status| wanted(status))).await
    }

    /// Waits until no connect, recovery or disconnect is under way, and gives the result.
    pub async fn settled(&self) -> Result<Rc<Card>, Cause> {
        self.until(|_| self.is_settled()).await;
        self.card()
    }
}
