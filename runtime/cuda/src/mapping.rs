//! VRAM at addresses that the program has reserved for itself.

use crate::{Context, DevicePtr, Lease, Region, RegionKind, Result, Runtime};

impl Runtime {
    /// Sets addresses aside, with no memory behind them.
    pub fn reserve(&self, bytes: u64) -> Result<Lease> {
        self.0.addresses.lease(bytes)
    }

    /// A mapping with those that follow on from it, which a copy may treat as one.
    pub(crate) fn with_mapped_neighbours(&self, mut region: Region) -> Region {
        while region.kind == RegionKind::Mapped
            && let Ok(next) = self.region_at(region.address + region.bytes, &[RegionKind::Mapped])
            && next.context() == region.context()
        {
            region.bytes += next.bytes;
        }
        region
    }
}

impl Context {
    /// Puts VRAM behind whole large pages of a lease from [`Runtime::reserve`].
    pub async fn map(&self, address: DevicePtr, bytes: u64) -> Result<()> {
        self.call().await?;
        let range = address.0..(address + bytes).0;
        self.with_space(async |space| {
            space.allocate(range.clone()).await.inspect(|()| self.log_allocation(range.clone()))
        })
        .await?;
        self.add_region(address, bytes, RegionKind::Mapped, None);
        Ok(())
    }

    /// Waits for the context's work, then undoes [`Self::map`].
    pub async fn unmap(&self, address: DevicePtr) -> Result<()> {
        self.call().await?;
        self.until_idle().await?;
        self.release(self.runtime().region_at(address, &[RegionKind::Mapped])?).await;
        Ok(())
    }
}
