//! The connection to the current device.

use egpusim_admin::Device;
use egpusim_cuda as cuda;
use egpusim_ffi::{Out, Process, c_struct, entry};

use super::check_initialised;
use super::error::Result;
use crate::machine::{act, visit};
use crate::notices::{self, HotplugCallback};
use crate::{safety, watcher};

/// The interface counts each 8,000 Mbps as 1 GiB/s.
const MEGABITS_IN_A_GIB: u64 = 8000;

/// `cbConnectionInfo`.
#[derive(Default)]
#[c_struct]
struct ConnectionInfo {
    is_connected: i32,
    connection: i32,
    upstream_bytes_per_second: u64,
    downstream_bytes_per_second: u64,
    pcie_generation: i32,
    pcie_lanes: i32,
    utilization: f32,
    /// Named, so that all forty bytes are zero when there is no connection.
    padding: u32,
}

/// The connection, and its present rate in Mbps. Both are zero while there is none.
fn connection(process: &Process) -> (ConnectionInfo, u32) {
    let describe = || {
        let gpu = process.gpu(process.device().ok()?);
        let (device, health) = (Device::on(gpu)?, gpu.health());
        let (_, function) = device.card?;
        let megabits = match health.megabits_per_second {
            0 => device.megabits_per_second,
            now => now.min(device.megabits_per_second),
        };
        let bytes = (u64::from(megabits) << 30) / MEGABITS_IN_A_GIB;
        let info = ConnectionInfo {
            is_connected: 1,
            connection: device.connection as i32,
            upstream_bytes_per_second: bytes,
            downstream_bytes_per_second: bytes,
            pcie_generation: function.pcie_generation.into(),
            pcie_lanes: function.pcie_lanes.into(),
            utilization: health.link_utilization as f32,
            padding: 0,
        };
        Some((info, megabits))
    };
    describe().unwrap_or_default()
}

/// A program that has started neither the runtime nor the safety manager has no connection.
fn own_connection() -> (ConnectionInfo, u32) {
    let has_started = check_initialised().is_ok() || safety::managed_device().is_some();
    has_started.then(|| visit(async |process| connection(process))).flatten().unwrap_or_default()
}

fn set_both<T: Copy>(first: (Out<T>, T), second: (Out<T>, T)) -> cuda::Result {
    second.0.required()?;
    first.0.set(first.1).and_then(|()| second.0.set(second.1))
}

fn set_bandwidths(info: &ConnectionInfo, up: Out<u64>, down: Out<u64>) -> cuda::Result {
    set_both((up, info.upstream_bytes_per_second), (down, info.downstream_bytes_per_second))
}

#[entry(cbGetConnectionInfo)]
fn info(out: Out<ConnectionInfo>) -> Result {
    Ok(out.set(own_connection().0)?)
}

#[entry(cbGetUSB4Bandwidth)]
fn bandwidth(up: Out<u64>, down: Out<u64>) -> Result {
    Ok(set_bandwidths(&own_connection().0, up, down)?)
}

#[entry(cbGetPCIeTunnelStatus)]
fn tunnel(is_active: Out<i32>, megabits_per_second: Out<i32>) -> Result {
    let (info, megabits) = own_connection();
    Ok(set_both((is_active, info.is_connected), (megabits_per_second, megabits as i32))?)
}

#[entry(cbSetHotplugCallback)]
fn set_hotplug_callback(callback: Option<HotplugCallback>) -> Result {
    act(async |_| ());
    *notices::HOTPLUG.lock() = callback;
    watcher::start();
    Ok(())
}

#[entry(cudaBridgeGetConnectionStatus)]
fn status_for_cuda(process: &Process, out: Out<i32>) -> cuda::Result {
    out.set(connection(process).0.is_connected)
}

#[entry(cudaBridgeGetBandwidthInfo)]
fn bandwidth_for_cuda(process: &Process, up: Out<u64>, down: Out<u64>) -> cuda::Result {
    set_bandwidths(&connection(process).0, up, down)
}
