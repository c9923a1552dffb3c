//! A channel's reach into its address space.

use egpusim_spec::nvidia::fault::FaultKind;
use egpusim_spec::nvidia::mmu::{FaultType, Location};
use egpusim_spec::nvidia::sensors::Engine;

use super::Channel;
use crate::Ailment;
use crate::board::Board;
use crate::fault::{Fault, Refusal};

/// Bytes that are contiguous where they lie.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub location: Location,
    pub len: u64,
}

impl Board {
    /// The top table of an address space, if the MMU can get to it.
    pub(super) fn root(&mut self, space: u32) -> Result<u64, FaultType> {
        if self.ailments.bites(Ailment::MmuFault) {
            return Err(FaultType::Pde);
        }
        self.gsp.objects.roots.get(&space).copied().ok_or(FaultType::UnboundInstBlock)
    }

    pub(super) fn check_ecc(&mut self) -> Result<(), Fault> {
        match self.ailments.bites(Ailment::EccError) {
            true => Err(Fault::new(FaultKind::Ecc, "VRAM has an uncorrectable error")),
            false => Ok(()),
        }
    }

    /// From `address` to the end of its page.
    fn rest_of_page(&mut self, space: u32, address: u64, write: bool) -> Result<Extent, Refusal> {
        let page = self
            .root(space)
            .and_then(|root| self.mmu.translate(&self.vram, root, address, write))
            .map_err(|cause| Refusal { address, write, cause })?;
        let offset = address - page.base;
        Ok(Extent { location: page.location + offset, len: page.bytes - offset })
    }
}

impl Channel {
    /// As many of `len` bytes at `address` as are contiguous.
    pub(super) fn extent(&self, address: u64, len: u64, write: bool) -> Result<Extent, Fault> {
        self.task.with(|board| {
            board.check_ecc()?;
            let mut extent = board.rest_of_page(self.setup.space, address, write)?;
            while extent.len < len
                && let Ok(next) = board.rest_of_page(self.setup.space, address + extent.len, write)
                && next.location == extent.location + extent.len
            {
                extent.len += next.len;
            }
            Ok(Extent { len: extent.len.min(len), ..extent })
        })
    }

    pub(super) async fn read(&self, address: u64, len: usize) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        while bytes.len() < len {
            let done = bytes.len() as u64;
            let extent = self.extent(address + done, len as u64 - done, false)?;
            let mut part = self.read_at(extent.location, extent.len as usize).await?;
            if done == 0 { bytes = part } else { bytes.append(&mut part) }
        }
        Ok(bytes)
    }

    pub(super) async fn write(&self, mut address: u64, mut data: &[u8]) -> Result<(), Fault> {
        while !data.is_empty() {
            let extent = self.extent(address, data.len() as u64, true)?;
            let (part, rest) = data.split_at(extent.len as usize);
            self.write_at(extent.location, part).await?;
            (address, data) = (address + extent.len, rest);
        }
        self.task.with(|board| {
            board.vram_changed();
            board.host_changed();
        });
        Ok(())
    }

    /// Reads a physical range that has been checked.
    pub(super) async fn read_at(&self, location: Location, len: usize) -> Result<Vec<u8>, Fault> {
        Ok(match location {
            Location::Vram(at) => {
                self.task.with(|board| board.vram.bytes()[at as usize..][..len].to_vec())
            }
            Location::Host(address) => self.task.read_host(address, len).await?,
        })
    }

    /// Writes a physical range that has been checked.
    pub(super) async fn write_at(&self, location: Location, data: &[u8]) -> Result<(), Fault> {
        match location {
            Location::Vram(at) => self.task.with(|board| {
                board.vram.bytes()[at as usize..][..data.len()].copy_from_slice(data);
            }),
            Location::Host(address) => self.task.write_host(address, data.to_vec()).await?,
        }
        Ok(())
    }

    /// Writes the first `len` bytes of a semaphore: its payload, then the time in nanoseconds.
    pub(super) async fn release(
        &self,
        address: u64,
        payload: u64,
        len: usize,
    ) -> Result<(), Fault> {
        let words = [payload, self.task.now().elapsed().as_nanos()].map(u64::to_le_bytes);
        self.write(address, &words.as_flattened()[..len]).await?;
        self.advance(Engine::Front, 1);
        Ok(())
    }
}
