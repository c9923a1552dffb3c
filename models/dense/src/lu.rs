//! LU with partial pivoting. The recursion is ours, because LAPACK's goes on past a zero pivot and
//! can leave pivoting out, and faer's does neither.

use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place_with_conj as solve_lower,
    solve_unit_lower_triangular_in_place_with_conj as solve_unit_lower,
    solve_unit_upper_triangular_in_place_with_conj as solve_unit_upper,
    solve_upper_triangular_in_place_with_conj as solve_upper,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Conj, MatMut, MatRef, Par};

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
    fn solve<T: Element>(factors: MatRef<'_, T>, swaps: &[usize], mut b: MatMut<'_, T>) {
        swap_rows(b.rb_mut(), swaps.iter().copied().enumerate());
        solve_unit_lower(factors, Conj::No, b.rb_mut(), Par::Seq);
        solve_upper(factors, Conj::No, b, Par::Seq);
    }
    typed!(b, solve(factors.view(), swaps, b.view_mut()));
}

/// As [`lu_solve`], for A's transpose or its conjugate transpose.
pub fn lu_solve_transposed(factors: &Matrix, swaps: &[usize], conjugate: bool, b: &mut Matrix) {
    fn solve<T: Element>(lu: MatRef<'_, T>, swaps: &[usize], conj: Conj, mut b: MatMut<'_, T>) {
        solve_lower(lu.transpose(), conj, b.rb_mut(), Par::Seq);
        solve_unit_upper(lu.transpose(), conj, b.rb_mut(), Par::Seq);
        swap_rows(b, swaps.iter().copied().enumerate().rev());
    }
    let conj = if conjugate { Conj::Yes } else { Conj::No };
    typed!(b, solve(factors.view(), swaps, conj, b.view_mut()));
}

fn factor<T: Element>(a: MatMut<'_, T>, pivoting: bool, swaps: &mut [usize]) -> Option<usize> {
    let half = match swaps {
        [] => return None,
        [swap] => return eliminate(a, pivoting, swap),
        _ => swaps.len() / 2,
    };
    let (early, late) = swaps.split_at_mut(half);
    let (mut left, mut right) = a.split_at_col_mut(half);
    let early_zero = factor(left.rb_mut(), pivoting, early);
    swap_rows(right.rb_mut(), early.iter().copied().enumerate());
    let (corner, below) = left.split_at_row_mut(half);
    let (mut beside, mut rest) = right.split_at_row_mut(half);
    solve_unit_lower(corner.rb(), Conj::No, beside.rb_mut(), Par::Seq);
    add_product(rest.rb_mut(), -1.0, (below.rb(), Conj::No), beside.rb());
    let late_zero = factor(rest, pivoting, late);
    swap_rows(below, late.iter().copied().enumerate());
    late.iter_mut().for_each(|row| *row += half);
    early_zero.or(late_zero.map(|index| index + half))
}

/// Factors one row or one column.
fn eliminate<T: Element>(mut a: MatMut<'_, T>, pivoting: bool, swap: &mut usize) -> Option<usize> {
    let size = |row: usize| a[(row, 0)].l1_norm();
    let candidates = if pivoting { a.nrows() } else { 1 };
    *swap = (1..candidates).fold(0, |best, row| if size(row) > size(best) { row } else { best });
    swap_rows(a.rb_mut(), [(0, *swap)].into_iter());
    let pivot = a[(0, 0)];
    if pivot == real(0.0) {
        return Some(0);
    }
    (1..a.nrows()).for_each(|row| a[(row, 0)] /= pivot);
    None
}

fn swap_rows<T: Element>(a: MatMut<'_, T>, pairs: impl Iterator<Item = (usize, usize)> + Clone) {
    for mut column in a.col_iter_mut() {
        for (one, other) in pairs.clone() {
            (column[one], column[other]) = (column[other], column[one]);
        }
    }
}
