//! What does not change about a device while it is connected.

use egpusim_driver::GpuFunction;
use egpusim_driver::gpu::Info;
use egpusim_ffi::{Address, Handle, Hint, Out, Process, c_struct, entry};

use crate::nvidia::*;
use crate::nvml::system::{Device, give_text, index_of};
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
fn give<T: Copy>(device: &Device, out: Out<T>, of: fn(Info) -> T) -> Result {
    Ok(out.set(of(device.card.info()))?)
}

fn function_of(process: &Process, device: &Device) -> Result<GpuFunction> {
    process.gpu(device.index).function().ok_or(Status::GpuIsLost.into())
}

#[entry(nvmlDeviceGetName)]
fn name(device: &Device, name: Out<u8>, capacity: u32) -> Result {
    give_text(name, capacity, &device.card.info().name)
}

#[entry(nvmlDeviceGetUUID)]
fn uuid(device: &Device, uuid: Out<u8>, capacity: u32) -> Result {
    give_text(uuid, capacity, &device.card.info().uuid_text())
}

#[entry(nvmlDeviceGetIndex, nvmlDeviceGetMinorNumber)]
fn index(process: &Process, device: Handle, index: Out<u32>) -> Result {
    Ok(index.set(index_of(process, device)? as u32)?)
}

#[entry(nvmlDeviceGetBrand)]
fn brand(device: &Device, brand: Out<u32>) -> Result {
    give(device, brand, |info| {
        if info.name.contains("GeForce") { NVML_BRAND_GEFORCE } else { NVML_BRAND_NVIDIA }
    })
}

#[entry(nvmlDeviceGetArchitecture)]
fn architecture(device: &Device, out: Out<u32>) -> Result {
    give(device, out, |info| match info.capability {
        (9, _) => NVML_DEVICE_ARCH_HOPPER,
        (8, 9) => NVML_DEVICE_ARCH_ADA,
        _ => NVML_DEVICE_ARCH_AMPERE,
    })
}

#[entry(nvmlDeviceGetCudaComputeCapability)]
fn capability(device: &Device, major: Out<u32>, minor: Out<u32>) -> Result {
    give(device, major, |info| info.capability.0)?;
    give(device, minor, |info| info.capability.1)
}

#[entry(nvmlDeviceGetNumGpuCores)]
fn cores(device: &Device, cores: Out<u32>) -> Result {
    give(device, cores, |info| info.multiprocessors * 128)
}

#[entry(nvmlDeviceGetMemoryBusWidth)]
fn bus_width(device: &Device, bits: Out<u32>) -> Result {
    give(device, bits, |info| info.memory_bus_bits)
}

/// Any process may use it, it drives no display, and it is a board of its own.
#[entry(nvmlDeviceGetComputeMode, nvmlDeviceGetDisplayMode, nvmlDeviceGetDisplayActive)]
#[entry(nvmlDeviceGetMultiGpuBoard, nvmlDeviceIsMigDeviceHandle)]
fn switched_off(device: &Device, mode: Out<u32>) -> Result {
    give(device, mode, |_| 0)
}

/// The driver stays loaded between contexts, and the board has one fan.
#[entry(nvmlDeviceGetPersistenceMode, nvmlDeviceGetPowerManagementMode, nvmlDeviceGetNumFans)]
fn switched_on(device: &Device, mode: Out<u32>) -> Result {
    give(device, mode, |_| 1)
}

/// A GeForce under Linux lacks what these ask about, so the refusal is the answer and needs no remark.
#[entry(nvmlDeviceGetMigMode, nvmlDeviceGetEccMode)]
#[entry(nvmlDeviceGetDriverModel, nvmlDeviceGetDriverModel_v2)]
fn absent_mode(_: &Device, _now: Hint<Address>, _pending: Hint<Address>) -> Result {
    Err(Status::NotSupported.into())
}

#[entry(nvmlDeviceGetSerial)]
fn serial(_: &Device, _text: Hint<Address>, _capacity: Hint<u32>) -> Result {
    Err(Status::NotSupported.into())
}

/// Errors are counted only in ECC mode. An uncorrectable one still gives its Xid.
#[entry(nvmlDeviceGetTotalEccErrors)]
fn ecc_errors(_: &Device, _kind: Hint<u32>, _since: Hint<u32>, _count: Hint<Address>) -> Result {
    Err(Status::NotSupported.into())
}

/// The caller's buffer has the size that NVML fixes.
#[entry(nvmlDeviceGetGspFirmwareVersion)]
fn firmware_version(_: &Device, version: Out<u8>) -> Result {
    give_text(version, NVML_GSP_FIRMWARE_VERSION_BUF_SIZE, egpusim_cuda::FIRMWARE_VERSION)
}

#[entry(nvmlDeviceGetPciInfo_v2, nvmlDeviceGetPciInfo_v3)]
fn pci(process: &Process, device: &Device, out: Out<PciInfo>) -> Result {
    fn padded<const N: usize>(text: String) -> [u8; N] {
        std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
    }
    let function = function_of(process, device)?;
    let (domain, bus) = (device.index as u32, function.bdf.bus().into());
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
fn link_generation(process: &Process, device: &Device, generation: Out<u32>) -> Result {
    Ok(generation.set(function_of(process, device)?.pcie_generation.into())?)
}

#[entry(nvmlDeviceGetCurrPcieLinkWidth)]
fn link_width(process: &Process, device: &Device, lanes: Out<u32>) -> Result {
    Ok(lanes.set(function_of(process, device)?.pcie_lanes.into())?)
}

#[entry(nvmlDeviceGetMaxClockInfo)]
fn highest_clock(device: &Device, clock: u32, mhz: Out<u32>) -> Result {
    let info = device.card.info();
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
fn default_power_limit(device: &Device, out: Out<u32>) -> Result {
    give(device, out, |info| info.default_power_limit_milliwatts)
}

#[entry(nvmlDeviceGetPowerManagementLimitConstraints)]
fn power_limits(device: &Device, least: Out<u32>, most: Out<u32>) -> Result {
    give(device, least, |info| info.min_power_limit_milliwatts)?;
    give(device, most, |info| info.max_power_limit_milliwatts)
}

#[entry(nvmlDeviceGetTemperatureThreshold)]
fn threshold(device: &Device, which: u32, celsius: Out<u32>) -> Result {
    let info = device.card.info();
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
