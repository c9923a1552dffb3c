//! Sums, copies and reductions.

use egpusim_spec::routines::blas::{Matrix, Reduction};
use egpusim_spec::routines::{Pointer, Scalar};
use num_complex::Complex64;

use super::operand::{Element, Lines, Shape};
use crate::memory::Rows;
use crate::real::parts;
use crate::{Error, Memory, Result, Work};

pub fn add<E: Element>(
    shape: Shape,
    terms: &[(Scalar, Matrix)],
    to: Matrix,
    memory: &Memory,
) -> Result<Work> {
    let lines = Lines::columns(to, 0, shape, memory)?;
    lines.check_room(memory)?;
    let mut sum = vec![E::from_complex(Complex64::ZERO); shape[0] * shape[1]];
    for &(factor, term) in terms {
        let factor = memory.scalar(factor)?;
        if factor != Complex64::ZERO {
            let factor = E::from_complex(factor);
            let term = Lines::columns(term, 0, shape, memory)?.packed::<E>(memory)?;
            for (sum, &value) in sum.iter_mut().zip(term.iter()) {
                *sum += factor * value;
            }
        }
    }
    let flops = (sum.len() * terms.len() * 2) as f64;
    lines.store(sum, memory)?;
    Ok(Work::plain(to.kind, flops))
}

pub fn copy(len: usize, [x, y]: [Matrix; 2], swap: bool, memory: &Memory) -> Result<Work> {
    if x.kind != y.kind {
        return Err(Error::Malformed("a copy cannot convert"));
    }
    let (kind, bytes) = (x.kind, x.kind.bytes());
    let [x, y] = [Lines::columns(x, 0, [len, 1], memory)?, Lines::columns(y, 0, [len, 1], memory)?];
    for (from, to) in [(x, y), (y, x)].into_iter().take(1 + usize::from(swap)) {
        to.scatter(from.gather::<u8>(bytes, memory)?.into_owned(), bytes, |rows, values| {
            let [len, pitch] = [rows.len, rows.pitch].map(|size| size.saturating_mul(bytes));
            memory.write_rows(Rows { at: rows.at, len, pitch }, values)
        })?;
    }
    Ok(Work::plain(kind, 0.0))
}

pub fn reduce(
    len: usize,
    x: Matrix,
    reduction: Reduction,
    wide: bool,
    result: Pointer,
    memory: &Memory,
) -> Result<Work> {
    let values = Lines::columns(x, 0, [len, 1], memory)?.parts::<f64>(memory)?;
    let magnitudes =
        values.chunks(parts(x.kind)).map(|parts| parts.iter().map(|part| part.abs()).sum::<f64>());
    let write_real =
        |real: f64| memory.write_reals(x.kind.part(), Rows::adjacent(result, 1), vec![real]);
    let write_index = |is_better: fn(&f64, &f64) -> bool| {
        let keep = |best: (u64, f64), next: (u64, f64)| {
            if is_better(&next.1, &best.1) { next } else { best }
        };
        let index = (1..).zip(magnitudes.clone()).reduce(keep).map_or(0, |(index, _)| index);
        if wide {
            memory.write(result, vec![index])
        } else {
            memory.write(result, vec![index as u32])
        }
    };
    match reduction {
        Reduction::Norm => write_real(norm(&values))?,
        Reduction::SumOfMagnitudes => {
            write_real(magnitudes.clone().fold(0.0, |sum, value| sum + value))?
        }
        Reduction::Largest => write_index(f64::gt)?,
        Reduction::Smallest => write_index(f64::lt)?,
    }
    Ok(Work::plain(x.kind, 2.0 * values.len() as f64))
}

/// Scaled, so that no square overflows or vanishes.
fn norm(values: &[f64]) -> f64 {
    let largest = values.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    let scale = if largest.is_normal() { largest } else { 1.0 };
    scale * values.iter().fold(0.0, |sum, value| sum + (value / scale).powi(2)).sqrt()
}
