//! What an input has reached: LLVM's counters of edges, and what the rig saw of the driver.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use egpusim_testbed::Reached;

/// Counters are looked at a cache line at a time, since nearly all are zero.
type Line = [AtomicU64; 8];

/// Each counter has a feature for each order of magnitude.
const CLASSES: usize = 8;

/// Empty in a build without coverage.
static COUNTERS: OnceLock<&'static [Line]> = OnceLock::new();

thread_local! {
    static NOTED: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
}

/// Each instrumented module calls this before `main`, with the bounds of the one section.
#[expect(unsafe_code, reason = "this is a C interface")]
#[unsafe(no_mangle)]
unsafe extern "C" fn __sanitizer_cov_8bit_counters_init(start: *mut u8, end: *mut u8) {
    let first = start.wrapping_add(start.align_offset(align_of::<Line>()));
    let lines = end.addr().saturating_sub(first.addr()) / size_of::<Line>();
    // SAFETY: the section is static, and this is an aligned part of it. Only the thread that runs
    // an input reads it, between that input's writes.
    _ = COUNTERS.set(unsafe { std::slice::from_raw_parts(first.cast(), lines) });
}

fn counters() -> &'static [Line] {
    COUNTERS.get().copied().unwrap_or_default()
}

/// Counts what a driver did. One in C has no other counters.
pub fn note(reached: Reached) {
    let features = reached.into_firsts().into_iter().map(|(hash, _)| u32::from(hash));
    NOTED.with_borrow_mut(|noted| noted.extend(features));
}

#[cfg(test)]
pub fn note_feature(feature: u32) {
    NOTED.with_borrow_mut(|noted| noted.push(feature));
}

/// Shows `each` the features that have been reached since the last call.
fn drain(mut each: impl FnMut(u32)) {
    for (number, line) in counters().iter().enumerate() {
        let [a, b, c, d, e, f, g, h] = line.each_ref().map(|word| word.load(Relaxed));
        if a | b | c | d | e | f | g | h == 0 {
            continue;
        }
        for (place, word) in line.iter().enumerate() {
            let mut counts = word.load(Relaxed);
            word.store(0, Relaxed);
            while counts != 0 {
                let shift = counts.trailing_zeros() & !7;
                let counter = (number * line.len() + place) * 8 + shift as usize / 8;
                let class = ((counts >> shift) as u8).ilog2() as usize;
                each((Reached::FEATURES + counter * CLASSES + class) as u32);
                counts &= !(0xff << shift);
            }
        }
    }
    NOTED.take().into_iter().for_each(each);
}

/// Forgets what has been reached so far.
pub fn clear() {
    for line in counters() {
        if line.iter().fold(0, |any, word| any | word.load(Relaxed)) != 0 {
            line.iter().for_each(|word| word.store(0, Relaxed));
        }
    }
    NOTED.take();
}

/// The features that some input has reached.
pub struct Known(Vec<u8>);

impl Default for Known {
    fn default() -> Self {
        Self(vec![0; Reached::FEATURES / CLASSES + size_of_val(counters())])
    }
}

impl Known {
    /// Takes what has been reached since the last call, and gives the part that is not known.
    pub fn take_news(&self) -> Vec<u32> {
        let mut news = Vec::new();
        drain(|feature| {
            if self.0[feature as usize / CLASSES] & 1 << (feature % 8) == 0 {
                news.push(feature);
            }
        });
        news
    }

    /// Whether any of them was new.
    pub fn add(&mut self, features: &[u32]) -> bool {
        let mut is_new = false;
        for &feature in features {
            let (byte, bit) = (&mut self.0[feature as usize / CLASSES], 1 << (feature % 8));
            is_new |= *byte & bit == 0;
            *byte |= bit;
        }
        is_new
    }

    /// How many edges, and things that the rig saw, have been reached at all.
    pub fn edges(&self) -> usize {
        let (noted, counted) = self.0.split_at(Reached::FEATURES / CLASSES);
        let noted: usize = noted.iter().map(|byte| byte.count_ones() as usize).sum();
        noted + counted.iter().filter(|&&classes| classes != 0).count()
    }
}
