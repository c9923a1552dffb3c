//! The descriptors of dense vectors and matrices.

use std::cell::Cell;

use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Out, Process, entry};

use super::{LAST_DATA_TYPE, Result, amend, describe, destroy};

const BY_COLUMN: u32 = 1;
const BY_ROW: u32 = 2;

#[derive(Clone, Copy)]
pub(super) struct DenseMatrix {
    /// Rows, then columns.
    pub sizes: [i64; 2],
    pub pitch: i64,
    pub values: Address,
    pub data_type: u32,
    pub is_by_row: bool,
    pub batch: i32,
    pub batch_stride: i64,
}

/// One column.
#[derive(Clone, Copy)]
pub(super) struct Vector(pub DenseMatrix);

impl DenseMatrix {
    fn new(
        sizes: [i64; 2],
        pitch: i64,
        values: Address,
        [data_type, order]: [u32; 2],
    ) -> Result<Self> {
        let is_by_row = order == BY_ROW;
        require(sizes[0] >= 0 && sizes[1] >= 0 && pitch >= sizes[usize::from(is_by_row)])?;
        require(data_type <= LAST_DATA_TYPE && (is_by_row || order == BY_COLUMN))?;
        Ok(Self { sizes, pitch, values, data_type, is_by_row, batch: 1, batch_stride: 0 })
    }
}

#[entry(cusparseCreateDnVec, cusparseCreateConstDnVec)]
fn create_vector(process: &Process, out: Out<Handle>, len: i64, at: Address, kind: u32) -> Result {
    describe(process, out, Vector(DenseMatrix::new([len, 1], len, at, [kind, BY_COLUMN])?))
}

#[entry(cusparseCreateDnMat, cusparseCreateConstDnMat)]
fn create_matrix(
    process: &Process,
    out: Out<Handle>,
    [rows, columns, pitch]: [i64; 3],
    values: Address,
    type_and_order: [u32; 2],
) -> Result {
    describe(process, out, DenseMatrix::new([rows, columns], pitch, values, type_and_order)?)
}

#[entry(cusparseDestroyDnVec)]
fn destroy_vector(process: &Process, handle: Handle) -> Result {
    destroy::<Cell<Vector>>(process, handle)
}

#[entry(cusparseDestroyDnMat)]
fn destroy_matrix(process: &Process, handle: Handle) -> Result {
    destroy::<Cell<DenseMatrix>>(process, handle)
}

#[entry(cusparseDnVecSetValues)]
fn set_vector_values(vector: &Cell<Vector>, values: Address) -> Result {
    amend(vector, |Vector(column)| Ok(Vector(DenseMatrix { values, ..column })))
}

#[entry(cusparseDnMatSetValues)]
fn set_matrix_values(matrix: &Cell<DenseMatrix>, values: Address) -> Result {
    amend(matrix, |matrix| Ok(DenseMatrix { values, ..matrix }))
}

#[entry(cusparseDnMatSetStridedBatch)]
fn set_batch(matrix: &Cell<DenseMatrix>, batch: i32, batch_stride: i64) -> Result {
    amend(matrix, |matrix| {
        let size = matrix.pitch.saturating_mul(matrix.sizes[usize::from(!matrix.is_by_row)]);
        require(batch > 0 && (batch_stride == 0 || batch_stride >= size))?;
        Ok(DenseMatrix { batch, batch_stride, ..matrix })
    })
}

getters! {
    cusparseDnVecGet cusparseConstDnVecGet (it: Vector) {
        size: i64 = it.0.sizes[0], values: Address = it.0.values, data_type: u32 = it.0.data_type
    }
    cusparseDnVecGetValues cusparseConstDnVecGetValues (it: Vector) {
        values: Address = it.0.values
    }
    cusparseDnMatGet cusparseConstDnMatGet (it: DenseMatrix) {
        rows: i64 = it.sizes[0], columns: i64 = it.sizes[1], pitch: i64 = it.pitch,
        values: Address = it.values, data_type: u32 = it.data_type,
        order: u32 = if it.is_by_row { BY_ROW } else { BY_COLUMN }
    }
    cusparseDnMatGetValues cusparseConstDnMatGetValues (it: DenseMatrix) {
        values: Address = it.values
    }
    cusparseDnMatGetStridedBatch (it: DenseMatrix) {
        batch: i32 = it.batch, stride: i64 = it.batch_stride
    }
}
