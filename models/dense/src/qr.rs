//! Householder QR. Q is a product of reflectors `I − τ v vᴴ`, where v starts with a one that is not
//! stored. They are LAPACK's, which callers may read, and not faer's, which scale and sign otherwise.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::traits::pulp::bytemuck::{cast_slice, cast_slice_mut};
use faer::{Conj, Mat, MatMut, MatRef};

use crate::{Element, Matrix, add_product, real, typed};

/// How many reflectors are applied as one matrix product.
const BLOCK: usize = 32;

/// Replaces `a` with R and, below it, the reflectors. Gives the parts of each one's τ.
pub fn qr(a: &mut Matrix) -> Vec<f64> {
    let mut taus = vec![0.0; a.rows.min(a.columns) * a.width()];
    typed!(a, factor(a.view_mut(), cast_slice_mut(&mut taus), BLOCK));
    taus
}

/// Replaces `c` with `Q c`, or with `Qᴴ c`.
pub fn apply_q(reflectors: &Matrix, taus: &[f64], adjoint: bool, c: &mut Matrix) {
    fn apply<T: Element>(all: MatRef<'_, T>, taus: &[T], adjoint: bool, mut c: MatMut<'_, T>) {
        let mut blocks: Vec<_> = (0..).step_by(BLOCK).zip(taus.chunks(BLOCK)).collect();
        if !adjoint {
            blocks.reverse();
        }
        for (start, taus) in blocks {
            reflect(all.get(start.., start..), taus, adjoint, c.rb_mut().get_mut(start.., ..));
        }
    }
    typed!(c, apply(reflectors.view(), cast_slice(taus), adjoint, c.view_mut()));
}

fn factor<T: Element>(mut a: MatMut<'_, T>, taus: &mut [T], block: usize) {
    for (start, taus) in (0..).step_by(block).zip(taus.chunks_mut(block)) {
        let (mut panel, rest) = a.rb_mut().get_mut(start.., start..).split_at_col_mut(taus.len());
        match taus {
            [tau] => *tau = make_reflector(panel.rb_mut()),
            _ => factor(panel.rb_mut(), taus, 1),
        }
        reflect(panel.rb(), taus, true, rest);
    }
}

/// Turns a column into R's real diagonal element and the rest of v, and gives τ.
fn make_reflector<T: Element>(mut x: MatMut<'_, T>) -> T {
    let head = x[(0, 0)];
    let rest = (1..x.nrows()).fold(head.im(), |norm, row| norm.hypot(x[(row, 0)].abs()));
    if rest == 0.0 {
        return real(0.0);
    }
    let diagonal: T = real(-head.re().hypot(rest).copysign(head.re()));
    (1..x.nrows()).for_each(|row| x[(row, 0)] /= head - diagonal);
    x[(0, 0)] = diagonal;
    (diagonal - head) / diagonal
}

/// Applies one reflector for each τ at once, as `I − V T Vᴴ` with a triangular T.
fn reflect<T: Element>(stored: MatRef<'_, T>, taus: &[T], adjoint: bool, c: MatMut<'_, T>) {
    let v = Mat::from_fn(stored.nrows(), taus.len(), |row, column| match row > column {
        true => stored[(row, column)],
        false => real(f64::from(row == column)),
    });
    let mut t = adjoint_times(v.as_ref(), v.as_ref());
    for (column, &tau) in taus.iter().enumerate() {
        for row in 0..column {
            let term = |sum: T, inner| sum + t[(row, inner)] * t[(inner, column)];
            t[(row, column)] = -tau * (row..column).fold(real(0.0), term);
        }
        t[(column, column)] = tau;
        (column + 1..taus.len()).for_each(|row| t[(row, column)] = real(0.0));
    }
    let along = adjoint_times(v.as_ref(), c.rb());
    let t = if adjoint { (t.transpose(), Conj::Yes) } else { (t.as_ref(), Conj::No) };
    let mut scaled = Mat::zeros(taus.len(), c.ncols());
    add_product(scaled.as_mut(), 1.0, t, along.as_ref());
    add_product(c, -1.0, (v.as_ref(), Conj::No), scaled.as_ref());
}

fn adjoint_times<T: Element>(left: MatRef<'_, T>, right: MatRef<'_, T>) -> Mat<T> {
    let mut product = Mat::zeros(left.ncols(), right.ncols());
    add_product(product.as_mut(), 1.0, (left.transpose(), Conj::Yes), right);
    product
}
