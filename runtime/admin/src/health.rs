//! A GPU's health: the heartbeat's figures, with fresh ones where they can be had.

use egpusim_driver::gpu::Sensors;
use egpusim_driver::{Gpu, Health, Packets};

/// One reading. It is all zeros for a GPU that has never been connected.
#[derive(Clone, Copy, Debug, Default)]
pub struct Metrics {
    pub health: Health,
    pub packets: Packets,
    /// `None` unless the GPU is usable and has just answered.
    pub sensors: Option<Sensors>,
}

impl Metrics {
    pub async fn read(gpu: &Gpu) -> Self {
        if gpu.status().boots == 0 {
            return Self::default();
        }
        let sensors = match gpu.card() {
            Ok(card) => card.sensors().await,
            Err(_) => None,
        };
        Self { sensors, packets: gpu.packets().await, health: gpu.health() }
    }

    /// The die's temperature, or the last that was seen.
    pub fn celsius(&self) -> i32 {
        self.sensors.map_or(self.health.celsius, |now| now.celsius).round() as i32
    }

    /// The board's draw, or the last that was seen.
    pub fn watts(&self) -> i32 {
        self.sensors.map_or(self.health.watts, |now| now.watts).round() as i32
    }
}
