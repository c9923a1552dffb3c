//! The calls that give a copy to or from an array in their arguments.
#![allow(clippy::extra_unused_lifetimes, reason = "a copy between arrays borrows no memory")]

use egpusim_cuda::{Code, Result};
use egpusim_ffi::{Handle, Process, Void, entry};

use super::Array;
use crate::memory::Triple;
use crate::nvidia::*;
use crate::{Copy, Side};

/// Exports a function that describes a copy as a blocking call, and maybe as one on a stream.
macro_rules! copy_calls {
    ($blocking:tt $(, $queued:tt)?; fn $describe:ident($process:ident, $($name:ident: $type:ty),*) $body:block) => {
        fn $describe<'a>($process: &Process, $($name: $type),*) -> Result<Copy<'a>> $body

        const _: () = {
            #[entry $blocking]
            async fn blocking<'a>(process: &Process, $($name: $type),*) -> Result<()> {
                $describe(process, $($name),*)?.run(process).await
            }
        };
        copy_calls!(@queued [$($queued)?] $describe($($name: $type),*));
    };
    (@queued [] $($rest:tt)*) => {};
    (@queued [$queued:tt] $describe:ident($($name:ident: $type:ty),*)) => {
        const _: () = {
            #[entry $queued]
            async fn queued<'a>(process: &Process, $($name: $type,)* stream: Handle) -> Result<()> {
                $describe(process, $($name),*)?.run_on(process, stream).await
            }
        };
    };
}

/// Refuses a `cudaMemcpyKind` that puts an array on the host. `natural` is the one other kind that
/// the call takes.
fn directed<'a>(process: &Process, copy: Copy<'a>, kind: u32, natural: u32) -> Result<Copy<'a>> {
    if ![natural, cudaMemcpyDeviceToDevice, cudaMemcpyDefault].contains(&kind) {
        return Err(Code::InvalidMemcpyDirection.into());
    }
    copy.of_kind(process, kind)
}

fn rectangle(
    process: &Process,
    array: Handle,
    [x, y]: [u64; 2],
    [width, rows]: [u64; 2],
) -> Result<Side<'static>> {
    Array::get(process, array)?.side(Triple { x, y, z: 0 }, Triple { x: width, y: rows, z: 1 })
}

/// The Driver API's simple copies stay in the first row.
fn in_first_row(process: &Process, array: Handle, x: u64, bytes: u64) -> Result<Void<'static>> {
    Array::get_for_driver(process, array)?;
    Ok(rectangle(process, array, [x, 0], [bytes, 1])?.start)
}

copy_calls! {
    (cudaMemcpy2DToArray, _ptds),
    (cudaMemcpy2DToArrayAsync, _ptsz);
    fn rows_in(process, to: Handle, x: u64, y: u64, from: Void<'a>, pitch: u64, width: u64,
        rows: u64, kind: u32) {
        let to = rectangle(process, to, [x, y], [width, rows])?;
        directed(process, Copy::rows(to, Side::flat(from, pitch), width, rows)?, kind, cudaMemcpyHostToDevice)
    }
}

copy_calls! {
    (cudaMemcpy2DFromArray, _ptds),
    (cudaMemcpy2DFromArrayAsync, _ptsz);
    fn rows_out(process, to: Void<'a>, pitch: u64, from: Handle, x: u64, y: u64, width: u64,
        rows: u64, kind: u32) {
        let from = rectangle(process, from, [x, y], [width, rows])?;
        directed(process, Copy::rows(Side::flat(to, pitch), from, width, rows)?, kind, cudaMemcpyDeviceToHost)
    }
}

copy_calls! {
    (cudaMemcpy2DArrayToArray, _ptds);
    fn rows_across(process, to: Handle, to_x: u64, to_y: u64, from: Handle, x: u64, y: u64,
        width: u64, rows: u64, kind: u32) {
        let to = rectangle(process, to, [to_x, to_y], [width, rows])?;
        let from = rectangle(process, from, [x, y], [width, rows])?;
        directed(process, Copy::rows(to, from, width, rows)?, kind, cudaMemcpyDeviceToDevice)
    }
}

copy_calls! {
    (cudaMemcpyToArray, _ptds),
    (cudaMemcpyToArrayAsync, _ptsz);
    fn run_in(process, to: Handle, x: u64, y: u64, from: Void<'a>, bytes: u64, kind: u32) {
        let to = Array::get(process, to)?.run(x, y, bytes)?;
        directed(process, Copy::line(to, from, bytes), kind, cudaMemcpyHostToDevice)
    }
}

copy_calls! {
    (cudaMemcpyFromArray, _ptds),
    (cudaMemcpyFromArrayAsync, _ptsz);
    fn run_out(process, to: Void<'a>, from: Handle, x: u64, y: u64, bytes: u64, kind: u32) {
        let from = Array::get(process, from)?.run(x, y, bytes)?;
        directed(process, Copy::line(to, from, bytes), kind, cudaMemcpyDeviceToHost)
    }
}

copy_calls! {
    (cudaMemcpyArrayToArray, _ptds);
    fn run_across(process, to: Handle, to_x: u64, to_y: u64, from: Handle, x: u64, y: u64,
        bytes: u64, kind: u32) {
        let to = Array::get(process, to)?.run(to_x, to_y, bytes)?;
        let from = Array::get(process, from)?.run(x, y, bytes)?;
        directed(process, Copy::line(to, from, bytes), kind, cudaMemcpyDeviceToDevice)
    }
}

copy_calls! {
    (cuMemcpyHtoA_v2, cuMemcpyDtoA_v2, _ptds),
    (cuMemcpyHtoAAsync_v2, _ptsz);
    fn row_in(process, to: Handle, x: u64, from: Void<'a>, bytes: u64) {
        Ok(Copy::line(in_first_row(process, to, x, bytes)?, from, bytes))
    }
}

copy_calls! {
    (cuMemcpyAtoH_v2, cuMemcpyAtoD_v2, _ptds),
    (cuMemcpyAtoHAsync_v2, _ptsz);
    fn row_out(process, to: Void<'a>, from: Handle, x: u64, bytes: u64) {
        Ok(Copy::line(to, in_first_row(process, from, x, bytes)?, bytes))
    }
}

copy_calls! {
    (cuMemcpyAtoA_v2, _ptds);
    fn row_across(process, to: Handle, to_x: u64, from: Handle, x: u64, bytes: u64) {
        let to = in_first_row(process, to, to_x, bytes)?;
        Ok(Copy::line(to, in_first_row(process, from, x, bytes)?, bytes))
    }
}
