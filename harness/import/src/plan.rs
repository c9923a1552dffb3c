//! Incidents turned into a scenario that runs in seconds, and in which every fault can fire.

use std::time::Duration;

use egpusim_driver::ConnectStep;
use egpusim_machine::{ClearedBy, Direction, Fault, MachineConfig, Target};
use egpusim_scenario::{
    CopyDirection, Effect, HostMemory, Milestone, Scenario, ScheduledFault, Trigger, Workload,
};
use egpusim_sim::Span;

use crate::boot::Findings;
use crate::event::{Flaw, Symptom};
use crate::incident::Incident;

/// The first fault lands in the workload's first upload.
const FIRST_FAULT: Duration = Duration::from_millis(2);
pub const LONGEST_GAP: Duration = Duration::from_secs(10);
const LONGEST_FAULT: Duration = Duration::from_secs(30);
/// A little over a heartbeat, so that even an idle link has traffic for a fault to hit.
const SHORTEST_FAULT: Duration = Duration::from_millis(1100);
/// Longer than the default policy takes to notice a hang and climb its ladder.
const SLOW_RECOVERY: Duration = Duration::from_secs(10);
const QUICK_RECOVERY: Duration = Duration::from_secs(3);
pub const MOST_FAULTS: usize = 50;
/// More corrected errors than this are noise, not single events.
const FEW_ERRORS: u64 = 3;
/// The reports of one damaged packet and its replay come within this time.
const ONE_MISHAP: Duration = Duration::from_micros(500);
/// A log counts errors but not traffic. This rate gives the workload some dozens, all harmless.
const MILD_BIT_ERROR_RATE: f64 = 1e-7;
const BITS_IN_A_TLP: f64 = 1200.0;
/// Too little for the smallest BARs.
const HOPELESS_WINDOW: u64 = 16 << 20;

#[derive(Debug)]
pub struct Plan {
    pub scenario: Scenario,
    /// One for each of the scenario's faults.
    pub steps: Vec<Step>,
    /// The numbers of the boot's incidents that have no fault in the scenario, and their causes.
    pub left_out: Vec<(usize, Symptom)>,
}

/// Where a fault came from.
#[derive(Debug)]
pub struct Step {
    /// Counted from 1 within the boot.
    pub number: usize,
    pub incident: Incident,
    /// The quiet time before it in the log, if the scenario's is shorter.
    pub shortened_from: Option<Duration>,
}

impl Plan {
    pub fn new(findings: Findings, only: Option<usize>) -> Self {
        let mut incidents: Vec<_> = (1..).zip(findings.incidents).collect();
        if let Some(only) = only {
            incidents.retain(|(number, _)| *number == only);
        }
        let mut builder = Builder::default();
        let mut rest = &incidents[..];
        while let [(number, incident), later @ ..] = rest {
            let (flap, taken) = flap(rest).map_or((None, 1), |(flap, taken)| (Some(flap), taken));
            // A GPU that never starts has no traffic for earlier noise to hit.
            let is_moot =
                incident.is_noise() && later.first().is_some_and(|(_, next)| prevents_start(next));
            if is_moot || !builder.add(*number, &rest[..taken], flap, later.is_empty()) {
                builder.left_out.push((*number, incident.cause));
            }
            rest = &rest[taken..];
        }
        let Findings { link, gpu, .. } = findings;
        builder.finish(MachineConfig { link, gpu, ..MachineConfig::default() })
    }
}

#[derive(Default)]
struct Builder {
    faults: Vec<ScheduledFault>,
    steps: Vec<Step>,
    left_out: Vec<(usize, Symptom)>,
    /// When the last fault ended, in the log and in the scenario.
    last_end: Option<(Duration, Duration)>,
    /// GPUs that no later fault could reach.
    gone: Vec<u8>,
}

impl Builder {
    /// Adds one fault for a run of incidents, and says whether there was a place for it.
    fn add(
        &mut self,
        number: usize,
        run: &[(usize, Incident)],
        flap: Option<Effect>,
        is_last: bool,
    ) -> bool {
        let (incident, last) = (&run[0].1, &run[run.len() - 1].1);
        // One place is kept for the last incident, which is often the fatal one.
        if self.gone.contains(&incident.gpu)
            || self.faults.len() + usize::from(!is_last) >= MOST_FAULTS
        {
            return false;
        }
        let effect = flap.unwrap_or_else(|| effect(incident, self.last_end.is_none()));
        let is_untouched = self.faults.iter().all(|fault| fault.gpu != incident.gpu);
        let moment = early_moment(incident).filter(|_| is_untouched);
        let (mut delay, mut shortened_from) = (Duration::ZERO, None);
        if moment.is_none() {
            (delay, shortened_from) = self.start_of(incident);
            self.last_end = Some((last.end.unwrap_or(last.start), delay + length(effect)));
        }
        if is_final(effect) {
            self.gone.push(incident.gpu);
        }
        let trigger = Trigger { moment: moment.map(Into::into), delay: delay.into() };
        self.faults.push(ScheduledFault { gpu: incident.gpu, trigger, effect });
        let mut incident = incident.clone();
        incident.lines = run.iter().map(|(_, incident)| incident.lines).sum();
        self.steps.push(Step { number, incident, shortened_from });
        true
    }

    /// Keeps the log's gap, but no longer than it need be, nor so short that the driver is still
    /// busy with the last fault and would reset this one away unseen.
    fn start_of(&self, incident: &Incident) -> (Duration, Option<Duration>) {
        let (Some((logged_end, end)), Some(previous)) = (self.last_end, self.steps.last()) else {
            return (FIRST_FAULT, None);
        };
        let gap = incident.start.saturating_sub(logged_end);
        let shortest = match (previous.incident.cause, incident.cause) {
            (Symptom::LinkDown, Symptom::LinkDown) => Duration::from_millis(100),
            (Symptom::Corrected(_), _) => SHORTEST_FAULT,
            (Symptom::Hang | Symptom::GspSilent | Symptom::StartFailed, _) => SLOW_RECOVERY,
            _ => QUICK_RECOVERY,
        };
        (end + whole_millis(gap.clamp(shortest, LONGEST_GAP)), (gap > LONGEST_GAP).then_some(gap))
    }

    fn finish(self, machine: MachineConfig) -> Plan {
        let Self { faults, steps, left_out, .. } = self;
        let needs_heat = |fault: &ScheduledFault| {
            use Fault::{FanFailure, PowerSag};
            matches!(fault.effect, Effect::Apply { fault: FanFailure | PowerSag { .. }, .. })
        };
        let workload = match faults.iter().rfind(|fault| needs_heat(fault)) {
            Some(fault) => {
                Workload::Burn { duration: fault.trigger.delay + Span::secs(300), intensity: 1.0 }
            }
            None => Workload::Copy {
                bytes: 8 << 20,
                direction: CopyDirection::Both,
                memory: HostMemory::Pinned,
                repeat: 1,
            },
        };
        let mut kinds: Vec<_> = faults.iter().map(|fault| fault.effect.kind().name).collect();
        kinds.dedup();
        let more = if kinds.len() > 3 { " and more" } else { "" };
        let gpus = faults.iter().map(|fault| fault.gpu + 1).max().unwrap_or(1);
        let kinds = kinds[..kinds.len().min(3)].join(", then ");
        let scenario = Scenario {
            description: format!("Imported from a log: {kinds}{more}"),
            machine: MachineConfig { gpus, ..machine },
            workload,
            faults,
            ..Scenario::default()
        };
        Plan { scenario, steps, left_out }
    }
}

fn prevents_start(incident: &Incident) -> bool {
    early_moment(incident).is_some() && is_final(effect(incident, true))
}

/// The moment for a fault that was there before any work.
fn early_moment(incident: &Incident) -> Option<Milestone> {
    match incident.cause {
        Symptom::NoBarSpace { .. } | Symptom::Unauthorised => Some(Milestone::PowerOn),
        Symptom::StartFailed | Symptom::IommuFault | Symptom::GspSilent if incident.at_start => {
            Some(Milestone::Step(ConnectStep::GpuStart))
        }
        _ => incident.at_start.then_some(Milestone::PowerOn).filter(|_| incident.has_given_up()),
    }
}

/// `is_first` says that the workload will still be moving data.
fn effect(incident: &Incident, is_first: bool) -> Effect {
    let (place, direction, reset) = (incident.place, Direction::Any, incident.cleared_by());
    let count = incident.errors.clamp(1, FEW_ERRORS) as u32;
    let bounded = |end: Duration, shortest| {
        Span::from(whole_millis(end.saturating_sub(incident.start).clamp(shortest, LONGEST_FAULT)))
    };
    // Whole-second stamps, or none, can make a fault seem to take no time.
    let is_instant = incident.end == Some(incident.start);
    let shortest = if is_instant { SHORTEST_FAULT } else { Duration::from_millis(1) };
    let until_end = incident.end.map(|end| bounded(end, shortest));
    let while_seen =
        (reset != ClearedBy::Never).then(|| bounded(incident.last_seen, SHORTEST_FAULT));
    let is_spell = incident.errors > FEW_ERRORS
        || incident.errors > 1 && incident.last_seen > incident.start + ONE_MISHAP;
    let (fault, duration) = match incident.cause {
        Symptom::Corrected(_) if is_first && is_spell => {
            (Fault::BitErrors { rate: MILD_BIT_ERROR_RATE, place }, while_seen)
        }
        Symptom::Corrected(Flaw::ReplayTimeout) => {
            (Fault::DropPacket { count, place, direction }, None)
        }
        Symptom::Corrected(_) => (Fault::CrcError { count, place, direction }, None),
        Symptom::Replays { per_million } => {
            (Fault::BitErrors { rate: bit_error_rate(per_million), place }, while_seen)
        }
        Symptom::Uncorrected | Symptom::CompletionTimeout => {
            (Fault::CompletionTimeout { count, direction }, None)
        }
        Symptom::Malformed => (Fault::MalformedTlp { count, direction }, None),
        Symptom::Poisoned => (Fault::Poison { count, direction }, None),
        Symptom::Corruption => {
            (Fault::SilentCorruption { count, target: Target::Payload, direction }, None)
        }
        Symptom::FlowControl => (Fault::CreditStall, while_seen),
        Symptom::IommuFault => (Fault::IommuFault, while_seen),
        Symptom::ControlTimeout => (Fault::ControlTimeout, while_seen),
        Symptom::StartFailed | Symptom::GspSilent => (Fault::GspTimeout(reset), None),
        Symptom::Hang => (Fault::GpuHang(reset), None),
        Symptom::MmuFault => (Fault::MmuFault(reset), None),
        Symptom::Ecc => (Fault::EccError(reset), None),
        Symptom::OffBus => (Fault::OffBus(reset), None),
        Symptom::LinkDown => (Fault::LinkDrop, until_end),
        Symptom::LaneLost => (Fault::LaneLoss, until_end),
        Symptom::Suspend => (Fault::Sleep, until_end),
        Symptom::Unauthorised => (Fault::AuthRefused, None),
        Symptom::NoBarSpace { window } => {
            (Fault::BarSpace { window_bytes: window.unwrap_or(HOPELESS_WINDOW).min(1 << 40) }, None)
        }
        Symptom::WeakSupply { watts } => {
            (Fault::PowerSag { watts: watts.unwrap_or(200).min(10_000).into() }, until_end)
        }
        Symptom::Hot { fan_stopped: true, .. } => (Fault::FanFailure, None),
        Symptom::Hot { celsius, .. } => {
            let duration = until_end.map(|span| span.max(SHORTEST_FAULT.into()));
            (Fault::ThermalTrip { celsius: celsius.min(150).into() }, duration)
        }
    };
    Effect::Apply { fault, duration }
}

/// The rate, to one digit, that makes so many TLPs in a million replay.
fn bit_error_rate(per_million: u32) -> f64 {
    /// Measured on the tb4 preset: during a copy, each damaged TLP takes those behind it along.
    const REPLAYS_FOR_EACH_ERROR: f64 = 14.0;
    /// A link this bad fails the driver's check, which sends one TLP at a time.
    const FAILING_SHARE: f64 = 0.1;
    let share = f64::from(per_million) / 1e6;
    let damaged = if share > FAILING_SHARE { share } else { share / REPLAYS_FOR_EACH_ERROR };
    let rate = (damaged / BITS_IN_A_TLP).min(1.0);
    format!("{rate:.0e}").parse().unwrap_or(rate)
}

/// The drops at the head of `incidents` as one flap, if they are regular, and how many it takes in.
fn flap(incidents: &[(usize, Incident)]) -> Option<(Effect, usize)> {
    /// Training makes the link come back this much later than the cable.
    const SLACK: Duration = Duration::from_millis(60);
    let [(_, first), (_, second), ..] = incidents else { return None };
    let period = second.start.saturating_sub(first.start);
    let is_near = |a: Duration, b: Duration| a.abs_diff(b) <= period / 10 + SLACK;
    let fits = |((_, drop), nth): &(&(usize, Incident), u32)| {
        (drop.cause, drop.gpu) == (Symptom::LinkDown, first.gpu)
            && is_near(drop.start, first.start + period * *nth)
            && drop.end.is_some_and(|end| is_near(end, drop.start + period / 2))
    };
    if !(SLACK..=LONGEST_GAP).contains(&period) {
        return None;
    }
    let count = incidents.iter().zip(0..).take_while(fits).count();
    let effect =
        Effect::Flap { count: count.min(MOST_FAULTS) as u32, period: whole_millis(period).into() };
    (count > 1).then_some((effect, count))
}

fn length(effect: Effect) -> Duration {
    match effect {
        Effect::Apply { duration, .. } => duration.unwrap_or_default().into(),
        Effect::Flap { count, period } => (period * count.into() - period / 2).into(),
    }
}

/// Whether the default policy never gets the GPU back.
fn is_final(effect: Effect) -> bool {
    use Fault::*;
    let Effect::Apply { fault, duration } = effect else { return false };
    match fault {
        GpuHang(reset) | GspTimeout(reset) | MmuFault(reset) | EccError(reset) | OffBus(reset) => {
            reset == ClearedBy::Never
        }
        LinkDrop | Sleep | IommuFault | CreditStall | AuthRefused | FanFailure => {
            duration.is_none()
        }
        BarSpace { window_bytes } => window_bytes == HOPELESS_WINDOW,
        ThermalTrip { celsius } => {
            celsius >= egpusim_driver::Policy::default().thermal_limit.into()
        }
        _ => false,
    }
}

fn whole_millis(duration: Duration) -> Duration {
    Duration::from_millis(duration.as_millis() as u64)
}
