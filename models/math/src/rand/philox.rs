//! Philox 4x32-10, of Salmon and others: four words are a cipher of their place in the stream.
//!
//! A lane's state is its key and its count of blocks. Its number is the top half of the counter.

use egpusim_spec::routines::rand::Engine;
use zerocopy::transmute;

use super::{Numbers, Turn};

const LANES: usize = Engine::Philox.lanes();
const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];

/// Every lane after `rounds` blocks, and the first `ahead` of them after one more.
pub fn seeded(seed: u64, rounds: u64, ahead: usize) -> Vec<u32> {
    let lane = |lane| -> [u32; 4] { transmute!([seed, rounds + u64::from(lane < ahead)]) };
    (0..LANES).flat_map(lane).collect()
}

/// A turn is four numbers. The lane moves on only when the last of them has been taken.
pub fn take(turn: &Turn, state: &mut [u32], numbers: &mut Numbers) {
    let lane: &mut [u32; 4] = &mut state.as_chunks_mut().0[turn.lane];
    let [key, mut blocks]: [u64; 2] = transmute!(*lane);
    let (mut words, mut used) = ([0; 4], 4);
    let mut next = || {
        if used == words.len() {
            words = cipher(transmute!([blocks, turn.number % LANES as u64]), transmute!(key));
            (blocks, used) = (blocks.wrapping_add(1), 0);
        }
        used += 1;
        words[used - 1]
    };
    let (mut samples, mut made) = ([0.0; 4], 0);
    while made < samples.len() {
        made += numbers.sample(&mut next, &mut samples[made..]);
    }
    for &sample in &samples[turn.steps.clone()] {
        numbers.push(sample);
    }
    if turn.steps.end == samples.len() {
        *lane = transmute!([key, blocks]);
    }
}

fn cipher(mut block: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let left = MULTIPLIERS[0] * u64::from(block[0]);
        let right = MULTIPLIERS[1] * u64::from(block[2]);
        let mixed = [(right >> 32) as u32 ^ block[1], (left >> 32) as u32 ^ block[3]];
        block = [mixed[0] ^ key[0], right as u32, mixed[1] ^ key[1], left as u32];
        key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
    }
    block
}
