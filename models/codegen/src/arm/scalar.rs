//! Instructions on the general registers.

use super::encode::{
    ADD, ADD_IMMEDIATE, B_COND, CBZ, Code, SPARE, SUBTRACT, Transfer, X, ZERO, address,
};
use super::register;
use crate::Width::{W32, W64};
use crate::assembler::{Memory, Operand};
use crate::node::Form;
use crate::{Cond, Count, Int, Width};

const ORR: u32 = 0x2a00_0000;
const UDIV: u32 = 0x1ac0_0800;
const SDIV: u32 = 0x1ac0_0c00;
const MSUB: u32 = 0x1b00_8000;
const SBFM: u32 = 0x1300_0000;
const UBFM: u32 = 0x5300_0000;
const RBIT: u32 = 0x5ac0_0000;
const CLZ: u32 = 0x5ac0_1000;
const CSEL: u32 = 0x1a80_0000;
const CSINV: u32 = 0x5a80_0000;
/// Makes an addition or a subtraction set the flags.
pub const SET_FLAGS: u32 = 1 << 29;

fn size(width: Width) -> u32 {
    if width == W64 { X } else { 0 }
}

/// It leaves the flags alone.
pub fn load(code: &mut Code, to: u8, from: Operand) {
    match from {
        Operand::Register(register) if register == to => {}
        Operand::Register(register) => code.three(ORR | X, to, ZERO, register),
        Operand::Immediate(value) => code.constant(to, value),
        Operand::Memory(Memory { base, offset, form }) => {
            let Form::Scalar { bytes, signed } = form else {
                unreachable!("{form:?} is no scalar")
            };
            code.transfer(Transfer::load(bytes, signed), to, address(base, offset));
        }
    }
}

/// The register of an operand that has one or is zero.
pub fn register_or_zero(operand: Operand) -> u8 {
    if operand == Operand::Immediate(0) { ZERO } else { register(operand) }
}

/// The instruction that has `value` as its second operand, if there is one.
pub fn with_immediate(op: Int, width: Width, value: u64) -> Option<u32> {
    let (value, last) = (value & width.ones(), width.bits() - 1);
    let (negated, amount) = (value.wrapping_neg() & width.ones(), value as u32 & last);
    let sum = |plus, minus| {
        let word = twelve_bits(plus).or_else(|| Some(twelve_bits(minus)? | SUBTRACT))?;
        Some(ADD_IMMEDIATE | size(width) | word)
    };
    match op {
        Int::Add => sum(value, negated),
        Int::Sub => sum(negated, value),
        Int::And => run_of_ones(0x1200_0000, width, value),
        Int::AndNot => run_of_ones(0x1200_0000, width, !value & width.ones()),
        Int::Or => run_of_ones(0x3200_0000, width, value),
        Int::Xor => run_of_ones(0x5200_0000, width, value),
        Int::Shl => Some(bitfield(UBFM, width, amount.wrapping_neg() & last, last - amount)),
        Int::Shr => Some(bitfield(UBFM, width, amount, last)),
        Int::Sar => Some(bitfield(SBFM, width, amount, last)),
        _ => None,
    }
}

/// The immediate of an addition, which may be shifted up by 12 bits.
fn twelve_bits(value: u64) -> Option<u32> {
    if value >> 12 == 0 {
        Some((value as u32) << 10)
    } else {
        (value & !0xff_f000 == 0).then_some(1 << 22 | (value as u32 >> 12) << 10)
    }
}

/// A logical instruction whose immediate is one rotated run of ones. Repeated runs are left out.
fn run_of_ones(word: u32, width: Width, value: u64) -> Option<u32> {
    let rotated = (value << 1 | value >> (width.bits() - 1)) & width.ones();
    let starts = value & !rotated;
    let rotation = (width.bits() - starts.trailing_zeros().min(width.bits())) % width.bits();
    starts.is_power_of_two().then(|| bitfield(word, width, rotation, value.count_ones() - 1))
}

fn bitfield(word: u32, width: Width, immr: u32, imms: u32) -> u32 {
    word | size(width) | u32::from(width == W64) << 22 | immr << 16 | imms << 10
}

pub fn operate(code: &mut Code, op: Int, width: Width, result: u8, a: u8, b: Operand) {
    if let Operand::Immediate(value) = b {
        return code.two(with_immediate(op, width, value).expect("it was taken"), result, a);
    }
    let b = register(b);
    let word = match op {
        Int::Add => ADD,
        Int::Sub => ADD | SUBTRACT,
        Int::Mul => 0x1b00_7c00,
        Int::And => 0x0a00_0000,
        Int::AndNot => 0x0a20_0000,
        Int::Or => ORR,
        Int::Xor => 0x4a00_0000,
        Int::Shl => 0x1ac0_2000,
        Int::Shr => 0x1ac0_2400,
        Int::Sar => 0x1ac0_2800,
        Int::Div { signed: false } => UDIV,
        Int::Div { signed: true } => SDIV,
        Int::Rem { signed } => {
            operate(code, Int::Div { signed }, width, SPARE, a, Operand::Register(b));
            return code.three(MSUB | size(width) | u32::from(a) << 10, result, SPARE, b);
        }
        _ => unreachable!("{op:?} is not for scalars"),
    };
    code.three(word | size(width), result, a, b);
}

pub fn extend(code: &mut Code, bits: u8, signed: bool, result: u8, value: u8) {
    let word = if signed { SBFM } else { UBFM };
    code.two(bitfield(word, W64, 0, u32::from(bits) - 1), result, value);
}

pub fn count(code: &mut Code, count: Count, width: Width, result: u8, value: u8) {
    match count {
        Count::Ones => super::vector::count_ones(code, width, result, value),
        Count::LeadingZeros => code.two(CLZ | size(width), result, value),
        Count::TrailingZeros => {
            code.two(RBIT | size(width), result, value);
            code.two(CLZ | size(width), result, result);
        }
    }
}

pub fn increase(code: &mut Code, at: (u8, i32), amount: Operand) {
    code.transfer(Transfer::load(8, false), SPARE, at);
    operate(code, Int::Add, W64, SPARE, SPARE, amount);
    code.transfer(Transfer::store(8), SPARE, at);
}

/// Sets the flags, and gives the code of the condition.
fn compare(code: &mut Code, cond: Cond, width: Width, args: &[Operand]) -> u32 {
    let a = register(args[0]);
    match args[1] {
        // Adding the negation sets the same flags as subtracting does, for every number but zero.
        Operand::Immediate(value) => {
            let word = with_immediate(Int::Sub, width, value).expect("it was taken");
            let sign = if value & width.ones() == 0 { SUBTRACT } else { 0 };
            code.two(word | sign | SET_FLAGS, ZERO, a);
        }
        b => code.three(ADD | SUBTRACT | SET_FLAGS | size(width), ZERO, a, register(b)),
    }
    [0, 1, 0xb, 0xa, 0xd, 0xc, 3, 2, 9, 8][cond as usize]
}

/// Prepares for a branch on a comparison, and gives its word.
pub fn test(code: &mut Code, cond: Cond, width: Width, args: &[Operand]) -> u32 {
    if matches!(cond, Cond::Eq | Cond::Ne) && args[1] == Operand::Immediate(0) {
        return CBZ
            | size(width)
            | u32::from(cond == Cond::Ne) << 24
            | u32::from(register(args[0]));
    }
    B_COND | compare(code, cond, width, args)
}

/// The branch that is taken when this one is not.
pub fn opposite(branch: u32) -> u32 {
    branch ^ if branch >> 24 == B_COND >> 24 { 1 } else { 1 << 24 }
}

pub fn choose(code: &mut Code, cond: Cond, width: Width, result: u8, args: &[Operand]) {
    let (holds, otherwise) = (compare(code, cond, width, args), register_or_zero(args[3]));
    let then = match args[2] {
        // `csetm`.
        Operand::Immediate(ones) if ones == W32.ones() && otherwise == ZERO => {
            return code.three(CSINV | (holds ^ 1) << 12, result, ZERO, ZERO);
        }
        Operand::Immediate(value) if value != 0 => {
            code.constant(SPARE, value);
            SPARE
        }
        then => register_or_zero(then),
    };
    code.three(CSEL | X | holds << 12, result, then, otherwise);
}
