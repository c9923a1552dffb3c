//! The page-table walker and its TLB. A walk takes no simulated time.

use std::collections::BTreeMap;

use egpusim_spec::nvidia::mmu::{ADDRESS_BITS, Entry, FaultType, LEVELS, Location};

use crate::vram::Vram;

const TLB_ENTRIES: usize = 4096;

/// One mapped page. If it is in VRAM, all of it is.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    pub base: u64,
    pub bytes: u64,
    pub location: Location,
    read_only: bool,
}

#[derive(Debug, Default)]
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

    /// The page that holds `address` in the tree under `root`.
    pub fn translate(
        &mut self,
        vram: &Vram,
        root: u64,
        address: u64,
        write: bool,
    ) -> Result<Page, FaultType> {
        let nearest = self.tlb.range((root, 0)..=(root, address)).next_back();
        let page = match nearest.filter(|(_, page)| address - page.base < page.bytes) {
            Some((_, &page)) => page,
            None => {
                let page = walk(vram, root, address)?;
                if self.tlb.len() == TLB_ENTRIES {
                    self.tlb.clear();
                }
                self.tlb.insert((root, page.base), page);
                page
            }
        };
        if write && page.read_only { Err(FaultType::RoViolation) } else { Ok(page) }
    }
}

fn walk(vram: &Vram, mut table: u64, address: u64) -> Result<Page, FaultType> {
    if address >> ADDRESS_BITS != 0 {
        return Err(FaultType::VaLimitViolation);
    }
    for (depth, level) in LEVELS.into_iter().enumerate() {
        let entry = |offset| {
            vram.word(table.saturating_add(offset)).map(Entry::decode).ok_or(FaultType::Pde)
        };
        let is_last = depth + 1 == LEVELS.len();
        match (entry(level.page_offset(address))?, entry(level.table_offset(address))?) {
            (Entry::Page { location, read_only }, _) if level.has_pages => {
                let bytes = level.span();
                return match location {
                    Location::Vram(start) if vram.range(start, bytes).is_none() => {
                        Err(FaultType::RegionViolation)
                    }
                    _ => Ok(Page { base: address & !(bytes - 1), bytes, location, read_only }),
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
