//! The options that describe a machine, for every command that brings one up.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use egpusim_driver::Policy;
use egpusim_scenario::{Folder, Overwrites, Reader, Scenario, Workload, set_machine, set_policy};
use egpusim_trace::Outputs;

use super::Result;

/// The link and the GPU.
#[derive(clap::Args, Default, PartialEq)]
pub struct Presets {
    /// The link, such as tb3 or oculink
    #[arg(long, value_name = "LINK")]
    pub link: Option<String>,
    /// The GPU, such as rtx3090
    #[arg(long, value_name = "GPU")]
    pub gpu: Option<String>,
}

/// The machine, its faults and the policy that sets the invariants' bounds.
#[derive(clap::Args, Default, PartialEq)]
pub struct MachineOptions {
    /// Take the machine, the faults and the expectations from this file
    #[arg(long, value_name = "FILE")]
    pub scenario: Option<PathBuf>,
    #[command(flatten)]
    pub presets: Presets,
    /// How many GPUs there are, each on its own link [default: 1]
    #[arg(long, value_name = "N")]
    gpus: Option<String>,
    /// Set a key of [machine], such as bar_window=512MiB for a small BAR1
    #[arg(long, value_name = "KEY=VALUE")]
    machine: Vec<String>,
    /// Set a key of [policy], such as max_retry_count=1
    #[arg(long, value_name = "KEY=VALUE")]
    policy: Vec<String>,
    /// Use this seed in place of the scenario's own
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

/// The names of [`MachineOptions`], for options that rule them out.
pub const MACHINE_OPTIONS: [&str; 7] =
    ["scenario", "link", "gpu", "gpus", "machine", "policy", "seed"];

/// For the commands whose driver is ours.
#[derive(clap::Args, Default, PartialEq)]
pub struct RecoveryOption {
    /// What the program sees when the GPU is reset or reconnected [default: off]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    recovery: Option<Recovery>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Recovery {
    /// A sticky error, as on real hardware
    #[value(alias = "none")]
    Off,
    /// Only a delay: memory is restored and the lost work is done again
    Transparent,
}

impl RecoveryOption {
    pub fn is_transparent(&self) -> Option<bool> {
        self.recovery.map(|recovery| recovery == Recovery::Transparent)
    }
}

impl Presets {
    /// The default machine with these presets.
    pub fn scenario(&self) -> Result<Scenario> {
        let mut scenario = Scenario::default();
        for setting in self.settings() {
            set_machine(&mut scenario.machine, &setting)?;
        }
        Ok(scenario)
    }

    fn settings(&self) -> impl Iterator<Item = String> {
        let link = self.link.iter().map(|link| format!("link={link}"));
        link.chain(self.gpu.iter().map(|gpu| format!("gpu={gpu}")))
    }
}

impl MachineOptions {
    /// The scenario, with an outside program as its workload.
    pub fn scenario(&self, recovery: &RecoveryOption) -> Result<Scenario> {
        self.scenario_over(Policy::default(), recovery)
    }

    /// The same, with `policy` for the keys that neither the file nor an option gives.
    pub fn scenario_over(&self, policy: Policy, recovery: &RecoveryOption) -> Result<Scenario> {
        self.read(policy, recovery, &|_| Workload::Outside)
    }

    /// The scenario, with what `workload` makes of the one that its file names.
    pub fn scenario_with(&self, workload: &dyn Fn(&Workload) -> Workload) -> Result<Scenario> {
        self.read(Policy::default(), &RecoveryOption::default(), workload)
    }

    fn read(
        &self,
        policy: Policy,
        recovery: &RecoveryOption,
        workload: &dyn Fn(&Workload) -> Workload,
    ) -> Result<Scenario> {
        let overrides = |scenario: &mut Scenario| {
            let gpus = self.gpus.iter().map(|count| format!("gpus={count}"));
            for setting in self.presets.settings().chain(self.machine.clone()).chain(gpus) {
                set_machine(&mut scenario.machine, &setting)?;
            }
            if let Some(is_transparent) = recovery.is_transparent() {
                scenario.policy.enable_transparent_recovery = is_transparent;
            }
            scenario.seed = self.seed.unwrap_or(scenario.seed);
            scenario.workload = workload(&scenario.workload);
            self.policy.iter().try_for_each(|setting| set_policy(&mut scenario.policy, setting))
        };
        let (reader, here) =
            (Reader { policy, overrides: &overrides, ..Reader::default() }, Path::new(""));
        Ok(match &self.scenario {
            Some(path) => reader.load(path)?,
            None => reader.parse("", here, Folder::on_disk(here))?,
        })
    }

    /// Refuses outputs that would destroy the scenario, its files, the program or a file that the
    /// program is given. Then removes an earlier run's, in case this one fails before it records.
    pub fn claim_outputs(&self, outputs: &Outputs, command: &[OsString]) -> Result<Overwrites> {
        let mut overwrites = Overwrites::default();
        overwrites.protect_command(command, Path::new(""));
        overwrites.protect(Path::new("/dev/stdin"));
        if let Some(path) = &self.scenario {
            overwrites.protect_scenario_text(path);
        }
        outputs.claim(&mut overwrites)?;
        outputs.remove_stale();
        Ok(overwrites)
    }
}
