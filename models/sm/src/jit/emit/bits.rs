//! Bit-field instructions, `prmt` and `dp4a`.

use egpusim_codegen::Width::W32;
use egpusim_codegen::{Cond, Count, Int, Value};

use super::integer::Alu;
use crate::ir::{IntOp, Ty};

impl Alu<'_> {
    pub fn bit_field(self, op: IntOp, from: Ty, operands: &[Value]) -> Value {
        let [a, b, c, d] = [0, 1, 2, 3].map(|index| operands[index.min(operands.len() - 1)]);
        let (bits, signed) = (u64::from(self.width.bits()), from.is_signed());
        let spare = bits - u64::from(from.bits());
        let unsigned = || self.by(Int::And, a, u64::MAX >> (64 - from.bits()));
        let limited = |amount, clamp| {
            if clamp {
                self.by(Int::Min { signed: false }, amount, 32)
            } else {
                self.by(Int::And, amount, 31)
            }
        };
        // The manual takes positions and lengths modulo 256, but the GPU does so only for 32-bit types.
        let field = |value| if from.bits() == 64 { value } else { self.by(Int::And, value, 0xff) };
        match op {
            IntOp::Lookup(table) => self.look_up(table, &[c, b, a]),
            IntOp::Funnel { left, clamp } => {
                let amount = limited(c, clamp);
                let rest = self.int(Int::Sub, self.constant(32), amount);
                let (up, down) = if left { (amount, rest) } else { (rest, amount) };
                self.int(Int::Or, self.shift(Int::Shl, b, up), self.shift(Int::Shr, a, down))
            }
            IntOp::CountOnes => self.count_ones(unsigned()),
            IntOp::LeadingZeros => self.by(Int::Sub, self.leading_zeros(unsigned()), spare),
            IntOp::Reverse => self.by(Int::Shr, self.reverse(a), spare),
            IntOp::FindHighest { shift_amount } => {
                let value =
                    if signed { self.int(Int::Xor, a, self.by(Int::Sar, a, bits - 1)) } else { a };
                let zeros = self.leading_zeros(value);
                let found = if shift_amount {
                    self.by(Int::Sub, zeros, spare)
                } else {
                    self.int(Int::Sub, self.constant(bits - 1), zeros)
                };
                self.select(self.is(value, Cond::Eq, 0), self.constant(u32::MAX.into()), found)
            }
            IntOp::Extract => {
                let shifted = self.shift(if signed { Int::Sar } else { Int::Shr }, a, field(b));
                self.extend_low(shifted, field(c), signed)
            }
            IntOp::Insert => {
                let mask = self.shift(Int::Shl, self.low_ones(field(d)), field(c));
                let inserted = self.int(Int::And, self.shift(Int::Shl, a, field(c)), mask);
                self.int(Int::Or, self.int(Int::AndNot, b, mask), inserted)
            }
            IntOp::Extend { clamp } => self.extend_low(a, limited(b, clamp), signed),
            IntOp::BitMask { clamp } => {
                self.shift(Int::Shl, self.low_ones(limited(b, clamp)), limited(a, clamp))
            }
            IntOp::Permute(_) => self.permute(a, b, c),
            IntOp::Dot { a: left, b: right } => self.int(Int::Add, self.dot(a, left, b, right), c),
            _ => unreachable!("{op:?} is interpreted"),
        }
    }

    fn not(self, value: Value) -> Value {
        self.by(Int::Xor, value, u64::MAX)
    }

    fn low_ones(self, count: Value) -> Value {
        self.not(self.shift(Int::Shl, self.constant(u64::MAX), count))
    }

    fn extend_low(self, value: Value, length: Value, signed: bool) -> Value {
        let mask = self.low_ones(length);
        let low = self.int(Int::And, value, mask);
        let sign = self.int(Int::AndNot, mask, self.by(Int::Shr, mask, 1));
        if signed { self.int(Int::Sub, self.int(Int::Xor, low, sign), sign) } else { low }
    }

    /// `lop3`, by Shannon's expansion on the last of the inputs.
    fn look_up(self, table: u8, inputs: &[Value]) -> Value {
        let Some((&last, rest)) = inputs.split_last() else {
            return self.constant(u64::from(table & 1).wrapping_neg());
        };
        let (rows, all) = (1 << rest.len(), (1u8 << (1 << rest.len())) - 1);
        let (without, with) = (table & all, table >> rows & all);
        let of = |table| self.look_up(table, rest);
        match (without, with) {
            _ if without == with => of(with),
            (0, _) => self.int(Int::And, last, of(with)),
            (_, 0) => self.int(Int::AndNot, of(without), last),
            _ if with == all => self.int(Int::Or, last, of(without)),
            _ => self.int(Int::Xor, of(without), self.int(Int::And, last, of(with ^ without))),
        }
    }

    fn count_ones(self, value: Value) -> Value {
        if self.is_scalar(&[value]) {
            return self.g.count(Count::Ones, self.width, value);
        }
        let every = |byte: u64| byte * (u64::MAX / 0xff);
        let part =
            |value, shift, byte| self.by(Int::And, self.by(Int::Shr, value, shift), every(byte));
        let pairs = self.int(Int::Sub, value, part(value, 1, 0x55));
        let nibbles = self.int(Int::Add, part(pairs, 0, 0x33), part(pairs, 2, 0x33));
        let bytes = part(self.int(Int::Add, nibbles, self.by(Int::Shr, nibbles, 4)), 0, 0x0f);
        self.by(Int::Shr, self.by(Int::Mul, bytes, every(1)), (self.width.bits() - 8).into())
    }

    fn leading_zeros(self, value: Value) -> Value {
        if self.is_scalar(&[value]) {
            return self.g.count(Count::LeadingZeros, self.width, value);
        }
        let smear =
            |value, step: u32| self.int(Int::Or, value, self.by(Int::Shr, value, 1 << step));
        self.count_ones(self.not((0..self.width.bits().ilog2()).fold(value, smear)))
    }

    fn reverse(self, value: Value) -> Value {
        (0..self.width.bits().ilog2()).map(|step| 1 << step).fold(value, |value, distance: u64| {
            let lower = u64::MAX / ((1 << distance) + 1);
            let down = self.by(Int::And, self.by(Int::Shr, value, distance), lower);
            self.int(Int::Or, down, self.by(Int::Shl, self.by(Int::And, value, lower), distance))
        })
    }

    /// `prmt`.
    fn permute(self, a: Value, b: Value, selector: Value) -> Value {
        let g = self.g;
        if let Some(selector) =
            g.as_constant(selector).filter(|it| it & 0x8888 == 0 && !self.is_scalar(&[a, b]))
        {
            let from = |source: u64, value| {
                let byte = |lane: usize, place: usize| match selector >> (4 * place) & 7 {
                    choice if choice / 4 == source => (lane % 4 * 4) as u64 + choice % 4,
                    _ => 0x80,
                };
                let control = g.literal(W32, |lane| {
                    (0..4).map(|place| byte(lane, place) << (8 * place)).sum()
                });
                let is_used = (0..4).any(|place| byte(0, place) != 0x80);
                if is_used { self.int(Int::ShuffleBytes, value, control) } else { self.constant(0) }
            };
            return self.int(Int::Or, from(0, a), from(1, b));
        }
        (0..4).fold(self.constant(0), |result, place| {
            let choice = self.by(Int::Shr, selector, 4 * place);
            let has = |bit| self.is(self.by(Int::And, choice, bit), Cond::Ne, 0);
            let up = self.by(Int::Shl, self.by(Int::Xor, self.by(Int::And, choice, 3), 3), 3);
            let on_top = self.int(Int::Shl, self.select(has(4), b, a), up);
            let on_top = self.select(has(8), self.by(Int::Sar, on_top, 31), on_top);
            self.int(Int::Or, result, self.by(Int::Shl, self.by(Int::Shr, on_top, 24), 8 * place))
        })
    }

    fn dot(self, a: Value, left: Ty, b: Value, right: Ty) -> Value {
        let element = |value, ty: Ty, index: u32| {
            let on_top = self.by(Int::Shl, value, (32 - ty.bits() * (index + 1)).into());
            self.by(
                if ty.is_signed() { Int::Sar } else { Int::Shr },
                on_top,
                (32 - ty.bits()).into(),
            )
        };
        if left.bits() == 16 {
            let [low, high] = [0, 1]
                .map(|index| self.int(Int::Mul, element(a, left, index), element(b, right, index)));
            return self.int(Int::Add, low, high);
        }
        // Each byte goes to the top of a half. A signed one is then 256 times too large, but has its sign.
        let [even, odd] = [0, 1].map(|index| {
            let halves = |value, ty: Ty| {
                let value = self.g.splat(W32, value);
                match (ty.is_signed(), index) {
                    (true, 0) => self.by(Int::And, self.by(Int::Shl, value, 8), 0xff00_ff00),
                    (true, _) => self.by(Int::And, value, 0xff00_ff00),
                    _ => self.by(Int::And, self.by(Int::Shr, value, 8 * index), 0x00ff_00ff),
                }
            };
            let products = self.int(Int::MulPairs, halves(a, left), halves(b, right));
            match (left.is_signed(), right.is_signed()) {
                // Twice -128 squared wraps, and no other sum comes near it.
                (true, true) => self.by(Int::Sar, self.by(Int::Sub, products, 1), 16),
                (false, false) => products,
                _ => self.by(Int::Sar, products, 8),
            }
        });
        let sum = self.int(Int::Add, even, odd);
        if left.is_signed() && right.is_signed() { self.by(Int::Add, sum, 2) } else { sum }
    }
}
