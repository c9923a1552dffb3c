//! Pinned host memory. As under unified addressing, every context sees it at one address.

use egpusim_driver::gpu::{self, Space};
use egpusim_spec::host::HostPages;

use crate::{Code, Context, DevicePtr, Region, RegionKind, Result, Runtime};

/// Pinned host memory, which kernels can also reach.
#[derive(Clone, Debug)]
pub struct Pinned {
    /// Where kernels and copies find it.
    pub address: DevicePtr,
    /// The bytes.
    pub pages: HostPages,
}

impl Context {
    /// Allocates pinned host memory, zeroed.
    pub async fn allocate_pinned(&self, bytes: usize) -> Result<Pinned> {
        self.allocate_on_host(RegionKind::Pinned, bytes).await
    }

    /// Allocates managed memory. It stays on the host, and kernels reach it over the link.
    pub async fn allocate_managed(&self, bytes: usize) -> Result<Pinned> {
        self.allocate_on_host(RegionKind::Managed, bytes).await
    }

    /// Pins the caller's own pages, and gives the address at which the GPU sees them.
    pub async fn register(&self, pages: HostPages) -> Result<DevicePtr> {
        self.call().await?;
        let lease = self.runtime().0.addresses.lease(pages.len() as u64)?;
        let (address, bytes) = (DevicePtr(lease.range().start), pages.len());
        self.pin(RegionKind::Registered, address, bytes, pages).await?;
        self.runtime().0.aliases.borrow_mut().insert(address.0, lease);
        Ok(address)
    }

    /// Waits for the context's work, then frees pinned memory.
    pub async fn free_pinned(&self, address: DevicePtr) -> Result<()> {
        self.unpin(RegionKind::Pinned, address).await
    }

    /// Waits for the context's work, then undoes [`Self::register`].
    pub async fn unregister(&self, address: DevicePtr) -> Result<()> {
        self.unpin(RegionKind::Registered, address).await
    }

    async fn allocate_on_host(&self, kind: RegionKind, bytes: usize) -> Result<Pinned> {
        self.call().await?;
        if bytes == 0 {
            return Ok(Pinned { address: DevicePtr(0), pages: HostPages::zeroed(0) });
        }
        let shared = &self.runtime().0;
        let lease = shared.addresses.lease(bytes as u64)?;
        let address = DevicePtr(lease.range().start);
        let pages = (shared.options.host_allocator)(lease, bytes).ok_or(Code::MemoryAllocation)?;
        self.pin(kind, address, bytes, pages.clone()).await?;
        Ok(Pinned { address, pages })
    }

    async fn pin(
        &self,
        kind: RegionKind,
        address: DevicePtr,
        bytes: usize,
        pages: HostPages,
    ) -> Result<()> {
        self.with_space(async |space| space.map_host(address.0, &pages)).await?;
        let others = self.runtime().contexts().into_iter().filter(|other| other != self);
        for other in others {
            // A context that has failed needs no mapping.
            if other.space().map_host(address.0, &pages) == Err(gpu::Error::OutOfPinned) {
                self.runtime().unmap_everywhere(address).await;
                return Err(gpu::Error::OutOfPinned.into());
            }
        }
        self.add_region(address, bytes as u64, kind, Some(pages));
        Ok(())
    }

    async fn unpin(&self, kind: RegionKind, address: DevicePtr) -> Result<()> {
        self.call().await?;
        if address.0 == 0 {
            return Ok(());
        }
        self.runtime().region_at(address, &[kind])?;
        self.until_idle().await?;
        self.release(self.runtime().region_at(address, &[kind])?).await;
        Ok(())
    }

    /// Maps the runtime's pinned memory into a new address space.
    pub(crate) fn map_pinned_regions(&self, space: &Space) -> std::result::Result<(), gpu::Error> {
        for region in self.runtime().0.regions.borrow().values() {
            if let Some(pages) = &region.host {
                space.map_host(region.address.0, pages)?;
            }
        }
        Ok(())
    }

    pub(crate) async fn free_own_pinned(&self) {
        let is_own =
            |_: &u64, region: &mut Region| region.host.is_some() && region.owner.is(&self.0);
        let own: Vec<_> = self.runtime().0.regions.borrow_mut().extract_if(.., is_own).collect();
        for (_, region) in own {
            self.runtime().unmap_everywhere(region.address).await;
        }
    }
}

impl Runtime {
    pub(crate) async fn unmap_everywhere(&self, address: DevicePtr) {
        for context in self.contexts() {
            // Another context's error is for its own calls to report.
            context.until_idle().await.ok();
            context.space().unmap_host(address.0).await;
        }
        self.0.aliases.borrow_mut().remove(&address.0);
    }
}
