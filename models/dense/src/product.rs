//! Matrix products.

use std::ops::AddAssign;

// ndarray leaves this crate's widest kernels off. Depending on it switches them on.
use matrixmultiply as _;
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, LinalgScalar};
use num_complex::Complex64;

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
    // The general kernel repacks both matrices, which costs more than a product with a vector does.
    let result = match sum.dim() {
        (_, 1) => times_vector(a, &b.column(0).to_vec()),
        (1, _) => times_vector(b.t(), &a.row(0).to_vec()),
        _ => None,
    };
    match result {
        Some(result) => {
            for (sum, value) in sum.iter_mut().zip(result) {
                *sum += alpha * value;
            }
        }
        None => general_mat_mul(alpha, &a, &b, T::one(), &mut sum),
    }
}

/// `None` if neither the rows' nor the columns' elements are adjacent.
fn times_vector<T: Scalar>(matrix: ArrayView2<T>, vector: &[T]) -> Option<Vec<T>> {
    let mut result = vec![T::zero(); matrix.nrows()];
    pulp::Arch::new().dispatch(
        #[inline(always)]
        move || {
            if matrix.strides()[1] == 1 && vector.len() > 1 {
                for (index, value) in result.iter_mut().enumerate() {
                    *value = dot(matrix.row(index).to_slice()?, vector);
                }
            } else {
                for (index, &factor) in vector.iter().enumerate() {
                    for (value, &term) in result.iter_mut().zip(matrix.column(index).to_slice()?) {
                        *value += term * factor;
                    }
                }
            }
            Some(result)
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
