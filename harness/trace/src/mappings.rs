//! The DMA mappings that a driver holds, as its accesses show them.

use std::collections::BTreeMap;
use std::ops::Range;

use egpusim_spec::host::{BusAddr, HostPages};
use egpusim_spec::port::PortId;

/// A mapped stretch of someone's pages, with whatever its holder keeps beside it.
pub struct Mapping<T> {
    pub pages: HostPages,
    pub range: Range<usize>,
    pub kept: T,
}

impl<T> Mapping<T> {
    /// Where `part` of the mapping lies in its pages.
    pub fn in_pages(&self, part: &Range<usize>) -> Range<usize> {
        self.range.start + part.start..self.range.start + part.end
    }

    /// Fills `part` from the start of `data`.
    pub fn write(&self, part: &Range<usize>, data: &[u8]) {
        self.pages.bytes_mut()[self.in_pages(part)].copy_from_slice(&data[..part.len()]);
    }
}

pub struct Mappings<T>(pub BTreeMap<(PortId, BusAddr), Mapping<T>>);

impl<T> Default for Mappings<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Mappings<T> {
    /// The mapping that holds `address`, and as much of the next `len` bytes as lies in it.
    pub fn find(
        &mut self,
        port: PortId,
        address: BusAddr,
        len: usize,
    ) -> Option<(&mut Mapping<T>, Range<usize>)> {
        let (&(_, base), mapping) =
            self.0.range_mut((port, BusAddr(0))..=(port, address)).next_back()?;
        let start = usize::try_from(address.0 - base.0).ok()?;
        let left = mapping.range.len().checked_sub(start)?;
        Some((mapping, start..start + len.min(left)))
    }
}
