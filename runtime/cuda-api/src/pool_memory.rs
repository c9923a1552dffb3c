//! Stream-ordered allocation: the memory that pools hand out, take back and give up.
//!
//! A pool keeps whole allocations, and does not split or join them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use egpusim_cuda::{Code, Context, DevicePtr, Op, Point, Result, Stream};
use egpusim_ffi::{Address, Handle, Out, Process, entry};

use crate::capture_mode::check_no_capture_forbids;
use crate::pool::{self, Pool};
use crate::require;

/// An allocation that a pool counts as reserved.
struct Piece {
    pool: Rc<Pool>,
    context: Context,
    bytes: u64,
}

struct Lent {
    piece: Piece,
    pool: Handle,
    /// What the program asked for.
    bytes: u64,
}

/// A piece that was freed on `stream`, where work before `point` may still use it.
struct Spare {
    piece: Piece,
    stream: Stream,
    point: Point,
}

#[derive(Default)]
struct Pieces {
    lent: RefCell<BTreeMap<DevicePtr, Lent>>,
    spare: RefCell<BTreeMap<DevicePtr, Spare>>,
}

impl Piece {
    /// Whether a reset has freed it, so that its address may be another allocation's by now.
    fn is_gone(&self) -> bool {
        self.context.status().is_err_and(|error| error.code == Code::ContextIsDestroyed)
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.pool.reserved.lower(self.bytes);
    }
}

impl Pieces {
    fn take_lent(&self, address: DevicePtr) -> Result<Option<Lent>> {
        require(self.spare.borrow().get(&address).is_none_or(|it| it.piece.is_gone()))?;
        Ok(self.lent.borrow_mut().remove(&address).filter(|it| !it.piece.is_gone()))
    }

    /// The smallest piece that `stream` can use with no wait, unless it is far too large.
    fn take_spare(
        &self,
        pool: &Rc<Pool>,
        stream: &Stream,
        bytes: u64,
    ) -> Option<(DevicePtr, Piece)> {
        let mut spare = self.spare.borrow_mut();
        let usable = spare.iter().filter(|(_, it)| {
            let fits = (bytes..=bytes.saturating_mul(2)).contains(&it.piece.bytes);
            let is_ready = it.stream == *stream || it.point.outcome().is_some();
            fits && is_ready && Rc::ptr_eq(&it.piece.pool, pool) && !it.piece.is_gone()
        });
        let address = *usable.min_by_key(|(_, it)| it.piece.bytes)?.0;
        spare.remove(&address).map(|it| (address, it.piece))
    }
}

/// Frees the spare pieces that no work uses, unless `keeps` says no, given what their pool would have left.
pub(crate) async fn release(process: &Process, keeps: impl Fn(&Rc<Pool>, u64) -> bool) {
    let pieces = process.extension::<Pieces>();
    let addresses = Vec::from_iter(pieces.spare.borrow().keys().copied());
    for address in addresses {
        let is_excess = |_: &DevicePtr, it: &mut Spare| {
            let left = it.piece.pool.reserved.now() - it.piece.bytes;
            it.point.outcome().is_some() && !keeps(&it.piece.pool, left)
        };
        let excess = pieces.spare.borrow_mut().extract_if(address..=address, is_excess).next();
        if let Some((_, spare)) = excess {
            spare.piece.context.free_unused(address).await;
        }
    }
}

/// What a pool does when the program synchronizes.
pub(crate) async fn release_excess(process: &Process) {
    release(process, |pool, _| pool.reserved.now() <= pool.release_threshold.get()).await;
}

/// Allocates VRAM, for which pools give up what they have spare if they must.
pub(crate) async fn allocate_anew(
    process: &Process,
    context: &Context,
    bytes: u64,
) -> Result<DevicePtr> {
    let first_try = context.allocate(bytes).await;
    if !first_try.as_ref().is_err_and(|error| error.code == Code::MemoryAllocation) {
        return first_try;
    }
    let spare = Vec::from_iter(
        process.extension::<Pieces>().spare.borrow().values().map(|it| it.point.clone()),
    );
    if spare.is_empty() {
        return first_try;
    }
    for point in spare {
        _ = context.wait(&point).await;
    }
    release(process, |_, _| false).await;
    context.allocate(bytes).await
}

/// Frees any device memory. As in NVIDIA's driver, a pool goes on counting its own as used.
pub(crate) async fn free_now(
    process: &Process,
    context: &Context,
    address: DevicePtr,
) -> Result<()> {
    let _lent = process.extension::<Pieces>().take_lent(address)?;
    context.free(address).await
}

/// Stops counting what resets have freed.
pub(crate) fn forget_gone(process: &Process) {
    let pieces = process.extension::<Pieces>();
    pieces.spare.borrow_mut().retain(|_, it| !it.piece.is_gone());
    for (_, lent) in pieces.lent.borrow_mut().extract_if(.., |_, it| it.piece.is_gone()) {
        lent.piece.pool.used.lower(lent.bytes);
    }
}

/// The pool that an allocation came from, or null.
pub(crate) fn holding(process: &Process, address: DevicePtr) -> Handle {
    let pieces = process.extension::<Pieces>();
    let lent = pieces.lent.borrow();
    lent.get(&address).filter(|it| !it.piece.is_gone()).map_or(Handle::NULL, |it| it.pool)
}

#[entry(cuMemAllocAsync, cuMemAllocAsync_ptsz, cudaMallocAsync, cudaMallocAsync_ptsz)]
async fn allocate(process: &Process, address: Out<u64>, bytes: u64, stream: Handle) -> Result<()> {
    let pool = pool::chosen(process, process.stream(stream).await?.0.device());
    allocate_from(process, address, bytes, pool, stream).await
}

#[entry(
    cuMemAllocFromPoolAsync,
    cuMemAllocFromPoolAsync_ptsz,
    cudaMallocFromPoolAsync,
    cudaMallocFromPoolAsync_ptsz
)]
async fn allocate_from(
    process: &Process,
    out: Out<u64>,
    bytes: u64,
    handle: Handle,
    stream: Handle,
) -> Result<()> {
    let ((mut context, stream), out) = (process.stream(stream).await?, out.required()?);
    let (pool, pieces) = (pool::get(process, handle)?, process.extension::<Pieces>());
    if pool.device != context.device() {
        context = process.primary_context(pool.device).await?;
    }
    context.call().await?;
    if bytes == 0 {
        return out.set(0);
    }
    if stream.is_capturing() {
        return out.set(context.allocate_in_capture(&stream, bytes).await?.0);
    }
    check_no_capture_forbids(process)?;
    let (address, piece) = match pieces.take_spare(&pool, &stream, bytes) {
        Some(spare) => spare,
        None => grow(process, pool, context, bytes).await?,
    };
    piece.pool.used.raise(bytes);
    pieces.lent.borrow_mut().insert(address, Lent { piece, pool: handle, bytes });
    out.set(address.0)
}

async fn grow(
    process: &Process,
    pool: Rc<Pool>,
    context: Context,
    bytes: u64,
) -> Result<(DevicePtr, Piece)> {
    release_excess(process).await;
    if pool.most_bytes != 0 {
        let pieces = process.extension::<Pieces>();
        let lent = pieces.lent.borrow();
        let own =
            lent.values().filter(|it| Rc::ptr_eq(&it.piece.pool, &pool) && !it.piece.is_gone());
        if own.map(|it| it.bytes).fold(bytes, u64::saturating_add) > pool.most_bytes {
            return Err(Code::MemoryAllocation.because("the pool is full"));
        }
    }
    let address = allocate_anew(process, &context, bytes).await?;
    pool.reserved.raise(bytes);
    Ok((address, Piece { pool, context, bytes }))
}

#[entry(cuMemFreeAsync, cuMemFreeAsync_ptsz, cudaFreeAsync, cudaFreeAsync_ptsz)]
async fn free(process: &Process, address: Address, stream: Handle) -> Result<()> {
    let ((context, stream), address) = (process.stream(stream).await?, address.on_device());
    let pieces = process.extension::<Pieces>();
    let lent = if stream.is_capturing() { None } else { pieces.take_lent(address)? };
    let Some(Lent { piece, bytes, .. }) = lent else {
        return context.free_in_order(&stream, address).await;
    };
    piece.pool.used.lower(bytes);
    let point = context.enqueue(&stream, Op::nothing()).await?;
    pieces.spare.borrow_mut().insert(address, Spare { piece, stream, point });
    Ok(())
}
