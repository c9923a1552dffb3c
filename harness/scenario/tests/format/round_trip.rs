use std::path::Path;

use egpusim_machine::{GpuPreset, LinkPreset};
use egpusim_scenario::*;
use egpusim_sim::Span;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use strum::VariantArray;

use crate::parse;

/// Values of every type. A key keeps the last one that it accepts.
fn values() -> impl Strategy<Value = Vec<Value>> {
    let words = vec!["slot", "to-host", "any", "never", "upload", "pageable"];
    let value = prop_oneof![
        (0..100u64).prop_map(Value::from),
        (0.0..1.0).prop_map(Value::from),
        (0..1u64 << 59).prop_map(|picos| json!(format!("{picos} ps"))),
        (0..1u64 << 20).prop_map(|kib| json!(format!("{kib} KiB"))),
        select(words).prop_map(Value::from),
    ];
    vec(value, 0..8)
}

fn offer(keys: Vec<Key<'_>>, values: &[Value]) {
    for mut key in keys {
        values.iter().for_each(|value| drop(key.set(value)));
    }
}

fn fault() -> impl Strategy<Value = ScheduledFault> {
    let moment = proptest::option::of((select(Milestone::all()), 1..5u32));
    (0..FAULTS.len(), values(), moment, 0..3u64).prop_map(|(kind, values, moment, delay)| {
        let mut effect = (FAULTS[kind].blank)();
        offer(effect_keys(&mut effect), &values);
        let moment = moment.map(|(milestone, nth)| match milestone {
            Milestone::PowerOn => milestone.into(),
            _ => Moment { milestone, nth },
        });
        ScheduledFault { gpu: 0, trigger: Trigger { moment, delay: Span::nanos(delay) }, effect }
    })
}

fn workload() -> impl Strategy<Value = Workload> {
    let built_in = (0..6usize, values()).prop_map(|(kind, values)| {
        let mut workload = (WORKLOADS[kind].blank)();
        offer(workload_keys(&mut workload, Folder::on_disk(Path::new(""))), &values);
        workload
    });
    let scalar = (select(Element::VARIANTS), any::<u64>()).prop_map(|(element, bits)| {
        let bits = match element {
            Element::F32 => (bits as i64 as f32 / 7.0).to_bits().into(),
            Element::F64 => (bits as i64 as f64 / 7.0).to_bits(),
            _ => bits >> (64 - 8 * element.bytes()),
        };
        Argument::Scalar { element, bits }
    });
    let contents = vec![Contents::Zeros, Contents::Random(Element::F32), Contents::File(stored())];
    let buffer = (1..5000u64, select(contents)).prop_map(|(bytes, contents)| {
        Argument::Buffer(Buffer { bytes, contents, expected: None, output: Some("out".into()) })
    });
    let kernel = vec(prop_oneof![scalar, buffer], 0..4).prop_map(|arguments| {
        let (grid, block) = ([3, 2, 1], [64, 1, 1]);
        Workload::Ptx(Kernel {
            ptx: stored(),
            entry: None,
            grid,
            block,
            shared_bytes: 8,
            arguments,
        })
    });
    prop_oneof![built_in, kernel]
}

fn stored() -> DataFile {
    DataFile { path: "stored".into(), bytes: [7].into() }
}

prop_compose! {
    fn scenario()(
        (description, seed) in (any::<String>(), any::<u64>()),
        (link, gpu) in (select(LinkPreset::VARIANTS), select(GpuPreset::VARIANTS)),
        (figure, values) in (any::<prop::sample::Index>(), values()),
        workload in workload(),
        faults in vec(fault(), 0..4),
        (counter, least, more) in (select(Counter::VARIANTS), 0..3u64, select(vec![0, 5, u64::MAX])),
        violations in vec(select(Invariant::VARIANTS), 0..3),
    ) -> Scenario {
        let mut scenario = Scenario { description, seed, workload, faults, ..Scenario::default() };
        (scenario.machine.link, scenario.machine.gpu) = (link, gpu);
        scenario.faults.retain(|fault| link.is_tunnelled() || !fault.effect.needs_thunderbolt());
        let figures = scenario.machine.parameters();
        for value in values.iter().map(|value| value.to_string().replace('"', "")) {
            let key = figure.get(&figures).key;
            drop(set_machine(&mut scenario.machine, &format!("{key}={value}")));
            drop(set_policy(&mut scenario.policy, &format!("error_rate_threshold={value}")));
        }
        let bound = Bound { least, most: least.saturating_add(more) };
        scenario.expect = Expect { counters: vec![(counter, bound)], violations, ..Expect::default() };
        scenario
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_reads_back_the_same(scenario in scenario()) {
        let text = scenario.to_toml(Path::new(""));
        let folder = Folder { path: Path::new(""), stored: Some(&[stored()]) };
        prop_assert_eq!(Scenario::parse(&text, Path::new("s"), folder), Ok(scenario), "{}", text);
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_at_one_of_its_lines(
        scenario in scenario(),
        edits in vec((any::<prop::sample::Index>(), any::<char>()), 1..4),
    ) {
        let mut text: Vec<char> = scenario.to_toml(Path::new("")).chars().collect();
        for (index, replacement) in edits {
            *index.get_mut(&mut text) = replacement;
        }
        let text = String::from_iter(text);
        if let Err(error) = parse(&text) {
            prop_assert!(error.line.is_some_and(|(line, _)| line <= text.lines().count() + 1));
        }
    }
}
