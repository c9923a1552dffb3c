//! The policy as C has it.

use egpusim_driver::Policy;
use egpusim_ffi::{c_struct, entry};

/// `EGPUSafetyPolicy`.
#[c_struct]
#[derive(Default)]
pub(super) struct SafetyPolicy {
    max_retry_count: i32,
    retry_delay_ms: i32,
    heartbeat_interval_ms: i32,
    heartbeat_timeout_ms: i32,
    error_rate_threshold: f32,
    thermal_limit: i32,
    enable_auto_recovery: i32,
    enable_data_integrity: i32,
    force_disconnect_on_incompatible: i32,
    safe_disconnect_timeout_ms: i32,
}

impl egpusim_ffi::Plain for SafetyPolicy {}

impl SafetyPolicy {
    /// `policy` with these fields, unless one is negative.
    pub fn over(self, mut policy: Policy) -> Option<Policy> {
        let whole = |number: i32| u32::try_from(number).ok();
        let or = |number: i32, default| whole(number).map(|ms| if ms == 0 { default } else { ms });
        let defaults = Policy::default();
        policy.max_retry_count = whole(self.max_retry_count)?;
        policy.retry_delay_ms = whole(self.retry_delay_ms)?;
        policy.heartbeat_interval_ms =
            or(self.heartbeat_interval_ms, defaults.heartbeat_interval_ms)?;
        policy.heartbeat_timeout_ms = or(self.heartbeat_timeout_ms, defaults.heartbeat_timeout_ms)?;
        policy.error_rate_threshold =
            Some(self.error_rate_threshold).filter(|&it| it >= 0.0)?.into();
        policy.thermal_limit = whole(self.thermal_limit)?;
        policy.enable_auto_recovery = self.enable_auto_recovery != 0;
        policy.enable_data_integrity = self.enable_data_integrity != 0;
        policy.force_disconnect_on_incompatible = self.force_disconnect_on_incompatible != 0;
        policy.safe_disconnect_timeout_ms = whole(self.safe_disconnect_timeout_ms)?;
        Some(policy)
    }
}

#[entry(egpu_safety_default_policy)]
fn default_policy() -> SafetyPolicy {
    let policy = Policy::default();
    SafetyPolicy {
        max_retry_count: policy.max_retry_count as i32,
        retry_delay_ms: policy.retry_delay_ms as i32,
        heartbeat_interval_ms: policy.heartbeat_interval_ms as i32,
        heartbeat_timeout_ms: policy.heartbeat_timeout_ms as i32,
        error_rate_threshold: policy.error_rate_threshold as f32,
        thermal_limit: policy.thermal_limit as i32,
        enable_auto_recovery: policy.enable_auto_recovery.into(),
        enable_data_integrity: policy.enable_data_integrity.into(),
        force_disconnect_on_incompatible: policy.force_disconnect_on_incompatible.into(),
        safe_disconnect_timeout_ms: policy.safe_disconnect_timeout_ms as i32,
    }
}
