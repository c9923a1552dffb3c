//! cuBLASLt's matmul. It has one algorithm, which needs no workspace.
#![allow(clippy::too_many_arguments, reason = "the signatures are cuBLASLt's")]

mod descriptor;

use bitflags::bitflags;
use descriptor::{LAYOUT, OPERATION};
use egpusim_cuda::require;
use egpusim_ffi::Status as _;
use egpusim_ffi::{Address, Handle, Out, Process, entry};
use egpusim_spec::routines::blas::{Activation, Gemm, Matrix, Place};
use egpusim_spec::routines::{Pointer, Routine, Type};

use super::level1::count;
use super::level3::batch_count;
use super::session::{Call, scalar};
use super::types::{Compute, data_type, operated};
use super::{Failure, Result, Status};
use crate::queue::{Queue, pointer};

/// `cublasLtMatmulDescAttributes_t`.
mod operation {
    pub const COMPUTE: u32 = 0;
    pub const SCALE: u32 = 1;
    pub const POINTER_MODE: u32 = 2;
    pub const TRANSPOSES: [u32; 3] = [3, 4, 5];
    pub const EPILOGUE: u32 = 7;
    pub const BIAS: u32 = 8;
    pub const BIAS_STRIDE: u32 = 10;
    pub const AUXILIARY: u32 = 11;
    pub const AUXILIARY_LEADING: u32 = 12;
    pub const AUXILIARY_STRIDE: u32 = 13;
    /// The factors and maxima of the 8-bit types.
    pub const SCALING_POINTERS: [u32; 7] = [17, 18, 19, 20, 21, 23, 24];
    pub const BIAS_TYPE: u32 = 26;
}

/// `cublasLtMatrixLayoutAttribute_t`.
mod layout {
    pub const TYPE: u32 = 0;
    pub const ORDER: u32 = 1;
    pub const ROWS: u32 = 2;
    pub const COLUMNS: u32 = 3;
    pub const LEADING: u32 = 4;
    pub const BATCHES: u32 = 5;
    pub const STRIDE: u32 = 6;
    pub const PLANE_OFFSET: u32 = 7;
    pub const IS_LISTED: u32 = 8;
}

bitflags! {
    /// `cublasLtEpilogue_t`, without the gradients.
    #[derive(Clone, Copy)]
    struct Epilogue: i64 {
        const NONE = 1;
        const RELU = 2;
        const BIAS = 4;
        const GELU = 32;
        const AUXILIARY = 128;
    }
}

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Default)]
#[repr(C)]
struct Heuristic {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    state: u32,
    waves: f32,
    reserved: [i32; 4],
}

struct Operand {
    matrix: Matrix,
    /// After any transposition.
    shape: [i64; 2],
    batches: i64,
    is_by_rows: bool,
}

fn operand(descriptor: Address, at: Address, transpose: i64) -> Result<Operand> {
    let get = |attribute| LAYOUT.get(descriptor, attribute);
    if get(layout::ORDER)? > 1 || get(layout::PLANE_OFFSET)? != 0 {
        return Err(Failure::unsupported("a tiled or planar layout"));
    }
    let place = match get(layout::IS_LISTED)? {
        0 => Place::Strided(pointer(at), get(layout::STRIDE)?),
        _ => Place::Listed(pointer(at)),
    };
    let stored =
        Matrix::by_columns(data_type(get(layout::TYPE)? as u32)?, place, get(layout::LEADING)?);
    let (is_by_rows, mut shape) =
        (get(layout::ORDER)? == 1, [get(layout::ROWS)?, get(layout::COLUMNS)?]);
    let mut matrix = operated(stored, is_by_rows.into(), shape)?;
    require(transpose <= 2)?;
    if transpose != 0 {
        matrix = Matrix { conjugated: transpose == 2, ..matrix.transposed() };
        shape.reverse();
    }
    Ok(Operand { matrix, shape, batches: get(layout::BATCHES)?, is_by_rows })
}

/// The product that the descriptors ask for, but for its factors, and the type of those.
fn plan(descriptor: Address, layouts: [Address; 4], at: [Address; 4]) -> Result<(Gemm, Type)> {
    let get = |attribute| OPERATION.get(descriptor, attribute);
    let input =
        |index: usize| operand(layouts[index], at[index], get(operation::TRANSPOSES[index])?);
    let (a, b, c, d) = (input(0)?, input(1)?, input(2)?, operand(layouts[3], at[3], 0)?);
    let ([m, n], k) = (d.shape, a.shape[1]);
    require([a.shape, b.shape, c.shape] == [[m, k], [k, n], [m, n]])?;
    require([a.batches, b.batches, c.batches] == [d.batches; 3])?;
    let compute = Compute::from_number(get(operation::COMPUTE)? as u32)?;
    let scale = data_type(get(operation::SCALE)? as u32)?;
    require(
        a.matrix.kind == b.matrix.kind
            && compute.scale_type(a.matrix.kind, d.matrix.kind) == Some(scale),
    )?;
    require(c.matrix.kind == d.matrix.kind)?;
    if get(operation::POINTER_MODE)? > 1
        || operation::SCALING_POINTERS.iter().any(|&it| get(it).ok() != Some(0))
    {
        return Err(Failure::unsupported("scaling by vectors or by operand"));
    }
    let plain = Gemm::plain([m, n, k].map(count), [0.0.into(); 2], [a.matrix, b.matrix, c.matrix]);
    let (batches, tf32) = (batch_count(d.batches)?, compute.tf32 == Some(true));
    let mut gemm = Gemm { batches, tf32, d: d.matrix, ..plain };
    add_epilogue(&mut gemm, descriptor)?;
    if d.is_by_rows {
        Status::NotSupported.unless(gemm.bias.is_none() && gemm.before_activation.is_none())?;
        // Results are made by columns, so make the transpose.
        gemm.mnk.swap(0, 1);
        [gemm.a, gemm.b, gemm.c, gemm.d] = [gemm.b, gemm.a, gemm.c, gemm.d].map(Matrix::transposed);
    }
    Ok((gemm, scale))
}

fn add_epilogue(gemm: &mut Gemm, descriptor: Address) -> Result {
    let get = |attribute| OPERATION.get(descriptor, attribute);
    let number = get(operation::EPILOGUE)?;
    let is_supported = |it: &Epilogue| match it.contains(Epilogue::AUXILIARY) {
        true => it.contains(Epilogue::GELU),
        false => !gemm.d.kind.is_complex() || number == Epilogue::NONE.bits(),
    };
    let epilogue = Epilogue::from_bits(number).filter(is_supported);
    let epilogue = epilogue.ok_or_else(|| Failure::unsupported(format!("epilogue {number}")))?;
    let place = |at, stride| Result::Ok(Place::Strided(Pointer(get(at)? as u64), get(stride)?));
    if epilogue.contains(Epilogue::BIAS) {
        let named = get(operation::BIAS_TYPE)? as u32;
        let kind = if named == u32::MAX { gemm.d.kind } else { data_type(named)? };
        gemm.bias =
            Some(Matrix::by_columns(kind, place(operation::BIAS, operation::BIAS_STRIDE)?, 0));
    }
    if epilogue.contains(Epilogue::AUXILIARY) {
        let place = place(operation::AUXILIARY, operation::AUXILIARY_STRIDE)?;
        let kept = Matrix::by_columns(gemm.d.kind, place, get(operation::AUXILIARY_LEADING)?);
        gemm.before_activation = Some(operated(kept, 0, [gemm.mnk[0] as i64, 0])?);
    }
    let activations = [(Epilogue::RELU, Activation::Relu), (Epilogue::GELU, Activation::Gelu)];
    gemm.activation = activations.iter().find(|(flag, _)| epilogue.contains(*flag)).map(|it| it.1);
    Ok(())
}

#[entry(cublasLtMatmul)]
async fn matmul(
    process: &Process,
    handle: Handle,
    descriptor: Address,
    alpha: Address,
    a: Address,
    a_layout: Address,
    b: Address,
    b_layout: Address,
    beta: Address,
    c: Address,
    c_layout: Address,
    d: Address,
    d_layout: Address,
    _algorithm: Address,
    _workspace: Address,
    _workspace_bytes: usize,
    stream: Handle,
) -> Result {
    Call::new(process, handle, false)?;
    let c_layout = if c_layout.is_null() && c.is_null() { d_layout } else { c_layout };
    let (gemm, scale) = plan(descriptor, [a_layout, b_layout, c_layout, d_layout], [a, b, c, d])?;
    let get = |attribute| OPERATION.get(descriptor, attribute);
    require(gemm.bias.is_some() == (get(operation::BIAS)? != 0))?;
    require(gemm.before_activation.is_none() || get(operation::AUXILIARY)? != 0)?;
    require(gemm.mnk.contains(&0) || [a, b, d].iter().all(|at| !at.is_null()))?;
    let is_on_gpu = get(operation::POINTER_MODE)? == 1;
    let (alpha, beta) = (scalar(alpha, scale, is_on_gpu)?, scalar(beta, scale, is_on_gpu)?);
    let routine = Routine::Blas(Gemm { alpha, beta, ..gemm }.into());
    Ok(Queue { stream: stream.into() }.run(process, routine).await?)
}

#[entry(cublasLtMatmulAlgoCheck)]
fn check(
    _: Handle,
    descriptor: Address,
    a: Address,
    b: Address,
    c: Address,
    d: Address,
    _algorithm: Address,
    result: Out<Heuristic>,
) -> Result {
    plan(descriptor, [a, b, c, d], [Address::default(); 4])?;
    Ok(result.set(Heuristic { waves: 1.0, ..Heuristic::default() })?)
}

#[entry(cublasLtMatmulAlgoGetHeuristic)]
fn heuristic(
    handle: Handle,
    descriptor: Address,
    a: Address,
    b: Address,
    c: Address,
    d: Address,
    preference: Address,
    wanted: i32,
    results: Out<Heuristic>,
    found: Out<i32>,
) -> Result {
    require(wanted > 0 && !preference.is_null())?;
    found.set(0)?;
    check(handle, descriptor, a, b, c, d, Address::default(), results)?;
    Ok(found.set(1)?)
}
