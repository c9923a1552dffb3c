//! Host memory that the server holds for a driver.

use std::ops::Range;
use std::rc::Rc;

use egpusim_spec::host::{BusAddr, HostPages, PAGE_BYTES};
use memmap2::MmapMut;

use crate::bus::slot::Slot;

const MAX_BYTES: u64 = 16 << 30;

/// Contiguous pages. The driver keeps them when a removal has taken them from the GPU.
pub struct Memory {
    slot: Rc<Slot>,
    pages: HostPages,
    address: BusAddr,
    /// How many times the GPU had lost its mappings when this one was made.
    era: u64,
}

impl Memory {
    pub fn map(slot: &Rc<Slot>, bytes: u64) -> Result<Self, String> {
        slot.gpu()?;
        if !(1..=MAX_BYTES).contains(&bytes) {
            return Err(format!("{bytes} bytes is not between 1 byte and {} GiB", MAX_BYTES >> 30));
        }
        let len = bytes.next_multiple_of(PAGE_BYTES) as usize;
        let pages = HostPages::new(MmapMut::map_anon(len).map_err(|error| error.to_string())?);
        let mapped = slot.port.platform.dma_map(slot.port.id, &pages, 0..len);
        let address = mapped.map_err(|error| error.to_string())?;
        slot.mappings.borrow_mut().push(address);
        Ok(Self { slot: slot.clone(), pages, address, era: slot.unmappings.get() })
    }

    /// The bus address of each page, as little-endian words.
    pub fn page_list(&self) -> Vec<u8> {
        let offsets = (0..self.pages.len() as u64).step_by(PAGE_BYTES as usize);
        offsets.flat_map(|offset| (self.address + offset).0.to_le_bytes()).collect()
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>, String> {
        let range = self.range(offset, len)?;
        let mut data = vec![0; range.len()];
        match self.mapped_at(offset) {
            Some(address) => {
                self.slot.port.platform.dma_read(self.slot.port.id, address, &mut data)
            }
            None => data.copy_from_slice(&self.pages.bytes()[range]),
        }
        Ok(data)
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> Result<(), String> {
        let range = self.range(offset, data.len() as u64)?;
        match self.mapped_at(offset) {
            Some(address) => self.slot.port.platform.dma_write(self.slot.port.id, address, data),
            None => self.pages.bytes_mut()[range].copy_from_slice(data),
        }
        Ok(())
    }

    fn range(&self, offset: u64, len: u64) -> Result<Range<usize>, String> {
        check_range(offset, len, self.pages.len() as u64)?;
        Ok(offset as usize..(offset + len) as usize)
    }

    fn mapped_at(&self, offset: u64) -> Option<BusAddr> {
        (self.era == self.slot.unmappings.get()).then(|| self.address + offset)
    }
}

/// Checks that `len` bytes at `offset` lie within `size`.
pub fn check_range(offset: u64, len: u64, size: u64) -> Result<(), String> {
    match offset.checked_add(len) {
        Some(end) if end <= size => Ok(()),
        _ => Err(format!("{len} bytes at {offset:#x} do not lie within {size:#x}")),
    }
}
