//! Host memory for a replay: what today's models make of it, beside what the recorded run did.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;

use egpusim_spec::host::{HostPages, PAGE_BYTES, SharedMemory};
use memmap2::MmapMut;

use crate::mappings::Mapping;

const PAGE: usize = PAGE_BYTES as usize;

/// A guest maps all of its RAM and uses little, so only the pages that were written are compared.
struct Bytes {
    today: MmapMut,
    recorded: MmapMut,
    written_pages: BTreeSet<usize>,
}

struct Today(Rc<RefCell<Bytes>>);

pub struct Recorded(Rc<RefCell<Bytes>>);

pub fn blank(len: usize) -> io::Result<Mapping<Recorded>> {
    let (today, recorded) = (MmapMut::map_anon(len)?, MmapMut::map_anon(len)?);
    let bytes = Rc::new(RefCell::new(Bytes { today, recorded, written_pages: BTreeSet::new() }));
    Ok(Mapping {
        pages: HostPages::shared(Today(bytes.clone())),
        range: 0..len,
        kept: Recorded(bytes),
    })
}

impl Bytes {
    fn mark(&mut self, offset: usize, len: usize) {
        self.written_pages.extend(offset / PAGE..(offset + len).div_ceil(PAGE));
    }
}

impl SharedMemory for Today {
    fn address(&self) -> usize {
        self.0.borrow().today.as_ptr().addr()
    }

    fn size(&self) -> usize {
        self.0.borrow().today.len()
    }

    fn read(&self, offset: usize, data: &mut [u8]) {
        data.copy_from_slice(&self.0.borrow().today[offset..][..data.len()]);
    }

    fn write(&self, offset: usize, data: &[u8]) {
        let mut bytes = self.0.borrow_mut();
        bytes.today[offset..][..data.len()].copy_from_slice(data);
        bytes.mark(offset, data.len());
    }
}

impl Recorded {
    pub fn write(&self, offset: usize, data: &[u8]) {
        let mut bytes = self.0.borrow_mut();
        bytes.recorded[offset..][..data.len()].copy_from_slice(data);
        bytes.mark(offset, data.len());
    }

    /// Its offset, today's byte and the recorded one.
    pub fn first_difference(&self) -> Option<(usize, u8, u8)> {
        let Bytes { today, recorded, written_pages } = &*self.0.borrow();
        let pages =
            written_pages.iter().map(|page| page * PAGE..today.len().min((page + 1) * PAGE));
        let mut differing =
            pages.filter(|page| today[page.clone()] != recorded[page.clone()]).flatten();
        differing.find(|&at| today[at] != recorded[at]).map(|at| (at, today[at], recorded[at]))
    }
}
