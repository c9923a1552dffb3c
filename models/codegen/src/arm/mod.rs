//! The assembler for 64-bit Arm with NEON, in the AAPCS64 convention. It needs only Armv8.0.
//!
//! It keeps `x16`, `x17`, `x24`, `v30` and `v31` for itself, and never touches `x18`, which macOS
//! reserves. The prologue saves the link register, so `x30` is free to hold a subroutine's way back.

mod encode;
mod scalar;
mod vector;

use encode::{ADD, ADD_IMMEDIATE, B, Code, POOL, SP, SPARE, SUBTRACT, Transfer, X, ZERO, address};

use crate::assembler::{Assembler, Memory, Operand};
use crate::node::{Form, Literal, Op};
use crate::{Bank, Int, Label, Pinned, Width};

/// `x19` to `x23`, in the order of [`Pinned`].
const PINNED: [u8; 5] = [19, 20, 21, 22, 23];
/// `x0` to `x15`, and `v0` to `v29`.
const SCALARS: u32 = (1 << 16) - 1;
const VECTORS: u32 = (1 << 30) - 1;
const FRAME_POINTER: u8 = 29;

const BL: u32 = 0x9400_0000;
const BLR: u32 = 0xd63f_0000;
const BR: u32 = 0xd61f_0000;
const RET: u32 = 0xd65f_03c0;
const ORN: u32 = 0x2a20_0000;
/// `ldr` of 32 bits, at a register plus four times another.
const LDR_INDEXED: u32 = 0xb860_7800;
const STP_X: u32 = 0xa900_0000;
const STP_D: u32 = 0x6d00_0000;
/// Turns `stp` into `ldp`.
const LOAD_PAIR: u32 = 1 << 22;

/// The first of each pair of registers that the stack keeps for the caller, from its frame record on.
const SAVED: [(u32, u8); 8] = [
    (STP_X, FRAME_POINTER),
    (STP_X, 19),
    (STP_X, 21),
    (STP_X, 23),
    (STP_D, 8),
    (STP_D, 10),
    (STP_D, 12),
    (STP_D, 14),
];
const STACK_BYTES: u32 = 16 * SAVED.len() as u32;

pub struct Arm {
    code: Code,
    /// The last graph's end, which is cheaper if it goes to the next one: the word and the label of a
    /// conditional branch, and where to go otherwise.
    ending: Option<(Option<(u32, Label)>, Label)>,
}

impl Arm {
    pub fn new() -> Self {
        let mut code = Code::default();
        code.two(ADD_IMMEDIATE | X | SUBTRACT | STACK_BYTES << 10, SP, SP);
        move_saved(&mut code, 0);
        code.two(ADD_IMMEDIATE | X, FRAME_POINTER, SP);
        scalar::load(&mut code, PINNED[0], Operand::Register(0));
        code.find_pool();
        Self { code, ending: None }
    }

    /// Emits the end that is waiting, and gives the code to go on with.
    fn code(&mut self, next: Option<Label>) -> &mut Code {
        self.code.keep_branches_in_reach();
        let (branch, otherwise) = match self.ending.take() {
            None => return &mut self.code,
            Some((Some((word, then)), otherwise)) if Some(then) == next => {
                (Some((scalar::opposite(word), otherwise)), then)
            }
            Some(ending) => ending,
        };
        if let Some((word, then)) = branch {
            self.code.branch(word, then);
        }
        if Some(otherwise) != next {
            self.code.jump(B, otherwise);
        }
        &mut self.code
    }
}

/// `direction` is zero to save them, or [`LOAD_PAIR`].
fn move_saved(code: &mut Code, direction: u32) {
    for (index, (word, first)) in (0..).zip(SAVED) {
        code.two(word | direction | (2 * index) << 15 | u32::from(first + 1) << 10, first, SP);
    }
}

fn call(code: &mut Code, offset: i32, result: u8, args: &[Operand]) {
    scalar::load(code, 0, Operand::Register(PINNED[0]));
    for (register, &from) in (1..).zip(args) {
        scalar::load(code, register, from);
    }
    code.transfer(Transfer::load(8, false), SPARE, (PINNED[0], offset));
    code.two(BLR, 0, SPARE);
    scalar::load(code, result, Operand::Register(0));
}

/// The table runs backwards from the pool, and each entry says how far before the pool its code is.
fn dispatch(code: &mut Code, index: u8) {
    code.three(ORN | X, SPARE, ZERO, index);
    code.three(LDR_INDEXED, SPARE, POOL, SPARE);
    code.three(ADD | X | SUBTRACT, SPARE, POOL, SPARE);
    code.two(BR, 0, SPARE);
}

fn epilogue(code: &mut Code, result: Operand) {
    scalar::load(code, 0, result);
    move_saved(code, LOAD_PAIR);
    code.two(ADD_IMMEDIATE | X | STACK_BYTES << 10, SP, SP);
    code.put(RET);
}

fn store(code: &mut Code, form: Form, to: (u8, i32), register: u8) {
    match form {
        Form::Scalar { bytes, .. } => code.transfer(Transfer::store(bytes), register, to),
        _ => vector::store(code, form, to, register),
    }
}

impl Assembler for Arm {
    fn registers(&self, bank: Bank) -> u32 {
        match bank {
            Bank::Scalar => SCALARS,
            Bank::Vector => VECTORS,
            Bank::Mask => 0,
        }
    }

    fn pinned(&self, register: Pinned) -> u8 {
        PINNED[register as usize]
    }

    fn takes_immediate(&self, op: Op, index: usize, value: u64) -> bool {
        let fits = |op, width| scalar::with_immediate(op, width, value).is_some();
        match (op, index) {
            (Op::Scalar(op, width), 1) => fits(op, width),
            (Op::Choose(_, width) | Op::Guard(_, width, _) | Op::Branch(_, width, ..), 1) => {
                fits(Int::Sub, width)
            }
            (Op::Increase(_), 1) => fits(Int::Add, Width::W64),
            (Op::Store(Form::Scalar { .. }, ..), 1) | (Op::Choose(..), 3) => value == 0,
            (Op::Choose(..), 2) | (Op::Return, _) => true,
            _ => false,
        }
    }

    /// No arithmetic reads memory. But indices that are a literal can be prepared while assembling.
    fn takes_memory(&self, op: Op, index: usize, _: Form) -> bool {
        op == Op::Permute && index == 1
    }

    fn literal(&mut self, words: &Literal) -> u32 {
        self.code.literal(std::array::from_fn(|lane| words[lane]))
    }

    fn load(&mut self, bank: Bank, register: u8, from: Operand) {
        match bank {
            Bank::Scalar => scalar::load(self.code(None), register, from),
            _ => vector::load(self.code(None), register, from),
        }
    }

    fn store(&mut self, to: Memory, register: u8) {
        store(self.code(None), to.form, address(to.base, to.offset), register);
    }

    fn emit(&mut self, op: Op, result: u8, args: &[Operand]) {
        let (code, at) = (self.code(None), |index: usize| register(args[index]));
        match op {
            Op::Scalar(op, width) => scalar::operate(code, op, width, result, at(0), args[1]),
            Op::Extend { bits, signed } => scalar::extend(code, bits, signed, result, at(0)),
            Op::Count(count, width) => scalar::count(code, count, width, result, at(0)),
            Op::Choose(cond, width) => scalar::choose(code, cond, width, result, args),
            Op::Store(form @ Form::Scalar { .. }, offset, _) => {
                store(code, form, (at(0), offset), scalar::register_or_zero(args[1]))
            }
            Op::Prefetch(offset) => code.transfer(Transfer::PREFETCH, 0, (at(0), offset)),
            Op::Increase(offset) => scalar::increase(code, (at(0), offset), args[1]),
            Op::Guard(cond, width, label) => {
                let word = scalar::test(code, cond, width, args);
                code.branch(word, label);
            }
            Op::Branch(cond, width, then, otherwise) => {
                let word = scalar::test(code, cond, width, args);
                self.ending = Some((Some((word, then)), otherwise));
            }
            Op::Jump(label) => self.ending = Some((None, label)),
            // It never flushes, so the mode stays the caller's.
            Op::SaveMode => {}
            Op::Call(offset) => call(code, offset, result, args),
            Op::Run(label) => code.jump(BL, label),
            Op::Back => code.put(RET),
            Op::Dispatch => dispatch(code, at(0)),
            Op::Return => epilogue(code, args[0]),
            _ => vector::emit(code, op, result, args),
        }
    }

    fn bind(&mut self, label: Label) {
        self.code(Some(label)).bind(label);
    }

    fn finish(mut self: Box<Self>, table: &[Label]) -> Vec<u8> {
        self.code(None);
        self.code.finish(table)
    }
}

fn register(operand: Operand) -> u8 {
    let Operand::Register(register) = operand else { unreachable!("{operand:?} is no register") };
    register
}
