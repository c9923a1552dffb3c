//! The burst path against the packet path.

use egpusim_pcie::{Damage, DmaError, Hop, PacketKind, Settings, Side, Speed};
use egpusim_sim::Span;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use strum::VariantArray;

use crate::rig::*;

fn bursting() -> Rig {
    Rig::with(Settings { bursts: true, ..settings() })
}

#[test]
fn once_the_rate_is_known_nearly_all_of_a_long_copy_is_bursts() {
    for is_upload in [true, false] {
        let mut rig = bursting();
        rig.rate(is_upload, 512 * KIB);
        let before = rig.pcie.totals().burst_bytes;
        rig.rate(is_upload, 2048 * KIB);
        assert!(rig.pcie.totals().burst_bytes - before > 2040 * KIB as u64);
    }
}

#[test]
fn a_fault_splits_a_burst_where_the_packets_would_have_been() {
    let [packets, bursts] = [Rig::new(), bursting()].map(|mut rig| {
        let copy = rig.start(true, 0, 2048 * KIB);
        rig.run_for(Span::micros(333));
        rig.pcie.set_attached(rig.now, false);
        rig.arrived(&copy).len()
    });
    assert!(packets.abs_diff(bursts) < 20 * KIB, "{packets} against {bursts}");
}

#[test]
fn rare_bit_errors_are_met_as_packets_and_the_rest_is_bursts() {
    let mut rig = bursting();
    rig.pcie.set_slot_error_rate(rig.now, 1e-7);
    rig.rate(false, 16 * 1024 * KIB);
    let totals = rig.pcie.totals();
    assert!((5..30).contains(&totals.crc_errors) && totals.burst_bytes > 14 << 20, "{totals:?}");
}

#[derive(Clone, Debug)]
struct Case {
    settings: Settings,
    /// Rounds of copies that run together: whether each is an upload, its skew and its length.
    rounds: Vec<Vec<(bool, usize, usize)>>,
}

fn cases() -> impl Strategy<Value = Case> {
    let link = (2..=4_u8, 0..2_u32, 0..2_u32, 4..=64_u16, 8..=127_u8, 50..1500_u64);
    let settings =
        link.prop_map(|(generation, payload, completion, tags, credits, latency)| Settings {
            slot: Speed { generation, lanes: 4 },
            max_payload: 128 << payload,
            completion_size: 128 << completion,
            tags,
            credits: [credits, 32, credits],
            link_latency: Span::nanos(latency),
            ..settings()
        });
    let copy =
        (any::<bool>(), 0..4096_usize, prop_oneof![1 => 1..64 * KIB, 4 => 500 * KIB..1500 * KIB]);
    let rounds = prop::collection::vec(prop::collection::vec(copy, 1..3), 1..3);
    (settings, rounds).prop_map(|(settings, rounds)| Case { settings, rounds })
}

impl Case {
    fn rig(&self, bursts: bool) -> Rig {
        Rig::with(Settings { bursts, ..self.settings.clone() })
    }

    fn start(rig: &mut Rig, round: &[(bool, usize, usize)]) -> Vec<Copy> {
        round.iter().map(|&(is_upload, skew, len)| rig.start(is_upload, skew, len)).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, max_shrink_iters: 20, ..Default::default() })]

    #[test]
    fn with_no_fault_the_fidelities_agree_on_bytes_tlps_and_time(case in cases()) {
        let [packets, bursts] = [false, true].map(|bursts| {
            let mut rig = case.rig(bursts);
            let start = rig.now;
            for round in &case.rounds {
                for (copy, &(.., len)) in Case::start(&mut rig, round).iter().zip(round) {
                    assert!(rig.finish(copy) == Ok(pattern(len)));
                }
            }
            let tlps = PacketKind::VARIANTS.iter().filter(|&&kind| kind != PacketKind::Dllp);
            let counts: Vec<_> = tlps.map(|&kind| rig.pcie.totals().packets.of(kind)).collect();
            (counts, (rig.now - start).as_secs_f64())
        });
        prop_assert_eq!(packets.0, bursts.0);
        prop_assert!((bursts.1 / packets.1 - 1.0).abs() < 0.02, "{} against {}", bursts.1, packets.1);
    }

    #[test]
    fn with_a_fault_at_the_nth_tlp_they_agree_on_the_outcome(
        case in cases(),
        (is_upload, nth) in (any::<bool>(), 1..9000_u64),
        damage in prop::sample::select(&[Damage::FlipOnWire(Hop::Tunnel), Damage::DropOnWire(Hop::Slot),
            Damage::Poison, Damage::Malform, Damage::CorruptPayload][..]),
    ) {
        const LEN: usize = 2560 * KIB;
        let [packets, bursts] = [false, true].map(|bursts| -> Result<usize, DmaError> {
            let mut rig = case.rig(bursts);
            rig.pcie.watch(rig.now, 1, PacketKind::Tlp, nth);
            let copy = rig.start(is_upload, 0, LEN);
            rig.run_until(|rig| rig.pcie.take_reached().is_some());
            rig.arm(damage, if is_upload { Side::Lower } else { Side::Upper }, 1);
            let wrong = rig.finish(&copy)?.iter().zip(pattern(LEN)).filter(|&(got, sent)| *got != sent).count();
            Ok(wrong.next_multiple_of(case.settings.max_payload as usize))
        });
        prop_assert_eq!(packets, bursts);
    }
}
