//! The helpers that move vectors and matrices between host and GPU.

use egpusim_cuda::{Extent, require};
use egpusim_cuda_api::{Copy, Side};
use egpusim_ffi::{Handle, Int, Process, Void, entry, log};

use super::{Result, Status};

/// The start of some columns, and the elements from one to the next.
type Columns<'a> = (Void<'a>, i64);

async fn copy(
    process: &Process,
    [rows, columns, element_bytes]: [i64; 3],
    ends: [Columns<'_>; 2],
    stream: Option<Handle>,
) -> Result {
    require(rows >= 0 && element_bytes > 0 && ends.iter().all(|&(_, leading)| leading > 0))?;
    let bytes = |elements: i64| (elements as u64).saturating_mul(element_bytes as u64);
    if columns < 0 || ends.iter().any(|&(_, leading)| leading < rows) {
        return Err(Status::MappingError.into());
    }
    let [from, to] =
        ends.map(|(start, leading)| Side { start, pitch: bytes(leading), slice_pitch: 0 });
    let copy = if (from.pitch, to.pitch) == (bytes(rows), bytes(rows)) {
        Copy::line(to.start, from.start, bytes(rows).saturating_mul(columns as u64))
    } else {
        Copy { to, from, extent: Extent { width: bytes(rows), rows: columns as u64 }, depth: 1 }
    };
    let copied = copy.run(process, stream).await;
    let copied = copied.inspect_err(|error| log::explain("a cuBLAS copy", error));
    copied.map_err(|_| Status::MappingError.into())
}

/// A vector is a matrix of one row. The direction follows from the pointers.
#[entry(cublasSetVector, cublasGetVector, _64; stream = None)]
#[entry(cublasSetVectorAsync, cublasGetVectorAsync, _64)]
async fn vector(
    process: &Process,
    [len, size]: [Int; 2],
    ends: [(Void, Int); 2],
    stream: Option<Handle>,
) -> Result {
    copy(process, [1, len, size], ends, stream).await
}

#[entry(cublasSetMatrix, cublasGetMatrix, _64; stream = None)]
#[entry(cublasSetMatrixAsync, cublasGetMatrixAsync, _64)]
async fn matrix(
    process: &Process,
    [rows, columns, size]: [Int; 3],
    ends: [(Void, Int); 2],
    stream: Option<Handle>,
) -> Result {
    require(columns >= 0)?;
    copy(process, [rows, columns, size], ends, stream).await
}
