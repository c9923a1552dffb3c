//! cuBLASLt's matmul. It has one algorithm, which needs no workspace.

mod descriptor;

use bitflags::bitflags;
use egpusim_cuda::require;
use egpusim_ffi::{Address, Handle, Hint, Out, Status as _, Void, c_struct, entry};
use egpusim_spec::routines::blas::{Activation, Gemm, Matrix, Place};
use egpusim_spec::routines::{Pointer, Routine, Type};

use super::level1::count;
use super::level3::batch_count;
use super::session::{Call, scalar};
use super::types::{Compute, data_type, operated};
use super::{Failure, Result, Status};
use crate::groups::Workspace;
use crate::queue::{Queue, pointer};
use descriptor::*;

/// The factors and maxima of the 8-bit types.
const SCALING_POINTERS: [u32; 8] = [
    CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
    CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
    CUBLASLT_MATMUL_DESC_C_SCALE_POINTER,
    CUBLASLT_MATMUL_DESC_D_SCALE_POINTER,
    CUBLASLT_MATMUL_DESC_AMAX_D_POINTER,
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER,
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER,
    CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER,
];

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
#[c_struct]
#[derive(Default)]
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

fn operand(descriptor: Void, at: Address, transpose: i64) -> Result<Operand> {
    let get = |attribute| LAYOUT.get(descriptor, attribute);
    if get(CUBLASLT_MATRIX_LAYOUT_ORDER)? > 1 || get(CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET)? != 0 {
        return Err(Failure::unsupported("a tiled or planar layout"));
    }
    let place = match get(CUBLASLT_MATRIX_LAYOUT_BATCH_MODE)? {
        0 => Place::Strided(pointer(at), get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)?),
        _ => Place::Listed(pointer(at)),
    };
    let kind = data_type(get(CUBLASLT_MATRIX_LAYOUT_TYPE)? as u32)?;
    let stored = Matrix::by_columns(kind, place, get(CUBLASLT_MATRIX_LAYOUT_LD)?);
    let is_by_rows = get(CUBLASLT_MATRIX_LAYOUT_ORDER)? == 1;
    let mut shape = [get(CUBLASLT_MATRIX_LAYOUT_ROWS)?, get(CUBLASLT_MATRIX_LAYOUT_COLS)?];
    let mut matrix = operated(stored, is_by_rows.into(), shape)?;
    require(transpose <= 2)?;
    if transpose != 0 {
        matrix = Matrix { conjugated: transpose == 2, ..matrix.transposed() };
        shape.reverse();
    }
    Ok(Operand { matrix, shape, batches: get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)?, is_by_rows })
}

/// The product that the descriptors ask for, but for its factors, and the type of those.
fn plan(descriptor: Void, layouts: [Void; 4], at: [Address; 4]) -> Result<(Gemm, Type)> {
    let get = |attribute| OPERATION.get(descriptor, attribute);
    let input = |index: usize| {
        operand(layouts[index], at[index], get(CUBLASLT_MATMUL_DESC_TRANSA + index as u32)?)
    };
    let (a, b, c, d) = (input(0)?, input(1)?, input(2)?, operand(layouts[3], at[3], 0)?);
    let ([m, n], k) = (d.shape, a.shape[1]);
    require([a.shape, b.shape, c.shape] == [[m, k], [k, n], [m, n]])?;
    require([a.batches, b.batches, c.batches] == [d.batches; 3])?;
    let compute = Compute::from_number(get(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE)? as u32)?;
    let scale = data_type(get(CUBLASLT_MATMUL_DESC_SCALE_TYPE)? as u32)?;
    let [a_kind, b_kind, c_kind, d_kind] = [&a, &b, &c, &d].map(|it| it.matrix.kind);
    require(a_kind == b_kind && c_kind == d_kind)?;
    require(compute.scale_type(a_kind, d_kind) == Some(scale))?;
    if get(CUBLASLT_MATMUL_DESC_POINTER_MODE)? > 1
        || SCALING_POINTERS.iter().any(|&it| get(it).ok() != Some(0))
    {
        return Err(Failure::unsupported("scaling by vectors or by operand"));
    }
    if get(CUBLASLT_MATMUL_DESC_FILL_MODE)? != CUBLAS_FILL_MODE_FULL {
        return Err(Failure::unsupported("filling only a triangle of the result"));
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

fn add_epilogue(gemm: &mut Gemm, descriptor: Void) -> Result {
    let get = |attribute| OPERATION.get(descriptor, attribute);
    let number = get(CUBLASLT_MATMUL_DESC_EPILOGUE)?;
    let is_supported = |it: &Epilogue| {
        if it.contains(Epilogue::AUXILIARY) {
            it.contains(Epilogue::GELU)
        } else {
            !gemm.d.kind.is_complex() || number == Epilogue::NONE.bits()
        }
    };
    let epilogue = Epilogue::from_bits(number).filter(is_supported);
    let epilogue = epilogue.ok_or_else(|| Failure::unsupported(format!("epilogue {number}")))?;
    let default_type = gemm.d.kind;
    let type_of = |attribute| match get(attribute)? as i32 {
        -1 => Ok(default_type),
        named => data_type(named as u32),
    };
    let place = |at, stride| Result::Ok(Place::Strided(Pointer(get(at)? as u64), get(stride)?));
    if epilogue.contains(Epilogue::BIAS) {
        let kind = type_of(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE)?;
        let place =
            place(CUBLASLT_MATMUL_DESC_BIAS_POINTER, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE)?;
        gemm.bias = Some(Matrix::by_columns(kind, place, 0));
    }
    if epilogue.contains(Epilogue::AUXILIARY) {
        let place = place(
            CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER,
            CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE,
        )?;
        let kind = type_of(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE)?;
        let kept = Matrix::by_columns(kind, place, get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD)?);
        gemm.before_activation = Some(operated(kept, 0, [gemm.mnk[0] as i64, 0])?);
    }
    let activations = [(Epilogue::RELU, Activation::Relu), (Epilogue::GELU, Activation::Gelu)];
    gemm.activation = activations.iter().find(|(flag, _)| epilogue.contains(*flag)).map(|it| it.1);
    Ok(())
}

#[entry(cublasLtMatmul)]
async fn matmul(
    call: &Call,
    descriptor: Void,
    alpha: Void,
    [(a, a_layout), (b, b_layout)]: [(Address, Void); 2],
    beta: Void,
    [(c, c_layout), (d, d_layout)]: [(Address, Void); 2],
    _algorithm: Hint<Address>,
    _: Hint<Workspace>,
    stream: Handle,
) -> Result {
    let c_layout = if c_layout.is_null() && c.is_null() { d_layout } else { c_layout };
    let (gemm, scale) = plan(descriptor, [a_layout, b_layout, c_layout, d_layout], [a, b, c, d])?;
    let get = |attribute| OPERATION.get(descriptor, attribute);
    require(gemm.bias.is_some() == (get(CUBLASLT_MATMUL_DESC_BIAS_POINTER)? != 0))?;
    require(
        gemm.before_activation.is_none() || get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER)? != 0,
    )?;
    require(gemm.mnk.contains(&0) || [a, b, d].iter().all(|at| !at.is_null()))?;
    let is_on_gpu = get(CUBLASLT_MATMUL_DESC_POINTER_MODE)? == 1;
    let (alpha, beta) = (scalar(alpha, scale, is_on_gpu)?, scalar(beta, scale, is_on_gpu)?);
    let routine = Routine::Blas(Gemm { alpha, beta, ..gemm }.into());
    Ok(Queue { stream: stream.into() }.run(&call.process, routine).await?)
}

#[entry(cublasLtMatmulAlgoCheck)]
fn check(
    _: Hint<Handle>,
    descriptor: Void,
    layouts: [Void; 4],
    _algorithm: Hint<Address>,
    result: Out<Heuristic>,
) -> Result {
    plan(descriptor, layouts, [Address::NULL; 4])?;
    Ok(result.set(Heuristic { waves: 1.0, ..Heuristic::default() })?)
}

#[entry(cublasLtMatmulAlgoGetHeuristic)]
fn heuristic(
    handle: Hint<Handle>,
    descriptor: Void,
    layouts: [Void; 4],
    preference: Address,
    wanted: i32,
    results: Out<Heuristic>,
    found: Out<i32>,
) -> Result {
    require(wanted > 0 && !preference.is_null())?;
    found.set(0)?;
    check(handle, descriptor, layouts, Hint::default(), results)?;
    Ok(found.set(1)?)
}
