//! LU with partial pivoting. As LAPACK's does, it goes on past a zero pivot.

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use crate::triangular::{LOWER, UNIT_LOWER, UNIT_UPPER, UPPER};
use crate::{Element, Matrix, add_product, real, typed};

/// What goes with the factors.
pub struct Lu {
    /// The row that each row in turn was swapped with.
    pub swaps: Vec<usize>,
    /// The first place where U's diagonal is exactly zero.
    pub zero_pivot: Option<usize>,
}

/// Replaces `a` with L, less its unit diagonal, and U.
pub fn lu(a: &mut Matrix, pivoting: bool) -> Lu {
    let mut swaps = vec![0; a.rows.min(a.columns)];
    let zero_pivot = typed!(a, factor(a.view_mut(), pivoting, &mut swaps));
    Lu { swaps, zero_pivot }
}

/// Replaces `b` with the solution of `A x = b`.
pub fn lu_solve(factors: &Matrix, swaps: &[usize], b: &mut Matrix) {
    fn solve<T: Element>(factors: ArrayView2<T>, swaps: &[usize], mut b: ArrayViewMut2<T>) {
        swap_rows(b.view_mut(), swaps.iter().copied().enumerate());
        UNIT_LOWER.solve(factors, false, b.view_mut());
        UPPER.solve(factors, false, b);
    }
    typed!(b, solve(factors.view(), swaps, b.view_mut()));
}

/// As [`lu_solve`], for A's transpose or its conjugate transpose.
pub fn lu_solve_transposed(factors: &Matrix, swaps: &[usize], conjugate: bool, b: &mut Matrix) {
    fn solve<T: Element>(lu: ArrayView2<T>, swaps: &[usize], conj: bool, mut b: ArrayViewMut2<T>) {
        LOWER.solve(lu.t(), conj, b.view_mut());
        UNIT_UPPER.solve(lu.t(), conj, b.view_mut());
        swap_rows(b, swaps.iter().copied().enumerate().rev());
    }
    typed!(b, solve(factors.view(), swaps, conjugate, b.view_mut()));
}

fn factor<T: Element>(a: ArrayViewMut2<T>, pivoting: bool, swaps: &mut [usize]) -> Option<usize> {
    let half = match swaps {
        [] => return None,
        [swap] => return eliminate(a, pivoting, swap),
        _ => swaps.len() / 2,
    };
    let (early, late) = swaps.split_at_mut(half);
    let (mut left, mut right) = a.split_at(Axis(1), half);
    let early_zero = factor(left.view_mut(), pivoting, early);
    swap_rows(right.view_mut(), early.iter().copied().enumerate());
    let (corner, below) = left.split_at(Axis(0), half);
    let (mut beside, mut rest) = right.split_at(Axis(0), half);
    UNIT_LOWER.solve(corner.view(), false, beside.view_mut());
    add_product(rest.view_mut(), -1.0, (below.view(), false), beside.view());
    let late_zero = factor(rest, pivoting, late);
    swap_rows(below, late.iter().copied().enumerate());
    for row in late {
        *row += half;
    }
    early_zero.or(late_zero.map(|index| index + half))
}

/// Factors one row or one column.
fn eliminate<T: Element>(
    mut a: ArrayViewMut2<T>,
    pivoting: bool,
    swap: &mut usize,
) -> Option<usize> {
    let size = |row: usize| a[(row, 0)].l1_norm();
    let candidates = if pivoting { a.nrows() } else { 1 };
    *swap = (1..candidates).fold(0, |best, row| if size(row) > size(best) { row } else { best });
    swap_rows(a.view_mut(), [(0, *swap)].into_iter());
    let pivot = a[(0, 0)];
    if pivot == real(0.0) {
        return Some(0);
    }
    for row in 1..a.nrows() {
        a[(row, 0)] /= pivot;
    }
    None
}

fn swap_rows<T: Element>(
    mut a: ArrayViewMut2<T>,
    pairs: impl Iterator<Item = (usize, usize)> + Clone,
) {
    for mut column in a.columns_mut() {
        for (one, other) in pairs.clone() {
            column.swap(one, other);
        }
    }
}
