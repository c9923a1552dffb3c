//! Level 1: sums, copies and reductions of vectors.
#![allow(clippy::too_many_arguments, reason = "the signatures are cuBLAS's")]

use egpusim_ffi::{Address, Status as _, Void};
use egpusim_spec::routines::Type::{self, ComplexF32, ComplexF64, F32, F64};
use egpusim_spec::routines::blas::{Blas, Gemm, Matrix, Reduction};

use super::session::{Call, Small};
use super::types::{check_execution, common_type, data_type};
use super::{Result, Status};
use crate::queue::pointer;

/// A vector of `len` elements. A negative length is taken for none.
pub(super) fn vector(kind: Type, len: i64, at: Address, step: i64) -> Matrix {
    Matrix::vector(kind, pointer(at), count(len), step)
}

pub(super) fn count(len: i64) -> u64 {
    len.max(0) as u64
}

async fn axpy(
    call: &Call<'_>,
    kind: Type,
    alpha_kind: Type,
    len: i64,
    alpha: Void<'_>,
    x: Address,
    x_step: i64,
    y: Address,
    y_step: i64,
) -> Result {
    let to = vector(kind, len, y, y_step);
    let terms =
        vec![(1.0.into(), to), (call.scalar(alpha, alpha_kind)?, vector(kind, len, x, x_step))];
    call.run(Blas::Geam { shape: [count(len), 1], terms, to }).await
}

typed! {
    axpy(len: Int, alpha: Void, x: Address, x_step: Int, y: Address, y_step: Int):
    [F32, F32] cublasSaxpy_v2 / cublasSaxpy_v2_64;
    [F64, F64] cublasDaxpy_v2 / cublasDaxpy_v2_64;
    [ComplexF32, ComplexF32] cublasCaxpy_v2 / cublasCaxpy_v2_64;
    [ComplexF64, ComplexF64] cublasZaxpy_v2 / cublasZaxpy_v2_64;
}

async fn axpy_ex(
    call: &Call<'_>,
    len: i64,
    alpha: Void<'_>,
    alpha_type: u32,
    x: Address,
    x_type: u32,
    x_step: i64,
    y: Address,
    y_type: u32,
    y_step: i64,
    execution: u32,
) -> Result {
    let (kind, alpha_kind) =
        (common_type(&[x_type, y_type])?, common_type(&[alpha_type, execution])?);
    check_execution(kind, execution)?;
    axpy(call, kind, alpha_kind, len, alpha, x, x_step, y, y_step).await
}

typed! {
    axpy_ex(len: Int, alpha: Void, alpha_type: u32, x: Address, x_type: u32, x_step: Int,
        y: Address, y_type: u32, y_step: Int, execution: u32):
    [] cublasAxpyEx / cublasAxpyEx_64;
}

async fn scal(
    call: &Call<'_>,
    kind: Type,
    alpha_kind: Type,
    len: i64,
    alpha: Void<'_>,
    x: Address,
    x_step: i64,
) -> Result {
    let len = if x_step > 0 { len } else { 0 };
    let to = vector(kind, len, x, x_step);
    call.run(Blas::Geam {
        shape: [count(len), 1],
        terms: vec![(call.scalar(alpha, alpha_kind)?, to)],
        to,
    })
    .await
}

typed! {
    scal(len: Int, alpha: Void, x: Address, x_step: Int):
    [F32, F32] cublasSscal_v2 / cublasSscal_v2_64;
    [F64, F64] cublasDscal_v2 / cublasDscal_v2_64;
    [ComplexF32, ComplexF32] cublasCscal_v2 / cublasCscal_v2_64;
    [ComplexF64, ComplexF64] cublasZscal_v2 / cublasZscal_v2_64;
    [ComplexF32, F32] cublasCsscal_v2 / cublasCsscal_v2_64;
    [ComplexF64, F64] cublasZdscal_v2 / cublasZdscal_v2_64;
}

async fn scal_ex(
    call: &Call<'_>,
    len: i64,
    alpha: Void<'_>,
    alpha_type: u32,
    x: Address,
    x_type: u32,
    x_step: i64,
    execution: u32,
) -> Result {
    check_execution(data_type(x_type)?, execution)?;
    scal(call, data_type(x_type)?, data_type(alpha_type)?, len, alpha, x, x_step).await
}

typed! {
    scal_ex(len: Int, alpha: Void, alpha_type: u32, x: Address, x_type: u32, x_step: Int,
        execution: u32):
    [] cublasScalEx / cublasScalEx_64;
}

const SWAP: bool = true;

async fn copy(
    call: &Call<'_>,
    kind: Type,
    swap: bool,
    len: i64,
    x: Address,
    x_step: i64,
    y: Address,
    y_step: i64,
) -> Result {
    let (x, y) = (vector(kind, len, x, x_step), vector(kind, len, y, y_step));
    call.run(Blas::Copy { len: count(len), x, y, swap }).await
}

typed! {
    copy(len: Int, x: Address, x_step: Int, y: Address, y_step: Int):
    [F32, !SWAP] cublasScopy_v2 / cublasScopy_v2_64;
    [F64, !SWAP] cublasDcopy_v2 / cublasDcopy_v2_64;
    [ComplexF32, !SWAP] cublasCcopy_v2 / cublasCcopy_v2_64;
    [ComplexF64, !SWAP] cublasZcopy_v2 / cublasZcopy_v2_64;
    [F32, SWAP] cublasSswap_v2 / cublasSswap_v2_64;
    [F64, SWAP] cublasDswap_v2 / cublasDswap_v2_64;
    [ComplexF32, SWAP] cublasCswap_v2 / cublasCswap_v2_64;
    [ComplexF64, SWAP] cublasZswap_v2 / cublasZswap_v2_64;
}

async fn copy_ex(
    call: &Call<'_>,
    swap: bool,
    len: i64,
    x: Address,
    x_type: u32,
    x_step: i64,
    y: Address,
    y_type: u32,
    y_step: i64,
) -> Result {
    copy(call, common_type(&[x_type, y_type])?, swap, len, x, x_step, y, y_step).await
}

typed! {
    copy_ex(len: Int, x: Address, x_type: u32, x_step: Int, y: Address, y_type: u32,
        y_step: Int):
    [!SWAP] cublasCopyEx / cublasCopyEx_64;
    [SWAP] cublasSwapEx / cublasSwapEx_64;
}

pub(super) const CONJUGATED: bool = true;

async fn dot(
    call: &Call<'_>,
    kind: Type,
    conjugated: bool,
    len: i64,
    x: Address,
    x_step: i64,
    y: Address,
    y_step: i64,
    result: Void<'_>,
) -> Result {
    let x = Matrix { conjugated, ..vector(kind, len, x, x_step).transposed() };
    call.run_with([Small::result(result, kind.bytes())], |[result]| {
        let operands = [x, vector(kind, len, y, y_step), Matrix::vector(kind, result, 1, 1)];
        Gemm::plain([1, 1, count(len)], [1.0.into(), 0.0.into()], operands).into()
    })
    .await
}

typed! {
    dot(len: Int, x: Address, x_step: Int, y: Address, y_step: Int, result: Void):
    [F32, !CONJUGATED] cublasSdot_v2 / cublasSdot_v2_64;
    [F64, !CONJUGATED] cublasDdot_v2 / cublasDdot_v2_64;
    [ComplexF32, !CONJUGATED] cublasCdotu_v2 / cublasCdotu_v2_64;
    [ComplexF64, !CONJUGATED] cublasZdotu_v2 / cublasZdotu_v2_64;
    [ComplexF32, CONJUGATED] cublasCdotc_v2 / cublasCdotc_v2_64;
    [ComplexF64, CONJUGATED] cublasZdotc_v2 / cublasZdotc_v2_64;
}

async fn dot_ex(
    call: &Call<'_>,
    conjugated: bool,
    len: i64,
    x: Address,
    x_type: u32,
    x_step: i64,
    y: Address,
    y_type: u32,
    y_step: i64,
    result: Void<'_>,
    result_type: u32,
    execution: u32,
) -> Result {
    let kind = common_type(&[x_type, y_type, result_type])?;
    check_execution(kind, execution)?;
    dot(call, kind, conjugated, len, x, x_step, y, y_step, result).await
}

typed! {
    dot_ex(len: Int, x: Address, x_type: u32, x_step: Int, y: Address, y_type: u32, y_step: Int,
        result: Void, result_type: u32, execution: u32):
    [!CONJUGATED] cublasDotEx / cublasDotEx_64;
    [CONJUGATED] cublasDotcEx / cublasDotcEx_64;
}

const NORM: Reduction = Reduction::Norm;
const SUM: Reduction = Reduction::SumOfMagnitudes;
const LARGEST: Reduction = Reduction::Largest;
const SMALLEST: Reduction = Reduction::Smallest;

async fn reduce(
    call: &Call<'_>,
    kind: Type,
    reduction: Reduction,
    len: i64,
    x: Address,
    x_step: i64,
    result: Void<'_>,
) -> Result {
    let (len, wide) = (if x_step > 0 { len } else { 0 }, call.is_wide);
    let bytes = match reduction {
        NORM | SUM => kind.part().bytes(),
        LARGEST | SMALLEST if wide => 8,
        LARGEST | SMALLEST => 4,
    };
    let x = vector(kind, len, x, x_step);
    let routine = |[result]: [_; 1]| Blas::Reduce { len: count(len), x, reduction, wide, result };
    call.run_with([Small::result(result, bytes)], routine).await
}

typed! {
    reduce(len: Int, x: Address, x_step: Int, result: Void):
    [F32, NORM] cublasSnrm2_v2 / cublasSnrm2_v2_64;
    [F64, NORM] cublasDnrm2_v2 / cublasDnrm2_v2_64;
    [ComplexF32, NORM] cublasScnrm2_v2 / cublasScnrm2_v2_64;
    [ComplexF64, NORM] cublasDznrm2_v2 / cublasDznrm2_v2_64;
    [F32, SUM] cublasSasum_v2 / cublasSasum_v2_64;
    [F64, SUM] cublasDasum_v2 / cublasDasum_v2_64;
    [ComplexF32, SUM] cublasScasum_v2 / cublasScasum_v2_64;
    [ComplexF64, SUM] cublasDzasum_v2 / cublasDzasum_v2_64;
    [F32, LARGEST] cublasIsamax_v2 / cublasIsamax_v2_64;
    [F64, LARGEST] cublasIdamax_v2 / cublasIdamax_v2_64;
    [ComplexF32, LARGEST] cublasIcamax_v2 / cublasIcamax_v2_64;
    [ComplexF64, LARGEST] cublasIzamax_v2 / cublasIzamax_v2_64;
    [F32, SMALLEST] cublasIsamin_v2 / cublasIsamin_v2_64;
    [F64, SMALLEST] cublasIdamin_v2 / cublasIdamin_v2_64;
    [ComplexF32, SMALLEST] cublasIcamin_v2 / cublasIcamin_v2_64;
    [ComplexF64, SMALLEST] cublasIzamin_v2 / cublasIzamin_v2_64;
}

async fn index_ex(
    call: &Call<'_>,
    reduction: Reduction,
    len: i64,
    x: Address,
    x_type: u32,
    x_step: i64,
    result: Void<'_>,
) -> Result {
    reduce(call, data_type(x_type)?, reduction, len, x, x_step, result).await
}

typed! {
    index_ex(len: Int, x: Address, x_type: u32, x_step: Int, result: Void):
    [LARGEST] cublasIamaxEx / cublasIamaxEx_64;
    [SMALLEST] cublasIaminEx / cublasIaminEx_64;
}

async fn reduce_ex(
    call: &Call<'_>,
    reduction: Reduction,
    len: i64,
    x: Address,
    x_type: u32,
    x_step: i64,
    result: Void<'_>,
    result_type: u32,
    execution: u32,
) -> Result {
    Status::NotSupported.unless(data_type(x_type)?.part() == data_type(result_type)?)?;
    // A norm is worked out in the real type, and a sum of magnitudes in the vector's own.
    check_execution(data_type(if reduction == NORM { result_type } else { x_type })?, execution)?;
    index_ex(call, reduction, len, x, x_type, x_step, result).await
}

typed! {
    reduce_ex(len: Int, x: Address, x_type: u32, x_step: Int, result: Void, result_type: u32,
        execution: u32):
    [NORM] cublasNrm2Ex / cublasNrm2Ex_64;
    [SUM] cublasAsumEx / cublasAsumEx_64;
}
