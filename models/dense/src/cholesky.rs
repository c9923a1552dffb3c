//! Cholesky's factorisation, `A = L Lᴴ`. Only lower triangles are read and written.

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use crate::triangular::{LOWER, UPPER};
use crate::{Element, Matrix, add_product, real, typed};

/// Replaces `a` with L, or gives the first pivot that is not positive.
pub fn cholesky(a: &mut Matrix) -> Result<(), usize> {
    // The products spoil the upper triangle.
    let mut copy = a.clone();
    let outcome = typed!(copy, factor(copy.view_mut()));
    a.set_lower(&copy);
    outcome
}

/// Replaces `b` with the solution of `A x = b`.
pub fn cholesky_solve(factor: &Matrix, b: &mut Matrix) {
    fn solve<T: Element>(factor: ArrayView2<T>, mut b: ArrayViewMut2<T>) {
        LOWER.solve(factor, false, b.view_mut());
        UPPER.solve(factor.t(), true, b);
    }
    typed!(b, solve(factor.view(), b.view_mut()));
}

fn factor<T: Element>(mut a: ArrayViewMut2<T>) -> Result<(), usize> {
    let half = a.nrows() / 2;
    if half == 0 {
        match a.first_mut() {
            Some(pivot) if pivot.re() > 0.0 => *pivot = real(pivot.re().sqrt()),
            Some(_) => return Err(0),
            None => {}
        }
        return Ok(());
    }
    let (left, right) = a.split_at(Axis(1), half);
    let (mut corner, mut below) = left.split_at(Axis(0), half);
    let (_, mut rest) = right.split_at(Axis(0), half);
    factor(corner.view_mut())?;
    LOWER.solve(corner.view(), true, below.view_mut().reversed_axes());
    add_product(rest.view_mut().reversed_axes(), -1.0, (below.view(), true), below.t());
    factor(rest).map_err(|index| index + half)
}
