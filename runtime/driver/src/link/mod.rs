//! The way to the GPU: the Thunderbolt connection manager and the PCI bus behind it.
#![allow(unused)]

mod report;

use egpusim_spec::port::HostEvent;
pub use report::{Bar, Enclosure, GpuFunction, Health, LinkError, LinkEvent, LinkKind};

use crate::{Cause, Port};

/// The longest that each of [`Link`]'s methods takes, whatever the hardware does.
pub mod limit {
    use std::time::Duration;

    pub const DETECT: Duration = Duration::from_millis(2000);
    pub const AUTHENTICATE: Duration = Duration::from_millis(1000);
    pub const OPEN_TUNNEL: Duration = Duration::from_millis(2000);
    pub const ENUMERATE: Duration = Duration::from_millis(2500);
    pub const RETRAIN: Duration = Duration::from_millis(1500);
    pub const FUNCTION_RESET: Duration = Duration::from_millis(1500);
    pub const HOT_RESET: Duration = Duration::from_millis(2500);
    pub const STOP_DMA: Duration = Duration::from_millis(300);
    pub const CLOSE: Duration = Duration::from_millis(1000);
    pub const IS_PRESENT: Duration = Duration::from_millis(500);
    pub const HEALTH: Duration = Duration::from_millis(500);
}

pub(crate) struct Link {
    port: Port,
}

fn unwritten<T>() -> Result<T, LinkError> {
    Err(LinkError::new(Cause::DeviceNotFound, "the link is not written yet"))
}

impl Link {
    pub fn new(port: Port) -> Self {
        Self { port }
    }
    pub async fn detect(&self) -> Result<Enclosure, LinkError> {
        unwritten()
    }
    pub async fn authenticate(&self, enclosure: &Enclosure) -> Result<(), LinkError> {
        unwritten()
    }
    pub async fn open_tunnel(&self) -> Result<(), LinkError> {
        unwritten()
    }
    /// Refuses anything but an NVIDIA display controller with `IncompatibleDevice`.
    pub async fn enumerate(&self) -> Result<GpuFunction, LinkError> {
        unwritten()
    }
    pub async fn retrain(&self) -> Result<(), LinkError> {
        unwritten()
    }
    /// Both resets restore the configuration: same BARs, bus mastering on, old errors cleared.
    pub async fn function_reset(&self) -> Result<(), LinkError> {
        unwritten()
    }
    pub async fn hot_reset(&self) -> Result<(), LinkError> {
        unwritten()
    }
    /// Whether it is certain that the GPU's DMA has stopped. If not, `close` makes it so.
    pub async fn stop_dma(&self) -> bool {
        false
    }
    pub async fn close(&self) {}
    /// Whether a cable or a card is in. Routers that do not answer count as present.
    pub async fn is_present(&self) -> bool {
        false
    }
    pub async fn health(&self) -> Health {
        Health::default()
    }
    pub fn handle(&self, event: HostEvent) -> Option<LinkEvent> {
        None
    }
}
