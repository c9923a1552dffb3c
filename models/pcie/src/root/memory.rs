//! Host memory behind one IOMMU domain. There is no translation cache, so an unmap acts at once.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use egpusim_sim::{Span, Time, Trace};
use egpusim_spec::host::{BusAddr, Bytes, HostPages, PAGE_BYTES, Placement};

use crate::records;
use crate::space::Role;

/// Above the MSI window and the 32-bit BARs, and within the 40 bits that every engine can use.
/// Addresses are given out in turn, so a stale one finds nothing for a long time.
const ADDRESSES: Range<u64> = 1 << 32..1 << 40;
const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// Refusals closer together than this are one run, and are reported once.
const FAULT_RUN: Span = Span::millis(1);

#[derive(Clone, Debug)]
struct Mapping {
    start: u64,
    pages: HostPages,
    range: Range<usize>,
    is_writable: bool,
    /// What it takes of the host's allowance. A guest's memory takes none.
    pinned_bytes: u64,
}

impl Mapping {
    /// The IOMMU maps whole pages, so a device can reach a little past the bytes.
    fn size(&self) -> u64 {
        (self.range.len() as u64).max(1).next_multiple_of(PAGE_BYTES)
    }

    #[inline]
    fn covers(&self, address: BusAddr, len: usize) -> bool {
        address.0 >= self.start
            && (address.0 - self.start).saturating_add(len as u64) <= self.size()
    }

    /// Where in the pages these covered bytes are, cut short at the end of the mapped ones.
    #[inline]
    fn locate(&self, address: BusAddr, len: usize) -> Range<usize> {
        let start = self.range.start + (address.0 - self.start) as usize;
        start.min(self.range.end)..(start + len).min(self.range.end)
    }
}

/// The IOMMU has stopped a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub starts_a_run: bool,
}

/// A forked machine's copies of host pages, by where the originals are. Pages that were mapped
/// twice stay shared.
#[derive(Default)]
pub struct PageCopies(BTreeMap<(usize, usize), HostPages>);

impl PageCopies {
    fn of(&mut self, pages: &HostPages) -> HostPages {
        let copy = self.0.entry((pages.address(), pages.len())).or_insert_with(|| {
            let copy = HostPages::zeroed(pages.len());
            copy.write(0, &pages.bytes());
            copy
        });
        copy.clone()
    }
}

/// The pages that one port's devices can reach.
#[derive(Debug)]
pub struct HostMemory {
    mappings: Vec<Mapping>,
    /// Indices into `mappings`, by start.
    by_start: BTreeMap<u64, usize>,
    last_used: Cell<usize>,
    next_address: u64,
    pinned_bytes: u64,
    last_refusal: Option<Time>,
    last_violation: Option<Time>,
    /// While set, even mapped addresses are refused.
    pub is_faulty: bool,
    pub(crate) refusals: u64,
    /// Whose accesses these are.
    requester: Role,
    trace: Trace,
}

impl HostMemory {
    pub(crate) fn new(trace: Trace) -> Self {
        Self {
            mappings: Vec::new(),
            by_start: BTreeMap::new(),
            last_used: Cell::new(0),
            next_address: ADDRESSES.start,
            pinned_bytes: 0,
            last_refusal: None,
            last_violation: None,
            is_faulty: false,
            refusals: 0,
            requester: Role::Device,
            trace,
        }
    }

    pub(crate) fn fork(&self, copies: &mut PageCopies, trace: &Trace) -> Self {
        let copy = |old: &Mapping| Mapping { pages: copies.of(&old.pages), ..old.clone() };
        Self {
            mappings: self.mappings.iter().map(copy).collect(),
            by_start: self.by_start.clone(),
            last_used: self.last_used.clone(),
            trace: trace.clone(),
            ..*self
        }
    }

    pub fn mapping_count(&self) -> usize {
        self.mappings.len()
    }

    pub fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes
    }

    /// Maps part of `pages`, with an unmapped page after it. `None` if the range is not within
    /// the pages, or no stretch of addresses is long enough.
    pub fn map(&mut self, pages: &HostPages, range: Range<usize>) -> Option<BusAddr> {
        if range.start > range.end || range.end > pages.len() {
            return None;
        }
        let size = (range.len() as u64).max(1).next_multiple_of(PAGE_BYTES);
        let start = self.free_stretch(self.next_address, size);
        let start = start.or_else(|| self.free_stretch(ADDRESSES.start, size))?;
        self.next_address = start + size + PAGE_BYTES;
        let pages = pages.clone();
        self.insert(Mapping { start, pages, range, is_writable: true, pinned_bytes: size });
        Some(BusAddr(start))
    }

    /// Maps whole pages where an operating system of its own has put them. False if the range is
    /// not within the pages, or the addresses are taken.
    pub fn place(&mut self, placement: Placement) -> bool {
        let Placement { address: BusAddr(start), pages, range, is_writable } = placement;
        let Some(end) = start.checked_add(range.len() as u64) else { return false };
        let before = self.by_start.range(..end).next_back().map(|(_, &at)| &self.mappings[at]);
        let is_free = before.is_none_or(|mapping| mapping.start + mapping.size() <= start);
        let is_whole = (start | end).is_multiple_of(PAGE_BYTES) && start < end;
        if !(is_free && is_whole && range.end <= pages.len()) {
            return false;
        }
        self.insert(Mapping { start, pages, range, is_writable, pinned_bytes: 0 });
        true
    }

    fn insert(&mut self, mapping: Mapping) {
        self.pinned_bytes += mapping.pinned_bytes;
        self.by_start.insert(mapping.start, self.mappings.len());
        self.mappings.push(mapping);
    }

    fn free_stretch(&self, mut from: u64, size: u64) -> Option<u64> {
        let alignment = if size >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { PAGE_BYTES };
        loop {
            let start = from.next_multiple_of(alignment);
            let end = Some(start + size + PAGE_BYTES).filter(|&end| end <= ADDRESSES.end)?;
            let before =
                self.by_start.range(..end).next_back().map(|(_, &index)| &self.mappings[index]);
            from = before.map_or(0, |mapping| mapping.start + mapping.size() + PAGE_BYTES);
            if from <= start {
                return Some(start);
            }
        }
    }

    pub fn unmap(&mut self, now: Time, address: BusAddr) {
        let Some(index) = self.by_start.remove(&address.0) else {
            return self.report_stray(now, address, "unmaps");
        };
        self.pinned_bytes -= self.mappings.swap_remove(index).pinned_bytes;
        if let Some(moved) = self.mappings.get(index) {
            self.by_start.insert(moved.start, index);
        }
    }

    /// The CPU's view of mapped bytes. Anything else is a finding.
    pub fn slice(&self, now: Time, address: BusAddr, len: usize) -> Option<Bytes<'_>> {
        let (pages, range) = self.locate_for_cpu(now, address, len, "reads")?;
        Some(pages.part(range))
    }

    /// The CPU's write to mapped bytes. Anything else is a finding.
    pub fn store(&mut self, now: Time, address: BusAddr, data: &[u8]) {
        if let Some((pages, range)) = self.locate_for_cpu(now, address, data.len(), "writes") {
            pages.write(range.start, data);
        }
    }

    fn locate_for_cpu(
        &self,
        now: Time,
        address: BusAddr,
        len: usize,
        verb: &str,
    ) -> Option<(&HostPages, Range<usize>)> {
        let found =
            self.find(address, len).map(|mapping| (&mapping.pages, mapping.locate(address, len)));
        let found = found.filter(|(_, range)| range.len() == len);
        if found.is_none() {
            self.report_stray(now, address, verb);
        }
        found
    }

    fn report_stray(&self, now: Time, address: BusAddr, verb: &str) {
        let text = format!("the driver {verb} DMA memory at {address}, which it has not mapped");
        self.trace.describe(now, &records::NOT_MAPPED, &[address.0], &text);
    }

    #[inline]
    fn find(&self, address: BusAddr, len: usize) -> Option<&Mapping> {
        let recent = self.mappings.get(self.last_used.get());
        recent.filter(|mapping| mapping.covers(address, len)).or_else(|| {
            let (_, &index) = self.by_start.range(..=address.0).next_back()?;
            self.last_used.set(index);
            Some(&self.mappings[index]).filter(|mapping| mapping.covers(address, len))
        })
    }

    /// Where the mapping that holds `address` starts.
    pub fn mapping_of(&self, address: BusAddr) -> Option<BusAddr> {
        self.find(address, 1).map(|mapping| BusAddr(mapping.start))
    }

    /// Makes accesses in the host interface's name. A fault spoils only the GPU's translations.
    pub(crate) fn as_host_interface<T>(&mut self, access: impl FnOnce(&mut Self) -> T) -> T {
        let was_faulty = std::mem::take(&mut self.is_faulty);
        self.requester = Role::HostInterface;
        let outcome = access(self);
        (self.is_faulty, self.requester) = (was_faulty, Role::Device);
        outcome
    }

    /// How many bytes from `address` on a device can reach without a refusal.
    pub(crate) fn reach(&self, address: BusAddr) -> u64 {
        let mapping = self.find(address, 1).filter(|_| !self.is_faulty);
        mapping.map_or(0, |mapping| {
            (mapping.start + mapping.range.len() as u64).saturating_sub(address.0)
        })
    }

    /// A device's write.
    #[inline]
    pub(crate) fn write(
        &mut self,
        now: Time,
        address: BusAddr,
        data: &[u8],
        is_misled: bool,
    ) -> Result<(), Refusal> {
        let mapping = self.find(address, data.len());
        let Some(mapping) = mapping.filter(|it| it.is_writable && !self.is_faulty) else {
            return Err(self.refuse(now, address, data.len(), "write", is_misled));
        };
        let range = mapping.locate(address, data.len());
        let data = &data[..range.len()];
        mapping.pages.write(range.start, data);
        self.trace.wire(now, &records::DMA_WRITE, &[address.0], data);
        Ok(())
    }

    /// A device's read, whose bytes go to `take`.
    #[inline]
    pub(crate) fn read(
        &mut self,
        now: Time,
        address: BusAddr,
        len: usize,
        is_misled: bool,
        take: impl FnOnce(&[u8]),
    ) -> Result<(), Refusal> {
        let Some(mapping) = self.find(address, len).filter(|_| !self.is_faulty) else {
            return Err(self.refuse(now, address, len, "read", is_misled));
        };
        let range = mapping.locate(address, len);
        let bytes = &*mapping.pages.part(range);
        self.trace.wire(now, &records::DMA_READ, &[address.0], bytes);
        if bytes.len() == len {
            take(bytes);
        } else {
            take(&[bytes, &vec![0; len - bytes.len()]].concat());
        }
        Ok(())
    }

    #[cold]
    fn refuse(
        &mut self,
        now: Time,
        address: BusAddr,
        len: usize,
        access: &str,
        is_misled: bool,
    ) -> Refusal {
        self.refusals += 1;
        let (kind, reason) = match self.find(address, len) {
            Some(_) if self.is_faulty => (&records::REFUSED, "although it is mapped"),
            _ if is_misled => (&records::REFUSED, "which damaged data may have led it to"),
            Some(_) => (&records::DMA_SAFETY, "which the driver has mapped only for reading"),
            None => (&records::DMA_SAFETY, "which the driver has unmapped or never mapped"),
        };
        let is_first =
            |last: &mut Option<Time>| last.replace(now).is_none_or(|last| now - last > FAULT_RUN);
        let starts_a_run = is_first(&mut self.last_refusal);
        // A run of excused refusals must not hide a violation.
        let is_new_violation = *kind == records::DMA_SAFETY && is_first(&mut self.last_violation);
        if starts_a_run || is_new_violation {
            let text =
                format!("the IOMMU stops {}'s {access} at {address}, {reason}", self.requester);
            self.trace.describe(now, kind, &[address.0], &text);
        }
        Refusal { starts_a_run }
    }
}
