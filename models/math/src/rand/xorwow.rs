//! Marsaglia's XORWOW: five words of shifts, and a counter. Lanes are 2⁶⁷ words apart.

use std::array;
use std::iter::successors;
use std::sync::LazyLock;

use egpusim_spec::routines::rand::Engine;

use super::{Numbers, Turn};

const COUNTER_STEP: u32 = 362_437;
const LANE_GAP_LOG2: usize = 67;

type Shifts = [u32; 5];
/// A linear map of the shift words, as what each of their bits becomes.
type Jump = [Shifts; 160];

/// The jumps over 1, 2, 4 and so on words.
static JUMPS: LazyLock<Vec<Jump>> = LazyLock::new(|| {
    let only = |bit: usize| array::from_fn(|word| u32::from(word == bit / 32) << (bit % 32));
    let one: Jump = array::from_fn(|bit| shifted(only(bit)));
    let doubled = |jump: &Jump| Some(jump.map(|shifts| jumped(shifts, jump)));
    successors(Some(one), doubled).take(LANE_GAP_LOG2 + 1).collect()
});

/// Every lane after `rounds` words, and the first `ahead` of them after one more.
pub fn seeded(seed: u64, rounds: u64, ahead: usize) -> Vec<u32> {
    // cuRAND's own scrambling of the seed into Marsaglia's starting values.
    let low = (seed as u32 ^ 0xaad2_6b49).wrapping_mul(1_099_087_573);
    let high = ((seed >> 32) as u32 ^ 0xf7dc_efdd).wrapping_mul(2_591_861_531);
    let start = [
        low.wrapping_add(123_456_789),
        low ^ 362_436_069,
        high.wrapping_add(521_288_629),
        high ^ 88_675_123,
        low.wrapping_add(5_783_321),
    ];
    let counter = [low, high, COUNTER_STEP.wrapping_mul(rounds as u32)];
    let counter = counter.into_iter().fold(6_615_241, u32::wrapping_add);
    let skips = (0..64).filter(|bit| rounds >> bit & 1 == 1).map(|bit| &JUMPS[bit]);
    let next_lane = |shifts: &Shifts| Some(jumped(*shifts, &JUMPS[LANE_GAP_LOG2]));
    let lanes = successors(Some(skips.fold(start, jumped)), next_lane).take(Engine::Xorwow.lanes());
    let mut lanes: Vec<_> = lanes.map(|[a, b, c, d, e]| [a, b, c, d, e, counter]).collect();
    for lane in &mut lanes[..ahead] {
        _ = next(lane);
    }
    lanes.into_flattened()
}

pub fn take(turn: &Turn, state: &mut [u32], numbers: &mut Numbers) {
    let (lane, mut samples) = (&mut state.as_chunks_mut().0[turn.lane], [0.0; 2]);
    let made = numbers.sample(|| next(lane), &mut samples);
    for &sample in &samples[..made] {
        numbers.push(sample);
    }
}

fn next(lane: &mut [u32; 6]) -> u32 {
    let [a, b, c, d, e, counter] = *lane;
    let ([a, b, c, d, e], counter) = (shifted([a, b, c, d, e]), counter.wrapping_add(COUNTER_STEP));
    *lane = [a, b, c, d, e, counter];
    e.wrapping_add(counter)
}

fn shifted([a, b, c, d, e]: Shifts) -> Shifts {
    let mixed = a ^ (a >> 2);
    [b, c, d, e, e ^ (e << 4) ^ mixed ^ (mixed << 1)]
}

fn jumped(shifts: Shifts, jump: &Jump) -> Shifts {
    let mut sum = [0; 5];
    for (mut bits, images) in shifts.into_iter().zip(jump.chunks(32)) {
        while bits != 0 {
            let image = &images[bits.trailing_zeros() as usize];
            for (sum, image) in sum.iter_mut().zip(image) {
                *sum ^= image;
            }
            bits &= bits - 1;
        }
    }
    sum
}
