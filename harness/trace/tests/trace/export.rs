//! The exports' contents. The suites under .ci check them with the programs that read them.

use std::rc::Rc;

use egpusim_scenario::Scenario;
use egpusim_sim::Time;
use egpusim_trace::{Class, Detail, Entry, EntryKind, Format, Inputs, export};
use serde_json::Value;

use crate::{UNPLUGGED, entries, open, record, scenario, unplugged, write};

fn exported(trace: &[u8], format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    export(&mut open(trace), format, &mut bytes).unwrap();
    bytes
}

/// The data in a trace's report, as a browser would find it.
fn page_data(trace: &[u8]) -> Value {
    let page = String::from_utf8(exported(trace, Format::Html)).unwrap();
    let (_, rest) = page.split_once("type=\"application/json\">").unwrap();
    serde_json::from_str(rest.split_once('<').unwrap().0).unwrap()
}

fn lane<'a>(data: &'a Value, name: &str, marks: &str) -> &'a [Value] {
    let lane = data["lanes"].as_array().unwrap().iter().find(|lane| lane["name"] == name);
    lane.unwrap_or_else(|| panic!("no lane {name}"))[marks].as_array().unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_report_draws_the_fault_the_link_the_driver_and_the_curves() {
    let data = page_data(&unplugged().1);
    let labels = |name| Vec::from_iter(lane(&data, name, "bars").iter().map(|bar| &bar[2]));

    let [fault] = lane(&data, "link-drop", "bars") else { panic!("one fault is drawn") };
    assert_eq!(number(&fault[1]) - number(&fault[0]), 100e6);
    assert_eq!(labels("USB4 tunnel"), ["up", "down", "up"]);
    assert_eq!(*labels("driver").last().unwrap(), "connected");
    for curve in ["channel", "to GPU", "to host", "die"] {
        assert!(
            lane(&data, curve, "points").iter().any(|point| number(&point[1]) > 0.0),
            "{curve}"
        );
    }
}

#[test]
fn the_area_under_the_throughput_curve_is_the_data_moved() {
    let (_, trace) =
        record(&scenario("workload = {kind = 'copy', size = '8 MiB'}"), Detail::Events);
    let data = page_data(&trace);
    let area = |pair: &[Value]| (number(&pair[1][0]) - number(&pair[0][0])) * number(&pair[0][1]);
    let bytes: f64 = lane(&data, "to host", "points").windows(2).map(area).sum();

    assert!((bytes / f64::from(8 << 20) - 1.0).abs() < 0.03, "{bytes}");
}

#[test]
fn a_latched_fault_is_drawn_until_the_reset_that_clears_it() {
    let text =
        "workload = {kind = 'copy', size = '4 KiB'}\nfault = [{kind = 'gpu-hang', on = 'upload'}]";
    let (report, trace) = record(&scenario(text), Detail::Events);
    let rung = report
        .timeline
        .iter()
        .find(|entry| entry.kind == egpusim_testbed::records::RUNG)
        .unwrap()
        .time;
    let end = number(&lane(&page_data(&trace), "gpu-hang", "bars")[0][1]) as u64;

    assert!((rung..report.outcome_at).contains(&Time::from_picos(end * 1000)));
}

#[test]
fn a_description_cannot_break_out_of_the_page() {
    let description = "</script><script>alert(1)</script><!-- {data} &amp;".to_owned();
    let scenario = Scenario { description: description.clone(), ..scenario(UNPLUGGED) };
    let trace = write(&Inputs::new(&scenario, Detail::Events), &[]);

    assert_eq!(page_data(&trace)["facts"]["description"], description);
}

#[test]
fn a_long_run_makes_a_small_page_that_keeps_its_peaks() {
    let kind = Rc::new(EntryKind::from(&egpusim_machine::records::gpu::BUSY_QUEUE));
    let sample = |index: u64| {
        let (time, depth) =
            (Time::from_picos(index << 20), if index == 1234 { 99 } else { index % 3 });
        Entry { time, gpu: 0, kind: kind.clone(), values: vec![depth], detail: Vec::new() }
    };
    let inputs = Inputs::new(&Scenario::default(), Detail::Events);
    let data = page_data(&write(&inputs, &Vec::from_iter((0..100_000).map(sample))));

    let points = lane(&data, "channel", "points");
    assert!(points.len() <= 16_000 && points.iter().any(|point| point[1] == 99.0));
}

#[test]
fn the_pcapng_has_a_block_with_the_bytes_of_each_packet() {
    let (_, trace) = unplugged();
    let file = exported(&trace, Format::Pcapng);
    let word = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;
    let next = |&at: &usize| Some(at + word(at + 4)).filter(|&next| next < file.len());
    let blocks = std::iter::successors(Some(0), next).filter(|&at| word(at) == 6);

    let packets = entries(&trace).into_iter().filter(|entry| entry.kind.class == Class::Packet);
    assert!(
        blocks.map(|at| file[at + 28..][..word(at + 20)].to_vec()).eq(packets.map(|it| it.detail))
    );
}
