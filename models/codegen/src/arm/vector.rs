//! Instructions on vectors. A mask is a vector whose lanes are all ones or all zeros.

use super::encode::{ADD, ADD_IMMEDIATE, B, B_COND, Code, SPARE, Transfer, X, ZERO, address};
use super::register;
use super::scalar::SET_FLAGS;
use crate::Width::{W32, W64};
use crate::assembler::{Base, Memory, Operand};
use crate::node::{Form, Op};
use crate::{Cond, Conversion, Float, Int, Outcomes, Rounding, Width};

/// For values within one operation.
const FIRST: u8 = 30;
const SECOND: u8 = 31;

/// Where an instruction widens or narrows, this makes it use the upper half, as `xtn2` does.
const UPPER: u32 = 1 << 30;
/// Turns a signed instruction on integers into the unsigned one.
const UNSIGNED: u32 = 1 << 29;

// These take the size of their lanes from `sized`. Those that widen or narrow take the smaller.
const ADDP: u32 = 0x4e20_bc00;
const ADDV: u32 = 0x4e31_b800;
const CMEQ: u32 = 0x6e20_8c00;
const CMGT: u32 = 0x4e20_3400;
const NEG: u32 = 0x6e20_b800;
const SMULL: u32 = 0x0e20_c000;
const SSHL: u32 = 0x4e20_4400;
const UZP1: u32 = 0x4e00_1800;
const XTN: u32 = 0x0e21_2800;
const ZIP1: u32 = 0x4e00_3800;
/// Turns `uzp1` into `uzp2`, and `zip1` into `zip2`.
const OTHER_PART: u32 = 1 << 14;

const AND: u32 = 0x4e20_1c00;
const BIF: u32 = 0x6ee0_1c00;
const BIT: u32 = 0x6ea0_1c00;
const BSL: u32 = 0x6e60_1c00;
const CNT: u32 = 0x4e20_5800;
const DUP: u32 = 0x4e00_0c00;
const EOR: u32 = 0x6e20_1c00;
const LD1R: u32 = 0x4d40_c000;
const NOT: u32 = 0x6e20_5800;
const ORR: u32 = 0x4ea0_1c00;
const TBL: u32 = 0x4e00_0000;
const TBZ: u32 = 0x3600_0000;
const FMOV_FROM_W: u32 = 0x1e27_0000;
const FMOV_FROM_X: u32 = 0x9e67_0000;
const FMOV_TO_W: u32 = 0x1e26_0000;
const FMOV_TO_X: u32 = 0x9e66_0000;
const UMOV_WORD: u32 = 0x0e04_3c00;
/// These two take their lane from `one_lane`.
const LD1: u32 = 0x0d40_0000;
const ST1: u32 = 0x0d00_0000;

// These take the size of their lanes from their amount.
const SHL: u32 = 0x4f00_5400;
const SSHLL: u32 = 0x0f00_a400;
const SSHR: u32 = 0x4f00_0400;
const UQSHL: u32 = 0x6f00_7400;

// These take their precision from `precise`. Those that widen or narrow take the greater.
const FCMEQ: u32 = 0x4e20_e400;
const FCMGE: u32 = 0x6e20_e400;
const FCMGT: u32 = 0x6ea0_e400;
const FCVTL: u32 = 0x0e21_7800;
const FCVTN: u32 = 0x0e21_6800;
const FCVTZS: u32 = 0x4ea1_b800;
const FMLA: u32 = 0x4e20_cc00;
const SCVTF: u32 = 0x4e21_d800;

fn sized(word: u32, bits: u32) -> u32 {
    word | (bits / 8).ilog2() << 22
}

fn precise(word: u32, width: Width) -> u32 {
    word | u32::from(width == W64) << 22
}

fn with_sign(word: u32, signed: bool) -> u32 {
    if signed { word } else { word | UNSIGNED }
}

fn half(word: u32, high: bool) -> u32 {
    if high { word | UPPER } else { word }
}

/// For the low 1, 2 or 4 bytes of a 32-bit lane.
fn one_lane(word: u32, bytes: u8, lane: u32) -> u32 {
    word | (lane / 2) << 30 | bytes.ilog2() << 14 | (lane % 2) << 12
}

fn copy(code: &mut Code, to: u8, from: u8) {
    if to != from {
        code.three(ORR, to, from, from);
    }
}

/// Doubles the size of the lower or upper lanes, which have so many bits.
fn widen(code: &mut Code, bits: u32, signed: bool, high: bool, result: u8, value: u8) {
    code.two(half(with_sign(SSHLL, signed), high) | bits << 16, result, value);
}

fn load_literal(code: &mut Code, to: u8, words: [u32; 4]) {
    let from = address(Base::Literal(code.literal(words)), 0);
    code.transfer(Transfer::load_vector(16), to, from);
}

pub fn load(code: &mut Code, to: u8, from: Operand) {
    let Operand::Memory(Memory { base, offset, form }) = from else {
        return copy(code, to, register(from));
    };
    let (base, offset) = address(base, offset);
    if let Form::Splat(width) = form {
        let pointer = code.pointer(base, offset);
        return code.two(LD1R | (width.bits() / 8).ilog2() << 10, to, pointer);
    }
    let bytes = lane_bytes(form);
    code.transfer(Transfer::load_vector(4 * bytes), to, (base, offset));
    for bits in [8, 16] {
        if 8 * u32::from(bytes) <= bits {
            widen(code, bits, false, false, to, to);
        }
    }
}

/// How many bytes each 32-bit lane has in memory.
fn lane_bytes(form: Form) -> u8 {
    if let Form::Narrow { bytes } = form { bytes } else { 4 }
}

pub fn store(code: &mut Code, form: Form, to: (u8, i32), mut value: u8) {
    let bytes = lane_bytes(form);
    for bits in [16, 8] {
        if 8 * u32::from(bytes) <= bits {
            code.two(sized(XTN, bits), FIRST, value);
            value = FIRST;
        }
    }
    code.transfer(Transfer::store_vector(4 * bytes), value, to);
}

/// NEON has no masked store, and other threads may own the other lanes' bytes. So unless the mask is
/// full, each lane is stored by itself.
fn store_masked(code: &mut Code, form: Form, (base, offset): (u8, i32), value: u8, mask: u8) {
    let (bytes, mut pointer) = (lane_bytes(form), code.pointer(base, offset));
    code.two(sized(XTN, 16), FIRST, mask);
    code.two(FMOV_TO_X, SPARE, FIRST);
    // `cmn x16, 1`, and `b.ne`.
    code.two(ADD_IMMEDIATE | X | SET_FLAGS | 1 << 10, ZERO, SPARE);
    let if_partial = code.here();
    code.put(B_COND | 1);
    store(code, form, (pointer, 0), value);
    let when_done = code.here();
    code.put(B);
    code.aim(if_partial, code.here());
    for lane in 0..4 {
        if lane > 0 {
            pointer = code.pointer(pointer, bytes.into());
        }
        // Skips the store if bit `16 * lane` is clear.
        code.two(TBZ | (lane / 2) << 31 | (lane % 2 * 16) << 19 | 2 << 5, SPARE, 0);
        code.two(one_lane(ST1, bytes, lane), value, pointer);
    }
    code.aim(when_done, code.here());
}

pub fn emit(code: &mut Code, op: Op, result: u8, args: &[Operand]) {
    let at = |index: usize| register(args[index]);
    match op {
        Op::Store(form, offset, _) if args.len() == 2 => store(code, form, (at(0), offset), at(1)),
        Op::Store(form, offset, _) => store_masked(code, form, (at(0), offset), at(1), at(2)),
        Op::Splat(width) => code.two(DUP | (width.bits() / 8) << 16, result, at(0)),
        Op::Lanes(op, width) => integers(code, op, width, result, at(0), at(1)),
        Op::Shift(op, width, amount) => shift(code, op, width, result, at(0), amount.into()),
        Op::Float(op, width) => floats(code, op, width, result, args),
        Op::Convert(conversion) => convert(code, conversion, result, args),
        Op::Compare(Cond::Eq, width) => code.three(sized(CMEQ, width.bits()), result, at(0), at(1)),
        Op::Compare(Cond::Gt, width) => code.three(sized(CMGT, width.bits()), result, at(0), at(1)),
        Op::CompareFloats(outcomes, width) => {
            compare_floats(code, outcomes, width, result, at(0), at(1))
        }
        Op::Select(_) if result == at(2) => code.three(BIT, result, at(1), at(0)),
        Op::Select(_) if result == at(1) => code.three(BIF, result, at(2), at(0)),
        Op::Select(_) => {
            copy(code, result, at(0));
            code.three(BSL, result, at(1), at(2));
        }
        Op::Unzip { odd } => {
            code.three(sized(UZP1, 32) | if odd { OTHER_PART } else { 0 }, result, at(0), at(1))
        }
        Op::Zip { high } => {
            code.three(sized(ZIP1, 32) | if high { OTHER_PART } else { 0 }, result, at(0), at(1))
        }
        Op::Permute => permute(code, result, at(0), args[1]),
        Op::Gather { .. } => gather(code, result, at(0), at(1)),
        Op::Pieces { bytes, first, offset } => {
            let Operand::Memory(offsets) = args[1] else { unreachable!("they are in memory") };
            let offsets = address(offsets.base, offsets.offset + 4 * i32::from(first));
            pieces(code, bytes, result, (at(0), offset), offsets);
        }
        Op::MaskBits => {
            load_literal(code, FIRST, [1, 2, 4, 8]);
            code.three(AND, FIRST, FIRST, at(0));
            code.two(sized(ADDV, 32), FIRST, FIRST);
            code.two(FMOV_TO_W, result, FIRST);
        }
        _ => unreachable!("{op:?} is not for NEON"),
    }
}

/// Of a scalar. The general registers have no such instruction before Armv8.9.
pub fn count_ones(code: &mut Code, width: Width, result: u8, value: u8) {
    code.two(if width == W64 { FMOV_FROM_X } else { FMOV_FROM_W }, FIRST, value);
    code.two(CNT, FIRST, FIRST);
    code.two(sized(ADDV, 8), FIRST, FIRST);
    code.two(FMOV_TO_W, result, FIRST);
}

fn integers(code: &mut Code, op: Int, width: Width, result: u8, a: u8, b: u8) {
    let bits = width.bits();
    let (word, a, b) = match op {
        Int::Add => (sized(0x4e20_8400, bits), a, b),
        Int::Sub => (sized(0x6e20_8400, bits), a, b),
        Int::Mul => (sized(0x4e20_9c00, bits), a, b),
        Int::And => (AND, a, b),
        Int::AndNot => (0x4e60_1c00, a, b),
        Int::Or => (ORR, a, b),
        Int::Xor => (EOR, a, b),
        Int::Min { signed } => (sized(with_sign(0x4e20_6c00, signed), bits), a, b),
        Int::Max { signed } => (sized(with_sign(0x4e20_6400, signed), bits), a, b),
        Int::ShuffleBytes => (TBL, a, b),
        Int::Shl | Int::Shr | Int::Sar => {
            // The instruction reads only a signed low byte, and goes right if that is negative. A
            // saturating shift up and a shift back cap the amount at 127.
            code.two(UQSHL | (bits + bits - 7) << 16, FIRST, b);
            shift(code, Int::Shr, width, FIRST, FIRST, bits - 7);
            if op != Int::Shl {
                code.two(sized(NEG, bits), FIRST, FIRST);
            }
            (sized(with_sign(SSHL, op == Int::Sar), bits), a, FIRST)
        }
        Int::MulLow { signed } => {
            code.two(sized(XTN, 32), FIRST, a);
            code.two(sized(XTN, 32), SECOND, b);
            (sized(with_sign(SMULL, signed), 32), FIRST, SECOND)
        }
        Int::MulPairs => {
            code.three(sized(SMULL, 16), FIRST, a, b);
            code.three(sized(SMULL, 16) | UPPER, SECOND, a, b);
            (sized(ADDP, 32), FIRST, SECOND)
        }
        Int::Div { .. } | Int::Rem { .. } => unreachable!("{op:?} is not for vectors"),
    };
    code.three(word, result, a, b);
}

fn shift(code: &mut Code, op: Int, width: Width, result: u8, value: u8, amount: u32) {
    // A shift to the right by nothing has no encoding.
    let word = if op == Int::Shl || amount == 0 {
        SHL | (width.bits() + amount) << 16
    } else {
        with_sign(SSHR, op == Int::Sar) | (2 * width.bits() - amount) << 16
    };
    code.two(word, result, value);
}

fn floats(code: &mut Code, op: Float, width: Width, result: u8, args: &[Operand]) {
    let word = match op {
        Float::Add => 0x4e20_d400,
        Float::Sub => 0x4ea0_d400,
        Float::Mul => 0x6e20_dc00,
        Float::Div => 0x6e20_fc00,
        Float::Sqrt => 0x6ea1_f800,
        Float::Fma => FMLA,
        Float::Round(Rounding::Nearest) => 0x4e21_8800,
        Float::Round(Rounding::Down) => 0x4e21_9800,
        Float::Round(Rounding::Up) => 0x4ea1_8800,
        Float::Round(Rounding::Zero) => 0x4ea1_9800,
    };
    let (word, at) = (precise(word, width), |index: usize| register(args[index]));
    match args.len() {
        1 => code.two(word, result, at(0)),
        2 => code.three(word, result, at(0), at(1)),
        _ => {
            // The instruction overwrites its addend.
            let is_a_factor = result != at(2) && (result == at(0) || result == at(1));
            let sum = if is_a_factor { FIRST } else { result };
            copy(code, sum, at(2));
            code.three(word, sum, at(0), at(1));
            copy(code, result, sum);
        }
    }
}

/// No instruction holds for a NaN, so a comparison that does is the negation of the other outcomes.
fn compare_floats(code: &mut Code, outcomes: Outcomes, width: Width, result: u8, a: u8, b: u8) {
    let Outcomes { less, equal, greater, unordered } = outcomes;
    let [less, equal, greater] = [less, equal, greater].map(|it| it != unordered);
    let exceeds = precise(if equal { FCMGE } else { FCMGT }, width);
    match (less, greater) {
        (false, false) if equal => code.three(precise(FCMEQ, width), result, a, b),
        (false, false) => code.three(EOR, result, a, a),
        (false, true) => code.three(exceeds, result, a, b),
        (true, false) => code.three(exceeds, result, b, a),
        (true, true) if a == b => code.three(exceeds, result, a, a),
        (true, true) => {
            code.three(exceeds, FIRST, a, b);
            code.three(exceeds, result, b, a);
            code.three(ORR, result, result, FIRST);
        }
    }
    if unordered {
        code.two(NOT, result, result);
    }
}

fn convert(code: &mut Code, conversion: Conversion, result: u8, args: &[Operand]) {
    let value = register(args[0]);
    match conversion {
        Conversion::IntToSingle => code.two(precise(SCVTF, W32), result, value),
        Conversion::SingleToInt => code.two(precise(FCVTZS, W32), result, value),
        Conversion::HalfToSingle => {
            code.two(sized(XTN, 16), result, value);
            code.two(precise(FCVTL, W32), result, result);
        }
        Conversion::SingleToHalf => {
            code.two(precise(FCVTN, W32), result, value);
            widen(code, 16, false, false, result, result);
        }
        Conversion::ThroughHalf => {
            code.two(precise(FCVTN, W32), result, value);
            code.two(precise(FCVTL, W32), result, result);
        }
        Conversion::Widen { signed, high } => widen(code, 32, signed, high, result, value),
        Conversion::IntToDouble { high } => {
            widen(code, 32, true, high, result, value);
            code.two(precise(SCVTF, W64), result, result);
        }
        Conversion::SingleToDouble { high } => {
            code.two(half(precise(FCVTL, W64), high), result, value)
        }
        Conversion::DoublesToSingles => {
            let upper = register(args[1]);
            let singles = if result == upper { FIRST } else { result };
            code.two(precise(FCVTN, W64), singles, value);
            code.two(precise(FCVTN, W64) | UPPER, singles, upper);
            copy(code, result, singles);
        }
    }
}

/// `tbl` picks bytes, so each index becomes the numbers of its lane's four.
fn permute(code: &mut Code, result: u8, value: u8, indices: Operand) {
    const FIRST_LANE: u32 = 0x0302_0100;
    const STEP: u32 = 0x0404_0404;
    if let Operand::Memory(Memory { base: Base::Literal(number), .. }) = indices {
        let bytes = code.literal_words(number).map(|index| FIRST_LANE + index % 4 * STEP);
        load_literal(code, FIRST, bytes);
    } else {
        load(code, SECOND, indices);
        load_literal(code, FIRST, [3; 4]);
        code.three(AND, SECOND, SECOND, FIRST);
        load_literal(code, FIRST, [STEP; 4]);
        integers(code, Int::Mul, W32, SECOND, SECOND, FIRST);
        load_literal(code, FIRST, [FIRST_LANE; 4]);
        code.three(ORR, FIRST, FIRST, SECOND);
    }
    code.three(TBL, result, value, FIRST);
}

/// Each offset is read before its own lane is written, so `result` can be `offsets`.
fn gather(code: &mut Code, result: u8, base: u8, offsets: u8) {
    for lane in 0..4 {
        code.two(UMOV_WORD | lane << 19, SPARE, offsets);
        code.three(ADD | X, SPARE, base, SPARE);
        code.two(one_lane(LD1, 4, lane), result, SPARE);
    }
}

fn pieces(code: &mut Code, bytes: u8, result: u8, (base, offset): (u8, i32), offsets: (u8, i32)) {
    let mut piece = |to: u8, index: i32| {
        code.transfer(Transfer::load(4, false), SPARE, (offsets.0, offsets.1 + 4 * index));
        code.three(ADD | X, SPARE, base, SPARE);
        code.transfer(Transfer::load_vector(bytes), to, (SPARE, offset));
    };
    piece(result, 0);
    if bytes == 8 {
        piece(FIRST, 1);
        code.three(sized(ZIP1, 64), result, result, FIRST);
    }
}
