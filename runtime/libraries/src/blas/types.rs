//! The numbers that name types and operations, and which of them go together.

use egpusim_cuda::require;
use egpusim_spec::routines::Type;
use egpusim_spec::routines::blas::Matrix;

use super::{Failure, Result, Status};

/// `cublasOperation_t`.
const AS_IT_IS: u32 = 0;
const ADJOINT: u32 = 2;

/// From a `cudaDataType`.
pub(super) fn data_type(number: u32) -> Result<Type> {
    crate::queue::data_type(number)
        .ok_or_else(|| Failure::unsupported(format!("data type {number}")))
}

/// The one type that all of `numbers` name.
pub(super) fn common_type(numbers: &[u32]) -> Result<Type> {
    if numbers.iter().any(|&number| number != numbers[0]) {
        return Err(Status::NotSupported.into());
    }
    data_type(numbers[0])
}

/// Applies a `cublasOperation_t` to a matrix that lies by columns and has `shape` afterwards.
pub(super) fn operated(matrix: Matrix, operation: u32, shape: [i64; 2]) -> Result<Matrix> {
    let rows = shape[usize::from(operation != AS_IT_IS)];
    require(operation <= ADJOINT && shape[0].min(shape[1]) >= 0 && matrix.steps[1] >= rows.max(1))?;
    let conjugated = operation == ADJOINT;
    Ok(if operation == AS_IT_IS { matrix } else { Matrix { conjugated, ..matrix.transposed() } })
}

/// A `cublasComputeType_t`. Sums are always kept in single precision at least.
#[derive(Clone, Copy)]
pub(super) struct Compute {
    part: Type,
    /// Whether it asks for TF32 or forbids it, whatever the math mode.
    pub tf32: Option<bool>,
}

impl Compute {
    /// What the calls that have a type in their name use.
    pub fn of(kind: Type) -> Self {
        Self { part: kind.part(), tf32: None }
    }

    pub fn from_number(number: u32) -> Result<Self> {
        let (part, tf32) = match number {
            64 | 65 => (Type::F16, None),
            68 | 78 => (Type::F32, None),
            69 => (Type::F32, Some(false)),
            70 | 71 | 79 => (Type::F64, None),
            74 | 75 | 77 => (Type::F32, Some(true)),
            // Before CUDA 11 this was a `cudaDataType`.
            0..=5 => (data_type(number)?.part(), None),
            _ => return Err(Failure::unsupported(format!("compute type {number}"))),
        };
        Ok(Self { part, tf32 })
    }

    /// The type of alpha and beta, if it can multiply `input`s into an `output`.
    pub fn scale_type(self, input: Type, output: Type) -> Option<Type> {
        match input {
            Type::F16 | Type::Bf16 if self.part == Type::F32 => {
                [input, Type::F32].contains(&output).then_some(Type::F32)
            }
            _ => (input == output && input.part() == self.part).then_some(input),
        }
    }
}
