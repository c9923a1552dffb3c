//! Stream-ordered allocation: the memory that pools hand out, take back and give up.
//!
//! A pool keeps whole allocations, and does not split or join them. Each belongs to the context
//! that made it, and goes when that does.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::{Code, Context, DevicePtr, Op, Point, Result, Runtime, Stream, require};

/// The books of one pool.
#[derive(Default)]
pub struct Pool {
    /// The GPU that its memory is on.
    pub device: usize,
    /// Zero for no limit.
    pub most_bytes: u64,
    /// What it may keep when the program synchronizes.
    pub release_threshold: Cell<u64>,
    /// What the program has asked for and not freed.
    pub used: Gauge,
    /// What it holds, lent or spare.
    pub reserved: Gauge,
}

/// A number of bytes, and the most that it has been.
#[derive(Default)]
pub struct Gauge {
    now: Cell<u64>,
    peak: Cell<u64>,
}

/// A context's allocations that belong to pools.
#[derive(Default)]
pub(crate) struct PoolHeap {
    /// With the size that was asked for.
    lent: RefCell<BTreeMap<DevicePtr, (Piece, u64)>>,
    spare: RefCell<BTreeMap<DevicePtr, Spare>>,
}

/// An allocation that a pool counts as reserved.
struct Piece {
    pool: Rc<Pool>,
    bytes: u64,
}

/// A piece that was freed on `stream`, where work before `point` may still use it.
struct Spare {
    piece: Piece,
    stream: Stream,
    point: Point,
}

impl Gauge {
    /// The bytes at present.
    pub fn now(&self) -> u64 {
        self.now.get()
    }

    /// The most since [`Self::reset_peak`].
    pub fn peak(&self) -> u64 {
        self.peak.get()
    }

    /// Starts the peak afresh.
    pub fn reset_peak(&self) {
        self.peak.set(self.now());
    }

    fn raise(&self, bytes: u64) {
        self.now.update(|now| now + bytes);
        self.peak.update(|peak| peak.max(self.now()));
    }

    fn lower(&self, bytes: u64) {
        self.now.update(|now| now - bytes);
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.pool.reserved.lower(self.bytes);
    }
}

impl Pool {
    /// Memory of `context`'s that later work in `stream` can use.
    pub async fn allocate(
        self: &Rc<Self>,
        context: &Context,
        stream: &Stream,
        bytes: u64,
    ) -> Result<DevicePtr> {
        let heap = &context.0.pool_heap;
        let (address, piece) = match heap.take_spare(self, stream, bytes) {
            Some(spare) => spare,
            None => self.grow(context, bytes).await?,
        };
        self.used.raise(bytes);
        heap.lent.borrow_mut().insert(address, (piece, bytes));
        Ok(address)
    }

    /// The pool that the allocation at `address` came from.
    pub fn holding(runtime: &Runtime, address: DevicePtr) -> Option<Rc<Self>> {
        let owner = runtime.region(address)?.context()?;
        owner.0.pool_heap.lent.borrow().get(&address).map(|(piece, _)| piece.pool.clone())
    }

    /// Frees what no work uses, as far as that leaves the pool `keep_bytes`.
    pub async fn trim(self: &Rc<Self>, runtime: &Runtime, keep_bytes: u64) {
        let is_excess = |piece: &Piece| {
            Rc::ptr_eq(&piece.pool, self) && self.reserved.now() - piece.bytes >= keep_bytes
        };
        release(runtime, &is_excess).await;
    }

    /// What every pool does when the program synchronizes.
    pub async fn release_excess(runtime: &Runtime) {
        let is_excess =
            |Piece { pool, .. }: &Piece| pool.reserved.now() > pool.release_threshold.get();
        release(runtime, &is_excess).await;
    }

    /// Frees all that pools have spare, once its work is done. False if they had nothing.
    pub(crate) async fn give_up_spares(context: &Context) -> bool {
        let mut points = Vec::new();
        for owner in context.runtime().contexts() {
            points.extend(owner.0.pool_heap.spare.borrow().values().map(|it| it.point.clone()));
        }
        for point in &points {
            // Work that has failed uses no memory either.
            _ = context.wait(point).await;
        }
        release(context.runtime(), &|_| true).await;
        !points.is_empty()
    }

    async fn grow(self: &Rc<Self>, context: &Context, bytes: u64) -> Result<(DevicePtr, Piece)> {
        Self::release_excess(context.runtime()).await;
        if self.most_bytes != 0
            && self.lent_bytes(context.runtime()).saturating_add(bytes) > self.most_bytes
        {
            return Err(Code::MemoryAllocation.because("the pool is full"));
        }
        let address = context.allocate(bytes).await?;
        self.reserved.raise(bytes);
        Ok((address, Piece { pool: self.clone(), bytes }))
    }

    fn lent_bytes(self: &Rc<Self>, runtime: &Runtime) -> u64 {
        let mut total = 0;
        for context in runtime.contexts() {
            let lent = context.0.pool_heap.lent.borrow();
            total +=
                lent.values().filter(|it| Rc::ptr_eq(&it.0.pool, self)).map(|it| it.1).sum::<u64>();
        }
        total
    }
}

/// Frees the spare pieces that no work uses and `is_excess` accepts.
async fn release(runtime: &Runtime, is_excess: &dyn Fn(&Piece) -> bool) {
    for context in runtime.contexts() {
        let spare = &context.0.pool_heap.spare;
        let addresses = Vec::from_iter(spare.borrow().keys().copied());
        for address in addresses {
            let can_go = |it: &Spare| it.point.outcome().is_some() && is_excess(&it.piece);
            if spare.borrow().get(&address).is_some_and(can_go) {
                spare.borrow_mut().remove(&address);
                context.free_unused(address).await;
            }
        }
    }
}

impl PoolHeap {
    /// Takes an allocation off its pool's hands, to be freed at once. As in NVIDIA's driver, the
    /// pool goes on counting it as used.
    pub fn disown(&self, address: DevicePtr) -> Result {
        self.take_lent(address).map(drop)
    }

    /// Takes an allocation back for reuse after `stream`'s work so far. False if it is no pool's.
    pub async fn take_back(
        &self,
        address: DevicePtr,
        caller: &Context,
        stream: &Stream,
    ) -> Result<bool> {
        let Some((piece, bytes)) = self.take_lent(address)? else { return Ok(false) };
        piece.pool.used.lower(bytes);
        let point = caller.queue(stream, Op::nothing()).await?;
        self.spare.borrow_mut().insert(address, Spare { piece, stream: stream.clone(), point });
        Ok(true)
    }

    /// Stops counting the memory of a context that has ended.
    pub fn clear(&self) {
        self.spare.take();
        for (piece, bytes) in self.lent.take().into_values() {
            piece.pool.used.lower(bytes);
        }
    }

    fn take_lent(&self, address: DevicePtr) -> Result<Option<(Piece, u64)>> {
        require(!self.spare.borrow().contains_key(&address))?;
        Ok(self.lent.borrow_mut().remove(&address))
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
            fits && is_ready && Rc::ptr_eq(&it.piece.pool, pool)
        });
        let address = *usable.min_by_key(|(_, it)| it.piece.bytes)?.0;
        spare.remove(&address).map(|it| (address, it.piece))
    }
}
