//! The four cards, as a table of figures with their sources.

use std::sync::Arc;

use egpusim_sm::Chip;
use egpusim_spec::nvidia::regs::Architecture;
use egpusim_spec::parameter::{Basis, Parameter, Unit};
use strum::{Display, EnumString, VariantArray};

use crate::RecordedKernels;

const MIB: f64 = (1u64 << 20) as f64;
const GIB: f64 = (1u64 << 30) as f64;

/// A preset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Model {
    Rtx3060,
    Rtx3090,
    #[default]
    Rtx4090,
    /// Its sizes and speeds, behind Ada's interface.
    H100,
}

/// What configuration space says about the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub device_id: u16,
    /// The device id of function 1.
    pub audio_id: u16,
    pub subsystem_id: u16,
    pub revision: u8,
    pub class: u32,
    pub largest_bar1_bytes: u64,
    /// The fastest PCIe generation.
    pub generation: u8,
    pub lanes: u8,
}

/// Declares each figure once: its key, unit, range, value for each [`Model`], basis and source.
macro_rules! figures {
    ($($key:ident: $unit:ident in $range:expr, $values:expr, $basis:ident, $source:literal;)*) => {
        /// One card. Figures are in base units: bytes, hertz, seconds, watts and degrees Celsius.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Config {
            pub(crate) model: Model,
            pub recorded_kernels: Arc<RecordedKernels>,
            $(pub(crate) $key: f64,)*
        }

        impl Config {
            pub fn preset(model: Model) -> Self {
                Self { model, recorded_kernels: Arc::default(), $($key: $values[model as usize],)* }
            }

            /// Every figure, with its present value.
            pub fn parameters(&self) -> Vec<Parameter> {
                let preset = Self::preset(self.model);
                vec![$(Parameter {
                    key: stringify!($key),
                    unit: Unit::$unit,
                    value: self.$key,
                    basis: if self.$key == preset.$key { Basis::$basis } else { Basis::Overridden },
                    source: $source,
                    range: $range,
                },)*]
            }

            /// Overrides a figure with a value in its range. False if there is no such key.
            pub fn set(&mut self, key: &str, value: f64) -> bool {
                match key {
                    $(stringify!($key) => self.$key = value,)*
                    _ => return false,
                }
                true
            }
        }
    };
}

figures! {
    vram: Bytes in 64.0 * MIB..=256.0 * GIB, [12288.0 * MIB, 24576.0 * MIB, 24564.0 * MIB, 81559.0 * MIB],
        Measured, "Video memory, as nvidia-smi reports it";
    sm_count: Count in 1.0..=256.0, [28.0, 82.0, 128.0, 132.0],
        Specified, "Streaming multiprocessors";
    l2_cache: Bytes in MIB..=GIB, [2.25 * MIB, 6.0 * MIB, 72.0 * MIB, 50.0 * MIB],
        Specified, "The L2 cache";
    l2_bytes_per_clock: Count in 32.0..=65536.0, [768.0, 1536.0, 2048.0, 3400.0],
        Guessed, "What the L2 cache supplies in a core cycle; measured only on an H100";
    memory_bus_bits: Count in 32.0..=8192.0, [192.0, 384.0, 384.0, 5120.0],
        Specified, "The width of the memory bus";
    memory_clock: Hertz in 405e6..=30e9, [7501e6, 9751e6, 10501e6, 2619e6],
        Measured, "The highest memory clock, as nvidia-smi reports it";
    memory_efficiency: Ratio in 0.01..=1.0, [0.87; 4],
        Guessed, "The share of peak memory bandwidth that a copy gets; fitted to an H100";
    base_clock: Hertz in 210e6..=10e9, [1320e6, 1395e6, 2235e6, 1590e6],
        Specified, "The base core clock; the power brake stops at half of it";
    boost_clock: Hertz in 210e6..=10e9, [1777e6, 1695e6, 2520e6, 1980e6],
        Specified, "The core clock under load";
    max_clock: Hertz in 210e6..=10e9, [2145e6, 2100e6, 3105e6, 1980e6],
        Measured, "The highest core clock that can be set, as nvidia-smi reports it";
    idle_power: Watts in 1.0..=500.0, [11.6, 27.2, 28.0, 70.0],
        Measured, "The draw with no work, as nvidia-smi reports it";
    power_limit: Watts in 10.0..=2000.0, [170.0, 350.0, 450.0, 700.0],
        Measured, "The default power limit, which a full load reaches at the boost clock";
    min_power_limit: Watts in 10.0..=2000.0, [100.0, 100.0, 150.0, 200.0],
        Measured, "The lowest power limit that can be set";
    max_power_limit: Watts in 10.0..=2000.0, [190.0, 375.0, 600.0, 700.0],
        Measured, "The highest power limit that can be set";
    ambient_temperature: Celsius in -20.0..=60.0, [25.0; 4],
        Guessed, "The air in the enclosure";
    target_temperature: Celsius in 40.0..=120.0, [83.0; 4],
        Measured, "What the fan steers to; read from a 3060 and a 3090";
    slowdown_temperature: Celsius in 40.0..=130.0, [95.0; 4],
        Measured, "Where the card halves its clock; read from a 3060 and a 3090";
    shutdown_temperature: Celsius in 40.0..=140.0, [98.0; 4],
        Measured, "Where the card switches itself off; read from a 3060 and a 3090";
    heating_time: Seconds in 0.01..=3600.0, [45.0; 4],
        Guessed, "How long the default power limit takes to warm an uncooled card by 60 degrees";
    gsp_boot_time: Seconds in 1e-6..=60.0, [0.03; 4],
        Guessed, "From the booter's end to the GSP's first message, with no firmware to load";
    rpc_time: Seconds in 1e-7..=10.0, [15e-6; 4],
        Guessed, "The GSP's own work on one RPC";
    launch_latency: Seconds in 1e-9..=1.0, [3.4e-6; 4],
        Guessed, "From a launch method to the kernel's start; fitted to an H100";
    copy_latency: Seconds in 1e-9..=1.0, [3e-6; 4],
        Guessed, "From a copy method to its first byte; fitted to an H100";
    bar1_write_delay: Seconds in 0.0..=1.0, [0.0; 4],
        Guessed, "How long a write through BAR1 takes to reach VRAM, unless a read flushes it";
    egpu_bridge: Count in 0.0..=1.0, [0.0; 4],
        Guessed, "1 if the firmware tells a driver that the bridge it asks about is an eGPU's";
}

impl Config {
    pub fn identity(&self) -> Identity {
        // The H100 borrows an id from Ada's range, which is what its registers say it is.
        let (device_id, audio_id, generation) = match self.model {
            Model::Rtx3060 => (0x2504, 0x228e, 4),
            Model::Rtx3090 => (0x2204, 0x1aef, 4),
            Model::Rtx4090 => (0x2684, 0x22ba, 4),
            Model::H100 => (0x26b5, 0x22ba, 5),
        };
        Identity {
            device_id,
            audio_id,
            subsystem_id: device_id,
            revision: 0xa1,
            class: 0x03_0000,
            largest_bar1_bytes: self.vram_bytes().next_power_of_two().max(256 << 20),
            generation,
            lanes: 16,
        }
    }

    /// A whole number of MiB, since that is how a driver learns it.
    pub fn vram_bytes(&self) -> u64 {
        self.vram as u64 >> 20 << 20
    }

    /// Where the VRAM starts that the GSP keeps for itself. Guessed: drivers lay out about 200 MiB.
    pub(crate) fn firmware_start(&self) -> u64 {
        (self.vram_bytes() - (self.vram_bytes() / 4).min(256 << 20)) >> 21 << 21
    }

    pub(crate) fn name(&self) -> &'static str {
        match self.model {
            Model::Rtx3060 => "NVIDIA GeForce RTX 3060",
            Model::Rtx3090 => "NVIDIA GeForce RTX 3090",
            Model::Rtx4090 => "NVIDIA GeForce RTX 4090",
            Model::H100 => "NVIDIA H100 80GB HBM3",
        }
    }

    /// The generation, and the chip's number within it.
    pub(crate) fn silicon(&self) -> (Architecture, u32) {
        match self.model {
            Model::Rtx3060 => (Architecture::Ampere, 6),
            Model::Rtx3090 => (Architecture::Ampere, 2),
            Model::Rtx4090 | Model::H100 => (Architecture::Ada, 2),
        }
    }

    pub(crate) fn chip(&self) -> Chip {
        let sized = Chip {
            sm_count: self.sm_count as u32,
            l2_bytes: self.l2_cache as u64,
            l2_bytes_per_clock: self.l2_bytes_per_clock as u32,
            // Two transfers in each cycle of the clock that nvidia-smi shows.
            dram_bytes_per_clock: self.memory_bus_bits as u32 / 4,
            ..Chip::H100
        };
        let geforce = |blocks_per_sm| Chip {
            threads_per_sm: 1536,
            blocks_per_sm,
            shared_bytes_per_sm: 100 << 10,
            l1_bytes_per_sm: 128 << 10,
            fp64_lanes: 2,
            tensor_fmas: 512,
            ..sized.clone()
        };
        match self.model {
            Model::Rtx3060 | Model::Rtx3090 => geforce(16),
            Model::Rtx4090 => geforce(24),
            Model::H100 => sized,
        }
    }
}
