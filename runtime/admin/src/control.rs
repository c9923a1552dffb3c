//! Requests that mean more here than they do to the driver.

use egpusim_driver::{Cause, Gpu, Rung, State};

/// Resets a GPU from `rung`. The driver would end by connecting one that is not there to reset.
pub async fn reset(gpu: &Gpu, rung: Rung) -> Result<(), Cause> {
    match gpu.status().state {
        State::Disconnected => Err(Cause::DeviceNotFound),
        _ => gpu.recover(rung).await,
    }
}
