//! What a GPU says of itself, and the settings that it takes.

use egpusim_spec::nvidia::regs::Architecture;
use egpusim_spec::nvidia::sensors::{self, Alarms, Throttle};
use egpusim_spec::nvidia::{control, text_of};
use serde::{Deserialize, Serialize};
use zerocopy::FromBytes;

use crate::encoding;

/// What does not change about a GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Info {
    pub name: String,
    pub uuid: [u8; 16],
    /// The major and minor compute capability.
    pub capability: (u32, u32),
    pub vram_bytes: u64,
    pub multiprocessors: u32,
    pub l2_bytes: u32,
    pub memory_bus_bits: u32,
    pub idle_mhz: u32,
    pub base_mhz: u32,
    pub boost_mhz: u32,
    pub max_mhz: u32,
    pub idle_memory_mhz: u32,
    pub memory_mhz: u32,
    pub min_power_limit_milliwatts: u32,
    pub default_power_limit_milliwatts: u32,
    pub max_power_limit_milliwatts: u32,
    /// The temperature that the fan steers to.
    pub target_celsius: u32,
    pub slowdown_celsius: u32,
    pub shutdown_celsius: u32,
}

impl Info {
    /// The same for compute capabilities 8.6 and 8.9.
    pub const SHARED_BYTES_PER_MULTIPROCESSOR: u32 = 100 << 10;
    /// What a block takes of its multiprocessor's shared memory besides its own.
    pub const RESERVED_SHARED_BYTES_PER_BLOCK: u32 = 1 << 10;
    /// The most shared memory that a kernel can opt in to.
    pub const MAX_SHARED_BYTES_PER_BLOCK: u32 =
        Self::SHARED_BYTES_PER_MULTIPROCESSOR - Self::RESERVED_SHARED_BYTES_PER_BLOCK;

    /// The UUID as NVIDIA's tools write it.
    pub fn uuid_text(&self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.uuid));
        format!(
            "GPU-{}",
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        )
    }

    pub(super) fn new(chip: Architecture, vram_bytes: u64, card: &control::Properties) -> Self {
        Self {
            name: text_of(&card.name),
            uuid: card.uuid,
            capability: chip.capability(),
            vram_bytes,
            multiprocessors: card.sm_count.get(),
            l2_bytes: card.l2_bytes.get(),
            memory_bus_bits: card.memory_bus_bits.get(),
            idle_mhz: card.idle_clock_mhz.get(),
            base_mhz: card.base_clock_mhz.get(),
            boost_mhz: card.boost_clock_mhz.get(),
            max_mhz: card.max_clock_mhz.get(),
            idle_memory_mhz: card.idle_memory_clock_mhz.get(),
            memory_mhz: card.memory_clock_mhz.get(),
            min_power_limit_milliwatts: card.min_power_limit_milliwatts.get(),
            default_power_limit_milliwatts: card.default_power_limit_milliwatts.get(),
            max_power_limit_milliwatts: card.max_power_limit_milliwatts.get(),
            target_celsius: card.target_celsius.get(),
            slowdown_celsius: card.slowdown_celsius.get(),
            shutdown_celsius: card.shutdown_celsius.get(),
        }
    }
}

/// One reading of the sensors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sensors {
    pub celsius: f64,
    pub watts: f64,
    pub power_limit_watts: f64,
    pub clock_mhz: u32,
    pub memory_clock_mhz: u32,
    pub fan_percent: u32,
    /// Whether the fan is driven but does not turn.
    pub fan_stalled: bool,
    /// Why the clock is below its highest.
    #[serde(with = "encoding::throttle")]
    pub throttle: Throttle,
    /// Whether the supply is holding the clocks down.
    pub power_brake: bool,
    pub utilization_percent: u32,
    /// The share of the time in which VRAM was being read or written.
    pub memory_utilization_percent: u32,
    /// Uncorrectable errors in VRAM.
    pub ecc_errors: u32,
    /// VRAM that other tenants hold.
    pub tenant_bytes: u64,
    /// Whether an engine has work in hand.
    pub busy: bool,
    /// Moves whenever an engine gets anything done.
    pub progress: u64,
}

impl Sensors {
    /// NVIDIA's P-state: 0 under load, and 8 at rest.
    pub fn performance_state(&self) -> u32 {
        if self.throttle.contains(Throttle::IDLE) { 8 } else { 0 }
    }
}

/// The sensor block, unless the bytes are those of a read that failed.
pub(super) fn sensor_block(bytes: &[u8]) -> Option<sensors::Sensors> {
    let block = sensors::Sensors::read_from_bytes(bytes).ok()?;
    // A read can be split, and fail from its second part on.
    let is_whole = block.progress.last().is_some_and(|last| last.get() != u64::MAX);
    (block.signature == sensors::Sensors::SIGNATURE && is_whole).then_some(block)
}

impl Sensors {
    pub(super) fn new(block: sensors::Sensors, memory_utilization_percent: u32) -> Self {
        let mut throttle = Throttle::from_bits_truncate(block.throttle.get());
        if throttle.intersects(Throttle::THERMAL_SLOWDOWN | Throttle::POWER_BRAKE) {
            throttle |= Throttle::HW_SLOWDOWN;
        }
        let alarms = Alarms::from_bits_truncate(block.alarms.get());
        Self {
            celsius: block.celsius(),
            watts: f64::from(block.milliwatts.get()) / 1e3,
            power_limit_watts: f64::from(block.power_limit_milliwatts.get()) / 1e3,
            clock_mhz: block.clock_mhz.get().into(),
            memory_clock_mhz: block.memory_clock_mhz.get().into(),
            fan_percent: block.fan_percent.get().into(),
            fan_stalled: alarms.contains(Alarms::FAN),
            throttle,
            power_brake: alarms.contains(Alarms::SUPPLY),
            utilization_percent: block.utilization_percent.get().into(),
            memory_utilization_percent,
            ecc_errors: block.ecc_errors.get(),
            tenant_bytes: block.tenant_bytes.get(),
            busy: block.busy.get() != 0,
            progress: block.progress.iter().fold(0, |sum, count| sum.wrapping_add(count.get())),
        }
    }
}

/// Clocks, power and the fan. `None` leaves one to the card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The core clock under load.
    pub clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    pub power_milliwatts: Option<u32>,
    /// From 1 to 100.
    pub fan_percent: Option<u32>,
    /// From 0, the fastest, to [`Self::SLOWEST_STATE`]. It caps both clocks.
    pub performance_state: Option<u32>,
}

impl Limits {
    /// The last P-state.
    pub const SLOWEST_STATE: u32 = 12;

    /// The same with the P-state as clocks. Guessed: they fall in even steps to the idle ones at P8.
    pub(super) fn as_clocks(self, card: &Info) -> Self {
        let Some(state @ 1..) = self.performance_state else { return self };
        let cap = |set: Option<u32>, full: u32, idle: u32| {
            let allowed = full - full.saturating_sub(idle) * state.min(8) / 8;
            Some(set.unwrap_or(full).min(allowed))
        };
        Self {
            clock_mhz: cap(self.clock_mhz, card.boost_mhz, card.idle_mhz),
            memory_clock_mhz: cap(self.memory_clock_mhz, card.memory_mhz, card.idle_memory_mhz),
            ..self
        }
    }
}

impl From<Limits> for control::Limits {
    fn from(limits: Limits) -> Self {
        let word = |value: Option<u32>| value.unwrap_or(0).into();
        Self {
            clock_mhz: word(limits.clock_mhz),
            memory_clock_mhz: word(limits.memory_clock_mhz),
            power_milliwatts: word(limits.power_milliwatts),
            fan_percent: word(limits.fan_percent),
        }
    }
}
