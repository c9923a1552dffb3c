//! A fault that a person or a program asks for now.

use egpusim_scenario::{Folder, Scenario, ScheduledFault, Trigger, parse_effect};
use egpusim_sim::Span;
use egpusim_testbed::Testbed;

/// Applies a fault to the testbed of `scenario`, unless a scenario file could not have named it.
pub fn inject(
    testbed: &Testbed,
    scenario: &Scenario,
    gpu: u8,
    kind: &str,
    settings: &[String],
) -> Result<(), String> {
    let effect = parse_effect(kind, settings)?;
    let fault =
        ScheduledFault { gpu, trigger: Trigger { moment: None, delay: Span::ZERO }, effect };
    let alone =
        Scenario { machine: scenario.machine.clone(), faults: vec![fault], ..Scenario::default() };
    let here = Folder::on_disk("".as_ref());
    Scenario::parse(&alone.to_toml(here.path), here.path, here).map_err(|error| error.message)?;
    testbed.inject(gpu, effect);
    Ok(())
}
