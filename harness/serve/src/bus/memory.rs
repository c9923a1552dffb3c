//! Host memory that the server holds for a driver.

use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use egpusim_spec::host::{BusAddr, HostPages, PAGE_BYTES};
use memmap2::MmapMut;

use crate::bus::slot::Slot;
use crate::shared::{self, Mapping};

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
        let pages = MmapMut::map_anon(whole_pages(bytes)?).map_err(|error| error.to_string())?;
        Self::pin(slot, HostPages::new(pages))
    }

    /// Memory that the driver can map too, and its file. As TinyGPU's does, it starts with the bus
    /// address and size of each of its stretches, and then two zeros.
    pub fn share(slot: &Rc<Slot>, bytes: u64) -> Result<(Self, File), String> {
        let len = whole_pages(bytes)?;
        let file = shared::create(len).map_err(|error| error.to_string())?;
        let mapping = Mapping::new(&file, len, None).map_err(|error| error.to_string())?;
        let memory = Self::pin(slot, HostPages::shared(mapping))?;
        memory.write(0, [memory.address.0, memory.size()].map(u64::to_le_bytes).as_flattened())?;
        Ok((memory, file))
    }

    fn pin(slot: &Rc<Slot>, pages: HostPages) -> Result<Self, String> {
        slot.gpu()?;
        let mapped = slot.port.platform.dma_map(slot.port.id, &pages, 0..pages.len());
        let address = mapped.map_err(|error| error.to_string())?;
        slot.mappings.borrow_mut().push(address);
        Ok(Self { slot: slot.clone(), pages, address, era: slot.unmappings.get() })
    }

    pub fn size(&self) -> u64 {
        self.pages.len() as u64
    }

    /// The bus address of each page, as little-endian words.
    pub fn page_list(&self) -> Vec<u8> {
        let offsets = (0..self.size()).step_by(PAGE_BYTES as usize);
        offsets.flat_map(|offset| (self.address + offset).0.to_le_bytes()).collect()
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>, String> {
        let range = self.range(offset, len)?;
        let mut data = vec![0; range.len()];
        match self.mapped_at(offset) {
            Some(address) => {
                self.slot.port.platform.dma_read(self.slot.port.id, address, &mut data)
            }
            None => data.copy_from_slice(&self.pages.part(range)),
        }
        Ok(data)
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> Result<(), String> {
        let range = self.range(offset, data.len() as u64)?;
        match self.mapped_at(offset) {
            Some(address) => self.slot.port.platform.dma_write(self.slot.port.id, address, data),
            None => self.pages.write(range.start, data),
        }
        Ok(())
    }

    fn range(&self, offset: u64, len: u64) -> Result<Range<usize>, String> {
        check_range(offset, len, self.size())?;
        Ok(offset as usize..(offset + len) as usize)
    }

    fn mapped_at(&self, offset: u64) -> Option<BusAddr> {
        (self.era == self.slot.unmappings.get()).then(|| self.address + offset)
    }
}

fn whole_pages(bytes: u64) -> Result<usize, String> {
    if !(1..=MAX_BYTES).contains(&bytes) {
        return Err(format!("{bytes} bytes is not between 1 byte and {} GiB", MAX_BYTES >> 30));
    }
    Ok(bytes.next_multiple_of(PAGE_BYTES) as usize)
}

/// Checks that `len` bytes at `offset` lie within `size`.
pub fn check_range(offset: u64, len: u64, size: u64) -> Result<(), String> {
    match offset.checked_add(len) {
        Some(end) if end <= size => Ok(()),
        _ => Err(format!("{len} bytes at {offset:#x} do not lie within {size:#x}")),
    }
}
