//! Integer arithmetic and logic. The same code serves scalars and vectors.

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{Bank, Cond, Conversion, Float, Graph, Int, Rounding, Value, Width};
use smallvec::SmallVec;

use super::operands::{Emitter, Known};
use crate::ir::{Class, Comparison, Instr, IntOp, PermuteMode, Source, Ty};
use crate::jit::shapes::Shapes;

/// Adding it to a whole double of up to 51 bits leaves that number in the low ones.
pub const DOUBLE_ROUNDER: f64 = (3u64 << 51) as f64;

/// Operations on scalars or lanes of one width.
#[derive(Clone, Copy)]
pub struct Alu<'a> {
    pub g: &'a Graph,
    pub width: Width,
}

pub fn has_scalar_form(op: IntOp) -> bool {
    !matches!(op, IntOp::Dot { .. }) && has_form(op)
}

fn has_form(op: IntOp) -> bool {
    match op {
        IntOp::Permute(mode) => mode == PermuteMode::Generic,
        op => op != IntOp::FindNth,
    }
}

fn is_logic(op: IntOp, instr: &Instr) -> bool {
    use IntOp::{And, Move, Or, Select, Xor};
    matches!(op, Move | And | Or | Xor | Select)
        && instr.ty == Ty::Pred
        && instr.sources.iter().all(|it| it.ty == Ty::Pred)
}

pub fn is_compiled(op: IntOp, instr: &Instr, shapes: &Shapes) -> bool {
    let is_predicate = |source: &Source| {
        source.ty == Ty::Pred || source.reg().is_some_and(|reg| reg.class == Class::Pred)
    };
    let numbers = &instr.sources[..instr.sources.len() - usize::from(op == IntOp::Select)];
    let compares = matches!(op, IntOp::Compare(_));
    let is_odd = numbers.iter().any(is_predicate)
        || compares != (instr.destinations[0].class == Class::Pred);
    let is_scalar =
        instr.sources.iter().all(|&source| shapes.of(source).is_some_and(|it| it.stride == 0));
    match op {
        _ if is_logic(op, instr) => true,
        IntOp::Div | IntOp::Rem if width_for(op, instr) == W64 => is_scalar && !is_odd,
        _ => has_form(op) && !is_odd,
    }
}

/// The width that gives the same result as 64 bits would.
pub fn width_for(op: IntOp, instr: &Instr) -> Width {
    use IntOp::{AbsDiffAdd, Compare, Div, Max, Min, Rem};
    let from = instr.sources[0].ty;
    let is_mixed = matches!(op, Compare(_) | Min | Max | Div | Rem | AbsDiffAdd)
        && instr.sources[1].ty.is_signed() != from.is_signed();
    let is_wide =
        instr.ty.bits() == 64 || instr.sources.iter().any(|source| source.ty.bits() == 64);
    if is_wide || is_mixed { W64 } else { W32 }
}

impl Emitter<'_> {
    /// For an instruction whose result is not affine.
    pub fn integer(&self, op: IntOp, instr: &Instr) {
        let (g, reg, width) = (self.g, instr.destinations[0], width_for(op, instr));
        if is_logic(op, instr) {
            return self.logic(op, instr);
        }
        let (alu, sources) = (Alu { g, width }, &instr.sources);
        let chunks = self.each_chunk(|chunk| -> SmallVec<[Value; 2]> {
            if width == W32 {
                let operand = |(index, &source): (usize, &Source)| match source.ty {
                    Ty::Pred => self.condition(source, chunk),
                    _ if ignores_upper_bits(op, index, instr) => self.raw(source, chunk),
                    _ => self.words(source, chunk),
                };
                let operands: SmallVec<[Value; 4]> =
                    sources.iter().enumerate().map(operand).collect();
                return [alu.evaluate(op, instr, &operands)][..].into();
            }
            let operand = |&source: &Source| match source.ty {
                Ty::Pred => g.split_mask(self.condition(source, chunk)),
                _ => self.doubles(source, chunk),
            };
            let operands: SmallVec<[[Value; 2]; 4]> = sources.iter().map(operand).collect();
            let halves = [0, 1].map(|half| {
                alu.evaluate(
                    op,
                    instr,
                    &SmallVec::<[Value; 4]>::from_iter(operands.iter().map(|it| it[half])),
                )
            });
            if reg.class == Class::Pred { [g.join_masks(halves)][..].into() } else { halves.into() }
        });
        let vectors: SmallVec<[Value; 16]> = chunks.into_iter().flatten().collect();
        if reg.class == Class::Pred {
            self.define_masks(reg, &vectors)
        } else {
            self.define_lanes(reg, instr.ty, &vectors)
        }
    }

    /// On predicates alone.
    pub fn logic(&self, op: IntOp, instr: &Instr) {
        let (g, reg) = (self.g, instr.destinations[0]);
        let combine = |operand: &dyn Fn(Source) -> Value| {
            let operand = |index: usize| operand(instr.sources[index]);
            match op {
                IntOp::Move => operand(0),
                IntOp::Select => {
                    let otherwise = g.int(Int::AndNot, W32, operand(1), operand(2));
                    g.int(Int::Or, W32, g.int(Int::And, W32, operand(0), operand(2)), otherwise)
                }
                _ => Alu { g, width: W32 }.evaluate(op, instr, &[operand(0), operand(1)]),
            }
        };
        if instr.sources.iter().any(|&source| matches!(self.fetch(source).0, Known::Masks(_))) {
            self.define_masks(
                reg,
                &self.each_chunk(|chunk| combine(&|source| self.condition(source, chunk))),
            );
        } else {
            self.define(reg, Known::Bits(combine(&|source| self.bits(source))), None);
        }
    }
}

/// Whether the result's bits depend on none above those of a source's own type.
fn ignores_upper_bits(op: IntOp, index: usize, instr: &Instr) -> bool {
    use IntOp::{Add, And, Move, Mul, MulAdd, Or, Pack, Select, ShiftLeft, Sub, Xor};
    let is_enough = instr.sources[index].ty.bits() >= instr.ty.bits();
    match op {
        Move | Add | Sub | Mul | MulAdd | And | Or | Xor | Select => is_enough,
        ShiftLeft => is_enough && index == 0,
        Pack => {
            index == 1 && instr.sources[0].ty.bits() + instr.sources[1].ty.bits() >= instr.ty.bits()
        }
        _ => false,
    }
}

impl Alu<'_> {
    pub fn int(self, op: Int, a: Value, b: Value) -> Value {
        self.g.int(op, self.width, a, b)
    }

    pub fn by(self, op: Int, a: Value, b: u64) -> Value {
        self.g.int_by(op, self.width, a, b)
    }

    pub fn constant(self, value: u64) -> Value {
        self.g.constant(value & self.width.ones())
    }

    pub fn select(self, condition: Value, then: Value, otherwise: Value) -> Value {
        self.g.select(self.width, condition, then, otherwise)
    }

    pub fn is(self, a: Value, cond: Cond, b: u64) -> Value {
        self.g.compare_with(cond, self.width, a, b)
    }

    pub fn is_scalar(self, values: &[Value]) -> bool {
        values.iter().all(|&value| self.g.bank(value) == Bank::Scalar)
    }

    /// By any amount.
    pub fn shift(self, op: Int, a: Value, amount: Value) -> Value {
        let bits = u64::from(self.width.bits());
        match op {
            _ if !self.is_scalar(&[a, amount]) => self.int(op, a, amount),
            Int::Sar => self.int(op, a, self.by(Int::Min { signed: false }, amount, bits - 1)),
            _ => self.select(
                self.is(amount, Cond::Below, bits),
                self.int(op, a, amount),
                self.constant(0),
            ),
        }
    }

    /// The operands are extended by their types.
    pub fn evaluate(self, op: IntOp, instr: &Instr, operands: &[Value]) -> Value {
        let (from, [a, b, c]) =
            (instr.sources[0].ty, [0, 1, 2].map(|index| operands[index.min(operands.len() - 1)]));
        let signed = from.is_signed();
        match op {
            IntOp::Move => a,
            IntOp::Saturate => self.saturate(a, from, instr.ty),
            IntOp::Add => self.int(Int::Add, a, b),
            IntOp::Sub => self.int(Int::Sub, a, b),
            IntOp::Mul => self.multiply(instr, a, b),
            IntOp::MulAdd => self.int(Int::Add, self.multiply(instr, a, b), c),
            IntOp::MulHigh => self.multiply_high(from, a, b),
            IntOp::Div if self.is_scalar(&[a, b]) => self.divide_scalars(Int::Div { signed }, a, b),
            IntOp::Rem if self.is_scalar(&[a, b]) => self.divide_scalars(Int::Rem { signed }, a, b),
            IntOp::Div | IntOp::Rem => self.divide(op, signed, a, b),
            IntOp::Min => self.int(Int::Min { signed }, a, b),
            IntOp::Max => self.int(Int::Max { signed }, a, b),
            IntOp::Abs => {
                self.int(Int::Max { signed: true }, a, self.int(Int::Sub, self.constant(0), a))
            }
            IntOp::AbsDiffAdd => {
                let [most, least] =
                    [Int::Max { signed }, Int::Min { signed }].map(|op| self.int(op, a, b));
                self.int(Int::Add, self.int(Int::Sub, most, least), c)
            }
            IntOp::Carry => {
                let sum = self.int(Int::Add, self.int(Int::Add, a, b), c);
                let passed = self.int(Int::AndNot, self.int(Int::Or, a, b), sum);
                let carries = self.int(Int::Or, self.int(Int::And, a, b), passed);
                self.by(Int::And, self.by(Int::Shr, carries, (from.bits() - 1).into()), 1)
            }
            IntOp::And => self.int(Int::And, a, b),
            IntOp::Or => self.int(Int::Or, a, b),
            IntOp::Xor => self.int(Int::Xor, a, b),
            IntOp::ShiftLeft => self.shift(Int::Shl, a, b),
            IntOp::ShiftRight => self.shift(if signed { Int::Sar } else { Int::Shr }, a, b),
            IntOp::Pack => {
                self.int(Int::Or, a, self.shift(Int::Shl, b, self.constant(from.bits().into())))
            }
            IntOp::Select => self.select(c, a, b),
            IntOp::Compare(comparison) => self.compare(comparison, signed, a, b),
            _ => self.bit_field(op, from, operands),
        }
    }

    fn compare(
        self,
        Comparison { less, equal, greater, .. }: Comparison,
        signed: bool,
        a: Value,
        b: Value,
    ) -> Value {
        let cond = match (less, equal, greater) {
            (false, false, false) => return self.g.constant(0),
            (true, true, true) => return self.g.constant(u32::MAX.into()),
            (false, true, false) => Cond::Eq,
            (true, false, true) => Cond::Ne,
            (true, false, false) => [Cond::Below, Cond::Lt][usize::from(signed)],
            (true, true, false) => [Cond::BelowEq, Cond::Le][usize::from(signed)],
            (false, false, true) => [Cond::Above, Cond::Gt][usize::from(signed)],
            (false, true, true) => [Cond::AboveEq, Cond::Ge][usize::from(signed)],
        };
        self.g.compare(cond, self.width, a, b)
    }

    pub fn saturate(self, mut value: Value, from: Ty, to: Ty) -> Value {
        let (signed, (least, greatest)) = (from.is_signed(), to.range());
        if least > from.range().0 {
            value = self.by(Int::Max { signed }, value, least as u64);
        }
        if greatest < from.range().1 {
            value = self.by(Int::Min { signed }, value, greatest as u64);
        }
        value
    }

    fn multiply(self, instr: &Instr, a: Value, b: Value) -> Value {
        let [left, right] = [0, 1].map(|index| instr.sources[index].ty);
        let shifts =
            [a, b].iter().any(|&it| self.g.as_constant(it).is_some_and(u64::is_power_of_two));
        let widens = self.width == W64
            && left.bits().max(right.bits()) <= 32
            && left.is_signed() == right.is_signed();
        if widens && !shifts && !self.is_scalar(&[a, b]) {
            return self.int(Int::MulLow { signed: left.is_signed() }, a, b);
        }
        self.int(Int::Mul, a, b)
    }

    /// In 64 bits: the product of the low words.
    fn multiply_low(self, signed: bool, a: Value, b: Value) -> Value {
        if !self.is_scalar(&[a, b]) {
            return self.int(Int::MulLow { signed }, a, b);
        }
        self.int(Int::Mul, self.g.extend(a, 32, signed), self.g.extend(b, 32, signed))
    }

    fn multiply_high(self, from: Ty, a: Value, b: Value) -> Value {
        let (wide, signed) = (Self { width: W64, ..self }, from.is_signed());
        let upper = |value| wide.by(Int::Shr, value, 32);
        match from.bits() {
            64 => {
                let product = |a, b| wide.multiply_low(false, a, b);
                let first = wide.int(Int::Add, product(upper(a), b), upper(product(a, b)));
                let second = wide.int(
                    Int::Add,
                    product(a, upper(b)),
                    wide.by(Int::And, first, u32::MAX.into()),
                );
                let carries = wide.int(Int::Add, upper(first), upper(second));
                let unsigned = wide.int(Int::Add, product(upper(a), upper(b)), carries);
                let correct = |high, (sign, other)| {
                    wide.int(Int::Sub, high, wide.int(Int::And, wide.by(Int::Sar, sign, 63), other))
                };
                if signed { [(a, b), (b, a)].into_iter().fold(unsigned, correct) } else { unsigned }
            }
            32 if self.width == W64 || self.is_scalar(&[a, b]) => {
                upper(wide.multiply_low(signed, a, b))
            }
            32 => {
                let [a, b] = [a, b].map(|it| self.g.splat(W32, it));
                let odd = wide.by(
                    Int::And,
                    wide.multiply_low(signed, upper(a), upper(b)),
                    u64::MAX << 32,
                );
                wide.int(Int::Or, upper(wide.multiply_low(signed, a, b)), odd)
            }
            bits => self.by(
                if signed { Int::Sar } else { Int::Shr },
                self.int(Int::Mul, a, b),
                bits.into(),
            ),
        }
    }

    /// The host would trap on a divisor of 0, and might on one of -1.
    fn divide_scalars(self, op: Int, a: Value, b: Value) -> Value {
        let (is_zero, is_ones) = (self.is(b, Cond::Eq, 0), self.is(b, Cond::Eq, u64::MAX));
        let result = self.int(
            op,
            a,
            self.select(self.is(self.by(Int::Add, b, 1), Cond::Below, 2), self.constant(1), b),
        );
        let is_most = || self.is(a, Cond::Eq, u64::MAX);
        let by_ones = match op {
            Int::Div { signed: true } => self.int(Int::Sub, self.constant(0), a),
            Int::Div { .. } => self.by(Int::And, is_most(), 1),
            Int::Rem { signed: true } => self.constant(0),
            _ => self.select(is_most(), self.constant(0), a),
        };
        self.select(is_zero, self.constant(u64::MAX), self.select(is_ones, by_ones, result))
    }

    /// 32-bit lanes, as doubles.
    pub fn to_doubles(self, words: Value, signed: bool) -> [Value; 2] {
        let (g, bias) = (self.g, if signed { 0 } else { 1 << 31 });
        let biased = g.int_by(Int::Xor, W32, words, bias);
        let halves = [false, true].map(|high| g.convert(Conversion::IntToDouble { high }, biased));
        if signed {
            halves
        } else {
            halves.map(|it| g.float(Float::Add, W64, &[it, g.constant((bias as f64).to_bits())]))
        }
    }

    /// The low words of whole doubles.
    pub fn to_words(self, doubles: [Value; 2]) -> Value {
        let g = self.g;
        g.narrow(
            doubles.map(|it| g.float(Float::Add, W64, &[it, g.constant(DOUBLE_ROUNDER.to_bits())])),
        )
    }

    /// A double's quotient of two words is never rounded up to a whole number.
    fn divide(self, op: IntOp, signed: bool, a: Value, b: Value) -> Value {
        let (g, [dividend, divisor]) = (self.g, [a, b].map(|it| self.to_doubles(it, signed)));
        let quotient = self.to_words([0, 1].map(|half| {
            let exact = g.float(Float::Div, W64, &[dividend[half], divisor[half]]);
            g.float(Float::Round(Rounding::Zero), W64, &[exact])
        }));
        let result = if op == IntOp::Div {
            quotient
        } else {
            self.int(Int::Sub, a, self.int(Int::Mul, quotient, b))
        };
        self.select(self.is(b, Cond::Eq, 0), self.constant(u64::MAX), result)
    }
}
