//! Dense linear algebra.

use egpusim_routines::blas::Blas;

use crate::memory::Rows;
use crate::{Memory, Result, Work};

pub(crate) fn run(routine: &Blas, memory: &Memory<'_>) -> Result<Work> {
    let &Blas::Scal { kind, len, alpha, x } = routine;
    let (alpha, len) = (memory.scalar(alpha)?.re, len as usize);
    let scaled = memory.reals::<f64>(kind, x, len)?.iter().map(|value| alpha * value).collect();
    memory.write_reals::<f64>(kind, Rows::adjacent(x, len), scaled)?;
    memory.write::<u8>(x, Vec::new())?;
    Ok(Work::plain(kind, len as f64))
}
