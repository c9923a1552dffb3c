//! The `nvidia-smi` that programs under `exec` find: enough for scripts that look for a GPU.
//!
//! Like any process under `exec` it has a machine of its own, which it reads once just after
//! connecting. So it shows an idle GPU, and leaves no trace or report. Under `exec --attach` it
//! reads the machine that is up.

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use egpusim_cuda::{CUDA_VERSION, DRIVER_VERSION};
use egpusim_driver::gpu::{Info, Sensors, Throttle, VramUse};
use egpusim_driver::{Gpu, GpuFunction};
use egpusim_serve::session::Settings;
use egpusim_testbed::Rig;

/// The name under which `egpusim` plays this part.
pub const NAME: &str = "nvidia-smi";

/// The exit statuses of NVIDIA's.
const BAD_ARGUMENT: u8 = 2;
const NOT_FOUND: u8 = 6;
const NO_DRIVER: u8 = 9;

const OVERVIEW: &str =
    "index,name,pci.bus_id,temperature.gpu,power.draw,memory.used,memory.total,utilization.gpu";

/// Shows the simulated GPUs of `egpusim exec`.
#[derive(Parser)]
#[command(name = NAME, version = DRIVER_VERSION)]
struct Args {
    /// List each GPU's name and UUID
    #[arg(short = 'L', long)]
    list_gpus: bool,
    /// Show only these GPUs, by index, UUID or bus id
    #[arg(short, long, value_delimiter = ',')]
    id: Vec<String>,
    /// Print these fields as CSV
    #[arg(long, value_name = "FIELDS", value_delimiter = ',', conflicts_with = "list_gpus")]
    query_gpu: Vec<String>,
    /// csv, with noheader or nounits
    #[arg(long, value_delimiter = ',', value_parser = ["csv", "noheader", "nounits"])]
    format: Vec<String>,
    /// List the fields
    #[arg(long)]
    help_query_gpu: bool,
}

struct Reading {
    index: usize,
    count: usize,
    info: Info,
    sensors: Sensors,
    vram: VramUse,
    function: GpuFunction,
}

/// A field's names, of which the first heads its column, then its unit and its value.
type Field = (&'static [&'static str], &'static str, fn(&Reading) -> String);

const FIELDS: &[Field] = &[
    (&["index"], "", |it| it.index.to_string()),
    (&["count"], "", |it| it.count.to_string()),
    (&["name", "gpu_name"], "", |it| it.info.name.clone()),
    (&["uuid", "gpu_uuid"], "", |it| it.info.uuid_text()),
    (&["serial", "gpu_serial"], "", |_| "[N/A]".into()),
    (&["driver_version"], "", |_| DRIVER_VERSION.into()),
    (&["compute_cap"], "", |it| format!("{}.{}", it.info.capability.0, it.info.capability.1)),
    (&["compute_mode"], "", |_| "Default".into()),
    (&["persistence_mode"], "", |_| "Enabled".into()),
    (&["display_mode"], "", |_| "Disabled".into()),
    (&["display_active"], "", |_| "Disabled".into()),
    (&["mig.mode.current"], "", |_| "[N/A]".into()),
    (&["pci.bus_id", "gpu_bus_id"], "", Reading::bus_id),
    (&["pci.device_id"], "", |it| {
        format!("0x{:04X}{:04X}", it.function.device_id, it.function.vendor_id)
    }),
    (&["pcie.link.gen.current"], "", |it| it.function.pcie_generation.to_string()),
    (&["pcie.link.gen.max"], "", |_| "[N/A]".into()),
    (&["pcie.link.width.current"], "", |it| it.function.pcie_lanes.to_string()),
    (&["pcie.link.width.max"], "", |_| "[N/A]".into()),
    (&["memory.total"], "MiB", |it| mebibytes(it.vram.total_bytes)),
    (&["memory.used"], "MiB", |it| mebibytes(it.vram.total_bytes - it.vram.free_bytes)),
    (&["memory.free"], "MiB", |it| mebibytes(it.vram.free_bytes)),
    (&["utilization.gpu"], "%", |it| it.sensors.utilization_percent.to_string()),
    (&["utilization.memory"], "%", |it| it.sensors.memory_utilization_percent.to_string()),
    (&["temperature.gpu"], "", |it| format!("{:.0}", it.sensors.celsius)),
    (&["fan.speed"], "%", |it| it.sensors.fan_percent.to_string()),
    (&["pstate"], "", |it| format!("P{}", it.sensors.performance_state())),
    (&["power.draw"], "W", |it| format!("{:.2}", it.sensors.watts)),
    (&["power.limit"], "W", |it| format!("{:.2}", it.sensors.power_limit_watts)),
    (&["enforced.power.limit"], "W", |it| format!("{:.2}", it.sensors.power_limit_watts)),
    (&["power.default_limit"], "W", |it| watts(it.info.default_power_limit_milliwatts)),
    (&["power.min_limit"], "W", |it| watts(it.info.min_power_limit_milliwatts)),
    (&["power.max_limit"], "W", |it| watts(it.info.max_power_limit_milliwatts)),
    (&["clocks.current.graphics", "clocks.gr"], "MHz", |it| it.sensors.clock_mhz.to_string()),
    (&["clocks.current.sm", "clocks.sm"], "MHz", |it| it.sensors.clock_mhz.to_string()),
    (&["clocks.current.memory", "clocks.mem"], "MHz", |it| it.sensors.memory_clock_mhz.to_string()),
    (&["clocks.max.graphics", "clocks.max.gr"], "MHz", |it| it.info.max_mhz.to_string()),
    (&["clocks.max.sm"], "MHz", |it| it.info.max_mhz.to_string()),
    (&["clocks.max.memory", "clocks.max.mem"], "MHz", |it| it.info.memory_mhz.to_string()),
    (&["clocks_event_reasons.supported", "clocks_throttle_reasons.supported"], "", |_| {
        format!("{:#018X}", Throttle::all().bits())
    }),
    (&["clocks_event_reasons.active", "clocks_throttle_reasons.active"], "", |it| {
        format!("{:#018X}", it.sensors.throttle.bits())
    }),
];

/// Does what `nvidia-smi` was asked. Like NVIDIA's, it writes even its complaints to standard output.
pub fn main() -> ExitCode {
    let (status, lines) = match answer(&Args::parse()) {
        Ok(lines) => (0, lines),
        Err((status, line)) => (status, vec![line]),
    };
    _ = writeln!(std::io::stdout(), "{}", lines.join("\n"));
    status.into()
}

fn answer(args: &Args) -> Result<Vec<String>, (u8, String)> {
    if args.help_query_gpu {
        return Ok(FIELDS.iter().map(|(names, ..)| names.join(" or ")).collect());
    }
    let mut readings = Settings::inherited()
        .map(Option::unwrap_or_default)
        .map_err(|error| error.to_string())
        .and_then(|it| read_all(&it))
        .map_err(|why| (NO_DRIVER, why))?;
    readings.retain(|it| args.id.is_empty() || args.id.iter().any(|id| it.is_named(id)));
    if readings.is_empty() {
        return Err((NOT_FOUND, "No devices were found".into()));
    }
    if args.list_gpus {
        let line = |it: &Reading| {
            format!("GPU {}: {} (UUID: {})", it.index, it.info.name, it.info.uuid_text())
        };
        return Ok(readings.iter().map(line).collect());
    }
    if !args.query_gpu.is_empty() {
        return table(&readings, args.query_gpu.iter().map(|name| name.trim()), &args.format);
    }
    let versions = format!(
        "NVIDIA-SMI {DRIVER_VERSION} (egpusim)    Driver Version: {DRIVER_VERSION}    CUDA Version: {}.{}",
        CUDA_VERSION / 1000,
        CUDA_VERSION % 1000 / 10
    );
    Ok([vec![versions], table(&readings, OVERVIEW.split(','), &[])?].concat())
}

fn table<'a>(
    readings: &[Reading],
    names: impl Iterator<Item = &'a str>,
    format: &[String],
) -> Result<Vec<String>, (u8, String)> {
    let field = |name: &str| {
        let found = FIELDS.iter().find(|(names, ..)| names.contains(&name));
        found.ok_or((BAD_ARGUMENT, format!("Field \"{name}\" is not a valid field to query.")))
    };
    let fields = names.map(field).collect::<Result<Vec<_>, _>>()?;
    let wants = |word: &str| format.iter().any(|given| given == word);
    let heading = |&&(names, unit, _): &&Field| match unit {
        "" => names[0].to_owned(),
        unit => format!("{} [{unit}]", names[0]),
    };
    let row = |reading: &Reading| {
        let cell = |&&(_, unit, value): &&Field| match unit.is_empty() || wants("nounits") {
            true => value(reading),
            false => format!("{} {unit}", value(reading)),
        };
        Vec::from_iter(fields.iter().map(cell)).join(", ")
    };
    let header =
        (!wants("noheader")).then(|| Vec::from_iter(fields.iter().map(heading)).join(", "));
    Ok(header.into_iter().chain(readings.iter().map(row)).collect())
}

fn read_all(settings: &Settings) -> Result<Vec<Reading>, String> {
    if let Some(machine) = settings.attached().map_err(|error| error.to_string())? {
        let (driver, count) = (machine.driver(), machine.driver().gpu_count());
        let read = |(gpu, index)| machine.block_on(Reading::take(gpu, index, count));
        return Ok(driver.gpus().iter().cloned().zip(0..).filter_map(read).collect());
    }
    let rig = Rig::new(&settings.scenario);
    let software = rig.connect();
    let count = software.driver.gpu_count();
    let read = |index: usize| rig.block_on(Reading::take(software.gpu(index as u8), index, count));
    Ok((0..count).flat_map(read).flatten().collect())
}

impl Reading {
    async fn take(gpu: Gpu, index: usize, count: usize) -> Option<Self> {
        let card = gpu.card().ok()?;
        let (sensors, vram) = (card.sensors().await?, card.vram_use().await.ok()?);
        Some(Self { index, count, info: card.info(), sensors, vram, function: gpu.function()? })
    }

    fn bus_id(&self) -> String {
        format!("{:08X}:{:02X}:00.0", self.index, self.function.bdf.bus())
    }

    fn is_named(&self, id: &str) -> bool {
        let bus_id = self.bus_id();
        let names: [&str; 4] =
            [&self.index.to_string(), &self.info.uuid_text(), &bus_id, &bus_id[4..]];
        names.iter().any(|name| name.eq_ignore_ascii_case(id))
    }
}

fn mebibytes(bytes: u64) -> String {
    (bytes >> 20).to_string()
}

fn watts(milliwatts: u32) -> String {
    format!("{:.2}", f64::from(milliwatts) / 1e3)
}
