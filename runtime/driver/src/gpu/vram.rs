//! Physical VRAM: a low part that BAR1 reaches, kept for the driver, and the rest for applications.

use std::collections::VecDeque;
use std::ops::Range;

use egpusim_spec::nvidia::regs;
use serde::{Deserialize, Serialize};

use super::{Error, LARGE_PAGE_BYTES, LocalCard, PAGE_BYTES, Ranges};

/// Room for every channel that the GPU has, and their page tables.
const MOST_KEPT_BYTES: u64 = 80 << 20;

/// How much VRAM there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VramUse {
    /// What neither the driver, nor its users, nor other tenants hold.
    pub free_bytes: u64,
    /// The card's size.
    pub total_bytes: u64,
}

/// A process that has an address space on a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub pid: u32,
    /// Its allocations and its channels.
    pub vram_bytes: u64,
}

#[derive(Default)]
pub(super) struct Vram {
    total_bytes: u64,
    /// Page tables and channels.
    kept: Ranges,
    /// Whole large pages.
    public: Ranges,
    kept_end: u64,
    /// What has been freed and waits for the scrubber, if there is one.
    pub dirty: Option<VecDeque<Range<u64>>>,
}

impl Vram {
    pub fn new(total_bytes: u64, bar1_bytes: u64) -> Self {
        let kept = MOST_KEPT_BYTES.min(bar1_bytes).min(total_bytes / 8);
        let public = kept.next_multiple_of(LARGE_PAGE_BYTES)..total_bytes & !(LARGE_PAGE_BYTES - 1);
        let (kept_end, kept, public) = (kept, Ranges::new(0..kept), Ranges::new(public));
        Self { total_bytes, kept, public, kept_end, dirty: None }
    }

    /// Takes whole pages that BAR1 reaches.
    pub fn take_kept(&mut self, bytes: u64) -> Result<Range<u64>, Error> {
        self.kept.take(bytes, PAGE_BYTES).ok_or(Error::OutOfVram)
    }

    pub fn free_kept(&mut self, range: Range<u64>) {
        self.kept.give_back(range);
    }

    pub fn release_oldest_dirty(&mut self) {
        if let Some(range) = self.dirty.as_mut().and_then(VecDeque::pop_front) {
            self.release(range);
        }
    }

    fn release(&mut self, range: Range<u64>) {
        let part = if range.start < self.kept_end { &mut self.kept } else { &mut self.public };
        part.give_back(range);
    }

    fn is_clean(&self) -> bool {
        self.dirty.as_ref().is_none_or(VecDeque::is_empty)
    }
}

impl LocalCard {
    /// How much VRAM is free now.
    pub async fn vram_use(&self) -> Result<VramUse, Error> {
        let tenant_bytes = self.read_sensors().await?.tenant_bytes;
        let is_clean = || self.vram.borrow().is_clean();
        self.changed.until(|| (is_clean() || self.check().is_err()).then_some(())).await;
        if !is_clean() {
            self.check()?;
        }
        let vram = self.vram.borrow();
        let free_bytes = vram.public.free_bytes().saturating_sub(tenant_bytes);
        Ok(VramUse { free_bytes, total_bytes: vram.total_bytes })
    }

    /// Takes whole large pages, leaving alone what other tenants hold.
    pub(super) fn take_vram(&self, bytes: u64, free: VramUse) -> Result<Vec<Range<u64>>, Error> {
        if bytes > free.free_bytes {
            return Err(Error::OutOfVram);
        }
        let pieces = self.vram.borrow_mut().public.take_pieces(bytes).ok_or(Error::OutOfVram)?;
        self.declare_claim();
        Ok(pieces)
    }

    pub(super) fn free_vram(&self, pieces: Vec<Range<u64>>) {
        for piece in pieces {
            self.give_back_used(piece);
        }
        self.declare_claim();
    }

    /// Frees what an application could read, once any scrubber has cleared it.
    pub(super) fn give_back_used(&self, range: Range<u64>) {
        let mut vram = self.vram.borrow_mut();
        let Some(dirty) = &mut vram.dirty else { return vram.release(range) };
        dirty.push_back(range);
        self.changed.notify();
    }

    /// Tells other tenants how much the driver has.
    pub(super) fn declare_claim(&self) {
        let vram = self.vram.borrow();
        let pages = (vram.total_bytes - vram.public.free_bytes()) / PAGE_BYTES;
        self.hardware.write(regs::VRAM_CLAIMED_PAGES, pages as u32);
    }
}
