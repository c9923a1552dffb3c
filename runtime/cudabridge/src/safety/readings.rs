//! The managed device and its health, as C has them.

use egpusim_admin::{Device, Metrics};
use egpusim_ffi::{Out, c_struct, entry};

use super::{look, manager};
use crate::value::{Succeeded, Timespec, char_array};

/// `EGPUHealthMetrics`.
#[c_struct]
struct HealthMetrics {
    link_error_rate: f32,
    bandwidth_utilization: f32,
    celsius: i32,
    watts: i32,
    packets_sent: u64,
    packets_received: u64,
    errors_corrected: u64,
    errors_uncorrected: u64,
    retransmissions: u32,
    last_heartbeat: Timespec,
}

/// `EGPUDeviceInfo`.
#[c_struct]
pub(super) struct DeviceInfo {
    pub vendor_id: u16,
    device_id: u16,
    name: [u8; 256],
    serial: [u8; 64],
    connection: u32,
    pub megabits_per_second: u32,
    pub power_budget_watts: i32,
    is_compatible: i32,
    incompatibility: [u8; 256],
}

#[entry(egpu_get_health)]
fn health(out: Out<HealthMetrics>) -> Succeeded {
    let reading = manager().zip(look(Metrics::read)).map(|(manager, metrics)| {
        let Metrics { health, packets, .. } = metrics;
        HealthMetrics {
            link_error_rate: health.link_error_rate as f32,
            bandwidth_utilization: health.link_utilization as f32,
            celsius: metrics.celsius(),
            watts: metrics.watts(),
            packets_sent: packets.sent,
            packets_received: packets.received,
            errors_corrected: health.errors_corrected,
            errors_uncorrected: health.errors_uncorrected.saturating_sub(manager.forgiven_errors),
            retransmissions: health.retransmissions as u32,
            last_heartbeat: health.last_heartbeat.into(),
        }
    });
    Succeeded(reading.is_some_and(|reading| out.set(reading).is_ok()))
}

#[entry(egpu_get_device_info)]
fn device_info(out: Out<DeviceInfo>) -> Succeeded {
    let info = look(async |gpu| Device::on(gpu)).flatten().map(|device| DeviceInfo {
        vendor_id: device.vendor_id,
        device_id: device.device_id,
        name: char_array(&device.name),
        serial: char_array(&device.serial),
        connection: device.connection as u32,
        megabits_per_second: device.megabits_per_second,
        power_budget_watts: device.power_budget_watts as i32,
        is_compatible: device.card.is_some().into(),
        incompatibility: char_array(&device.incompatibility.unwrap_or_default()),
    });
    Succeeded(info.is_some_and(|info| out.set(info).is_ok()))
}
