//! Level 3: products and sums of matrices, singly and in batches.
#![allow(clippy::too_many_arguments, reason = "the signatures are cuBLAS's")]

use egpusim_cuda::require;
use egpusim_ffi::{Address, Status as _, Void};
use egpusim_spec::routines::Type::{self, ComplexF32, ComplexF64, F16, F32, F64};
use egpusim_spec::routines::blas::{Blas, Gemm, Matrix, Place};

use super::level1::count;
use super::session::Call;
use super::types::{Compute, data_type, operated};
use super::{Result, Status};
use crate::queue::pointer;

pub(super) fn strided(first: Address, stride: i64) -> Place {
    Place::Strided(pointer(first), stride)
}

fn listed(list: Address) -> Place {
    Place::Listed(pointer(list))
}

pub(super) fn batch_count(batches: i64) -> Result<u32> {
    Ok(batches.try_into().map_err(|_| Status::InvalidValue)?)
}

/// Every algorithm gives the same result.
fn chosen(compute: u32, algorithm: i32) -> Result<Compute> {
    require(matches!(algorithm, -1..=23 | 99..=115 | 999))?;
    Compute::from_number(compute)
}

async fn multiply(
    call: &Call<'_>,
    [transa, transb]: [u32; 2],
    [m, n, k]: [i64; 3],
    [alpha, beta]: [Void<'_>; 2],
    [a, b, c]: [Matrix; 3],
    batches: i64,
    compute: Compute,
) -> Result {
    let operands =
        [operated(a, transa, [m, k])?, operated(b, transb, [k, n])?, operated(c, 0, [m, n])?];
    let batches = batch_count(batches)?;
    Status::NotSupported.unless(a.kind == b.kind)?;
    let scale = compute.scale_type(a.kind, c.kind).ok_or(Status::NotSupported)?;
    if m == 0 || n == 0 || batches == 0 {
        return Ok(());
    }
    let factors = [call.scalar(alpha, scale)?, call.scalar(beta, scale)?];
    let tf32 = compute.tf32.unwrap_or(call.allows_tf32());
    call.run(Gemm { batches, tf32, ..Gemm::plain([m, n, k].map(count), factors, operands) }).await
}

async fn gemm(
    call: &Call<'_>,
    kind: Type,
    transa: u32,
    transb: u32,
    m: i64,
    n: i64,
    k: i64,
    alpha: Void<'_>,
    a: Address,
    lda: i64,
    b: Address,
    ldb: i64,
    beta: Void<'_>,
    c: Address,
    ldc: i64,
) -> Result {
    gemm_strided(
        call, kind, transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1,
    )
    .await
}

typed! {
    gemm(transa: u32, transb: u32, m: Int, n: Int, k: Int, alpha: Void, a: Address, lda: Int,
        b: Address, ldb: Int, beta: Void, c: Address, ldc: Int):
    [F32] cublasSgemm_v2 / cublasSgemm_v2_64;
    [F64] cublasDgemm_v2 / cublasDgemm_v2_64;
    [ComplexF32] cublasCgemm_v2 / cublasCgemm_v2_64;
    [ComplexF64] cublasZgemm_v2 / cublasZgemm_v2_64;
    [F16] cublasHgemm / cublasHgemm_64;
    [ComplexF32] cublasCgemm3m / cublasCgemm3m_64;
    [ComplexF64] cublasZgemm3m / cublasZgemm3m_64;
}

async fn gemm_strided(
    call: &Call<'_>,
    kind: Type,
    transa: u32,
    transb: u32,
    m: i64,
    n: i64,
    k: i64,
    alpha: Void<'_>,
    a: Address,
    lda: i64,
    a_stride: i64,
    b: Address,
    ldb: i64,
    b_stride: i64,
    beta: Void<'_>,
    c: Address,
    ldc: i64,
    c_stride: i64,
    batches: i64,
) -> Result {
    let operands = [
        Matrix::by_columns(kind, strided(a, a_stride), lda),
        Matrix::by_columns(kind, strided(b, b_stride), ldb),
        Matrix::by_columns(kind, strided(c, c_stride), ldc),
    ];
    multiply(call, [transa, transb], [m, n, k], [alpha, beta], operands, batches, Compute::of(kind))
        .await
}

typed! {
    gemm_strided(transa: u32, transb: u32, m: Int, n: Int, k: Int, alpha: Void, a: Address,
        lda: Int, a_stride: i64, b: Address, ldb: Int, b_stride: i64, beta: Void, c: Address,
        ldc: Int, c_stride: i64, batches: Int):
    [F16] cublasHgemmStridedBatched / cublasHgemmStridedBatched_64;
    [F32] cublasSgemmStridedBatched / cublasSgemmStridedBatched_64;
    [F64] cublasDgemmStridedBatched / cublasDgemmStridedBatched_64;
    [ComplexF32] cublasCgemmStridedBatched / cublasCgemmStridedBatched_64;
    [ComplexF64] cublasZgemmStridedBatched / cublasZgemmStridedBatched_64;
}

async fn gemm_listed(
    call: &Call<'_>,
    kind: Type,
    transa: u32,
    transb: u32,
    m: i64,
    n: i64,
    k: i64,
    alpha: Void<'_>,
    a: Address,
    lda: i64,
    b: Address,
    ldb: i64,
    beta: Void<'_>,
    c: Address,
    ldc: i64,
    batches: i64,
) -> Result {
    let operands = [
        Matrix::by_columns(kind, listed(a), lda),
        Matrix::by_columns(kind, listed(b), ldb),
        Matrix::by_columns(kind, listed(c), ldc),
    ];
    multiply(call, [transa, transb], [m, n, k], [alpha, beta], operands, batches, Compute::of(kind))
        .await
}

typed! {
    gemm_listed(transa: u32, transb: u32, m: Int, n: Int, k: Int, alpha: Void, a: Address,
        lda: Int, b: Address, ldb: Int, beta: Void, c: Address, ldc: Int, batches: Int):
    [F16] cublasHgemmBatched / cublasHgemmBatched_64;
    [F32] cublasSgemmBatched / cublasSgemmBatched_64;
    [F64] cublasDgemmBatched / cublasDgemmBatched_64;
    [ComplexF32] cublasCgemmBatched / cublasCgemmBatched_64;
    [ComplexF64] cublasZgemmBatched / cublasZgemmBatched_64;
}

async fn gemm_single_ex(
    call: &Call<'_>,
    transa: u32,
    transb: u32,
    m: i64,
    n: i64,
    k: i64,
    alpha: Void<'_>,
    a: Address,
    a_type: u32,
    lda: i64,
    b: Address,
    b_type: u32,
    ldb: i64,
    beta: Void<'_>,
    c: Address,
    c_type: u32,
    ldc: i64,
) -> Result {
    let operands = [
        Matrix::by_columns(data_type(a_type)?, strided(a, 0), lda),
        Matrix::by_columns(data_type(b_type)?, strided(b, 0), ldb),
        Matrix::by_columns(data_type(c_type)?, strided(c, 0), ldc),
    ];
    multiply(call, [transa, transb], [m, n, k], [alpha, beta], operands, 1, Compute::of(F32)).await
}

typed! {
    gemm_single_ex(transa: u32, transb: u32, m: Int, n: Int, k: Int, alpha: Void, a: Address,
        a_type: u32, lda: Int, b: Address, b_type: u32, ldb: Int, beta: Void, c: Address,
        c_type: u32, ldc: Int):
    [] cublasSgemmEx / cublasSgemmEx_64;
    [] cublasCgemmEx / cublasCgemmEx_64;
}

async fn gemm_ex(
    call: &Call<'_>,
    transa: u32,
    transb: u32,
    m: i64,
    n: i64,
    k: i64,
    alpha: Void<'_>,
    a: Address,
    a_type: u32,
    lda: i64,
    b: Address,
    b_type: u32,
    ldb: i64,
    beta: Void<'_>,
    c: Address,
    c_type: u32,
    ldc: i64,
    compute: u32,
    algorithm: i32,
) -> Result {
    let operands = [
        Matrix::by_columns(data_type(a_type)?, strided(a, 0), lda),
        Matrix::by_columns(data_type(b_type)?, strided(b, 0), ldb),
        Matrix::by_columns(data_type(c_type)?, strided(c, 0), ldc),
    ];
    multiply(
        call,
        [transa, transb],
        [m, n, k],
        [alpha, beta],
        operands,
        1,
        chosen(compute, algorithm)?,
    )
    .await
}

typed! {
    gemm_ex(transa: u32, transb: u32, m: Int, n: Int, k: Int, alpha: Void, a: Address,
        a_type: u32, lda: Int, b: Address, b_type: u32, ldb: Int, beta: Void, c: Address,
        c_type: u32, ldc: Int, compute: u32, algorithm: i32):
    [] cublasGemmEx / cublasGemmEx_64;
}

async fn gemm_strided_ex(
    call: &Call<'_>,
    transa: u32,
    transb: u32,
    m: i64,
    n: i64,
    k: i64,
    alpha: Void<'_>,
    a: Address,
    a_type: u32,
    lda: i64,
    a_stride: i64,
    b: Address,
    b_type: u32,
    ldb: i64,
    b_stride: i64,
    beta: Void<'_>,
    c: Address,
    c_type: u32,
    ldc: i64,
    c_stride: i64,
    batches: i64,
    compute: u32,
    algorithm: i32,
) -> Result {
    let operands = [
        Matrix::by_columns(data_type(a_type)?, strided(a, a_stride), lda),
        Matrix::by_columns(data_type(b_type)?, strided(b, b_stride), ldb),
        Matrix::by_columns(data_type(c_type)?, strided(c, c_stride), ldc),
    ];
    multiply(
        call,
        [transa, transb],
        [m, n, k],
        [alpha, beta],
        operands,
        batches,
        chosen(compute, algorithm)?,
    )
    .await
}

typed! {
    gemm_strided_ex(transa: u32, transb: u32, m: Int, n: Int, k: Int, alpha: Void,
        a: Address, a_type: u32, lda: Int, a_stride: i64, b: Address, b_type: u32, ldb: Int,
        b_stride: i64, beta: Void, c: Address, c_type: u32, ldc: Int, c_stride: i64,
        batches: Int, compute: u32, algorithm: i32):
    [] cublasGemmStridedBatchedEx / cublasGemmStridedBatchedEx_64;
}

async fn gemm_listed_ex(
    call: &Call<'_>,
    transa: u32,
    transb: u32,
    m: i64,
    n: i64,
    k: i64,
    alpha: Void<'_>,
    a: Address,
    a_type: u32,
    lda: i64,
    b: Address,
    b_type: u32,
    ldb: i64,
    beta: Void<'_>,
    c: Address,
    c_type: u32,
    ldc: i64,
    batches: i64,
    compute: u32,
    algorithm: i32,
) -> Result {
    let operands = [
        Matrix::by_columns(data_type(a_type)?, listed(a), lda),
        Matrix::by_columns(data_type(b_type)?, listed(b), ldb),
        Matrix::by_columns(data_type(c_type)?, listed(c), ldc),
    ];
    multiply(
        call,
        [transa, transb],
        [m, n, k],
        [alpha, beta],
        operands,
        batches,
        chosen(compute, algorithm)?,
    )
    .await
}

typed! {
    gemm_listed_ex(transa: u32, transb: u32, m: Int, n: Int, k: Int, alpha: Void, a: Address,
        a_type: u32, lda: Int, b: Address, b_type: u32, ldb: Int, beta: Void, c: Address,
        c_type: u32, ldc: Int, batches: Int, compute: u32, algorithm: i32):
    [] cublasGemmBatchedEx / cublasGemmBatchedEx_64;
}

async fn geam(
    call: &Call<'_>,
    kind: Type,
    transa: u32,
    transb: u32,
    m: i64,
    n: i64,
    alpha: Void<'_>,
    a: Address,
    lda: i64,
    beta: Void<'_>,
    b: Address,
    ldb: i64,
    c: Address,
    ldc: i64,
) -> Result {
    let matrix = |at, leading, operation| {
        operated(Matrix::by_columns(kind, strided(at, 0), leading), operation, [m, n])
    };
    let terms = vec![
        (call.scalar(alpha, kind)?, matrix(a, lda, transa)?),
        (call.scalar(beta, kind)?, matrix(b, ldb, transb)?),
    ];
    call.run(Blas::Geam { shape: [m, n].map(count), terms, to: matrix(c, ldc, 0)? }).await
}

typed! {
    geam(transa: u32, transb: u32, m: Int, n: Int, alpha: Void, a: Address, lda: Int,
        beta: Void, b: Address, ldb: Int, c: Address, ldc: Int):
    [F32] cublasSgeam / cublasSgeam_64;
    [F64] cublasDgeam / cublasDgeam_64;
    [ComplexF32] cublasCgeam / cublasCgeam_64;
    [ComplexF64] cublasZgeam / cublasZgeam_64;
}

async fn getrf(
    call: &Call<'_>,
    kind: Type,
    order: i64,
    a: Address,
    lda: i64,
    pivots: Address,
    infos: Address,
    batches: i64,
) -> Result {
    let a = operated(Matrix::by_columns(kind, listed(a), lda), 0, [order; 2])?;
    let [pivots, infos] = [pivots, infos].map(|at| (!at.is_null()).then(|| pointer(at)));
    call.run(Blas::Getrf { order: count(order), batches: batch_count(batches)?, a, pivots, infos })
        .await
}

typed! {
    getrf(order: Int, a: Address, lda: Int, pivots: Address, infos: Address, batches: Int):
    [F32] cublasSgetrfBatched;
    [F64] cublasDgetrfBatched;
}
