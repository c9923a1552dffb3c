//! Device `malloc` and `free`. All their state is in the heap, so it lasts from kernel to kernel.
//!
//! Each chunk starts with its size and a link. Freed chunks go on a list for their size, and are
//! never merged, but a heap with nothing live in it starts afresh.

use egpusim_spec::program::DriverConstants;

use super::{Cursor, Result, Stop};
use crate::FaultKind;

const FIRST_CHUNK: u64 = DriverConstants::HEAP_HEADER_BYTES;
/// The header: bytes handed out from fresh memory, live chunks, then the free lists.
const USED: u64 = 0;
const LIVE: u64 = 8;
const LISTS: u64 = 16;
/// The list of all chunks too large for a list of their own.
const LARGE_LIST: u64 = FIRST_CHUNK - 8;

/// The size of a chunk's header, and the alignment of every chunk.
const GRAIN: u64 = 16;
const LINK: u64 = 8;
/// In the link of a live chunk.
const IN_USE: u64 = u64::MAX;
/// Kernels can overwrite the lists, so no search goes on for ever.
const MAX_SEARCH: usize = 1 << 12;

fn list_for(chunk_bytes: u64) -> u64 {
    (LISTS + chunk_bytes / GRAIN * 8).min(LARGE_LIST)
}

impl Cursor<'_, '_> {
    fn heap_word(&mut self, lane: usize, offset: u64) -> Result<u64> {
        let address = self.setup.launch.constants.heap_address.get().wrapping_add(offset);
        Ok(self.global.vram.load::<8>(self.in_vram(lane, address, 8)?))
    }

    fn set_heap_word(&mut self, lane: usize, offset: u64, value: u64) -> Result {
        let address = self.setup.launch.constants.heap_address.get().wrapping_add(offset);
        self.global.vram.store::<8>(self.in_vram(lane, address, 8)?, value);
        Ok(())
    }

    pub fn malloc(&mut self, lane: usize, bytes: u64) -> Result<u64> {
        let constants = self.setup.launch.constants;
        let room = constants.heap_bytes.get().saturating_sub(FIRST_CHUNK).min(1 << 62);
        if bytes >= room {
            return Ok(0);
        }
        let size = GRAIN + bytes.max(1).next_multiple_of(GRAIN);
        let used = self.heap_word(lane, USED)?;
        let chunk = match self.reuse(lane, size)? {
            Some(chunk) => chunk,
            None if size > room.saturating_sub(used) => return Ok(0),
            None => {
                self.set_heap_word(lane, USED, used + size)?;
                self.set_heap_word(lane, FIRST_CHUNK + used, size)?;
                FIRST_CHUNK + used
            }
        };
        let live = self.heap_word(lane, LIVE)?;
        self.set_heap_word(lane, LIVE, live.wrapping_add(1))?;
        self.set_heap_word(lane, chunk.wrapping_add(LINK), IN_USE)?;
        Ok(constants.heap_address.get().wrapping_add(chunk).wrapping_add(GRAIN))
    }

    /// Takes the first free chunk that is large enough.
    fn reuse(&mut self, lane: usize, size: u64) -> Result<Option<u64>> {
        let mut link = list_for(size);
        for _ in 0..MAX_SEARCH {
            let chunk @ 1.. = self.heap_word(lane, link)? else { break };
            if self.heap_word(lane, chunk)? >= size {
                let next = self.heap_word(lane, chunk.wrapping_add(LINK))?;
                return self.set_heap_word(lane, link, next).map(|()| Some(chunk));
            }
            link = chunk.wrapping_add(LINK);
        }
        Ok(None)
    }

    pub fn free(&mut self, lane: usize, pointer: u64) -> Result {
        let constants = self.setup.launch.constants;
        let chunk = pointer.wrapping_sub(constants.heap_address.get()).wrapping_sub(GRAIN);
        if pointer == 0 {
            return Ok(());
        }
        if !(FIRST_CHUNK..constants.heap_bytes.get()).contains(&chunk)
            || self.heap_word(lane, chunk.wrapping_add(LINK))? != IN_USE
        {
            return Err(Stop::fault(FaultKind::InvalidFree, lane, Some(pointer)));
        }
        let list = list_for(self.heap_word(lane, chunk)?);
        let (next, live) = (self.heap_word(lane, list)?, self.heap_word(lane, LIVE)?);
        self.set_heap_word(lane, chunk.wrapping_add(LINK), next)?;
        self.set_heap_word(lane, list, chunk)?;
        match live.wrapping_sub(1) {
            0 => (0..FIRST_CHUNK).step_by(8).try_for_each(|at| self.set_heap_word(lane, at, 0)),
            live => self.set_heap_word(lane, LIVE, live),
        }
    }
}
