//! The page-table walker and its TLB. A walk takes no simulated time.

use std::collections::BTreeMap;

use egpusim_spec::nvidia::mmu::{ADDRESS_BITS, Entry, FaultType, LEVELS, Location};

use crate::fault::{Fault, Faults};
use crate::taint::Taint;
use crate::task::TaskId;
use crate::vram::Vram;

const TLB_ENTRIES: usize = 4096;

/// One mapped page. If it is in VRAM, all of it is.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    pub base: u64,
    pub bytes: u64,
    pub location: Location,
    read_only: bool,
    /// Whether a damaged packet has made it other than software meant.
    is_tainted: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Mmu {
    /// By root table and virtual address.
    tlb: BTreeMap<(u64, u64), Page>,
    /// Tells kernels, which keep translations of their own, when to forget them.
    pub invalidations: u64,
}

impl Mmu {
    pub fn invalidate(&mut self) {
        self.tlb.clear();
        self.invalidations += 1;
    }

    /// Notes that an invalidation was lost on its way, which taints the pages that are stale.
    pub fn miss_invalidation(&mut self, vram: &Vram) {
        for (&(root, base), page) in &mut self.tlb {
            let fresh = walk(&mut |at| vram.word(at), vram.size(), root, base);
            page.is_tainted |= !fresh.is_ok_and(|it| it.location == page.location);
        }
    }
}

/// One task's use of one address space.
pub struct AddressSpace<'a> {
    pub task: TaskId,
    /// Its top table.
    pub root: Option<u64>,
    pub vram_bytes: u64,
    pub mmu: &'a mut Mmu,
    pub faults: &'a mut Faults,
    pub taint: &'a mut Taint,
}

impl AddressSpace<'_> {
    /// The page that holds `address`. `word` reads VRAM.
    pub fn translate(
        &mut self,
        word: impl Fn(u64) -> u64,
        address: u64,
        write: bool,
    ) -> Result<Page, FaultType> {
        if self.faults.fires(Fault::MmuFault) {
            self.taint.mislead(self.task);
            return Err(FaultType::Pde);
        }
        let root = self.root.ok_or(FaultType::UnboundInstBlock)?;
        let nearest = self.mmu.tlb.range((root, 0)..=(root, address)).next_back();
        let page = match nearest.filter(|(_, page)| address - page.base < page.bytes) {
            Some((_, &page)) => page,
            None => self.fill(&word, root, address)?,
        };
        if page.is_tainted {
            self.taint.mislead(self.task);
            if let (Location::Vram(start), true) = (page.location, write) {
                self.taint.write(start..start + page.bytes, true);
            }
        }
        if write && page.read_only { Err(FaultType::RoViolation) } else { Ok(page) }
    }

    fn fill(
        &mut self,
        word: &dyn Fn(u64) -> u64,
        root: u64,
        address: u64,
    ) -> Result<Page, FaultType> {
        let mut is_tainted = false;
        let mut read = |at| {
            is_tainted |= self.taint.covers(at..at + 8);
            word(at)
        };
        let found = walk(&mut read, self.vram_bytes, root, address);
        if is_tainted {
            self.taint.mislead(self.task);
        }
        let page = Page { is_tainted, ..found? };
        if self.mmu.tlb.len() == TLB_ENTRIES {
            self.mmu.tlb.clear();
        }
        self.mmu.tlb.insert((root, page.base), page);
        Ok(page)
    }
}

fn walk(
    word: &mut dyn FnMut(u64) -> u64,
    vram_bytes: u64,
    mut table: u64,
    address: u64,
) -> Result<Page, FaultType> {
    let is_in_vram = |start: u64, len| start.saturating_add(len) <= vram_bytes;
    if address >> ADDRESS_BITS != 0 {
        return Err(FaultType::VaLimitViolation);
    }
    for (depth, level) in LEVELS.into_iter().enumerate() {
        let mut entry = |offset| {
            let at = table.saturating_add(offset);
            if is_in_vram(at, 8) { Ok(Entry::decode(word(at))) } else { Err(FaultType::Pde) }
        };
        let is_last = depth + 1 == LEVELS.len();
        match (entry(level.page_offset(address))?, entry(level.table_offset(address))?) {
            (Entry::Page { location, read_only }, _) if level.has_pages => {
                let (base, bytes) = (address & !(level.span() - 1), level.span());
                return match location {
                    Location::Vram(start) if !is_in_vram(start, bytes) => {
                        Err(FaultType::RegionViolation)
                    }
                    _ => Ok(Page { base, bytes, location, read_only, is_tainted: false }),
                };
            }
            (_, Entry::Table(next)) => table = next,
            (Entry::UnsupportedAperture, _) => return Err(FaultType::UnsupportedAperture),
            _ if is_last => break,
            _ => return Err(FaultType::Pde),
        }
    }
    Err(FaultType::Pte)
}
