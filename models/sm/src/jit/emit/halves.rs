//! `f16` and `bf16`, by way of singles. An `f16` is never a subnormal single, so a host that flushes
//! gives the same bits.

use egpusim_codegen::{Conversion, Float, Int, Outcomes, Value};
use smallvec::SmallVec;

use super::float::Fpu;
use crate::ir::FloatOp::{Abs, Add, Compare, Fma, Max, Min, Mul, Neg, Sub};
use crate::ir::{FloatMode, FloatOp, Rounding, Ty};

const NAN: u64 = 0x7fff;

pub fn is_compiled(op: FloatOp, mode: FloatMode, from: Ty, to: Ty) -> bool {
    let has_form = match (op, from) {
        (Compare(_), Ty::F16 | Ty::Bf16) => to == Ty::Pred,
        (Neg | Abs | Min | Max, Ty::F16 | Ty::F16x2 | Ty::Bf16 | Ty::Bf16x2) => from == to,
        (Add | Sub | Mul | Fma, Ty::F16 | Ty::F16x2) => from == to,
        _ => false,
    };
    has_form && mode == FloatMode::default()
}

impl Fpu<'_> {
    /// On the low half of each word, or on both.
    pub fn halves(self, op: FloatOp, ty: Ty, words: &[Value]) -> Value {
        if let Some(element) = ty.packed_element() {
            let uppers: SmallVec<[Value; 3]> =
                words.iter().map(|&word| self.0.by(Int::Shr, word, 16)).collect();
            let upper = self.0.by(Int::Shl, self.halves(op, element, &uppers), 16);
            return self.0.int(Int::Or, self.halves(op, element, words), upper);
        }
        let singles: SmallVec<[Value; 3]> =
            words.iter().map(|&word| self.widen(word, ty)).collect();
        // Singles have over twice the bits, so rounding a sum or a product twice does no harm.
        let result = match op {
            Fma => self.add_to_odd(self.op(Float::Mul, &singles[..2]), singles[2]),
            _ => self.evaluate(op, Rounding::NearestEven, &singles),
        };
        if matches!(op, Compare(_)) { result } else { self.narrow(result, ty) }
    }

    /// An inexact sum gets an odd last bit, so that rounding it again is like rounding only once.
    fn add_to_odd(self, a: Value, b: Value) -> Value {
        let (alu, (sum, lost)) = (self.0, self.two_sum(a, b));
        let is_inexact =
            self.holds(lost, Outcomes { less: true, ..Outcomes::GREATER }, self.number(0.0));
        let truncated = alu.int(Int::Add, sum, alu.by(Int::Sar, alu.int(Int::Xor, sum, lost), 31));
        alu.select(is_inexact, alu.by(Int::Or, truncated, 1), sum)
    }

    pub fn widen(self, word: Value, ty: Ty) -> Value {
        if ty == Ty::Bf16 {
            self.0.by(Int::Shl, word, 16)
        } else {
            self.0.g.convert(Conversion::HalfToSingle, word)
        }
    }

    pub fn narrow(self, single: Value, ty: Ty) -> Value {
        let alu = self.0;
        if ty == Ty::F16 {
            // The GPU's NaN as a half is the top of its NaN as a single.
            return alu.g.convert(Conversion::SingleToHalf, self.settle_nan(single));
        }
        let odd = alu.by(Int::And, alu.by(Int::Shr, single, 16), 1);
        let half = alu.by(Int::Shr, alu.int(Int::Add, alu.by(Int::Add, single, 0x7fff), odd), 16);
        alu.select(self.is_nan(single), alu.constant(NAN), half)
    }
}
