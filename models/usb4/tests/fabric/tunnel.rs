use egpusim_sim::{Span, Time};
use egpusim_spec::usb4::registers::{adapter, counters};
use egpusim_spec::usb4::{Generation, Space};
use egpusim_usb4::{Config, FrameKind, Notice, Side};
use proptest::prelude::*;

use crate::rig::{CAPABILITY, DEVICE, HOST, LANE, PCIE, Rig};
use crate::seeded;

/// A 128-byte write with its header, sequence number and LCRC. It takes 156 bytes on the cable.
const WRITE: [u8; 150] = [0x5a; 150];
const WIRE_BITS: f64 = 8.0 * 156.0;

fn assert_near(measured: f64, expected: f64, tolerance: f64) {
    assert!((measured / expected - 1.0).abs() < tolerance, "{measured} is not near {expected}");
}

#[test]
fn lanes_carry_the_published_rates() {
    let gigabits = |generation, tb3_mode| {
        let config = Config { generation, tb3_mode, ..Config::default() };
        format!("{:.2}", config.bits_per_second(2) / 1e9)
    };
    assert_eq!(gigabits(Generation::Gen2, false), "19.39");
    assert_eq!(gigabits(Generation::Gen3, false), "38.79");
    assert_eq!(gigabits(Generation::Gen3, true), "40.00");
    assert_eq!(gigabits(Generation::Gen4, false), "76.63");
}

#[test]
fn with_enough_credits_a_stream_fills_the_tunnels_share_of_the_wire() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    let (_, time) = rig.stream(&WRITE, 10_000);
    assert_near(1e4 * WIRE_BITS / time.as_secs_f64(), 0.9 * 38.79e9, 0.005);
    assert_eq!(rig.fabric.counters().credit_waits, 0);
}

#[test]
fn with_few_credits_each_one_carries_a_packet_for_each_round_trip() {
    let mut rig = Rig::tunnelled(Config::default(), 6);
    let (_, time) = rig.stream(&WRITE, 6_000);
    assert_near(time.as_secs_f64(), 1_000.0 * (400e-9 + WIRE_BITS / (0.9 * 38.79e9)), 0.005);
    assert_near(time.as_secs_f64(), 6_000.0 * rig.fabric.frame_time(150).as_secs_f64(), 0.005);
}

#[test]
fn the_adapter_pushes_back_once_it_holds_seven_packets() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    let mut taken = 0;
    while rig.fabric.ready_at(Side::Host) <= rig.now {
        rig.fabric.send(rig.now, Side::Host, FrameKind::Tlp, &WRITE);
        taken += 1;
    }
    assert_eq!(taken, 7);
}

#[test]
fn an_idle_tunnel_schedules_nothing() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    rig.fabric.set_bit_error_rate(1e-6);
    rig.stream(&WRITE, 10);
    assert_eq!(rig.fabric.deadline(), Time::NEVER);
}

#[test]
fn switching_a_pcie_adapter_off_ends_the_tunnel() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    rig.write(HOST, Space::Adapter, PCIE, CAPABILITY, &[0]);
    assert_eq!(rig.notices, [Notice::TunnelDown]);
    assert_eq!(rig.stream(&WRITE, 1), (vec![], Span::ZERO));
}

/// The share of 50,000 writes that do not arrive whole.
fn damaged_share(config: Config, rate: f64) -> f64 {
    let mut rig = Rig::tunnelled(config, 64);
    rig.fabric.set_bit_error_rate(rate);
    let (frames, _) = rig.stream(&WRITE, 50_000);
    assert_near(rig.fabric.counters().bit_errors as f64, 5e4 * WIRE_BITS * rate, 0.05);
    1.0 - frames.iter().filter(|frame| **frame == WRITE).count() as f64 / 5e4
}

#[test]
fn bit_errors_damage_frames_as_often_as_chance_says() {
    let exposed_bits = 8 * 152;
    assert_near(damaged_share(Config::default(), 1e-4), 1.0 - 0.9999f64.powi(exposed_bits), 0.05);
}

#[test]
fn error_correction_hides_a_moderate_rate_but_not_a_high_one() {
    let with_fec = || Config { fec: true, ..Config::default() };
    assert!(damaged_share(with_fec(), 1e-4) < 0.002);
    assert!(damaged_share(with_fec(), 2e-3) > 0.5);
    assert_eq!(damaged_share(Config { generation: Generation::Gen4, ..with_fec() }, 1e-4), 0.0);
}

#[test]
fn the_lane_adapter_counts_the_headers_that_it_mends_and_drops() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    rig.fabric.set_bit_error_rate(3e-3);
    rig.stream(&[0; 6], 5_000);
    rig.fabric.set_bit_error_rate(0.0);
    let totals = rig.fabric.counters();
    assert!(totals.headers_corrected > 10 * totals.headers_dropped && totals.headers_dropped > 0);
    let mut read = |space, word| u64::from(rig.read(DEVICE, space, LANE, word));
    assert_eq!(read(Space::Adapter, adapter::ECC_ERRORS), totals.headers_corrected);
    assert_eq!(read(Space::Adapter, adapter::HEC_ERRORS), totals.headers_dropped);
    assert_eq!(read(Space::Counters, counters::RECEIVED_LOW), 5_000);
}

#[test]
fn a_burst_stops_just_short_of_the_frame_that_a_bit_error_hits() {
    let mut rig = Rig::tunnelled(Config::default(), 64);
    rig.fabric.set_bit_error_rate(1e-8);
    let clear = rig.fabric.clear_frames(Side::Host, WRITE.len());
    rig.fabric.skip(Side::Host, clear - 1, WRITE.len());
    rig.stream(&WRITE, 1);
    assert_eq!(rig.fabric.counters().bit_errors, 0);
    rig.stream(&WRITE, 1);
    assert_eq!(rig.fabric.counters().bit_errors, 1);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn frames_of_any_length_arrive_whole_and_in_order(
        frames in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..800), 1..20),
        credits in 1u8..100,
    ) {
        let mut rig = Rig::tunnelled(Config::default(), credits);
        for frame in &frames {
            rig.fabric.send(rig.now, Side::Device, FrameKind::Dllp, frame);
        }
        let mut earliest = rig.now + rig.fabric.latency();
        for frame in &frames {
            let arrival = rig.fabric.receive(Time::NEVER, Side::Host).unwrap();
            prop_assert_eq!((arrival.kind, arrival.bytes), (FrameKind::Dllp, &frame[..]));
            prop_assert!(arrival.time > earliest);
            earliest = arrival.time;
        }
        prop_assert_eq!(rig.fabric.next_arrival(Side::Host), Time::NEVER);
    }
}
