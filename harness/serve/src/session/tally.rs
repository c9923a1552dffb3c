//! Where a program's simulated time went.

use std::iter::Sum;

use egpusim_cuda::Totals;
use egpusim_driver::{State, Work};
use egpusim_machine::records::gpu;
use egpusim_sim::{Observer, Record, Time};
use egpusim_testbed::records::{STATE, WORK};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A process's totals. Times are picoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Tally {
    /// From power-on.
    pub elapsed: u64,
    pub launches: u64,
    pub kernel_time: u64,
    /// Memsets count too.
    pub copied_bytes: u64,
    pub copy_time: u64,
    /// When work was queued but no engine got on with it.
    pub link_time: u64,
    pub first_gpu: Moments,
    /// As in the CUDA core's [`Totals`].
    pub work_queued: u64,
    pub work_finished: u64,
    pub launches_queued: u64,
    pub launches_finished: u64,
    pub used_gpus: u64,
    pub process_id: u64,
}

/// How often a GPU has reached the moments that can be swept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Moments {
    pub allocations: u64,
    pub launches: u64,
    pub uploads: u64,
    pub downloads: u64,
    pub rpcs: u64,
    pub doorbells: u64,
}

/// Keeps a [`Tally`] from the trace. The driver's own self-tests are left out, since they run only
/// while the program has nothing queued.
#[derive(Default)]
pub struct Tallier {
    tally: Tally,
    working_since: Option<Time>,
    working_time: u64,
    has_connected: bool,
    engines: Union,
    copies: Union,
}

/// The length of the union of spans that come in the order of their ends.
#[derive(Default)]
struct Union {
    length: u64,
    end: u64,
}

impl Union {
    fn add(&mut self, start: u64, end: u64) {
        self.length += end.saturating_sub(start.max(self.end));
        self.end = end;
    }
}

impl Tally {
    /// Whether the GPU was given anything to do.
    pub fn has_work(&self) -> bool {
        self.work_queued > 0
    }

    /// The same, with what this process's program has asked for.
    pub fn with(self, totals: Totals) -> Self {
        Self {
            work_queued: totals.work_queued,
            work_finished: totals.work_finished,
            launches_queued: totals.launches_queued,
            launches_finished: totals.launches_finished,
            used_gpus: totals.used_gpus,
            process_id: std::process::id().into(),
            ..self
        }
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        type Words = [u64; size_of::<Tally>() / 8];
        let words = tallies.map(|tally| -> Words { zerocopy::transmute!(tally) });
        let add = |a: Words, b: Words| std::array::from_fn(|i| a[i].saturating_add(b[i]));
        zerocopy::transmute!(words.fold(Words::default(), add))
    }
}

impl Tallier {
    /// Says whether the program has work queued from `now` on.
    pub fn set_working(&mut self, is_working: bool, now: Time) {
        let since = std::mem::replace(&mut self.working_since, is_working.then_some(now));
        self.working_time += since.map_or(0, |since| (now - since).as_picos());
    }

    pub fn tally(&self, now: Time) -> Tally {
        Tally {
            elapsed: now.as_picos(),
            copy_time: self.copies.length,
            link_time: self.working_time.saturating_sub(self.engines.length),
            ..self.tally
        }
    }
}

impl Observer for Tallier {
    fn observe(&mut self, record: &Record<'_>) {
        let (end, is_working) = (record.time.as_picos(), self.working_since.is_some());
        let (tally, is_first) = (&mut self.tally, u64::from(record.unit == 0));
        match (*record.kind, record.values) {
            (WORK, &[work]) if work == Work::Allocation as u64 => {
                tally.first_gpu.allocations += is_first
            }
            (WORK, &[work]) if work == Work::Launch as u64 => {
                tally.launches += 1;
                tally.first_gpu.launches += is_first;
            }
            (WORK, &[work]) if work == Work::Upload as u64 => tally.first_gpu.uploads += is_first,
            (WORK, &[work]) if work == Work::Download as u64 => {
                tally.first_gpu.downloads += is_first
            }
            // These two moments count from the first connection.
            (STATE, &[state, _])
                if state == State::Connected as u64 && is_first == 1 && !self.has_connected =>
            {
                self.has_connected = true;
                (tally.first_gpu.rpcs, tally.first_gpu.doorbells) = (0, 0);
            }
            (gpu::RPC, _) => tally.first_gpu.rpcs += is_first,
            (gpu::DOORBELL, _) => tally.first_gpu.doorbells += is_first,
            (gpu::KERNEL, &[_, _, busy, _]) if is_working => {
                tally.kernel_time += busy;
                self.engines.add(end.saturating_sub(busy), end);
            }
            (gpu::COPY, &[_, _, start, bytes, _]) if is_working => {
                tally.copied_bytes += bytes;
                self.copies.add(start, end);
                self.engines.add(start, end);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::gpu::{COPY, KERNEL};
    use super::*;

    #[test]
    fn overlapping_work_is_counted_once_and_the_rest_is_the_links() {
        let mut tallier = Tallier::default();
        let record = |end, kind, values| Record {
            time: Time::from_picos(end),
            unit: 0,
            kind,
            values,
            detail: &[],
        };
        tallier.observe(&record(5, &COPY, &[0, 0, 0, 999, 0]));
        tallier.set_working(true, Time::from_picos(10));
        tallier.observe(&record(40, &COPY, &[0, 0, 20, 100, 0]));
        tallier.observe(&record(50, &COPY, &[0, 0, 30, 100, 0]));
        tallier.observe(&record(70, &KERNEL, &[0, 45, 25, 0]));
        tallier.set_working(false, Time::from_picos(75));
        let Tally { copied_bytes, copy_time, kernel_time, link_time, .. } =
            tallier.tally(Time::ZERO);
        assert_eq!((copied_bytes, copy_time, kernel_time, link_time), (200, 30, 25, 15));
    }
}
