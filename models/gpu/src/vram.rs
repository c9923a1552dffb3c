//! Video memory: one mapping, made on first use and backed page by page.

use std::cell::OnceCell;
use std::ops::Range;

use memmap2::{MmapMut, MmapOptions};

#[derive(Debug)]
pub struct Vram {
    size: u64,
    mapping: OnceCell<MmapMut>,
}

impl Vram {
    pub fn new(size: u64) -> Self {
        Self { size, mapping: OnceCell::new() }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        self.view();
        self.mapping.get_mut().expect("it has just been mapped")
    }

    pub fn view(&self) -> &[u8] {
        self.mapping.get_or_init(|| {
            let mapping = MmapOptions::new().len(self.size as usize).no_reserve_swap().map_anon();
            mapping.expect("the host has no address space left for the simulated VRAM")
        })
    }

    /// The indexes of `len` bytes at `address`, if they are all there.
    pub fn range(&self, address: u64, len: u64) -> Option<Range<usize>> {
        let end = address.checked_add(len).filter(|&end| end <= self.size)?;
        Some(address as usize..end as usize)
    }

    pub fn get(&mut self, address: u64, len: usize) -> Option<&mut [u8]> {
        let range = self.range(address, len as u64)?;
        Some(&mut self.bytes()[range])
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.view()[self.range(address, 8)?].first_chunk().copied().map(u64::from_le_bytes)
    }
}
