//! What does not change about a device while it is connected.

use egpusim_driver::GpuFunction;
use egpusim_driver::gpu::Info;
use egpusim_ffi::{Address, Handle, Hint, Out, Process, c_struct, entry};

use crate::nvidia::*;
use crate::nvml::system::{card_of, give_text, index_of};
use crate::nvml::{Result, Status};

/// `nvmlPciInfo_t`.
#[c_struct]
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
fn give<T: Copy>(
    process: &Process,
    device: Handle,
    out: Out<T>,
    of: impl Fn(Info) -> T,
) -> Result<()> {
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
    give(process, device, brand, |info| {
        if info.name.contains("GeForce") { NVML_BRAND_GEFORCE } else { NVML_BRAND_NVIDIA }
    })
}

#[entry(nvmlDeviceGetArchitecture)]
async fn architecture(process: &Process, device: Handle, out: Out<u32>) -> Result<()> {
    give(process, device, out, |info| match info.capability {
        (9, _) => NVML_DEVICE_ARCH_HOPPER,
        (8, 9) => NVML_DEVICE_ARCH_ADA,
        _ => NVML_DEVICE_ARCH_AMPERE,
    })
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

/// A GeForce under Linux lacks what these ask about, so the refusal is the answer and needs no remark.
fn absent(process: &Process, device: Handle) -> Result<()> {
    card_of(process, device)?;
    Err(Status::NotSupported.into())
}

#[entry(
    nvmlDeviceGetMigMode,
    nvmlDeviceGetDriverModel,
    nvmlDeviceGetDriverModel_v2,
    nvmlDeviceGetEccMode
)]
async fn absent_mode(
    process: &Process,
    device: Handle,
    _now: Hint<Address>,
    _pending: Hint<Address>,
) -> Result<()> {
    absent(process, device)
}

#[entry(nvmlDeviceGetSerial)]
async fn serial(
    process: &Process,
    device: Handle,
    _text: Hint<Address>,
    _capacity: Hint<u32>,
) -> Result<()> {
    absent(process, device)
}

/// Errors are counted only in ECC mode. An uncorrectable one still gives its Xid.
#[entry(nvmlDeviceGetTotalEccErrors)]
async fn ecc_errors(
    process: &Process,
    device: Handle,
    _kind: Hint<u32>,
    _since: Hint<u32>,
    _count: Hint<Address>,
) -> Result<()> {
    absent(process, device)
}

/// The caller's buffer has the size that NVML fixes.
#[entry(nvmlDeviceGetGspFirmwareVersion)]
async fn firmware_version(process: &Process, device: Handle, version: Out<u8>) -> Result<()> {
    card_of(process, device)?;
    give_text(version, NVML_GSP_FIRMWARE_VERSION_BUF_SIZE, egpusim_cuda::FIRMWARE_VERSION)
}

#[entry(nvmlDeviceGetPciInfo_v2, nvmlDeviceGetPciInfo_v3)]
async fn pci(process: &Process, device: Handle, out: Out<PciInfo>) -> Result<()> {
    fn padded<const N: usize>(text: String) -> [u8; N] {
        std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
    }
    let function = function_of(process, device)?;
    let (domain, bus) = (index_of(process, device)? as u32, function.bdf.bus().into());
    let ids = u32::from(function.device_id) << 16 | u32::from(function.vendor_id);
    Ok(out.set(PciInfo {
        short_bus_id: padded(format!("{domain:04X}:{bus:02X}:00.0")),
        domain,
        bus,
        device: 0,
        device_and_vendor: ids,
        // Every card here is a reference board, whose subsystem has the chip's own ids.
        subsystem: ids,
        bus_id: padded(format!("{domain:08X}:{bus:02X}:00.0")),
    })?)
}

/// The slot's link. As on real hardware, this says nothing of the cable before it.
#[entry(nvmlDeviceGetCurrPcieLinkGeneration)]
async fn link_generation(process: &Process, device: Handle, generation: Out<u32>) -> Result<()> {
    Ok(generation.set(function_of(process, device)?.pcie_generation.into())?)
}

#[entry(nvmlDeviceGetCurrPcieLinkWidth)]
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
        NVML_CLOCK_GRAPHICS | NVML_CLOCK_SM => Ok(core_mhz),
        NVML_CLOCK_MEM => Ok(memory_mhz),
        NVML_CLOCK_VIDEO => Err(Status::NotSupported.into()),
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
        NVML_TEMPERATURE_THRESHOLD_SHUTDOWN => info.shutdown_celsius,
        NVML_TEMPERATURE_THRESHOLD_SLOWDOWN => info.slowdown_celsius,
        NVML_TEMPERATURE_THRESHOLD_ACOUSTIC_CURR => info.target_celsius,
        NVML_TEMPERATURE_THRESHOLD_MEM_MAX..=NVML_TEMPERATURE_THRESHOLD_GPS_CURR => {
            return Err(Status::NotSupported.into());
        }
        _ => return Err(Status::InvalidArgument.into()),
    })?)
}
