//! The GPU's BARs, and the host memory that this boot has mapped for it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use egpusim_spec::host::{BusAddr, HostPages};

use super::Error;
use crate::Port;

pub(super) struct Hardware {
    pub port: Port,
    bar0: BusAddr,
    bar1: BusAddr,
    pub bar1_bytes: u64,
    /// Whether BAR1 has been written since it was last read.
    needs_flush: Cell<bool>,
    mapped: RefCell<BTreeSet<BusAddr>>,
}

impl Hardware {
    pub fn new(port: Port, bar0: BusAddr, bar1: BusAddr, bar1_bytes: u64) -> Self {
        Self {
            port,
            bar0,
            bar1,
            bar1_bytes,
            needs_flush: Cell::new(false),
            mapped: RefCell::default(),
        }
    }

    /// Reads a register. None that the driver reads is ever all ones, so that is no answer.
    pub async fn read(&self, register: u64) -> Option<u32> {
        let word = self.read_block(register, 4).await.try_into().ok()?;
        Some(u32::from_le_bytes(word)).filter(|&value| value != u32::MAX)
    }

    pub async fn read_block(&self, register: u64, len: usize) -> Vec<u8> {
        self.port.platform.mmio_read(self.port.id, self.bar0 + register, len).await
    }

    /// Writes a register, which then finds in VRAM all that was written there before.
    pub fn write(&self, register: u64, value: u32) {
        if self.needs_flush.take() {
            // The GPU buffers BAR1 writes until a read pushes them out. Its answer is of no use.
            drop(self.port.platform.mmio_read(self.port.id, self.bar1, 4));
        }
        self.port.platform.mmio_write(self.port.id, self.bar0 + register, &value.to_le_bytes());
    }

    /// Writes VRAM that BAR1 reaches.
    pub fn write_vram(&self, address: u64, data: &[u8]) {
        self.needs_flush.set(true);
        self.port.platform.mmio_write(self.port.id, self.bar1 + address, data);
    }

    pub fn map(&self, pages: &HostPages) -> Result<BusAddr, Error> {
        let mapping = self.port.platform.dma_map(self.port.id, pages, 0..pages.len());
        let address = mapping.map_err(|_| Error::OutOfPinned)?;
        self.mapped.borrow_mut().insert(address);
        Ok(address)
    }

    /// Ends a mapping that the GPU is known to be done with.
    pub fn unmap(&self, address: BusAddr) {
        if self.mapped.borrow_mut().remove(&address) {
            self.port.platform.dma_unmap(self.port.id, address);
        }
    }

    pub fn unmap_all(&self) {
        for address in self.mapped.take() {
            self.port.platform.dma_unmap(self.port.id, address);
        }
    }

    pub fn read_host(&self, address: BusAddr, data: &mut [u8]) {
        self.port.platform.dma_read(self.port.id, address, data);
    }

    pub fn write_host(&self, address: BusAddr, data: &[u8]) {
        self.port.platform.dma_write(self.port.id, address, data);
    }

    pub fn publish_host(&self, address: BusAddr, bytes: u64) {
        self.port.platform.dma_publish(self.port.id, address, bytes as usize);
    }

    pub fn checksum_host(&self, address: BusAddr, bytes: u64) -> u32 {
        self.port.platform.dma_crc32(self.port.id, address, bytes as usize)
    }
}
