//! Integer instructions whose results are affine, and the checks that they really are.

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{Cond, Count, Int, Value, Width};
use smallvec::SmallVec;

use super::integer::{Alu, width_for};
use super::operands::Emitter;
use crate::ir::{Class, Instr, IntOp, Source, Ty};
use crate::jit::shapes::Affine;

impl Emitter<'_> {
    pub fn scalar_integer(&self, op: IntOp, instr: &Instr, shape: Affine) {
        if instr.ty == Ty::Pred && !matches!(op, IntOp::Compare(_)) {
            return self.logic(op, instr);
        }
        let alu = Alu { g: self.g, width: width_for(op, instr) };
        let base = |span| {
            let operand = |&source: &Source| self.affine_base(source, span, alu.width);
            let operands: SmallVec<[Value; 4]> = instr.sources.iter().map(operand).collect();
            let result = alu.evaluate(op, instr, &operands);
            self.check_guess(alu, op, instr, (&operands, result), shape);
            result
        };
        let first = base(0);
        self.define_scalar(
            instr.destinations[0],
            instr.ty,
            shape,
            [first, if shape.per_span { base(1) } else { first }],
        );
    }

    /// How far a span's last lane is from its first.
    fn reach_of(&self, source: Source) -> i64 {
        self.plan.shapes.of(source).map_or(0, |shape| shape.stride)
            * (self.plan.shapes.span() as i64 - 1)
    }

    /// A span's base in `width` bits. If that widens it, the code checks that no lane has wrapped.
    pub fn affine_base(&self, source: Source, span: usize, width: Width) -> Value {
        let is_narrow =
            source.ty.bits() < 64 || source.reg().is_none_or(|reg| reg.class != Class::Wide);
        if !(width == W64 && is_narrow && self.reach_of(source) != 0) {
            return self.base(source, span, width);
        }
        let (g, signed, mut base) = (self.g, source.ty == Ty::S32, self.base(source, span, W32));
        // Idle lanes often have wrapped, as in `if (i > 0) a[i - 1]`.
        let mut skipped = g.constant(0);
        if !signed && !self.is_whole() && self.plan.shapes.span() == crate::ir::LANES {
            let stride = self.plan.shapes.of(source).map_or(0, |shape| shape.stride);
            skipped = g.int_by(
                Int::Mul,
                W64,
                g.count(Count::TrailingZeros, W32, self.mask()),
                stride as u64,
            );
            base = g.int(Int::Add, W32, base, skipped);
        }
        self.check_unwrapped(Alu { g, width: W32 }, base, self.reach_of(source), signed);
        g.int(Int::Sub, W64, g.extend(base, 32, signed), skipped)
    }

    fn check_unwrapped(&self, alu: Alu, base: Value, reach: i64, signed: bool) {
        let (least, greatest) = Ty::integer(alu.width.bits(), signed).range();
        let (cond, limit) = match (reach > 0, signed) {
            (true, true) => (Cond::Gt, greatest),
            (true, false) => (Cond::Above, greatest),
            (false, true) => (Cond::Lt, least),
            (false, false) => (Cond::Below, least),
        };
        self.give_up_if(alu.is(base, cond, (limit - i128::from(reach)) as u64));
    }

    fn check_guess(
        &self,
        alu: Alu,
        op: IntOp,
        instr: &Instr,
        (operands, first): (&[Value], Value),
        shape: Affine,
    ) {
        use IntOp::{And, Div, Or, Rem, ShiftRight};
        let Some(stepping) = instr.sources.iter().position(|&source| self.reach_of(source) != 0)
        else {
            return;
        };
        let (value, reach) = (operands[stepping], self.reach_of(instr.sources[stepping]));
        let is_set = |bits| self.give_up_if(alu.is(bits, Cond::Ne, 0));
        match op {
            // The stride is a power of two, so `reach` has the bits that differ from lane to lane.
            And | ShiftRight => is_set(alu.by(Int::And, value, reach as u64)),
            Or => is_set(alu.by(Int::And, first, reach as u64)),
            Div | Rem => {
                self.check_unwrapped(alu, value, reach, instr.sources[0].ty.is_signed());
                is_set(alu.is(operands[1], Cond::Eq, 0));
                let last =
                    alu.evaluate(op, instr, &[alu.by(Int::Add, value, reach as u64), operands[1]]);
                self.give_up_if(alu.is(
                    alu.int(Int::Sub, last, first),
                    Cond::Ne,
                    (reach * shape.stride) as u64,
                ));
            }
            _ => {}
        }
    }
}
