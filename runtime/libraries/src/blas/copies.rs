//! The helpers that move vectors and matrices between host and GPU.

use egpusim_cuda::{Extent, require};
use egpusim_cuda_api::{Copy, Side};
use egpusim_ffi::{Handle, Process, Void, entry, log};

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
    let copied = match stream {
        Some(stream) => copy.run_on(process, stream).await,
        None => copy.run(process).await,
    };
    copied
        .inspect_err(|error| log::explain("a cuBLAS copy", error))
        .map_err(|_| Status::MappingError.into())
}

/// A vector is a matrix of one row. The direction follows from the pointers.
macro_rules! helpers {
    ($int:ty, ($($stream:ident)?), [$($vector:ident),*], [$($matrix:ident),*]) => {
        #[allow(clippy::too_many_arguments, clippy::useless_conversion, reason = "the signatures are cuBLAS's")]
        const _: () = {
            #[entry($($vector),*)]
            async fn vector(
                process: &Process, len: $int, size: $int, x: Void, x_step: $int, y: Void, y_step: $int,
                $($stream: Handle)?
            ) -> Result {
                let ends = [(x, x_step.into()), (y, y_step.into())];
                copy(process, [1, len, size].map(i64::from), ends, None$(.or(Some($stream)))?).await
            }

            #[entry($($matrix),*)]
            async fn matrix(
                process: &Process, rows: $int, columns: $int, size: $int, a: Void, lda: $int, b: Void, ldb: $int,
                $($stream: Handle)?
            ) -> Result {
                require(columns >= 0)?;
                let ends = [(a, lda.into()), (b, ldb.into())];
                copy(process, [rows, columns, size].map(i64::from), ends, None$(.or(Some($stream)))?).await
            }
        };
    };
}

helpers!(i32, (), [cublasSetVector, cublasGetVector], [cublasSetMatrix, cublasGetMatrix]);
helpers!(
    i64,
    (),
    [cublasSetVector_64, cublasGetVector_64],
    [cublasSetMatrix_64, cublasGetMatrix_64]
);
helpers!(
    i32,
    (stream),
    [cublasSetVectorAsync, cublasGetVectorAsync],
    [cublasSetMatrixAsync, cublasGetMatrixAsync]
);
helpers!(
    i64,
    (stream),
    [cublasSetVectorAsync_64, cublasGetVectorAsync_64],
    [cublasSetMatrixAsync_64, cublasGetMatrixAsync_64]
);
