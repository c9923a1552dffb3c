//! A healthy hierarchy.

use egpusim_pcie::{DmaError, PacketKind, Request, Settings};
use egpusim_sim::{Span, Time};
use egpusim_spec::pcie::aer::Uncorrectable;
use egpusim_spec::pcie::{header, link_counters, resizable_bar};
use egpusim_spec::port::{Bdf, HostEvent};

use crate::rig::*;

#[test]
fn only_functions_that_exist_answer() {
    let mut rig = Rig::new();
    assert_eq!(rig.get(GPU, header::VENDOR_ID), 0x2204_10de);
    for (bus, device, function) in
        [(0, 8, 0), (1, 1, 0), (2, 1, 0), (3, 1, 0), (3, 0, 1), (4, 0, 0)]
    {
        assert_eq!(rig.get(Port { bdf: Bdf::new(bus, device, function), ..GPU }, 0), u32::MAX);
    }
}

#[test]
fn bar1_is_sized_by_writing_ones_and_can_be_resized() {
    let mut rig = Rig::new();
    let size_after = |rig: &mut Rig, code: u32| {
        rig.set(GPU, 0xbb0 + resizable_bar::control(0), code << resizable_bar::SIZE_SHIFT);
        let [low, high] = [1, 2].map(|index| {
            rig.set(GPU, header::bar(index), u32::MAX);
            u64::from(rig.get(GPU, header::bar(index)))
        });
        (high << 32 | low & !0xf).wrapping_neg()
    };
    assert_eq!(size_after(&mut rig, 8), 256 << 20);
    assert_eq!(size_after(&mut rig, 15), 32 << 30);
    assert_eq!(size_after(&mut rig, 63), 32 << 30, "an unsupported size changes nothing");
}

#[test]
fn a_read_does_not_pass_the_writes_before_it() {
    let mut rig = Rig::new();
    rig.write(BAR0 + 3, &pattern(20 * KIB));
    assert_eq!(rig.read(BAR0 + 3, 20 * KIB), pattern(20 * KIB));
}

#[test]
fn an_address_that_no_bar_claims_reads_as_ones() {
    let mut rig = Rig::new();
    assert_eq!(rig.read(BAR0 + (16 << 20), 4), [0xff; 4]);
    assert_eq!(rig.uncorrectable(GPU), Uncorrectable::UNSUPPORTED_REQUEST);
}

#[test]
fn an_interrupt_arrives_after_the_data_before_it() {
    let mut rig = Rig::new();
    let copy = rig.start(false, 0, 64 * KIB);
    rig.run_until(|rig| rig.pcie.function().results.contains_key(&copy.id));
    rig.request(Request::Interrupt);
    rig.run_until(|rig| rig.events == [HostEvent::Interrupt(3)]);
    assert_eq!(rig.arrived(&copy), pattern(64 * KIB));
}

#[test]
fn a_short_transfer_does_not_wait_for_a_long_one() {
    let mut rig = Rig::new();
    let (long, short) = (rig.start(true, 0, 1024 * KIB), rig.start(true, 5, 100));
    assert_eq!(rig.finish(&short), Ok(pattern(100)));
    assert!(rig.arrived(&long).len() < 100 * KIB);
}

#[test]
fn a_read_takes_a_request_for_each_512_bytes_and_a_completion_for_each_128() {
    let mut rig = Rig::new();
    let before = rig.pcie.totals().packets.of(PacketKind::Completion);
    let counted = rig.get(ROOT, 0xf00 + link_counters::BOTH_WAYS);
    rig.copy(true, 4 * KIB).unwrap();
    let packets = rig.pcie.totals().packets;
    // The read that flushes the copy adds a request and a completion.
    assert_eq!(
        (packets.of(PacketKind::DmaRead), packets.of(PacketKind::Completion) - before),
        (8, 33)
    );
    assert_eq!(rig.get(ROOT, 0xf00 + link_counters::BOTH_WAYS) - counted, 8 + 32 + 2);
}

#[test]
fn without_bus_mastering_there_is_no_dma() {
    let mut rig = Rig::new();
    let copy = rig.start(true, 0, 1024 * KIB);
    rig.set_16(GPU, header::COMMAND, header::Command::MEMORY_SPACE.bits());
    assert_eq!(rig.finish(&copy), Err(DmaError::Disabled));
    assert_eq!(rig.copy(false, 4), Err(DmaError::Disabled));
}

#[test]
fn an_idle_hierarchy_schedules_nothing() {
    let mut rig = Rig::new();
    rig.copy(true, 64 * KIB).unwrap();
    rig.run_for(Span::micros(100));
    assert_eq!(rig.pcie.deadline(), Time::NEVER);
}

#[test]
fn one_credit_and_one_tag_are_slow_but_enough() {
    let mut rig = Rig::with(Settings { credits: [1; 3], tags: 1, replay_buffer: 1, ..settings() });
    assert!(rig.rate(true, 16 * KIB) < 0.2 && rig.rate(false, 16 * KIB) < 0.2);
}
