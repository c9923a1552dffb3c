//! Arguments that go together. In an entry point each of these stands for its fields, in order.

use egpusim_ffi::{Address, Handle, Int, Out, Void};
use egpusim_spec::routines::Type;
use egpusim_spec::routines::blas::{Matrix, Place};

use crate::queue::pointer;

/// A vector and its increment, or a matrix and its leading dimension.
#[derive(Clone, Copy)]
pub struct Strided {
    pub at: Address,
    pub step: Int,
}

/// As [`Strided`], with a `cudaDataType`.
#[derive(Clone, Copy)]
pub struct Typed {
    pub at: Address,
    pub kind: u32,
    pub step: Int,
}

/// What every form of `gemv` takes.
#[derive(Clone, Copy)]
pub struct Gemv<'a, T> {
    pub operation: u32,
    pub mn: [Int; 2],
    pub alpha: Void<'a>,
    pub a: T,
    pub x: T,
    pub beta: Void<'a>,
    pub y: T,
}

/// What every form of `gemm` takes.
#[derive(Clone, Copy)]
pub struct Product<'a, T> {
    pub operations: [u32; 2],
    pub mnk: [Int; 3],
    pub alpha: Void<'a>,
    pub a: T,
    pub b: T,
    pub beta: Void<'a>,
    pub c: T,
}

/// A descriptor, and the memory that it describes.
#[derive(Clone, Copy, Default)]
pub struct Described {
    pub descriptor: Handle,
    pub data: Address,
}

/// A tensor, and the alpha or beta that comes before it.
#[derive(Clone, Copy)]
pub struct Scaled<'a> {
    pub factor: Void<'a>,
    pub tensor: Described,
}

/// The tensors of a convolution in any direction, and the descriptor that comes between them.
#[derive(Clone, Copy)]
pub struct Convolved<T> {
    pub inputs: [T; 2],
    pub convolution: Handle,
    pub result: T,
}

/// Where a call lists the best few of something.
#[derive(Clone, Copy)]
pub struct Ranking<'a, T> {
    pub wanted: i32,
    pub count: Out<'a, i32>,
    pub list: Out<'a, T>,
}

/// Memory that the caller lends.
#[derive(Clone, Copy)]
pub struct Workspace {
    pub at: Address,
    pub bytes: usize,
}

impl Strided {
    /// A vector of `len` elements. A negative length is taken for none.
    pub fn vector(self, kind: Type, len: i64) -> Matrix {
        Matrix::vector(kind, pointer(self.at), len.max(0) as u64, self.step)
    }

    /// Matrices that lie by columns, `stride` elements apart.
    pub fn matrices(self, kind: Type, stride: i64) -> Matrix {
        Matrix::by_columns(kind, Place::Strided(pointer(self.at), stride), self.step)
    }

    /// Matrices that lie by columns, at the addresses in an array.
    pub fn listed(self, kind: Type) -> Matrix {
        Matrix::by_columns(kind, Place::Listed(pointer(self.at)), self.step)
    }
}

impl Typed {
    pub fn untyped(self) -> Strided {
        Strided { at: self.at, step: self.step }
    }
}
