//! Invented: the block at [`regs::SENSORS`](super::regs::SENSORS). It works without the GSP.
//!
//! A hang is a busy engine whose progress counter stands still. A channel that waits for a
//! semaphore keeps no engine busy; a spinning kernel and a long copy make progress.

use bitflags::bitflags;
use zerocopy::little_endian::{U16, U32, U64};

use super::wire;

/// The parts that work side by side.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    strum::FromRepr,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[repr(u32)]
pub enum Engine {
    /// Fetches and decodes commands, and releases semaphores.
    Front,
    /// Runs kernels and built-in commands.
    Compute,
    /// Copies from host memory.
    Upload,
    /// Copies from VRAM to host memory, and fills host memory.
    Download,
    /// Copies and fills within VRAM.
    LocalCopy,
}

/// How many kinds of [`Engine`] there are.
pub const ENGINES: usize = 5;

bitflags! {
    /// Why the clock is below its highest. The bits are NVML's.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Throttle: u16 {
        const IDLE = 0x1;
        const CLOCK_SETTING = 0x2;
        const POWER_CAP = 0x4;
        /// Goes with either of the next two. The card leaves it to the driver to add.
        const HW_SLOWDOWN = 0x8;
        const THERMAL_SLOWDOWN = 0x40;
        const POWER_BRAKE = 0x80;
    }
}

bitflags! {
    /// What is wrong with the board now.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Alarms: u16 {
        /// The supply cannot deliver the power limit. The card brakes to stay within what it
        /// gets, and drops off the bus if even its lowest clock needs more.
        const SUPPLY = 1 << 0;
        /// The fan is driven but does not turn.
        const FAN = 1 << 1;
    }
}

wire! {
    /// Small enough for one completion.
    pub struct Sensors {
        /// [`Self::SIGNATURE`], which tells an answer from a dead link.
        pub signature: U32,
        pub millicelsius: U32,
        pub milliwatts: U32,
        pub power_limit_milliwatts: U32,
        /// What the supply can deliver.
        pub supply_milliwatts: U32,
        pub clock_mhz: U16,
        pub memory_clock_mhz: U16,
        pub fan_percent: U16,
        /// [`Throttle`].
        pub throttle: U16,
        /// [`Alarms`].
        pub alarms: U16,
        /// Bit n is set while [`Engine`] n has work.
        pub busy: U16,
        /// The share of the last sample period, a sixth of a second, in which kernels ran.
        pub utilization_percent: U16,
        /// The same for copies.
        pub copy_utilization_percent: U16,
        /// Uncorrectable errors that VRAM holds.
        pub ecc_errors: U32,
        /// VRAM that other tenants hold, and that the driver must leave free.
        pub tenant_bytes: U64,
        /// How long the oldest running kernel has run, or 0.
        pub oldest_kernel_micros: U64,
        /// The token of its channel.
        pub oldest_kernel_channel: U32,
        pub reserved: U32,
        /// For each [`Engine`], a counter that rises while it gets on with its work.
        pub progress: [U64; ENGINES],
    }
}

impl Sensors {
    /// The first word of a good reading.
    pub const SIGNATURE: u32 = u32::from_le_bytes(*b"SENS");

    /// Whether `engine` has work.
    pub fn is_busy(&self, engine: Engine) -> bool {
        self.busy.get() >> engine as u32 & 1 != 0
    }

    /// The die's temperature.
    pub fn celsius(&self) -> f64 {
        f64::from(self.millicelsius.get()) / 1e3
    }
}
