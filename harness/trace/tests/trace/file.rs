//! The file format, whole, cut off and damaged.

use std::io::{Cursor, Write};
use std::rc::Rc;

use egpusim_scenario::Scenario;
use egpusim_sim::Time;
use egpusim_trace::{Class, Detail, Ending, Entry, EntryKind, Error, Inputs, Reader};
use flate2::Compression;
use flate2::write::DeflateEncoder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{entries, open, write};

fn inputs() -> Inputs {
    Inputs::new(&Scenario::default(), Detail::Standard)
}

fn kind(source: &str, name: &str, class: Class, fields: &[&str]) -> Rc<EntryKind> {
    let fields = fields.iter().map(ToString::to_string).collect();
    Rc::new(EntryKind::new(source.into(), name.into(), class, fields))
}

/// Four blocks, the last with the verdict.
fn story() -> Vec<Entry> {
    let tick = kind("later", "tick", Class::Notable, &["count", "left"]);
    let end = kind("trace", "end", Class::Notable, &["digest", "passed"]);
    let entry = |(count, kind)| {
        let (time, detail) = (Time::from_picos(count * 1000), b"words".into());
        Entry { time, gpu: 0, kind, values: vec![count, 1], detail }
    };
    (1..).zip([tick.clone(), tick.clone(), tick, end]).map(entry).collect()
}

fn read(bytes: &[u8]) -> Result<Vec<Entry>, Error> {
    Reader::new(Cursor::new(bytes.to_vec()))?.collect()
}

/// A trace whose one block has right checksums, whatever it holds.
fn with_block(block: &[u8]) -> Vec<u8> {
    let mut deflater = DeflateEncoder::new(Vec::new(), Compression::fast());
    deflater.write_all(block).unwrap();
    let payload = deflater.finish().unwrap();
    [write(&inputs(), &[]), frame_head(payload.len() as u32, &payload), payload].concat()
}

fn frame_head(len: u32, payload: &[u8]) -> Vec<u8> {
    let head = [len, crc32fast::hash(payload)].map(u32::to_le_bytes).concat();
    [&head[..], &crc32fast::hash(&head).to_le_bytes()].concat()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn entries_come_back_as_they_were_written(
        parts in vec((any::<u64>(), any::<u8>(), any::<[u64; 2]>(), vec(any::<u8>(), 0..40)), 0..50)
    ) {
        let kinds = [Class::Packet, Class::Finding].map(|class| kind("a", "b", class, &["x", "y"]));
        let written = Vec::from_iter(parts.into_iter().map(|(picos, gpu, values, detail)| {
            let kind = kinds[usize::from(gpu % 2)].clone();
            Entry { time: Time::from_picos(picos), gpu, kind, values: values.into(), detail }
        }));
        prop_assert_eq!(entries(&write(&inputs(), &written)), written);
    }
}

#[test]
fn a_trace_cut_at_any_byte_opens_up_to_the_cut() {
    let (story, start) = (story(), write(&inputs(), &[]).len());
    let whole = write(&inputs(), &story);
    for len in start..whole.len() {
        let complete = (0..story.len()).rfind(|&n| write(&inputs(), &story[..n]).len() <= len);
        let mut reader = open(&whole[..len]);
        assert_eq!(Vec::from_iter(reader.by_ref().flatten()), story[..complete.unwrap()]);
        assert!(matches!(reader.ending(), Some(Ending::CutAt(_))));
    }
    for len in 0..start {
        assert!(matches!(read(&whole[..len]), Err(Error::NotATrace | Error::CutBeforeStart)));
    }
}

#[test]
fn every_flipped_bit_is_an_error() {
    let whole = write(&inputs(), &story());
    for bit in 0..whole.len() * 8 {
        let mut damaged = whole.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(read(&damaged).is_err(), "bit {bit}");
    }
}

#[test]
fn a_later_format_is_refused_by_its_number() {
    let mut trace = write(&inputs(), &story());
    trace[12] = 7;
    assert!(matches!(read(&trace), Err(Error::LaterVersion(7))));
}

#[test]
fn lengths_that_the_file_cannot_back_up_cost_nothing() {
    let four_gigabytes = [write(&inputs(), &[]), frame_head(u32::MAX, &[])].concat();
    assert_eq!(read(&four_gigabytes).unwrap(), []);

    let declaration = [0, 4, 0, 1, b'a', 1, b'b'];
    let endless_detail = [&declaration[..], &[1, 0, 0], &[0xff; 8], &[0x7f]].concat();
    let too_many_kinds = declaration.repeat(5000);
    let undeclared_kind = vec![9, 0, 0, 0];
    let bomb = vec![1; 33 << 20];
    for block in [endless_detail, too_many_kinds, undeclared_kind, bomb] {
        assert!(matches!(read(&with_block(&block)), Err(Error::Damaged { .. })));
    }
}

#[test]
fn a_sentence_cannot_steer_the_terminal() {
    let entry = Entry { detail: b"\x1b[2Jgone\nfake line".into(), ..story().remove(0) };
    assert!(entry.to_string().ends_with(" [2Jgone fake line  count=1 left=1"), "{entry}");
}

/// Never record this file again: it stands for the traces that users have kept.
#[test]
fn a_trace_of_format_1_opens() {
    let mut reader = open(include_bytes!("format-1.trace"));
    let scenario = reader.inputs().to_scenario().unwrap();
    let entries = Vec::from_iter(reader.by_ref().map(Result::unwrap));

    assert_eq!(scenario.faults[0].effect.to_string(), "link-drop (for 100 ms)");
    assert_eq!(reader.ending(), Some(Ending::Whole));
    assert_eq!(entries.last().unwrap().text(), "recovered (unexpected-disconnect)");
    for class in [Class::Packet, Class::Sample, Class::Access, Class::Activity] {
        assert!(entries.iter().any(|entry| entry.kind.class == class), "{class}");
    }
}
