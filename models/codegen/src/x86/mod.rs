//! The assembler for x86-64 in the System V convention, with AVX2 or AVX-512.
//!
//! It keeps `rax`, `rdx`, the last two or three vector registers and `k7` for itself.

mod encode;
mod scalar;
mod vector;

use encode::{Code, Place, RAX, RDX, RSP, Rm, Vex};
use vector::Vectors;

use crate::assembler::{Assembler, Memory, Operand};
use crate::node::{Form, Literal, Op};
use crate::{Bank, Cond, Int, Label, Pinned, Target};

/// `rbx`, `rbp`, `r13`, `r14` and `r15`, in the order of [`Pinned`].
const PINNED: [u8; 5] = [3, 5, 13, 14, 15];
/// `rcx`, `rsi`, `rdi` and `r8` to `r12`.
const SCALARS: u32 = 0x1fc2;
const CALLEE_SAVED: [u8; 6] = [3, 5, 12, 13, 14, 15];
/// `rdi`, `rsi`, `rdx` and `rcx`.
const ARGUMENTS: [u8; 4] = [7, 6, 2, 1];
/// The stack has the caller's MXCSR and then room for one vector. This keeps it aligned for calls.
const STACK_BYTES: u8 = 56;
/// MXCSR with every exception masked, rounding to nearest, flush-to-zero and denormals-are-zero.
const FLUSHING_MODE: u32 = 0x9fc0;
const VZEROUPPER: [u8; 3] = [0xc5, 0xf8, 0x77];

pub struct X86 {
    code: Code,
    vectors: Vectors,
    /// The last graph's end, which is cheaper if it goes to the next one. The flags are set for it.
    ending: Option<(Option<(Cond, Label)>, Label)>,
}

impl X86 {
    pub fn new(target: Target) -> Self {
        let mut code = Code::default();
        for register in CALLEE_SAVED {
            code.put(&[0x40 | register >> 3, 0x50 | register & 7]);
        }
        code.plain(true, &[0x83], 5, Rm::Register(RSP), &[STACK_BYTES]);
        scalar::load(&mut code, PINNED[0], Operand::Register(ARGUMENTS[0]));

        Self { vectors: Vectors::new(target, &mut code), code, ending: None }
    }

    /// Emits the end that is waiting, and gives the code to go on with.
    fn code(&mut self, next: Option<Label>) -> &mut Code {
        let (branch, otherwise) = match self.ending.take() {
            None => return &mut self.code,
            Some((Some((cond, then)), otherwise)) if Some(then) == next => {
                (Some((cond.negated(), otherwise)), then)
            }
            Some(ending) => ending,
        };
        if let Some((cond, then)) = branch {
            scalar::jump_if(&mut self.code, cond, Place::Label(then));
        }
        if Some(otherwise) != next {
            self.code.transfer(&[0xe9], Place::Label(otherwise));
        }
        &mut self.code
    }
}

fn call(code: &mut Code, offset: i32, result: u8, args: &[Operand]) {
    for (&register, &from) in
        ARGUMENTS.iter().zip([Operand::Register(PINNED[0])].iter().chain(args))
    {
        scalar::load(code, register, from);
    }
    code.put(&VZEROUPPER);
    code.plain(false, &[0xff], 2, Rm::at(PINNED[0], offset), &[]);
    scalar::load(code, result, Operand::Register(RAX));
}

fn dispatch(code: &mut Code, index: Operand) {
    scalar::load(code, RAX, index);
    code.plain(true, &[0x8d], RDX, Rm::Near(Place::Table), &[]);
    code.plain(true, &[0x63], RAX, Rm::Memory { base: RDX, index: Some((RAX, 2)), offset: 0 }, &[]);
    code.plain(true, &[0x03], RAX, Rm::Register(RDX), &[]);
    code.plain(false, &[0xff], 4, Rm::Register(RAX), &[]);
}

fn epilogue(code: &mut Code, result: Operand) {
    scalar::load(code, RAX, result);
    code.put(&VZEROUPPER);
    code.plain(true, &[0x83], 0, Rm::Register(RSP), &[STACK_BYTES]);
    for register in CALLEE_SAVED.into_iter().rev() {
        code.put(&[0x40 | register >> 3, 0x58 | register & 7]);
    }
    code.put(&[0xc3]);
}

impl Assembler for X86 {
    fn registers(&self, bank: Bank) -> u32 {
        match bank {
            Bank::Scalar => SCALARS,
            Bank::Vector => self.vectors.registers(),
            Bank::Mask => 0b111_1110,
        }
    }

    fn pinned(&self, register: Pinned) -> u8 {
        PINNED[register as usize]
    }

    fn takes_immediate(&self, op: Op, index: usize, value: u64) -> bool {
        use Int::{Add, And, Mul, Or, Sar, Shl, Shr, Sub, Xor};
        let fits = |bits: u32| bits <= 32 || i32::try_from(value as i64).is_ok();
        match (op, index) {
            (Op::Scalar(Add | Sub | Mul | And | Or | Xor | Shl | Shr | Sar, width), 1)
            | (Op::Choose(_, width) | Op::Guard(_, width, _) | Op::Branch(_, width, ..), 1) => {
                fits(width.bits())
            }
            (Op::Store(Form::Scalar { bytes: bytes @ (4 | 8), .. }, ..), 1) => {
                fits(8 * u32::from(bytes))
            }
            (Op::Increase(_), 1) => fits(64),
            (Op::Choose(..), 2 | 3) | (Op::Return, _) => true,
            _ => false,
        }
    }

    fn takes_memory(&self, op: Op, index: usize, form: Form) -> bool {
        use Int::{Add, And, Mul, Or, Sub, Xor};
        match (op, form) {
            (Op::Scalar(Add | Sub | Mul | And | Or | Xor, width), Form::Scalar { bytes, .. })
            | (
                Op::Choose(_, width) | Op::Guard(_, width, _) | Op::Branch(_, width, ..),
                Form::Scalar { bytes, .. },
            ) => index == 1 && 8 * u32::from(bytes) >= width.bits(),
            _ => self.vectors.takes_memory(op, index, form),
        }
    }

    fn literal(&mut self, words: &Literal) -> u32 {
        self.code.literal(words)
    }

    fn load(&mut self, bank: Bank, register: u8, from: Operand) {
        let vectors = self.vectors;
        match bank {
            Bank::Scalar => scalar::load(self.code(None), register, from),
            _ => vectors.on(self.code(None)).load(register, from),
        }
    }

    fn store(&mut self, to: Memory, register: u8) {
        let (vectors, place) = (self.vectors, Rm::of(Operand::Memory(to)));
        match to.form {
            Form::Scalar { bytes, .. } => {
                scalar::store(self.code(None), bytes, place, Operand::Register(register))
            }
            form => vectors.on(self.code(None)).store(form, place, register),
        }
    }

    fn emit(&mut self, op: Op, result: u8, args: &[Operand]) {
        let vectors = self.vectors;
        let code = self.code(None);
        match op {
            Op::Scalar(op, width) => scalar::operate(code, op, width, result, [args[0], args[1]]),
            Op::Extend { bits, signed } => {
                scalar::extend(code, bits, signed, result, Rm::of(args[0]))
            }
            Op::Count(count, width) => scalar::count(code, count, width, result, args[0]),
            Op::Choose(cond, width) => scalar::choose(code, (cond, width), result, args),
            Op::Store(Form::Scalar { bytes, .. }, offset, _) => {
                scalar::store(code, bytes, Rm::at(register(args[0]), offset), args[1]);
            }
            Op::Increase(offset) => {
                scalar::increase(code, Rm::at(register(args[0]), offset), args[1])
            }
            Op::Prefetch(offset) => {
                code.plain(false, &[0x0f, 0x18], 1, Rm::at(register(args[0]), offset), &[])
            }
            Op::Guard(cond, width, label) => {
                scalar::compare(code, width, args);
                scalar::jump_if(code, cond, Place::Label(label));
            }
            Op::Branch(cond, width, then, otherwise) => {
                scalar::compare(code, width, args);
                self.ending = Some((Some((cond, then)), otherwise));
            }
            Op::Jump(label) => self.ending = Some((None, label)),
            // `stmxcsr`.
            Op::SaveMode => code.vex(Vex::new(0x0f_ae), 3, 0, Rm::at(RSP, 0)),
            Op::Flush(flushes) => {
                let mode = if flushes {
                    Rm::literal(code.literal(&[FLUSHING_MODE; 16]))
                } else {
                    Rm::at(RSP, 0)
                };
                // `ldmxcsr`.
                code.vex(Vex::new(0x0f_ae), 2, 0, mode);
            }
            Op::Call(offset) => call(code, offset, result, args),
            Op::Run(label) => code.transfer(&[0xe8], Place::Label(label)),
            Op::Back => code.put(&[0xc3]),
            Op::Dispatch => dispatch(code, args[0]),
            Op::Return => epilogue(code, args[0]),
            _ => vectors.on(code).emit(op, result, args),
        }
    }

    fn bind(&mut self, label: Label) {
        self.code(Some(label)).bind(Place::Label(label));
    }

    fn finish(mut self: Box<Self>, table: &[Label]) -> Vec<u8> {
        let vectors = self.vectors;
        vectors.on(self.code(None)).far_gather();
        self.code.finish(table)
    }
}

fn register(operand: Operand) -> u8 {
    let Operand::Register(register) = operand else { unreachable!("{operand:?} is no register") };
    register
}
