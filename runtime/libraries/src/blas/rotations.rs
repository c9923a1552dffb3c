//! Level 1: plane rotations.

use egpusim_ffi::{Int, Void, entry};
use egpusim_spec::routines::Type;
use egpusim_spec::routines::blas::{Blas, Rotation};

use super::Result;
use super::level1::count;
use super::session::{Call, Small};
use super::types::{C, D, S, Z, check_execution, common_type, data_type};
use crate::groups::{Strided, Typed};

#[entry(cublasSrot_v2(S, S), cublasCrot_v2(C, C), cublasCsrot_v2(C, S), _64)]
#[entry(cublasDrot_v2(D, D), cublasZrot_v2(Z, Z), cublasZdrot_v2(Z, D), _64)]
async fn rot(
    call: &Call,
    kind: Type,
    sine_kind: Type,
    len: Int,
    [x, y]: [Strided; 2],
    [cosine, sine]: [Void; 2],
) -> Result {
    let (cosine, sine) = (call.scalar(cosine, sine_kind.part())?, call.scalar(sine, sine_kind)?);
    let (x, y) = (x.vector(kind, len), y.vector(kind, len));
    call.run(Blas::Rot { len: count(len), x, y, rotation: Rotation::Givens { cosine, sine } }).await
}

#[entry(cublasRotEx, _64)]
async fn rot_ex(
    call: &Call,
    len: Int,
    [x, y]: [Typed; 2],
    cosine_and_sine: [Void; 2],
    sine_type: u32,
    execution: u32,
) -> Result {
    let (kind, sine_kind) = (common_type(&[x.kind, y.kind])?, data_type(sine_type)?);
    check_execution(kind, execution)?;
    rot(call, kind, sine_kind, len, [x.untyped(), y.untyped()], cosine_and_sine).await
}

#[entry(cublasSrotm_v2(S), cublasDrotm_v2(D), _64)]
async fn rotm(call: &Call, kind: Type, len: Int, [x, y]: [Strided; 2], parameters: Void) -> Result {
    let at = |index: u64| call.scalar(parameters.offset(index * kind.bytes() as u64), kind);
    let rotation = Rotation::Modified([at(0)?, at(1)?, at(2)?, at(3)?, at(4)?]);
    let (x, y) = (x.vector(kind, len), y.vector(kind, len));
    call.run(Blas::Rot { len: count(len), x, y, rotation }).await
}

#[entry(cublasSrotg_v2(S), cublasDrotg_v2(D), cublasCrotg_v2(C), cublasZrotg_v2(Z))]
async fn rotg(call: &Call, kind: Type, a: Void, b: Void, cosine: Void, sine: Void) -> Result {
    let [a, b] = [a, b].map(|at| Small::updated(at, kind.bytes()));
    let operands =
        [a, b, Small::result(cosine, kind.part().bytes()), Small::result(sine, kind.bytes())];
    call.run_with(operands, |operands| Blas::Rotg { kind, operands }).await
}

#[entry(cublasSrotmg_v2(S), cublasDrotmg_v2(D))]
async fn rotmg(call: &Call, kind: Type, given: [Void; 4], parameters: Void) -> Result {
    let [d1, d2, x1, y1] = given.map(|at| Small::updated(at, kind.bytes()));
    let parameters = Small::updated(parameters, 5 * kind.bytes());
    let operands = [d1, d2, x1, Small { is_written: false, ..y1 }, parameters];
    call.run_with(operands, |operands| Blas::Rotmg { kind, operands }).await
}
