//! The calls that give a copy in their arguments.

use egpusim_cuda::{Code, Context, Result};
use egpusim_ffi::{Handle, Process, Void, entry};

use crate::nvidia::*;
use crate::{Copy, Side};

/// Exports a copy under its blocking names, and under those that also take a stream.
macro_rules! copy_calls {
    ($blocking:tt, $queued:tt, |$process:ident $(, $name:ident: $kind:ty)*| $copy:expr) => {
        const _: () = {
            #[entry $blocking]
            async fn blocking($process: &Process, $($name: $kind),*) -> Result<()> {
                $copy.run($process).await
            }

            #[entry $queued]
            async fn queued($process: &Process, $($name: $kind,)* stream: Handle) -> Result<()> {
                $copy.run_on($process, stream).await
            }
        };
    };
}

pub(crate) use copy_calls;

/// The Driver API has calls for each kind of copy.
macro_rules! directed {
    ($kind:ident: $blocking:tt, $queued:tt) => {
        copy_calls!($blocking, $queued, |process, to: Void, from: Void, bytes: u64| {
            Copy::line(to, from, bytes).of_kind(process, $kind)?
        });
    };
}

directed!(cudaMemcpyDefault: (cuMemcpy, _ptds), (cuMemcpyAsync, _ptsz));
directed!(cudaMemcpyHostToDevice: (cuMemcpyHtoD_v2, _ptds),
    (cuMemcpyHtoDAsync_v2, _ptsz));
directed!(cudaMemcpyDeviceToHost: (cuMemcpyDtoH_v2, _ptds),
    (cuMemcpyDtoHAsync_v2, _ptsz));
directed!(cudaMemcpyDeviceToDevice: (cuMemcpyDtoD_v2, _ptds),
    (cuMemcpyDtoDAsync_v2, _ptsz));

copy_calls!(
    (cudaMemcpy, _ptds),
    (cudaMemcpyAsync, _ptsz),
    |process, to: Void, from: Void, bytes: u64, kind: u32| {
        Copy::line(to, from, bytes).of_kind(process, kind)?
    }
);

copy_calls!(
    (cudaMemcpy2D, _ptds),
    (cudaMemcpy2DAsync, _ptsz),
    |process,
     to: Void,
     to_pitch: u64,
     from: Void,
     from_pitch: u64,
     width: u64,
     rows: u64,
     kind: u32| {
        let (to, from) = (Side::flat(to, to_pitch), Side::flat(from, from_pitch));
        Copy::rows(to, from, width, rows)?.of_kind(process, kind)?
    }
);

#[entry(cudaMemcpyPeer)]
async fn copy_between_devices(
    process: &Process,
    to: Void,
    to_device: i32,
    from: Void,
    from_device: i32,
    bytes: u64,
) -> Result<()> {
    let (source, target) = (process.ordinal(from_device)?, process.ordinal(to_device)?);
    let contexts = [process.primary_context(source).await?, process.primary_context(target).await?];
    copy_between(process, contexts, Copy::line(to, from, bytes)).await
}

#[entry(cuMemcpyPeer, _ptds)]
async fn copy_between_contexts(
    process: &Process,
    to: Void,
    target: Handle,
    from: Void,
    source: Handle,
    bytes: u64,
) -> Result<()> {
    let live = |handle| process.slot(handle)?.core().ok_or(Code::ContextIsDestroyed.because(""));
    copy_between(process, [live(source)?, live(target)?], Copy::line(to, from, bytes)).await
}

/// A blocking peer copy is ordered with the work of both contexts.
async fn copy_between(process: &Process, contexts: [Context; 2], copy: Copy<'_>) -> Result<()> {
    for context in contexts {
        context.synchronize().await?;
    }
    copy.run(process).await?;
    let (context, stream) = process.stream(Handle::NULL).await?;
    context.wait(&stream.tail()).await
}

#[entry(cudaMemcpyPeerAsync)]
async fn copy_between_devices_on(
    process: &Process,
    to: Void,
    to_device: i32,
    from: Void,
    from_device: i32,
    bytes: u64,
    stream: Handle,
) -> Result<()> {
    process.ordinal(to_device).and(process.ordinal(from_device))?;
    Copy::line(to, from, bytes).run_on(process, stream).await
}

#[entry(cuMemcpyPeerAsync, _ptsz)]
async fn copy_between_contexts_on(
    process: &Process,
    to: Void,
    target: Handle,
    from: Void,
    source: Handle,
    bytes: u64,
    stream: Handle,
) -> Result<()> {
    process.slot(target).and(process.slot(source))?;
    Copy::line(to, from, bytes).run_on(process, stream).await
}
