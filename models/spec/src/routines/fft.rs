//! cuFFT's routine.

use serde::{Deserialize, Serialize};

use super::{Pointer, Type};

/// A batch of discrete Fourier transforms, none of them scaled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fft {
    /// The type of a real number, or of a complex one's part.
    pub part: Type,
    pub transform: Transform,
    /// The batch's size, then the three dimensions from the outermost in.
    pub sizes: [u64; 4],
    pub input: Grid,
    pub output: Grid,
}

/// The spectrum of real data is kept only up to the middle of its innermost dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transform {
    Forward,
    Inverse,
    FromReal,
    ToReal,
}

/// Where an array's elements lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    pub at: Pointer,
    /// For each of [`Fft::sizes`], in elements.
    pub strides: [u64; 4],
}
