//! The checks that watch a run from outside the driver, by sampling the truth about the hardware.
//!
//! `integrity` is checked by the workloads, and `protocol` and `dma-safety` inside the models.

use egpusim_driver::{Policy, State};
use egpusim_machine::{Fault, Probe};
use egpusim_scenario::Invariant;
use egpusim_sim::{Kind, Level, Span, Time, Trace};
use egpusim_spec::port::PortId;

use crate::Bounds;
use crate::host::Host;
use crate::job::Phase;
use crate::story::Story;

/// Half the thermal margin. It is not a round number, so that samples do not keep step with a
/// heartbeat and mistake its work for the application's.
const SAMPLE_PERIOD: Span = Span::micros(249_989);

/// The die's true temperature, which the driver may be unable to read.
pub const TEMPERATURE: Kind = Kind::new("testbed", "temperature", Level::Wire, &["millicelsius"]);

pub fn violate(trace: &Trace, now: Time, invariant: Invariant, detail: &str) {
    const fn kind(name: &'static str) -> Kind {
        Kind::new("invariant", name, Level::Violation, &[])
    }
    let kind = match invariant {
        Invariant::Integrity => const { &kind("integrity") },
        Invariant::Liveness => const { &kind("liveness") },
        Invariant::Convergence => const { &kind("convergence") },
        Invariant::DmaSafety => const { &kind("dma-safety") },
        Invariant::Protocol => const { &kind("protocol") },
        Invariant::Thermal => const { &kind("thermal") },
        Invariant::Leaks => const { &kind("leaks") },
    };
    trace.describe(now, kind, &[], detail);
}

pub struct Watch {
    pub next_sample: Time,
    pub peak_celsius: f64,
    pub bounds: Bounds,
    thermal_limit: f64,
    gpus: Vec<Observed>,
}

/// What earlier samples of one GPU showed.
#[derive(Clone, Copy, Default)]
struct Observed {
    progress: u64,
    progressed_at: Time,
    hot_since: Option<Time>,
    /// The last sample at which the routers could not have been told to remove a tunnel.
    routers_silent_at: Option<Time>,
}

impl Watch {
    pub fn new(policy: &Policy, gpus: u8) -> Self {
        Self {
            next_sample: Time::ZERO,
            peak_celsius: 0.0,
            bounds: Bounds::new(policy),
            thermal_limit: policy.thermal_limit.into(),
            gpus: vec![Observed::default(); gpus.into()],
        }
    }

    /// When a GPU was last seen to be working and getting somewhere.
    pub fn progressed_at(&self, gpu: usize) -> Time {
        self.gpus[gpu].progressed_at
    }

    pub fn sample(&mut self, host: &Host) {
        let (machine, injector) = (host.machine.borrow(), host.injector.borrow());
        let now = machine.now();
        self.next_sample = now + SAMPLE_PERIOD;
        for (gpu, port) in (0..).zip(&host.ports) {
            let (probe, story) = (machine.probe(PortId(gpu)), port.story.borrow());
            self.peak_celsius = self.peak_celsius.max(probe.celsius);
            let observed = &mut self.gpus[usize::from(gpu)];
            observed.update(now, &probe, self.thermal_limit);
            if injector.any_active(gpu, &machine, |fault| fault == Fault::ControlTimeout) {
                observed.routers_silent_at = Some(now);
            }

            let trace = host.trace.for_unit(gpu);
            trace.wire(now, &TEMPERATURE, &[(probe.celsius * 1e3) as u64], &[]);
            let check = |invariant, problem: Option<String>| {
                problem.inspect(|detail| violate(&trace, now, invariant, detail)).is_some()
            };
            check(Invariant::Thermal, observed.overheating(now, &probe, &self.bounds));
            check(Invariant::Leaks, observed.leaks(now, &probe, &story, &self.bounds));
            let mut job = port.job.borrow_mut();
            let quiet_since = injector.last_change.max(story.left_rest_at);
            let stuck =
                check(Invariant::Liveness, observed.stall(now, job.phase, &story, &self.bounds))
                    | check(
                        Invariant::Convergence,
                        unsettled(now - quiet_since, &story, &self.bounds),
                    );
            if stuck {
                job.phase = Phase::CutOff;
            }
        }
    }
}

impl Observed {
    fn update(&mut self, now: Time, probe: &Probe, thermal_limit: f64) {
        if std::mem::replace(&mut self.progress, probe.progress) != probe.progress && probe.working
        {
            self.progressed_at = now;
        }
        let hot = probe.working && probe.sensor_reachable && probe.celsius > thermal_limit;
        self.hot_since = hot.then(|| self.hot_since.unwrap_or(now));
    }

    fn overheating(&self, now: Time, probe: &Probe, bounds: &Bounds) -> Option<String> {
        let span = now - self.hot_since?;
        (span > bounds.overheat).then(|| {
            format!(
                "the GPU has worked above the limit for {span}, and is at {:.1} °C",
                probe.celsius
            )
        })
    }

    fn leaks(&self, now: Time, probe: &Probe, story: &Story, bounds: &Bounds) -> Option<String> {
        let disconnected = story.state == State::Disconnected && !story.states.is_empty();
        if !disconnected || now - story.changed_at < SAMPLE_PERIOD {
            return None;
        }
        let excused = self.routers_silent_at.is_some_and(|time| now - time < bounds.notice);
        let held = [
            (probe.mappings, "DMA mappings"),
            (probe.live_channels, "channels"),
            (usize::from(probe.tunnel_up && !excused), "tunnels"),
        ];
        let held = held
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{what}: {count}"));
        let held = Vec::from_iter(held).join(", ");
        (!held.is_empty()).then(|| format!("left after the disconnect: {held}"))
    }

    fn stall(&self, now: Time, phase: Phase, story: &Story, bounds: &Bounds) -> Option<String> {
        let Phase::Calling { due } = phase else { return None };
        // A call may wait out a recovery, which `convergence` bounds.
        let waited =
            now - due.max(self.progressed_at).max(story.last_work_at).max(story.changed_at);
        let allowed = if story.is_at_rest() { bounds.notice } else { bounds.settle };
        (waited > allowed)
            .then(|| format!("a call has waited {waited} on hardware that makes no progress"))
    }
}

fn unsettled(quiet_for: Span, story: &Story, bounds: &Bounds) -> Option<String> {
    (quiet_for > bounds.settle && !story.is_at_rest())
        .then(|| format!("the driver is still {} {quiet_for} after the last fault", story.state))
}
