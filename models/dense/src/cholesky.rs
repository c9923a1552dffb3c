//! Cholesky's factorisation, `A = L Lᴴ`. Only lower triangles are read and written.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place_with_conj as solve_lower,
    solve_upper_triangular_in_place_with_conj as solve_upper,
};
use faer::reborrow::ReborrowMut;
use faer::{Conj, MatMut, MatRef, Par};

use crate::{Element, Matrix, typed};

/// Replaces `a` with L, or gives the first pivot that is not positive.
pub fn cholesky(a: &mut Matrix) -> Result<(), usize> {
    fn factor<T: Element>(a: MatMut<'_, T>) -> Result<(), usize> {
        let room = cholesky_in_place_scratch::<T>(a.nrows(), Par::Seq, Default::default());
        let mut scratch = MemBuffer::new(room);
        let stack = MemStack::new(&mut scratch);
        let outcome = cholesky_in_place(a, Default::default(), Par::Seq, stack, Default::default());
        outcome.map(drop).map_err(|LltError::NonPositivePivot { index }| index)
    }
    // faer spoils the upper triangle.
    let mut copy = a.clone();
    let outcome = typed!(copy, factor(copy.view_mut()));
    a.set_lower(&copy);
    outcome
}

/// Replaces `b` with the solution of `A x = b`.
pub fn cholesky_solve(factor: &Matrix, b: &mut Matrix) {
    fn solve<T: Element>(factor: MatRef<'_, T>, mut b: MatMut<'_, T>) {
        solve_lower(factor, Conj::No, b.rb_mut(), Par::Seq);
        solve_upper(factor.transpose(), Conj::Yes, b, Par::Seq);
    }
    typed!(b, solve(factor.view(), b.view_mut()));
}
