//! Level 2: products of a matrix and a vector, and of two vectors.

use egpusim_cuda::require;
use egpusim_ffi::{Int, Void, entry};
use egpusim_spec::routines::Type;
use egpusim_spec::routines::blas::{Gemm, Matrix, Place};

use super::Result;
use super::level1::{CONJUGATED, PLAIN, count};
use super::level3::batch_count;
use super::session::Call;
use super::types::{C, D, S, Z, operated};
use crate::groups::{Gemv, Strided};

#[entry(cublasSgemv_v2(S), cublasDgemv_v2(D), cublasCgemv_v2(C), cublasZgemv_v2(Z), _64)]
async fn gemv(call: &Call, kind: Type, given: Gemv<Strided>) -> Result {
    let Gemv { operation, mn, alpha, a, x, beta, y } = given;
    let [a, x, y] = [a, x, y].map(|operand| (operand, 0));
    gemv_strided(call, kind, Gemv { operation, mn, alpha, a, x, beta, y }, 1).await
}

#[entry(cublasSgemvStridedBatched(S), cublasDgemvStridedBatched(D), _64)]
#[entry(cublasCgemvStridedBatched(C), cublasZgemvStridedBatched(Z), _64)]
async fn gemv_strided(call: &Call, kind: Type, it: Gemv<(Strided, i64)>, batches: Int) -> Result {
    let Gemv { operation, mn: [m, n], a: (a, a_stride), .. } = it;
    if m <= 0 || n <= 0 {
        return Ok(());
    }
    let [rows, columns] = if operation == 0 { [m, n] } else { [n, m] };
    let a = operated(a.matrices(kind, a_stride), operation, [rows, columns])?;
    let [x, y] = [(it.x, columns), (it.y, rows)].map(|((given, stride), len)| {
        let mut vector = given.vector(kind, len);
        if let Place::Strided(_, between) = &mut vector.place {
            *between = stride;
        }
        vector
    });
    let factors = [call.scalar(it.alpha, kind)?, call.scalar(it.beta, kind)?];
    let gemm = Gemm::plain([rows, 1, columns].map(count), factors, [a, x, y]);
    call.run(Gemm { batches: batch_count(batches)?, ..gemm }).await
}

#[entry(cublasSger_v2(S, PLAIN), cublasDger_v2(D, PLAIN), _64)]
#[entry(cublasCgeru_v2(C, PLAIN), cublasZgeru_v2(Z, PLAIN), _64)]
#[entry(cublasCgerc_v2(C, CONJUGATED), cublasZgerc_v2(Z, CONJUGATED), _64)]
async fn ger(
    call: &Call,
    kind: Type,
    conjugated: bool,
    [m, n]: [Int; 2],
    alpha: Void,
    [x, y, a]: [Strided; 3],
) -> Result {
    require(x.step != 0 && y.step != 0)?;
    let a = operated(a.matrices(kind, 0), 0, [m, n])?;
    let y = Matrix { conjugated, ..y.vector(kind, n).transposed() };
    let factors = [call.scalar(alpha, kind)?, 1.0.into()];
    call.run(Gemm::plain([m, n, 1].map(count), factors, [x.vector(kind, m), y, a])).await
}
