//! The settings in force, for people and as JSON.

use egpusim_admin::{Design, Settings};
use egpusim_driver::Policy;
use egpusim_driver::gpu::Info;
use serde_json::{Map, Value, json};

use crate::output::{Field, Output};

/// A setting's name, its value and that value as text.
type Row = (&'static str, Value, String);

/// Rows, under their headings.
pub struct Listing([(&'static str, Vec<Row>); 3]);

impl Listing {
    pub fn new(policy: &Policy, settings: &Settings, card: &Info) -> Self {
        let number = |name, value: u32, unit: &str| (name, json!(value), format!("{value}{unit}"));
        let switch =
            |name, on: bool| (name, json!(on), if on { "1 (on)" } else { "0 (off)" }.into());
        let rate = policy.error_rate_threshold;
        let policy = vec![
            number("max_retries", policy.max_retry_count, ""),
            number("retry_delay", policy.retry_delay_ms, " ms"),
            number("heartbeat_interval", policy.heartbeat_interval_ms, " ms"),
            number("heartbeat_timeout", policy.heartbeat_timeout_ms, " ms"),
            ("error_rate_threshold", json!(rate), format!("{rate:.4}")),
            number("thermal_limit", policy.thermal_limit, " °C"),
            switch("auto_recovery", policy.enable_auto_recovery),
            switch("data_integrity", policy.enable_data_integrity),
            switch("force_disconnect_on_incompatible", policy.force_disconnect_on_incompatible),
            number("safe_disconnect_timeout", policy.safe_disconnect_timeout_ms, " ms"),
        ];
        let memory =
            Design::of(card).own_memory_mhz(settings.memory_clock_mhz.unwrap_or(card.memory_mhz));
        let watts = settings.power_watts.unwrap_or(card.default_power_limit_milliwatts / 1000);
        let text = |name, value: String| (name, json!(value), value);
        let gpu = vec![
            number("gpu_clock", settings.gpu_clock_mhz.unwrap_or(card.boost_mhz), " MHz"),
            number("memory_clock", memory, " MHz"),
            number("power_limit", watts, " W"),
            ("fan", json!(settings.fan_percent.unwrap_or(0)), fan_text(settings)),
            text("pstate", format!("P{}", settings.pstate.unwrap_or(0))),
        ];
        let log = vec![text("log_level", settings.log_level.to_string())];
        Self([("Safety Policy", policy), ("GPU", gpu), ("Log", log)])
    }

    pub fn to_json(&self) -> Map<String, Value> {
        let rows = self.0.iter().flat_map(|(_, rows)| rows);
        rows.map(|(name, value, _)| (name.to_string(), value.clone())).collect()
    }

    pub fn to_text(&self, out: &Output) -> String {
        let sections = self.0.each_ref().map(|(title, rows)| {
            let fields: Vec<Field> =
                rows.iter().map(|(name, _, text)| (*name, text.clone())).collect();
            out.section(title, &fields)
        });
        sections.join("\n\n")
    }
}

pub fn fan_text(settings: &Settings) -> String {
    settings.fan_percent.map_or("auto".into(), |percent| format!("{percent}%"))
}
