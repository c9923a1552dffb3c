//! The software TLB. Pages that follow each other in VRAM are merged into one extent.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::region::Region;
use super::{Access, Location, Mmu, MmuFault};
use crate::grid::order::Turnstile;

/// Pages are not merged across a multiple of this, so that offsets in an extent fit a signed word.
pub const MOST_EXTENT_BYTES: u64 = 1 << 31;

/// The GPU's memory during one slice, shared by all host threads.
pub struct Global<'a> {
    pub vram: Region<'a>,
    pub turnstile: Turnstile,
    mmu: Mutex<&'a mut dyn Mmu>,
}

impl<'a> Global<'a> {
    pub fn new(vram: &'a mut [u8], mmu: &'a mut dyn Mmu) -> Self {
        Self { vram: Region::new(vram), turnstile: Turnstile::default(), mmu: Mutex::new(mmu) }
    }
}

/// Virtual addresses that map to one run of VRAM or of the bus.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub base: u64,
    pub bytes: u64,
    /// Where `base` lies.
    pub target: u64,
}

impl Extent {
    #[inline]
    pub fn covers(self, address: u64, bytes: u64) -> bool {
        let offset = address.wrapping_sub(self.base);
        offset < self.bytes && bytes <= self.bytes - offset
    }

    fn continues_in(self, next: Self) -> bool {
        self.base.checked_add(self.bytes) == Some(next.base)
            && self.target + self.bytes == next.target
            && !next.base.is_multiple_of(MOST_EXTENT_BYTES)
    }
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    extent: Extent,
    on_host: bool,
}

#[derive(Debug)]
pub struct Tlb {
    /// For each [site](crate::ir::Place::site), the extent of VRAM that it last used.
    sites: Vec<Extent>,
    /// How often they have been forgotten.
    generation: u64,

    /// By base, for reading and for writing.
    entries: [BTreeMap<u64, Entry>; 2],
}

impl Tlb {
    pub fn new(sites: u32) -> Self {
        let sites = vec![Extent::default(); sites as usize];
        Self { sites, generation: 0, entries: Default::default() }
    }

    pub fn flush(&mut self) {
        self.entries = Default::default();
        self.forget_sites();
    }

    pub fn forget_sites(&mut self) {
        self.sites.fill(Extent::default());
        self.generation += 1;
    }

    #[cfg(feature = "jit")]
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation
    }

    #[inline]
    pub fn sites(&self) -> &[Extent] {
        &self.sites
    }

    /// Where an access lies. If that is VRAM, `site` remembers the extent.
    pub fn translate(
        &mut self,
        global: &Global,
        site: Option<u32>,
        (address, bytes): (u64, u64),
        access: Access,
    ) -> Result<Location, MmuFault> {
        let known = self.entries[access as usize].range(..=address).next_back();
        let Entry { extent, on_host } = match known {
            Some((_, &entry)) if entry.extent.covers(address, bytes) => entry,
            _ => self.walk(global, (address, bytes), access)?,
        };
        let target = extent.target.wrapping_add(address - extent.base);
        if on_host {
            return Ok(Location::Host { bus_address: target });
        }
        if let Some(site) = site {
            self.sites[site as usize] = extent;
        }
        Ok(Location::Vram { offset: target })
    }

    /// Makes a site forget all of its extent that lies outside `range`.
    #[inline]
    pub fn confine(&mut self, site: u32, range: Range<u64>) {
        let extent = &mut self.sites[site as usize];
        let skipped = range.start.saturating_sub(extent.base).min(extent.bytes);
        let end = range.end.saturating_sub(extent.base).clamp(skipped, extent.bytes);
        let (base, target) = (extent.base.wrapping_add(skipped), extent.target + skipped);
        *extent = Extent { base, bytes: end - skipped, target };
    }

    /// The same, by offsets in VRAM.
    #[inline]
    pub fn confine_to_offsets(&mut self, site: u32, offsets: Range<u64>) {
        let Extent { base, target, .. } = self.sites[site as usize];
        let [start, end] = [offsets.start, offsets.end]
            .map(|offset| base.saturating_add(offset.saturating_sub(target)));
        self.confine(site, start..end);
    }

    fn walk(
        &mut self,
        global: &Global,
        (address, bytes): (u64, u64),
        access: Access,
    ) -> Result<Entry, MmuFault> {
        let mut mmu = global.mmu.lock().unwrap_or_else(PoisonError::into_inner);
        let page = mmu.translate(global.vram, address, access)?;
        drop(mmu);

        let (target, on_host, limit) = match page.location {
            Location::Vram { offset } => (offset, false, global.vram.size()),
            Location::Host { bus_address } => (bus_address, true, u64::MAX),
        };
        let mut extent = Extent { base: page.base, bytes: page.bytes, target };
        let fits = target.checked_add(page.bytes).is_some_and(|end| end <= limit);
        if !fits || address < page.base || !extent.covers(address, bytes) {
            return Err(MmuFault::default());
        }
        let entries = &mut self.entries[access as usize];
        let end = extent.base.wrapping_add(extent.bytes);
        if let Some(&next) =
            entries.get(&end).filter(|e| e.on_host == on_host && extent.continues_in(e.extent))
        {
            extent.bytes += next.extent.bytes;
            entries.remove(&end);
        }
        if let Some((_, before)) = entries.range(..extent.base).next_back()
            && before.on_host == on_host
            && before.extent.continues_in(extent)
        {
            extent = Extent { bytes: before.extent.bytes + extent.bytes, ..before.extent };
        }
        entries.insert(extent.base, Entry { extent, on_host });
        Ok(Entry { extent, on_host })
    }
}
