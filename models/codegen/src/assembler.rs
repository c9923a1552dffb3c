//! What the register allocator asks of a target.

use crate::node::{Form, Literal, Op};
use crate::{Bank, Label, Pinned};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Register(u8),
    /// This one of the program's literals.
    Literal(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub base: Base,
    pub offset: i32,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(u8),
    Memory(Memory),
    Immediate(u64),
}

/// It starts with the function's prologue, which puts the argument in [`Pinned::Frame`].
pub trait Assembler {
    /// A bit for each register that values can have. The assembler keeps a few for itself.
    fn registers(&self, bank: Bank) -> u32;

    fn pinned(&self, register: Pinned) -> u8;

    /// Whether argument `index` can be this constant, without a register.
    fn takes_immediate(&self, op: Op, index: usize, value: u64) -> bool;

    /// Whether argument `index` can be in memory. No more than one argument will be.
    fn takes_memory(&self, op: Op, index: usize, form: Form) -> bool;

    /// The number by which [`Base::Literal`] names a constant vector.
    fn literal(&mut self, words: &Literal) -> u32;

    /// Brings anything into a register.
    fn load(&mut self, bank: Bank, register: u8, from: Operand);

    fn store(&mut self, to: Memory, register: u8);

    /// `result` may be the register of any argument. Loads, constants and `Set` do not come here.
    fn emit(&mut self, op: Op, result: u8, args: &[Operand]);

    /// The next code is at `label`.
    fn bind(&mut self, label: Label);

    /// The code, which can run at any multiple of 64 bytes. `table` is for [`Op::Dispatch`].
    fn finish(self: Box<Self>, table: &[Label]) -> Vec<u8>;
}
