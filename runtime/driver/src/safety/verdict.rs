//! What readings mean under a policy. Nothing here touches the hardware.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::gpu::{Failure, Sensors};
use crate::{Cause, Policy, link};

/// What a PCIe slot must supply.
const LEAST_WATTS: u32 = 75;
/// A slower link works, with a warning.
const SLOW_MEGABITS_PER_SECOND: u32 = 8000;
/// An error rate of this many times the threshold is a failure.
const UNSTABLE_FACTOR: f64 = 10.0;
/// Enough TLPs to tell one replay from the default threshold of one in a hundred.
const FAIR_SAMPLE_TLPS: u64 = 500;

pub(super) fn check_supply(watts: Option<u32>) -> Result<(), Failure> {
    match watts {
        Some(watts) if watts < LEAST_WATTS => {
            let detail =
                format!("the enclosure supplies {watts} W, and a GPU needs {LEAST_WATTS} W");
            Err(Failure::new(Cause::IncompatibleDevice, detail))
        }
        _ => Ok(()),
    }
}

pub(super) fn bandwidth_warning(megabits_per_second: u32) -> Option<String> {
    (megabits_per_second < SLOW_MEGABITS_PER_SECOND)
        .then(|| format!("the link carries only {megabits_per_second} Mb/s"))
}

pub(super) fn check_temperature(celsius: f64, policy: &Policy) -> Result<(), Failure> {
    let limit = policy.thermal_limit;
    if celsius < f64::from(limit) {
        return Ok(());
    }
    let detail = format!("the GPU is at {celsius:.1} °C, and the limit is {limit} °C");
    Err(Failure::new(Cause::ThermalShutdown, detail))
}

/// Fails on a link that is down, or that reports an error which it could not mend.
pub(super) fn check_link(seen: &link::Health) -> Result<(), Failure> {
    if !seen.link_up {
        return Err(Failure::new(Cause::UnexpectedDisconnect, "the GPU has fallen off the bus"));
    }
    if seen.uncorrected.is_empty() {
        return Ok(());
    }
    let only_silence = seen.uncorrected.iter().all(|&name| name == "CmpltTO");
    let cause = if only_silence { Cause::Timeout } else { Cause::DataCorruption };
    let severity = if seen.fatal { "a fatal" } else { "an uncorrected" };
    Err(Failure::new(
        cause,
        format!("AER reports {severity} error: {}", seen.uncorrected.join(", ")),
    ))
}

/// Whatever stops a boot is a failure to start, unless it says more than that.
pub(super) fn as_start_failure(failure: Failure) -> Failure {
    match failure.cause {
        Cause::Timeout | Cause::DataCorruption => {
            Failure { cause: Cause::GpuInitFailed, ..failure }
        }
        _ => failure,
    }
}

/// Routers that fall silent while the tunnel is built have failed to build it.
pub(super) fn as_tunnel_failure(failure: Failure) -> Failure {
    match failure.cause {
        Cause::Timeout => Failure { cause: Cause::TunnelFailed, ..failure },
        _ => failure,
    }
}

/// Whether a connect that failed for this reason is worth trying again.
pub(super) fn may_pass(cause: Cause) -> bool {
    matches!(cause, Cause::TunnelFailed | Cause::Timeout | Cause::UnexpectedDisconnect)
}

pub(super) fn is_lost_link(cause: Cause) -> bool {
    matches!(cause, Cause::DeviceNotFound | Cause::UnexpectedDisconnect)
}

/// Whether a failure shows that the last recovery cured nothing. Its retries then stay spent,
/// or a link that passes every test and fails under load would be reset for ever.
pub(super) fn is_relapse(cause: Cause, uptime: Duration, policy: &Policy) -> bool {
    let lasting = matches!(cause, Cause::LinkUnstable | Cause::PowerInsufficient);
    lasting && uptime < policy.heartbeat_timeout().max(2 * policy.heartbeat_interval())
}

/// The first cause stands, unless recovery uncovers a physical one behind it.
pub(super) fn root_cause(first: Cause, latest: Cause) -> Cause {
    match latest {
        Cause::ThermalShutdown | Cause::PowerInsufficient => latest,
        _ => first,
    }
}

/// Why a working GPU counts as degraded, if it does.
pub(super) fn weakness(
    traffic: &Traffic,
    most_lanes: u8,
    power_brake: bool,
    policy: &Policy,
) -> Option<Failure> {
    if traffic.error_rate() > policy.error_rate_threshold {
        return Some(traffic.unstable());
    }
    if let Some(lanes) = traffic.lanes.filter(|&lanes| lanes < most_lanes) {
        let detail = format!("the link is down to {lanes} of its {most_lanes} lanes");
        return Some(Failure::new(Cause::BandwidthLow, detail));
    }
    power_brake
        .then(|| Failure::new(Cause::PowerInsufficient, "the supply is holding the clocks down"))
}

/// What the link did in one heartbeat.
#[derive(Debug, Default)]
pub(super) struct Traffic {
    sent: u64,
    replayed: u64,
    pub lanes: Option<u8>,
    pub corrected: BTreeSet<&'static str>,
}

impl Traffic {
    pub fn add(&mut self, seen: &link::Health) {
        self.sent += seen.tlps_sent;
        self.replayed += seen.tlps_replayed;
        self.lanes = seen.lanes.or(self.lanes);
        self.corrected.extend(&seen.corrected);
    }

    pub fn error_rate(&self) -> f64 {
        self.replayed as f64 / self.sent.max(1) as f64
    }

    /// Whether too few TLPs were sent to condemn the link, or to clear one that `was_unstable`.
    pub fn is_doubtful(&self, was_unstable: bool, policy: &Policy) -> bool {
        (was_unstable || self.error_rate() > policy.error_rate_threshold)
            && self.sent < FAIR_SAMPLE_TLPS
    }

    pub fn check_rate(&self, policy: &Policy) -> Result<(), Failure> {
        let unstable = self.error_rate() > UNSTABLE_FACTOR * policy.error_rate_threshold;
        if unstable { Err(self.unstable()) } else { Ok(()) }
    }

    pub fn describe_corrected(&self) -> String {
        let names = Vec::from_iter(self.corrected.iter().copied()).join(", ");
        format!("AER reports corrected errors ({names}); {} TLPs were replayed", self.replayed)
    }

    fn unstable(&self) -> Failure {
        let percent = 100.0 * self.error_rate();
        let detail = format!("the link replayed {percent:.1}% of {} TLPs", self.sent);
        Failure::new(Cause::LinkUnstable, detail)
    }
}

/// When the GPU last answered, and last got anywhere.
pub(super) struct Vitals {
    answered_at: Duration,
    progressed_at: Duration,
    progress: Option<u64>,
}

impl Vitals {
    pub fn new(now: Duration) -> Self {
        Self { answered_at: now, progressed_at: now, progress: None }
    }

    /// Work that was submitted counts as busy even if no engine has it: its doorbell may be lost.
    pub fn check(
        &mut self,
        now: Duration,
        sensors: Option<Sensors>,
        submitted: bool,
        policy: &Policy,
    ) -> Result<(), Failure> {
        let overdue = |since: Duration, what: &str| {
            let span = now - since;
            if span < policy.heartbeat_timeout() {
                return Ok(());
            }
            Err(Failure::new(Cause::Timeout, format!("the GPU {what} for {span:.1?}")))
        };
        let Some(sensors) = sensors else {
            return overdue(self.answered_at, "has read as all ones");
        };
        self.answered_at = now;
        check_temperature(sensors.celsius, policy)?;
        let busy = sensors.busy || submitted;
        let progress = busy.then_some(sensors.progress);
        if progress.is_none() || progress != self.progress {
            (self.progress, self.progressed_at) = (progress, now);
            return Ok(());
        }
        overdue(self.progressed_at, "has been busy with no progress")
    }
}

#[cfg(test)]
mod tests;
