//! The keys of `[machine]`: the presets, and the figures that override theirs.

use egpusim_machine::{MachineConfig, Parameter, Unit};
use egpusim_sim::Span;
use serde_json::Value;

use super::{Key, key};
use crate::codec::{CELSIUS, Codec, Duration, PERCENT, Real, Size, WATTS, Whole, choice};

pub fn preset_keys(config: &mut MachineConfig) -> Vec<Key<'_>> {
    vec![
        key("link", &mut config.link, choice("link"), "How the GPU is attached"),
        key("gpu", &mut config.gpu, choice("GPU"), "Which GPU"),
        key("gpus", &mut config.gpus, Whole(MachineConfig::GPUS), "How many, each on its own link"),
        key("fidelity", &mut config.fidelity, choice("fidelity"), "Whether DMA may move in bursts"),
        key("security", &mut config.security, choice("level"), "Thunderbolt's security level"),
    ]
}

/// This machine's figures, then those that only a tunnelled link has, so that one of the latter
/// can be refused as out of place rather than as misspelt.
pub fn known_figures(config: &MachineConfig) -> Vec<Parameter> {
    let mut figures = config.parameters();
    for figure in MachineConfig::default().parameters() {
        if figures.iter().all(|known| known.key != figure.key) {
            figures.push(figure);
        }
    }
    figures
}

pub fn figure_keys(figures: &mut [Parameter]) -> Vec<Key<'_>> {
    figures.iter_mut().map(figure_key).collect()
}

fn figure_key(figure: &mut Parameter) -> Key<'_> {
    let Parameter { key: name, unit, value, source, range, .. } = figure;
    let (least, most) = (*range.start(), *range.end());
    let units: &[(&str, f64)] = match unit {
        Unit::Bytes => return key(name, value, Bytes(Size(least as u64..=most as u64)), source),
        Unit::Seconds => {
            let range = Span::from_secs_f64(least)..=Span::from_secs_f64(most);
            return key(name, value, Seconds(Duration(range)), source);
        }
        Unit::Count => &[],
        Unit::Ratio => PERCENT,
        Unit::Watts => WATTS,
        Unit::Celsius => CELSIUS,
        Unit::Hertz => &[("Hz", 1.0), ("kHz", 1e3), ("MHz", 1e6), ("GHz", 1e9)],
        Unit::BytesPerSecond => &[("B/s", 1.0), ("MB/s", 1e6), ("GB/s", 1e9), ("TB/s", 1e12)],
        Unit::BitsPerSecond => &[("Mbps", 1e6), ("Gbps", 1e9), ("Mb/s", 1e6), ("Gb/s", 1e9)],
    };
    key(name, value, Real(least..=most, units), source)
}

struct Bytes(Size);

impl Codec<f64> for Bytes {
    fn read(&self, value: &Value) -> Result<f64, String> {
        self.0.read(value).map(|bytes: u64| bytes as f64)
    }

    fn write(&self, bytes: &f64) -> Value {
        self.0.write(&(*bytes as u64))
    }

    fn schema(&self) -> Value {
        Codec::<u64>::schema(&self.0)
    }
}

struct Seconds(Duration);

impl Codec<f64> for Seconds {
    fn read(&self, value: &Value) -> Result<f64, String> {
        self.0.read(value).map(Span::as_secs_f64)
    }

    fn write(&self, seconds: &f64) -> Value {
        self.0.write(&Span::from_secs_f64(*seconds))
    }

    fn schema(&self) -> Value {
        self.0.schema()
    }
}
