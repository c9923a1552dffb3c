//! MT19937, as the one stream that its authors defined. cuRAND starts that stream too, but shuffles
//! it and interleaves it with 8,191 others, whose starting points we could not work out.
//!
//! The state is the 624 words of the present turn, from which those of the next can be told.

use std::array;

use egpusim_spec::routines::rand::Engine;
use rand_mt::Mt;

use super::{Numbers, Turn};

type Words = [u32; Engine::Twister.lane_words()];

/// Only the seed's low half counts.
pub(super) fn seeded(seed: u64) -> Vec<u32> {
    next_words(Mt::new(seed as u32)).to_vec()
}

pub(super) fn take(turn: &Turn, state: &mut [u32], numbers: &mut Numbers) {
    let words: &mut Words = &mut state.as_chunks_mut().0[turn.lane];
    if turn.steps.start == 0 && turn.number > 0 {
        *words = next_words(Mt::from(*words));
    }
    for &word in &words[turn.steps.clone()] {
        numbers.push_word(word);
    }
}

fn next_words(mut twister: Mt) -> Words {
    array::from_fn(|_| twister.next_u32())
}
