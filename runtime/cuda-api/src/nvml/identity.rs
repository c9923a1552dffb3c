//! What does not change about a device while it is connected.

use egpusim_driver::GpuFunction;
use egpusim_driver::gpu::Info;
use egpusim_ffi::{Handle, Out, Process, entry};

use crate::nvml::system::{card_of, give_text, index_of};
use crate::nvml::{Result, Status};

const GEFORCE: u32 = 5;
const AMPERE: u32 = 7;
const ADA: u32 = 8;

/// `nvmlPciInfo_t`.
#[repr(C)]
struct PciInfo {
    short_bus_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    device_and_vendor: u32,
    subsystem: u32,
    bus_id: [u8; 32],
}

/// Gives one figure of what the device said of itself.
fn give<T>(process: &Process, device: Handle, out: Out<T>, of: impl Fn(Info) -> T) -> Result<()> {
    Ok(out.set(of(card_of(process, device)?.info()))?)
}

fn function_of(process: &Process, device: Handle) -> Result<GpuFunction> {
    card_of(process, device)?;
    process.gpu(index_of(process, device)?).function().ok_or(Status::GpuIsLost.into())
}

#[entry(nvmlDeviceGetName)]
async fn name(process: &Process, device: Handle, name: Out<u8>, capacity: u32) -> Result<()> {
    give_text(name, capacity, &card_of(process, device)?.info().name)
}

#[entry(nvmlDeviceGetUUID)]
async fn uuid(process: &Process, device: Handle, uuid: Out<u8>, capacity: u32) -> Result<()> {
    give_text(uuid, capacity, &card_of(process, device)?.info().uuid_text())
}

#[entry(nvmlDeviceGetIndex, nvmlDeviceGetMinorNumber)]
async fn index(process: &Process, device: Handle, index: Out<u32>) -> Result<()> {
    Ok(index.set(index_of(process, device)? as u32)?)
}

#[entry(nvmlDeviceGetBrand)]
async fn brand(process: &Process, device: Handle, brand: Out<u32>) -> Result<()> {
    give(process, device, brand, |_| GEFORCE)
}

#[entry(nvmlDeviceGetArchitecture)]
async fn architecture(process: &Process, device: Handle, out: Out<u32>) -> Result<()> {
    give(process, device, out, |info| if info.capability >= (8, 9) { ADA } else { AMPERE })
}

#[entry(nvmlDeviceGetCudaComputeCapability)]
async fn capability(
    process: &Process,
    device: Handle,
    major: Out<u32>,
    minor: Out<u32>,
) -> Result<()> {
    give(process, device, major, |info| info.capability.0)?;
    give(process, device, minor, |info| info.capability.1)
}

#[entry(nvmlDeviceGetNumGpuCores)]
async fn cores(process: &Process, device: Handle, cores: Out<u32>) -> Result<()> {
    give(process, device, cores, |info| info.multiprocessors * 128)
}

#[entry(nvmlDeviceGetMemoryBusWidth)]
async fn bus_width(process: &Process, device: Handle, bits: Out<u32>) -> Result<()> {
    give(process, device, bits, |info| info.memory_bus_bits)
}

/// Any process may use it, it drives no display, and it is a board of its own.
#[entry(
    nvmlDeviceGetComputeMode,
    nvmlDeviceGetDisplayMode,
    nvmlDeviceGetDisplayActive,
    nvmlDeviceGetMultiGpuBoard,
    nvmlDeviceIsMigDeviceHandle
)]
async fn switched_off(process: &Process, device: Handle, mode: Out<u32>) -> Result<()> {
    give(process, device, mode, |_| 0)
}

/// The driver stays loaded between contexts, and the board has one fan.
#[entry(nvmlDeviceGetPersistenceMode, nvmlDeviceGetPowerManagementMode, nvmlDeviceGetNumFans)]
async fn switched_on(process: &Process, device: Handle, mode: Out<u32>) -> Result<()> {
    give(process, device, mode, |_| 1)
}

/// A GeForce under Linux has none of these, so the refusal is the answer and needs no remark.
#[entry(nvmlDeviceGetMigMode, nvmlDeviceGetDriverModel_v2, nvmlDeviceGetSerial)]
async fn absent(process: &Process, device: Handle) -> Result<()> {
    card_of(process, device)?;
    Err(Status::NotSupported.into())
}

#[entry(nvmlDeviceGetPciInfo_v2, nvmlDeviceGetPciInfo_v3)]
async fn pci(process: &Process, device: Handle, out: Out<PciInfo>) -> Result<()> {
    fn padded<const N: usize>(text: String) -> [u8; N] {
        std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
    }
    let function = function_of(process, device)?;
    let (domain, bus) = (index_of(process, device)? as u32, function.bdf.bus().into());
    Ok(out.set(PciInfo {
        short_bus_id: padded(format!("{domain:04X}:{bus:02X}:00.0")),
        domain,
        bus,
        device: 0,
        device_and_vendor: u32::from(function.device_id) << 16 | u32::from(function.vendor_id),
        subsystem: 0,
        bus_id: padded(format!("{domain:08X}:{bus:02X}:00.0")),
    })?)
}

/// The slot's link. As on real hardware, this says nothing of the cable before it.
#[entry(nvmlDeviceGetCurrPcieLinkGeneration, nvmlDeviceGetMaxPcieLinkGeneration)]
async fn link_generation(process: &Process, device: Handle, generation: Out<u32>) -> Result<()> {
    Ok(generation.set(function_of(process, device)?.pcie_generation.into())?)
}

#[entry(nvmlDeviceGetCurrPcieLinkWidth, nvmlDeviceGetMaxPcieLinkWidth)]
async fn link_width(process: &Process, device: Handle, lanes: Out<u32>) -> Result<()> {
    Ok(lanes.set(function_of(process, device)?.pcie_lanes.into())?)
}

#[entry(nvmlDeviceGetMaxClockInfo)]
async fn highest_clock(process: &Process, device: Handle, clock: u32, mhz: Out<u32>) -> Result<()> {
    let info = card_of(process, device)?.info();
    Ok(mhz.set(choose_clock(clock, info.max_mhz, info.memory_mhz)?)?)
}

/// Picks by `nvmlClockType_t`. There is no video engine.
pub fn choose_clock(clock: u32, core_mhz: u32, memory_mhz: u32) -> Result<u32> {
    match clock {
        0 | 1 => Ok(core_mhz),
        2 => Ok(memory_mhz),
        3 => Err(Status::NotSupported.into()),
        _ => Err(Status::InvalidArgument.into()),
    }
}

#[entry(nvmlDeviceGetPowerManagementDefaultLimit)]
async fn default_power_limit(process: &Process, device: Handle, out: Out<u32>) -> Result<()> {
    give(process, device, out, |info| info.default_power_limit_milliwatts)
}

#[entry(nvmlDeviceGetPowerManagementLimitConstraints)]
async fn power_limits(
    process: &Process,
    device: Handle,
    least: Out<u32>,
    most: Out<u32>,
) -> Result<()> {
    give(process, device, least, |info| info.min_power_limit_milliwatts)?;
    give(process, device, most, |info| info.max_power_limit_milliwatts)
}

#[entry(nvmlDeviceGetTemperatureThreshold)]
async fn threshold(process: &Process, device: Handle, which: u32, celsius: Out<u32>) -> Result<()> {
    let info = card_of(process, device)?.info();
    Ok(celsius.set(match which {
        0 => info.shutdown_celsius,
        1 => info.slowdown_celsius,
        5 => info.target_celsius,
        2..=7 => return Err(Status::NotSupported.into()),
        _ => return Err(Status::InvalidArgument.into()),
    })?)
}
