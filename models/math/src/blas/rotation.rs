//! Plane rotations, as Lawson, Hanson, Kincaid and Krogh define them for BLAS.

use egpusim_spec::routines::blas::{Matrix, Rotation};
use egpusim_spec::routines::{Pointer, Scalar, Type};
use num_complex::Complex64;

use super::operand::{Element, Lines};
use crate::memory::Rows;
use crate::real::parts;
use crate::{Memory, Result, Work};

/// A modified rotation keeps its scale factors within the square of this, either way.
const GAMMA: f64 = 4096.0;

pub fn apply(
    len: usize,
    vectors: [Matrix; 2],
    rotation: &Rotation,
    memory: &Memory,
) -> Result<Work> {
    let by_columns = match *rotation {
        Rotation::Givens { cosine, sine } => {
            let (cosine, sine) = (memory.scalar(cosine)?, memory.scalar(sine)?);
            [cosine, -sine.conj(), sine, cosine]
        }
        Rotation::Modified(scalars) => {
            let [flag, h11, h21, h12, h22] = scalars.map(|scalar| Ok(memory.scalar(scalar)?.re));
            let flag: Result<f64> = flag;
            implied(flag?, [h11?, h21?, h12?, h22?]).map(Complex64::from)
        }
    };
    if vectors[0].kind.is_complex() {
        transform::<Complex64>(len, vectors, by_columns, memory)?
    } else {
        transform::<f64>(len, vectors, by_columns, memory)?
    }
    Ok(Work::plain(vectors[0].kind, 6.0 * len as f64))
}

/// A modified rotation's matrix, with the entries that its flag stands for.
fn implied(flag: f64, [h11, h21, h12, h22]: [f64; 4]) -> [f64; 4] {
    match flag as i32 {
        -2 => [1.0, 0.0, 0.0, 1.0],
        0 => [1.0, h21, h12, 1.0],
        1 => [h11, -1.0, 1.0, h22],
        _ => [h11, h21, h12, h22],
    }
}

fn transform<E: Element>(
    len: usize,
    [x, y]: [Matrix; 2],
    by_columns: [Complex64; 4],
    memory: &Memory,
) -> Result {
    let [h11, h21, h12, h22] = by_columns.map(E::from_complex);
    let [x, y] = [Lines::columns(x, 0, [len, 1], memory)?, Lines::columns(y, 0, [len, 1], memory)?];
    let (old_x, old_y) = (x.packed::<E>(memory)?, y.packed::<E>(memory)?);
    let mix = |left: E, right: E| {
        old_x.iter().zip(old_y.iter()).map(|(&x, &y)| left * x + right * y).collect()
    };
    x.store::<E>(mix(h11, h12), memory)?;
    y.store::<E>(mix(h21, h22), memory)
}

fn write(kind: Type, at: Pointer, value: Complex64, memory: &Memory) -> Result {
    memory.write_reals(kind, Rows::adjacent(at, 1), [value.re, value.im][..parts(kind)].to_vec())
}

pub fn givens(kind: Type, [at_a, at_b, at_c, at_s]: [Pointer; 4], memory: &Memory) -> Result<Work> {
    let (a, b) = (memory.scalar(Scalar::At(at_a, kind))?, memory.scalar(Scalar::At(at_b, kind))?);
    let (length, a_leads) = (a.norm().hypot(b.norm()), a.norm() > b.norm());
    let sign = |value: Complex64| value / value.norm();
    let (r, cosine, sine) = match (kind.is_complex(), a == Complex64::ZERO) {
        (true, true) => (b, 0.0, Complex64::ONE),
        (true, false) => (sign(a) * length, a.norm() / length, sign(a) * b.conj() / length),
        (false, _) if length == 0.0 => (a, 1.0, b),
        (false, _) => {
            let r = sign(if a_leads { a } else { b }) * length;
            (r, a.re / r.re, b / r.re)
        }
    };
    if !kind.is_complex() {
        // One number from which the cosine and the sine can both be recovered.
        let z =
            if a_leads || length == 0.0 || cosine == 0.0 { sine } else { (1.0 / cosine).into() };
        write(kind, at_b, z, memory)?;
    }
    write(kind, at_a, r, memory)?;
    write(kind.part(), at_c, cosine.into(), memory)?;
    write(kind, at_s, sine, memory)?;
    Ok(Work::plain(kind, 16.0))
}

pub fn modified_givens(kind: Type, operands: [Pointer; 5], memory: &Memory) -> Result<Work> {
    let [at_d1, at_d2, at_x1, at_y1, parameters] = operands;
    let read = |at| memory.scalar(Scalar::At(at, kind)).map(|value| value.re);
    let (flag, state, matrix) =
        find_modified(read(at_d1)?, read(at_d2)?, read(at_x1)?, read(at_y1)?);
    let is_given = implied(flag, [f64::NAN; 4]).map(f64::is_nan);
    let entries = (1..).zip(matrix).zip(is_given).filter(|&(_, is_given)| is_given);
    let entries = entries.map(|((index, value), _)| (parameters.element(kind, index), value));
    let state = [at_d1, at_d2, at_x1].into_iter().zip(state);
    for (at, value) in state.chain([(parameters, flag)]).chain(entries) {
        write(kind, at, value.into(), memory)?;
    }
    Ok(Work::plain(kind, 16.0))
}

/// The flag, the new `d1`, `d2` and `x1`, and the matrix by columns.
fn find_modified(d1: f64, d2: f64, x: f64, y: f64) -> (f64, [f64; 3], [f64; 4]) {
    let (weight_x, weight_y) = (d1 * x * x, d2 * y * y);
    let nothing = (-1.0, [0.0; 3], [0.0; 4]);
    let (mut flag, mut state, mut matrix) = if d1 < 0.0 {
        return nothing;
    } else if d2 * y == 0.0 {
        return (-2.0, [d1, d2, x], [0.0; 4]);
    } else if weight_x.abs() > weight_y.abs() {
        let growth = 1.0 + weight_y / weight_x;
        (0.0, [d1 / growth, d2 / growth, x * growth], [1.0, -y / x, d2 * y / (d1 * x), 1.0])
    } else if weight_y < 0.0 {
        return nothing;
    } else {
        let growth = 1.0 + weight_x / weight_y;
        (1.0, [d2 / growth, d1 / growth, y * growth], [d1 * x / (d2 * y), -1.0, 1.0, x / y])
    };
    for row in 0..2 {
        while state[row].is_normal() && state[row].abs().log2().abs() >= 2.0 * GAMMA.log2() {
            let factor = if state[row].abs() < 1.0 { 1.0 / GAMMA } else { GAMMA };
            (flag, state[row]) = (-1.0, state[row] / (factor * factor));
            state[2] *= if row == 0 { factor } else { 1.0 };
            matrix[row] *= factor;
            matrix[row + 2] *= factor;
        }
    }
    (flag, state, matrix)
}
