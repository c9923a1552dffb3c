//! The code that passes from warp to warp, and from round to round, as [`Block::turn`] would.
//!
//! [`Block::turn`]: crate::grid::block::Block::turn

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{Address, Area, Cond, Count, Graph, Int, Label, Pinned, Program, Value};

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
    let own = g.int_by(Int::Shl, W64, g.load(4, in_seat!(g, index)), 3);
    let base = g.int(Int::Add, W64, g.load(8, in_frame!(g, retired_by)), own);
    g.increase(Address { base, offset: 0, area: Area::Private }, instructions);
    g.increase(in_frame!(g, retired), instructions);
}

fn begin_turn(g: &Graph, due: Value, used: Value) {
    let offset =
        g.int_by(Int::Mul, W64, g.count(Count::TrailingZeros, W32, due), size_of::<Seat>() as u64);
    let seat = g.int(Int::Add, W64, g.load(8, in_frame!(g, seats)), offset);
    let field = |bytes, address: Address| g.load(bytes, Address { base: seat, ..address });
    g.store(4, in_frame!(g, due), g.int(Int::And, W32, due, g.int_by(Int::Sub, W32, due, 1)));
    g.set(Pinned::Registers, field(8, in_seat!(g, registers)));
    g.set(Pinned::Mask, field(4, in_seat!(g, mask)));
    g.set(Pinned::Used, used);
    g.set(Pinned::Seat, seat);
    g.dispatch(field(4, in_seat!(g, block)));
}

/// Starts a program. The table of its [dispatches](Graph::dispatch) must begin with the basic blocks.
pub fn begin(program: &mut Program, flushes: bool) -> TurnEnds {
    let [exited, arrived, paused, within, handed_back, round_over, another_round, drained] =
        [(); 8].map(|()| program.label());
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
        flushes.then(|| g.set_flushing(true));
        begin_turn(g, g.load(4, in_frame!(g, due)), g.load(8, in_frame!(g, used)));
    });
    for label in [exited, arrived, paused] {
        append(Some(label), &|g| {
            let (op, warps) = match label {
                _ if label == exited => (Int::AndNot, in_frame!(g, live)),
                _ if label == arrived => (Int::Or, in_frame!(g, arrived)),
                _ => (Int::Or, in_frame!(g, paused)),
            };
            g.store(4, warps, g.int(op, W32, g.load(4, warps), g.load(4, in_seat!(g, bit))));
            retire(g, g.pinned(Pinned::Used));
        });
        append(None, &|g| {
            let due = g.load(4, in_frame!(g, due));
            g.guard(g.compare_with(Cond::Eq, W32, due, 0), round_over);
            begin_turn(g, due, g.constant(0));
        });
    }
    append(Some(round_over), &|g| {
        g.guard(g.compare_with(Cond::Eq, W32, g.load(4, in_frame!(g, live)), 0), drained);
        let [retired, limit] = [in_frame!(g, retired), in_frame!(g, limit)].map(|it| g.load(8, it));
        g.branch(g.compare(Cond::Below, W64, retired, limit), another_round, drained);
    });
    // The barrier opens once no warp has merely paused.
    append(Some(another_round), &|g| {
        let [paused, arrived] =
            [in_frame!(g, paused), in_frame!(g, arrived)].map(|it| g.load(4, it));
        let opens = g.compare_with(Cond::Eq, W32, paused, 0);
        let [retired, waiting] =
            [in_frame!(g, retired), in_frame!(g, retired_waiting)].map(|it| g.load(8, it));
        g.store(8, in_frame!(g, worked_before), g.int(Int::Sub, W64, retired, waiting));
        g.store(4, in_frame!(g, arrived), g.select(W32, opens, g.constant(0), arrived));
        g.store(4, in_frame!(g, paused), g.constant(0));
        begin_turn(g, g.select(W32, opens, arrived, paused), g.constant(0));
    });
    append(Some(drained), &|g| leave(g, g.constant(Exit::Drained as u64)));
    for (label, exit) in [(within, Exit::Within), (handed_back, Exit::HandedBack)] {
        append(Some(label), &|g| {
            retire(g, g.pinned(Pinned::Used));
            g.store(8, in_frame!(g, used), g.pinned(Pinned::Used));
            g.store(4, in_frame!(g, warp), g.load(4, in_seat!(g, index)));
            let pc = g.int_by(Int::Shl, W64, g.pinned(Pinned::Registers), 32);
            leave(g, g.int_by(Int::Or, W64, pc, exit as u64));
        });
    }
    TurnEnds { exited, arrived, paused, within, handed_back }
}
