//! The choice of mipmap levels.

use egpusim_spec::texture::{Header, Sampling};

use super::ONE;

/// The hardware's estimate of a length takes so much of the longest, middle and shortest component.
const COMPONENT_SHARES: [f32; 3] = [1.0, 11.0 / 32.0, 0.25];
/// Its value for one over the root of two.
const DIAGONAL_SHARE: f32 = 11.0 / 16.0;

/// The level of detail for two derivatives of the normalised coordinates.
pub fn from_gradients(header: &Header, gradients: [[f32; 3]; 2]) -> f32 {
    let length = |[first, second]: [f32; 2]| {
        let mut parts = [0, 1, 2].map(|axis| {
            let mixed = first * gradients[0][axis] + second * gradients[1][axis];
            (mixed * header.image.size[axis].get() as f32).abs()
        });
        parts.sort_by(|a, b| b.total_cmp(a));
        parts.iter().zip(COMPONENT_SHARES).map(|(part, share)| part * share).sum::<f32>()
    };
    let mixes = [[1.0, 0.0], [0.0, 1.0], [DIAGONAL_SHARE; 2], [DIAGONAL_SHARE, -DIAGONAL_SHARE]];
    libm::log2f(mixes.map(length).into_iter().fold(0.0, f32::max))
}

/// The finer of the levels to read, and the weight of the next. Without a level of detail, the
/// least that the sampler allows is used.
pub fn levels(header: &Header, detail: Option<f32>) -> (u8, u32) {
    let fixed = |level: f32| (level * ONE as f32) as i32;
    let [least, most] = header.level_range.map(|limit| fixed(limit.get()));
    let biased =
        detail.map_or(0, |level| fixed(level).saturating_add(fixed(header.level_bias.get())));
    let last = (u32::from(header.image.levels) - 1) * ONE;
    let level = (biased.min(most).max(least).max(0) as u32).min(last);
    if header.sampling.contains(Sampling::LINEAR_LEVELS) {
        ((level / ONE) as u8, level % ONE)
    } else {
        (((level + ONE / 2) / ONE) as u8, 0)
    }
}
