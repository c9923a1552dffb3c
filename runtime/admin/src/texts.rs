//! How the interface words states and errors.

use std::ffi::CStr;

use egpusim_driver::{Cause, State};

/// A state as people read it.
pub fn state_text(state: State) -> &'static str {
    match state {
        State::Disconnected => "Disconnected",
        State::Detecting => "Detecting",
        State::Authenticating => "Authenticating",
        State::TunnelSetup => "Setting up tunnel",
        State::Initializing => "Initializing",
        State::Connected => "Connected",
        State::Degraded => "Degraded",
        State::Error => "Error",
        State::Recovering => "Recovering",
        State::SafeDisconnect => "Disconnecting (safe)",
        State::ForceDisconnect => "Disconnecting (force)",
    }
}

/// An error as people read it.
pub fn error_text(error: Option<Cause>) -> &'static CStr {
    let Some(cause) = error else { return c"No error" };
    match cause {
        Cause::DeviceNotFound => c"eGPU device not found",
        Cause::IncompatibleDevice => c"Incompatible eGPU device",
        Cause::AuthFailed => c"Thunderbolt authentication failed",
        Cause::TunnelFailed => c"PCIe tunnel creation failed",
        Cause::BandwidthLow => c"Insufficient bandwidth",
        Cause::PowerInsufficient => c"Insufficient power supply",
        Cause::LinkUnstable => c"Unstable link connection",
        Cause::Timeout => c"Connection timeout",
        Cause::GpuInitFailed => c"GPU initialization failed",
        Cause::DataCorruption => c"Data transfer corruption detected",
        Cause::UnexpectedDisconnect => c"Unexpected disconnection",
        Cause::ThermalShutdown => c"Thermal limit exceeded",
        Cause::DriverMismatch => c"Driver version mismatch",
        Cause::RecoveryFailed => c"Recovery attempt failed",
    }
}
