//! The keys of `[policy]`.

use egpusim_driver::Policy;
use egpusim_sim::Span;
use serde_json::{Value, json};

use super::{Key, key};
use crate::codec::{Codec, Duration, PERCENT, Real, Switch, Whole};

const HOUR_MS: u32 = 3_600_000;

pub fn policy_keys(policy: &mut Policy) -> Vec<Key<'_>> {
    vec![
        key(
            "max_retry_count",
            &mut policy.max_retry_count,
            Whole(0..=1000),
            "How many whole ladders of recovery are tried",
        ),
        key(
            "retry_delay_ms",
            &mut policy.retry_delay_ms,
            Millis(0),
            "The wait before a hard reset",
        ),
        key(
            "heartbeat_interval_ms",
            &mut policy.heartbeat_interval_ms,
            Millis(1),
            "How often health is checked",
        ),
        key(
            "heartbeat_timeout_ms",
            &mut policy.heartbeat_timeout_ms,
            Millis(1),
            "How long the GPU may stay silent, or busy with no progress",
        ),
        key(
            "error_rate_threshold",
            &mut policy.error_rate_threshold,
            Real(0.0..=1.0, PERCENT),
            "The share of replayed TLPs that degrades the link; ten times this fails it",
        ),
        key(
            "thermal_limit",
            &mut policy.thermal_limit,
            Whole(1..=150),
            "The temperature in °C at which the GPU is disconnected",
        ),
        key(
            "enable_auto_recovery",
            &mut policy.enable_auto_recovery,
            Switch,
            "Whether a failure starts the ladder of recovery",
        ),
        key(
            "enable_data_integrity",
            &mut policy.enable_data_integrity,
            Switch,
            "Whether each transfer is checksummed at both ends",
        ),
        key(
            "force_disconnect_on_incompatible",
            &mut policy.force_disconnect_on_incompatible,
            Switch,
            "Whether an incompatible device ends disconnected rather than in error",
        ),
        key(
            "safe_disconnect_timeout_ms",
            &mut policy.safe_disconnect_timeout_ms,
            Millis(0),
            "How long a safe disconnect waits for work to drain",
        ),
        key(
            "kernel_timeout_ms",
            &mut policy.kernel_timeout_ms,
            Millis(0),
            "How long one kernel may run; 0 is no limit",
        ),
        key(
            "enable_transparent_recovery",
            &mut policy.enable_transparent_recovery,
            Switch,
            "Whether CUDA contexts keep checkpoints and a journal, and so outlive a reset",
        ),
    ]
}

/// Milliseconds, from this many to an hour: a bare number, or a time with its unit.
struct Millis(u32);

impl Codec<u32> for Millis {
    fn read(&self, value: &Value) -> Result<u32, String> {
        if !value.as_str().is_some_and(|text| text.trim().ends_with(char::is_alphabetic)) {
            return Whole(self.0..=HOUR_MS).read(value);
        }
        let range = Span::millis(self.0.into())..=Span::millis(HOUR_MS.into());
        let (picos, millisecond) = (Duration(range).read(value)?.as_picos(), 1_000_000_000);
        match picos % millisecond {
            0 => Ok((picos / millisecond) as u32),
            _ => Err(format!("{value} is not a whole number of milliseconds")),
        }
    }

    fn write(&self, value: &u32) -> Value {
        json!(value)
    }

    fn schema(&self) -> Value {
        json!({ "type": ["integer", "string"], "minimum": self.0, "maximum": HOUR_MS })
    }
}
