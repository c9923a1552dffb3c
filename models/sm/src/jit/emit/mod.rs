//! Turns a planned kernel into graphs for the code generator. Each instruction must give the bits
//! that [`crate::math`] and the interpreter give.

mod access;
mod approximate;
mod bits;
mod calls;
mod collective;
mod control;
mod convert;
mod float;
mod halves;
mod integer;
mod locate;
mod operands;
mod scalar;
mod segment;
mod tensor;
mod turns;

pub use control::kernel;
use egpusim_codegen::{Address, Area, Graph, Pinned, Value};
pub use float::gains_by_flushing;
pub use integer::has_scalar_form;

use super::frame::Frame;
use super::routines::{Routine, updates_in};
use super::shapes::Shapes;
use crate::interpreter::Row;
use crate::ir::{Instr, Op, Special};

/// The address of a field of the [`Frame`].
macro_rules! in_frame {
    ($graph:expr, $field:ident) => {
        $crate::jit::emit::field(
            $graph,
            egpusim_codegen::Pinned::Frame,
            std::mem::offset_of!($crate::jit::frame::Frame, $field),
        )
    };
}

/// The same for the running warp's [`Seat`](super::frame::Seat).
macro_rules! in_seat {
    ($graph:expr, $field:ident) => {
        $crate::jit::emit::field(
            $graph,
            egpusim_codegen::Pinned::Seat,
            std::mem::offset_of!($crate::jit::frame::Seat, $field),
        )
    };
}
use {in_frame, in_seat};

fn field(g: &Graph, base: Pinned, offset: usize) -> Address {
    Address { base: g.pinned(base), offset: offset as i32, area: Area::Private }
}

/// So many bytes from the running call's first register.
fn in_window(g: &Graph, offset: i32) -> Address {
    Address { base: g.pinned(Pinned::Registers), offset, area: Area::Registers }
}

/// What the pointer in a field points to.
fn behind(g: &Graph, pointer: Address, area: Area) -> Address {
    Address { base: g.load(8, pointer), offset: 0, area }
}

fn scratch(g: &Graph, row: usize) -> Address {
    in_frame!(g, scratch).plus(row * size_of::<Row>())
}

/// Calls a routine, or one of those that follow it.
fn call(g: &Graph, routine: Routine, further: usize, arguments: &[Value]) -> Value {
    g.call(
        std::mem::offset_of!(Frame, routines) + size_of::<usize>() * (routine as usize + further),
        arguments,
    )
}

/// Whether an instruction that does not transfer control has a compiled form.
pub fn is_compiled(instr: &Instr, shapes: &Shapes) -> bool {
    let has_form = match instr.op {
        Op::Int(op) => integer::is_compiled(op, instr, shapes),
        Op::Float(op, mode) => float::is_compiled(op, mode, instr),
        Op::Load(_) | Op::Store(_) | Op::Fence | Op::ActiveMask => true,
        Op::Atomic(_, place) | Op::Mbarrier(_, place) => updates_in(place.space),
        Op::Collective(op) => collective::is_compiled(op, instr, shapes),
        _ => false,
    };
    has_form && instr.specials().all(|special| special != Special::Sm)
}
