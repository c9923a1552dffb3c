//! Singular values, and the eigenvalues of Hermitian matrices. Each gives nothing if its iteration
//! does not converge, as it cannot when an element is not finite.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
pub use faer::linalg::svd::ComputeSvdVectors as Vectors;
use faer::linalg::svd::svd_scratch;
use faer::{MatMut, MatRef, Par};

use crate::{Element, Matrix, typed};

/// `A = U diag(values) Vᴴ`.
pub struct Svd {
    /// From the largest down.
    pub values: Vec<f64>,
    pub u: Option<Matrix>,
    pub v: Option<Matrix>,
}

/// Decomposes `a`, with as many of the left and of the right vectors as are asked for.
pub fn svd(mut a: Matrix, wanted: [Vectors; 2]) -> Option<Svd> {
    fn decompose<T: Element>(
        a: MatRef<'_, T>,
        [left, right]: [Vectors; 2],
        vectors: [Option<&mut Matrix>; 2],
    ) -> Option<Vec<f64>> {
        let (rows, columns) = a.shape();
        let room = svd_scratch::<T>(rows, columns, left, right, Par::Seq, Default::default());
        let (mut values, mut scratch) = (Diag::zeros(rows.min(columns)), MemBuffer::new(room));
        let [u, v] = vectors.map(|vectors| vectors.map(Matrix::view_mut));
        let stack = MemStack::new(&mut scratch);
        faer::linalg::svd::svd(a, values.as_mut(), u, v, Par::Seq, stack, Default::default())
            .ok()?;
        Some(real_parts(&values))
    }
    let scale = normalise(&mut a)?;
    let room = |rows, wanted| match wanted {
        Vectors::No => None,
        Vectors::Thin => Some(Matrix::identity(rows, a.rows.min(a.columns), a.is_complex)),
        Vectors::Full => Some(Matrix::identity(rows, rows, a.is_complex)),
    };
    let (mut u, mut v) = (room(a.rows, wanted[0]), room(a.columns, wanted[1]));
    let values = typed!(a, decompose(a.view(), wanted, [u.as_mut(), v.as_mut()]))?;
    Some(Svd { values: values.iter().map(|value| value * scale).collect(), u, v })
}

/// The eigenvalues, from the least up, of the matrix whose lower triangle `a` holds, and its
/// eigenvectors if they are wanted.
pub fn eigen(mut a: Matrix, with_vectors: bool) -> Option<(Vec<f64>, Option<Matrix>)> {
    fn decompose<T: Element>(a: MatRef<'_, T>, vectors: Option<MatMut<'_, T>>) -> Option<Vec<f64>> {
        let wanted =
            if vectors.is_some() { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
        let room = self_adjoint_evd_scratch::<T>(a.nrows(), wanted, Par::Seq, Default::default());
        let (mut values, mut scratch) = (Diag::zeros(a.nrows()), MemBuffer::new(room));
        let stack = MemStack::new(&mut scratch);
        self_adjoint_evd(a, values.as_mut(), vectors, Par::Seq, stack, Default::default()).ok()?;
        Some(real_parts(&values))
    }
    for column in 0..a.columns {
        (0..column).for_each(|row| a.element_mut(row, column).fill(0.0));
        a.element_mut(column, column)[1..].fill(0.0);
    }
    let scale = normalise(&mut a)?;
    let mut vectors = with_vectors.then(|| Matrix::identity(a.rows, a.rows, a.is_complex));
    let values = typed!(a, decompose(a.view(), vectors.as_mut().map(Matrix::view_mut)))?;
    Some((values.iter().map(|value| value * scale).collect(), vectors))
}

/// Divides `a` by its largest part, so that no square overflows, and gives that part.
fn normalise(a: &mut Matrix) -> Option<f64> {
    let larger = |most: f64, part: &f64| part.is_finite().then(|| most.max(f64::abs(*part)));
    let scale = a.parts.iter().try_fold(f64::MIN_POSITIVE, larger)?;
    a.parts.iter_mut().for_each(|part| *part /= scale);
    Some(scale)
}

fn real_parts<T: Element>(values: &Diag<T>) -> Vec<f64> {
    values.column_vector().iter().map(|value| value.re()).collect()
}
