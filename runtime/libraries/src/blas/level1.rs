//! Level 1: sums, copies and reductions of vectors.

use egpusim_ffi::{Int, Status as _, Void, entry};
use egpusim_spec::routines::Type;
use egpusim_spec::routines::blas::Reduction::{self, Largest, Norm, Smallest, SumOfMagnitudes};
use egpusim_spec::routines::blas::{Blas, Gemm, Matrix};

use super::session::{Call, Small};
use super::types::{C, D, S, Z, check_execution, common_type, data_type};
use super::{Result, Status};
use crate::groups::{Strided, Typed};

pub(super) const PLAIN: bool = false;
pub(super) const CONJUGATED: bool = true;
const COPY: bool = false;
const SWAP: bool = true;

pub(super) fn count(len: i64) -> u64 {
    len.max(0) as u64
}

#[entry(cublasSaxpy_v2(S, S), cublasDaxpy_v2(D, D), _64)]
#[entry(cublasCaxpy_v2(C, C), cublasZaxpy_v2(Z, Z), _64)]
async fn axpy(
    call: &Call,
    kind: Type,
    alpha_kind: Type,
    len: Int,
    alpha: Void,
    [x, y]: [Strided; 2],
) -> Result {
    let to = y.vector(kind, len);
    let terms = vec![(1.0.into(), to), (call.scalar(alpha, alpha_kind)?, x.vector(kind, len))];
    call.run(Blas::Geam { shape: [count(len), 1], terms, to }).await
}

#[entry(cublasAxpyEx, _64)]
async fn axpy_ex(
    call: &Call,
    len: Int,
    (alpha, alpha_type): (Void, u32),
    [x, y]: [Typed; 2],
    execution: u32,
) -> Result {
    let kind = common_type(&[x.kind, y.kind])?;
    let alpha_kind = common_type(&[alpha_type, execution])?;
    check_execution(kind, execution)?;
    axpy(call, kind, alpha_kind, len, alpha, [x.untyped(), y.untyped()]).await
}

#[entry(cublasSscal_v2(S, S), cublasCscal_v2(C, C), cublasCsscal_v2(C, S), _64)]
#[entry(cublasDscal_v2(D, D), cublasZscal_v2(Z, Z), cublasZdscal_v2(Z, D), _64)]
async fn scal(call: &Call, kind: Type, scale: Type, len: Int, alpha: Void, x: Strided) -> Result {
    let len = if x.step > 0 { len } else { 0 };
    let to = x.vector(kind, len);
    let terms = vec![(call.scalar(alpha, scale)?, to)];
    call.run(Blas::Geam { shape: [count(len), 1], terms, to }).await
}

#[entry(cublasScalEx, _64)]
async fn scal_ex(call: &Call, len: Int, alpha: (Void, u32), x: Typed, execution: u32) -> Result {
    check_execution(data_type(x.kind)?, execution)?;
    scal(call, data_type(x.kind)?, data_type(alpha.1)?, len, alpha.0, x.untyped()).await
}

#[entry(cublasScopy_v2(S, COPY), cublasDcopy_v2(D, COPY), _64)]
#[entry(cublasCcopy_v2(C, COPY), cublasZcopy_v2(Z, COPY), _64)]
#[entry(cublasSswap_v2(S, SWAP), cublasDswap_v2(D, SWAP), _64)]
#[entry(cublasCswap_v2(C, SWAP), cublasZswap_v2(Z, SWAP), _64)]
async fn copy(call: &Call, kind: Type, swap: bool, len: Int, x: Strided, y: Strided) -> Result {
    let (x, y) = (x.vector(kind, len), y.vector(kind, len));
    call.run(Blas::Copy { len: count(len), x, y, swap }).await
}

#[entry(cublasCopyEx(COPY), cublasSwapEx(SWAP), _64)]
async fn copy_ex(call: &Call, swap: bool, len: Int, x: Typed, y: Typed) -> Result {
    copy(call, common_type(&[x.kind, y.kind])?, swap, len, x.untyped(), y.untyped()).await
}

#[entry(cublasSdot_v2(S, PLAIN), cublasDdot_v2(D, PLAIN), _64)]
#[entry(cublasCdotu_v2(C, PLAIN), cublasZdotu_v2(Z, PLAIN), _64)]
#[entry(cublasCdotc_v2(C, CONJUGATED), cublasZdotc_v2(Z, CONJUGATED), _64)]
async fn dot(
    call: &Call,
    kind: Type,
    conjugated: bool,
    len: Int,
    [x, y]: [Strided; 2],
    result: Void,
) -> Result {
    let x = Matrix { conjugated, ..x.vector(kind, len).transposed() };
    call.run_with([Small::result(result, kind.bytes())], |[result]| {
        let operands = [x, y.vector(kind, len), Matrix::vector(kind, result, 1, 1)];
        Gemm::plain([1, 1, count(len)], [1.0.into(), 0.0.into()], operands).into()
    })
    .await
}

#[entry(cublasDotEx(PLAIN), cublasDotcEx(CONJUGATED), _64)]
async fn dot_ex(
    call: &Call,
    conjugated: bool,
    len: Int,
    [x, y]: [Typed; 2],
    (result, result_type): (Void, u32),
    execution: u32,
) -> Result {
    let kind = common_type(&[x.kind, y.kind, result_type])?;
    check_execution(kind, execution)?;
    dot(call, kind, conjugated, len, [x.untyped(), y.untyped()], result).await
}

#[entry(cublasSnrm2_v2(S, Norm), cublasDnrm2_v2(D, Norm), _64)]
#[entry(cublasScnrm2_v2(C, Norm), cublasDznrm2_v2(Z, Norm), _64)]
#[entry(cublasSasum_v2(S, SumOfMagnitudes), cublasDasum_v2(D, SumOfMagnitudes), _64)]
#[entry(cublasScasum_v2(C, SumOfMagnitudes), cublasDzasum_v2(Z, SumOfMagnitudes), _64)]
#[entry(cublasIsamax_v2(S, Largest), cublasIdamax_v2(D, Largest), _64)]
#[entry(cublasIcamax_v2(C, Largest), cublasIzamax_v2(Z, Largest), _64)]
#[entry(cublasIsamin_v2(S, Smallest), cublasIdamin_v2(D, Smallest), _64)]
#[entry(cublasIcamin_v2(C, Smallest), cublasIzamin_v2(Z, Smallest), _64)]
async fn reduce(call: &Call, kind: Type, how: Reduction, len: Int, x: Strided, to: Void) -> Result {
    let (len, wide) = (if x.step > 0 { len } else { 0 }, call.process.is_wide());
    let bytes = match how {
        Norm | SumOfMagnitudes => kind.part().bytes(),
        Largest | Smallest if wide => 8,
        Largest | Smallest => 4,
    };
    let (x, len) = (x.vector(kind, len), count(len));
    let routine = |[result]: [_; 1]| Blas::Reduce { len, x, reduction: how, wide, result };
    call.run_with([Small::result(to, bytes)], routine).await
}

#[entry(cublasIamaxEx(Largest), cublasIaminEx(Smallest), _64)]
async fn index_ex(call: &Call, how: Reduction, len: Int, x: Typed, result: Void) -> Result {
    reduce(call, data_type(x.kind)?, how, len, x.untyped(), result).await
}

#[entry(cublasNrm2Ex(Norm), cublasAsumEx(SumOfMagnitudes), _64)]
async fn reduce_ex(
    call: &Call,
    how: Reduction,
    len: Int,
    x: Typed,
    (result, result_type): (Void, u32),
    execution: u32,
) -> Result {
    Status::NotSupported.unless(data_type(x.kind)?.part() == data_type(result_type)?)?;
    // A norm is worked out in the real type, and a sum of magnitudes in the vector's own.
    check_execution(data_type(if how == Norm { result_type } else { x.kind })?, execution)?;
    index_ex(call, how, len, x, result).await
}
