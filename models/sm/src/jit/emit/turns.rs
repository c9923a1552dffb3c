//! The code that passes from warp to warp, and from round to round, as [`Block::turn`] would.
//!
//! [`Block::turn`]: crate::grid::block::Block::turn

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{Address, Cond, Count, Graph, Int, Label, Pinned, Program, Value};

use super::{in_frame, in_seat};
use crate::jit::frame::{Exit, Seat};

/// The ways in which a turn ends. Unless the warp has exited, its seat must say where it goes on.
#[derive(Clone, Copy)]
pub struct TurnEnds {
    pub exited: Label,
    pub arrived: Label,
    pub paused: Label,
    /// With the program counter in [`Pinned::Registers`].
    pub within: Label,
    pub handed_back: Label,
}

/// Adds to the counts of what the block and the running warp have retired.
pub fn retire(g: &Graph, instructions: Value) {
    g.increase(in_seat!(g, retired), instructions);
    g.increase(in_frame!(g, retired), instructions);
}

/// The seat of the first of some warps.
fn first_of(g: &Graph, warps: Value) -> Value {
    let offset = g.int_by(
        Int::Mul,
        W64,
        g.count(Count::TrailingZeros, W32, warps),
        size_of::<Seat>() as u64,
    );
    g.int(Int::Add, W64, g.load(8, in_frame!(g, seats)), offset)
}

fn begin_turn(g: &Graph, seat: Value, used: Value) {
    let field = |bytes, address: Address| g.load(bytes, Address { base: seat, ..address });

    g.set(Pinned::Registers, field(8, in_seat!(g, registers)));
    g.set(Pinned::Mask, field(4, in_seat!(g, mask)));
    g.set(Pinned::Used, used);
    g.set(Pinned::Seat, seat);
    g.dispatch(field(4, in_seat!(g, block)));
}

/// Starts a program. The table of its [dispatches](Graph::dispatch) must begin with the basic blocks.
pub fn begin(program: &mut Program, flushes: bool) -> TurnEnds {
    let [exited, arrived, paused, within, handed_back] = [(); 5].map(|()| program.label());
    let [skip, round_over, another_round, drained] = [(); 4].map(|()| program.label());
    let mut append = |label, work: &dyn Fn(&Graph)| {
        let graph = program.graph();
        work(&graph);
        program.append(label, graph);
    };
    let leave = |g: &Graph, exit: Value| {
        flushes.then(|| g.set_flushing(false));
        g.return_with(exit);
    };
    append(None, &|g| {
        if flushes {
            g.save_mode();
            g.set_flushing(true);
        }
        begin_turn(g, first_of(g, g.load(4, in_frame!(g, due))), g.load(8, in_frame!(g, used)));
    });
    for label in [exited, arrived, paused] {
        append(Some(label), &|g| {
            let change = |op, warps| {
                g.store(4, warps, g.int(op, W32, g.load(4, warps), g.load(4, in_seat!(g, bit))))
            };
            (label == exited).then(|| change(Int::Xor, in_frame!(g, live)));
            (label == paused).then(|| change(Int::Or, in_frame!(g, paused)));
            retire(g, g.pinned(Pinned::Used));
        });
        // The next seat is nearly always the one, and a processor that guesses so need wait for nothing.
        append(None, &|g| {
            let is_due = g.int(
                Int::And,
                W32,
                g.load(4, in_frame!(g, due)),
                g.load(4, in_seat!(g, bit).plus(size_of::<Seat>())),
            );
            g.guard(g.compare_with(Cond::Eq, W32, is_due, 0), skip);
            begin_turn(
                g,
                g.int_by(Int::Add, W64, g.pinned(Pinned::Seat), size_of::<Seat>() as u64),
                g.constant(0),
            );
        });
    }
    append(Some(skip), &|g| {
        let later = g.int(
            Int::Shl,
            W32,
            g.constant(u64::from(u32::MAX - 1)),
            g.load(4, in_seat!(g, index)),
        );
        let due = g.int(Int::And, W32, later, g.load(4, in_frame!(g, due)));
        g.guard(g.compare_with(Cond::Eq, W32, due, 0), round_over);
        begin_turn(g, first_of(g, due), g.constant(0));
    });
    append(Some(round_over), &|g| {
        g.guard(g.compare_with(Cond::Eq, W32, g.load(4, in_frame!(g, live)), 0), drained);
        let [retired, limit] = [in_frame!(g, retired), in_frame!(g, limit)].map(|it| g.load(8, it));
        g.branch(g.compare(Cond::Below, W64, retired, limit), another_round, drained);
    });
    // The barrier opens once no warp has merely paused.
    append(Some(another_round), &|g| {
        let [paused, live] = [in_frame!(g, paused), in_frame!(g, live)].map(|it| g.load(4, it));
        let due = g.select(W32, g.compare_with(Cond::Eq, W32, paused, 0), live, paused);
        let [retired, waiting] =
            [in_frame!(g, retired), in_frame!(g, retired_waiting)].map(|it| g.load(8, it));
        g.store(8, in_frame!(g, worked_before), g.int(Int::Sub, W64, retired, waiting));
        g.store(4, in_frame!(g, due), due);
        g.store(4, in_frame!(g, paused), g.constant(0));
        begin_turn(g, first_of(g, due), g.constant(0));
    });
    append(Some(drained), &|g| leave(g, g.constant(Exit::Drained as u64)));
    for (label, exit) in [(within, Exit::Within), (handed_back, Exit::HandedBack)] {
        append(Some(label), &|g| {
            retire(g, g.pinned(Pinned::Used));
            g.store(8, in_frame!(g, used), g.pinned(Pinned::Used));
            g.store(8, in_frame!(g, warp), g.load(4, in_seat!(g, index)));
            let pc = g.int_by(Int::Shl, W64, g.pinned(Pinned::Registers), 32);
            leave(g, g.int_by(Int::Or, W64, pc, exit as u64));
        });
    }
    TurnEnds { exited, arrived, paused, within, handed_back }
}
