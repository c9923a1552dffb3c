//! The safety manager's states and errors. Their numbers are those of the C interface.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

/// Where a connection stands.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Display,
    EnumString,
    VariantArray,
    Serialize,
    Deserialize,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum State {
    /// No tunnel, no mappings.
    #[default]
    Disconnected,
    /// Looking for a device.
    Detecting,
    /// Checking its approval.
    Authenticating,
    /// Building the tunnel and enumerating the bus.
    TunnelSetup,
    /// Starting the GPU.
    Initializing,
    /// Usable.
    Connected,
    /// Usable, on a link that replays more than the policy likes.
    Degraded,
    /// A failure has just been seen.
    Error,
    /// Climbing the ladder of resets.
    Recovering,
    /// Draining work before disconnecting.
    SafeDisconnect,
    /// Disconnecting without draining.
    ForceDisconnect,
}

impl State {
    /// Whether the GPU takes work.
    pub fn is_usable(self) -> bool {
        matches!(self, Self::Connected | Self::Degraded)
    }
}

/// Why a connection failed or was refused.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Display,
    EnumString,
    VariantArray,
    Serialize,
    Deserialize,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Cause {
    /// Nothing is plugged in.
    DeviceNotFound = 1,
    /// The device is not an NVIDIA GPU in an enclosure that can power it.
    IncompatibleDevice,
    /// The device is not approved, or the security level allows no PCIe.
    AuthFailed,
    /// The tunnel, or the bus behind it, could not be set up.
    TunnelFailed,
    /// The link is too slow to use.
    BandwidthLow,
    /// The GPU's supply cannot keep up.
    PowerInsufficient,
    /// The link replays too much, or reported a fatal error.
    LinkUnstable,
    /// The GPU stopped answering, or stopped making progress.
    Timeout,
    /// The GPU did not start.
    GpuInitFailed,
    /// Data was damaged beyond what a retry mends.
    DataCorruption,
    /// The cable was pulled, or the GPU fell off the bus.
    UnexpectedDisconnect,
    /// The GPU reached the policy's thermal limit.
    ThermalShutdown,
    /// The GPU is of an architecture that this driver does not know.
    DriverMismatch,
    /// Every retry was used up.
    RecoveryFailed,
}

impl std::error::Error for Cause {}
