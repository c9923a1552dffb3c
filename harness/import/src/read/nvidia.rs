//! The messages of NVIDIA's driver.

use super::Log;
use super::kernel::{between, parse_address};
use crate::event::{Sign, Subject, Symptom};

pub fn read(message: &str, log: &mut Log) {
    let address = ["(PCI:", "NVRM: GPU "]
        .into_iter()
        .find_map(|open| parse_address(between(message, open, &[')', ' '])?.trim_end_matches(':')));
    let (Some(bdf), Some(sign)) = (address, sign(message)) else { return };
    log.boot.devices.function(bdf).is_nvidia = true;
    log.add(Subject::Pci(bdf), sign, message);
}

fn sign(message: &str) -> Option<Sign> {
    if message.contains("Xid") {
        return Some(xid_sign(between(message, "): ", &[',', ' '])?.parse().ok()?));
    }
    if message.contains(" is 0M @ ") {
        let index = between(message, "BAR", &[' '])?.parse().ok();
        return Some(Sign::BarRefused { index, bytes: 0 });
    }
    if message.contains("fallen off the bus") {
        return Some(Symptom::OffBus.into());
    }
    message.contains("RmInitAdapter failed").then_some(Symptom::StartFailed.into())
}

/// The rest are faults of a program, or say what the driver does next.
fn xid_sign(xid: u32) -> Sign {
    Sign::Symptom(match xid {
        8 | 38 | 61 | 62 | 109 => Symptom::Hang,
        31 => Symptom::MmuFault,
        48 | 64 | 94 | 95 | 140 => Symptom::Ecc,
        54 => Symptom::WeakSupply { watts: None },
        79 => Symptom::OffBus,
        119 | 120 => Symptom::GspSilent,
        _ => return Sign::Aftermath,
    })
}
