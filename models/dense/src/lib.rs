//! Dense factorisations in LAPACK's conventions, on faer, in double precision.
//!
//! Nothing public here is generic, so faer's code is compiled once, and not again with each change
//! to a caller. Operands must have matching sizes, and be all real or all complex.

mod cholesky;
mod lu;
mod qr;
mod spectral;

use std::ops::DivAssign;

pub use cholesky::{cholesky, cholesky_solve};
use faer::linalg::matmul::matmul_with_conj;
use faer::traits::ComplexField;
use faer::traits::pulp::bytemuck::{Pod, cast_slice, cast_slice_mut};
use faer::{Accum, Conj, MatMut, MatRef, Par};
pub use lu::{Lu, lu, lu_solve, lu_solve_transposed};
use num_complex::ComplexFloat;
pub use qr::{apply_q, qr};
pub use spectral::{Svd, Vectors, eigen, svd};

/// A matrix, column by column with no gaps.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub is_complex: bool,
    /// A complex element takes two.
    pub parts: Vec<f64>,
}

impl Matrix {
    /// The top left corner of an identity matrix.
    pub fn identity(rows: usize, columns: usize, is_complex: bool) -> Self {
        let mut matrix = Self { rows, columns, is_complex, parts: Vec::new() };
        matrix.parts.resize(rows * columns * matrix.width(), 0.0);
        (0..rows.min(columns)).for_each(|index| matrix.element_mut(index, index)[0] = 1.0);
        matrix
    }

    /// The parts of one element.
    pub fn element(&self, row: usize, column: usize) -> &[f64] {
        &self.parts[(column * self.rows + row) * self.width()..][..self.width()]
    }

    fn element_mut(&mut self, row: usize, column: usize) -> &mut [f64] {
        let width = self.width();
        &mut self.parts[(column * self.rows + row) * width..][..width]
    }

    /// Its conjugate transpose.
    pub fn adjoint(&self) -> Self {
        let mut parts = Vec::with_capacity(self.parts.len());
        for row in 0..self.rows.min(self.parts.len()) {
            for element in (0..self.columns).map(|column| self.element(row, column)) {
                parts.push(element[0]);
                parts.extend(element.get(1).map(|imaginary| -imaginary));
            }
        }
        Self { rows: self.columns, columns: self.rows, is_complex: self.is_complex, parts }
    }

    /// Takes the elements on and below the diagonal from `other`.
    pub fn set_lower(&mut self, other: &Self) {
        let (width, line) = (self.width(), self.rows * self.width());
        for column in 0..self.columns.min(self.rows) {
            let lower = column * (line + width)..(column + 1) * line;
            self.parts[lower.clone()].copy_from_slice(&other.parts[lower]);
        }
    }

    fn width(&self) -> usize {
        1 + usize::from(self.is_complex)
    }

    fn view<T: Element>(&self) -> MatRef<'_, T> {
        MatRef::from_column_major_slice(cast_slice(&self.parts), self.rows, self.columns)
    }

    fn view_mut<T: Element>(&mut self) -> MatMut<'_, T> {
        let elements = cast_slice_mut(&mut self.parts);
        MatMut::from_column_major_slice_mut(elements, self.rows, self.columns)
    }
}

/// `f64` or `c64`.
trait Element:
    ComplexField<Real = f64> + ComplexFloat<Real = f64> + DivAssign + From<f64> + Pod
{
}

impl Element for f64 {}
impl Element for faer::c64 {}

/// Calls a generic function with the type of `$matrix`'s elements.
macro_rules! typed {
    ($matrix:expr, $function:ident($($argument:expr),*)) => {
        match $matrix.is_complex {
            true => $function::<faer::c64>($($argument),*),
            false => $function::<f64>($($argument),*),
        }
    };
}
use typed;

fn real<T: Element>(value: f64) -> T {
    value.into()
}

/// `sum += sign × left × right`, where `left` may be conjugated.
fn add_product<T: Element>(
    sum: MatMut<'_, T>,
    sign: f64,
    (left, conj): (MatRef<'_, T>, Conj),
    right: MatRef<'_, T>,
) {
    matmul_with_conj(sum, Accum::Add, left, conj, right, Conj::No, real(sign), Par::Seq);
}
