//! The calls that give a copy to or from an array in their arguments.

use egpusim_cuda::{Code, Result};
use egpusim_ffi::{Handle, Process, Void, entry};

use super::Array;
use crate::groups::Corner;
use crate::memory::Triple;
use crate::nvidia::*;
use crate::{Copy, Side};

/// Makes a copy, unless its `cudaMemcpyKind` puts an array on the host. The first of `kinds` is the
/// caller's, and the second the one other kind that the call takes.
async fn run(process: &Process, copy: Copy<'_>, kinds: [u32; 2], stream: Option<Handle>) -> Result {
    let [kind, natural] = kinds;
    if ![natural, cudaMemcpyDeviceToDevice, cudaMemcpyDefault].contains(&kind) {
        return Err(Code::InvalidMemcpyDirection.into());
    }
    copy.of_kind(process, kind)?.run(process, stream).await
}

fn rectangle(process: &Process, at: Corner, [width, rows]: [u64; 2]) -> Result<Side<'static>> {
    let Corner { array, x, y } = at;
    Array::get(process, array)?.side(Triple { x, y, z: 0 }, Triple { x: width, y: rows, z: 1 })
}

fn run_from(
    process: &Process,
    Corner { array, x, y }: Corner,
    bytes: u64,
) -> Result<Void<'static>> {
    Array::get(process, array)?.run(x, y, bytes)
}

/// The Driver API's simple copies stay in the first row.
fn in_first_row(process: &Process, (array, x): (Handle, u64), bytes: u64) -> Result<Void<'static>> {
    Array::get_for_driver(process, array)?;
    Ok(rectangle(process, Corner { array, x, y: 0 }, [bytes, 1])?.start)
}

#[entry(cudaMemcpy2DToArray, _ptds; stream = None)]
#[entry(cudaMemcpy2DToArrayAsync, _ptsz)]
async fn rows_in(
    process: &Process,
    (to, from, pitch): (Corner, Void, u64),
    size: [u64; 2],
    kind: u32,
    stream: Option<Handle>,
) -> Result {
    let copy = Copy::rows(rectangle(process, to, size)?, Side::flat(from, pitch), size)?;
    run(process, copy, [kind, cudaMemcpyHostToDevice], stream).await
}

#[entry(cudaMemcpy2DFromArray, _ptds; stream = None)]
#[entry(cudaMemcpy2DFromArrayAsync, _ptsz)]
async fn rows_out(
    process: &Process,
    (to, pitch, from): (Void, u64, Corner),
    size: [u64; 2],
    kind: u32,
    stream: Option<Handle>,
) -> Result {
    let copy = Copy::rows(Side::flat(to, pitch), rectangle(process, from, size)?, size)?;
    run(process, copy, [kind, cudaMemcpyDeviceToHost], stream).await
}

#[entry(cudaMemcpy2DArrayToArray, _ptds)]
async fn rows_across(process: &Process, ends: [Corner; 2], size: [u64; 2], kind: u32) -> Result {
    let [to, from] = ends.map(|corner| rectangle(process, corner, size));
    run(process, Copy::rows(to?, from?, size)?, [kind, cudaMemcpyDeviceToDevice], None).await
}

#[entry(cudaMemcpyToArray, _ptds; stream = None)]
#[entry(cudaMemcpyToArrayAsync, _ptsz)]
async fn run_in(
    process: &Process,
    (to, from, bytes, kind): (Corner, Void, u64, u32),
    stream: Option<Handle>,
) -> Result {
    let copy = Copy::line(run_from(process, to, bytes)?, from, bytes);
    run(process, copy, [kind, cudaMemcpyHostToDevice], stream).await
}

#[entry(cudaMemcpyFromArray, _ptds; stream = None)]
#[entry(cudaMemcpyFromArrayAsync, _ptsz)]
async fn run_out(
    process: &Process,
    (to, from, bytes, kind): (Void, Corner, u64, u32),
    stream: Option<Handle>,
) -> Result {
    let copy = Copy::line(to, run_from(process, from, bytes)?, bytes);
    run(process, copy, [kind, cudaMemcpyDeviceToHost], stream).await
}

#[entry(cudaMemcpyArrayToArray, _ptds)]
async fn run_across(process: &Process, ends: [Corner; 2], bytes: u64, kind: u32) -> Result {
    let [to, from] = ends.map(|corner| run_from(process, corner, bytes));
    run(process, Copy::line(to?, from?, bytes), [kind, cudaMemcpyDeviceToDevice], None).await
}

#[entry(cuMemcpyHtoA_v2, cuMemcpyDtoA_v2, _ptds; stream = None)]
#[entry(cuMemcpyHtoAAsync_v2, _ptsz)]
async fn row_in(
    process: &Process,
    (to, from, bytes): ((Handle, u64), Void, u64),
    stream: Option<Handle>,
) -> Result {
    Copy::line(in_first_row(process, to, bytes)?, from, bytes).run(process, stream).await
}

#[entry(cuMemcpyAtoH_v2, cuMemcpyAtoD_v2, _ptds; stream = None)]
#[entry(cuMemcpyAtoHAsync_v2, _ptsz)]
async fn row_out(
    process: &Process,
    (to, from, bytes): (Void, (Handle, u64), u64),
    stream: Option<Handle>,
) -> Result {
    Copy::line(to, in_first_row(process, from, bytes)?, bytes).run(process, stream).await
}

#[entry(cuMemcpyAtoA_v2, _ptds)]
async fn row_across(process: &Process, ends: [(Handle, u64); 2], bytes: u64) -> Result {
    let [to, from] = ends.map(|end| in_first_row(process, end, bytes));
    Copy::line(to?, from?, bytes).run(process, None).await
}
