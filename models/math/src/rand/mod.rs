//! Random numbers, in cuRAND's order. The order and the conversions to each
//! distribution were worked out from NVIDIA's documentation and from what its library gives.

mod philox;
mod shape;

mod xorwow;

use std::ops::Range;

use egpusim_spec::routines::rand::{Distribution, Draw, Engine, Rand};
use egpusim_spec::routines::{Pointer, Type};
use shape::Numbers;

use crate::{Memory, Result, Work, product};

/// Guessed: the instructions that go into one number.
const UNIFORM_FLOPS: f64 = 20.0;
const NORMAL_FLOPS: f64 = 60.0;

pub(crate) fn run(routine: &Rand, memory: &Memory) -> Result<Work> {
    match *routine {
        Rand::Seed { engine, state, seed, offset } => {
            memory.write(state, seeded(engine, seed, offset))?;
            Ok(Work::plain(Type::F32, engine.lanes() as f64 * UNIFORM_FLOPS))
        }
        Rand::Generate { draw, state, out } => {
            let kind = if draw.is_double { Type::F64 } else { Type::F32 };
            memory.check_room::<u32>(out, product(&[draw.count as usize, kind.bytes() / 4])?)?;
            let words = words_used(&draw);
            let state = Pointer(state.0.wrapping_add(4 * words.start as u64));
            let mut lanes = memory.read::<u32>(state, words.len())?.into_owned();
            memory.write(out, generate(&draw, &mut lanes))?;
            memory.write(state, lanes)?;
            let is_normal = matches!(draw.distribution, Distribution::Normal { .. });
            let each = if is_normal { NORMAL_FLOPS } else { UNIFORM_FLOPS };
            Ok(Work::plain(kind, draw.count as f64 * each))
        }
    }
}

/// Does a routine's work for a generator whose state the host keeps, and gives the numbers' words.
pub fn generate_on_host(routine: &Rand, state: &mut Vec<u32>) -> Vec<u32> {
    match *routine {
        Rand::Seed { engine, seed, offset, .. } => {
            *state = seeded(engine, seed, offset);
            Vec::new()
        }
        Rand::Generate { draw, .. } => {
            let words = words_used(&draw);
            state.resize(state.len().max(words.end), 0);
            generate(&draw, &mut state[words])
        }
    }
}

fn seeded(engine: Engine, seed: u64, offset: u64) -> Vec<u32> {
    let (turns, lanes) = (offset / engine.turn_steps(), engine.lanes() as u64);
    let (rounds, ahead) = (turns / lanes, (turns % lanes) as usize);
    match engine {
        Engine::Xorwow => xorwow::seeded(seed, rounds, ahead),
        Engine::Philox => philox::seeded(seed, rounds, ahead),
    }
}

/// The lanes that have a turn in `draw`.
fn lanes_used(draw: &Draw) -> Range<usize> {
    let (steps, lanes) = (draw.engine.turn_steps(), draw.engine.lanes() as u64);
    let first = draw.position / steps % lanes;
    let end =
        first.saturating_add(draw.steps().saturating_add(draw.position % steps).div_ceil(steps));
    if end <= lanes { first as usize..end as usize } else { 0..lanes as usize }
}

fn words_used(draw: &Draw) -> Range<usize> {
    let (lanes, words) = (lanes_used(draw), draw.engine.lane_words());
    lanes.start * words..lanes.end * words
}

/// One lane's turn, or the part of it that falls in a draw.
struct Turn {
    /// How many turns, of any lane, have gone before.
    number: u64,
    /// The lane's place among those that are used.
    lane: usize,
    steps: Range<usize>,
}

fn generate(draw: &Draw, state: &mut [u32]) -> Vec<u32> {
    let (size, lanes) = (draw.engine.turn_steps(), draw.engine.lanes());
    let first_lane = lanes_used(draw).start;
    let (mut number, mut start, mut left) =
        (draw.position / size, draw.position % size, draw.steps());
    let mut numbers = Numbers::new(draw);
    while left > 0 {
        let end = size.min(start + left);
        let lane = (number as usize & (lanes - 1)) - first_lane;
        let turn = Turn { number, lane, steps: start as usize..end as usize };
        match draw.engine {
            Engine::Xorwow => xorwow::take(&turn, state, &mut numbers),
            Engine::Philox => philox::take(&turn, state, &mut numbers),
        }
        (number, start, left) = (number.wrapping_add(1), 0, left - (end - start));
    }
    numbers.words
}
