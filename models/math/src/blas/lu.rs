//! LU factors of many small matrices. They may go without pivoting, and carry on
//! past a zero pivot as LAPACK's do.

use egpusim_spec::routines::blas::Matrix;
use egpusim_spec::routines::{Pointer, Type};

use super::operand::{Lines, check_batch};
use crate::{Memory, Result, Work};

pub fn factor_each(
    order: usize,
    batches: u32,
    a: Matrix,
    [pivots, infos]: [Option<Pointer>; 2],
    memory: &Memory,
) -> Result<Work> {
    check_batch(batches, [order; 2])?;
    for batch in 0..batches {
        let lines = Lines::columns(a, batch, [order; 2], memory)?;
        let mut values = lines.packed::<f64>(memory)?.into_owned();
        let (rows, first_zero) = factor(&mut values, order, pivots.is_some());
        lines.store(values, memory)?;
        for (list, numbers) in [(pivots, rows), (infos, vec![first_zero])] {
            let offset = i64::from(batch) * numbers.len() as i64;
            list.map_or(Ok(()), |list| memory.write(list.element(Type::F32, offset), numbers))?;
        }
    }
    Ok(Work::plain(a.kind, f64::from(batches) * (order as f64).powi(3) * 2.0 / 3.0))
}

/// Gives the row that each was exchanged with, and the first zero pivot, all counted from one.
fn factor(a: &mut [f64], order: usize, may_pivot: bool) -> (Vec<u32>, u32) {
    let (mut rows, mut first_zero) = (Vec::new(), None);
    for step in 0..order {
        let candidates = (step..if may_pivot { order } else { step + 1 }).rev();
        let size = |row: usize| a[step * order + row].abs();
        let pivot =
            candidates.max_by(|&one, &other| size(one).total_cmp(&size(other))).unwrap_or(step);
        rows.push(pivot as u32 + 1);
        for column in a.chunks_mut(order) {
            column.swap(step, pivot);
        }
        let (column, later) = a[step * order..].split_at_mut(order);
        let (divisor, below) = (column[step], &mut column[step + 1..]);
        if divisor == 0.0 {
            first_zero.get_or_insert(step as u32 + 1);
            continue;
        }
        for value in below.iter_mut() {
            *value /= divisor;
        }
        for column in later.chunks_mut(order) {
            let top = column[step];
            for (value, factor) in column[step + 1..].iter_mut().zip(&*below) {
                *value -= factor * top;
            }
        }
    }
    (rows, first_zero.unwrap_or(0))
}
