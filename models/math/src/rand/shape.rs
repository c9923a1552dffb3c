//! From random bits to a distribution.

use std::f64::consts::TAU;

use egpusim_spec::routines::rand::{Distribution, Draw};
use zerocopy::transmute;

const TWO_TO_32: f64 = (1u64 << 32) as f64;
const TWO_TO_53: f64 = (1u64 << 53) as f64;

/// A draw's numbers so far.
pub struct Numbers {
    pub words: Vec<u32>,
    distribution: Distribution,
    is_double: bool,
}

impl Numbers {
    pub fn new(draw: &Draw) -> Self {
        let words = Vec::with_capacity((draw.count as usize) << u32::from(draw.is_double));
        Self { words, distribution: draw.distribution, is_double: draw.is_double }
    }

    /// Makes a uniform number, or two standard normal ones by Box and Muller's method, from as many
    /// words as it needs. Gives how many it made.
    pub fn sample(&self, mut next: impl FnMut() -> u32, samples: &mut [f64]) -> usize {
        if self.distribution == Distribution::Bits {
            samples[0] = next().into();
            return 1;
        }
        let mut uniform = || {
            if self.is_double {
                ((u64::from(next()) ^ (u64::from(next()) << 21)) as f64 + 0.5) / TWO_TO_53
            } else {
                single(next())
            }
        };
        samples[0] = uniform();
        if self.distribution == Distribution::Uniform {
            return 1;
        }
        let radius = (-2.0 * libm::log(samples[0])).sqrt();
        let (sine, cosine) = libm::sincos(TAU * uniform());
        (samples[0], samples[1]) = (radius * sine, radius * cosine);
        2
    }

    /// Adds a sample.
    pub fn push(&mut self, sample: f64) {
        let value = match self.distribution {
            Distribution::Bits => return self.words.push(sample as u32),
            Distribution::Uniform => sample,
            Distribution::Normal { mean, deviation, is_logarithm } => {
                let normal = mean + deviation * sample;
                if is_logarithm { libm::exp(normal) } else { normal }
            }
        };
        if self.is_double {
            self.words.extend::<[u32; 2]>(transmute!(value))
        } else {
            self.words.push((value as f32).to_bits())
        }
    }
}

/// The word is rounded before the half is added, so the largest words give exactly one.
fn single(word: u32) -> f64 {
    f64::from(word as f32 + 0.5) / TWO_TO_32
}
