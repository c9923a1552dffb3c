//! From what the user typed to a setting that the card will take.

use egpusim_admin::{Design, Settings};
use egpusim_driver::gpu::Info;

use super::listing::fan_text;
use super::refusal;
use crate::arguments::Change;
use crate::failure::Result;

const KEYS: [&str; 6] = [
    "thermal_limit",
    "auto_recovery",
    "data_integrity",
    "heartbeat_interval",
    "max_retries",
    "log_level",
];

/// Makes one change, and says what it was.
pub fn apply(change: Change, settings: &mut Settings, card: &Info) -> Result<String> {
    match change {
        Change::Set { key, .. } if !KEYS.contains(&key.as_str()) => {
            Err(refusal(format!("unknown key `{key}`; the keys are {}", KEYS.join(", "))))
        }
        Change::Set { key, value } => {
            settings.set(&key, &value).map_err(refusal)?;
            Ok(format!("{key} = {value}"))
        }
        Change::Clock { gpu_mhz, mem_mhz } => {
            let core = within(&gpu_mhz, "the GPU clock", "MHz", card.idle_mhz, card.max_mhz)?;
            let memory = memory_clock(&mem_mhz, card)?;
            (settings.gpu_clock_mhz, settings.memory_clock_mhz) = (Some(core), Some(memory));
            let memory = Design::of(card).own_memory_mhz(memory);
            Ok(format!("GPU clock {core} MHz, memory clock {memory} MHz"))
        }
        Change::Power { watts } => {
            let (least, most) = (card.min_power_limit_milliwatts, card.max_power_limit_milliwatts);
            let watts = within(&watts, "the power limit", "W", least.div_ceil(1000), most / 1000)?;
            settings.power_watts = Some(watts);
            Ok(format!("power limit {watts} W"))
        }
        Change::Fan { percent } => {
            let percent = if percent.trim().eq_ignore_ascii_case("auto") { "0" } else { &percent };
            settings.fan_percent =
                Some(within(percent, "the fan", "%", 0, 100)?).filter(|&it| it > 0);
            Ok(format!("fan {}", fan_text(settings)))
        }
        Change::Pstate { state } => {
            let number = state.trim().strip_prefix(['P', 'p']).unwrap_or(&state);
            let set = settings.set("pstate", number);
            set.map_err(|_| refusal(format!("the P-state must be from P0 to P12, not `{state}`")))?;
            Ok(format!("P-state P{}", settings.pstate.unwrap_or(0)))
        }
    }
}

/// A whole number, with or without its unit.
fn within(text: &str, what: &str, unit: &str, least: u32, most: u32) -> Result<u32> {
    let lower = text.trim().to_ascii_lowercase();
    let number =
        lower.strip_suffix(&unit.to_ascii_lowercase()).unwrap_or(&lower).trim().parse().ok();
    let why =
        || format!("{what} must be a whole number from {least} to {most} {unit}, not `{text}`");
    number.filter(|number| (least..=most).contains(number)).ok_or_else(|| refusal(why()))
}

/// Takes the memory's own clock, as `info` shows it, and gives nvidia-smi's figure. A number over
/// twice the highest such clock can only be nvidia-smi's already.
fn memory_clock(text: &str, card: &Info) -> Result<u32> {
    let design = Design::of(card);
    let least = design.own_memory_mhz(card.idle_memory_mhz);
    let most = design.own_memory_mhz(card.memory_mhz);
    let read = |least, most| within(text, "the memory clock", "MHz", least, most);
    let own = read(least, most).map(|mhz| mhz * design.memory_clock_ratio);
    let reported = read(2 * most, card.memory_mhz).or(own)?;
    Ok(reported.clamp(card.idle_memory_mhz, card.memory_mhz))
}
