//! What a machine is built from: two presets, and any figures that override theirs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use egpusim_gpu::RecordedKernels;
use egpusim_spec::parameter::{Basis, Parameter, Unit};
use egpusim_spec::port::{PortId, SecurityLevel};
use strum::{Display, EnumMessage, EnumString, VariantArray};

use crate::GpuPreset;
use crate::figures::{Figures, POWERS_OF_TWO};

/// How the GPU is attached. Each one's comment is its line in a listing.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, EnumMessage, EnumString, VariantArray,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum LinkPreset {
    /// Thunderbolt 3 to an Alpine Ridge enclosure with a Gen3 x4 slot
    Tb3,
    /// Thunderbolt 4 to an enclosure with a Gen3 x4 slot
    #[default]
    Tb4,
    /// USB4 at 40 Gb/s to an enclosure with a Gen4 x4 slot
    Usb4,
    /// Thunderbolt 5 at 80 Gb/s to an enclosure with a Gen4 x4 slot
    Tb5,
    /// An OCuLink cable: plain PCIe Gen4 x4
    Oculink,
    /// A Gen4 x16 slot of the host
    Pcie4x16,
    /// A Gen5 x16 slot of the host
    Pcie5x16,
}

impl LinkPreset {
    /// Whether there are routers, a tunnel and an enclosure's switch on the way to the GPU.
    pub fn is_tunnelled(self) -> bool {
        matches!(self, Self::Tb3 | Self::Tb4 | Self::Usb4 | Self::Tb5)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Fidelity {
    /// Packets, and bursts for quiet stretches of DMA.
    #[default]
    Auto,
    /// Every packet, as bytes.
    Packet,
}

/// A host with like GPUs, each on a link of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct MachineConfig {
    pub link: LinkPreset,
    pub gpu: GpuPreset,
    /// Within [`Self::GPUS`].
    pub gpus: u8,
    pub fidelity: Fidelity,
    /// Means nothing on a link with no tunnel.
    pub security: SecurityLevel,
    /// Values by [`Parameter::key`]. Fill it with [`Self::set`], which checks them.
    pub overrides: BTreeMap<&'static str, f64>,
    /// For each port. Only the replay of an older trace has any.
    pub recorded_kernels: BTreeMap<u8, Arc<RecordedKernels>>,
}

impl Default for MachineConfig {
    fn default() -> Self {
        Self {
            link: LinkPreset::default(),
            gpu: GpuPreset::default(),
            gpus: 1,
            fidelity: Fidelity::default(),
            security: SecurityLevel::default(),
            overrides: BTreeMap::new(),
            recorded_kernels: BTreeMap::new(),
        }
    }
}

/// Why a figure cannot be overridden.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ConfigError {
    #[error("this machine has no parameter `{0}`")]
    UnknownKey(String),
    #[error("`{key}` belongs to a Thunderbolt link, and `{link}` is plain PCIe")]
    NoTunnel { key: &'static str, link: LinkPreset },
    #[error("`{key}` must be from {} to {}", range.start(), range.end())]
    OutOfRange { key: &'static str, unit: Unit, range: RangeInclusive<f64> },
    #[error("`{0}` must be a whole number")]
    NotWhole(&'static str),
    #[error("`{0}` must be a power of two")]
    NotPowerOfTwo(&'static str),
}

impl MachineConfig {
    /// How many GPUs a host can have.
    pub const GPUS: RangeInclusive<u8> = 1..=8;

    /// Every figure of this link and this GPU, overrides included.
    pub fn parameters(&self) -> Vec<Parameter> {
        let mut parameters = self.figures().parameters();
        parameters.extend(self.gpu_config().parameters());
        for parameter in parameters.iter_mut().filter(|it| self.overrides.contains_key(it.key)) {
            parameter.basis = Basis::Overridden;
        }
        parameters
    }

    /// Overrides a figure with a value in its base unit. Choose the presets first.
    pub fn set(&mut self, key: &str, value: f64) -> Result<(), ConfigError> {
        let find = |parameters: Vec<Parameter>| parameters.into_iter().find(|it| it.key == key);
        let Some(Parameter { key, unit, range, .. }) = find(self.parameters()) else {
            return Err(match find(Figures::preset(LinkPreset::Tb4).parameters()) {
                Some(Parameter { key, .. }) => ConfigError::NoTunnel { key, link: self.link },
                None => ConfigError::UnknownKey(key.into()),
            });
        };
        // The ends of a range are products such as 100 × 1e-6, which floats do not hold exactly.
        let slack = value.abs() * 1e-12;
        if !(range.start() - slack..=range.end() + slack).contains(&value) {
            return Err(ConfigError::OutOfRange { key, unit, range });
        }
        if matches!(unit, Unit::Count | Unit::Bytes) && value.fract() != 0.0 {
            return Err(ConfigError::NotWhole(key));
        }
        if POWERS_OF_TWO.contains(&key) && !(value as u64).is_power_of_two() {
            return Err(ConfigError::NotPowerOfTwo(key));
        }
        self.overrides.insert(key, value);
        Ok(())
    }

    /// The routers and the cable of the first port, if the link has any.
    pub fn usb4(&self) -> Option<egpusim_usb4::Config> {
        self.figures().usb4(PortId(0), self.security)
    }

    pub(crate) fn figures(&self) -> Figures {
        let mut figures = Figures::preset(self.link);
        for (key, &value) in &self.overrides {
            figures.set(key, value);
        }
        figures
    }

    /// Of all its GPUs together.
    pub fn vram_bytes(&self) -> u64 {
        self.gpu_config().vram_bytes() * u64::from(self.gpus)
    }

    pub(crate) fn gpu_config(&self) -> egpusim_gpu::Config {
        let mut config = egpusim_gpu::Config::preset(self.gpu);
        for (key, &value) in &self.overrides {
            config.set(key, value);
        }
        config
    }
}
