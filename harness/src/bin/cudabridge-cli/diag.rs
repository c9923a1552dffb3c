//! `diag`: six checks, each of which asks the system or the hardware afresh.

use std::env::consts::{ARCH, OS};
use std::time::Duration;

use egpusim_admin::{Device, Settings, state_text};
use egpusim_driver::{GpuFunction, State};
use serde_json::json;

use crate::Session;
use crate::failure::{Exit, Failure, Result};
use crate::help::VERSION;
use crate::machine::{Machine, NOT_CONNECTED, describe, why_not_connected};
use crate::output::{BAD, GOOD};

const TEST_BYTES: usize = 4 << 20;
/// The longest that a fresh heartbeat is waited for.
const HEARTBEAT_PATIENCE: Duration = Duration::from_millis(1200);

/// What was found, good or bad.
type Finding = std::result::Result<String, String>;

pub fn run(session: &Session) -> Result {
    let out = &session.out;
    let machine = Machine::find(session);
    let on_machine = |check: fn(&Machine) -> Finding| match &machine {
        Ok(Some(machine)) => check(machine),
        Ok(None) => Err(NOT_CONNECTED.into()),
        Err(failure) => Err(failure.message().into()),
    };
    let checks: [(&str, &dyn Fn() -> Finding); 6] = [
        ("System requirements", &system),
        ("Driver", &|| on_machine(driver)),
        ("Connection", &|| on_machine(connection)),
        ("PCIe tunnel", &|| on_machine(tunnel)),
        ("CRC32", &|| on_machine(checksums)),
        ("Health", &|| on_machine(health)),
    ];
    let (mut results, mut failures) = (Vec::new(), 0);
    for (number, (name, check)) in (1..).zip(checks) {
        let finding = check();
        let (Ok(detail) | Err(detail)) = &finding;
        if finding.is_err() {
            failures += 1;
            tracing::warn!("diag: {name}: {detail}");
        }
        let (style, verdict) = if finding.is_ok() { (GOOD, "PASS") } else { (BAD, "FAIL") };
        if !out.is_json {
            out.line(format!("[{number}/6] {name:<20} {}  {detail}", out.paint(style, verdict)))?;
        }
        results.push(json!({ "name": name, "passed": finding.is_ok(), "detail": detail }));
    }
    let json = json!({ "passed": failures == 0, "checks": results });
    out.either(&json, format!("{} of 6 checks passed.", 6 - failures))?;
    if failures == 0 { Ok(()) } else { Err(Failure::silent(Exit::Device)) }
}

fn system() -> Finding {
    let home = egpusim_admin::log::home();
    Settings::lock(&home)
        .map_err(|error| format!("cannot write to {}: {error}", home.display()))?;
    Settings::load(&home).map_err(|error| error.to_string())?;
    Ok(format!("{OS} {ARCH}, settings in {}", home.display()))
}

fn driver(machine: &Machine) -> Finding {
    machine.block_on(machine.gpu.packets());
    let ports = machine.attached.driver().gpu_count();
    let seconds = machine.attached.now().as_secs();
    if !machine.attached.is_alive() {
        return Err("the machine has stopped".into());
    }
    Ok(format!("version {VERSION}, {ports} port(s), up for {seconds} s"))
}

fn connection(machine: &Machine) -> Finding {
    let status = machine.gpu.status();
    match Device::on(&machine.gpu).filter(|_| status.state == State::Connected) {
        Some(device) => Ok(format!("{} over {}", device.name, device.connection)),
        None => Err(why_not_connected(status)),
    }
}

fn tunnel(machine: &Machine) -> Finding {
    let (status, metrics) = machine.read();
    let (gpu, missing) = (&machine.gpu, || why_not_connected(status));
    let (function, enclosure) = gpu.function().zip(gpu.enclosure()).ok_or_else(missing)?;
    metrics.sensors.ok_or("the GPU's registers do not answer")?;
    let (rate, full) = (metrics.health.megabits_per_second, enclosure.megabits_per_second);
    if (1..full).contains(&rate) {
        return Err(format!("the link runs at {rate} of its {full} Mbps"));
    }
    let GpuFunction { pcie_generation, pcie_lanes, bdf, .. } = function;
    Ok(format!("Gen{pcie_generation} x{pcie_lanes}, the GPU answers at {bdf}"))
}

/// Sends a pattern to VRAM and back. A copy that the driver had to repeat fails this too.
fn checksums(machine: &Machine) -> Finding {
    let card = machine.gpu.card().map_err(|_| why_not_connected(machine.gpu.status()))?;
    let sent: Vec<u8> = (0..TEST_BYTES).map(|index| (index % 251) as u8).collect();
    let repeats_before = card.counters().repeated_copies;
    let round_trip = async {
        let context = machine.attached.runtime().create_context(machine.index).await?;
        let buffer = context.allocate(TEST_BYTES as u64).await?;
        context.upload(buffer, &sent).await?;
        context.download(buffer, TEST_BYTES).await
    };
    let received =
        machine.block_on(round_trip).map_err(|error| format!("a copy failed: {error}"))?;
    let (expected, got) = (crc32fast::hash(&sent), crc32fast::hash(&received));
    match card.counters().repeated_copies - repeats_before {
        _ if got != expected => Err(format!("sent {expected:#010X}, and got back {got:#010X}")),
        0 => Ok(format!("4 MiB came back unchanged ({got:#010X})")),
        repeats => Err(format!("data was damaged on the way, and sent again {repeats} time(s)")),
    }
}

/// Waits for a heartbeat first, so that the error rate covers the copies that were just made.
fn health(machine: &Machine) -> Finding {
    let (gpu, policy) = (&machine.gpu, machine.gpu.policy());
    let before = gpu.status();
    if before.state.is_usable() {
        let patience = (policy.heartbeat_interval() * 6 / 5).min(HEARTBEAT_PATIENCE);
        machine.block_on(gpu.port().within(patience, gpu.until(|now| now.state != before.state)));
    }
    let (status, metrics) = machine.read();
    if status.state != State::Connected {
        return Err(format!("{}: {}", state_text(status.state), describe(status.error)));
    }
    let sensors = metrics.sensors.ok_or("the sensors do not answer")?;
    let (celsius, rate) = (metrics.celsius(), metrics.health.link_error_rate);
    let troubles = [
        (sensors.celsius >= policy.thermal_limit.into(), format!("the GPU is at {celsius}°C")),
        (sensors.fan_stalled, "the fan has stopped".into()),
        (sensors.power_brake, "the supply is holding the clocks down".into()),
        (sensors.ecc_errors > 0, "VRAM has uncorrectable errors".into()),
        (
            rate > policy.error_rate_threshold,
            format!("{:.2}% of packets are replayed", rate * 100.0),
        ),
    ];
    match troubles.into_iter().find(|(is_there, _)| *is_there) {
        Some((_, trouble)) => Err(trouble),
        None => Ok(format!(
            "{celsius}°C, {} W, {:.4}% of packets replayed",
            metrics.watts(),
            rate * 100.0
        )),
    }
}
