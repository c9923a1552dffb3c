//! Level 1: plane rotations.
#![allow(clippy::too_many_arguments, reason = "the signatures are cuBLAS's")]

use egpusim_ffi::{Address, Void};
use egpusim_spec::routines::Type::{self, ComplexF32, ComplexF64, F32, F64};
use egpusim_spec::routines::blas::{Blas, Rotation};

use super::Result;
use super::level1::{count, vector};
use super::session::{Call, Small};
use super::types::{check_execution, common_type, data_type};

async fn rot(
    call: &Call<'_>,
    kind: Type,
    sine_kind: Type,
    len: i64,
    x: Address,
    x_step: i64,
    y: Address,
    y_step: i64,
    cosine: Void<'_>,
    sine: Void<'_>,
) -> Result {
    let (cosine, sine) = (call.scalar(cosine, sine_kind.part())?, call.scalar(sine, sine_kind)?);
    let (x, y) = (vector(kind, len, x, x_step), vector(kind, len, y, y_step));
    call.run(Blas::Rot { len: count(len), x, y, rotation: Rotation::Givens { cosine, sine } }).await
}

typed! {
    rot(len: Int, x: Address, x_step: Int, y: Address, y_step: Int, cosine: Void,
        sine: Void):
    [F32, F32] cublasSrot_v2 / cublasSrot_v2_64;
    [F64, F64] cublasDrot_v2 / cublasDrot_v2_64;
    [ComplexF32, ComplexF32] cublasCrot_v2 / cublasCrot_v2_64;
    [ComplexF64, ComplexF64] cublasZrot_v2 / cublasZrot_v2_64;
    [ComplexF32, F32] cublasCsrot_v2 / cublasCsrot_v2_64;
    [ComplexF64, F64] cublasZdrot_v2 / cublasZdrot_v2_64;
}

async fn rot_ex(
    call: &Call<'_>,
    len: i64,
    x: Address,
    x_type: u32,
    x_step: i64,
    y: Address,
    y_type: u32,
    y_step: i64,
    cosine: Void<'_>,
    sine: Void<'_>,
    sine_type: u32,
    execution: u32,
) -> Result {
    let (kind, sine_kind) = (common_type(&[x_type, y_type])?, data_type(sine_type)?);
    check_execution(kind, execution)?;
    rot(call, kind, sine_kind, len, x, x_step, y, y_step, cosine, sine).await
}

typed! {
    rot_ex(len: Int, x: Address, x_type: u32, x_step: Int, y: Address, y_type: u32, y_step: Int,
        cosine: Void, sine: Void, sine_type: u32, execution: u32):
    [] cublasRotEx / cublasRotEx_64;
}

async fn rotm(
    call: &Call<'_>,
    kind: Type,
    len: i64,
    x: Address,
    x_step: i64,
    y: Address,
    y_step: i64,
    parameters: Void<'_>,
) -> Result {
    let at = |index: u64| call.scalar(parameters.offset(index * kind.bytes() as u64), kind);
    let rotation = Rotation::Modified([at(0)?, at(1)?, at(2)?, at(3)?, at(4)?]);
    let (x, y) = (vector(kind, len, x, x_step), vector(kind, len, y, y_step));
    call.run(Blas::Rot { len: count(len), x, y, rotation }).await
}

typed! {
    rotm(len: Int, x: Address, x_step: Int, y: Address, y_step: Int, parameters: Void):
    [F32] cublasSrotm_v2 / cublasSrotm_v2_64;
    [F64] cublasDrotm_v2 / cublasDrotm_v2_64;
}

async fn rotg(
    call: &Call<'_>,
    kind: Type,
    a: Void<'_>,
    b: Void<'_>,
    cosine: Void<'_>,
    sine: Void<'_>,
) -> Result {
    let [a, b] = [a, b].map(|at| Small::updated(at, kind.bytes()));
    let operands =
        [a, b, Small::result(cosine, kind.part().bytes()), Small::result(sine, kind.bytes())];
    call.run_with(operands, |operands| Blas::Rotg { kind, operands }).await
}

typed! {
    rotg(a: Void, b: Void, cosine: Void, sine: Void):
    [F32] cublasSrotg_v2;
    [F64] cublasDrotg_v2;
    [ComplexF32] cublasCrotg_v2;
    [ComplexF64] cublasZrotg_v2;
}

async fn rotmg(
    call: &Call<'_>,
    kind: Type,
    d1: Void<'_>,
    d2: Void<'_>,
    x1: Void<'_>,
    y1: Void<'_>,
    parameters: Void<'_>,
) -> Result {
    let [d1, d2, x1, y1] = [d1, d2, x1, y1].map(|at| Small::updated(at, kind.bytes()));
    let operands = [
        d1,
        d2,
        x1,
        Small { is_written: false, ..y1 },
        Small::updated(parameters, 5 * kind.bytes()),
    ];
    call.run_with(operands, |operands| Blas::Rotmg { kind, operands }).await
}

typed! {
    rotmg(d1: Void, d2: Void, x1: Void, y1: Void, parameters: Void):
    [F32] cublasSrotmg_v2;
    [F64] cublasDrotmg_v2;
}
