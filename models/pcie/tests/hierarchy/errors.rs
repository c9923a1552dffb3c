//! Damaged packets: what the link layer hides, and what AER reports.

use egpusim_pcie::{Damage, DmaError, FrameKind, Hop, Request, Side};
use egpusim_sim::Span;
use egpusim_spec::pcie::aer::{self, Correctable, RootStatus, Uncorrectable};
use egpusim_spec::pcie::link_counters;
use egpusim_spec::port::HostEvent;

use crate::rig::*;

fn correctable(rig: &mut Rig, port: Port) -> Correctable {
    Correctable::from_bits_retain(rig.get(port, port.aer + aer::CORRECTABLE_STATUS))
}

#[test]
fn a_bad_crc_is_hidden_by_replay_and_reported_as_corrected() {
    let mut rig = Rig::new();
    rig.arm(Damage::FlipOnWire(Hop::Slot), Side::Upper, 1);
    assert_eq!(rig.copy(false, 64 * KIB), Ok(pattern(64 * KIB)));
    assert_eq!(correctable(&mut rig, SLOT), Correctable::BAD_TLP);
    assert_eq!(rig.get(ROOT, ROOT.aer + aer::ERROR_SOURCE), SLOT.bdf.0.into());
    assert_eq!((rig.pcie.totals().naks, &rig.events[..]), (1, &[HostEvent::Interrupt(0)][..]));
    let replayed = rig.get(SLOT, 0xf00 + link_counters::PARTNER_REPLAYED);
    assert!(replayed > 0 && u64::from(replayed) == rig.pcie.totals().replays);
}

#[test]
fn a_lone_lost_packet_comes_again_when_the_replay_timer_runs_out() {
    let mut rig = Rig::new();
    rig.arm(Damage::DropOnWire(Hop::Tunnel), Side::Lower, 1);
    assert_eq!(rig.read(BAR0, 4), [0; 4]);
    assert_eq!(correctable(&mut rig, ROOT), Correctable::REPLAY_TIMEOUT);
}

#[test]
fn four_failed_replays_retrain_the_link() {
    let mut rig = Rig::new();
    rig.arm(Damage::DropOnWire(Hop::Tunnel), Side::Lower, 4);
    assert_eq!(rig.read(BAR0, 4), [0; 4]);
    assert!(correctable(&mut rig, ROOT).contains(Correctable::REPLAY_ROLLOVER));
}

#[test]
fn lost_acks_and_credit_updates_are_made_up_for() {
    let mut rig = Rig::new();
    rig.pcie.tunnel_mut().unwrap().meddler = Some(Box::new(|kind, bytes| {
        bytes[0] ^= u8::from(kind == FrameKind::Dllp);
    }));
    let copy = rig.start(false, 0, 64 * KIB);
    rig.run_for(Span::micros(200));
    assert_ne!(rig.arrived(&copy), pattern(64 * KIB));
    rig.pcie.tunnel_mut().unwrap().meddler = None;
    assert_eq!(rig.finish(&copy), Ok(pattern(64 * KIB)));
    assert!(correctable(&mut rig, UPSTREAM).contains(Correctable::BAD_DLLP));
}

#[test]
fn a_link_that_carries_nothing_goes_down_and_comes_back_when_it_can() {
    let mut rig = Rig::new();
    rig.pcie.set_slot_error_rate(rig.now, 0.3);
    assert_eq!(rig.read(BAR0, 4), [0xff; 4]);
    rig.run_for(Span::secs(1));
    assert!(!rig.pcie.links_are_up());
    assert_eq!(rig.uncorrectable(SLOT), Uncorrectable::SURPRISE_DOWN);
    rig.pcie.set_slot_error_rate(rig.now, 0.0);
    rig.run_for(Span::millis(20));
    assert!(rig.pcie.links_are_up());
}

#[test]
fn a_lost_completion_times_out_at_whoever_asked() {
    let mut rig = Rig::new();
    rig.arm(Damage::LoseCompletion, Side::Upper, 1);
    let start = rig.now;
    assert_eq!(rig.read(BAR0, 4), [0xff; 4]);
    assert!(rig.now - start >= Span::millis(20));
    assert_eq!(rig.uncorrectable(ROOT), Uncorrectable::COMPLETION_TIMEOUT);

    rig.arm(Damage::LoseCompletion, Side::Lower, 1);
    assert_eq!(rig.copy(true, 64 * KIB), Err(DmaError::TimedOut));
    assert_eq!(rig.uncorrectable(GPU), Uncorrectable::COMPLETION_TIMEOUT);
    assert_eq!(rig.copy(true, 64 * KIB), Ok(pattern(64 * KIB)));
}

#[test]
fn a_malformed_write_is_dropped_and_its_header_is_logged() {
    let mut rig = Rig::new();
    rig.arm(Damage::Malform, Side::Lower, 1);
    rig.write(BAR0 + 8, &[1; 4]);
    assert_eq!(rig.read(BAR0 + 8, 4), [0; 4]);
    assert_eq!(rig.uncorrectable(GPU), Uncorrectable::MALFORMED_TLP);
    let log = [0, 4, 8].map(|word| rig.get(GPU, GPU.aer + aer::HEADER_LOG + word));
    assert_eq!(log, [0x4000_0002, 0x0038_000f, 0x8000_0008]);
    let status = RootStatus::from_bits_retain(rig.get(ROOT, ROOT.aer + aer::ROOT_STATUS));
    assert_eq!(status, RootStatus::UNCORRECTABLE | RootStatus::FIRST_FATAL | RootStatus::FATAL);
}

#[test]
fn poisoned_data_is_never_used() {
    let mut rig = Rig::new();
    rig.arm(Damage::Poison, Side::Lower, 1);
    assert_eq!(rig.copy(true, KIB), Err(DmaError::Poisoned));
    rig.arm(Damage::Poison, Side::Upper, 1);
    assert_eq!(rig.copy(false, 100), Ok(vec![0; 100]));
    assert_eq!([rig.uncorrectable(GPU), rig.uncorrectable(ROOT)], [Uncorrectable::POISONED_TLP; 2]);
}

#[test]
fn silent_corruption_flips_one_bit_of_a_copy_and_nothing_reports_it() {
    for (is_upload, towards) in [(true, Side::Lower), (false, Side::Upper)] {
        let mut rig = Rig::new();
        rig.arm(Damage::CorruptPayload, towards, 1);
        rig.write(BAR0, &[7; 4]);
        assert_eq!(rig.read(BAR0, 4), [7; 4]);
        let arrived = rig.copy(is_upload, KIB).unwrap();
        let wrong_bits =
            arrived.iter().zip(pattern(KIB)).map(|(got, sent)| (got ^ sent).count_ones());
        assert_eq!(
            (wrong_bits.sum(), rig.pcie.totals().crc_errors, rig.events.len()),
            (1_u32, 0, 0)
        );
    }
}

#[test]
fn only_the_next_interrupt_is_lost() {
    let mut rig = Rig::new();
    rig.arm(Damage::LoseInterrupt, Side::Upper, 1);
    rig.copy(false, KIB).unwrap();
    rig.request(Request::Interrupt);
    rig.request(Request::Interrupt);
    rig.run_for(Span::micros(10));
    assert_eq!(rig.events, [HostEvent::Interrupt(3)]);
}

#[test]
fn a_stall_stops_traffic_once_the_credits_are_spent_and_loses_no_write() {
    let mut rig = Rig::new();
    rig.pcie.set_stalled(rig.now, true);
    rig.write(BAR0, &pattern(32 * KIB));
    assert_eq!(rig.read(BAR0, 4), [0xff; 4]);
    assert_eq!(rig.pcie.function().registers.len(), 64 * 128);
    rig.pcie.set_stalled(rig.now, false);
    assert_eq!(rig.read(BAR0, 32 * KIB), pattern(32 * KIB));
}
