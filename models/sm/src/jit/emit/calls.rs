//! Calls and returns. A callee's window and frame lie just after its caller's, as the interpreter
//! would have put them. If either has no room there yet, the interpreter makes the call.

use std::collections::BTreeMap;

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{Address, Area, Cond, Count, Graph, Int, Label, Pinned, Value};

use super::control::{Compiler, end_turn};
use super::operands::{Emitter, Known};
use super::{call, in_seat, in_window};
use crate::interpreter::{Row, WARP_FUEL, Window, site_of};
use crate::ir::{Class, Function, Slot};
use crate::jit::frame::Link;
use crate::jit::routines::Routine;
use crate::jit::shapes::Affine;

const ROW_BYTES: u64 = size_of::<Row>() as u64;
/// A larger frame is zeroed by a routine.
const MOST_ZEROED_WORDS: u32 = 24;
/// More functions than this that a pointer may lead to are left to the interpreter.
const MOST_CALLEES: usize = 256;

impl Compiler<'_> {
    /// The functions that compiled code can call from a block. Their frames all begin alike.
    fn callees(&self, block: u32) -> Vec<usize> {
        let (kernel, site) = (self.kernel, site_of(self.kernel, block));
        let known = self.plan.shapes.usage.constant(kernel.transfer(block).sources[0]);
        let fits = |own: &[Slot], given: &[Slot]| {
            own.iter().map(|it| it.bytes).eq(given.iter().map(|it| it.bytes))
        };
        let mut callees = Vec::from_iter((0..kernel.functions.len() - 1).filter(|&index| {
            let Function { address, parameters, results, .. } = &kernel.functions[index];
            known.map_or(
                fits(parameters, &site.arguments) && fits(results, &site.results),
                |known| known == *address,
            )
        }));
        let layout =
            |index: usize| (&kernel.functions[index].parameters, &kernel.functions[index].results);
        let first = callees.first().map(|&first| layout(first));
        callees.retain(|&index| Some(layout(index)) == first && !self.plan.grows_frames);
        callees.truncate(MOST_CALLEES);
        callees
    }

    pub fn call(&mut self, block: u32, start: Option<Label>) {
        let (kernel, labels, callees) = (self.kernel, self.labels, self.callees(block));
        let (caller, site) =
            (&kernel.functions[labels.kernel.function_of(block)], site_of(kernel, block));
        let (interpreted, again, source) =
            (self.leave_at_end(block), self.program.label(), kernel.transfer(block).sources[0]);
        let Some(first) = callees.first().map(|&first| &kernel.functions[first]) else {
            self.plain(start, block, |e| e.g.jump(interpreted));
            return self
                .plain(Some(labels.returns[block as usize]), block, |e| e.g.jump(interpreted));
        };
        let is_direct = self.plan.shapes.usage.constant(source).is_some();
        let window_bytes = Window::of(caller).rows as u64 * ROW_BYTES;
        self.plain(start, block, |_| {});

        let mut next = again;
        for &index in &callees {
            let (callee, other, own) =
                (&kernel.functions[index], self.program.label(), self.program.label());
            let callee_bytes = Window::of(callee).rows as u64 * ROW_BYTES;
            let together = |e: &Emitter| {
                if is_direct { e.g.pinned(Pinned::Mask) } else { e.lanes_calling(callee.address) }
            };
            // As in the interpreter, the first lane's function is called first.
            self.plain(Some(next), block, |e| {
                let (g, mask) = (e.g, e.g.pinned(Pinned::Mask));
                let first =
                    g.int(Int::Shr, W32, together(e), g.count(Count::TrailingZeros, W32, mask));
                g.branch(
                    if is_direct { g.constant(1) } else { g.int_by(Int::And, W32, first, 1) },
                    own,
                    other,
                );
            });
            self.emit(Some(own), block, interpreted, |e| {
                let g = e.g;
                let registers = g.int_by(Int::Add, W64, g.pinned(Pinned::Registers), window_bytes);
                let (frame, rows_end) = (
                    g.load(4, in_seat!(g, frame_end)),
                    g.int_by(Int::Add, W64, registers, callee_bytes),
                );
                let frame_end = g.int_by(Int::Add, W32, frame, callee.frame_bytes.into());
                e.give_up_if(g.compare(
                    Cond::Above,
                    W64,
                    rows_end,
                    g.load(8, in_seat!(g, registers_end)),
                ));
                e.give_up_if(g.compare(
                    Cond::Above,
                    W32,
                    frame_end,
                    g.load(4, in_seat!(g, local_capacity)),
                ));
                let link = |link: Link, value| {
                    g.store(4, in_window(g, window_bytes as i32 + link.offset()), value)
                };
                link(Link::Caller, g.constant(block.into()));
                link(Link::Pending, g.int(Int::AndNot, W32, g.pinned(Pinned::Mask), together(e)));
                e.fill_frame(caller.frame_bytes, &site.arguments, callee);
                g.store(4, in_seat!(g, frame), frame);
                g.store(4, in_seat!(g, frame_end), frame_end);
                g.store(8, in_seat!(g, registers), registers);
                g.set(Pinned::Mask, together(e));
                g.set(Pinned::Registers, registers);
                g.jump(labels.prologues[index]);
            });
            next = other;
        }
        self.plain(Some(next), block, |e| e.g.jump(interpreted));

        let (successor, settled) =
            (kernel.blocks[block as usize].successors[0], self.program.label());
        self.plain(Some(labels.returns[block as usize]), block, |e| {
            let g = e.g;
            let (registers, end) = (
                g.int_by(Int::Sub, W64, g.pinned(Pinned::Registers), window_bytes),
                g.load(4, in_seat!(g, frame)),
            );
            g.store(4, in_seat!(g, frame), g.int_by(Int::Sub, W32, end, caller.frame_bytes.into()));
            g.store(4, in_seat!(g, frame_end), end);
            g.store(8, in_seat!(g, registers), registers);
            g.set(Pinned::Registers, registers);
        });
        self.plain(None, block, |e| {
            let (g, returned) = (e.g, e.g.pinned(Pinned::Mask));
            e.take_results(caller.frame_bytes, &first.results, &site.results);
            labels.add_waiting(g, successor, returned);
            let pending = if is_direct {
                g.constant(0)
            } else {
                g.load(4, in_window(g, window_bytes as i32 + Link::Pending.offset()))
            };
            g.set(Pinned::Mask, pending);
            g.branch(pending, again, settled);
        });
        self.plain(Some(settled), block, |e| e.g.jump(labels.search(block, Some(successor))));
    }

    /// What a function does first, with its window and its frame in place.
    pub fn prologue(&mut self, index: usize) {
        let (labels, paused, blocks) =
            (self.labels, self.turns.paused, self.kernel.functions[index].blocks.clone());
        let spent = self.rare(blocks.start, |e| end_turn(e, blocks.start, paused));
        self.plain(Some(labels.prologues[index]), blocks.start, |e| {
            let (g, zero) = (e.g, e.g.constant(0));
            g.store(4, in_window(g, Link::Function.offset()), g.constant(index as u64));
            g.store(4, in_window(g, Link::Returned.offset()), zero);
            for &stop in e.plan.lanes.stops_in(blocks.clone()) {
                g.store(4, labels.waiting(g, stop), zero);
            }
            for &reg in &e.kernel.blocks[blocks.start as usize].live_in {
                e.define(
                    reg,
                    if reg.class == Class::Pred {
                        Known::Bits(zero)
                    } else {
                        Known::Scalar(Affine::UNIFORM, [zero; 2])
                    },
                    None,
                );
                e.keep(reg);
            }
            let is_spent = g.compare_with(Cond::AboveEq, W64, g.pinned(Pinned::Used), WARP_FUEL);
            g.branch(is_spent, spent, labels.starts[blocks.start as usize]);
        });
    }

    /// What it does when every lane has returned or exited. The interpreter ends the calls that it made.
    pub fn epilogue(&mut self, index: usize) {
        let (labels, last) = (self.labels, self.kernel.functions[index].blocks.end - 1);
        let (leave, blocks) = (self.leave_at_end(last), self.kernel.blocks.len() as u64);
        let at_floor = self.rare(last, |e| {
            e.g.set(Pinned::Mask, e.g.constant(0));
            e.g.jump(leave);
        });
        self.emit(Some(labels.epilogues[index]), last, at_floor, |e| {
            let g = e.g;
            e.give_up_if(g.compare(
                Cond::Eq,
                W64,
                g.pinned(Pinned::Registers),
                g.load(8, in_seat!(g, floor)),
            ));
            g.set(Pinned::Mask, g.load(4, in_window(g, Link::Returned.offset())));
            g.dispatch(g.int_by(
                Int::Add,
                W32,
                g.load(4, in_window(g, Link::Caller.offset())),
                blocks,
            ));
        });
    }
}

/// For each word of one frame that some slots are copied to, the pieces that make it: where each is in
/// the other frame, its place in the word, and its bytes.
fn pieces(from: &[Slot], to: &[Slot]) -> BTreeMap<u32, Vec<(u32, u32, u32)>> {
    let mut words = BTreeMap::<u32, Vec<_>>::new();
    for (from, to) in from.iter().zip(to) {
        let (mut done, bytes) = (0, from.bytes.min(to.bytes));
        while done < bytes {
            let (source, target) = (from.offset + done, to.offset + done);
            let piece = (bytes - done).min(4 - source % 4).min(4 - target % 4);
            words.entry(target / 4).or_default().push((source, target % 4, piece));
            done += piece;
        }
    }
    words
}

/// The first row of the running function's frame.
fn frame_rows(g: &Graph) -> Address {
    let offset = g.int_by(Int::Mul, W64, g.load(4, in_seat!(g, frame)), ROW_BYTES / 4);
    Address {
        base: g.int(Int::Add, W64, g.load(8, in_seat!(g, local)), offset),
        offset: 0,
        area: Area::Private,
    }
}

impl Emitter<'_> {
    /// The running lanes whose pointer is to a function.
    fn lanes_calling(&self, address: u64) -> Value {
        let (g, source) = (self.g, self.kernel.transfer(self.block).sources[0]);
        let is_its = |chunk| {
            g.join_masks(
                self.doubles(source, chunk)
                    .map(|half| g.compare_with(Cond::Eq, W64, half, address)),
            )
        };
        g.int(Int::And, W32, self.bits_of(&self.each_chunk(is_its)), g.pinned(Pinned::Mask))
    }

    /// A chunk of the word at an offset from the running function's frame.
    fn frame_word(&self, offset: u32, chunk: usize) -> Address {
        frame_rows(self.g).plus((offset / 4) as usize * size_of::<Row>() + 4 * chunk * self.lanes())
    }

    /// `word` with the pieces put in, which are in the frame at offset `from`.
    fn assemble(
        &self,
        mut word: Value,
        (from, pieces): (u32, &[(u32, u32, u32)]),
        chunk: usize,
    ) -> Value {
        let g = self.g;
        for &(source, place, bytes) in pieces {
            let mask = (u64::MAX >> (64 - 8 * bytes)) << (8 * place);
            let loaded = g.load_lanes(4, self.frame_word(from + source, chunk));
            let moved = g.int_by(
                Int::Shl,
                W32,
                g.int_by(Int::Shr, W32, loaded, (source % 4 * 8).into()),
                (8 * place).into(),
            );
            word = if bytes == 4 {
                moved
            } else {
                g.int(
                    Int::Or,
                    W32,
                    g.int_by(Int::And, W32, word, !mask),
                    g.int_by(Int::And, W32, moved, mask),
                )
            };
        }
        word
    }

    /// Gives a callee, whose frame is `at` so far from its caller's, its arguments and zeros.
    fn fill_frame(&self, at: u32, arguments: &[Slot], callee: &Function) {
        let (g, pieces, words) =
            (self.g, pieces(arguments, &callee.parameters), callee.frame_bytes / 4);
        if words > MOST_ZEROED_WORDS {
            let Address { base, offset, .. } = self.frame_word(at, 0);
            call(
                g,
                Routine::Clear,
                0,
                &[g.int_by(Int::Add, W64, base, offset as u64), g.constant(words.into())],
            );
        }
        for word in
            (0..words).filter(|word| words <= MOST_ZEROED_WORDS || pieces.contains_key(word))
        {
            self.each_chunk(|chunk| {
                let value = self.assemble(
                    g.constant(0),
                    (0, pieces.get(&word).map_or(&[], Vec::as_slice)),
                    chunk,
                );
                g.store_lanes(4, self.frame_word(at + 4 * word, chunk), value, None);
            });
        }
    }

    /// Copies the results of the lanes that have returned, from the frame that was `at` so far on.
    fn take_results(&self, at: u32, from: &[Slot], to: &[Slot]) {
        let g = self.g;
        for (word, pieces) in pieces(from, to) {
            self.each_chunk(|chunk| {
                let (to, returned) = (
                    self.frame_word(4 * word, chunk),
                    g.mask_of(g.pinned(Pinned::Mask), chunk * self.lanes()),
                );
                g.store_lanes(
                    4,
                    to,
                    self.assemble(g.load_lanes(4, to), (at, &pieces), chunk),
                    Some(returned),
                );
            });
        }
    }
}
