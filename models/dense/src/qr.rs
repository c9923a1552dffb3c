//! Householder QR. Q is a product of reflectors `I − τ v vᴴ`, where v starts with a one that is not
//! stored. They are LAPACK's, which callers may read.

use bytemuck::{cast_slice, cast_slice_mut};
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, ShapeBuilder};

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
    typed!(c, apply(reflectors.view(), cast_slice(taus), adjoint, c.view_mut()));
}

pub fn apply<T: Element>(all: ArrayView2<T>, taus: &[T], adjoint: bool, mut c: ArrayViewMut2<T>) {
    let mut blocks: Vec<_> = (0..).step_by(BLOCK).zip(taus.chunks(BLOCK)).collect();
    if !adjoint {
        blocks.reverse();
    }
    for (start, taus) in blocks {
        let stored = all.split_at(Axis(0), start).1.split_at(Axis(1), start).1;
        reflect(stored, taus, adjoint, beyond(c.view_mut(), start, 0));
    }
}

/// What lies from this row and this column on.
pub fn beyond<T>(a: ArrayViewMut2<T>, row: usize, column: usize) -> ArrayViewMut2<T> {
    a.split_at(Axis(0), row).1.split_at(Axis(1), column).1
}

fn factor<T: Element>(mut a: ArrayViewMut2<T>, taus: &mut [T], block: usize) {
    for (start, taus) in (0..).step_by(block).zip(taus.chunks_mut(block)) {
        let (mut panel, rest) = beyond(a.view_mut(), start, start).split_at(Axis(1), taus.len());
        match taus {
            [tau] => *tau = make_reflector(panel.view_mut()),
            _ => factor(panel.view_mut(), taus, 1),
        }
        reflect(panel.view(), taus, true, rest);
    }
}

/// Turns the first column into R's real diagonal element and the rest of v, and gives τ.
pub fn make_reflector<T: Element>(mut x: ArrayViewMut2<T>) -> T {
    if x[(0, 0)].im() == 0.0 && (1..x.nrows()).all(|row| x[(row, 0)] == real(0.0)) {
        return real(0.0);
    }
    // Subnormals would cost v its length, and a complex quotient squares its divisor.
    let largest = x.column(0).fold(0.0, |most: f64, value| most.max(value.l1_norm()));
    let scale = match largest {
        ..1e-100 => 2f64.powi(600),
        1e100.. => 2f64.powi(-600),
        _ => 1.0,
    };
    let mut x = x.column_mut(0);
    x.mapv_inplace(|value| value * real(scale));
    let length = x.fold(0.0, |sum, value| sum + (value.conj() * *value).re()).sqrt();
    let (head, diagonal) = (x[0], -length.copysign(x[0].re()));
    x.mapv_inplace(|value| value / (head - real(diagonal)));
    x[0] = real(diagonal / scale);
    (real::<T>(diagonal) - head) / real(diagonal)
}

/// Applies one reflector for each τ at once, as `I − V T Vᴴ` with a triangular T.
pub fn reflect<T: Element>(stored: ArrayView2<T>, taus: &[T], adjoint: bool, c: ArrayViewMut2<T>) {
    let v = Array2::from_shape_fn((stored.nrows(), taus.len()).f(), |(row, column)| {
        if row > column { stored[(row, column)] } else { real(f64::from(row == column)) }
    });
    let mut t = adjoint_times(v.view(), v.view());
    for (column, &tau) in taus.iter().enumerate() {
        for row in 0..column {
            let term = |sum: T, inner| sum + t[(row, inner)] * t[(inner, column)];
            t[(row, column)] = -tau * (row..column).fold(real(0.0), term);
        }
        t[(column, column)] = tau;
        for row in column + 1..taus.len() {
            t[(row, column)] = real(0.0);
        }
    }
    let along = adjoint_times(v.view(), c.view());
    let t = if adjoint { (t.t(), true) } else { (t.view(), false) };
    let mut scaled = Array2::zeros((taus.len(), c.ncols()).f());
    add_product(scaled.view_mut(), 1.0, t, along.view());
    add_product(c, -1.0, (v.view(), false), scaled.view());
}

fn adjoint_times<T: Element>(left: ArrayView2<T>, right: ArrayView2<T>) -> Array2<T> {
    let mut product = Array2::zeros((left.ncols(), right.ncols()).f());
    add_product(product.view_mut(), 1.0, (left.t(), true), right);
    product
}
