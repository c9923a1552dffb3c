//! Keeps asserts and reductions in the order of the grid, while blocks run on several host threads.
//!
//! A thread takes a ticket with each share of blocks. Before it does something whose order shows, it
//! waits until all earlier shares are done. A reduction, which is an atomic whose result nobody reads,
//! need not wait: compiled code puts it off until then. Only the block's own plain accesses could
//! tell, so those are kept away from the memory that reductions use.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::jit::Postponed;
use crate::memory::tlb::Global;

/// Allocations are aligned to this, so a target that is rounded to it stays inside its own.
const GRAIN: u64 = 256;
/// A target that has grown so often is being swept, and doubles from then on.
const CAUTIOUS_GROWTHS: u32 = 8;

/// One slice's.
#[derive(Debug, Default)]
pub struct Turnstile {
    /// How many tickets have been taken, and those whose shares are not done.
    tickets: Mutex<(u64, Vec<u64>)>,
    /// Only the first block that fails an assertion says so.
    pub has_asserted: AtomicBool,
}

/// Its share counts as done when it is dropped, so a thread that panics leaves nobody waiting.
pub struct Ticket<'a>(&'a Turnstile, pub u64);

impl Turnstile {
    fn tickets(&self) -> MutexGuard<'_, (u64, Vec<u64>)> {
        self.tickets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> Ticket<'_> {
        let (taken, open) = &mut *self.tickets();
        *taken += 1;
        open.push(*taken);
        Ticket(self, *taken)
    }

    pub fn is_first(&self, ticket: u64) -> bool {
        self.tickets().1.first() == Some(&ticket)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.tickets().1.retain(|&open| open != self.1);
    }
}

/// The VRAM that one reduction has been seen to use.
#[derive(Debug)]
struct Target {
    site: u32,
    offsets: Range<u64>,
    growths: u32,
}

/// One host thread's.
#[derive(Debug, Default)]
pub struct Order {
    /// Its ticket, until it has seen all earlier shares done.
    pub awaited: Option<u64>,
    pub postponed: Postponed,
    /// `None` if reductions are not to be put off, as once a plain access has come to one's memory.
    targets: Option<Vec<Target>>,
}

impl Order {
    pub fn new(postpones: bool) -> Self {
        Self { targets: postpones.then(Vec::new), ..Self::default() }
    }

    pub fn postpones(&self) -> bool {
        self.targets.is_some()
    }

    /// Waits for the earlier shares, and does what was put off.
    #[inline]
    pub fn take_turn(&mut self, global: &Global) {
        if let Some(ticket) = self.awaited.take() {
            // A share takes less time than putting a thread to sleep does.
            while !global.turnstile.is_first(ticket) {
                std::thread::yield_now();
            }
            self.postponed.apply(global.vram);
        }
    }

    /// Notes a reduction at an offset in VRAM. Gives the offsets that its site may use without coming
    /// here again, and whether those are more than before.
    pub fn claim(&mut self, site: u32, offset: u64) -> (Range<u64>, bool) {
        let Some(targets) = &mut self.targets else { return (0..u64::MAX, false) };
        let grain = offset / GRAIN * GRAIN..(offset / GRAIN + 1) * GRAIN;
        let Some(Target { offsets, growths, .. }) = targets.iter_mut().find(|it| it.site == site)
        else {
            targets.push(Target { site, offsets: grain.clone(), growths: 0 });
            return (grain, true);
        };
        let grows = !offsets.contains(&offset);
        *growths += u32::from(grows);
        let ahead = if *growths > CAUTIOUS_GROWTHS { offsets.end - offsets.start } else { 0 };
        if offset < offsets.start {
            offsets.start = grain.start.saturating_sub(ahead);
        } else if grows {
            offsets.end = grain.end + ahead;
        }
        (offsets.clone(), grows)
    }

    /// The same for a plain access.
    pub fn avoid(&mut self, offset: u64, global: &Global) -> Range<u64> {
        let mut gap = 0..u64::MAX;
        for Target { offsets, .. } in self.targets.iter().flatten() {
            if offsets.contains(&offset) {
                self.take_turn(global);
                self.targets = None;
                return 0..u64::MAX;
            } else if offset < offsets.start {
                gap.end = gap.end.min(offsets.start);
            } else {
                gap.start = gap.start.max(offsets.end);
            }
        }
        gap
    }
}
