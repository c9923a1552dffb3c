//! A scenario's keys set from a command line, with the file's own spellings and checks.

use egpusim_driver::Policy;
use egpusim_machine::MachineConfig;
use egpusim_sim::Span;
use serde_json::json;

use crate::codec::{ANY_TIME, Codec};
use crate::keys::{self, Key};
use crate::{Effect, FAULTS, read, spelling, units};

/// Reads a time such as `60s`.
pub fn parse_time(text: &str) -> Result<Span, String> {
    ANY_TIME.read(&json!(text))
}

/// Reads a size such as `16 MiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    units::SIZE.parse(text)
}

/// Applies one `KEY=VALUE` of `[policy]`.
pub fn set_policy(policy: &mut Policy, setting: &str) -> Result<(), String> {
    set(keys::policy_keys(policy), setting).map(drop)
}

/// Applies one `KEY=VALUE` of `[machine]`.
pub fn set_machine(config: &mut MachineConfig, setting: &str) -> Result<(), String> {
    let mut figures = keys::known_figures(config);
    let mut keys = keys::preset_keys(config);
    keys.extend(keys::figure_keys(&mut figures));
    let name = set(keys, setting)?;
    match figures.iter().find(|figure| figure.key == name) {
        Some(figure) => config.set(name, figure.value).map_err(|error| error.to_string()),
        None => Ok(()),
    }
}

/// Makes a fault of this kind from the `KEY=VALUE` settings of its own keys.
pub fn parse_effect(kind: &str, settings: &[impl AsRef<str>]) -> Result<Effect, String> {
    let mut effect = (spelling::choose("fault", kind, FAULTS)?.blank)();
    for setting in settings.iter().map(AsRef::as_ref) {
        let name = setting.split('=').next().unwrap_or_default().trim();
        let is_own = keys::effect_keys(&mut effect).iter().any(|key| key.name == name);
        if let Some(message) = read::not_for_fault(name, effect).filter(|_| !is_own) {
            return Err(message);
        }
        set(keys::effect_keys(&mut effect), setting)?;
    }
    Ok(effect)
}

/// Returns the name of the key that was set.
fn set(mut keys: Vec<Key<'_>>, setting: &str) -> Result<&'static str, String> {
    let (name, value) = setting.split_once('=').ok_or(format!("`{setting}` is not KEY=VALUE"))?;
    let name = spelling::choose("key", name, keys.iter().map(|key| key.name))?;
    for key in keys.iter_mut().filter(|key| key.name == name) {
        key.set(&json!(value.trim())).map_err(|message| format!("{name}: {message}"))?;
    }
    Ok(name)
}
