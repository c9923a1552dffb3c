//! Bandwidth through the whole stack, against published figures and in both fidelities.

use egpusim_cuda::{DevicePtr, Event, Pinned};
use egpusim_machine::{LinkPreset, MachineConfig, PacketKind};
use egpusim_sim::Span;
use egpusim_spec::port::PortId;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use strum::VariantArray;

use crate::rig::{Rig, scenario};

const MIB: u64 = 1 << 20;

/// A machine with the integrity check off, and these lines in `[machine]`.
fn machine(lines: &str) -> Rig {
    Rig::connected(&format!("[machine]\n{lines}\n[policy]\nenable_data_integrity = false"))
}

/// The times of a pinned upload and a pinned download, between events.
fn times(rig: &Rig, bytes: u64) -> [Span; 2] {
    let context = rig.context(0);
    let timed = rig.wait(async move {
        let Pinned { address: host, .. } = context.allocate_pinned(bytes as usize).await?;
        let (device, stream) = (context.allocate(bytes).await?, context.default_stream());
        let time = async |to: DevicePtr, from: DevicePtr| {
            let (start, end) = (Event::new(), Event::new());
            context.record(&stream, &start).await?;
            context.copy(&stream, to, from, bytes).await?;
            context.record(&stream, &end).await?;
            context.synchronize_event(&end).await?;
            context.elapsed(&start, &end).await.map(Span::from)
        };
        egpusim_cuda::Result::Ok([time(device, host).await?, time(host, device).await?])
    });
    timed.unwrap()
}

/// GB/s, up and down.
fn rates(rig: &Rig, bytes: u64) -> [f64; 2] {
    times(rig, bytes).map(|time| bytes as f64 / time.as_secs_f64() / 1e9)
}

#[track_caller]
fn assert_near(ours: [f64; 2], real: [f64; 2], tolerance: f64) {
    let is_near = ours.iter().zip(real).all(|(ours, real)| (ours / real - 1.0).abs() < tolerance);
    assert!(is_near, "{ours:.2?} against {real:?}");
}

/// docs/links.md gives the sources.
#[test]
fn large_copies_are_within_a_tenth_of_real_links() {
    for (lines, real) in [
        ("link = 'tb3'", [2.75, 2.75]),
        ("link = 'tb4'", [2.80, 3.29]),
        ("link = 'usb4'", [3.5, 3.5]),
        ("link = 'tb5'", [5.6, 5.8]),
        ("link = 'oculink'", [6.6, 6.6]),
        ("link = 'pcie4x16'", [26.4, 27.1]),
        ("link = 'pcie5x16'\ngpu = 'h100'", [46.0, 51.0]),
    ] {
        assert_near(rates(&machine(lines), 32 * MIB), real, 0.1);
    }
}

#[test]
fn each_parameter_slows_the_direction_that_depends_on_it() {
    for (link, line, slows) in [
        ("pcie4x16", "max_payload = 128", [false, true]),
        ("pcie4x16", "completion_size = 64", [true, false]),
        ("pcie4x16", "slot_lanes = 8", [true, true]),
        ("tb4", "tags = 8", [true, false]),
        ("tb4", "posted_credits = 8", [false, true]),
        ("tb4", "completion_credits = 16", [true, false]),
        ("tb4", "tunnel_credits = 8", [true, true]),
        ("tb4", "tunnel_latency = '5 us'", [true, true]),
    ] {
        let [before, after] =
            ["", line].map(|line| rates(&machine(&format!("link = '{link}'\n{line}")), 4 * MIB));
        assert_eq!(
            [0, 1].map(|way| after[way] < 0.95 * before[way]),
            slows,
            "{line}: {before:?} to {after:?}"
        );
    }
}

#[test]
fn a_lost_lane_halves_a_link_that_the_lanes_limit() {
    for link in ["usb4", "oculink"] {
        let rig = machine(&format!("link = '{link}'"));
        let whole = rates(&rig, 8 * MIB);
        rig.inject("lane-loss");
        assert_near(rates(&rig, 8 * MIB), whole.map(|rate| rate / 2.0), 0.05);
    }
}

#[test]
fn bandwidth_falls_as_the_error_rate_rises() {
    let [clean, noisy, bad] = ["1e-12", "1e-5", "3e-5"].map(|rate| {
        let rig = machine("");
        rig.inject(&format!("bit-errors rate={rate}"));
        rates(&rig, 2 * MIB)
    });
    assert!(
        (0..2).all(|way| noisy[way] < 0.98 * clean[way] && bad[way] < 0.9 * noisy[way]),
        "{clean:?} {noisy:?} {bad:?}"
    );
}

#[test]
fn overlapping_faults_of_a_kind_end_with_the_last() {
    let rig = machine("");
    rig.inject("thermal-trip celsius=70 for=30ms");
    rig.inject("thermal-trip celsius=80 for=10ms");
    let celsius = [5, 15].map(|millis| {
        rig.run_for(millis);
        rig.probe().celsius
    });
    assert_eq!(celsius, [80.0, 70.0]);
}

#[test]
fn every_presets_figures_have_their_own_keys_and_are_valid() {
    for &link in LinkPreset::VARIANTS {
        let mut config = MachineConfig { link, ..MachineConfig::default() };
        let parameters = config.parameters();
        for parameter in &parameters {
            assert_eq!(config.set(parameter.key, parameter.value), Ok(()));
        }
        assert_eq!(config.overrides.len(), parameters.len());
    }
}

#[test]
fn a_value_that_no_hardware_has_is_refused_by_name() {
    let mut config = MachineConfig { link: LinkPreset::Oculink, ..MachineConfig::default() };
    let mut error = |key, value| config.set(key, value).unwrap_err().to_string();
    assert_eq!(error("tags", 0.0), "`tags` must be from 1 to 256");
    assert_eq!(error("tags", f64::NAN), "`tags` must be from 1 to 256");
    assert_eq!(error("tags", 1.5), "`tags` must be a whole number");
    assert_eq!(error("max_payload", 192.0), "`max_payload` must be a power of two");
    assert!(error("tunnel_credits", 8.0).ends_with("`oculink` is plain PCIe"));
}

fn links() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&["tb3", "tb4", "usb4", "tb5", "oculink", "pcie4x16", "pcie5x16"][..])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 12, max_shrink_iters: 8, ..Default::default() })]

    #[test]
    fn the_fidelities_agree_on_tlps_and_time(link in links(), bytes in MIB / 2..4 * MIB) {
        let [packet, auto] = ["packet", "auto"].map(|fidelity| {
            let rig = machine(&format!("link = '{link}'\nfidelity = '{fidelity}'"));
            let rates = rates(&rig, bytes);
            let counters = rig.testbed.machine().counters(PortId(0));
            let count = |kind| counters.packets(kind);
            // How often the driver polls a register depends on the time, which may differ a little.
            let tlps = count(PacketKind::Tlp) - 2 * count(PacketKind::MmioRead);
            (rates, tlps, count(PacketKind::DmaRead), count(PacketKind::DmaWrite))
        });
        assert_near(auto.0, packet.0, 0.02);
        prop_assert_eq!((auto.1, auto.2, auto.3), (packet.1, packet.2, packet.3));
    }

    #[test]
    fn the_fidelities_agree_on_the_outcome_of_a_fault(
        link in links(),
        kib in 1024..2048_u32,
        fault in prop::sample::select(&["'link-drop'\nfor = '5 ms'", "'crc-error'", "'drop-packet'", "'poison'",
            "'silent-corruption'", "'malformed-tlp'", "'gpu-hang'", "'iommu-fault'\nfor = '1 ms'"][..]),
        (moment, nth) in prop_oneof![(Just("dma-read"), 1..2000_u32), (Just("dma-write"), 1..4000_u32),
            (Just("completion"), 100..8000_u32), (Just("download"), 1..2_u32)],
    ) {
        let [packet, auto] = ["packet", "auto"].map(|fidelity| {
            let report = egpusim_testbed::run(&scenario(&format!(
                "[machine]\nlink = '{link}'\nfidelity = '{fidelity}'\n[workload]\nkind = 'copy'\nsize = '{kib} KiB'\n\
                 [[fault]]\non = '{moment} {nth}'\nkind = {fault}"
            )));
            // The workload has compared every byte with the host's.
            assert!(report.passed(), "{report}");
            (report.outcome, report.error)
        });
        prop_assert_eq!(auto, packet);
    }
}
