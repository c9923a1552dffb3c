//! The guest's memory, as far as its IOMMU lets the device see it.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use egpusim_spec::host::{BusAddr, HostPages, Placement};
use egpusim_spec::port::PortId;
use egpusim_testbed::Rig;
use egpusim_testbed::bus::{Bus, Reply, Request};
use nix::errno::Errno;

use crate::shared::Mapping;
use crate::vfio::protocol::{DmaMap, MAP_IS_WRITABLE};

/// With an IOMMU, each page can be a mapping of its own.
const MOST_MAPPINGS: usize = 1 << 20;
const MOST_FILES: usize = 256;
const LARGEST_FILE: u64 = 1 << 40;

/// All ports are behind the one VMD, so they share an IOMMU domain. Dropping it unmaps everything.
pub struct GuestMemory {
    bus: Rc<dyn Bus>,
    ports: u8,
    /// Each file, by its device and inode. A guest sends the same one with every mapping.
    files: BTreeMap<(u64, u64), HostPages>,
    /// Where each mapping ends, by where it starts.
    ends: BTreeMap<u64, u64>,
}

impl GuestMemory {
    pub fn new(rig: &Rig) -> Self {
        let (bus, ports) = (rig.bus(), rig.scenario().machine.gpus);
        Self { bus, ports, files: BTreeMap::new(), ends: BTreeMap::new() }
    }

    pub fn map(&mut self, map: &DmaMap, file: &File) -> Result<(), Errno> {
        let end = map.address.checked_add(map.size).ok_or(Errno::EINVAL)?;
        if self.ends.range(..end).next_back().is_some_and(|(_, &last)| last > map.address) {
            return Err(Errno::EEXIST);
        }
        if self.ends.len() == MOST_MAPPINGS {
            return Err(Errno::ENOSPC);
        }
        let placement = Placement {
            address: BusAddr(map.address),
            pages: self.pages_of(file)?,
            range: map.offset as usize..map.offset.saturating_add(map.size) as usize,
            is_writable: map.flags & MAP_IS_WRITABLE != 0,
        };
        // The ports have the same mappings, so it is the first that refuses.
        for port in (0..self.ports).map(PortId) {
            let Reply::Mapped(Ok(_)) = self.bus.request(port, Request::DmaPlace(&placement)) else {
                return Err(Errno::EINVAL);
            };
        }
        self.ends.insert(map.address, end);
        Ok(())
    }

    /// Unmaps all that starts from `start` up to `end`. There may be nothing.
    pub fn unmap(&mut self, start: u64, end: u64) -> Result<(), Errno> {
        let splits = |at| self.ends.range(..at).next_back().is_some_and(|(_, &last)| last > at);
        if splits(start) || splits(end) {
            return Err(Errno::EINVAL);
        }
        for (address, _) in self.ends.extract_if(start..end, |_, _| true) {
            for port in (0..self.ports).map(PortId) {
                self.bus.request(port, Request::DmaUnmap { address: BusAddr(address) });
            }
        }
        Ok(())
    }

    fn pages_of(&mut self, file: &File) -> Result<HostPages, Errno> {
        let metadata = file.metadata().or(Err(Errno::EBADF))?;
        let identity = (metadata.dev(), metadata.ino());
        if let Some(pages) = self.files.get(&identity) {
            return Ok(pages.clone());
        }
        if self.files.len() == MOST_FILES || metadata.len() > LARGEST_FILE {
            return Err(Errno::ENOSPC);
        }
        let mapping = Mapping::new(file, metadata.len() as usize, None).or(Err(Errno::EBADF))?;
        Ok(self.files.entry(identity).or_insert(HostPages::shared(mapping)).clone())
    }
}

impl Drop for GuestMemory {
    fn drop(&mut self) {
        // Nothing lies across either end.
        _ = self.unmap(0, u64::MAX);
    }
}
