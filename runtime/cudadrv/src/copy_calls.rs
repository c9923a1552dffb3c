//! The calls that give a copy in their arguments.

use egpusim_capi::{Address, Handle, Process, entry};
use egpusim_cuda::{Code, Context, Result};

use crate::copy::{DOWNLOAD, UPLOAD, WITHIN_DEVICE};
use crate::{Copy, Side};

#[entry(cuMemcpy, cuMemcpy_ptds)]
async fn copy(process: &Process, to: Address, from: Address, bytes: u64) -> Result<()> {
    Copy::line(to, from, bytes).run(process).await
}

#[entry(cuMemcpyAsync, cuMemcpyAsync_ptsz)]
async fn copy_on(
    process: &Process,
    to: Address,
    from: Address,
    bytes: u64,
    stream: Handle,
) -> Result<()> {
    Copy::line(to, from, bytes).run_on(process, stream).await
}

/// The Driver API has a blocking and an asynchronous call for each kind of copy.
macro_rules! directed {
    ($kind:ident: $blocking:ident $blocking_names:tt, $queued:ident $queued_names:tt) => {
        #[entry $blocking_names]
        async fn $blocking(process: &Process, to: Address, from: Address, bytes: u64) -> Result<()> {
            copy_of_kind(process, to, from, bytes, $kind).await
        }

        #[entry $queued_names]
        async fn $queued(
            process: &Process,
            to: Address,
            from: Address,
            bytes: u64,
            stream: Handle,
        ) -> Result<()> {
            copy_of_kind_on(process, to, from, bytes, $kind, stream).await
        }
    };
}

directed!(UPLOAD: upload(cuMemcpyHtoD_v2, cuMemcpyHtoD_v2_ptds),
    upload_on(cuMemcpyHtoDAsync_v2, cuMemcpyHtoDAsync_v2_ptsz));
directed!(DOWNLOAD: download(cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds),
    download_on(cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync_v2_ptsz));
directed!(WITHIN_DEVICE: copy_within(cuMemcpyDtoD_v2, cuMemcpyDtoD_v2_ptds),
    copy_within_on(cuMemcpyDtoDAsync_v2, cuMemcpyDtoDAsync_v2_ptsz));

#[entry(cudaMemcpy, cudaMemcpy_ptds)]
async fn copy_of_kind(
    process: &Process,
    to: Address,
    from: Address,
    bytes: u64,
    kind: u32,
) -> Result<()> {
    Copy::line(to, from, bytes).of_kind(process, kind)?.run(process).await
}

#[entry(cudaMemcpyAsync, cudaMemcpyAsync_ptsz)]
async fn copy_of_kind_on(
    process: &Process,
    to: Address,
    from: Address,
    bytes: u64,
    kind: u32,
    stream: Handle,
) -> Result<()> {
    Copy::line(to, from, bytes).of_kind(process, kind)?.run_on(process, stream).await
}

#[entry(cudaMemcpy2D, cudaMemcpy2D_ptds)]
async fn copy_rows(
    process: &Process,
    to: Address,
    to_pitch: u64,
    from: Address,
    from_pitch: u64,
    width: u64,
    rows: u64,
    kind: u32,
) -> Result<()> {
    let copy = Copy::rows(Side::flat(to, to_pitch), Side::flat(from, from_pitch), width, rows)?;
    copy.of_kind(process, kind)?.run(process).await
}

#[entry(cudaMemcpy2DAsync, cudaMemcpy2DAsync_ptsz)]
async fn copy_rows_on(
    process: &Process,
    to: Address,
    to_pitch: u64,
    from: Address,
    from_pitch: u64,
    width: u64,
    rows: u64,
    kind: u32,
    stream: Handle,
) -> Result<()> {
    let copy = Copy::rows(Side::flat(to, to_pitch), Side::flat(from, from_pitch), width, rows)?;
    copy.of_kind(process, kind)?.run_on(process, stream).await
}

#[entry(cudaMemcpyPeer)]
async fn copy_between_devices(
    process: &Process,
    to: Address,
    to_device: i32,
    from: Address,
    from_device: i32,
    bytes: u64,
) -> Result<()> {
    let (source, target) = (process.ordinal(from_device)?, process.ordinal(to_device)?);
    let contexts = [process.primary_context(source).await?, process.primary_context(target).await?];
    copy_between(process, contexts, Copy::line(to, from, bytes)).await
}

#[entry(cuMemcpyPeer, cuMemcpyPeer_ptds)]
async fn copy_between_contexts(
    process: &Process,
    to: Address,
    target: Handle,
    from: Address,
    source: Handle,
    bytes: u64,
) -> Result<()> {
    let live = |handle| process.slot(handle)?.core().ok_or(Code::ContextIsDestroyed.because(""));
    copy_between(process, [live(source)?, live(target)?], Copy::line(to, from, bytes)).await
}

/// A blocking peer copy is ordered with the work of both contexts.
async fn copy_between(process: &Process, contexts: [Context; 2], copy: Copy) -> Result<()> {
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
    to: Address,
    to_device: i32,
    from: Address,
    from_device: i32,
    bytes: u64,
    stream: Handle,
) -> Result<()> {
    process.ordinal(to_device).and(process.ordinal(from_device))?;
    copy_on(process, to, from, bytes, stream).await
}

#[entry(cuMemcpyPeerAsync, cuMemcpyPeerAsync_ptsz)]
async fn copy_between_contexts_on(
    process: &Process,
    to: Address,
    target: Handle,
    from: Address,
    source: Handle,
    bytes: u64,
    stream: Handle,
) -> Result<()> {
    process.slot(target).and(process.slot(source))?;
    copy_on(process, to, from, bytes, stream).await
}
