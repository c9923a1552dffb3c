//! What a recorder keeps, and what it leaves alone.

use std::fs;

use egpusim_scenario::{Argument, Scenario, Workload};
use egpusim_spec::host::HostPages;
use egpusim_spec::port::PortId;
use egpusim_trace::{Class, Detail, Ending, Entry, Error, Inputs, Outputs, Recorder};

use crate::{UNPLUGGED, entries, open, record, scenario, write};

fn count(entries: &[Entry], class: Class) -> usize {
    entries.iter().filter(|entry| entry.kind.class == class).count()
}

#[test]
fn recording_changes_nothing_in_the_run() {
    let scenario = scenario(UNPLUGGED);
    let plain = egpusim_testbed::run(&scenario);
    for detail in [Detail::Events, Detail::Standard, Detail::Packets] {
        let (report, trace) = record(&scenario, detail);
        assert_eq!(report, plain);
        assert_eq!(entries(&trace).last().unwrap().field("digest"), Some(plain.digest.0));
    }
}

#[test]
fn each_level_of_detail_holds_what_it_says() {
    let scenario =
        scenario("machine.fidelity = 'packet'\nworkload = {kind = 'copy', size = '512 KiB'}");
    let [events, standard, packets] = [Detail::Events, Detail::Standard, Detail::Packets]
        .map(|detail| entries(&record(&scenario, detail).1));
    let skips = standard.iter().filter(|entry| entry.kind.name == "packets-skipped");
    let skipped = skips.map(|entry| entry.values[0] as usize).sum::<usize>();

    assert_eq!(count(&events, Class::Packet) + count(&events, Class::Access), 0);
    assert_eq!(count(&events, Class::Activity), count(&packets, Class::Activity));
    assert_eq!(count(&standard, Class::Access), count(&packets, Class::Access));
    assert!(skipped > 0);
    assert_eq!(count(&standard, Class::Packet) + skipped, count(&packets, Class::Packet));
}

#[test]
fn only_the_pages_that_have_changed_are_stored() {
    let (scenario, file) = (Scenario::default(), tempfile::NamedTempFile::new().unwrap());
    let outputs = Outputs { trace: Some(file.path().into()), ..Outputs::default() };
    let recorder = Recorder::create(&scenario, &outputs).unwrap();
    let platform = recorder.rig(&scenario).power_on().platform();
    let pages = HostPages::zeroed(1 << 20);
    let address = platform.dma_map(PortId(0), &pages, 0..1 << 20).unwrap();
    for value in [7, 7, 8] {
        pages.bytes_mut()[0x5001] = value;
        platform.dma_publish(PortId(0), address, 1 << 20);
    }
    drop(recorder);

    let mut stored = entries(&fs::read(file).unwrap());
    stored.retain(|entry| entry.kind.name == "contents");
    let stored =
        Vec::from_iter(stored.iter().map(|it| (it.values[0], it.detail.len(), it.detail[1])));
    assert_eq!(stored, [(address.0 + 0x5000, 4096, 7), (address.0 + 0x5000, 4096, 8)]);
}

#[test]
fn a_trace_stops_at_its_budget_with_a_named_error_and_still_opens() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, report) = (folder.path().join("run.trace"), folder.path().join("run.html"));
    let outputs = Outputs {
        trace: Some(trace.clone()),
        report: Some(report.clone()),
        trace_budget: Some(50_000),
        ..Outputs::default()
    };
    let error = egpusim_trace::run(&scenario(UNPLUGGED), &outputs).unwrap_err();

    assert!(matches!(error, Error::BudgetExceeded(50_000)), "{error}");
    let bytes = fs::read(trace).unwrap();
    let mut reader = open(&bytes);
    assert!(bytes.len() <= 50_000 && reader.by_ref().map(Result::unwrap).count() > 100);
    assert!(matches!(reader.ending(), Some(Ending::CutAt(_))));
    assert!(fs::read_to_string(report).unwrap().contains("recovered (unexpected-disconnect)"));
}

#[test]
fn a_trace_holds_the_files_that_its_scenario_reads_and_will_write_none() {
    let folder = tempfile::tempdir().unwrap();
    let text = "[workload]\nkind = 'ptx'\nfile = 'kernel.ptx'
        [[workload.arg]]\ntype = 'buffer'\nsize = '16 B'\noutput = 'result.bin'";
    fs::write(folder.path().join("run.toml"), text).unwrap();
    fs::write(folder.path().join("kernel.ptx"), "// the kernel").unwrap();
    let scenario = Scenario::load(&folder.path().join("run.toml")).unwrap();
    let trace = write(&Inputs::new(&scenario, Detail::Standard), &[]);
    drop(folder);

    let Workload::Ptx(kernel) = open(&trace).inputs().to_scenario().unwrap().workload else {
        panic!("the workload has changed its kind");
    };
    assert_eq!(&*kernel.ptx.bytes, b"// the kernel");
    assert!(matches!(&kernel.arguments[..], [Argument::Buffer(it)] if it.output.is_none()));
}
