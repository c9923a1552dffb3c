//! Matrix products.

use std::ops::AddAssign;

// ndarray leaves this crate's widest kernels off. Depending on it switches them on.
use matrixmultiply as _;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, LinalgScalar};
use num_complex::Complex64;

/// The general kernel repacks both matrices, which costs more than products with so many vectors.
const MOST_VECTORS: usize = 6;
/// How many partial sums a dot product keeps. It is fixed, so that rounding is too.
const PARTIAL_SUMS: usize = 32;

/// What products are computed in.
pub trait Scalar: LinalgScalar + AddAssign + Send + Sync {
    /// `sum += alpha × a × b`.
    fn add_product(sum: ArrayViewMut2<Self>, alpha: Self, a: ArrayView2<Self>, b: ArrayView2<Self>);
}

macro_rules! scalars {
    ($($ty:ty),*) => {$(
        impl Scalar for $ty {
            fn add_product(sum: ArrayViewMut2<$ty>, alpha: $ty, a: ArrayView2<$ty>, b: ArrayView2<$ty>) {
                add_product(sum, alpha, a, b);
            }
        }
    )*};
}

scalars!(f32, f64, Complex64);

fn add_product<T: Scalar>(mut sum: ArrayViewMut2<T>, alpha: T, a: ArrayView2<T>, b: ArrayView2<T>) {
    let result = if sum.ncols() <= MOST_VECTORS.min(sum.nrows()) {
        times_vectors(a, b.t()).map(Array2::reversed_axes)
    } else if sum.nrows() <= MOST_VECTORS {
        times_vectors(b.t(), a)
    } else {
        None
    };
    match result {
        Some(result) => sum.scaled_add(alpha, &result),
        None => general_mat_mul(alpha, &a, &b, T::one(), &mut sum),
    }
}

/// Gives a row for each row of `vectors`. `None` if `matrix` has no adjacent elements either way.
fn times_vectors<T: Scalar>(matrix: ArrayView2<T>, vectors: ArrayView2<T>) -> Option<Array2<T>> {
    let (rows, depth) = matrix.dim();
    let vectors: Vec<Vec<T>> = vectors.rows().into_iter().map(|row| row.to_vec()).collect();
    let mut results = vec![T::zero(); vectors.len() * rows];
    pulp::Arch::new().dispatch(
        #[inline(always)]
        move || {
            if matrix.strides()[1] == 1 && depth > 1 {
                for row in 0..rows {
                    let terms = matrix.row(row).to_slice()?;
                    for (index, vector) in vectors.iter().enumerate() {
                        results[index * rows + row] = dot(terms, vector);
                    }
                }
            } else {
                for column in 0..depth {
                    let terms = matrix.column(column).to_slice()?;
                    for (index, vector) in vectors.iter().enumerate() {
                        let factor = vector[column];
                        for (sum, &term) in results[index * rows..].iter_mut().zip(terms) {
                            *sum += term * factor;
                        }
                    }
                }
            }
            Array2::from_shape_vec((vectors.len(), rows), results).ok()
        },
    )
}

#[inline(always)]
fn dot<T: Scalar>(left: &[T], right: &[T]) -> T {
    let (left, left_rest) = left.as_chunks::<PARTIAL_SUMS>();
    let (right, right_rest) = right.as_chunks::<PARTIAL_SUMS>();
    let mut sums = [T::zero(); PARTIAL_SUMS];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..PARTIAL_SUMS {
            sums[lane] += left[lane] * right[lane];
        }
    }
    let rest = left_rest.iter().zip(right_rest).map(|(&left, &right)| left * right);
    sums.into_iter().chain(rest).fold(T::zero(), |total, term| total + term)
}
