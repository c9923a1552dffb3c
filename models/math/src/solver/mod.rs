//! Dense factorisations and solves. `egpusim-dense` does their arithmetic, in double precision.

mod member;

use egpusim_spec::routines::Pointer;
use egpusim_spec::routines::solver::{Batch, Solver, Task};
use member::Member;

use crate::real::parts;
use crate::{Error, Memory, Result, Work, product};

/// Listed matrices may overlap, so their being in memory does not limit their total size.
const MOST_LISTED_ELEMENTS: usize = 1 << 31;

pub(crate) fn run(solver: &Solver, memory: &Memory) -> Result<Work> {
    let (Batch::Adjacent(count) | Batch::Listed(count)) = solver.batch;
    let (rows, columns, count) = (solver.rows as usize, solver.columns as usize, count as usize);
    let others = match solver.task {
        Task::Getrs { count, .. }
        | Task::Potrs { count, .. }
        | Task::Ormqr { count, .. }
        | Task::Gels { count, .. }
        | Task::Sytrs { count, .. } => count,
        _ => 1,
    };
    let elements = product(&[count, rows, columns.max(others as usize)])?;
    let can_be_listed = elements <= MOST_LISTED_ELEMENTS
        && matches!(
            solver.task,
            Task::Report(_)
                | Task::Potrf { .. }
                | Task::Potrs { .. }
                | Task::Getrs { .. }
                | Task::Getri { .. }
                | Task::Geqrf { .. }
                | Task::Gels { .. }
        );
    if matches!(solver.batch, Batch::Listed(_)) && !can_be_listed {
        return Err(Error::Malformed("a list of matrices is too large, or its task takes none"));
    }
    let reports = match solver.task {
        _ if solver.info == Pointer(0) => 0,
        Task::Report(_) | Task::Potrs { .. } => 1,
        _ => count,
    };
    memory.check_room::<i32>(solver.info, reports)?;
    let mut infos = vec![if let Task::Report(value) = solver.task { value } else { 0 }; reports];
    let is_empty = rows == 0 || columns == 0 || others == 0;
    for index in 0..if is_empty { 0 } else { count } {
        let failed_at = Member { solver, memory, index }.run()?;
        if let (Some(info), Some(at)) = (infos.get_mut(index), failed_at) {
            *info = (at + 1) as i32;
        }
    }
    memory.write(solver.info, infos)?;
    let each = flops(solver.task, rows as f64, columns as f64, others.into());
    let work = Work::plain(solver.kind, each * (count * parts(solver.kind).pow(2)) as f64);
    let (count, cycles) = (rows.min(columns) as f64, column_cycles(solver.task));
    Ok(Work { shape: crate::Shape::Columns { count, cycles }, ..work })
}

/// What each column takes an H100, whatever its length. Measured for `potrf`, `getrf`, `geqrf` and
/// `syevd`; the others are guessed to be like one of those.
fn column_cycles(task: Task) -> f64 {
    match task {
        Task::Report(_) => 0.0,
        Task::Getrf { .. } | Task::Sytrf { .. } => 3600.0,
        Task::Geqrf { .. } | Task::Gels { .. } => 5500.0,
        Task::Syevd { .. } | Task::Gesvd { .. } | Task::Gesvda { .. } | Task::Geev { .. } => {
            17000.0
        }
        _ => 720.0,
    }
}

/// The leading terms of the textbook counts, for a real matrix and `others` right-hand sides.
fn flops(task: Task, rows: f64, columns: f64, others: f64) -> f64 {
    let (long, short) = (rows.max(columns), rows.min(columns));
    let elimination = short * short * (long - short / 3.0);
    match task {
        Task::Report(_) => 0.0,
        Task::Getrf { .. } | Task::Potri { .. } => elimination,
        Task::Potrf { .. } | Task::Sytrf { .. } => elimination / 2.0,
        Task::Gels { .. } => 2.0 * elimination + short * (4.0 * long - short) * others,
        Task::Geev { vectors: None, .. } => 10.0 * rows.powi(3),
        Task::Geev { .. } => 25.0 * rows.powi(3),
        Task::Geqrf { .. } | Task::Orgqr { .. } | Task::Getri { .. } => 2.0 * elimination,
        Task::Getrs { .. } | Task::Potrs { .. } | Task::Sytrs { .. } => 2.0 * rows * rows * others,
        Task::Ormqr { .. } => 2.0 * short * (2.0 * long - short) * others,
        Task::Gesvd { u: None, v: None, .. } | Task::Gesvda { vectors: None, .. } => {
            4.0 * elimination
        }
        Task::Gesvd { .. } | Task::Gesvda { .. } => short * short * (14.0 * long + 8.0 * short),
        Task::Syevd { with_vectors: false, .. } => 2.0 * elimination,
        Task::Syevd { .. } => 9.0 * rows.powi(3),
    }
}
