use egpusim_math::generate_on_host;
use egpusim_spec::routines::rand::{Distribution, Draw, Engine, Rand};
use egpusim_spec::routines::{Pointer, Routine};
use proptest::prelude::*;

use crate::{Bench, cases};

const ENGINES: [Engine; 2] = [Engine::Xorwow, Engine::Philox];
const NOWHERE: Pointer = Pointer(0);

fn bits(engine: Engine, position: u64, count: u64) -> Draw {
    Draw { engine, position, count, distribution: Distribution::Bits, is_double: false }
}

/// Seeds a generator for the first of `draws`, and gives the words of them all.
fn drawn(seed: u64, draws: &[Draw]) -> Vec<u32> {
    let (Draw { engine, position: offset, .. }, mut lanes) = (draws[0], Vec::new());
    generate_on_host(&Rand::Seed { engine, state: NOWHERE, seed, offset }, &mut lanes);
    let generate = |&draw| {
        generate_on_host(&Rand::Generate { draw, state: NOWHERE, out: NOWHERE }, &mut lanes)
    };
    draws.iter().flat_map(generate).collect()
}

#[test]
fn philox_gives_its_authors_known_answer() {
    let block = [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8];
    assert_eq!(drawn(0, &[bits(Engine::Philox, 0, 4)]), block);
}

#[test]
fn the_first_xorwow_lane_is_marsaglias_generator() {
    // This seed is scrambled to zero, which leaves the starting values of his paper.
    let words = drawn(0xf7dc_efdd_aad2_6b49, &[bits(Engine::Xorwow, 0, 4096 * 20)]);
    let [mut x, mut y, mut z, mut w, mut v, mut d] =
        [123456789u32, 362436069, 521288629, 88675123, 5783321, 6615241];
    for &word in words.iter().step_by(4096) {
        let t = x ^ (x >> 2);
        (x, y, z, w, v, d) = (y, z, w, v, (v ^ (v << 4)) ^ (t ^ (t << 1)), d + 362437);
        assert_eq!(word, d.wrapping_add(v));
    }
}

#[test]
fn each_distribution_passes_kolmogorov_and_smirnovs_test() {
    let normal = |is_logarithm| Distribution::Normal { mean: 0.5, deviation: 2.0, is_logarithm };
    let normal_share = |x: f64| libm::erfc((0.5 - x) / 8f64.sqrt()) / 2.0;
    let shares: [(_, &dyn Fn(f64) -> f64); 3] = [
        (Distribution::Uniform, &|x| x),
        (normal(false), &normal_share),
        (normal(true), &|x| normal_share(x.ln())),
    ];
    for (engine, is_double) in
        ENGINES.into_iter().flat_map(|engine| [(engine, false), (engine, true)])
    {
        for (distribution, share_below) in shares {
            let count = 10_000;
            let words = drawn(7, &[Draw { distribution, is_double, ..bits(engine, 0, count) }]);
            let mut values: Vec<f64> = if is_double {
                words.as_chunks::<2>().0.iter().map(|&pair| zerocopy::transmute!(pair)).collect()
            } else {
                words.iter().map(|&word| f32::from_bits(word).into()).collect()
            };
            values.sort_by(f64::total_cmp);
            let ranked = values.iter().zip(0..);
            let gaps = ranked.map(|(&x, rank)| share_below(x) - f64::from(rank) / count as f64);
            let distance = gaps.fold(0.0, |most: f64, gap| most.max(gap.abs()));
            assert!(
                distance * (count as f64).sqrt() < 1.95,
                "{engine:?} {distribution:?}: {distance}"
            );
        }
    }
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn an_offset_skips_just_that_many_numbers(
        seed: u64,
        offset in 0..600_000u64,
        engine in 0..2usize,
    ) {
        let all = drawn(seed, &[bits(ENGINES[engine], 0, offset + 5000)]);
        assert_eq!(drawn(seed, &[bits(ENGINES[engine], offset, 5000)]), all[offset as usize..]);
    }

    #[test]
    fn the_gpu_gives_in_pieces_what_the_host_gives_at_once(
        seed: u64,
        counts in [0..700u64, 0..700, 0..700],
        engine in 0..2usize,
    ) {
        let (engine, mut bench, mut position) = (ENGINES[engine], Bench::new(seed), 0);
        let (out, state) = (bench.put_plain(&[0u32; 2100]), bench.put_plain(&vec![0u32; 1 << 18]));
        bench.run(Routine::Rand(Rand::Seed { engine, state, seed, offset: 0 }));
        for count in counts {
            let (draw, out) = (bits(engine, position, count), Pointer(out.0 + 4 * position));
            bench.run(Routine::Rand(Rand::Generate { draw, state, out }));
            position += count;
        }
        assert_eq!(
            bench.plain::<u32>(out, position as usize),
            drawn(seed, &[bits(engine, 0, position)])
        );
    }

    #[test]
    fn lanes_that_were_never_seeded_still_give_numbers(seed: u64, engine in 0..2usize) {
        let mut bench = Bench::new(seed);
        let (out, state) = (bench.put_plain(&[0u32; 16]), bench.put_plain(&[u32::MAX; 1248]));
        for _ in 0..20 {
            bench.run(Routine::Rand(Rand::Generate {
                draw: bits(ENGINES[engine], 0, 16),
                state,
                out,
            }));
        }
        assert_ne!(bench.plain::<u32>(out, 16), [0; 16]);
    }
}
