//! Instructions on the general registers.

use super::encode::{Code, Place, RAX, RDX, Rm, Vex};
use super::register;
use crate::assembler::Operand;
use crate::node::Form;
use crate::{Cond, Count, Int, Width};

/// The numbers that tell apart the instructions of the first arithmetic group.
const ADD: u8 = 0;
const OR: u8 = 1;
const AND: u8 = 4;
const SUB: u8 = 5;
const XOR: u8 = 6;
const CMP: u8 = 7;

/// It leaves the flags alone.
pub fn load(code: &mut Code, to: u8, from: Operand) {
    match from {
        Operand::Register(register) if register == to => {}
        Operand::Immediate(value) => {
            let is_long = value > u32::MAX.into();
            code.put(&[0x40 | u8::from(is_long) << 3 | to >> 3, 0xb8 | to & 7]);
            code.put(&value.to_le_bytes()[..if is_long { 8 } else { 4 }]);
        }
        Operand::Memory(memory) if let Form::Scalar { bytes, signed } = memory.form => {
            extend(code, 8 * bytes, signed, to, Rm::of(from));
        }
        _ => extend(code, 64, false, to, Rm::of(from)),
    }
}

pub fn extend(code: &mut Code, bits: u8, signed: bool, to: u8, from: Rm) {
    let opcode: &[u8] = match (bits, signed) {
        (8, false) => &[0x0f, 0xb6],
        (8, true) => &[0x0f, 0xbe],
        (16, false) => &[0x0f, 0xb7],
        (16, true) => &[0x0f, 0xbf],
        (32, true) => &[0x63],
        _ => &[0x8b],
    };
    code.plain(signed || bits == 64, opcode, to, from, &[]);
}

pub fn store(code: &mut Code, bytes: u8, to: Rm, value: Operand) {
    if bytes == 2 {
        code.put(&[0x66]);
    }
    match value {
        Operand::Immediate(value) => {
            code.plain(bytes == 8, &[0xc7], 0, to, &(value as u32).to_le_bytes())
        }
        _ => code.plain(
            bytes == 8,
            &[if bytes == 1 { 0x88 } else { 0x89 }],
            register(value),
            to,
            &[],
        ),
    }
}

fn with_immediate(code: &mut Code, group: u8, w: bool, to: Rm, value: u64) {
    match i8::try_from(value as i32) {
        Ok(short) => code.plain(w, &[0x83], group, to, &[short as u8]),
        Err(_) => code.plain(w, &[0x81], group, to, &(value as u32).to_le_bytes()),
    }
}

fn arithmetic(code: &mut Code, group: u8, w: bool, to: u8, operand: Operand) {
    match operand {
        Operand::Immediate(value) => with_immediate(code, group, w, Rm::Register(to), value),
        _ => code.plain(w, &[group << 3 | 3], to, Rm::of(operand), &[]),
    }
}

pub fn increase(code: &mut Code, at: Rm, amount: Operand) {
    match amount {
        Operand::Immediate(value) => with_immediate(code, ADD, true, at, value),
        _ => code.plain(true, &[0x01], register(amount), at, &[]),
    }
}

pub fn operate(code: &mut Code, op: Int, width: Width, result: u8, [a, b]: [Operand; 2]) {
    let (w, first) = (width == Width::W64, register(a));
    match (op, b) {
        (Int::Add, Operand::Immediate(value)) => {
            code.plain(w, &[0x8d], result, Rm::at(first, value as i32), &[])
        }
        (Int::Add, Operand::Register(second)) => {
            let sum = Rm::Memory { base: first, index: Some((second, 0)), offset: 0 };
            code.plain(w, &[0x8d], result, sum, &[]);
        }
        (Int::Mul, Operand::Immediate(value)) => {
            code.plain(w, &[0x69], result, Rm::of(a), &(value as u32).to_le_bytes());
        }
        (Int::AndNot, _) => code.vex(Vex::new(0x38_f2).w(w), result, register(b), Rm::of(a)),
        (Int::Shl | Int::Shr | Int::Sar, _) => {
            let (group, by_register) = match op {
                Int::Shl => (4, 0x66_38_f7),
                Int::Shr => (5, 0xf2_38_f7),
                _ => (7, 0xf3_38_f7),
            };
            if let Operand::Immediate(amount) = b {
                load(code, result, a);
                code.plain(w, &[0xc1], group, Rm::Register(result), &[amount as u8]);
            } else {
                code.vex(Vex::new(by_register).w(w), result, register(b), Rm::of(a));
            }
        }
        (Int::Div { signed } | Int::Rem { signed }, _) => {
            load(code, RAX, a);
            if signed {
                code.put(&[0x40 | u8::from(w) << 3, 0x99]);
            } else {
                load(code, RDX, Operand::Immediate(0));
            }
            code.plain(w, &[0xf7], 6 + u8::from(signed), Rm::of(b), &[]);
            load(
                code,
                result,
                Operand::Register(if matches!(op, Int::Div { .. }) { RAX } else { RDX }),
            );
        }
        _ if b == Operand::Register(result) && first != result => {
            if op.commutes() {
                return operate(code, op, width, result, [b, a]);
            }
            operate(code, op, width, RAX, [a, b]);
            load(code, result, Operand::Register(RAX));
        }
        _ => {
            load(code, result, a);
            match op {
                Int::Mul => code.plain(w, &[0x0f, 0xaf], result, Rm::of(b), &[]),
                Int::Add => arithmetic(code, ADD, w, result, b),
                Int::Sub => arithmetic(code, SUB, w, result, b),
                Int::And => arithmetic(code, AND, w, result, b),
                Int::Or => arithmetic(code, OR, w, result, b),
                Int::Xor => arithmetic(code, XOR, w, result, b),
                _ => unreachable!("{op:?} is not for scalars"),
            }
        }
    }
}

pub fn count(code: &mut Code, count: Count, width: Width, result: u8, value: Operand) {
    let opcode = match count {
        Count::Ones => 0xb8,
        Count::TrailingZeros => 0xbc,
        Count::LeadingZeros => 0xbd,
    };
    code.put(&[0xf3]);
    code.plain(width == Width::W64, &[0x0f, opcode], result, Rm::of(value), &[]);
}

pub fn compare(code: &mut Code, width: Width, args: &[Operand]) {
    arithmetic(code, CMP, width == Width::W64, register(args[0]), args[1]);
}

fn condition_code(cond: Cond) -> u8 {
    [4, 5, 0xc, 0xd, 0xe, 0xf, 2, 3, 6, 7][cond as usize]
}

pub fn jump_if(code: &mut Code, cond: Cond, to: Place) {
    code.transfer(&[0x0f, 0x80 | condition_code(cond)], to);
}

pub fn choose(code: &mut Code, (cond, width): (Cond, Width), result: u8, args: &[Operand]) {
    compare(code, width, args);
    let then = match args[2] {
        Operand::Register(register) if register != result => register,
        other => {
            load(code, RAX, other);
            RAX
        }
    };
    load(code, result, args[3]);
    code.plain(true, &[0x0f, 0x40 | condition_code(cond)], result, Rm::Register(then), &[]);
}
