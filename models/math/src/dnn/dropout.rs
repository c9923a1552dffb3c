//! Dropout. The generator's state is in the GPU's memory, so a replay draws the same mask.

use egpusim_spec::routines::Pointer;
use egpusim_spec::routines::dnn::Tensor;
use rand_mt::Mt64;

use super::work;
use crate::{Memory, Result, Work};

pub fn forward(
    memory: &Memory,
    rate: f32,
    state: Pointer,
    mask: Pointer,
    [x, y]: [&Tensor; 2],
) -> Result<Work> {
    let values = memory.load::<f64>(x)?;
    let mut random = Mt64::new(memory.read::<u64>(state, 1)?[0]);
    let threshold = (f64::from(rate) * (1u64 << 32) as f64) as u64;
    let mut draw =
        || (0..8).fold(0, |bits, bit| bits | u8::from(random.next_u64() >> 32 >= threshold) << bit);
    let kept: Vec<u8> = (0..values.len().div_ceil(8)).map(|_| draw()).collect();
    memory.store(y, thinned(&values, &kept, rate))?;
    memory.write(mask, kept)?;
    memory.write(state, vec![random.next_u64()]).map(|()| work(x, 16.0))
}

pub fn backward(memory: &Memory, rate: f32, mask: Pointer, [dy, dx]: [&Tensor; 2]) -> Result<Work> {
    let values = memory.load::<f64>(dy)?;
    let kept = memory.read(mask, values.len().div_ceil(8))?;
    memory.store(dx, thinned(&values, &kept, rate)).map(|()| work(dy, 1.0))
}

fn thinned(values: &[f64], kept: &[u8], rate: f32) -> Vec<f64> {
    let gain = f64::from(1.0 / (1.0 - rate));
    let thin = |(index, value): (usize, &f64)| match kept[index / 8] >> (index % 8) & 1 {
        0 => 0.0,
        _ => value * gain,
    };
    values.iter().enumerate().map(thin).collect()
}
