//! Draws whole scenarios, and varies those that reached something new.

use egpusim_driver::Policy;
use egpusim_machine::{Fidelity, GpuPreset, LinkPreset, MachineConfig};
use egpusim_scenario::{Effect, Expect, FAULTS, Scenario, ScheduledFault, Workload};
use egpusim_sim::{Span, Stream};
use rand::Rng;
use rand::seq::IndexedRandom;
use strum::VariantArray;

use crate::{faults, triggers};

const MOST_FAULTS: usize = 6;
/// About how long a drawn workload takes when nothing disturbs it.
pub const DRAWN_WORK_TIME: Span = Span::micros(800);

/// What a campaign may draw.
#[derive(Clone, Debug, Default)]
pub struct Mix {
    /// Keep this scenario's machine, policy and workload, and draw only the faults.
    pub base: Option<Scenario>,
    /// Also switch protections off. Invariants are then bound to fail.
    pub unprotected: bool,
    /// Also corrupt register accesses, commands and semaphores, which no checksum covers.
    pub corrupt_anything: bool,
}

/// One run's random choices.
pub struct Draw<'a> {
    pub mix: &'a Mix,
    /// How long the workload takes undisturbed, which is where timed faults are aimed.
    pub work_time: Span,
    pub random: Stream,
}

impl Draw<'_> {
    pub fn scenario(&mut self) -> Scenario {
        let mut scenario = self.setting();
        // Most kinds sit out each run, so that the loud ones do not hide the quiet ones.
        let share = *self.pick(&[0.1, 0.3, 1.0]);
        let mut kinds = applicable(&scenario.machine);
        let base_faults = self.mix.base.as_ref().map_or(&[][..], |base| &base.faults);
        let sure = if !base_faults.is_empty() && self.random.random_bool(0.5) {
            (self.pick(base_faults).effect.kind().blank)()
        } else {
            *self.pick(&kinds)
        };
        kinds.retain(|kind| *kind == sure || self.random.random_bool(share));
        for _ in 0..*self.pick(&[1, 2, 2, 3, 3, 4, MOST_FAULTS]) {
            let kind = *self.pick(&kinds);
            self.add_fault(&mut scenario, kind);
        }
        scenario
    }

    /// Changes one thing about a schedule that reached something new.
    pub fn variation(&mut self, parent: &Scenario) -> Scenario {
        let mut scenario = Scenario { seed: self.seed(), ..parent.clone() };
        let kind = *self.pick(&applicable(&scenario.machine));
        let last = scenario.faults.len().saturating_sub(1);
        match self.random.random_range(0..4) {
            0 if last > 0 => {
                scenario.faults[last].effect = faults::draw(self, kind, &scenario.policy)
            }
            1 if last > 0 => {
                let kind = scenario.faults.remove(last).effect;
                self.add_fault(&mut scenario, kind);
            }
            _ => {
                scenario.faults.truncate(MOST_FAULTS - 1);
                self.add_fault(&mut scenario, kind);
            }
        }
        scenario
    }

    pub fn pick<'t, T>(&mut self, choices: &'t [T]) -> &'t T {
        choices.choose(&mut self.random).expect("there is something to choose from")
    }

    /// A number whose every order of magnitude is equally likely, cut to two digits for people.
    pub fn magnitude(&mut self, least: u64, most: u64) -> u64 {
        let (least, most) = (least.max(1), most.max(least).max(1));
        let octave = self.random.random_range(least.ilog2()..=most.ilog2());
        let value =
            self.random.random_range(least.max(1 << octave)..=most.min(u64::MAX >> (63 - octave)));
        let step = 10u64.pow(value.ilog10().saturating_sub(1));
        (value / step * step).max(least)
    }

    pub fn span(&mut self, least: Span, most: Span) -> Span {
        Span::nanos(self.magnitude(least.as_nanos(), most.as_nanos()))
    }

    fn add_fault(&mut self, scenario: &mut Scenario, kind: Effect) {
        let gpu = self.random.random_range(0..scenario.machine.gpus);
        let effect = faults::draw(self, kind, &scenario.policy);
        let earlier: Vec<_> = scenario.faults.iter().filter(|fault| fault.gpu == gpu).collect();
        let trigger = triggers::draw(self, &earlier, &scenario.policy);
        scenario.faults.push(ScheduledFault { gpu, trigger, effect });
    }

    /// Everything but the faults.
    fn setting(&mut self) -> Scenario {
        let mut scenario = match &self.mix.base {
            Some(base) => without_faults(base),
            None => {
                Scenario { machine: self.machine(), policy: self.policy(), ..Scenario::default() }
            }
        };
        if scenario.workload == Workload::Outside {
            scenario.workload = self.workload();
        }
        if self.mix.unprotected {
            scenario.policy.enable_data_integrity &= self.random.random_bool(0.5);
            scenario.policy.enable_auto_recovery &= self.random.random_bool(0.5);
        }
        Scenario { seed: self.seed(), description: String::new(), ..scenario }
    }

    fn seed(&mut self) -> u64 {
        self.random.random::<u32>().into()
    }

    fn machine(&mut self) -> MachineConfig {
        let mut machine = MachineConfig {
            link: *self.pick(LinkPreset::VARIANTS),
            gpu: *self.pick(GpuPreset::VARIANTS),
            gpus: if self.random.random_bool(0.05) { 2 } else { 1 },
            fidelity: *self.pick(&[Fidelity::Auto, Fidelity::Auto, Fidelity::Packet]),
            ..MachineConfig::default()
        };
        if machine.link.is_tunnelled() {
            machine.security =
                self.pick(&["none", "user", "secure"]).parse().expect("a security level");
        }
        machine
    }

    fn policy(&mut self) -> Policy {
        let mut policy = Policy::default();
        if self.random.random_bool(0.5) {
            policy.max_retry_count = *self.pick(&[0, 1, 2, 3, 5]);
            policy.retry_delay_ms = *self.pick(&[0, 10, 100, 500, 2000]);
            policy.heartbeat_interval_ms = *self.pick(&[250, 500, 1000, 2000]);
            policy.heartbeat_timeout_ms = policy.heartbeat_interval_ms * self.pick(&[2, 3, 5]);
            policy.error_rate_threshold = *self.pick(&[0.001, 0.01, 0.05]);
            policy.thermal_limit = *self.pick(&[85, 90, 93]);
        }
        policy.enable_transparent_recovery = self.random.random_bool(0.25);
        policy
    }

    /// Each moves 4 to 64 KiB and launches a kernel.
    fn workload(&mut self) -> Workload {
        let bytes = self.random.random_range(2..=20) << 10;
        match self.random.random_range(0..4) {
            0 => Workload::Matmul { bytes: bytes.max(4 << 10), depth: 16 },
            1 => Workload::Streams { bytes, streams: self.random.random_range(2..=3) },
            _ => Workload::VectorAdd { bytes, repeat: 1 },
        }
    }
}

/// One effect of each kind that means something on this machine.
fn applicable(machine: &MachineConfig) -> Vec<Effect> {
    let kinds = FAULTS.iter().map(|kind| (kind.blank)());
    kinds.filter(|effect| machine.link.is_tunnelled() || !effect.needs_thunderbolt()).collect()
}

/// A user's scenario as the setting of many runs: with no faults, no files to write, and no
/// expectation but the findings that it is meant to show.
pub(crate) fn without_faults(base: &Scenario) -> Scenario {
    let expect = Expect { findings: base.expect.findings.clone(), ..Expect::default() };
    let mut scenario = Scenario { faults: Vec::new(), expect, ..base.clone() };
    scenario.workload.drop_outputs();
    scenario
}
#[cfg(test)]
mod tests {
    use std::path::Path;

    use egpusim_scenario::Folder;
    use egpusim_sim::Seed;

    use super::*;

    fn drawn(mix: &Mix) -> impl Iterator<Item = Scenario> {
        (0..300).map(move |run| {
            let mut draw =
                Draw { mix, work_time: DRAWN_WORK_TIME, random: Seed(run).stream("test") };
            let parent = draw.scenario();
            draw.variation(&parent)
        })
    }

    #[test]
    fn whatever_is_drawn_can_be_saved_and_read_back() {
        for scenario in drawn(&Mix { unprotected: true, corrupt_anything: true, base: None }) {
            let text = scenario.to_toml(Path::new(""));
            let read =
                Scenario::parse(&text, Path::new("drawn.toml"), Folder::on_disk(Path::new("")));
            assert_eq!(read.unwrap(), scenario, "{text}");
        }
    }

    #[test]
    fn the_default_mix_keeps_its_protections_and_lets_every_fault_end() {
        for scenario in drawn(&Mix::default()) {
            let text = scenario.to_toml(Path::new(""));
            assert!(scenario.policy.enable_data_integrity && scenario.policy.enable_auto_recovery);
            assert!(!text.contains("never") && !text.contains("target = \"any\""), "{text}");
            for fault in &scenario.faults {
                let timed = fault.effect.lifetime() == egpusim_scenario::Lifetime::Timed;
                assert!(!timed || matches!(fault.effect, Effect::Apply { duration: Some(_), .. }));
            }
        }
    }
}
