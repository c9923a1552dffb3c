//! The machine that is up, and the GPU that `--device` names.

use std::sync::atomic::Ordering;

use egpusim_admin::{Metrics, error_text, state_text};
use egpusim_driver::{Cause, Gpu, Status};
use egpusim_serve::daemon::{Attached, Home};

use crate::Session;
use crate::failure::{Exit, Failure, Result};

pub const NOT_CONNECTED: &str = "the eGPU is not connected; run `cudabridge-cli connect`";

pub struct Machine {
    pub attached: Attached,
    pub index: usize,
    pub gpu: Gpu,
}

impl Machine {
    /// `None` if no machine is up. The one that `connect` would start has one device.
    pub fn find(session: &Session) -> Result<Option<Self>> {
        let index = session.options.device();
        let missing = |count: usize| {
            Failure::new(
                Exit::Device,
                format!("there is no device {index}; the machine has {count}"),
            )
        };
        let Some(attached) = Attached::find(&Home::find()?)? else {
            return if index == 0 { Ok(None) } else { Err(missing(1)) };
        };
        let driver = attached.driver();
        let gpu = driver.gpu(index).ok_or_else(|| missing(driver.gpu_count()))?.clone();
        egpusim_admin::log::set_time(attached.now());
        tracing::debug!("attached to the machine, for device {index}");
        Ok(Some(Self { attached, index, gpu }))
    }

    /// The machine, if the GPU's status is one that `accepts`.
    pub fn requiring(session: &Session, accepts: fn(Status) -> bool) -> Result<Self> {
        let machine = Self::find(session)?.ok_or(Failure::new(Exit::Device, NOT_CONNECTED))?;
        match machine.gpu.status() {
            status if accepts(status) => Ok(machine),
            status => Err(Failure::new(Exit::Device, why_not_connected(status))),
        }
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let value = self.attached.block_on(future);
        egpusim_admin::log::set_time(self.attached.now());
        value
    }

    /// The status and the health, at one moment.
    pub fn read(&self) -> (Status, Metrics) {
        let metrics = self.block_on(Metrics::read(&self.gpu));
        (self.gpu.status(), metrics)
    }
}

pub fn why_not_connected(status: Status) -> String {
    match (status.error, status.busy) {
        (None, false) => NOT_CONNECTED.into(),
        (error, _) => format!("the eGPU is {}: {}", state_text(status.state), describe(error)),
    }
}

pub fn describe(error: impl Into<Option<Cause>>) -> &'static str {
    error_text(error.into()).to_str().unwrap_or_default()
}

/// From now on, the first SIGINT or SIGTERM only makes the result true.
pub fn watch_for_interrupt() -> Result<impl Fn() -> bool> {
    let flag = egpusim_serve::interruption()?;
    Ok(move || flag.load(Ordering::Relaxed))
}
