//! Traces, from recording to replay and export.

mod export;
mod file;
mod recording;
mod replay;

use std::io::Cursor;
use std::path::Path;

use egpusim_scenario::{Folder, Scenario};
use egpusim_testbed::Report;
use egpusim_trace::{Detail, Entry, Inputs, Outputs, Reader, Writer};

const UNPLUGGED: &str = "
    [workload]
    kind = 'copy'
    size = '256 KiB'
    [[fault]]
    kind = 'link-drop'
    on = 'upload'
    at = '40 us'
    for = '100 ms'
";

fn scenario(text: &str) -> Scenario {
    Scenario::parse(text, Path::new("test"), Folder::on_disk(Path::new(""))).unwrap()
}

fn record(scenario: &Scenario, trace_detail: Detail) -> (Report, Vec<u8>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outputs = Outputs { trace: Some(file.path().into()), trace_detail, ..Outputs::default() };
    (egpusim_trace::run(scenario, &outputs).unwrap(), std::fs::read(file).unwrap())
}

fn unplugged() -> (Scenario, Vec<u8>) {
    let scenario = scenario(UNPLUGGED);
    let (_, trace) = record(&scenario, Detail::Standard);
    (scenario, trace)
}

fn open(trace: &[u8]) -> Reader {
    Reader::new(Cursor::new(trace.to_vec())).unwrap()
}

fn entries(trace: &[u8]) -> Vec<Entry> {
    open(trace).map(Result::unwrap).collect()
}

fn write(inputs: &Inputs, entries: &[Entry]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, inputs, u64::MAX).unwrap();
    entries.iter().for_each(|entry| writer.put(entry).unwrap());
    writer.flush().unwrap();
    bytes
}

/// The trace with one change to the first entry that `is_it` picks.
fn edited(trace: &[u8], is_it: impl Fn(&Entry) -> bool, edit: impl Fn(&mut Entry)) -> Vec<u8> {
    let mut entries = entries(trace);
    edit(entries.iter_mut().find(|entry| is_it(entry)).expect("there is such an entry"));
    write(open(trace).inputs(), &entries)
}
