//! Checks that need no connection. Each gives 1 for a pass.

use egpusim_ffi::{In, Void, entry};

use super::readings::DeviceInfo;
use crate::machine::visit;

/// A slower link than this works, with a warning.
const SLOW_MEGABITS_PER_SECOND: u32 = 8000;

#[entry(egpu_check_compatibility)]
fn check_compatibility(device: In<DeviceInfo>) -> u32 {
    let Ok(device) = device.get() else { return 0 };
    let refusal =
        egpusim_admin::incompatibility(device.vendor_id, device.power_budget_watts.into());
    if let Some(why) = &refusal {
        tracing::error!(target: "egpu", "the device is incompatible: {why}");
    } else if device.megabits_per_second < SLOW_MEGABITS_PER_SECOND {
        tracing::warn!(target: "egpu", "a link of {} Mbps is slow", device.megabits_per_second);
    }
    refusal.is_none().into()
}

/// The host needs a driver, and a port that the program may use.
#[entry(egpu_verify_system_requirements)]
fn verify_system_requirements() -> u32 {
    visit(async |process| process.device_count() > 0).unwrap_or(false).into()
}

#[entry(egpu_verify_data_integrity)]
fn verify_data_integrity(data: Void, bytes: usize, expected: u32) -> u32 {
    data.bytes(bytes).is_ok_and(|data| crc32fast::hash(data) == expected).into()
}

#[entry(egpu_compute_crc32)]
fn crc32(data: Void, bytes: usize) -> u32 {
    data.bytes(bytes).map_or(0, crc32fast::hash)
}
