//! The lines of a simulated run's own log that no real kernel writes: those of our driver.

use egpusim_driver::Rung;
use egpusim_machine::{ClearedBy, GpuPreset, LinkPreset};
use egpusim_spec::port::Bdf;

use super::Log;
use super::kernel::between;
use crate::boot::BAR3;
use crate::event::{Sign, Subject, Symptom};

/// Reads `link tb4, gpu rtx4090`.
pub fn presets(text: &str) -> Option<(LinkPreset, GpuPreset)> {
    let named = |key| between(text, key, &[',', ' ']);
    Some((named("link ")?.parse().ok()?, named("gpu ")?.parse().ok()?))
}

pub fn read(gpu: Bdf, message: &str, log: &mut Log) {
    if let Some(sign) = message.split_once(": ").and_then(|(_, text)| sign(text)) {
        log.add(Subject::Pci(gpu), sign, message);
    }
}

fn sign(text: &str) -> Option<Sign> {
    let number = |before| between(text, before, &[' ', '%'])?.parse::<f64>().ok();
    let has = |words| text.contains(words);
    if let Some(rung) = text.strip_prefix("tries a ") {
        return Some(Sign::Trying(match rung.trim().parse().ok()? {
            Rung::SoftReset => ClearedBy::SoftReset,
            Rung::HardReset => ClearedBy::HardReset,
            Rung::Reconnect => ClearedBy::Reconnect,
        }));
    }
    let symptom = match () {
        () if has("recovered") => return Some(Sign::Recovered),
        () if has("disconnected (") => return Some(Sign::GaveUp),
        () if has("refused (") => return Some(Sign::Refused),
        () if has("supply is strong enough") => return Some(Sign::Relief),
        () if has("all lanes are back") => return Some(Sign::LanesBack),
        () if has("is down to") || has("lanes do not bond") => Symptom::LaneLost,
        () if has("checksums of a copy disagree") => Symptom::Corruption,
        () if has("has not approved") || has("fails the challenge") => Symptom::Unauthorised,
        () if has("no space for BAR") => Symptom::NoBarSpace { window: None },
        () if has("fan has stopped") => Symptom::Hot { celsius: 0, fan_stopped: true },
        () if has("and the limit is") => {
            Symptom::Hot { celsius: number("is at ")? as u32, fan_stopped: false }
        }
        () if has("supply gives") => Symptom::WeakSupply { watts: Some(number("gives ")? as u32) },
        () if has("link replayed") => {
            Symptom::Replays { per_million: (number("replayed ")? * 1e4) as u32 }
        }
        () if has("room for only") => Symptom::NoBarSpace {
            window: Some(((number("only ")? as u64).min(1 << 20) << 20) + BAR3),
        },
        () => return None,
    };
    Some(symptom.into())
}
