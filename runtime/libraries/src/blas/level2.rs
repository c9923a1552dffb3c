//! Level 2: products of a matrix and a vector, and of two vectors.
#![allow(clippy::too_many_arguments, reason = "the signatures are cuBLAS's")]

use egpusim_cuda::require;
use egpusim_ffi::{Address, Void};
use egpusim_spec::routines::Type::{self, ComplexF32, ComplexF64, F32, F64};
use egpusim_spec::routines::blas::{Gemm, Matrix, Place};

use super::Result;
use super::level1::{CONJUGATED, count, vector};
use super::level3::{batch_count, strided};
use super::session::Call;
use super::types::operated;

async fn gemv(
    call: &Call<'_>,
    kind: Type,
    operation: u32,
    m: i64,
    n: i64,
    alpha: Void<'_>,
    a: Address,
    lda: i64,
    x: Address,
    x_step: i64,
    beta: Void<'_>,
    y: Address,
    y_step: i64,
) -> Result {
    gemv_strided(call, kind, operation, m, n, alpha, a, lda, 0, x, x_step, 0, beta, y, y_step, 0, 1)
        .await
}

typed! {
    gemv(operation: u32, m: Int, n: Int, alpha: Void, a: Address, lda: Int, x: Address,
        x_step: Int, beta: Void, y: Address, y_step: Int):
    [F32] cublasSgemv_v2 / cublasSgemv_v2_64;
    [F64] cublasDgemv_v2 / cublasDgemv_v2_64;
    [ComplexF32] cublasCgemv_v2 / cublasCgemv_v2_64;
    [ComplexF64] cublasZgemv_v2 / cublasZgemv_v2_64;
}

async fn gemv_strided(
    call: &Call<'_>,
    kind: Type,
    operation: u32,
    m: i64,
    n: i64,
    alpha: Void<'_>,
    a: Address,
    lda: i64,
    a_stride: i64,
    x: Address,
    x_step: i64,
    x_stride: i64,
    beta: Void<'_>,
    y: Address,
    y_step: i64,
    y_stride: i64,
    batches: i64,
) -> Result {
    if m <= 0 || n <= 0 {
        return Ok(());
    }
    let [rows, columns] = if operation == 0 { [m, n] } else { [n, m] };
    let a =
        operated(Matrix::by_columns(kind, strided(a, a_stride), lda), operation, [rows, columns])?;
    let each = |mut vector: Matrix, stride| {
        if let Place::Strided(_, between) = &mut vector.place {
            *between = stride;
        }
        vector
    };
    let (x, y) = (
        each(vector(kind, columns, x, x_step), x_stride),
        each(vector(kind, rows, y, y_step), y_stride),
    );
    let factors = [call.scalar(alpha, kind)?, call.scalar(beta, kind)?];
    let gemm = Gemm::plain([rows, 1, columns].map(count), factors, [a, x, y]);
    call.run(Gemm { batches: batch_count(batches)?, ..gemm }).await
}

typed! {
    gemv_strided(operation: u32, m: Int, n: Int, alpha: Void, a: Address, lda: Int,
        a_stride: i64, x: Address, x_step: Int, x_stride: i64, beta: Void, y: Address,
        y_step: Int, y_stride: i64, batches: Int):
    [F32] cublasSgemvStridedBatched / cublasSgemvStridedBatched_64;
    [F64] cublasDgemvStridedBatched / cublasDgemvStridedBatched_64;
    [ComplexF32] cublasCgemvStridedBatched / cublasCgemvStridedBatched_64;
    [ComplexF64] cublasZgemvStridedBatched / cublasZgemvStridedBatched_64;
}

async fn ger(
    call: &Call<'_>,
    kind: Type,
    conjugated: bool,
    m: i64,
    n: i64,
    alpha: Void<'_>,
    x: Address,
    x_step: i64,
    y: Address,
    y_step: i64,
    a: Address,
    lda: i64,
) -> Result {
    require(x_step != 0 && y_step != 0)?;
    let a = operated(Matrix::by_columns(kind, strided(a, 0), lda), 0, [m, n])?;
    let y = Matrix { conjugated, ..vector(kind, n, y, y_step).transposed() };
    let factors = [call.scalar(alpha, kind)?, 1.0.into()];
    call.run(Gemm::plain([m, n, 1].map(count), factors, [vector(kind, m, x, x_step), y, a])).await
}

typed! {
    ger(m: Int, n: Int, alpha: Void, x: Address, x_step: Int, y: Address, y_step: Int,
        a: Address, lda: Int):
    [F32, !CONJUGATED] cublasSger_v2 / cublasSger_v2_64;
    [F64, !CONJUGATED] cublasDger_v2 / cublasDger_v2_64;
    [ComplexF32, !CONJUGATED] cublasCgeru_v2 / cublasCgeru_v2_64;
    [ComplexF64, !CONJUGATED] cublasZgeru_v2 / cublasZgeru_v2_64;
    [ComplexF32, CONJUGATED] cublasCgerc_v2 / cublasCgerc_v2_64;
    [ComplexF64, CONJUGATED] cublasZgerc_v2 / cublasZgerc_v2_64;
}
