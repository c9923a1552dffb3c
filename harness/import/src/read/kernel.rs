//! The kernel's messages about PCI, Thunderbolt, the IOMMU and sleep.

use std::sync::LazyLock;

use egpusim_spec::port::Bdf;
use regex::Regex;

use super::{Log, aer, nvidia, pattern, simulated};
use crate::event::{Sign, Subject, Symptom};

/// Splits a line where the kernel's own words start. What is before holds stamps and the host's name.
pub fn split(line: &str) -> Option<(&str, &str)> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?-u:\b)(?:NVRM: |DMAR: |AMD-Vi: |PM: |Linux version [0-9]|egpusim: link |tb_(?:tx|rx|event): ",
            r"|thunderbolt [0-9]+-[0-9a-f]+: |[A-Za-z][A-Za-z0-9_-]* [0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]:)",
        ))
    });
    static PROCESS: LazyLock<Regex> = LazyLock::new(|| pattern(r"[^ ]\[[0-9]+\]: "));
    let (prefix, message) = line.split_at(START.find(line)?.start());
    // A program that repeats a kernel's line would have it counted twice, and at the wrong time.
    (!PROCESS.is_match(prefix)).then_some((prefix, message))
}

/// Reads `0000:04:00.0`, with or without its domain and its function.
pub fn parse_address(text: &str) -> Option<Bdf> {
    let (slot, function) = text.split_once('.').unwrap_or((text, "0"));
    let mut parts =
        slot.rsplit(':').map(|part| u8::from_str_radix(part.trim_start_matches("0x"), 16).ok());
    let (device, bus, function) = (parts.next()??, parts.next()??, function.parse().ok()?);
    (device < 32 && function < 8).then(|| Bdf::new(bus, device, function))
}

/// The text between `open` and the next of `close`.
pub fn between<'a>(text: &'a str, open: &str, close: &[char]) -> Option<&'a str> {
    text.split_once(open)?.1.split(close).next()
}

pub fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

pub fn read(message: &str, reports: &mut aer::Reports, log: &mut Log) -> Option<()> {
    let (head, text) = message.split_once(": ")?;
    match head.split_once(' ').unwrap_or((head, "")) {
        ("NVRM", _) => nvidia::read(message, log),
        ("DMAR", _) => {
            let device = parse_address(between(text, "Request device [", &[']'])?)?;
            log.add(Subject::Pci(device), Symptom::IommuFault, message);
        }
        ("AMD-Vi", _) => {
            let device = parse_address(between(text, "IO_PAGE_FAULT device=", &[' '])?)?;
            log.add(Subject::Pci(device), Symptom::IommuFault, message);
        }
        ("PM", _) if text.starts_with("suspend entry") => {
            log.add(Subject::System, Symptom::Suspend, message)
        }
        ("PM", _) if text.starts_with("suspend exit") => {
            log.add(Subject::System, Sign::Relief, message)
        }
        ("egpusim", "") => log.boot.devices.named = simulated::presets(text),
        ("egpusim", address) => simulated::read(parse_address(address)?, message, log),
        ("thunderbolt", router) => read_thunderbolt(router, text, message, log)?,
        (driver, address) => {
            // Older kernels put a port's service after its address: `0000:00:07.0:pcie004`.
            let bdf = parse_address(address.split(":pcie").next()?)?;
            learn(driver, bdf, text, log);
            if !reports.read(bdf, text, message, log) {
                log.add(Subject::Pci(bdf), pci_sign(driver, text)?, message);
            }
        }
    }
    Some(())
}

fn read_thunderbolt(name: &str, text: &str, message: &str, log: &mut Log) -> Option<()> {
    let router = match name.split_once('-') {
        Some((domain, route)) => (domain.parse().ok()?, hex(route)?),
        // The host controller speaks of a router by its route.
        None => (0, text.split(':').next().and_then(hex).unwrap_or(0)),
    };
    let has = |words| text.contains(words);
    let sign = if has("device disconnected") {
        Symptom::LinkDown.into()
    } else if has("new device found") {
        Sign::LinkBack
    } else if has("timeout reading config space") || has("timeout writing config space") {
        Symptom::ControlTimeout.into()
    } else if has("lane bonding failed") || has("failed to enable lane bonding") {
        Symptom::LaneLost.into()
    } else {
        if name.contains('-') {
            log.boot.devices.name_router(router, text);
        }
        return None;
    };
    log.add(Subject::Router(router.0, router.1), sign, message);
    Some(())
}

/// Notes what a line tells of a function and its place.
fn learn(driver: &str, bdf: Bdf, text: &str, log: &mut Log) {
    let devices = &mut log.boot.devices;
    let class = between(text, " class 0x", &[' ']).and_then(hex);
    devices.is_complete |= class.is_some() && bdf == Bdf(0);
    let device = devices.function(bdf);
    match driver {
        "pcieport" | "pciehp" => device.is_port = true,
        "nvidia" | "nouveau" => device.is_nvidia = true,
        "amdgpu" => device.is_display = true,
        "pci" | "vfio-pci" | "pci-stub" | "snd_hda_intel" => {}
        _ => device.has_other_driver = true,
    }
    if class.is_some() || text.contains("error status/mask") {
        let ids = between(text, "[", &[']']).and_then(|ids| ids.split_once(':'));
        device.ids =
            ids.and_then(|(vendor, device)| Some((hex(vendor)? as u16, hex(device)? as u16)));
    }
    if let Some(class) = class {
        (device.is_display, device.is_port) = (class >> 16 == 0x03, class >> 8 == 0x0604);
    }
    if let Some(buses) =
        text.strip_prefix("PCI bridge to [bus ").and_then(|rest| rest.split(']').next())
    {
        let (first, last) = buses.split_once('-').unwrap_or((buses, buses));
        // While a bus is being scanned, its bridge claims every number after it.
        if let Some((first, last)) = hex(first).zip(hex(last)).filter(|&(_, last)| last < 0xff) {
            (device.buses, device.is_port) = (Some(first as u8..=last as u8), true);
        }
    }
    device.is_tunnelled |= text.contains("limited by 2.5 GT/s PCIe x4 link");
}

fn pci_sign(driver: &str, text: &str) -> Option<Sign> {
    let has = |words| text.contains(words);
    if driver == "pciehp" || text.starts_with("pciehp: ") {
        if has("ignored") {
            return None;
        }
        let is_back = has("Card present") || has("Link Up");
        let is_gone = has("Link Down") || has("Card not present");
        return is_gone.then_some(Symptom::LinkDown.into()).or(is_back.then_some(Sign::LinkBack));
    }
    if has("IO_PAGE_FAULT") {
        return Some(Symptom::IommuFault.into());
    }
    if has("change power state from D3") || has("; giving up") {
        return Some(Symptom::OffBus.into());
    }
    bar_sign(text)
}

/// Both the older `BAR 1: no space for [mem size …]` and the newer `BAR 1 [mem size …]: can't assign`.
fn bar_sign(text: &str) -> Option<Sign> {
    const ROM: u8 = 6;
    let index = match text.strip_prefix("BAR ") {
        Some(rest) => {
            Some(rest.split([':', ' ']).next()?.parse::<u8>().ok().filter(|&it| it != ROM)?)
        }
        None if text.starts_with("bridge window") => None,
        None => return None,
    };
    // Older kernels number a bridge's windows after the BARs.
    let index = index.filter(|&index| index < ROM);
    if text.contains("no space") || text.contains("failed to assign") {
        let bytes = between(text, "[mem size ", &[' ', ']']).and_then(hex)?;
        return Some(Sign::BarRefused { index, bytes });
    }
    let (start, end) = between(text, "[mem ", &[' ', ']'])?.split_once('-')?;
    let bytes = hex(end)?.checked_sub(hex(start)?)?.saturating_add(1);
    (text.contains("assigned") || text.contains("restored"))
        .then_some(Sign::BarAssigned { index: index?, bytes })
}
