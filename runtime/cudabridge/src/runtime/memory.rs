//! Allocating, freeing, copying and filling.

use egpusim_cuda::{self as cuda, Code, DevicePtr, Region, RegionKind, require};
use egpusim_cuda_api::Copy;
use egpusim_ffi::{Address, Handle, Out, Process, Void, entry};

use super::error::Result;
use super::{Session, check_initialised, in_context, is_lost, on_device};

const GRANULE_BYTES: u64 = 4096;
const MOST_ALLOCATIONS: usize = 4096;
const MOST_FILLED_BYTES: u64 = 1 << 30;
const HOST_TO_HOST: u32 = 0;

impl Session {
    /// Drops what has gone with a context, or has been freed through a CUDA call.
    pub(super) fn forget_freed(&self, process: &Process) {
        let is_live = |address: &DevicePtr| process.runtime().region(*address).is_some();
        self.allocations.borrow_mut().retain(is_live);
    }

    fn check_room(&self, process: &Process) -> cuda::Result {
        let is_full = || self.allocations.borrow().len() >= MOST_ALLOCATIONS;
        if is_full() {
            self.forget_freed(process);
        }
        if is_full() {
            Err(Code::MemoryAllocation.because("4096 allocations are live"))
        } else {
            Ok(())
        }
    }
}

/// Makes one of the allocations that count towards the limit.
async fn allocate_listed(
    process: &Process,
    (out, bytes): (Out<'_, u64>, u64),
    allocate: impl AsyncFnOnce(&cuda::Context, u64) -> cuda::Result<DevicePtr>,
) -> Result {
    require(!out.is_null() && bytes > 0)?;
    let session = process.extension::<Session>();
    let address = on_device(process, async |context| {
        session.check_room(process)?;
        let bytes = bytes.checked_next_multiple_of(GRANULE_BYTES).ok_or(Code::MemoryAllocation)?;
        allocate(context, bytes).await
    })
    .await?;
    tracing::debug!(target: "memory", "allocated {bytes} bytes at {:#x}", address.0);
    session.allocations.borrow_mut().insert(address);
    Ok(out.set(address.0)?)
}

#[entry(cbMalloc)]
async fn allocate(process: &Process, out: Out<u64>, bytes: u64) -> Result {
    allocate_listed(process, (out, bytes), async |context, bytes| {
        let address = context.allocate(bytes).await?;
        context.fill(&context.default_stream(), address, 0, bytes).await?;
        Ok(address)
    })
    .await
}

#[entry(cbMallocManaged)]
async fn allocate_managed(process: &Process, out: Out<u64>, bytes: u64) -> Result {
    allocate_listed(process, (out, bytes), async |context, bytes| {
        Ok(context.allocate_managed(bytes as usize).await?.address)
    })
    .await
}

#[entry(cbMallocHost)]
async fn allocate_pinned(process: &Process, out: Out<u64>, bytes: usize) -> Result {
    require(!out.is_null() && bytes > 0)?;
    let pinned = in_context(process, async |context| context.allocate_pinned(bytes).await).await?;
    Ok(out.set(pinned.address.0)?)
}

/// Memory that was lost with its GPU can still be freed, once, and keeps its addresses.
#[entry(cbFree, cbFreeHost)]
async fn free(process: &Process, address: Address) -> Result {
    if address.is_null() {
        return Ok(());
    }
    let address = address.on_device();
    let region = process.runtime().region(address).filter(|region| region.address == address);
    let region = region.ok_or_else(|| Code::InvalidValue.because("no allocation starts there"))?;
    let was_listed = process.extension::<Session>().allocations.borrow_mut().remove(&address);
    tracing::debug!(target: "memory", "freeing {} bytes at {:#x}", region.bytes, address.0);
    match (region.context().filter(is_lost), region.kind) {
        (Some(_), kind) => Ok(require(was_listed || kind == RegionKind::Pinned)?),
        (None, RegionKind::Pinned) => {
            in_context(process, async |context| context.free_pinned(address).await).await
        }
        (None, _) => in_context(process, async |context| context.free(address).await).await,
    }
}

#[entry(cbMemGetInfo)]
async fn usage(process: &Process, free: Out<u64>, total: Out<u64>) -> Result {
    require(!free.is_null() && !total.is_null())?;
    let usage = on_device(process, async |context| context.vram_use().await).await?;
    Ok(free.set(usage.free_bytes).and(total.set(usage.total_bytes))?)
}

/// Fails for VRAM that was lost, before it can fail the work of a sound context.
fn check_not_lost(process: &Process, address: Address) -> cuda::Result {
    let region = process.runtime().region(address.on_device());
    let in_vram = region.filter(|region| region.kind == RegionKind::Device);
    in_vram.as_ref().and_then(Region::context).map_or(Ok(()), |owner| owner.status())
}

/// Without a stream, the copy is over when this returns, whichever way it goes.
#[entry(cbMemcpy; stream = None)]
#[entry(cbMemcpyAsync)]
async fn copy(
    process: &Process,
    (to, from, bytes): (Void, Void, u64),
    kind: u32,
    stream: Option<Handle>,
) -> Result {
    require(!to.is_null() && !from.is_null() && bytes > 0)?;
    if kind != HOST_TO_HOST {
        check_initialised()?;
    }
    in_context(process, async |context| {
        check_not_lost(process, *to).and(check_not_lost(process, *from))?;
        let copy = Copy::line(to, from, bytes).of_kind(process, kind)?;
        copy.run(process, Some(stream.unwrap_or_default())).await?;
        match stream {
            Some(_) => Ok(()),
            None => context.synchronize_stream(&context.default_stream()).await,
        }
    })
    .await
}

#[entry(cbMemset)]
async fn fill(process: &Process, to: Address, value: i32, bytes: u64) -> Result {
    require(!to.is_null() && (1..=MOST_FILLED_BYTES).contains(&bytes))?;
    on_device(process, async |context| {
        let stream = context.default_stream();
        check_not_lost(process, to)?;
        context.fill(&stream, to.on_device(), value as u8, bytes).await?;
        context.synchronize_stream(&stream).await
    })
    .await
}
