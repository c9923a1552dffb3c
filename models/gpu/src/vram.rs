//! Video memory: one mapping, made on first use and backed page by page.

use std::cell::OnceCell;
use std::ops::Range;

use memmap2::{MmapMut, MmapOptions, UncheckedAdvice};

/// A whole number of pages on any host.
const HOST_PAGES_BYTES: usize = 64 << 10;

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

    /// Zeroes a range, and gives the host back the whole pages in it.
    pub fn clear(&mut self, Range { start, end }: Range<usize>) {
        let first = start.next_multiple_of(HOST_PAGES_BYTES).min(end);
        let last = (end - end % HOST_PAGES_BYTES).max(first);
        let rest = if first < last && self.discard(first..last) { last } else { first };
        self.bytes()[start..first].fill(0);
        self.bytes()[rest..end].fill(0);
    }

    /// False if the pages are as they were. Only Linux promises that they then read as zeros.
    #[allow(unsafe_code, reason = "memory mapping")]
    fn discard(&mut self, pages: Range<usize>) -> bool {
        let advice = UncheckedAdvice::DontNeed;
        // SAFETY: the mapping is private and anonymous, and nothing else borrows it.
        cfg!(target_os = "linux")
            && self.mapping.get().filter(|it| pages.end <= it.len()).is_some_and(|it| unsafe {
                it.unchecked_advise_range(advice, pages.start, pages.len()).is_ok()
            })
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.view()[self.range(address, 8)?].first_chunk().copied().map(u64::from_le_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clearing_zeroes_its_range_and_no_more() {
        let pages = HOST_PAGES_BYTES;
        for range in [0..0, 5..9, 5..pages + 9, pages..3 * pages, 7..3 * pages + 1, 0..4 * pages] {
            let mut vram = Vram::new(4 * pages as u64);
            vram.bytes().fill(1);
            vram.clear(range.clone());
            let mut expected = vec![1; 4 * pages];
            expected[range.clone()].fill(0);
            assert!(vram.view() == expected, "{range:?}");
        }
    }
}
