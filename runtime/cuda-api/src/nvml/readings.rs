//! What changes: sensors, memory and the link's counters.

use egpusim_driver::gpu::{Sensors, Throttle, VramUse};
use egpusim_ffi::{Address, Handle, Hint, Out, Process, Void, c_struct, entry};

use crate::nvidia::*;
use crate::nvml::identity::choose_clock;
use crate::nvml::system::{card_of, index_of};
use crate::nvml::{Result, Status};

/// `nvmlMemory_v2_t`.
#[c_struct]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

/// NVML's way to number a structure: its size, and its version in the top byte.
const fn versioned<T>(version: u32) -> u32 {
    size_of::<T>() as u32 | version << 24
}

async fn sensors(process: &Process, device: Handle) -> Result<Sensors> {
    card_of(process, device)?.sensors().await.ok_or(Status::GpuIsLost.into())
}

/// Gives one figure of a fresh reading.
async fn give<T: Copy>(
    process: &Process,
    device: Handle,
    out: Out<'_, T>,
    of: fn(Sensors) -> T,
) -> Result<()> {
    Ok(out.set(of(sensors(process, device).await?))?)
}

async fn vram_use(process: &Process, device: Handle) -> Result<VramUse> {
    card_of(process, device)?.vram_use().await.map_err(|_| Status::GpuIsLost.into())
}

/// There is one of each sensor and fan, numbered 0.
fn check_first(index: u32) -> Result<()> {
    if index == 0 { Ok(()) } else { Err(Status::InvalidArgument.into()) }
}

#[entry(nvmlDeviceGetMemoryInfo)]
async fn memory(process: &Process, device: Handle, out: Out<[u64; 3]>) -> Result<()> {
    let VramUse { free_bytes, total_bytes } = vram_use(process, device).await?;
    Ok(out.set([total_bytes, free_bytes, total_bytes - free_bytes])?)
}

/// What the driver keeps for itself counts as used, as it does in the first version.
#[entry(nvmlDeviceGetMemoryInfo_v2)]
async fn memory_in_parts(process: &Process, device: Handle, out: Out<Memory>) -> Result<()> {
    let version = out.get()?.version;
    if version != versioned::<Memory>(2) {
        return Err(Status::VersionMismatch.into());
    }
    let VramUse { free_bytes: free, total_bytes: total } = vram_use(process, device).await?;
    Ok(out.set(Memory { version, total, reserved: 0, free, used: total - free })?)
}

#[entry(nvmlDeviceGetUtilizationRates)]
async fn utilization(process: &Process, device: Handle, out: Out<[u32; 2]>) -> Result<()> {
    give(process, device, out, |now| [now.utilization_percent, now.memory_utilization_percent])
        .await
}

/// Nothing can keep a video engine busy.
#[entry(nvmlDeviceGetEncoderUtilization, nvmlDeviceGetDecoderUtilization)]
async fn video_utilization(
    process: &Process,
    device: Handle,
    percent: Out<u32>,
    period_micros: Out<u32>,
) -> Result<()> {
    give(process, device, percent, |_| 0).await?;
    Ok(period_micros.set(1_000_000 / 6)?)
}

#[entry(nvmlDeviceGetTemperature)]
async fn temperature(process: &Process, device: Handle, sensor: u32, out: Out<u32>) -> Result<()> {
    check_first(sensor)?;
    give(process, device, out, |now| now.celsius.round() as u32).await
}

/// The structure is a version, a sensor and the result.
#[entry(nvmlDeviceGetTemperatureV)]
async fn temperature_in(process: &Process, device: Handle, request: Void) -> Result<()> {
    let [version, sensor] = request.input::<[u32; 2]>().get()?;
    if version != versioned::<[u32; 3]>(1) {
        return Err(Status::VersionMismatch.into());
    }
    temperature(process, device, sensor, request.offset(8).output()).await
}

#[entry(nvmlDeviceGetFanSpeed)]
async fn fan(process: &Process, device: Handle, percent: Out<u32>) -> Result<()> {
    give(process, device, percent, |now| now.fan_percent).await
}

#[entry(nvmlDeviceGetFanSpeed_v2)]
async fn nth_fan(process: &Process, device: Handle, index: u32, percent: Out<u32>) -> Result<()> {
    check_first(index)?;
    fan(process, device, percent).await
}

#[entry(nvmlDeviceGetPowerUsage)]
async fn power(process: &Process, device: Handle, milliwatts: Out<u32>) -> Result<()> {
    give(process, device, milliwatts, |now| (now.watts * 1e3).round() as u32).await
}

#[entry(nvmlDeviceGetPowerManagementLimit, nvmlDeviceGetEnforcedPowerLimit)]
async fn power_limit(process: &Process, device: Handle, milliwatts: Out<u32>) -> Result<()> {
    give(process, device, milliwatts, |now| (now.power_limit_watts * 1e3).round() as u32).await
}

#[entry(nvmlDeviceGetPerformanceState, nvmlDeviceGetPowerState)]
async fn performance_state(process: &Process, device: Handle, state: Out<u32>) -> Result<()> {
    give(process, device, state, |now| now.performance_state()).await
}

#[entry(nvmlDeviceGetClockInfo)]
async fn clock(process: &Process, device: Handle, clock: u32, mhz: Out<u32>) -> Result<()> {
    let now = sensors(process, device).await?;
    Ok(mhz.set(choose_clock(clock, now.clock_mhz, now.memory_clock_mhz)?)?)
}

/// GeForce cards have no application clocks, only present ones.
#[entry(nvmlDeviceGetClock)]
async fn clock_of(
    process: &Process,
    device: Handle,
    which: u32,
    id: u32,
    mhz: Out<u32>,
) -> Result<()> {
    if id == NVML_CLOCK_ID_CURRENT {
        clock(process, device, which, mhz).await
    } else {
        Err(Status::NotSupported.into())
    }
}

#[entry(nvmlDeviceGetCurrentClocksThrottleReasons, nvmlDeviceGetCurrentClocksEventReasons)]
async fn throttle_reasons(process: &Process, device: Handle, reasons: Out<u64>) -> Result<()> {
    give(process, device, reasons, |now| now.throttle.bits().into()).await
}

#[entry(nvmlDeviceGetSupportedClocksThrottleReasons, nvmlDeviceGetSupportedClocksEventReasons)]
async fn possible_reasons(process: &Process, device: Handle, reasons: Out<u64>) -> Result<()> {
    give(process, device, reasons, |_| Throttle::all().bits().into()).await
}

/// As of the last heartbeat.
#[entry(nvmlDeviceGetPcieReplayCounter)]
async fn replays(process: &Process, device: Handle, count: Out<u32>) -> Result<()> {
    sensors(process, device).await?;
    Ok(count.set(process.gpu(index_of(process, device)?).health().retransmissions as u32)?)
}

/// `nvmlProcessInfo_t`.
#[c_struct]
struct User {
    pid: u32,
    used_bytes: u64,
    instances: [u32; 2],
}

#[entry(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3)]
async fn users(process: &Process, device: Handle, count: Out<u32>, list: Out<User>) -> Result<()> {
    let room = count.get()? as usize;
    let users = card_of(process, device)?.users().await.map_err(|_| Status::GpuIsLost)?;
    count.set(users.len() as u32)?;
    if users.len() > room {
        return Err(Status::InsufficientSize.into());
    }
    if !users.is_empty() {
        let instances = [u32::MAX; 2];
        list.set_all(users.iter().map(|it| User {
            pid: it.pid,
            used_bytes: it.vram_bytes,
            instances,
        }))?;
    }
    Ok(())
}

#[entry(
    nvmlDeviceGetGraphicsRunningProcesses_v2,
    nvmlDeviceGetGraphicsRunningProcesses_v3,
    nvmlDeviceGetMPSComputeRunningProcesses_v2,
    nvmlDeviceGetMPSComputeRunningProcesses_v3
)]
async fn other_users(
    process: &Process,
    device: Handle,
    count: Out<u32>,
    _list: Hint<Address>,
) -> Result<()> {
    give(process, device, count, |_| 0).await
}
