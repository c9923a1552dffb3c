//! cuRAND's routines. A generator is made of lanes, each a stream of its own, which take turns.

use serde::{Deserialize, Serialize};

use super::Pointer;

/// Work on a generator whose lanes lie at `state`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Rand {
    /// Starts the lanes as they would be after `offset` steps.
    Seed { engine: Engine, state: Pointer, seed: u64, offset: u64 },
    /// Writes numbers, and moves on the lanes that gave them.
    Generate { draw: Draw, state: Pointer, out: Pointer },
}

/// What each lane is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Engine {
    Xorwow,
    /// Philox 4x32, in ten rounds.
    Philox,
}

impl Engine {
    /// How many lanes take turns.
    pub const fn lanes(self) -> usize {
        match self {
            Self::Xorwow => 4096,
            Self::Philox => 65536,
        }
    }

    /// The 32-bit words of one lane's state.
    pub const fn lane_words(self) -> usize {
        match self {
            Self::Xorwow => 6,
            Self::Philox => 4,
        }
    }

    /// The steps in one lane's turn.
    pub const fn turn_steps(self) -> u64 {
        match self {
            Self::Xorwow => 1,
            Self::Philox => 4,
        }
    }
}

/// How numbers are spread.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Distribution {
    /// 32 random bits.
    Bits,
    /// Above zero, and up to one.
    Uniform,
    /// Normal, or with a logarithm that is.
    Normal { mean: f64, deviation: f64, is_logarithm: bool },
}

/// One call's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    pub engine: Engine,
    /// The steps that have gone before, which tell whose turn it is.
    pub position: u64,
    pub count: u64,
    pub distribution: Distribution,
    pub is_double: bool,
}

impl Draw {
    /// The numbers that one step gives.
    pub fn numbers_per_step(&self) -> u64 {
        let is_normal = matches!(self.distribution, Distribution::Normal { .. });
        if is_normal && self.engine == Engine::Xorwow { 2 } else { 1 }
    }

    /// The steps that it takes.
    pub fn steps(&self) -> u64 {
        self.count / self.numbers_per_step()
    }
}
