//! One address space's page tables, written through BAR1 a table at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use egpusim_spec::nvidia::mmu::{Entry, LEVELS, Location, TABLE_BYTES};

use super::{Error, LocalCard};

const SMALL: usize = 4;
const LARGE: usize = 3;

/// The size of a large page.
pub const LARGE_PAGE_BYTES: u64 = LEVELS[LARGE].span();

/// Where the tables are. They are never read back, and stay until the space is closed.
#[derive(Default)]
pub(super) struct PageTable {
    /// By level, and by the part of the address that the levels above have used.
    tables: BTreeMap<(usize, u64), u64>,
}

/// Pages of one size whose entries lie side by side in one table.
#[derive(Debug, PartialEq, Eq)]
struct Run {
    level: usize,
    addresses: Range<u64>,
}

fn key(level: usize, address: u64) -> (usize, u64) {
    (level, address >> (LEVELS[level].shift + LEVELS[level].index_bits))
}

/// Covers `range` with the largest pages that fit.
fn runs(mut range: Range<u64>) -> impl Iterator<Item = Run> {
    std::iter::from_fn(move || {
        let (start, left) = (range.start, range.end.checked_sub(range.start)?);
        let is_large = start.is_multiple_of(LARGE_PAGE_BYTES) && left >= LARGE_PAGE_BYTES;
        let level = if is_large { LARGE } else { SMALL };
        let table_end = (start + 1).next_multiple_of(LEVELS[level - 1].span());
        range.start = table_end.min(start + left - left % LEVELS[level].span());
        (range.start > start).then_some(Run { level, addresses: start..range.start })
    })
}

impl PageTable {
    /// The VRAM address of the top table.
    pub fn root(&mut self, card: &LocalCard) -> Result<u64, Error> {
        self.table(card, 0, 0)
    }

    /// Maps whole pages. If it fails, some of them may have been mapped.
    pub fn map(&mut self, card: &LocalCard, range: Range<u64>, to: Location) -> Result<(), Error> {
        for run in runs(range.clone()) {
            let table = self.table(card, run.level, run.addresses.start)?;
            let location = |address| to + (address - range.start);
            run.write(card, table, |at| Entry::Page { location: location(at), read_only: false });
            if run.level == LARGE {
                self.drop_small_tables(card, run.addresses);
            }
        }
        Ok(())
    }

    /// Unmaps what one call of [`Self::map`] mapped, or several for large pages.
    pub fn unmap(&self, card: &LocalCard, range: Range<u64>) {
        for run in runs(range) {
            if let Some(&table) = self.tables.get(&key(run.level, run.addresses.start)) {
                run.write(card, table, |_| Entry::Invalid);
            }
        }
    }

    /// Frees the tables, which the GPU must be done with.
    pub fn release(self, card: &LocalCard) {
        for table in self.tables.into_values() {
            free_table(card, table);
        }
    }

    /// The table at `level` for `address`, made empty if there was none.
    fn table(&mut self, card: &LocalCard, level: usize, address: u64) -> Result<u64, Error> {
        if let Some(&table) = self.tables.get(&key(level, address)) {
            return Ok(table);
        }
        let above = level.checked_sub(1);
        let parent = above.map(|above| self.table(card, above, address)).transpose()?;
        let table = card.vram.borrow_mut().take_kept(TABLE_BYTES)?.start;
        let used_bytes = LEVELS[level].entry_bytes << LEVELS[level].index_bits;
        card.hardware.write_vram(table, &[0; TABLE_BYTES as usize][..used_bytes as usize]);
        if let Some((above, parent)) = above.zip(parent) {
            let word = Entry::Table(table).encode().to_le_bytes();
            card.hardware.write_vram(parent + LEVELS[above].table_offset(address), &word);
        }
        self.tables.insert(key(level, address), table);
        Ok(table)
    }

    /// Large pages have just replaced the entries that named these tables.
    fn drop_small_tables(&mut self, card: &LocalCard, range: Range<u64>) {
        let keys = key(SMALL, range.start)..key(SMALL, range.end);
        for (_, table) in self.tables.extract_if(keys, |_, _| true) {
            free_table(card, table);
        }
    }
}

fn free_table(card: &LocalCard, table: u64) {
    card.vram.borrow_mut().free_kept(table..table + TABLE_BYTES);
}

impl Run {
    fn write(&self, card: &LocalCard, table: u64, entry: impl Fn(u64) -> Entry) {
        let level = LEVELS[self.level];
        let mut bytes = Vec::new();
        for address in self.addresses.clone().step_by(level.span() as usize) {
            let both_halves = u128::from(entry(address).encode()).to_le_bytes();
            bytes.extend(&both_halves[..level.entry_bytes as usize]);
        }
        card.hardware.write_vram(table + level.page_offset(self.addresses.start), &bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_gets_large_pages_where_they_fit_and_is_cut_at_the_end_of_a_table() {
        let mib = |count: u64| count << 20;
        let run = |level, addresses| Run { level, addresses };
        let expected = [
            run(SMALL, mib(507)..mib(508)),
            run(LARGE, mib(508)..mib(512)),
            run(LARGE, mib(512)..mib(514)),
            run(SMALL, mib(514)..mib(515)),
        ];
        assert_eq!(runs(mib(507)..mib(515)).collect::<Vec<_>>(), expected);
    }
}
