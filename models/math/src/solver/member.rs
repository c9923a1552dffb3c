//! Each task, on one matrix of a batch.

use egpusim_dense::{self as dense, Matrix as Dense, Svd};
use egpusim_spec::routines::solver::{Batch, Matrix, Pivots, Solver, Task, Vectors};
use egpusim_spec::routines::{Pointer, Type};

use crate::memory::Rows;
use crate::{Error, Memory, Result};

/// Where a factorisation broke down, if it did.
type Outcome = Result<Option<usize>>;

pub struct Member<'a> {
    pub solver: &'a Solver,
    pub memory: &'a Memory<'a>,
    pub index: usize,
}

impl Member<'_> {
    pub fn run(&self) -> Outcome {
        let Solver { task, kind, rows, columns, .. } = *self.solver;
        let fits = match task {
            Task::Report(_) | Task::Getrf { .. } | Task::Geqrf { .. } | Task::Gesvd { .. } => true,
            Task::Orgqr { reflectors, .. } => rows >= columns && columns >= reflectors,
            Task::Ormqr { .. } => rows >= columns,
            _ => rows == columns,
        };
        if !fits {
            return Err(Error::Malformed("a matrix has the wrong shape for its task"));
        }
        let mut a = self.read(self.solver.a, rows as usize, columns as usize, false)?;
        match task {
            Task::Report(_) => {}
            Task::Getrf { pivots } => return self.getrf(a, pivots),
            Task::Getrs { pivots, transpose, conjugate, b, count } => {
                let swaps = self.swaps(pivots, a.rows)?;
                self.update(b, a.rows, count, false, |b| {
                    if transpose {
                        dense::lu_solve_transposed(&a, &swaps, conjugate, b)
                    } else {
                        dense::lu_solve(&a, &swaps, b)
                    }
                })?;
            }
            Task::Potrf { upper } => {
                let mut a = flipped(a, upper);
                let outcome = dense::cholesky(&mut a);
                return self.write(self.solver.a, a, upper).and(Ok(outcome.err()));
            }
            Task::Potrs { upper, b, count } => {
                let a = flipped(a, upper);
                self.update(b, a.rows, count, false, |b| dense::cholesky_solve(&a, b))?;
            }
            Task::Potri { upper } => return self.potri(flipped(a, upper), upper),
            Task::Geqrf { taus } => {
                self.write_list(kind, taus, dense::qr(&mut a))?;
                self.write(self.solver.a, a, false)?;
            }
            Task::Orgqr { taus, reflectors } => {
                let taus = self.memory.reals(kind, taus, reflectors as usize)?;
                let mut q = Dense::identity(a.rows, a.columns, a.is_complex);
                dense::apply_q(&a, &taus, false, &mut q);
                self.write(self.solver.a, q, false)?;
            }
            Task::Ormqr { taus, right, adjoint, c, count } => {
                // C Q is the adjoint of Qᴴ Cᴴ.
                let (taus, adjoint) = (self.memory.reals(kind, taus, a.columns)?, adjoint != right);
                self.update(c, a.rows, count, right, |c| dense::apply_q(&a, &taus, adjoint, c))?;
            }
            Task::Gesvd { values, u, v } => return self.gesvd(a, values, [u, v]),
            Task::Syevd { upper, values, with_vectors } => {
                let size = a.rows;
                let Some((found, vectors)) = dense::eigen(flipped(a, upper), with_vectors) else {
                    return self.diverged(values, size);
                };
                self.write_list(kind.part(), values, found)?;
                vectors.map(|vectors| self.write(self.solver.a, vectors, false)).transpose()?;
            }
        }
        Ok(None)
    }

    fn getrf(&self, mut a: Dense, pivots: Option<Pivots>) -> Outcome {
        let lu = dense::lu(&mut a, pivots.is_some());
        if let Some(Pivots { at, is_wide }) = pivots {
            self.memory.write_indices((at, is_wide), 1, &lu.swaps)?;
        }
        self.write(self.solver.a, a, false).and(Ok(lu.zero_pivot))
    }

    fn swaps(&self, pivots: Option<Pivots>, size: usize) -> Result<Vec<usize>> {
        let read = |Pivots { at, is_wide }| self.memory.indices((at, is_wide), size, 1, size);
        pivots.map_or(Ok(Vec::new()), read)
    }

    fn potri(&self, mut a: Dense, upper: bool) -> Outcome {
        if let Some(zero) = (0..a.rows).find(|&at| a.element(at, at)[0] == 0.0) {
            return Ok(Some(zero));
        }
        let mut inverse = Dense::identity(a.rows, a.rows, a.is_complex);
        dense::cholesky_solve(&a, &mut inverse);
        a.set_lower(&inverse);
        self.write(self.solver.a, a, upper).and(Ok(None))
    }

    fn gesvd(&self, a: Dense, values: Pointer, places: [Option<Vectors>; 2]) -> Outcome {
        let (count, mut wanted) = (a.rows.min(a.columns), [dense::Vectors::No; 2]);
        for ((wanted, place), size) in wanted.iter_mut().zip(places).zip([a.rows, a.columns]) {
            match place {
                Some(Vectors { is_full: true, matrix, .. }) => {
                    self.memory.check_rows(
                        self.solver.kind,
                        self.lines(matrix, size, size)?,
                        size,
                    )?;
                    *wanted = dense::Vectors::Full;
                }
                Some(_) => *wanted = dense::Vectors::Thin,
                None => {}
            }
        }
        let Some(Svd { values: found, u, v }) = dense::svd(a, wanted) else {
            return self.diverged(values, count);
        };
        for (place, vectors) in places.into_iter().flatten().zip([u, v].into_iter().flatten()) {
            self.write(place.matrix, vectors, place.is_adjoint)?;
        }
        self.write_list(self.solver.kind.part(), values, found).and(Ok(None))
    }

    fn diverged(&self, values: Pointer, count: usize) -> Outcome {
        self.write_list(self.solver.kind.part(), values, vec![f64::NAN; count]).and(Ok(Some(0)))
    }

    /// Where this member's columns of `matrix` lie.
    fn lines(&self, matrix: Matrix, rows: usize, columns: usize) -> Result<Rows> {
        let (index, pitch) = (self.index as i64, matrix.pitch as usize);
        let at = match self.solver.batch {
            Batch::Listed(count) => {
                Pointer(self.memory.read_sparsely(matrix.at, count as usize, 1)?[self.index])
            }
            Batch::Adjacent(_) if pitch < rows => {
                return Err(Error::Malformed("a leading dimension is too small"));
            }
            Batch::Adjacent(_) => {
                let size = pitch.wrapping_mul(columns) as i64;
                matrix.at.element(self.solver.kind, index.wrapping_mul(size))
            }
        };
        Ok(Rows { at, len: rows, pitch })
    }

    /// Reads a matrix of this size, which may be stored as its adjoint.
    fn read(&self, matrix: Matrix, rows: usize, columns: usize, adjoint: bool) -> Result<Dense> {
        let (rows, columns) = if adjoint { (columns, rows) } else { (rows, columns) };
        let kind = self.solver.kind;
        let parts = self.memory.packed(kind, self.lines(matrix, rows, columns)?, columns)?;
        Ok(flipped(Dense { rows, columns, is_complex: kind.is_complex(), parts }, adjoint))
    }

    fn write(&self, matrix: Matrix, value: Dense, adjoint: bool) -> Result {
        let value = flipped(value, adjoint);
        let lines = self.lines(matrix, value.rows, value.columns)?;
        self.memory.write_reals(self.solver.kind, lines, value.parts)
    }

    fn update(
        &self,
        matrix: Matrix,
        rows: usize,
        columns: u32,
        adjoint: bool,
        change: impl FnOnce(&mut Dense),
    ) -> Result {
        let mut value = self.read(matrix, rows, columns as usize, adjoint)?;
        change(&mut value);
        self.write(matrix, value, adjoint)
    }

    /// Writes this member's list, after the equal lists of those before it.
    fn write_list(&self, kind: Type, at: Pointer, parts: Vec<f64>) -> Result {
        let at = at.element(kind.part(), (self.index * parts.len()) as i64);
        self.memory.write_reals(kind.part(), Rows::adjacent(at, parts.len()), parts)
    }
}

/// The adjoint if `flip`, which turns an upper triangle into a lower one.
fn flipped(matrix: Dense, flip: bool) -> Dense {
    if flip { matrix.adjoint() } else { matrix }
}
