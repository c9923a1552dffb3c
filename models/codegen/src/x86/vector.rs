//! Instructions on vectors and masks. Most are the same in AVX2 and AVX-512 but for their prefix.

use super::encode::{Code, Place, RAX, RDX, RSP, Rm, Vex};
use super::{register, scalar};
use crate::Width::{W32, W64};
use crate::assembler::Operand;
use crate::node::{Form, Op};
use crate::{Cond, Conversion, Float, Int, Outcomes, Target, Width};

const MOVUPS: Vex = Vex::new(0x0f_10);
const MOVUPS_STORE: Vex = Vex::new(0x0f_11);
const MOVD_STORE: Vex = Vex::new(0x66_0f_7e);
const PBROADCASTD: Vex = Vex::new(0x66_38_58);
const PERMD: Vex = Vex::new(0x66_38_36);
const PERMI2D: Vex = Vex::new(0x66_38_76);
const PERMT2D: Vex = Vex::new(0x66_38_7e);
const PERMQ: Vex = Vex::new(0x66_3a_00).w(true);
const PERM2I128: Vex = Vex::new(0x66_3a_46);
const BLENDVPS: Vex = Vex::new(0x66_3a_4a);
const MOVMSKPS: Vex = Vex::new(0x0f_50);
const GATHERDD: Vex = Vex::new(0x66_38_90);
const INSERT_128: Vex = Vex::new(0x66_3a_38);
const PTESTMD: Vex = Vex::new(0x66_38_27);
const PACKUSDW: Vex = Vex::new(0x66_38_2b);
const KORTESTW: Vex = Vex::new(0x0f_98);
/// Exchanges the middle two quarters, which undoes the way that AVX2 works on each half by itself.
const ACROSS_HALVES: u8 = 0xd8;
const K7: u8 = 7;

#[derive(Clone, Copy)]
pub struct Vectors {
    is_512: bool,
    /// The subroutine for gathers whose lanes are not close together.
    far_gather: Place,
}

impl Vectors {
    pub fn new(target: Target, code: &mut Code) -> Self {
        Self { is_512: target == Target::Avx512, far_gather: code.local() }
    }

    pub fn registers(self) -> u32 {
        if self.is_512 { (1 << 29) - 1 } else { (1 << 14) - 1 }
    }

    pub fn takes_memory(self, op: Op, index: usize, form: Form) -> bool {
        let (width, allowed) = match op {
            Op::Lanes(Int::MulPairs | Int::ShuffleBytes, _) => {
                return index == 1 && form == Form::Vector;
            }
            Op::Lanes(Int::AndNot, width) => (width, index == 0),
            Op::Lanes(op, width) => (width, index == 1 || op.commutes()),
            Op::Float(Float::Sub | Float::Div, width) => (width, index == 1),
            Op::Float(_, width) => (width, true),
            Op::Compare(_, width) | Op::CompareFloats(_, width) | Op::Select(width) => {
                (width, index == 1)
            }
            Op::Permute => return index == 0 && form == Form::Vector,
            Op::Permute2 | Op::Unzip { .. } | Op::Zip { .. } => {
                return index == 1 && form == Form::Vector;
            }
            _ => return false,
        };
        allowed && (form == Form::Vector || self.is_512 && form == Form::Splat(width))
    }

    pub fn on(self, code: &mut Code) -> Writer<'_> {
        let (bytes, spare) = if self.is_512 { (64, [31, 30]) } else { (32, [15, 14]) };
        Writer { code, is_512: self.is_512, far_gather: self.far_gather, bytes, spare }
    }
}

pub struct Writer<'a> {
    code: &'a mut Code,
    is_512: bool,
    far_gather: Place,
    /// Of a vector.
    bytes: usize,
    spare: [u8; 2],
}

fn reg(register: u8) -> Rm {
    Rm::Register(register)
}

impl Writer<'_> {
    /// An instruction that has its length already.
    fn sized(&mut self, op: Vex, result: u8, other: u8, rm: Rm) {
        if self.is_512 {
            self.code.evex(op, result, other, rm)
        } else {
            self.code.vex(op, result, other, rm)
        }
    }

    fn whole(&mut self, op: Vex, result: u8, other: u8, rm: Rm) {
        self.sized(op.bytes(self.bytes), result, other, rm);
    }

    fn apply(&mut self, op: Vex, result: u8, other: u8, operand: Operand) {
        self.sized(op.bytes(self.bytes).reading(operand), result, other, Rm::of(operand));
    }

    /// Only EVEX tells the width of lanes by the W bit, in most instructions.
    fn by_width(&self, digits: u32, width: Width) -> Vex {
        Vex::new(digits).w(self.is_512 && width == W64)
    }

    fn literal(&mut self, word: impl Fn(u32) -> u32) -> Rm {
        Rm::literal(self.code.literal(&std::array::from_fn(|lane| word(lane as u32))))
    }

    fn copy(&mut self, to: u8, from: Rm) {
        if from != reg(to) {
            self.whole(MOVUPS.scaled(self.bytes as i32), to, 0, from);
        }
    }

    pub fn load(&mut self, to: u8, from: Operand) {
        let (form, rm) =
            (if let Operand::Memory(it) = from { it.form } else { Form::Vector }, Rm::of(from));
        let op = match form {
            Form::Mask => return self.code.vex(Vex::new(0x0f_90), to, 0, rm),
            Form::Splat(W32) => PBROADCASTD,
            Form::Splat(W64) => self.by_width(0x66_38_59, W64),
            Form::Narrow { bytes: 1 } => Vex::new(0x66_38_31),
            Form::Narrow { .. } => Vex::new(0x66_38_33),
            _ => return self.copy(to, rm),
        };
        self.whole(op.scaled(form.bytes(self.bytes / 4)), to, 0, rm);
    }

    pub fn store(&mut self, form: Form, to: Rm, value: u8) {
        match form {
            Form::Mask => self.code.vex(Vex::new(0x0f_91), value, 0, to),
            _ if self.is_512 => self.store_512(form, to, value, 0),
            Form::Narrow { bytes } => {
                let packed = self.pack(value, bytes);
                let op = if bytes == 1 { Vex::new(0x66_0f_d6) } else { MOVUPS_STORE };
                self.code.vex(op, packed, 0, to);
            }
            _ => self.whole(MOVUPS_STORE, value, 0, to),
        }
    }

    fn store_512(&mut self, form: Form, to: Rm, value: u8, mask: u8) {
        let op = match form {
            Form::Narrow { bytes: 1 } => Vex::new(0xf3_38_31),
            Form::Narrow { .. } => Vex::new(0xf3_38_33),
            _ => MOVUPS_STORE,
        };
        self.whole(op.masked(mask).scaled(form.bytes(16)), value, 0, to);
    }

    /// For AVX2: a spare register with the low 1 or 2 bytes of each lane, side by side.
    fn pack(&mut self, value: u8, bytes: u8) -> u8 {
        let (packed, low_bytes) = (self.spare[0], self.literal(|_| (1 << (8 * bytes)) - 1));
        self.whole(Vex::new(0x66_0f_db), packed, value, low_bytes);
        self.whole(PACKUSDW, packed, packed, reg(packed));
        self.whole(PERMQ.with(ACROSS_HALVES), packed, 0, reg(packed));
        if bytes == 1 {
            self.code.vex(Vex::new(0x66_0f_67), packed, packed, reg(packed));
        }
        packed
    }

    /// AVX2's masked store is slow on some processors, and has no form for parts of words.
    fn store_masked(&mut self, form: Form, to: Rm, value: u8, mask: u8) {
        if self.is_512 {
            return self.store_512(form, to, value, mask);
        }
        let (full, done) = (self.code.local(), self.code.local());
        self.whole(MOVMSKPS, RAX, 0, reg(mask));
        scalar::compare(self.code, W32, &[Operand::Register(RAX), Operand::Immediate(0xff)]);
        scalar::jump_if(self.code, Cond::Eq, full);
        if let Form::Narrow { bytes } = form {
            let words = Rm::at(RSP, 16);
            self.store(Form::Vector, words, value);
            for lane in 0..8 {
                let next = self.code.local();
                self.code.put(&[0xa8, 1 << lane]);
                scalar::jump_if(self.code, Cond::Eq, next);
                scalar::extend(self.code, 32, false, RDX, words.plus(4 * lane));
                scalar::store(
                    self.code,
                    bytes,
                    to.plus(i32::from(bytes) * lane),
                    Operand::Register(RDX),
                );
                self.code.bind(next);
            }
        } else {
            self.whole(Vex::new(0x66_38_8e), value, mask, to);
        }
        self.code.transfer(&[0xe9], done);
        self.code.bind(full);
        self.store(form, to, value);
        self.code.bind(done);
    }

    pub fn emit(&mut self, op: Op, result: u8, args: &[Operand]) {
        let at = |index: usize| register(args[index]);
        match op {
            Op::Store(form, offset, _) if args.len() == 2 => {
                self.store(form, Rm::at(at(0), offset), at(1))
            }
            Op::Store(form, offset, _) => {
                self.store_masked(form, Rm::at(at(0), offset), at(1), at(2))
            }
            Op::Splat(width) if self.is_512 => {
                self.whole(self.by_width(0x66_38_7c, width), result, 0, reg(at(0)))
            }
            Op::Splat(width) => {
                self.code.vex(Vex::new(0x66_0f_6e).w(width == W64), result, 0, reg(at(0)));
                self.whole(
                    if width == W64 { Vex::new(0x66_38_59) } else { PBROADCASTD },
                    result,
                    0,
                    reg(result),
                );
            }
            Op::Lanes(op, width) => self.integers(op, width, result, [args[0], args[1]]),
            Op::Shift(op, width, amount) => self.shift(op, width, result, at(0), amount),
            Op::Float(Float::Fma, width) => self.fma(width, result, [args[0], args[1], args[2]]),
            Op::Float(op, width) => self.floats(op, width, result, args),
            Op::Convert(conversion) => self.convert(conversion, result, args),
            Op::Compare(cond, width) => self.compare(cond, width, result, at(0), args[1]),
            Op::CompareFloats(outcomes, width) => {
                let op = self.float_op(0xc2, width).with(predicate(outcomes));
                self.apply(op, result, at(0), args[1]);
            }
            Op::Select(width) if self.is_512 => {
                self.apply(self.by_width(0x663864, width).masked(at(0)), result, at(2), args[1]);
            }
            Op::Select(_) => self.apply(BLENDVPS.with(at(0) << 4), result, at(2), args[1]),
            Op::Unzip { odd } => self.unzip(odd, result, at(0), args[1]),
            Op::Zip { high } => self.zip(high, result, at(0), args[1]),
            Op::Permute => self.apply(PERMD, result, at(1), args[0]),
            Op::Permute2 => self.permute_two(result, at(0), args[1], reg(at(2))),
            Op::Gather { near } => self.gather(near, result, at(0), at(1)),
            Op::Pieces { bytes, first, offset } => {
                let offsets = Rm::of(args[1]).plus(4 * i32::from(first));
                self.pieces(bytes, result, (at(0), offset), offsets);
            }
            Op::MaskBits if !self.is_512 => self.whole(MOVMSKPS, result, 0, reg(at(0))),
            _ => self.masks(op, result, args),
        }
    }

    fn masks(&mut self, op: Op, result: u8, args: &[Operand]) {
        let (a, b) = (register(args[0]), register(args[args.len() - 1]));
        let (op, other, rm) = match op {
            Op::MaskBits => (Vex::new(0x0f_93), 0, a),
            Op::MaskOf => (Vex::new(0x0f_92), 0, a),
            Op::UpperHalfOfMask => (Vex::new(0x66_3a_30).w(true).with(8), 0, a),
            Op::JoinMasks => (Vex::new(0x66_0f_4b).bytes(32), b, a),
            Op::Masks(Int::And) => (Vex::new(0x0f_41).bytes(32), b, a),
            Op::Masks(Int::AndNot) => (Vex::new(0x0f_42).bytes(32), b, a),
            Op::Masks(Int::Or) => (Vex::new(0x0f_45).bytes(32), b, a),
            Op::Masks(Int::Xor) => (Vex::new(0x0f_47).bytes(32), b, a),
            _ => unreachable!("{op:?} is not for vectors"),
        };
        self.code.vex(op, result, other, reg(rm));
    }

    fn integers(&mut self, op: Int, width: Width, result: u8, [a, b]: [Operand; 2]) {
        let is_wide = width == W64;
        let plain = |digits| self.by_width(digits, width);
        let instruction = match op {
            Int::Add => plain(if is_wide { 0x66_0f_d4 } else { 0x66_0f_fe }),
            Int::Sub => plain(if is_wide { 0x66_0f_fb } else { 0x66_0f_fa }),
            Int::Mul => plain(0x66_38_40),
            Int::And => plain(0x66_0f_db),
            Int::AndNot => plain(0x66_0f_df),
            Int::Or => plain(0x66_0f_eb),
            Int::Xor => plain(0x66_0f_ef),
            Int::Shl => Vex::new(0x66_38_47).w(is_wide),
            Int::Shr => Vex::new(0x66_38_45).w(is_wide),
            Int::Sar => Vex::new(0x66_38_46),
            Int::Min { signed } => plain(if signed { 0x66_38_39 } else { 0x66_38_3b }),
            Int::Max { signed } => plain(if signed { 0x66_38_3d } else { 0x66_38_3f }),
            Int::MulLow { signed } => plain(if signed { 0x66_38_28 } else { 0x66_0f_f4 }),
            Int::MulPairs => Vex::new(0x66_0f_f5),
            Int::ShuffleBytes => Vex::new(0x66_38_00),
            Int::Div { .. } | Int::Rem { .. } => unreachable!("{op:?} is not for vectors"),
        };
        let swaps = op == Int::AndNot || matches!(a, Operand::Memory(_));
        let (a, b) = if swaps { (b, a) } else { (a, b) };
        self.apply(instruction, result, register(a), b);
    }

    fn shift(&mut self, op: Int, width: Width, result: u8, value: u8, amount: u8) {
        let group = match op {
            Int::Shr => 2,
            Int::Sar => 4,
            _ => 6,
        };
        let op = self.by_width(if width == W64 { 0x66_0f_73 } else { 0x66_0f_72 }, width);
        self.whole(op.with(amount), group, result, reg(value));
    }

    fn compare(&mut self, cond: Cond, width: Width, result: u8, a: u8, b: Operand) {
        let op = match (cond, width) {
            _ if self.is_512 => {
                let digits = if cond.is_unsigned() { 0x66_3a_1e } else { 0x66_3a_1f };
                self.by_width(digits, width).with([0, 4, 1, 5, 2, 6, 1, 5, 2, 6][cond as usize])
            }
            (Cond::Eq, W32) => Vex::new(0x66_0f_76),
            (Cond::Eq, W64) => Vex::new(0x66_38_29),
            (_, W32) => Vex::new(0x66_0f_66),
            (_, W64) => Vex::new(0x66_38_37),
        };
        self.apply(op, result, a, b);
    }

    fn float_op(&self, opcode: u32, width: Width) -> Vex {
        self.by_width(if width == W64 { 0x66_0f_00 | opcode } else { 0x0f_00 | opcode }, width)
    }

    fn floats(&mut self, op: Float, width: Width, result: u8, args: &[Operand]) {
        let op = match op {
            Float::Add => self.float_op(0x58, width),
            Float::Mul => self.float_op(0x59, width),
            Float::Sub => self.float_op(0x5c, width),
            Float::Div => self.float_op(0x5e, width),
            Float::Sqrt => self.float_op(0x51, width),
            Float::Round(rounding) => {
                self.by_width(0x66_3a_08 + u32::from(width == W64), width).with(8 | rounding as u8)
            }
            Float::Fma => unreachable!("it has three forms"),
        };
        match *args {
            [Operand::Register(a), b] | [b, Operand::Register(a)] => self.apply(op, result, a, b),
            _ => self.apply(op, result, 0, args[0]),
        }
    }

    /// The instruction overwrites one of its operands, and can read only another from memory.
    fn fma(&mut self, width: Width, result: u8, [a, b, c]: [Operand; 3]) {
        let own = Operand::Register(result);
        let (a, b) = if b == own || matches!(a, Operand::Memory(_)) { (b, a) } else { (a, b) };
        let (opcode, other, last) = match (a == own, b, c) {
            (true, Operand::Register(b), _) => (0xa8, b, c),
            (true, _, _) => (0x98, register(c), b),
            (false, _, _) => {
                self.load(result, c);
                (0xb8, register(a), b)
            }
        };
        self.apply(Vex::new(0x66_38_00 | opcode).w(width == W64), result, other, last);
    }

    /// The register that has the lower or upper half of a vector as its lower half.
    fn half(&mut self, value: u8, high: bool) -> Rm {
        if high {
            let op = if self.is_512 { Vex::new(0x66_3a_3b).w(true) } else { Vex::new(0x66_3a_39) };
            self.whole(op.with(1), value, 0, reg(self.spare[0]));
        }
        reg(if high { self.spare[0] } else { value })
    }

    fn convert(&mut self, conversion: Conversion, result: u8, args: &[Operand]) {
        let (value, [spare, _]) = (register(args[0]), self.spare);
        let (digits, from) = match conversion {
            Conversion::IntToSingle => (0x0f_5b, reg(value)),
            Conversion::SingleToInt => (0xf3_0f_5b, reg(value)),
            Conversion::Widen { signed: true, high } => (0x66_38_25, self.half(value, high)),
            Conversion::Widen { signed: false, high } => (0x66_38_35, self.half(value, high)),
            Conversion::IntToDouble { high } => (0xf3_0f_e6, self.half(value, high)),
            Conversion::SingleToDouble { high } => (0x0f_5a, self.half(value, high)),
            Conversion::HalfToSingle if self.is_512 => {
                self.store_512(Form::Narrow { bytes: 2 }, reg(spare), value, 0);
                (0x66_38_13, reg(spare))
            }
            Conversion::HalfToSingle => (0x66_38_13, reg(self.pack(value, 2))),
            Conversion::SingleToHalf | Conversion::ThroughHalf => {
                self.whole(Vex::new(0x66_3a_1d).with(0), value, 0, reg(spare));
                (
                    if conversion == Conversion::ThroughHalf { 0x66_38_13 } else { 0x66_38_33 },
                    reg(spare),
                )
            }
            Conversion::DoublesToSingles => {
                let op = self.by_width(0x66_0f_5a, W64);
                self.apply(op, spare, 0, args[1]);
                self.apply(op, result, 0, args[0]);
                let insert = if self.is_512 { Vex::new(0x66_3a_3a).w(true) } else { INSERT_128 };
                return self.whole(insert.with(1), result, result, reg(spare));
            }
        };
        self.whole(Vex::new(digits), result, 0, from);
    }

    fn permute_two(&mut self, result: u8, a: u8, b: Operand, indices: Rm) {
        if a == result {
            let held = if let Rm::Register(own) = indices { own } else { self.spare[0] };
            self.copy(held, indices);
            return self.apply(PERMT2D, result, held, b);
        }
        let is_clobbered = b == Operand::Register(result);
        let target = if is_clobbered { self.spare[0] } else { result };
        self.copy(target, indices);
        self.apply(PERMI2D, target, a, b);
        self.copy(result, reg(target));
    }

    fn unzip(&mut self, odd: bool, result: u8, a: u8, b: Operand) {
        if self.is_512 {
            let indices = self.literal(|lane| 2 * lane + u32::from(odd));
            return self.permute_two(result, a, b, indices);
        }
        self.apply(Vex::new(0x0f_c6).with(if odd { 0xdd } else { 0x88 }), result, a, b);
        self.whole(PERMQ.with(ACROSS_HALVES), result, 0, reg(result));
    }

    fn zip(&mut self, high: bool, result: u8, a: u8, b: Operand) {
        if self.is_512 {
            let indices = self.literal(|lane| lane / 2 + lane % 2 * 16 + 8 * u32::from(high));
            return self.permute_two(result, a, b, indices);
        }
        let [lower, upper] = self.spare;
        self.apply(Vex::new(0x66_0f_62), lower, a, b);
        self.apply(Vex::new(0x66_0f_6a), upper, a, b);
        self.whole(PERM2I128.with(if high { 0x31 } else { 0x20 }), result, lower, reg(upper));
    }

    /// A gather takes twenty times as long as two loads and a permutation, which will do if every
    /// lane lies just after the first. This leaves the first's address in `rax`, and the distances of
    /// the others from it, in words, in the first spare register. The result comes in the second.
    fn gather(&mut self, near: bool, result: u8, base: u8, offsets: u8) {
        let ([indices, words], fast, done) = (self.spare, self.code.local(), self.code.local());
        self.sized(MOVD_STORE, offsets, 0, reg(RAX));
        self.code.plain(true, &[0x03], RAX, reg(base), &[]);
        self.whole(PBROADCASTD, indices, 0, reg(offsets));
        self.integers(Int::Sub, W32, indices, [offsets, indices].map(Operand::Register));
        self.shift(Int::Sar, W32, indices, indices, 2);
        if near {
            self.test_distances(2);
            scalar::jump_if(self.code, Cond::Eq, fast);
        }
        self.code.transfer(&[0xe8], self.far_gather);
        if near {
            self.code.transfer(&[0xe9], done);
            self.code.bind(fast);
            self.pick_near(words, 0, result);
            self.code.bind(done);
        }
        self.copy(result, reg(words));
    }

    /// Sets the zero flag if all the distances lie within so many vectors.
    fn test_distances(&mut self, vectors: u32) {
        let lanes = self.bytes as u32 / 4;
        let beyond = self.literal(|_| (vectors * lanes).wrapping_neg());
        if self.is_512 {
            self.whole(PTESTMD, K7, self.spare[0], beyond);
            self.code.vex(KORTESTW, K7, 0, reg(K7));
        } else {
            self.whole(Vex::new(0x66_38_17), self.spare[0], 0, beyond);
        }
    }

    /// Picks from two vectors at an offset from `rax`. AVX2 overwrites `scratch` and the distances.
    fn pick_near(&mut self, result: u8, offset: i32, scratch: u8) {
        let (indices, first) = (self.spare[0], Rm::at(RAX, offset));
        let second = first.plus(self.bytes as i32);
        if self.is_512 {
            self.copy(result, first);
            return self.whole(PERMT2D.scaled(64), result, indices, second);
        }
        self.whole(PERMD, result, indices, first);
        self.whole(PERMD, scratch, indices, second);
        self.shift(Int::Shl, W32, indices, indices, 28);
        self.whole(BLENDVPS.with(indices << 4), result, result, reg(scratch));
    }

    pub fn far_gather(&mut self) {
        let [indices, words] = self.spare;
        let scattered = Rm::Memory { base: RAX, index: Some((indices, 2)), offset: 0 };
        self.code.bind(self.far_gather);
        if self.is_512 {
            let (far, upper) = (self.code.local(), 29);
            self.test_distances(4);
            scalar::jump_if(self.code, Cond::Ne, far);
            self.pick_near(words, 0, 0);
            self.pick_near(upper, 128, 0);
            let is_upper = self.literal(|_| 32);
            self.whole(PTESTMD, K7, indices, is_upper);
            self.whole(MOVUPS.masked(K7), words, 0, reg(upper));
            self.code.put(&[0xc3]);
            self.code.bind(far);
            self.code.vex(Vex::new(0x0f_46).bytes(32), K7, 0, reg(0));
            self.integers(Int::Xor, W32, words, [Operand::Register(words); 2]);
            self.whole(GATHERDD.masked(K7), words, indices & 16, scattered);
        } else {
            // It needs a third register, for its mask. Nothing is kept below the stack pointer.
            let saved = Rm::at(RSP, -32);
            self.store(Form::Vector, saved, 0);
            self.compare(Cond::Eq, W32, 0, 0, Operand::Register(0));
            self.integers(Int::Xor, W32, words, [Operand::Register(words); 2]);
            self.whole(GATHERDD, words, 0, scattered);
            self.copy(0, saved);
        }
        self.code.put(&[0xc3]);
    }

    fn pieces(&mut self, bytes: u8, result: u8, (base, offset): (u8, i32), mut offsets: Rm) {
        let mut next = |code: &mut Code| {
            scalar::extend(code, 32, false, RAX, offsets);
            offsets = offsets.plus(4);
            Rm::Memory { base, index: Some((RAX, 0)), offset }
        };
        for quarter in 0..self.bytes as u8 / 16 {
            let mut from = next(self.code);
            if bytes == 8 {
                let pair = if quarter == 0 { result } else { self.spare[0] };
                self.sized(self.by_width(0xf3_0f_7e, W64).scaled(8), pair, 0, from);
                let second = next(self.code);
                self.sized(Vex::new(0x0f16).scaled(8), pair, pair, second);
                from = reg(pair);
            }
            match quarter {
                0 if bytes == 8 => {}
                0 => self.sized(MOVUPS.scaled(16), result, 0, from),
                _ => self.whole(INSERT_128.with(quarter).scaled(16), result, result, from),
            }
        }
    }
}

/// The immediate of `vcmpps`.
fn predicate(Outcomes { less, equal, greater, unordered }: Outcomes) -> u8 {
    let index = usize::from(less) | usize::from(equal) << 1 | usize::from(greater) << 2;
    let ordered = [0x0b, 0x11, 0x00, 0x12, 0x1e, 0x0c, 0x1d, 0x07];
    let or_unordered = [0x03, 0x19, 0x08, 0x1a, 0x16, 0x04, 0x15, 0x0f];
    if unordered { or_unordered[index] } else { ordered[index] }
}
