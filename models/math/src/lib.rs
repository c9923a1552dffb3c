//! The GPU's built-in math: what library calls compute, and what that costs.
//!
//! A routine reads its operands through a [`Memory`], and sees none of its own writes: the GPU makes
//! them once the routine's time has passed. Its arguments are not trusted.
//!
//! Operands on the host read as zeros at first. That run only shows what must be fetched, and the
//! routine is then run again. So a costly one reads before it computes, and skips the arithmetic if
//! [`Memory::is_rehearsal`].

mod blas;
mod cost;
mod dnn;
mod exp;
mod fft;
mod memory;
mod nccl;
mod packed;
mod rand;
mod real;
mod solver;
mod sparse;

pub use cost::{Cost, Gradient, Product, Rates, Shape};
use egpusim_spec::routines::{Routine, Type};
pub use exp::exp;
pub use memory::{Memory, Space, Write};
pub use real::Real;

pub use self::rand::generate_on_host;

/// Why a routine stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The [`Space`] knows why.
    #[error("an operand is out of reach")]
    Unreachable,
    #[error("the operand at {0:#x} is misaligned")]
    Misaligned(u64),
    #[error("{0}")]
    Malformed(&'static str),
}

/// A routine's result.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// Which of an SM's units does the arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Single,
    Double,
    TensorTf32,
    TensorHalf,
}

/// The arithmetic that a well-written kernel would do. [`Memory`] counts the traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    pub unit: Unit,
    /// A multiply-add counts as two.
    pub flops: f64,
    pub shape: Shape,
}

impl Work {
    /// Arithmetic on elements of `kind`, without tensor cores.
    pub fn plain(kind: Type, flops: f64) -> Self {
        let unit = if kind.part() == Type::F64 { Unit::Double } else { Unit::Single };
        Self { unit, flops, shape: Shape::Passes(1.0) }
    }
}

/// Computes a routine, and leaves its writes in `memory`.
pub fn run(routine: &Routine, memory: &Memory) -> Result<Work> {
    match routine {
        Routine::Blas(routine) => blas::run(routine, memory),
        Routine::Dnn(routine) => dnn::run(routine, memory),
        Routine::Combine(routine) => nccl::run(routine, memory),
        Routine::Fft(routine) => fft::run(routine, memory),
        Routine::Rand(routine) => rand::run(routine, memory),
        Routine::Solver(routine) => solver::run(routine, memory),
        Routine::Sparse(routine) => sparse::run(routine, memory),
    }
}

/// The product of sizes that come from a routine.
pub(crate) fn product(sizes: &[usize]) -> Result<usize> {
    let product = sizes.iter().try_fold(1usize, |product, &size| product.checked_mul(size));
    product.ok_or(Error::Malformed("an operand is larger than any memory"))
}
