//! `info`: the driver, the platform and the device.

use std::env::consts::{ARCH, OS};

use egpusim_admin::{Design, Device};
use egpusim_driver::gpu::Info;
use serde_json::{Value, json};

use crate::Session;
use crate::failure::Result;
use crate::help::{API_VERSION, VERSION};
use crate::machine::Machine;
use crate::output::Field;

pub fn run(session: &Session) -> Result {
    let out = &session.out;
    let device = Machine::find(session)?.and_then(|machine| Device::on(&machine.gpu));
    let cuda_version = format!("{API_VERSION} (Bridge)");
    let gpu = device.as_ref().map(to_json);
    let json = json!({ "driver_version": VERSION, "cuda_version": cuda_version, "gpu": gpu });
    let driver = [
        ("Driver Version", VERSION.into()),
        ("CUDA Version", cuda_version),
        ("Platform", format!("{OS} {ARCH}")),
    ];
    let gpu = match &device {
        Some(device) => out.section("GPU", &fields(device)),
        None => "No eGPU is connected. Run `cudabridge-cli connect`.".into(),
    };
    out.either(&json, format!("{}\n\n{gpu}", out.section("CudaBridge", &driver)))
}

pub fn to_json(device: &Device) -> Value {
    json!({
        "name": device.name,
        "vendor_id": id(device.vendor_id),
        "device_id": id(device.device_id),
        "serial": device.serial,
        "connection": device.connection.to_string(),
        "max_bandwidth_mbps": device.megabits_per_second,
        "power_budget_watts": device.power_budget_watts,
        "compatible": device.card.is_some(),
    })
}

fn id(number: u16) -> String {
    format!("0x{number:04X}")
}

fn fields(device: &Device) -> Vec<Field> {
    let compatible = match (&device.card, &device.incompatibility) {
        (Some(_), _) => "Yes".into(),
        (None, why) => format!("No ({})", why.as_deref().unwrap_or("it was refused")),
    };
    let mut fields = vec![
        ("Name", device.name.clone()),
        ("Vendor ID", id(device.vendor_id)),
        ("Device ID", id(device.device_id)),
        ("Serial", device.serial.clone()),
        ("Connection", device.connection.to_string()),
        ("Bandwidth", format!("{} Mbps", device.megabits_per_second)),
        ("Power Budget", format!("{} W", device.power_budget_watts)),
        ("Compatible", compatible),
    ];
    fields.extend(device.card.iter().flat_map(|(card, _)| card_fields(card)));
    fields
}

fn card_fields(card: &Info) -> [Field; 8] {
    let design = Design::of(card);
    let gigabytes = card.vram_bytes as f64 / f64::from(1 << 30);
    let vram = if gigabytes < 1.0 { format!("{gigabytes:.2}") } else { format!("{gigabytes:.0}") };
    [
        ("Architecture", design.architecture.into()),
        ("Compute Capability", format!("{}.{}", card.capability.0, card.capability.1)),
        ("SMs", card.multiprocessors.to_string()),
        ("CUDA Cores", design.cores.to_string()),
        ("VRAM", format!("{vram} GB {}", design.memory)),
        ("Memory Bus", format!("{}-bit", card.memory_bus_bits)),
        ("GPU Clock", format!("{} MHz", card.boost_mhz)),
        ("Memory Clock", format!("{} MHz", design.own_memory_mhz(card.memory_mhz))),
    ]
}
