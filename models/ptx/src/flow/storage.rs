//! Gives each register of a function its place in a warp's register file.
//!
//! PTX has a new register for nearly every value, and most are dead a few instructions later. Those
//! that never outlive a basic block share places, which keeps the file in the host's caches.

use rustc_hash::FxHashMap;

use super::Draft;
use crate::ir::{Class, LANES, Reg, Value};

#[derive(Default)]
struct File {
    words: u32,
    /// Where the next predicate goes. Predicates share rows.
    predicate_word: u32,
    /// By class, the places that no register has now.
    vacant: [Vec<u32>; 3],
}

impl File {
    fn extend(&mut self, class: Class) -> u32 {
        let (row, mut word) = (LANES as u32, self.words);
        match class {
            Class::Narrow => self.words += row,
            Class::Wide => self.words += 2 * row,
            Class::Pred => {
                if self.predicate_word.is_multiple_of(row) {
                    self.words += row;
                } else {
                    word = self.predicate_word;
                }
                self.predicate_word = word + 1;
            }
        }
        word
    }
}

/// Where a register appears.
struct Span {
    /// `None` if it is needed in more than one.
    block: Option<usize>,
    last: usize,
    word: Option<u32>,
}

/// Sets [`Reg::word`] everywhere, and gives the size of the file.
pub fn place_registers(blocks: &mut [Draft], live_in: &mut [Vec<Reg>]) -> u32 {
    let mut spans = FxHashMap::<u32, Span>::default();
    for (block, draft) in blocks.iter().enumerate() {
        for (last, instr) in draft.code.iter().enumerate() {
            for reg in instr.reads().chain(instr.destinations.iter().copied()) {
                let first = Span { block: Some(block), last, word: None };
                let span = spans.entry(reg.index).or_insert(first);
                (span.block, span.last) = (span.block.filter(|&only| only == block), last);
            }
        }
    }
    let mut file = File::default();
    for reg in live_in.iter_mut().flatten() {
        let span = spans.get_mut(&reg.index).expect("what is live is read");
        span.block = None;
        reg.word = *span.word.get_or_insert_with(|| file.extend(reg.class));
    }
    let mut ended = Vec::new();
    for (at, instr) in blocks.iter_mut().flat_map(|block| block.code.iter_mut().enumerate()) {
        let read = instr.sources.iter_mut().filter_map(|source| match &mut source.value {
            Value::Reg(reg) => Some(reg),
            _ => None,
        });
        for reg in read.chain(&mut instr.destinations) {
            let span = spans.get_mut(&reg.index).expect("every register has a span");
            let vacant = &mut file.vacant[reg.class as usize];
            let reused =
                if span.word.is_none() && span.block.is_some() { vacant.pop() } else { None };
            reg.word =
                *span.word.get_or_insert_with(|| reused.unwrap_or_else(|| file.extend(reg.class)));
            if span.last == at && span.block.take().is_some() {
                ended.push(*reg);
            }
        }
        for reg in ended.drain(..) {
            file.vacant[reg.class as usize].push(reg.word);
        }
    }
    file.words
}
