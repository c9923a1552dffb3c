//! Products of a sparse matrix and a dense one, summed in double precision in the entries' order.

use std::iter::repeat_n;

use egpusim_spec::routines::sparse::{Axis, Dense, Entries, Product, Sparse, Values};
use egpusim_spec::routines::{Pointer, Type};
use num_complex::Complex64;

use crate::blas::Element;
use crate::memory::Rows;
use crate::real::parts;
use crate::{Error, Memory, Result, Work, product};

pub(crate) fn run(routine: &Sparse, memory: &Memory) -> Result<Work> {
    match routine {
        Sparse::Spmv(product) | Sparse::Spmm(product) => multiply_batch(product, memory),
        &Sparse::Convert { from, to, entries, size, is_one_based } => {
            let (entries, size, base) = (entries as usize, size as usize, is_one_based.into());
            memory.check_room::<i32>(to, if from.is_compressed { entries } else { size + 1 })?;
            let mut indices = places(memory, from, false, base, entries, size)?;
            if !from.is_compressed {
                let first_entry = |row| indices.partition_point(|&index| index < row);
                indices = (0..=size).map(first_entry).collect();
            }
            memory.write_indices((to, false), base, &indices)?;
            Ok(Work::plain(Type::F32, 0.0))
        }
    }
}

fn multiply_batch(all: &Product, memory: &Memory) -> Result<Work> {
    let [rows, _, columns] = all.sizes.map(|size| size as usize);
    let (c, batch) = (all.c.values, if rows.min(columns) == 0 { 0 } else { all.batch });
    if batch > 1 && (c.batch_stride as usize) < product(&[rows, columns])? {
        return Err(Error::Malformed("the results of a batch overlap"));
    }
    let members = Rows { at: c.at, len: 1, pitch: c.batch_stride as usize };
    memory.check_rows(c.kind, members, batch as usize)?;
    for member in 0..batch.into() {
        if c.kind.is_complex() {
            multiply::<Complex64>(all, member, memory)?
        } else {
            multiply::<f64>(all, member, memory)?
        }
    }
    let terms = all.a.count as f64 * columns as f64 * f64::from(batch);
    Ok(Work::plain(c.kind, 2.0 * terms * parts(c.kind).pow(2) as f64))
}

fn multiply<T: Element + PartialEq>(product: &Product, member: u64, memory: &Memory) -> Result {
    let Product { a, b, c, .. } = *product;
    let [height, inner, width] = product.sizes.map(|size| size as usize);
    let (out, lines) = lines_of(c, member, height, width);
    memory.check_rows(c.values.kind, out, lines)?;
    let alpha = T::from_complex(memory.scalar(product.alpha)?);
    let beta = T::from_complex(memory.scalar(product.beta)?);
    let values = Rows::adjacent(start(a.values, member), a.count as usize);
    let values: Vec<T> = numbers(memory, a.values, values, 1)?;
    let rows = axis(memory, &a, 0, member, height)?;
    let columns = axis(memory, &a, 1, member, inner)?;
    let factors: Vec<T> = by_row(memory, b, member, inner, width)?;
    let mut sums = if beta == T::zero() {
        vec![T::zero(); height * width]
    } else {
        by_row::<T>(memory, c, member, height, width)?.iter().map(|&c| beta * c).collect()
    };
    for ((row, column), value) in rows.into_iter().zip(columns).zip(values) {
        let (sums, value) = (&mut sums[row * width..][..width], alpha * value);
        let terms = sums.iter_mut().zip(&factors[column * width..]);
        for (sum, &factor) in terms {
            *sum += value * factor;
        }
    }
    let sums = if c.is_by_row { sums } else { transposed(sums, width) };
    memory.write_reals(c.values.kind, out, T::into_parts(sums))
}

fn axis(memory: &Memory, a: &Entries, axis: usize, member: u64, size: usize) -> Result<Vec<usize>> {
    let mut axis = a.axes[axis];
    let skipped = member.wrapping_mul(axis.batch_stride) << if a.is_wide { 3 } else { 2 };
    axis.at.0 = axis.at.0.wrapping_add(skipped);
    places(memory, axis, a.is_wide, a.is_one_based.into(), a.count as usize, size)
}

/// The index of each entry along a dimension of `size`.
fn places(
    memory: &Memory,
    axis: Axis,
    is_wide: bool,
    base: i64,
    entries: usize,
    size: usize,
) -> Result<Vec<usize>> {
    if !axis.is_compressed || entries == 0 {
        return memory.indices((axis.at, is_wide), entries, base, size);
    }
    let offsets = memory.indices((axis.at, is_wide), size.saturating_add(1), base, entries + 1)?;
    if offsets[0] != 0 || !offsets.is_sorted() {
        return Err(Error::Malformed("a sparse matrix's offsets do not rise from its base"));
    }
    let runs = offsets.windows(2).enumerate();
    Ok(runs.flat_map(|(index, ends)| repeat_n(index, ends[1] - ends[0])).collect())
}

fn start(values: Values, member: u64) -> Pointer {
    values.at.element(values.kind, member.wrapping_mul(values.batch_stride) as i64)
}

/// Where a dense matrix's runs of adjacent elements lie, and how many there are.
fn lines_of(matrix: Dense, member: u64, rows: usize, columns: usize) -> (Rows, usize) {
    let (len, count) = if matrix.is_by_row { (columns, rows) } else { (rows, columns) };
    (Rows { at: start(matrix.values, member), len, pitch: matrix.pitch as usize }, count)
}

fn by_row<T: Element>(
    memory: &Memory,
    matrix: Dense,
    member: u64,
    rows: usize,
    columns: usize,
) -> Result<Vec<T>> {
    let (lines, count) = lines_of(matrix, member, rows, columns);
    let elements = numbers(memory, matrix.values, lines, count)?;
    Ok(if matrix.is_by_row { elements } else { transposed(elements, rows) })
}

fn numbers<T: Element>(
    memory: &Memory,
    values: Values,
    lines: Rows,
    count: usize,
) -> Result<Vec<T>> {
    let sign = if values.conjugate { -1.0 } else { 1.0 };
    let number = |parts: &[f64]| {
        T::from_complex(Complex64::new(parts[0], sign * parts.get(1).unwrap_or(&0.0)))
    };
    Ok(memory.packed(values.kind, lines, count)?.chunks(parts(values.kind)).map(number).collect())
}

/// Turns lines of `len` elements into `len` lines.
fn transposed<T: Copy>(elements: Vec<T>, len: usize) -> Vec<T> {
    if len <= 1 || len >= elements.len() {
        return elements;
    }
    (0..len).flat_map(|first| elements[first..].iter().step_by(len)).copied().collect()
}
