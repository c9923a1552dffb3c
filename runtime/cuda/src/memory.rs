//! Allocating device memory, and finding out what an address is.

use egpusim_driver::gpu::{self, LARGE_PAGE_BYTES, Space, VramUse};
use egpusim_driver::{Note, Work};
use egpusim_spec::host::HostPages;

use crate::context::WeakContext;
use crate::op::Action;
use crate::{Code, Context, DevicePtr, Op, Pool, Result, Runtime, Step, Stream};

/// One allocation.
#[derive(Clone)]
pub struct Region {
    /// Its first address.
    pub address: DevicePtr,
    /// The size that was asked for.
    pub bytes: u64,
    /// What made it.
    pub kind: RegionKind,
    /// The GPU of the context that made it.
    pub device: usize,
    pub(crate) owner: WeakContext,
    /// The memory itself, unless that is VRAM.
    pub(crate) host: Option<HostPages>,
}

/// Where a region lies, and which call frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionKind {
    /// VRAM.
    Device,
    /// VRAM that the program has put at addresses that it reserved.
    Mapped,
    /// VRAM that holds a module's code and variables.
    Module,
    /// VRAM that the core keeps for kernels, such as their heap.
    Internal,
    /// VRAM whose contents matter only while one kernel runs.
    Scratch,
    /// Pinned host memory.
    Pinned,
    /// Managed memory, which is pinned host memory that [`Context::free`] frees.
    Managed,
    /// The caller's own memory, pinned.
    Registered,
}

impl Region {
    /// The context that made it, if that is still there.
    pub fn context(&self) -> Option<Context> {
        self.owner.upgrade()
    }
}

impl Runtime {
    /// The allocation that `address` lies in.
    pub fn region(&self, address: DevicePtr) -> Option<Region> {
        let regions = self.0.regions.borrow();
        let (start, region) = regions.range(..=address.0).next_back()?;
        (address.0 - start < region.bytes).then(|| region.clone())
    }

    /// The allocation that holds all of `bytes` from `address`.
    pub(crate) fn region_holding(&self, address: DevicePtr, bytes: u64) -> Result<Region> {
        self.region(address)
            .map(|region| self.with_mapped_neighbours(region))
            .filter(|region| bytes <= region.bytes - (address.0 - region.address.0))
            .ok_or_else(|| {
                let start = address.0;
                Code::InvalidValue
                    .because(format!("no allocation holds {bytes} bytes at {start:#x}"))
            })
    }

    /// A mapping with those that follow on from it, which a copy may treat as one.
    fn with_mapped_neighbours(&self, mut region: Region) -> Region {
        while region.kind == RegionKind::Mapped
            && let Ok(next) = self.region_at(region.address + region.bytes, &[RegionKind::Mapped])
            && next.context() == region.context()
        {
            region.bytes += next.bytes;
        }
        region
    }

    /// The allocation that starts at `address`, if it is of one of `kinds`.
    pub(crate) fn region_at(&self, address: DevicePtr, kinds: &[RegionKind]) -> Result<Region> {
        let region = self.0.regions.borrow().get(&address.0).cloned();
        region.filter(|region| kinds.contains(&region.kind)).ok_or_else(|| {
            Code::InvalidValue.because(format!("no such allocation starts at {:#x}", address.0))
        })
    }
}

impl Context {
    /// Allocates VRAM, aligned to 512 bytes. No bytes give a null pointer. Pools give up what they
    /// have spare if they must.
    pub async fn allocate(&self, bytes: u64) -> Result<DevicePtr> {
        let mut may_retry = true;
        loop {
            let result = self.try_to_allocate(bytes).await;
            let is_short = result.as_ref().is_err_and(|error| error.code == Code::MemoryAllocation);
            if !(is_short && std::mem::take(&mut may_retry) && Pool::give_up_spares(self).await) {
                return result;
            }
        }
    }

    async fn try_to_allocate(&self, bytes: u64) -> Result<DevicePtr> {
        self.call().await?;
        if bytes == 0 {
            return Ok(DevicePtr(0));
        }
        self.0.gpu.port().note(Note::Work(Work::Allocation));
        if self.runtime().0.options.always_needs_free_vram
            && self.vram_use().await?.free_bytes < bytes
        {
            return Err(gpu::Error::OutOfVram.into());
        }
        self.allocate_as(RegionKind::Device, bytes).await
    }

    /// Waits for the owning context's work, then frees device or managed memory.
    pub async fn free(&self, address: DevicePtr) -> Result<()> {
        self.call().await?;
        if address.0 == 0 {
            return Ok(());
        }
        let kinds = [RegionKind::Device, RegionKind::Managed];
        let owner = self.runtime().region_at(address, &kinds)?.context().unwrap_or(self.clone());
        owner.0.pool_heap.disown(address)?;
        owner.until_idle().await?;
        if let Ok(memory) = owner.graph_memory(address) {
            return memory.end();
        }
        owner.release(self.runtime().region_at(address, &kinds)?).await;
        Ok(())
    }

    /// Frees device memory when the stream gets there.
    pub async fn free_in_order(&self, stream: &Stream, address: DevicePtr) -> Result<()> {
        self.call().await?;
        if address.0 == 0 {
            return Ok(());
        }
        let region = self.runtime().region_at(address, &[RegionKind::Device])?;
        let owner = region.context().unwrap_or(self.clone());
        if !stream.is_capturing() && owner.0.pool_heap.take_back(address, self, stream).await? {
            return Ok(());
        }
        match owner.graph_memory(address) {
            memory if stream.is_capturing() => stream.capture(Step::Free(memory?)),
            Ok(memory) => memory.end(),
            Err(_) => self.queue(stream, Op(Action::Free(address))).await.map(drop),
        }
    }

    /// Frees device memory that no queued work uses, with no wait.
    pub async fn free_unused(&self, address: DevicePtr) {
        let region = self.runtime().region_at(address, &[RegionKind::Device]);
        if let Some(region) = region.ok().filter(|region| region.owner.is(&self.0)) {
            self.release(region).await;
        }
    }

    /// How much of the GPU's VRAM is free, counting every tenant.
    pub async fn vram_use(&self) -> Result<VramUse> {
        self.call().await?;
        self.with_space(async |space| space.card().vram_use().await).await
    }

    pub(crate) async fn allocate_as(&self, kind: RegionKind, bytes: u64) -> Result<DevicePtr> {
        self.with_space(async |space| self.allocate_in(&space, kind, bytes).await).await
    }

    pub(crate) async fn allocate_in(
        &self,
        space: &Space,
        kind: RegionKind,
        bytes: u64,
    ) -> std::result::Result<DevicePtr, gpu::Error> {
        let in_a_block = self.0.heap.borrow_mut().take(bytes);
        let address = match in_a_block {
            Some(address) => address,
            None => {
                let block_bytes = bytes.checked_next_multiple_of(LARGE_PAGE_BYTES);
                let lease =
                    block_bytes.and_then(|bytes| self.runtime().0.addresses.lease(bytes).ok());
                let lease = lease.ok_or(gpu::Error::OutOfVram)?;
                space.allocate(lease.range()).await?;
                self.log_allocation(lease.range());
                self.0.heap.borrow_mut().add(lease, bytes)
            }
        };
        self.add_region(DevicePtr(address), bytes, kind, None);
        Ok(DevicePtr(address))
    }

    pub(crate) fn add_region(
        &self,
        address: DevicePtr,
        bytes: u64,
        kind: RegionKind,
        host: Option<HostPages>,
    ) {
        let (device, owner) = (self.device(), self.downgrade());
        let region = Region { address, bytes, kind, device, owner, host };
        self.runtime().0.regions.borrow_mut().insert(address.0, region);
    }

    /// Frees a region that no queued work uses.
    pub(crate) async fn release(&self, region: Region) {
        let turn = self.hold_recovery().await;
        if self.runtime().0.regions.borrow_mut().remove(&region.address.0).is_none() {
            return;
        }
        if region.host.is_some() {
            drop(turn);
            return self.runtime().unmap_everywhere(region.address).await;
        }
        if region.kind == RegionKind::Mapped {
            self.space().free(region.address.0);
            return self.log_free(region.address.0);
        }
        let emptied = self.0.heap.borrow_mut().give_back(region.address.0, region.bytes);
        if let Some(block) = emptied {
            self.space().free(block.range().start);
            self.log_free(block.range().start);
        }
    }
}
