//! Each way to replay agrees with an honest trace, and finds the first thing that has changed.

use egpusim_scenario::{Scenario, parse_effect};
use egpusim_sim::Span;
use egpusim_trace::replay::{Comparison, Divergence, Side, again, diff, into_driver, into_models};
use egpusim_trace::{Detail, Entry, Error, Outputs, Recorder};

use crate::{UNPLUGGED, edited, entries, open, record, scenario, unplugged, write};

fn every_way(trace: &[u8], scenario: &Scenario) -> [Result<Comparison, Error>; 3] {
    [
        again(open(trace), scenario),
        into_models(open(trace), scenario, Span::ZERO),
        into_driver(open(trace), scenario),
    ]
}

fn divergence(comparison: Result<Comparison, Error>) -> Divergence {
    comparison.unwrap().divergence.expect("they diverge")
}

fn name(side: &Side) -> &str {
    side.entry().map_or("nothing", |entry| &entry.kind.name)
}

fn first_time(trace: &[u8], name: &str) -> egpusim_sim::Time {
    entries(trace).iter().find(|entry| entry.kind.name == name).unwrap().time
}

#[test]
fn an_unchanged_simulator_agrees_in_every_way() {
    let stories = [
        UNPLUGGED,
        "workload = {kind = 'streams', size = '64 KiB'}
         fault = [{kind = 'gpu-hang', on = 'launch', cleared_by = 'hard-reset'}]",
        "machine.gpus = 2
         workload = {kind = 'copy', size = '64 KiB', memory = 'pageable'}
         fault = [{kind = 'silent-corruption', on = 'download', gpu = 1}]",
        "workload = {kind = 'vector-add', size = '4 KiB'}
         fault = [{kind = 'off-bus', on = 'doorbell'}, {kind = 'bit-errors', at = '0 s'}]",
    ];
    for scenario in stories.map(scenario) {
        let (_, trace) = record(&scenario, Detail::Standard);
        for comparison in every_way(&trace, &scenario).map(Result::unwrap) {
            assert_eq!((comparison.divergence, comparison.cut_off), (None, false));
            assert!(comparison.agreed > 500);
        }
    }
}

#[test]
fn a_trace_that_was_cut_off_replays_up_to_the_cut() {
    let (scenario, trace) = unplugged();
    for comparison in every_way(&trace[..trace.len() / 2], &scenario).map(Result::unwrap) {
        assert_eq!((comparison.divergence, comparison.cut_off), (None, true));
        assert!(comparison.agreed > 100);
    }
}

#[test]
fn running_again_finds_a_fault_that_has_moved() {
    let (_, trace) = unplugged();
    let found = divergence(again(open(&trace), &scenario(&UNPLUGGED.replace("40 us", "41 us"))));

    assert_eq!(name(&found.recorded), "applied");
    assert_eq!(found.time(), first_time(&trace, "applied"));
}

#[test]
fn the_models_of_another_gpu_give_another_answer() {
    let (_, trace) = unplugged();
    let other = scenario(&format!("machine.gpu = 'h100'\n{UNPLUGGED}"));
    let found = divergence(into_models(open(&trace), &other, Span::ZERO));

    assert_eq!((name(&found.recorded), name(&found.instead)), ("answer", "answer"));
    assert_eq!(found.before.last().unwrap().kind.name, "config-read");
}

#[test]
fn a_late_answer_diverges_unless_it_is_tolerated() {
    let (scenario, trace) = unplugged();
    // Later on, the GPU writes timestamps, which any delay changes.
    let trace = write(open(&trace).inputs(), &entries(&trace)[..1000]);
    let is_answer = |entry: &Entry| entry.kind.name == "interrupt";
    let hasty = edited(&trace, is_answer, |entry| entry.time = entry.time - Span::nanos(5));

    assert_eq!(
        name(&divergence(into_models(open(&hasty), &scenario, Span::ZERO)).instead),
        "nothing"
    );
    assert_eq!(into_models(open(&hasty), &scenario, Span::micros(1)).unwrap().divergence, None);
}

#[test]
fn the_models_are_held_to_data_that_the_driver_never_read() {
    let scenario = scenario(
        "policy.enable_data_integrity = false\nworkload = {kind = 'copy', size = '4 KiB'}",
    );
    let (_, trace) = record(&scenario, Detail::Standard);
    let is_download = |entry: &Entry| entry.kind.name == "work" && entry.text() == "download";
    let start = entries(&trace).into_iter().find(is_download).unwrap().time;
    let is_payload = |entry: &Entry| {
        entry.kind.name == "device-write" && entry.time > start && entry.detail.len() >= 128
    };
    let wrong = edited(&trace, is_payload, |entry| entry.detail[5] ^= 1);

    let found = divergence(into_models(open(&wrong), &scenario, Span::ZERO));
    assert!(
        matches!(&found.instead, Side::Said(text) if text.starts_with("host memory at")),
        "{found:?}"
    );
}

#[test]
fn a_driver_that_no_longer_recovers_parts_from_the_trace_after_the_fault() {
    let (_, trace) = unplugged();
    let timid = scenario(&format!("policy.enable_auto_recovery = false\n{UNPLUGGED}"));
    let found = divergence(into_driver(open(&trace), &timid));

    assert!((first_time(&trace, "applied")..first_time(&trace, "lifted")).contains(&found.time()));
}

#[test]
fn the_driver_acts_on_the_recorded_answers_and_not_on_any_model() {
    let (scenario, trace) = unplugged();
    let elsewhere = crate::scenario(&format!("machine.link = 'oculink'\n{UNPLUGGED}"));
    assert_eq!(into_driver(open(&trace), &elsewhere).unwrap().divergence, None);

    let is_nvidia =
        |entry: &Entry| entry.kind.name == "answer" && entry.detail.starts_with(&[0xde, 0x10]);
    // The driver reads the vendor twice: to find the function, and to identify it.
    let disguise = |trace: &[u8]| edited(trace, is_nvidia, |entry| entry.detail[0] = 0x02);
    let foreign = disguise(&disguise(&trace));
    assert!(
        divergence(into_driver(open(&foreign), &scenario)).time() < first_time(&trace, "started")
    );
}

#[test]
fn an_outside_driver_and_an_injected_fault_replay_into_the_models_only() {
    let (scenario, file) = (Scenario::default(), tempfile::NamedTempFile::new().unwrap());
    let outputs = Outputs { trace: Some(file.path().into()), ..Outputs::default() };
    let recorder = Recorder::create(&scenario, &outputs).unwrap();
    let rig = recorder.rig(&scenario).power_on();
    rig.connect();
    rig.inject(0, parse_effect("link-drop", &["for=50ms"]).unwrap()).unwrap();
    rig.settle();
    let report = rig.conclude(None);
    recorder.finish(&report).unwrap();

    let [both, models, driver] = every_way(&std::fs::read(file).unwrap(), &scenario);
    assert_eq!(report.outcome.to_string(), "recovered");
    assert_eq!(models.unwrap().divergence, None);
    assert!(matches!((both, driver), (Err(Error::NotReplayable(_)), Err(Error::NotReplayable(_)))));
}

#[test]
fn a_diff_names_the_byte_and_ignores_rewording() {
    let (_, trace) = unplugged();
    let against = |other: Vec<u8>| diff([open(&trace), open(&other)], |_| true).unwrap().divergence;
    let reworded =
        edited(&trace, |entry| entry.kind.name == "applied", |entry| entry.detail.clear());
    let damaged = edited(&trace, |entry| entry.kind.name == "tlp", |entry| entry.detail[3] ^= 1);

    assert_eq!(against(reworded), None);
    assert_eq!(against(damaged).unwrap().first_different_byte(), Some(3));
}
